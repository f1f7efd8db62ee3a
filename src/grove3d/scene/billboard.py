"""Billboard nodes, which are oriented towards each camera at render time."""

from enum import StrEnum, auto

from grove3d.core.attribute_types import Choice, Direction, Nullable, Number, Vector
from grove3d.scene.node import Group, Node
from grove3d.scene.shape import Shape3D


class BillboardMode(StrEnum):
    AXIS = auto()
    POINT = auto()


class Facing(Node):
    """Base class of nodes whose content rotates its +Z towards the camera. The node's own transform is not modified.

    - `mode`: AXIS rotates only about `axis`. POINT rotates freely, and keeps +Y pointing up on screen.
    - `axis`, `pivot`: (3,), the axis and centre of rotation, in local space.
    - `constant_scale`: if set, one local unit spans this fraction of the viewport height at any distance.
    """

    mode = Choice(BillboardMode, BillboardMode.AXIS)
    axis = Direction(3, (0, 1, 0), unit=True)
    pivot = Vector(3, (0, 0, 0))
    constant_scale = Nullable(Number(low=1e-30))


class Billboard(Facing, Group):
    """A group that faces each camera. See `Facing` for its attributes."""


class OrientedShape3D(Facing, Shape3D):
    """A shape that faces each camera. See `Facing` for its attributes."""
