"""Terminal output."""

import contextlib
import sys
from typing import TextIO

from numba.core import event
from tqdm import tqdm


def print_line(line: str, stream: TextIO | None = None) -> None:
    """Print one line above any progress bar, with control characters escaped."""
    tqdm.write("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line), stream)
    sys.stdout.flush()


class _CompilationListener(event.Listener):
    has_printed = False

    def on_start(self, _event: event.Event) -> None:
        if not self.has_printed:
            self.has_printed = True
            print_line("compiling the kernels: this takes about a minute, once after each install")

    def on_end(self, _event: event.Event) -> None:
        pass


def announce_compilation() -> contextlib.AbstractContextManager[object]:
    """Print a notice when Numba first compiles in this context."""
    return event.install_listener("numba:compile", _CompilationListener())
