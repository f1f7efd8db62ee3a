"""An object pool of scratch workspaces, for a back end that several threads call concurrently."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

T = TypeVar("T")


class WorkspacePool(Generic[T]):
    def __init__(self, factory: Callable[[], T]) -> None:
        self._factory = factory
        self._idle: list[T] = []

    @contextmanager
    def acquire(self) -> Iterator[T]:
        """Yield a workspace for exclusive use. An exception discards it: a thread or mapped buffer may still use it."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._factory()
        yield workspace
        self._idle.append(workspace)
