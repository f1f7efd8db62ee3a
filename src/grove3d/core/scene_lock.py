"""The process-wide lock that orders scene edits against the code that reads a scene graph.

Edits hold SCENE_LOCK, and so does a reader until it has a snapshot. Rasterisation and ray casting run on the snapshot
without it. Assigning a translation, orientation or scale is atomic and takes no lock. While holding the lock, never
wait for another thread that edits scene objects.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from types import SimpleNamespace
from typing import ParamSpec, TypeVar

from grove3d.core.errors import USER_ERRORS, SceneGraphError

P = ParamSpec("P")
R = TypeVar("R")

SCENE_LOCK = threading.RLock()

edit_counter = SimpleNamespace(value=0)
"""The number of assignments made under SCENE_LOCK to objects that a change journal observes."""

_unlocked_readers: set[object] = set()


def hold_scene_lock(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `function` to run under SCENE_LOCK."""

    @wraps(function)
    def call_locked(*arguments: P.args, **keywords: P.kwargs) -> R:
        with SCENE_LOCK:
            return function(*arguments, **keywords)

    return call_locked


@contextmanager
def track_unlocked_read() -> Iterator[None]:
    """Mark a block that reads a snapshot without SCENE_LOCK.

    Images and textures are read when a back end first needs them, so a concurrent edit can make the block fail. Such a
    failure is re-raised as SceneGraphError.
    """
    token, edit_count = object(), edit_counter.value
    try:
        _unlocked_readers.add(token)
        yield
    except (*USER_ERRORS, Warning):
        raise
    except Exception as error:
        if edit_counter.value == edit_count:
            raise
        raise SceneGraphError("the scene was edited while the frame was being rendered; render it again") from error
    finally:
        _unlocked_readers.discard(token)


def has_unlocked_readers() -> bool:
    """Return whether any thread is inside `track_unlocked_read`."""
    return bool(_unlocked_readers)
