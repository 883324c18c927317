"""The executables. Libraries are imported late, so that a missing one can be reported."""

import gc
import os
import signal
import sys
from types import FrameType

from ransac_perception.errors import InputError
from ransac_perception.process_setup import format_install_hint, prepare_process


def run_ground_removal() -> int:
    return run_node("ground_removal")


def run_visual_odometry() -> int:
    return run_node("visual_odometry")


def run_feature_tracker() -> int:
    return run_node("feature_tracker")


def run_node(name: str) -> int:
    """Host the pipeline called `name` until SIGINT or SIGTERM, and return the exit status."""
    received_signals = _install_signal_handlers()
    # Otherwise Fast DDS sends each cloud in the worker's thread, which delays the next output.
    os.environ.setdefault("RMW_FASTRTPS_PUBLICATION_MODE", "ASYNCHRONOUS")
    gc.disable()  # imports create no garbage; the worker enables it again
    try:
        prepare_process()
        from ransac_perception.ros.node import spin_node

        spin_node(name, sys.argv, received_signals)
    except ModuleNotFoundError as error:
        module = str(error.name).partition(".")[0]
        print(f"{name}: {module} is missing: {format_install_hint(module)}", file=sys.stderr)
        return 1
    except InputError as error:
        print(f"{name}: {error}", file=sys.stderr)
        return 2
    return 0


def _install_signal_handlers() -> list[int]:
    """Returns the list to which the first SIGINT or SIGTERM is appended."""
    received_signals: list[int] = []
    signals = (signal.SIGINT, signal.SIGTERM)

    def handle_signal(received: int, _frame: FrameType | None) -> None:
        for number in signals:  # launch may send a second one during the shutdown
            signal.signal(number, signal.SIG_IGN)
        received_signals.append(received)

    for number in signals:
        signal.signal(number, handle_signal)
    return received_signals
