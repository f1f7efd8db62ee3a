"""Frozen arrays: read-only arrays that no public NumPy operation can make writable.

Clearing `flags.writeable` is not enough, because it can be set again on any array that owns its memory, and `base`
leads from a view to that array.
"""

from typing import Any

import numpy as np
import numpy.typing as npt

NDArray = npt.NDArray[Any]


class _ReadOnlyMemory:
    """The `base` of a frozen array. It keeps the memory alive and exports no writable buffer."""

    __slots__ = ("_array",)

    def __init__(self, array: NDArray) -> None:
        self._array = array

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return self._array.__array_interface__


def freeze_array(array: NDArray) -> NDArray:
    """Return a frozen array over the memory of `array`, without copying. No user code may hold `array` or a view."""
    if is_frozen(array):
        return array
    array.flags.writeable = False
    return np.asarray(_ReadOnlyMemory(array))


def copy_frozen(array: NDArray) -> NDArray:
    """Return a frozen copy of `array` that is backed by `bytes`. For a small array it is faster than `freeze_array`."""
    return np.ndarray(array.shape, array.dtype, array.tobytes())


def is_frozen(array: NDArray) -> bool:
    memory: object = array.base
    return type(memory) is _ReadOnlyMemory or (type(memory) is bytes and not array.flags.writeable)


def freeze_if_array(value: Any) -> Any:
    """Return `freeze_array(value)` for an array, and any other `value` unchanged."""
    return freeze_array(value) if type(value) is np.ndarray else value


def get_private_array(array: NDArray) -> NDArray:
    """Return the array that was passed to `freeze_array` to create `array`, or `array` itself if there is none.

    NumPy lets users assign the `shape`, `dtype` and `strides` even of a read-only array, so kernels are given this one,
    which users never hold.
    """
    memory: object = array.base
    return memory._array if type(memory) is _ReadOnlyMemory else array
