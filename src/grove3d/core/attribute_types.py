"""Attribute descriptor types (numbers, vectors, colours, arrays, references) and their value conversions."""

import math
import operator
from collections.abc import Callable
from enum import StrEnum
from typing import Any, Self, TypeVar, overload

import numpy as np
import numpy.typing as npt

from grove3d.core import limits
from grove3d.core.attributes import REQUIRED, Attribute
from grove3d.core.attributes import Bits32 as Bits32
from grove3d.core.attributes import Flag as Flag
from grove3d.core.attributes import MappingOf as MappingOf
from grove3d.core.attributes import Text as Text
from grove3d.core.errors import InvalidValueError
from grove3d.core.frozen_arrays import copy_frozen, freeze_if_array
from grove3d.core.objects import SceneObject

T = TypeVar("T")
E = TypeVar("E", bound=StrEnum)
NDArray = npt.NDArray[Any]
Rgba = tuple[float, float, float, float]

MAX_MAGNITUDE = 1e30
"""Exclusive upper bound on the magnitude of numbers in a scene. It leaves headroom within float32."""


def make_read_only(array: NDArray) -> NDArray:
    """Clear the `writeable` flag of `array`. Users can set it again: stored arrays also need `freeze_array`."""
    array.flags.writeable = False
    return array


def to_floats(value: Any, *lengths: int) -> tuple[float, ...]:
    """Return `value` as a tuple of finite floats. Raise ValueError unless its length is in `lengths`."""
    try:
        components = tuple(map(float, value.tolist() if isinstance(value, np.ndarray) else value))
    except (TypeError, ValueError):
        components = ()
    if len(components) not in lengths or isinstance(value, str):
        raise ValueError(f"expected {' or '.join(map(str, lengths))} numbers, not {value!r}")
    if not math.hypot(*components) < MAX_MAGNITUDE:
        raise ValueError(f"expected finite numbers below {MAX_MAGNITUDE:g}, not {components}")
    return components


def convert_vector_argument(name: str, value: Any, length: int = 3) -> tuple[float, ...]:
    """Return `to_floats(value, length)` for the function argument `name`, which any InvalidValueError names."""
    try:
        return to_floats(value, length)
    except ValueError as error:
        raise InvalidValueError(f"{name}: {error}") from None


class Number(Attribute[float]):
    """A float in the closed range `low` to `high`."""

    def __init__(
        self, default: Any = REQUIRED, low: float = -MAX_MAGNITUDE, high: float = MAX_MAGNITUDE, **options: Any
    ) -> None:
        self.low, self.high = low, high
        super().__init__(default, **options)

    def convert(self, value: Any) -> float:
        if isinstance(value, str) or not self.low <= float(value) <= self.high:
            raise ValueError(f"expected a number from {self.low:g} to {self.high:g}, not {value!r}")
        return float(value)


class Integer(Attribute[int]):
    """An integer in the closed range `low` to `high`."""

    def __init__(self, default: Any = REQUIRED, low: int = -(2**31), high: int = 2**31 - 1, **options: Any) -> None:
        self.low, self.high = low, high
        super().__init__(default, **options)

    def convert(self, value: Any) -> int:
        if not self.low <= operator.index(value) <= self.high:
            raise ValueError(f"expected an integer from {self.low} to {self.high}, not {value!r}")
        return operator.index(value)


class Choice(Attribute[E]):
    """A member of a string enum. Its name is accepted too, case-insensitively."""

    def __init__(self, enum: type[E], default: Any = REQUIRED, **options: Any) -> None:
        self.enum = enum
        super().__init__(default, **options)

    def convert(self, value: Any) -> E:
        try:
            return value if type(value) is self.enum else self.enum(str(value).lower())
        except ValueError:
            raise ValueError(f"expected one of {', '.join(self.enum)}, not {value!r}") from None


class Vector(Attribute[NDArray]):
    """`size` floats, stored as a tuple and returned as a read-only array.

    With `broadcast`, a scalar sets all of them.
    """

    def __init__(self, size: int, default: Any = REQUIRED, *, broadcast: bool = False, **options: Any) -> None:
        self.size, self.broadcast = size, broadcast
        super().__init__(default, **options)

    def convert(self, value: Any) -> tuple[float, ...]:
        return to_floats([value] * self.size if self.broadcast and np.isscalar(value) else value, self.size)

    @overload
    def __get__(self, owner: None, owner_type: type) -> Self: ...
    @overload
    def __get__(self, owner: SceneObject, owner_type: type) -> NDArray: ...
    def __get__(self, owner: SceneObject | None, owner_type: type) -> Any:
        return self if owner is None else make_read_only(np.array(super().__get__(owner, owner_type)))


class FastVector3(Vector):
    """A 3-component Vector with a fast setter for lists, tuples and arrays, for thousands of assignments per frame."""

    def __init__(self, default: Any = REQUIRED, **options: Any) -> None:
        super().__init__(3, default, **options)

    def __set__(self, owner: SceneObject, value: Any) -> None:
        instance_dict, value_type = owner.__dict__, type(value)
        if "compiled" in instance_dict:
            self.check_write(owner)
        if (value_type is list or value_type is tuple or value_type is np.ndarray) and "rest_pose" not in instance_dict:
            try:
                x, y, z = value.tolist() if value_type is np.ndarray else value
                if math.hypot(x, y, z) < MAX_MAGNITUDE:
                    instance_dict[self.name] = float(x), float(y), float(z)
                    return owner._notify_change(self.change)
            except (TypeError, ValueError, OverflowError):
                pass  # the general path raises the descriptive error
        return super().__set__(owner, value)


class Direction(Vector):
    """A non-zero vector. With `unit`, it is normalised on assignment, as for a quaternion."""

    def __init__(self, size: int, default: Any = REQUIRED, *, unit: bool = False, **options: Any) -> None:
        self.unit = unit
        super().__init__(size, default, **options)

    def convert(self, value: Any) -> tuple[float, ...]:
        components = to_floats(value, self.size)
        if not (length := math.hypot(*components)):
            raise ValueError(f"expected a non-zero vector, not {components}")
        return (
            tuple([component / length for component in components])
            if self.unit and abs(length - 1) > 1e-15
            else components
        )


def parse_color(text: str) -> tuple[float, ...]:
    """Return the RGB or RGBA components, from 0 to 1, of the CSS colour `text`."""
    from PIL import ImageColor

    try:
        return tuple(
            component / 255
            for component in ((0, 0, 0, 0) if text.lower() == "transparent" else ImageColor.getrgb(text))
        )
    except ValueError:
        raise ValueError(f"expected transparent, a CSS colour name or #rrggbb, not {text!r}") from None


class Color(Attribute[Rgba]):
    """RGB or RGBA from 0 to 1, from 0 to 255 in a uint8 array, or a CSS colour such as "teal". Stored as RGBA."""

    def convert(self, value: Any) -> tuple[float, ...]:
        if isinstance(value, str):
            value = parse_color(value)
        components = to_floats(value / 255 if getattr(value, "dtype", None) == np.uint8 else value, 3, 4)
        if min(components) < 0 or max(components) > 1:
            raise ValueError(f"expected colour components from 0 to 1, not {components}")
        return components if len(components) == 4 else (*components, 1.0)


def to_float_array(value: Any) -> NDArray:
    """Return a copy of `value`, checked to be finite: float32 if that holds its dtype exactly, otherwise float64."""
    source = np.asarray(value)
    if source.dtype.kind not in "biuf":
        raise TypeError(f"expected an array of numbers, not of {source.dtype}")
    array = np.array(source, np.float32 if np.can_cast(source.dtype, np.float32) else np.float64, order="C")
    if array.size and not (array.min() > -MAX_MAGNITUDE and array.max() < MAX_MAGNITUDE):
        raise ValueError(f"expected finite numbers below {MAX_MAGNITUDE:g}, not {array.min():g} to {array.max():g}")
    return array


def as_rows(array: NDArray, widths: tuple[int, ...]) -> NDArray:
    """Return `array` with shape (N, width). Raise ValueError unless the width is in `widths`."""
    if array.size == 0 and array.ndim == 1:
        return array.reshape(0, widths[0])
    if array.ndim != 2 or array.shape[1] not in widths:
        raise ValueError(f"expected shape {' or '.join(f'(N, {width})' for width in widths)}, not {array.shape}")
    return array


def as_columns(array: NDArray) -> NDArray:
    """Return `array` with shape (N, width), for any width >= 1. A 1D array becomes one column."""
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise ValueError(f"expected shape (N,) or (N, width) with width >= 1, not {array.shape}")
    return array[:, None] if array.ndim == 1 else array


class Matrix(Attribute[NDArray]):
    """A 4x4 float64 matrix for column vectors. With `affine`, the last row must be (0, 0, 0, 1)."""

    def __init__(self, default: Any = REQUIRED, *, affine: bool = False, **options: Any) -> None:
        self.affine = affine
        super().__init__(default, **options)

    def convert(self, value: Any) -> NDArray:
        matrix = np.array(value, np.float64, order="C")
        if matrix.shape != (4, 4):
            raise ValueError(f"expected shape (4, 4), not {matrix.shape}")
        x, y, z, w = to_floats(matrix.ravel(), 16)[12:]
        if self.affine:
            if abs(x) + abs(y) + abs(z) + abs(w - 1) > 1e-5:
                raise ValueError(f"the last row must be 0 0 0 1 (translation is the last column), not {matrix[3]}")
            matrix[3] = 0, 0, 0, 1
        return copy_frozen(matrix)


class RowArray(Attribute[NDArray]):
    """An (N, width) array of finite numbers, where the width is one of `widths`. The input is copied."""

    def __init__(self, *widths: int, **options: Any) -> None:
        self.widths = widths
        super().__init__(**options)

    def convert(self, value: Any) -> NDArray:
        return make_read_only(as_rows(to_float_array(value), self.widths))


class Float64Array1D(Attribute[NDArray]):
    """A 1D float64 array."""

    def convert(self, value: Any) -> NDArray:
        array = to_float_array(value).astype(np.float64, copy=False)
        if array.ndim != 1:
            raise ValueError(f"expected a 1D array of numbers, not shape {array.shape}")
        return make_read_only(array)


class Float64Array2D(Attribute[NDArray]):
    """An (N, width) float64 array of any width. A 1D input becomes one column."""

    def convert(self, value: Any) -> NDArray:
        return make_read_only(as_columns(to_float_array(value).astype(np.float64, copy=False)))


class ColorArray(Attribute[NDArray]):
    """An (N, 3) or (N, 4) array of colours, from 0 to 1 or uint8. Stored as float32."""

    def convert(self, value: Any) -> NDArray:
        colors = as_rows(to_float_array(value), (3, 4)).astype(np.float32, copy=False)
        if getattr(value, "dtype", None) == np.uint8:
            colors /= 255
        if colors.size and (colors.min() < -1e-3 or colors.max() > 1 + 1e-3):
            raise ValueError(
                "expected colour components from 0 to 1, or to 255 in a uint8 array, "
                f"not {colors.min():g} to {colors.max():g}"
            )
        return make_read_only(colors)


class IndexArray(Attribute[NDArray]):
    """An (N, width) array of vertex indices, also accepted flattened. Stored as int32."""

    def __init__(self, width: int, **options: Any) -> None:
        self.width = width
        super().__init__(**options)

    def convert(self, value: Any) -> NDArray:
        source = np.array(value, order="C")  # copied first: another thread may change `value` after the range check
        if source.ndim == 1 and source.size % self.width == 0:
            source = source.reshape(-1, self.width)
        as_rows(source, (self.width,))
        if source.dtype.kind not in "iu" and (source.dtype.kind != "f" or (source != np.floor(source)).any()):
            raise TypeError(f"expected integer indices, not these {source.dtype} values")
        if source.size and not (source.min() >= 0 and source.max() < 2**31):
            raise ValueError(
                f"expected vertex indices from 0 to {2**31 - 1}, not from {source.min()} to {source.max()}"
            )
        return make_read_only(source.astype(np.int32, copy=False))


class Ref(Attribute[T]):
    """An instance of `value_type`. `factory`, if set, builds one from a value of any other type."""

    def __init__(
        self, value_type: type[T], default: Any = REQUIRED, *, factory: Callable[[Any], T] | None = None, **options: Any
    ) -> None:
        self.value_type, self.factory = value_type, factory
        super().__init__(default, **options)

    def convert(self, value: Any) -> T:
        if isinstance(value, self.value_type):
            return value
        if self.factory is None:
            raise TypeError(f"expected {self.value_type.__name__}, not {type(value).__name__}")
        return self.factory(value)

    def list_references(self, value: Any) -> tuple[SceneObject, ...]:
        return (value,) if isinstance(value, SceneObject) else ()


class NonOwning(Attribute[T]):
    """Wraps the attribute type `inner` as a non-owning reference: `references` and `find` do not follow it."""

    def __init__(self, inner: Attribute[T], default: Any = REQUIRED, **options: Any) -> None:
        self.inner = inner
        super().__init__(default, **options)

    def convert(self, value: Any) -> Any:
        return self.inner.convert(value)


class Nullable(Attribute[T | None]):
    """A value of the attribute type `inner`, or None."""

    def __init__(self, inner: Attribute[T], default: Any = None, **options: Any) -> None:
        self.inner = inner
        super().__init__(default, **options)

    def convert(self, value: Any) -> Any:
        return None if value is None else self.inner.convert(value)

    def list_references(self, value: Any) -> tuple[SceneObject, ...]:
        return () if value is None else self.inner.list_references(value)


class TupleOf(Attribute[tuple[T, ...]]):
    """A tuple of `min_length` to `max_length` values of the attribute type `inner`.

    A length above `limit`, which is a constant of `core.limits`, raises LimitError.
    """

    def __init__(
        self,
        inner: Attribute[T],
        default: Any = (),
        min_length: int = 0,
        max_length: int = 2**31,
        limit: int = 2**31,
        **options: Any,
    ) -> None:
        self.inner, self.min_length, self.max_length, self.limit = inner, min_length, max_length, limit
        super().__init__(default, **options)

    def convert(self, value: Any) -> tuple[Any, ...]:
        values = tuple([self.inner.convert(element) for element in value])
        if np.ndarray in map(type, values):
            values = tuple(map(freeze_if_array, values))
        if len(values) > self.limit:
            limits.check(f"the number of {self.name}", len(values), self.limit)
        if not self.min_length <= len(values) <= self.max_length:
            bound = f"at least {self.min_length}" if len(values) < self.min_length else f"at most {self.max_length}"
            raise ValueError(
                f"expected {self.max_length if self.min_length == self.max_length else bound} values, not {len(values)}"
            )
        return values

    def list_references(self, value: Any) -> tuple[SceneObject, ...]:
        return tuple([reference for element in value for reference in self.inner.list_references(element)])
