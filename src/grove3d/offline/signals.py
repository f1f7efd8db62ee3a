"""SIGTERM handling for the processes that Grove3D owns: the command line and its workers."""

import signal
from types import FrameType


def _handle_sigterm(signal_number: int, frame: FrameType | None) -> None:
    handler = signal.getsignal(signal.SIGINT)  # the JIT installs its own handler; a background job has none
    (handler if callable(handler) else signal.default_int_handler)(signal_number, frame)


def install_sigterm_handler() -> None:
    """Handle SIGTERM like SIGINT, so that the stack unwinds and temporary files are removed."""
    signal.signal(signal.SIGTERM, _handle_sigterm)
