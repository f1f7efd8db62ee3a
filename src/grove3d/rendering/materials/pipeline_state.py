"""Pipeline state: the shader features, uniforms, textures and fixed-function state of a draw batch.

Batches with the same MaterialParameters and vertex layout share one PipelineState.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, TypeVar

from grove3d.appearance.appearance import Cull, Winding
from grove3d.appearance.compositing import BLEND_FACTORS, Blend, BlendFactor, RasterOp, Stencil, StencilOp
from grove3d.appearance.texture import Texture
from grove3d.core.derived_cache import CacheKey, DerivedCache
from grove3d.rendering.drawlist.records import FORWARD, OPAQUE, SORTED
from grove3d.rendering.drawlist.sprite_quads import SpriteQuad
from grove3d.rendering.drawlist.vertex_data import VertexData
from grove3d.rendering.materials.alpha_usage import find_alpha_usages
from grove3d.rendering.materials.material_parameters import MaterialParameters, TextureBinding
from grove3d.scene.table.records import MAX_DECAL_LAYERS
from grove3d.shading.features import ShaderFeatures
from grove3d.shading.modes import Compare, Filter
from grove3d.shading.shader_analysis import analyze_user_shaders

_DECAL_OFFSET_FACTOR, _DECAL_OFFSET_UNITS = -1 / 16, -8.0
"""Polygon offset per decal layer."""
T = TypeVar("T")


@lru_cache(maxsize=256)
def _intern(value: T) -> T:
    """Return one shared object for equal values: thousands of pipeline states may differ only in uniforms."""
    return value


class StencilState(NamedTuple):
    function: Compare
    reference: int
    read_mask: int
    write_mask: int
    operations: tuple[StencilOp, StencilOp, StencilOp]

    @classmethod
    def from_stencil(cls, stencil: Stencil) -> "StencilState":
        operations = stencil.on_fail, stencil.on_depth_fail, stencil.on_pass
        return cls(stencil.function, stencil.reference, stencil.read_mask, stencil.write_mask, operations)


class RasterState(NamedTuple):
    """Fixed-function state around the shader. `run_kind` is OPAQUE, FORWARD or SORTED."""

    run_kind: int
    vertices_per_primitive: int
    outline: bool
    lift_outline: bool
    """Whether an outline is depth-offset in front of its triangle."""
    primitive_size: float
    """Point size or line width in pixels; 0 for triangles."""
    cull: Cull
    winding: Winding
    mirror_flips_faces: bool
    polygon_offset: tuple[float, float]
    """Polygon offset factor and units."""
    blend: tuple[BlendFactor, ...] | None
    depth_test: Compare
    depth_write: bool
    in_depth_output: bool
    """Whether fragments contribute to the depth output although `depth_write` is off."""
    write_mask: tuple[bool, bool]
    """Colour write and alpha write."""
    raster_op: RasterOp
    stencil: StencilState | None
    has_shader_depth: bool
    """Whether the shader outputs each fragment's depth."""


@dataclass(eq=False)
class PipelineState:
    """Shader and raster state, immutable once built. Back ends store their compiled form of it in `cache`."""

    features: ShaderFeatures
    raster_state: RasterState
    uniforms: dict[str, Sequence[float]]
    textures: dict[str, TextureBinding]
    layer: int
    cache: DerivedCache = field(default_factory=DerivedCache, init=False)


_PIPELINE_STATE = CacheKey[PipelineState]()


def get_pipeline_state(
    material: MaterialParameters, vertices: VertexData, vertices_per_primitive: int, has_vertex_alpha: bool
) -> PipelineState:
    """Return the state that draws `vertices` with `material`, cached on `material`.

    `has_vertex_alpha` is whether a vertex or instance colour that the shader uses has an alpha below 1.
    """
    variant = (
        vertices.attribute_layout,
        vertices_per_primitive,
        vertices.is_wireframe,
        vertices.origin,
        has_vertex_alpha,
    )
    return material.cache.get_or_build(_PIPELINE_STATE, lambda: _build_pipeline_state(material, *variant), (), variant)


def _build_pipeline_state(
    material: MaterialParameters,
    attribute_layout: tuple[tuple[str, int], ...],
    vertices_per_primitive: int,
    is_wireframe: bool,
    origin: tuple[float, ...],
    has_vertex_alpha: bool,
) -> PipelineState:
    features = material.build_features(attribute_layout, vertices_per_primitive, is_wireframe)
    translucent = material.translucent or has_vertex_alpha or material.inherited_state.faded
    if material.shaders:
        effects = analyze_user_shaders(features)
        features = features._replace(displaced=effects.moves_vertices)
        translucent |= effects.sets_alpha
    raster_state = _intern(_build_raster_state(material, features, translucent))
    features = features._replace(keeps_alpha=raster_state.blend is not None, lights=material.compute_light_features())
    textures = material.textures
    if material.sprite_quad:
        textures = dict(textures)
        features = _apply_sprite_quad(material.sprite_quad, features, raster_state, textures)
    if textures:
        for name, usage in find_alpha_usages(material.appearance, features, raster_state.blend).items():
            texture = textures[name].texture
            if (
                isinstance(texture, Texture)
                and texture.mipmap_filter
                and texture.coverage_mipmaps
                and texture.translucent
            ):
                textures = {**textures, name: textures[name]._replace(alpha_usage=usage)}
    if not material.shaders:  # interning would keep user shaders alive
        features = _intern(features)
    uniforms = {**material.uniforms, "origin": origin} if any(origin) else material.uniforms
    return PipelineState(features, raster_state, uniforms, textures, material.appearance.layer)


def _apply_sprite_quad(
    sprite_quad: SpriteQuad, features: ShaderFeatures, raster_state: RasterState, textures: dict[str, TextureBinding]
) -> ShaderFeatures:
    """Bind the quad's depth image in `textures`, and premultiply alpha for scaled, alpha-blended sprites."""
    (unit,) = features.units
    if sprite_quad.depth:
        sampler_state = unit.sampler_state._replace(mag_filter=Filter.NEAREST)
        features = features._replace(depth_image=sampler_state)
        textures["depth"] = TextureBinding(sprite_quad.depth, sampler_state)
    if sprite_quad.scaled and raster_state.blend == BLEND_FACTORS[Blend.ALPHA] and unit.sampler_state.format.has_alpha:
        sampler_state = unit.sampler_state._replace(premultiplied=True)
        features = features._replace(units=(unit._replace(sampler_state=sampler_state),))
        textures[unit.name] = TextureBinding(textures[unit.name].texture, sampler_state)
    return features


def _build_raster_state(material: MaterialParameters, features: ShaderFeatures, translucent: bool) -> RasterState:
    """Resolve automatic blending and depth writing, and choose the run kind."""
    appearance, sprite_quad, inherited_state = material.appearance, material.sprite_quad, material.inherited_state
    blend_mode = Blend.ALPHA if appearance.blend == Blend.AUTO and translucent else appearance.blend
    blend = appearance.blend_factors or BLEND_FACTORS.get(blend_mode)
    depth_test = Compare.ALWAYS if inherited_state.is_background else appearance.depth_test
    depth_write = appearance.depth_write
    if depth_write is None:
        depth_write = blend is None and inherited_state.decal_layer < MAX_DECAL_LAYERS
    depth_write &= not inherited_state.is_background
    write_mask = appearance.color_write, appearance.alpha_write

    has_shader_depth = bool(sprite_quad and sprite_quad.depth)
    is_default_state = depth_test == Compare.LESS_OR_EQUAL and appearance.stencil is None and all(write_mask)
    is_default_state &= appearance.raster_op == RasterOp.COPY and not has_shader_depth
    if is_default_state and blend is None and depth_write:
        run_kind = OPAQUE
    else:
        run_kind = SORTED if is_default_state and blend and not depth_write and appearance.depth_sort else FORWARD
    return RasterState(
        run_kind,
        features.vertices_per_primitive,
        features.is_wireframe,
        features.is_wireframe and appearance.lift_outlines,
        (0.0, appearance.point_size, appearance.line_width, 0.0)[features.vertices_per_primitive],
        Cull.NONE if sprite_quad else appearance.cull,
        appearance.winding,
        appearance.mirror_flips_faces,
        (
            appearance.polygon_offset_factor + _DECAL_OFFSET_FACTOR * inherited_state.decal_layer,
            appearance.polygon_offset_units + _DECAL_OFFSET_UNITS * inherited_state.decal_layer,
        ),
        blend,
        depth_test,
        depth_write,
        not depth_write and not inherited_state.is_background and any(write_mask),
        write_mask,
        appearance.raster_op,
        None if appearance.stencil is None else StencilState.from_stencil(appearance.stencil),
        has_shader_depth,
    )
