"""The uber-shader. Its stages: vertex transform, lighting, texturing, user fragment shader, fog and discard tests."""

from typing import NamedTuple

from grove3d.shading.color import ColorSpace, decode_extended_srgb, encode_srgb
from grove3d.shading.discard_tests import apply_discard_tests
from grove3d.shading.features import ShaderFeatures
from grove3d.shading.functions import clamp, exp, mix, normalize, select
from grove3d.shading.ir.graph import Operand, Scalar
from grove3d.shading.ir.vectors import Vec, vec
from grove3d.shading.lighting import DirectLighting, compute_material_colors, compute_view_direction, shade_blinn_phong
from grove3d.shading.modes import FogMode, ShadeModel
from grove3d.shading.panorama import shade_panorama
from grove3d.shading.shader_inputs import ShaderInputs
from grove3d.shading.texturing import apply_texture_units
from grove3d.shading.user_shaders import run_fragment_shader
from grove3d.shading.vertex import TransformedVertex

_MAX_RADIANCE = 1e30


class ShadedColor(NamedTuple):
    """A fragment's RGBA with straight alpha, in two forms. Only the one that a back end uses generates code."""

    display: Vec
    """Unclamped display values, for an RGBA8 buffer."""
    value: Vec
    """The colour in `space`, with the exposure applied to radiance."""
    space: ColorSpace


def outputs_linear_color(features: ShaderFeatures) -> bool:
    """Return whether the shader for `features` outputs a colour space other than DISPLAY."""
    return features.physical is not None or features.is_panorama


def shade_fragment(inputs: ShaderInputs, features: ShaderFeatures) -> Vec:
    """Trace the shader for `features`, and return the fragment's unclamped display RGBA with straight alpha."""
    return trace_fragment(inputs, features).display


def trace_fragment(inputs: ShaderInputs, features: ShaderFeatures) -> ShadedColor:
    """Trace the shader for `features`. User shaders and fog act on display values, whatever the material."""
    vertex = TransformedVertex(inputs, features)
    position = inputs.interpolate(vertex.view_position)
    normal = compute_shading_normal(inputs, features, vertex)
    direct_lighting = DirectLighting(inputs, features, vertex, position, normal)
    if features.is_panorama:
        color = shade_panorama(inputs, inputs.interpolate(inputs.read_attribute("position")))
        color, space = vec(color.rgb, 1), ColorSpace.RADIANCE
    elif features.physical:
        from grove3d.shading.pbr import shade_pbr

        color = shade_pbr(inputs, features, vertex, position, normal, direct_lighting)
        is_lit = not features.physical.unlit and (features.vertices_per_primitive == 3 or vertex.has_normal)
        space = ColorSpace.RADIANCE if is_lit else ColorSpace.LINEAR
    else:
        primary, specular = _compute_fixed_function_lighting(
            inputs, features, vertex, position, normal, direct_lighting
        )
        color = apply_texture_units(inputs, features.units, vertex, primary)
        color, space = vec(color.rgb + specular, color.a), ColorSpace.DISPLAY

    value = color.rgb
    if space == ColorSpace.RADIANCE:
        value = clamp(value * inputs.exposure, 0, _MAX_RADIANCE)
        color = vec(inputs.apply_display_transform(value), color.a)
    elif space == ColorSpace.LINEAR:
        value = clamp(value, 0, inputs.max_display_value)
        color = vec(encode_srgb(value), color.a)

    material_color = color
    if features.shaders and features.shaders.fragment:
        color = run_fragment_shader(inputs, features.shaders, vertex.values, vertex.origin, position, normal, color)
    if features.fog:  # the colour is not clamped first: in Java 3D, specular above 1 shows through fog
        color = vec(_apply_fog(inputs, features.fog, color.rgb, -position.z), color.a)
    if space == ColorSpace.DISPLAY:
        value = color.rgb
    elif color is not material_color:
        value, space = decode_extended_srgb(clamp(color.rgb, 0, inputs.max_display_value)), ColorSpace.LINEAR
    if features.depth_image:
        inputs.write_depth_from_image("depth", inputs.interpolate(vertex.get_texcoord(0).xy))
    apply_discard_tests(inputs, features, vertex, position, color.a)
    alpha = clamp(color.a) if features.keeps_alpha else 1
    return ShadedColor(vec(color.rgb, color.a if features.keeps_alpha else 1), vec(value, alpha), space)


def compute_aovs(inputs: ShaderInputs, features: ShaderFeatures) -> Vec:
    """Return the fragment's barycentrics (3), unit world-space normal (3) and texture coordinates of set 0 (2)."""
    vertex = TransformedVertex(inputs, features)
    normal = normalize(inputs.world_from_view @ vec(compute_shading_normal(inputs, features, vertex), 0))
    has_normal = features.vertices_per_primitive == 3 or vertex.has_normal
    barycentrics = inputs.get_barycentrics()
    return vec(barycentrics, normal if has_normal else (0, 0, 0), inputs.interpolate(vertex.get_texcoord(0).xy))


def is_faceted(features: ShaderFeatures, vertex: TransformedVertex) -> bool:
    return features.vertices_per_primitive == 3 and (features.shading == ShadeModel.FACETED or not vertex.has_normal)


def compute_shading_normal(inputs: ShaderInputs, features: ShaderFeatures, vertex: TransformedVertex) -> Vec:
    """Return the unit view-space normal with which the fragment is lit."""
    side_sign = select(inputs.front_facing, 1, -1)
    if is_faceted(features, vertex):
        return inputs.compute_face_normal(vertex.view_position) * (1 if features.two_sided else side_sign)
    return normalize(inputs.interpolate(vertex.view_normal)) * (side_sign if features.two_sided else 1)


def _compute_fixed_function_lighting(
    inputs: ShaderInputs,
    features: ShaderFeatures,
    vertex: TransformedVertex,
    position: Vec,
    normal: Vec,
    direct_lighting: DirectLighting,
) -> tuple[Vec, Vec]:
    """Return the fragment's primary RGBA and specular RGB, with per-pixel, Gouraud or flat lighting."""
    flat, lighting = features.shading == ShadeModel.FLAT, features.lighting
    tint = inputs.read_uniform("color", 4) * inputs.tint
    color = None if vertex.color is None else inputs.interpolate(vertex.color, flat)
    if lighting is None:
        return tint if color is None else color * tint, vec(0, 0, 0)
    colors = compute_material_colors(inputs, lighting, color, tint)
    if features.vertices_per_primitive < 3 and not vertex.has_normal:  # points and lines without normals are unlit
        return vec(colors.diffuse.rgb + colors.emissive, colors.diffuse.a), vec(0, 0, 0)
    visibility = _compute_ambient_visibility(inputs, features, position, normal)
    is_per_vertex = features.shading in (ShadeModel.GOURAUD, ShadeModel.FLAT) and vertex.has_normal
    if is_per_vertex and flat and features.lights.has_shadows:  # shadows need per-pixel lighting
        side_sign = select(inputs.front_facing, 1, -1) if features.two_sided else 1
        position = inputs.interpolate(vertex.view_position, flat)
        normal = inputs.interpolate(vertex.view_normal, flat) * side_sign
    elif is_per_vertex and not features.lights.has_shadows:
        lit_colors = _interpolate_vertex_lighting(inputs, features, vertex, tint, direct_lighting, 1)
        if isinstance(visibility, Scalar):  # occlusion varies per pixel, and must leave the direct light per vertex
            occluded_colors = _interpolate_vertex_lighting(inputs, features, vertex, tint, direct_lighting, 0)
            lit_colors = mix(lit_colors, occluded_colors, 1 - visibility)
        return vec(lit_colors[:3], colors.diffuse.a), lit_colors[3:]
    primary, specular = shade_blinn_phong(inputs, lighting, colors, position, normal, direct_lighting, visibility)
    return vec(primary, colors.diffuse.a), specular


def _compute_ambient_visibility(inputs: ShaderInputs, features: ShaderFeatures, position: Vec, normal: Vec) -> Operand:
    if not features.lights.has_ambient_occlusion:
        return 1
    from grove3d.shading.occlusion import sample_ambient_occlusion

    occlusion = sample_ambient_occlusion(inputs, position, normal, compute_view_direction(inputs, position))
    return 1 if occlusion is None else 1 - occlusion.fraction


def _interpolate_vertex_lighting(
    inputs: ShaderInputs,
    features: ShaderFeatures,
    vertex: TransformedVertex,
    tint: Vec,
    direct_lighting: DirectLighting,
    visibility: float,
) -> Vec:
    """Return the primary and specular RGB of the visible side, lit at the vertices."""
    lighting = features.lighting
    assert lighting
    colors = compute_material_colors(inputs, lighting, vertex.color, tint)

    def interpolate_side(normal: Vec) -> Vec:
        lit = shade_blinn_phong(inputs, lighting, colors, vertex.view_position, normal, direct_lighting, visibility)
        return inputs.interpolate(vec(*lit), features.shading == ShadeModel.FLAT)

    front_colors = interpolate_side(vertex.view_normal)
    if not features.two_sided:
        return front_colors
    return vec(select(inputs.front_facing, front_colors, interpolate_side(vertex.view_normal * -1)))


def _apply_fog(inputs: ShaderInputs, mode: FogMode, color: Vec, depth: Scalar) -> Vec:
    near, far, density = inputs.read_uniform("fog", 3)
    fog_factor = (far - depth) * (1 / (far - near)) if mode == FogMode.LINEAR else exp(-density * depth)
    return vec(mix(inputs.read_uniform("fog_color", 4).rgb, color, clamp(fog_factor)))
