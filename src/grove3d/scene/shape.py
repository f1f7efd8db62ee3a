"""Shape3D and Submesh: nodes and index sets that pair geometry with an appearance."""

from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

from numpy.typing import ArrayLike

from grove3d.appearance.appearance import Appearance
from grove3d.appearance.material import Material
from grove3d.core.attribute_types import Flag, MappingOf, Nullable, Ref, TupleOf
from grove3d.core.errors import InvalidValueError
from grove3d.geometry.geometry import Geometry, Primitives
from grove3d.geometry.instances import Instances
from grove3d.scene.node import Node

DEFAULT_APPEARANCE: Any = object()
"""Sentinel for a new default appearance. None cannot serve, because it hides the shape."""


def _resolve_appearance(appearance: Appearance | None) -> Appearance | None:
    return Appearance(material=Material()) if appearance is DEFAULT_APPEARANCE else appearance


class Submesh(Primitives):
    """Triangles, lines or points that index a shape's vertices, with their own `appearance`. None hides them.

    `variants` is as in Shape3D.
    """

    appearance = Nullable(Ref(Appearance))
    variants = MappingOf(Nullable(Ref(Appearance)), capability=None)

    def __init__(
        self, triangles: ArrayLike | None = None, appearance: Appearance | None = DEFAULT_APPEARANCE, **attributes: Any
    ) -> None:
        super().__init__(triangles=triangles, appearance=_resolve_appearance(appearance), **attributes)


class Drawable(NamedTuple):
    """The `primitives`, indexing the vertices of `geometry`, that a shape draws with one `appearance`."""

    geometry: Geometry
    primitives: Primitives
    appearance: Appearance | None


class Shape3D(Node):
    """A node that draws `geometry` with `appearance`. The default appearance is a lit grey; None hides the shape.

    - `submeshes`: if not empty, these are drawn instead of the geometry's own primitives. They index the geometry's
      vertices, and each has its own appearance.
    - `instances`: an Instances object, or its transforms in local space, to draw many copies.
    - `allow_alternate`: whether an AlternateAppearance may override the appearance.
    - `variants`: the appearance that `select_variant` assigns for each variant name. While one is selected, the key ""
      holds the default appearance.
    """

    deforms: ClassVar[bool] = False
    """Whether `drawn_geometry` can change while the shape's own attributes do not."""

    geometry = Nullable(Ref(Geometry))
    appearance = Nullable(Ref(Appearance))
    submeshes = TupleOf(Ref(Submesh))
    instances = Nullable(Ref(Instances, factory=Instances))
    allow_alternate = Flag(True)
    variants = MappingOf(Nullable(Ref(Appearance)), capability=None)

    def __init__(
        self, geometry: Geometry | None = None, appearance: Appearance | None = DEFAULT_APPEARANCE, **attributes: Any
    ) -> None:
        super().__init__(geometry=geometry, appearance=_resolve_appearance(appearance), **attributes)

    def drawn_geometry(self) -> Geometry | None:
        """Return the Geometry that is currently rendered, after any deformation."""
        return self.geometry

    def list_drawables(self) -> Iterable[Drawable]:
        """Internal. Return a Drawable for each submesh, or one for the whole geometry, including hidden ones."""
        geometry = self.drawn_geometry()
        if geometry is None:
            return ()
        if self.submeshes:
            return [Drawable(geometry, submesh, submesh.appearance) for submesh in self.submeshes]
        return (Drawable(geometry, geometry, self.appearance),)


def as_node(scene: Node | Geometry) -> Node:
    """Return `scene` as a node to render or save: a Geometry is wrapped in a new Shape3D."""
    if not isinstance(scene, Node | Geometry):
        raise InvalidValueError(f"expected a node or a Geometry, not {type(scene).__name__}; g3.load reads files")
    return Shape3D(scene) if isinstance(scene, Geometry) else scene
