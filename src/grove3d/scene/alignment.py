"""M3G node alignment, computed as a swing-twist rotation."""

import math
from enum import StrEnum, auto

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.spatial import transforms

_Y, _Z = np.eye(3)[1:]


class AlignTarget(StrEnum):
    """The axis or origin of a reference node that an axis is aligned to."""

    X_AXIS = auto()
    Y_AXIS = auto()
    Z_AXIS = auto()
    ORIGIN = auto()
    NONE = auto()

    @property
    def column(self) -> int:
        """The target's column index in a 4x4 transform."""
        return list(AlignTarget).index(self)


def _compute_shortest_arc(axis: NDArray, target: NDArray, fallback_axis: NDArray) -> NDArray:
    """Return the quaternion that rotates `axis` onto `target`: 180 degrees about `fallback_axis` if they
    are opposite.
    """
    normal = transforms.cross(axis, target)
    angle = math.degrees(math.atan2(math.hypot(*normal), axis @ target + 0.0))
    return transforms.quaternion(angle, normal if normal.any() else fallback_axis)


def compute_alignment(z: NDArray | None, y: NDArray | None) -> NDArray:
    """Return the quaternion that swings +Z onto `z`, then twists about `z` to bring +Y closest to `y`."""
    if z is None:
        assert y is not None
        return _compute_shortest_arc(_Y, y, _Z)
    swing = _compute_shortest_arc(_Z, z, _Y)
    if y is None:
        return swing
    local_y = y @ transforms.compose_trs((0, 0, 0), swing, (1, 1, 1))[:3, :3]
    if math.hypot(*local_y[:2]) <= 1e-12 * math.hypot(*local_y):
        return swing
    return transforms.multiply_quaternions(swing, _compute_shortest_arc(_Y, local_y * (1, 1, 0), _Z))
