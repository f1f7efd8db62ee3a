"""Physically based shading of a fragment: its BSDF under indirect and direct light. Vectors are in view space."""

from grove3d.shading.bsdf_builder import BsdfBuilder
from grove3d.shading.color import decode_srgb, encode_srgb
from grove3d.shading.features import ShaderFeatures
from grove3d.shading.functions import mix
from grove3d.shading.indirect_light import IndirectLight
from grove3d.shading.ir.graph import Scalar
from grove3d.shading.ir.vectors import Vec, vec
from grove3d.shading.lighting import DirectLighting, compute_view_direction
from grove3d.shading.lobes.geometry import ShadingFrame
from grove3d.shading.lobes.microfacet import compute_normal_variance
from grove3d.shading.material_maps import MaterialMaps
from grove3d.shading.modes import ShadeModel
from grove3d.shading.shader_inputs import ShaderInputs
from grove3d.shading.texturing import apply_texture_units
from grove3d.shading.vertex import TransformedVertex


def shade_pbr(
    inputs: ShaderInputs,
    features: ShaderFeatures,
    vertex: TransformedVertex,
    position: Vec,
    normal: Vec,
    direct_lighting: DirectLighting,
) -> Vec:
    """Return the fragment's linear RGB and its alpha."""
    assert features.physical
    maps = MaterialMaps(inputs, features, vertex)
    base_color = _compute_base_color(inputs, features, vertex, maps)
    if features.physical.unlit:
        return base_color
    if features.physical.discards_glass:
        inputs.discard(maps.read_scalar("transmission") * (1 - maps.read_scalar("metallic")) >= 0.5)
    emissive = maps.read_color("emissive")
    if features.vertices_per_primitive < 3 and not vertex.has_normal:  # points and lines without normals are unlit
        return vec(base_color.rgb + emissive, base_color.a)

    to_eye, normal_variance = compute_view_direction(inputs, position), _compute_variance(inputs, features, vertex)
    builder = BsdfBuilder(
        inputs, features.physical.lobes, maps, position, ShadingFrame(normal, to_eye), normal_variance
    )
    bsdf = builder.build(base_color.rgb)
    baked_visibility = mix(1, maps.sample_channel("occlusion"), maps.read_scalar("occlusion_strength"))
    indirect_light = IndirectLight(inputs, features, position, normal, to_eye, baked_visibility, base_color.rgb)
    total = bsdf.integrate(indirect_light, emissive)
    total = direct_lighting.accumulate_lights(position, total, lambda to_light, color: bsdf.evaluate(to_light) * color)
    return vec(total, base_color.a)


def _compute_base_color(
    inputs: ShaderInputs, features: ShaderFeatures, vertex: TransformedVertex, maps: MaterialMaps
) -> Vec:
    base_color = inputs.read_uniform("base_color", 4) * inputs.read_uniform("color", 4) * inputs.tint
    base_color *= maps.sample_color("base_color_map")
    if vertex.color is not None:
        base_color *= inputs.interpolate(vertex.color, features.shading == ShadeModel.FLAT)
    if features.units:  # the texture functions are defined on sRGB-encoded values
        base_color = apply_texture_units(inputs, features.units, vertex, vec(encode_srgb(base_color.rgb), base_color.a))
        base_color = vec(decode_srgb(base_color.rgb), base_color.a)
    return base_color


def _compute_variance(inputs: ShaderInputs, features: ShaderFeatures, vertex: TransformedVertex) -> Scalar | None:
    """Return the variance of the interpolated normal over the pixel, or None if the primitive has no curvature."""
    if features.vertices_per_primitive < 3 or features.shading == ShadeModel.FACETED or not vertex.has_normal:
        return None
    return compute_normal_variance(*inputs.compute_derivatives(inputs.interpolate(vertex.view_normal)))
