"""Type checks for the arguments of public functions. Each raises an InvalidValueError that names the parameter.

Without them, a malformed argument fails deep inside NumPy with a message that names neither the call nor the cause.
Attributes of scene objects are validated by their descriptors instead.
"""

import math
import operator
import reprlib
from typing import Any

import numpy as np
import numpy.typing as npt

from grove3d.core.errors import InvalidValueError


def _make_error(name: str, expected: str, value: object) -> InvalidValueError:
    received = f"an array of shape {value.shape}" if isinstance(value, np.ndarray) else reprlib.repr(value)
    return InvalidValueError(f"{name}: expected {expected}, got {received}")


def check_number(name: str, value: Any) -> None:
    """Require a real scalar, which may be infinite or NaN."""
    try:
        math.isfinite(value)
    except (TypeError, OverflowError):
        raise _make_error(name, "a number", value) from None


def check_finite(name: str, value: Any) -> None:
    """Require a finite real scalar."""
    try:
        if math.isfinite(value):
            return
    except (TypeError, OverflowError):
        pass
    raise _make_error(name, "a finite number", value)


def check_integer(name: str, value: Any) -> None:
    try:
        operator.index(value)
    except TypeError:
        raise _make_error(name, "an integer", value) from None


def check_flag(name: str, value: Any) -> None:
    """Require a value that is true or false. An array is neither."""
    try:
        bool(value)
    except ValueError:
        raise _make_error(name, "True or False", value) from None


def check_instance(name: str, value: object, expected_type: type, *, optional: bool = False) -> None:
    """Require an instance of `expected_type`, or None if it is `optional`."""
    if not (isinstance(value, expected_type) or (optional and value is None)):
        raise _make_error(name, expected_type.__name__ + " or None" * optional, value)


def to_tuple(name: str, values: Any, element_type: type = object, length: int | None = None) -> tuple[Any, ...]:
    """Return the iterable `values` as a tuple of instances of `element_type`, with `length` elements if that is set."""
    try:
        iterator = iter(values)
    except TypeError:
        raise _make_error(name, "a sequence", values) from None
    elements = tuple(iterator)
    if length is not None and len(elements) != length:
        raise _make_error(name, f"{length} values", values)
    if element_type is not object:
        for index, element in enumerate(elements):
            if not isinstance(element, element_type):
                raise _make_error(f"{name}[{index}]", element_type.__name__, element)
    return elements


def to_number_array(name: str, values: Any) -> npt.NDArray[Any]:
    """Return `values` as a rectangular array of real numbers, of any shape. An array is not copied."""
    try:
        array = np.asarray(values)
        if array.dtype.kind in "biuf":
            return array
        if array.dtype == object and values is not None:
            return array.astype(float)
    except (TypeError, ValueError, OverflowError):
        pass
    raise _make_error(name, "a rectangular array of numbers", values)


def to_integer_array(name: str, values: Any) -> npt.NDArray[Any]:
    """Like `to_number_array`, but every number must be whole."""
    array = to_number_array(name, values)
    if array.dtype.kind == "f" and not ((abs(array) < 2**53) & (array == np.floor(array))).all():
        raise _make_error(name, "integers", values)
    return array
