"""Conversion of transforms to M3G's translation, scale, axis-angle rotation and optional matrix."""

import math
from typing import Any

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.formats.m3g import schema
from grove3d.spatial.transforms import IDENTITY

TRS_ATTRIBUTES = "translation", "orientation", "scale"


def encode_trs(translation: NDArray, orientation: NDArray, scale: NDArray) -> tuple[Any, ...] | None:
    """Return the value of `Transformable.trs`, which is None for the identity. `orientation` is a quaternion."""
    *axis, w = orientation.tolist()
    sin_half_angle = math.hypot(*axis)
    if not (sin_half_angle or translation.any() or (scale != 1).any()):
        return None
    angle = math.degrees(2 * math.atan2(sin_half_angle, w)) if sin_half_angle else 0
    return (
        translation.tolist(),
        scale.tolist(),
        angle,
        [component / sin_half_angle for component in axis] if sin_half_angle else (0, 0, 1),
    )


def drop_identity(matrix: NDArray | None) -> NDArray | None:
    """Return `matrix`, or None if it is the identity."""
    return None if matrix is None or matrix is IDENTITY or np.array_equal(matrix, IDENTITY) else matrix


def copy_transform(record: schema.Transformable, owner: Any, matrix: NDArray | None) -> None:
    """Store in `record` the translation, orientation and scale of `owner` (a node or texture unit), and `matrix`."""
    record.trs = encode_trs(owner.translation, owner.orientation, owner.scale)
    record.matrix = drop_identity(matrix)
