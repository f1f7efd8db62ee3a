"""Adapts a Dask cluster to the `concurrent.futures.Executor` interface."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from grove3d.core.errors import InvalidValueError, issue_warning
from grove3d.core.optional_dependencies import require_extra


@contextmanager
def connect_dask_executor(address: str) -> Iterator[Executor]:
    """Connect to the scheduler at `address`. Dask reschedules the tasks of a worker that dies."""
    with require_extra("cluster", "running on a Dask scheduler"):
        from distributed import Client

    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InvalidValueError(f"cannot connect to a Dask scheduler at {address}: {error}") from None
    with client:
        if not client.nthreads():
            issue_warning(f"the scheduler at {address} has no workers; waiting for some")
        yield client.get_executor(pure=False)
