"""Property binding: the layout of an attribute as a vector of float components, which animation reads and writes."""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from grove3d.core import limits
from grove3d.core.attribute_types import (
    MAX_MAGNITUDE,
    Color,
    Direction,
    Flag,
    Integer,
    NDArray,
    Nullable,
    Number,
    TupleOf,
    Vector,
)
from grove3d.core.objects import SceneObject

FLOAT, INTEGER, BOOLEAN, QUATERNION = range(4)
"""Value types. After blending, they are unchanged, rounded, thresholded at 0.5 and normalised, respectively."""

_MAX_COMPONENT = MAX_MAGNITUDE / 4
"""A vector with components of this size is still shorter than MAX_MAGNITUDE."""


class PropertyLayout(NamedTuple):
    """The components of one attribute of one object, each bounded by its entries in `low` and `high`."""

    name: str
    descriptor: Any
    """The Attribute, or its `inner` if it is a Nullable."""
    change: int
    value_type: int
    is_scalar: bool
    """Whether the stored value is a scalar rather than a tuple."""
    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def width(self) -> int:
        return len(self.low)

    def get_stored(self, owner: SceneObject) -> Any:
        return owner._attributes[self.name].get_stored(owner)

    def to_components(self, owner: SceneObject, value: Any) -> tuple[float, ...]:
        """Return the stored `value` as `width` floats. None is the whole image for a crop, and otherwise zeros."""
        if value is None:
            image = getattr(owner, "image", None) if self.name == "crop" else None
            value = (0, 0, image.width, image.height) if image else (0, 0, 0, isinstance(self.descriptor, Color))
        components = value if isinstance(value, tuple) else (value,)
        return (*map(float, components), *[0.0] * self.width)[: self.width]

    def iter_values(self, components: NDArray) -> Iterator[Any]:
        """Iterate over the stored-form values for the flat array `components`, which has `width` elements per value.

        Values are created lazily, so that each reuses the memory of the one it replaces and no garbage collection runs.
        """
        typed: NDArray = components.astype({INTEGER: int, BOOLEAN: bool}.get(self.value_type, float), copy=False)
        return (
            iter(typed.tolist())
            if self.is_scalar
            else struct.iter_unpack(f"{self.width}{typed.dtype.char}", typed.data)
        )


def build_property_layout(owner: SceneObject, name: str) -> PropertyLayout:
    """Return the layout of the attribute `name`. Raise ValueError if it is missing, fixed or not numeric."""
    attribute = owner._attributes.get(name)
    if attribute is None or attribute.fixed:
        raise ValueError(f"{type(owner).__name__} has no attribute {name!r} that is writable")
    if name in getattr(owner, "_settings", ()):  # see Lettering
        raise ValueError(f"{type(owner).__name__} would have to be laid out again for each {name}")
    descriptor = element = attribute.inner if isinstance(attribute, Nullable) else attribute
    width, low, high, value_type = 1, -_MAX_COMPONENT, _MAX_COMPONENT, FLOAT
    if isinstance(descriptor, TupleOf):
        element = descriptor.inner
        width = (
            descriptor.max_length
            if descriptor.max_length == descriptor.min_length
            else len(getattr(owner, "targets", attribute.get_stored(owner)))
        )
    if isinstance(element, Number | Integer):
        low, high, value_type = element.low, element.high, INTEGER if isinstance(element, Integer) else FLOAT
    elif isinstance(descriptor, Vector):
        width = descriptor.size
        value_type = QUATERNION if isinstance(descriptor, Direction) and descriptor.unit else FLOAT
    elif isinstance(descriptor, Color):
        width, low, high = 4, 0.0, 1.0
    elif isinstance(descriptor, Flag):
        value_type = BOOLEAN
    else:
        raise ValueError(f"{type(owner).__name__}.{name} is not a number, flag, vector or colour")
    lows, highs = [low] * width, [high] * width

    # Owner-dependent ranges, outside which the owner would fail validation.
    if name == "crop":
        # only sprites allow a negative size
        lows[2:] = [-limits.IMAGE_SIDE if "appearance" in owner._attributes else 0] * 2
        highs[2:] = [limits.IMAGE_SIDE] * 2
    elif name in ("near", "far") and getattr(owner, "projection", None) == "perspective":
        lows = [1e-6]
    elif name == "attenuation":
        lows = [0.0] * width
    return PropertyLayout(
        name,
        descriptor,
        attribute.change,
        value_type,
        isinstance(descriptor, Number | Integer | Flag),
        tuple(lows),
        tuple(highs),
    )
