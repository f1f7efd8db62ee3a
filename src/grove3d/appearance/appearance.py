"""Appearance: the material, textures and raster state with which primitives are drawn."""

from collections.abc import Iterable
from enum import StrEnum, auto
from typing import Any, Self

from grove3d.appearance.compositing import Blend, BlendFactor, RasterOp, Stencil
from grove3d.appearance.fog import FogSettings
from grove3d.appearance.material import Material
from grove3d.appearance.physical import PhysicalMaterial
from grove3d.appearance.texture import Texture
from grove3d.appearance.texture_unit import TextureUnit
from grove3d.core import limits
from grove3d.core.animatable import Animatable
from grove3d.core.attribute_types import Choice, Color, Flag, Integer, Nullable, Number, Ref, TupleOf
from grove3d.shading.modes import Compare, ShadeModel

MAX_POINT_LINE_SIZE = 1024
"""The maximum point size and line width, in pixels."""


class Cull(StrEnum):
    NONE = auto()
    BACK = auto()
    FRONT = auto()


class Winding(StrEnum):
    """The screen-space vertex order of a front face."""

    CCW = auto()
    CW = auto()


class PolygonMode(StrEnum):
    FILL = auto()
    LINE = auto()
    POINT = auto()


class _MaterialAttribute(Ref[Material | PhysicalMaterial]):
    def convert(self, value: Any) -> Material | PhysicalMaterial:
        return value if isinstance(value, PhysicalMaterial) else super().convert(value)


class Appearance(Animatable):
    """The material, textures and raster state of a shape. Without a `material` it is unlit. Shapes may share one.

    `color` (RGB or RGBA, 0 to 1) multiplies the base colour and alpha, whether those come from vertices or from the
    material. `point_size` and `line_width` are in pixels. `texture=` is shorthand for one entry in `textures`.
    docs/appearance.md describes every attribute.
    """

    color = Color((1, 1, 1))
    material = Nullable(_MaterialAttribute(Material))
    textures = TupleOf(Ref(TextureUnit, factory=TextureUnit), limit=limits.TEXTURE_UNITS)
    shading = Choice(ShadeModel, ShadeModel.PER_PIXEL)
    vertex_colors = Flag(True)
    two_sided_lighting = Flag(True)
    fog = Nullable(Ref(FogSettings))
    casts_shadows = Flag(True)
    receives_shadows = Flag(True)

    cull = Choice(Cull, Cull.BACK)
    winding = Choice(Winding, Winding.CCW)
    mirror_flips_faces = Flag(False)
    polygon_mode = Choice(PolygonMode, PolygonMode.FILL)
    lift_outlines = Flag(True)
    polygon_offset_factor = Number(0)
    polygon_offset_units = Number(0)
    point_size = Number(1, 0, MAX_POINT_LINE_SIZE)
    round_points = Flag(False)
    line_width = Number(1, 0, MAX_POINT_LINE_SIZE)
    line_pattern = Integer(0xFFFF, 0, 0xFFFF)
    line_pattern_scale = Number(1, 1)

    blend = Choice(Blend, Blend.AUTO)
    blend_factors = Nullable(TupleOf(Choice(BlendFactor), ("one", "zero"), 2, 2))
    depth_sort = Flag(True)
    alpha_test = Choice(Compare, Compare.GREATER_OR_EQUAL)
    alpha_threshold = Number(0, 0, 1)
    depth_test = Choice(Compare, Compare.LESS_OR_EQUAL)
    depth_write = Nullable(Flag())
    color_write = Flag(True)
    alpha_write = Flag(True)
    stencil = Nullable(Ref(Stencil))
    raster_op = Choice(RasterOp, RasterOp.COPY)
    layer = Integer(0, -(2**15), 2**15 - 1)

    def __init__(self, *, texture: Any = None, **attributes: Any) -> None:
        if texture is not None:
            attributes["textures"] = (texture, *attributes.get("textures", ()))
        super().__init__(**attributes)

    def update(self, **attributes: Any) -> Self:
        if "texture" not in attributes:
            return super().update(**attributes)
        if (texture := attributes.pop("texture")) is not None and not isinstance(texture, TextureUnit):
            texture = TextureUnit(texture).texture  # validate before any attribute is set
        super().update(**attributes).texture = texture
        return self

    def _get_duplicated_objects(self) -> Iterable[TextureUnit]:
        """Return the texture units. Assigning a copy's `texture` mutates a unit, which must not affect the original."""
        units: Iterable[TextureUnit] = Appearance.textures.get_stored(self)
        return units

    def classic(self) -> "Appearance":
        """Return this appearance or, if it has a PhysicalMaterial, a Blinn-Phong approximation for formats
        without PBR.
        """
        material = self.material
        if not isinstance(material, PhysicalMaterial):
            return self
        assigned_names = (self.__dict__.keys() & Appearance._attributes) - {
            "compiled",
            "capabilities",
            "cleared_capabilities",
        }
        approximation = Appearance(**{name: self.__dict__[name] for name in sorted(assigned_names)})
        classic_material, base_map = material.to_classic_material(), material.base_color_map
        approximation.textures = (base_map, *self.textures)[base_map is None :][: limits.TEXTURE_UNITS]
        if material.unlit:
            return approximation.update(
                material=None, color=[a * b for a, b in zip(self.color, classic_material.diffuse, strict=True)]
            )
        return approximation.update(material=classic_material)

    @property
    def texture(self) -> Texture | None:
        """The first unit's texture. Assigning a texture, image or array keeps the unit; None removes it."""
        return self.textures[0].texture if self.textures else None

    @texture.setter
    def texture(self, value: Any) -> None:
        if value is None:
            self.textures = self.textures[1:]
        elif self.textures and not isinstance(value, TextureUnit):
            self.textures[0].texture = value
        else:
            self.textures = (value, *self.textures[1:])
