"""Fixed-function texture units: coordinate generation, the texture transform and the texture environment."""

from typing import Any

from grove3d.appearance.texture import Texture, Texture2D
from grove3d.core.animatable import Animatable
from grove3d.core.attribute_types import (
    Choice,
    Color,
    Direction,
    Flag,
    Integer,
    Matrix,
    NDArray,
    Nullable,
    Number,
    Ref,
    TupleOf,
    Vector,
)
from grove3d.core.errors import InvalidValueError
from grove3d.core.objects import SceneObject
from grove3d.shading.modes import CombineMode, CombineOperand, CombineSource, GenerationMode, PlaneSpace, TextureMode
from grove3d.spatial import transforms


class TexCoordGeneration(Animatable):
    """Generates the first `format` (2 to 4) of the texture coordinates S, T, R and Q at each vertex.

    The linear modes take the dot product of the vertex position with the planes `plane_s` to `plane_q`, each of shape
    (4,): in object space for OBJECT_LINEAR, and in `plane_space` for EYE_LINEAR. The other modes work in eye space. If
    `enabled` is False, the mesh's texture coordinates apply.
    """

    mode = Choice(GenerationMode, GenerationMode.OBJECT_LINEAR, live=False)
    format = Integer(2, 2, 4, live=False)
    enabled = Flag(True, capability="ENABLE")
    plane_s = Vector(4, (1, 0, 0, 0), capability="PLANE")
    plane_t = Vector(4, (0, 1, 0, 0), capability="PLANE")
    plane_r = Vector(4, (0, 0, 0, 0), capability="PLANE")
    plane_q = Vector(4, (0, 0, 0, 0), capability="PLANE")
    plane_space = Choice(PlaneSpace, PlaneSpace.WORLD, capability="PLANE")
    tracks = Animatable.tracks.with_capability("PLANE")  # so that the class has Java 3D's six capabilities and no more
    rest_pose = Animatable.rest_pose.with_capability("PLANE")

    def __init__(self, mode: str = GenerationMode.OBJECT_LINEAR, format: int = 2, **attributes: Any) -> None:
        super().__init__(mode=mode, format=format, **attributes)


class Combiner(SceneObject):
    """The RGB or alpha function of TextureMode.COMBINE: `mode` applied to up to three `sources`, times `scale`.

    Each source is read through its entry in `operands`. Missing operands are COLOR, which in an alpha combiner reads
    alpha.
    """

    mode = Choice(CombineMode, CombineMode.MODULATE)
    sources = TupleOf(Choice(CombineSource), ("texture", "previous", "constant"), 1, 3)
    operands = TupleOf(Choice(CombineOperand), (), 0, 3)
    scale = Number(1, 0)

    def __init__(self, mode: str = CombineMode.MODULATE, **attributes: Any) -> None:
        super().__init__(mode=mode, **attributes)

    def validate(self) -> None:
        source_count = {CombineMode.REPLACE: 1, CombineMode.INTERPOLATE: 3}.get(self.mode, 2)
        if len(self.sources) < source_count:
            raise InvalidValueError(
                f"the combine mode {self.mode} needs {source_count} sources, got {len(self.sources)}"
            )


class TextureUnit(Animatable):
    """One multitexturing stage. Coordinates from `generation` or set `texcoord_set` are transformed by `T R S M`.

    As on a node, the factors are `translation` (3,), `orientation` (a quaternion x, y, z, w), `scale` (3,) and `matrix`
    (4, 4). They act in texture space, and `matrix` may be projective.
    """

    texture = Ref(Texture, factory=Texture2D)
    mode = Choice(TextureMode, TextureMode.MODULATE)
    blend_color = Color((0, 0, 0, 0))
    combine_rgb = Nullable(Ref(Combiner))
    combine_alpha = Nullable(Ref(Combiner))
    texcoord_set = Integer(0, 0)
    generation = Nullable(Ref(TexCoordGeneration))
    matrix = Nullable(Matrix())
    translation = Vector(3, (0, 0, 0))
    orientation = Direction(4, (0, 0, 0, 1), unit=True)
    scale = Vector(3, (1, 1, 1), broadcast=True)

    def __init__(self, texture: Any, **attributes: Any) -> None:
        super().__init__(texture=texture, **attributes)

    @property
    def transform(self) -> NDArray | None:
        """The (4, 4) product `T R S M`, or None if none of its factors has been set."""
        if self.__dict__.keys().isdisjoint(("translation", "orientation", "scale")):
            return self.matrix
        trs_matrix = transforms.compose_trs(self.translation, self.orientation, self.scale)
        return trs_matrix if self.matrix is None else trs_matrix @ self.matrix
