"""Defers SIGINT during llvmlite calls, where a KeyboardInterrupt between two steps double-frees an LLVM object."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def defer_sigint() -> Iterator[None]:
    """Record a SIGINT that arrives inside the `with` block, and raise it when the block exits."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield  # no Python signal handler can run on this thread
        return
    pending_signals: list[int] = []
    signal.signal(signal.SIGINT, lambda signal_number, _: pending_signals.append(signal_number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pending_signals:
            signal.raise_signal(signal.SIGINT)
