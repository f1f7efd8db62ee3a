"""Converts textures and texture units to shader features and uniforms, for rendering and for baking."""

from collections.abc import Sequence

from grove3d.appearance.hdr_image import HdrImage
from grove3d.appearance.texture import Texture, Texture3D, TextureCubeMap
from grove3d.appearance.texture_unit import Combiner, TextureUnit
from grove3d.shading.features import CombinerFeatures, SamplerState, TexelEncoding, TexGenFeatures, TextureUnitFeatures
from grove3d.shading.modes import GenerationMode, TextureMode

LINEAR_MODES = GenerationMode.OBJECT_LINEAR, GenerationMode.EYE_LINEAR


def select_linear_encoding(texture: Texture, is_color: bool) -> TexelEncoding:
    """Return the encoding that gives a shader linear values. 8-bit images are sRGB if `is_color`, or else data."""
    is_hdr = all(isinstance(image, HdrImage) for images in texture.get_mip_levels() for image in images)
    if is_hdr and not texture.translucent:
        return TexelEncoding.HDR
    return TexelEncoding.SRGB if is_color else TexelEncoding.UNORM


def build_sampler_state(texture: Texture, encoding: TexelEncoding = TexelEncoding.UNORM) -> SamplerState:
    texture.validate()
    dimension_count, is_cube_map = 3 if isinstance(texture, Texture3D) else 2, isinstance(texture, TextureCubeMap)
    filters = texture.mag_filter, texture.min_filter, texture.mipmap_filter
    return SamplerState(
        dimension_count,
        is_cube_map,
        texture.format,
        *filters,
        texture.anisotropy > 1,
        texture.wrap[:dimension_count],
        encoding=encoding,
    )


def build_unit_features(
    name: str, unit: TextureUnit, sampler_state: SamplerState, uniforms: dict[str, Sequence[float]]
) -> TextureUnitFeatures:
    """Return the shader features of `unit`, and add its uniform values to `uniforms` under the prefix `name`."""
    generation, transform = unit.generation, unit.transform
    uniforms[f"{name} blend_color"] = unit.blend_color
    texgen, combiners, projective = None, None, False
    if generation is not None and generation.enabled:
        texgen = TexGenFeatures(generation.mode, generation.format, generation.plane_space)
        planes = generation.plane_s, generation.plane_t, generation.plane_r, generation.plane_q
        uniforms[f"{name} planes"] = [value for plane in planes for value in plane.tolist()]
        projective = generation.format == 4 and generation.mode in LINEAR_MODES
    if transform is not None:
        uniforms[f"{name} transform"] = transform.ravel().tolist()
        projective |= transform[3].tolist() != [0, 0, 0, 1]
    if unit.mode == TextureMode.COMBINE:
        rgb, alpha = unit.combine_rgb or Combiner(), unit.combine_alpha or Combiner()
        uniforms[f"{name} scales"] = rgb.scale, alpha.scale
        combiners = _build_combiner_features(rgb), _build_combiner_features(alpha)
    return TextureUnitFeatures(
        name, sampler_state, unit.mode, unit.texcoord_set, texgen, transform is not None, projective, combiners
    )


def _build_combiner_features(combiner: Combiner) -> CombinerFeatures:
    combiner.validate()
    return CombinerFeatures(combiner.mode, combiner.sources, combiner.operands)
