"""Nodes with a region of influence: their base class, fog, clip planes and alternate appearances."""

from typing import Any

from grove3d.appearance.appearance import Appearance
from grove3d.appearance.fog import FogSettings
from grove3d.core.attribute_types import Nullable, Ref, TupleOf, Vector
from grove3d.scene.node import Node
from grove3d.spatial.bounds import Bounds


class Influence(Node):
    """Base class of nodes that affect whole shapes anywhere in the tree. `visible=False` disables one.

    By default it affects every shape. These attributes restrict that:

    - `bounds`: to shapes that intersect this volume, in the local space of `bounds_node` (Java 3D's BoundingLeaf) or,
      if that is None, of this node.
    - `scopes`: to shapes in the subtrees of these nodes.
    - `scope`: to shapes whose mask shares a bit with this one.
    """

    bounds = Nullable(Ref(Bounds))  # type: ignore[type-abstract]
    bounds_node = Nullable(Ref(Node))
    scopes = TupleOf(Ref(Node))


class Fog(Influence, FogSettings):
    """Fog for the scene, as a node, or for one Appearance. An appearance's own fog takes precedence.

    If several fog nodes affect a shape, the nearest is used.
    """

    def __init__(self, mode: str = "linear", **attributes: Any) -> None:
        super().__init__(mode=mode, **attributes)


class ModelClip(Influence):
    """User clip planes: keeps only points where `ax + by + cz + d <= 0` for each (a, b, c, d) in `planes`, in local
    space.

    If several affect a shape, the nearest is used.
    """

    planes = TupleOf(Vector(4))

    def __init__(self, planes: Any = (), **attributes: Any) -> None:
        super().__init__(planes=planes, **attributes)


class AlternateAppearance(Influence):
    """Overrides the appearance of affected shapes that have `allow_alternate`.

    If several apply, the nearest is used.
    """

    appearance = Ref(Appearance)

    def __init__(self, appearance: Appearance, **attributes: Any) -> None:
        super().__init__(appearance=appearance, **attributes)
