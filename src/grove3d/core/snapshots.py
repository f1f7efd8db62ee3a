"""Shallow snapshots of scene objects, which make validating an object and passing it to a kernel one atomic step."""

from typing import Any, TypeVar

import numpy as np

from grove3d.core.derived_cache import DerivedCache
from grove3d.core.frozen_arrays import get_private_array
from grove3d.core.objects import SceneObject

T = TypeVar("T", bound=SceneObject)


def take_snapshot(source: T) -> T:
    """Return a private copy of `source` that shares its array memory and its derived cache.

    Neither another thread, a callback nor a signal handler can edit the copy, so what `validate` finds stays true.
    """
    if "_derived_cache" not in source.__dict__:
        source.__dict__.setdefault("_derived_cache", DerivedCache())
    state = source.__dict__.copy()
    for name, value in state.items():
        if type(value) is np.ndarray:
            state[name] = get_private_array(value)
        elif type(value) is tuple and value:
            state[name] = tuple(map(_unwrap_value, value))
        elif type(value) is dict and value:
            state[name] = {key: _unwrap_value(element) for key, element in value.items()}
    snapshot = object.__new__(type(source))
    object.__setattr__(snapshot, "__dict__", state)
    return snapshot


def _unwrap_value(value: Any) -> Any:
    return get_private_array(value) if type(value) is np.ndarray else value
