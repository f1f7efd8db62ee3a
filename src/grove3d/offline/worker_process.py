"""Crash isolation: runs calls in a child process over pickled pipes, so that a crash fails only one call.

Each thread owns one child process for its lifetime. Unlike ProcessPoolExecutor, this attributes a crash to its call,
works inside any executor's workers, and needs no `__main__` guard in the caller's script.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, TypeVar

from grove3d.core.errors import WorkerDiedError
from grove3d.offline.signals import install_sigterm_handler

T = TypeVar("T")
_SHUTDOWN_GRACE_SECONDS = 0.5
"""Time for a child to exit unprompted. A terminal's Ctrl-C signals it too, and its cleanup must not be interrupted."""


class _WorkerProcess:
    def __init__(self) -> None:
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
        # OpenBLAS threads would only compete with the other workers.
        environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        self.parent_pid = os.getpid()
        weakref.finalize(self, _kill_worker, self.process, self.parent_pid)


def _kill_worker(process: "subprocess.Popen[bytes]", parent_pid: int) -> None:
    if os.getpid() == parent_pid:  # a forked process does not own the worker
        with contextlib.suppress(OSError), process:
            process.kill()


_thread_state = threading.local()


def run_isolated(function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)`, run in this thread's child process. `function` must catch its exceptions."""
    child: _WorkerProcess | None = getattr(_thread_state, "child", None)
    if child is None or child.parent_pid != os.getpid() or child.process.poll() is not None:
        child = _thread_state.child = _WorkerProcess()
    process, request = child.process, pickle.dumps((function, arguments))
    assert process.stdin and process.stdout
    try:
        process.stdin.write(request)
        process.stdin.flush()
        result: T = pickle.load(process.stdout)
    except (EOFError, OSError, pickle.UnpicklingError):
        status = process.wait()
        cause = f"{signal.strsignal(-status)} (signal {-status})" if status < 0 else f"exit status {status}"
        raise WorkerDiedError(f"the worker died: {cause}") from None
    except BaseException:
        process.terminate()  # its pending result must not be read as that of the next call
        process.wait()
        raise
    return result


@contextlib.contextmanager
def create_local_executor(worker_count: int) -> Iterator[Executor]:
    """Yield a thread pool for `run_isolated`. On an exception or interrupt, running calls are terminated."""
    thread_states: list[dict[str, _WorkerProcess]] = []
    with ThreadPoolExecutor(worker_count, initializer=lambda: thread_states.append(vars(_thread_state))) as executor:
        try:
            yield executor
        except BaseException:
            executor.shutdown(wait=False, cancel_futures=True)
            time.sleep(_SHUTDOWN_GRACE_SECONDS)
            for child in filter(None, (thread_state.get("child") for thread_state in thread_states)):
                child.process.terminate()
            raise


def serve() -> None:
    """Run the child's request loop until the pipe closes. Signals unwind the stack, which removes temporary files."""
    result_pipe = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # keeps libraries' output out of the result pipe
    install_sigterm_handler()
    with contextlib.suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            pickle.dump(function(*arguments), result_pipe)
            result_pipe.flush()
    os._exit(1)
