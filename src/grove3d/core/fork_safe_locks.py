"""Fork-safe locking. A forked child inherits every lock in its current state, but only the forking thread."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from grove3d.core.scene_lock import SCENE_LOCK

T = TypeVar("T")


class ForkSafeState:
    """Discardable state that is derived from a scene and protected by `lock`.

    If another thread holds `lock` during a fork, the child's copy may be partly updated, so the child clears it.
    """

    def __init__(self, lock: "threading.RLock | None" = None) -> None:
        """`lock` is SCENE_LOCK, or None for a lock of its own."""
        self.lock = lock or threading.RLock()
        _fork_safe_states.add(self)
        self._clear()

    def _clear(self) -> None:
        """Reset to the initial, empty state."""
        raise NotImplementedError


_fork_safe_states: weakref.WeakSet[ForkSafeState] = weakref.WeakSet()


def _reset_after_fork() -> None:
    abandoned_states = [state for state in list(_fork_safe_states) if _is_held_by_other_thread(state.lock)]
    for lock in filter(_is_held_by_other_thread, [SCENE_LOCK, *(state.lock for state in abandoned_states)]):
        lock._at_fork_reinit()  # type: ignore[attr-defined]
    for state in abandoned_states:
        state._clear()


def _is_held_by_other_thread(lock: "threading.RLock") -> bool:
    if is_acquired := lock.acquire(blocking=False):
        lock.release()
    return not is_acquired


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


class cached_property(Generic[T]):
    """Like `functools.cached_property`, without Python 3.11's lock shared by all instances.

    The first result is stored.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, owner: Any, owner_type: type) -> T:
        value = self if owner is None else vars(owner).setdefault(self._compute.__name__, self._compute(owner))
        return cast(T, value)
