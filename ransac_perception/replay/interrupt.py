"""Defer Ctrl-C to a point between two messages, so that every output file is completed."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def capture_stop_signals() -> Iterator[threading.Event]:
    """An event that SIGINT and SIGTERM set. Outside the main thread it is never set."""
    stop_event = threading.Event()
    signals = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, lambda *_: stop_event.set()) for number in signals}
    try:
        yield stop_event
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
