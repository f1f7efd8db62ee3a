"""A fork-safe thread pool that runs kernels in parallel (fork-join), and detection of the usable core count."""

import contextlib
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path, PurePosixPath
from queue import SimpleQueue
from typing import TypeVar

MAX_THREADS = 256
T = TypeVar("T")
R = TypeVar("R")


class _Task:
    """A call that runs at most once: on the first thread that claims it, unless it is cancelled first."""

    def __init__(self, call: Callable[[], object]) -> None:
        self.pending_calls, self.errors = [call], list[BaseException]()
        self.lock = threading.Lock()

    def run(self) -> None:
        with self.lock:
            try:
                if self.pending_calls:
                    self.pending_calls.pop()()
            except BaseException as error:
                self.errors.append(error)

    def cancel_or_wait(self) -> None:
        with self.lock:
            self.pending_calls.clear()


class _ThreadPool:
    """A pool of daemon threads.

    `concurrent.futures` rejects work once the main thread has exited, even while other threads still run.
    """

    def __init__(self) -> None:
        self._queue: SimpleQueue[_Task] = SimpleQueue()
        self._thread_count = 0

    def submit_tasks(self, tasks: list[_Task]) -> None:
        with contextlib.suppress(RuntimeError):  # the system's thread limit is reached, so use fewer threads
            while self._thread_count < len(tasks):
                threading.Thread(target=self._run_worker, name="grove3d", daemon=True).start()
                self._thread_count += 1
        for task in tasks[: self._thread_count]:
            self._queue.put(task)

    def _run_worker(self) -> None:
        while True:
            self._queue.get().run()


_get_pool = cache(_ThreadPool)
if hasattr(os, "register_at_fork"):  # a child inherits the pool but none of its threads
    os.register_at_fork(after_in_child=_get_pool.cache_clear)


def count_usable_cores() -> int:
    """Return the number of cores that this process may use, given its CPU affinity and cgroup quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, _read_cgroup_cpu_limit()))


@cache
def _read_cgroup_cpu_limit(
    root: Path = Path("/sys/fs/cgroup"), membership_file: Path = Path("/proc/self/cgroup")
) -> int:
    """Return the lowest CPU quota, in cores, of this process's cgroups (v1 or v2) and their ancestors."""
    cgroups, limits = {PurePosixPath()}, [MAX_THREADS]
    with contextlib.suppress(OSError, ValueError):
        for _, controllers, path in (line.split(":", 2) for line in membership_file.read_text().splitlines()):
            if not controllers or "cpu" in controllers.split(","):
                process_cgroup = PurePosixPath(path.lstrip("/"))
                cgroups |= {process_cgroup, *process_cgroup.parents}
    for cgroup in cgroups:
        v1_directory = root / "cpu" / cgroup
        for files in (
            [root / cgroup / "cpu.max"],
            [v1_directory / "cpu.cfs_quota_us", v1_directory / "cpu.cfs_period_us"],
        ):
            with contextlib.suppress(OSError, ValueError):  # an unlimited quota is "max" or -1
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                limits += [math.ceil(quota / period)] if quota > 0 else []
    return min(limits)


def run_parallel(function: Callable[[int], object], worker_count: int) -> None:
    """Call `function(0)` on this thread and `function(1)` to `function(worker_count - 1)` on pool threads.

    `function` must take its tasks from a shared counter: a call that has not started when `function(0)` returns is
    cancelled.
    """
    tasks = [_Task(partial(function, worker_index)) for worker_index in range(1, worker_count)]
    try:
        if tasks:
            _get_pool().submit_tasks(tasks)
        function(0)
    finally:
        _join_tasks(tasks)
    for task in tasks:
        if task.errors:
            raise task.errors.pop()


def _join_tasks(tasks: list[_Task]) -> None:
    """Cancel or wait for all `tasks`, which may run kernels on the caller's memory, even if a signal handler raises."""
    try:
        for task in tasks:
            task.cancel_or_wait()
    except BaseException:
        _join_tasks(tasks)
        raise


def map_parallel(function: Callable[[T], R], values: Sequence[T], worker_count: int) -> list[R]:
    """Return `function(value)` for each of `values`, computed on up to `worker_count` threads.

    No further call starts after an exception or Ctrl-C.
    """
    if min(worker_count, len(values)) < 2:
        return list(map(function, values))
    queue, results = deque(enumerate(values)), dict[int, R]()

    def run_worker(_: int) -> None:
        try:
            while True:
                try:
                    index, value = queue.popleft()
                except IndexError:
                    return
                results[index] = function(value)
        finally:
            queue.clear()

    run_parallel(run_worker, min(worker_count, len(values)))
    return [results[index] for index in range(len(values))]
