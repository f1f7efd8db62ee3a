"""Direct lighting from directional, point and spot lights, and the Blinn-Phong model of fixed-function OpenGL.

All vectors are in view space.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from grove3d.shading.features import BlinnPhongFeatures, Lobe, ShaderFeatures
from grove3d.shading.functions import clamp, maximum, minimum, normalize, power, select, sqrt
from grove3d.shading.ir import graph
from grove3d.shading.ir.graph import Operand, Scalar, make_constant
from grove3d.shading.ir.vectors import Vec, dot, vec
from grove3d.shading.modes import ColorTarget
from grove3d.shading.shader_inputs import LightKind, LightParameters, ShaderInputs
from grove3d.shading.vertex import TransformedVertex

_BACKLIT_LOBES = frozenset({Lobe.TRANSMISSION, Lobe.DIFFUSE_TRANSMISSION})


class MaterialColors(NamedTuple):
    """A Blinn-Phong material's colours at one point. `diffuse` is RGBA and the others are RGB."""

    ambient: Vec
    diffuse: Vec
    emissive: Vec
    specular: Vec


def compute_material_colors(
    inputs: ShaderInputs, lighting: BlinnPhongFeatures, vertex_color: Vec | None, tint: Vec
) -> MaterialColors:
    """Return the material's colours times `tint`. `vertex_color` replaces those of `lighting.color_target`."""
    colors = {name: inputs.read_uniform(name, 4) for name in MaterialColors._fields}
    if vertex_color is not None and lighting.color_target != ColorTarget.NONE:
        colors.update(dict.fromkeys(lighting.color_target.split("_and_"), vertex_color))
    ambient, diffuse, emissive, specular = colors.values()
    return MaterialColors(ambient.rgb * tint.rgb, diffuse * tint, emissive.rgb, specular.rgb)


def compute_view_direction(inputs: ShaderInputs, position: Vec) -> Vec:
    """Return the unit vector from `position` to the viewer."""
    return normalize(vec(0, 0, 1 - inputs.perspective) - position * inputs.perspective)


def _compute_incident_light(
    has_falloff: bool, kind: LightKind, light: LightParameters, position: Vec
) -> tuple[Vec, Scalar]:
    """Return the unit vector from `position` to `light`, and the distance and cone attenuation, without shadows."""
    if kind == LightKind.DIRECTIONAL:
        return light.direction, make_constant(1)
    offset = light.position - position
    distance_squared = maximum(dot(offset, offset), 1e-30)
    distance = sqrt(distance_squared)
    to_light = offset * (1 / distance)
    attenuation = 1 / dot(light.attenuation, vec(1, distance, distance_squared))
    if has_falloff:
        attenuation *= clamp(1 - (distance * light.inverse_range) ** 4)
    if kind == LightKind.SPOT:
        cos_spot_angle = dot(to_light, light.direction)
        attenuation = select(cos_spot_angle >= light.cutoff, attenuation * power(cos_spot_angle, light.exponent), 0)
        if has_falloff:
            attenuation *= clamp((cos_spot_angle - light.cutoff) * light.cone_slope) ** 2
    return to_light, attenuation


class DirectLighting:
    """Sums the contributions of a scene's lights. With shadows, it is valid only for the pixel at `position`."""

    def __init__(
        self, inputs: ShaderInputs, features: ShaderFeatures, vertex: TransformedVertex, position: Vec, normal: Vec
    ) -> None:
        self._inputs, self._has_falloff, self._shadow_receiver = inputs, features.lights.has_falloff, None
        self.features = features.lights
        self._is_translucent = bool(features.physical and features.physical.lobes & _BACKLIT_LOBES)
        if features.lights.has_shadows:
            from grove3d.shading.shadows import ShadowReceiver

            self._shadow_receiver = ShadowReceiver.from_vertex(
                inputs, vertex, position, normal, features.vertices_per_primitive
            )

    def accumulate_lights(self, position: Vec, total: Vec, compute_reflection: Callable[[Vec, Vec], Vec]) -> Vec:
        """Return `total` plus `compute_reflection(unit vector to the light, attenuated colour)` for each light."""

        def add_light(kind: LightKind, light: LightParameters, previous_total: Vec) -> Vec:
            to_light, attenuation = _compute_incident_light(self._has_falloff, kind, light, position)
            if self._shadow_receiver and (kind != LightKind.POINT or self.features.has_cube_shadows):
                from grove3d.shading.shadows import compute_shadow_visibility

                receiver = self._shadow_receiver.face_light(to_light) if self._is_translucent else self._shadow_receiver
                attenuation *= compute_shadow_visibility(
                    self._inputs, self.features, kind, light, receiver, attenuation > 0
                )
            new_total: Vec = previous_total + compute_reflection(to_light, light.color * attenuation)
            if not self._has_falloff or kind == LightKind.DIRECTIONAL:
                return new_total
            offset = (light.position - position) * light.inverse_range
            return Vec(graph.build_branch(dot(offset, offset) < 1, new_total.components, previous_total.components))

        for kind in LightKind:
            total = self._inputs.reduce_lights(kind, total, partial(add_light, kind))
        return total


def shade_blinn_phong(
    inputs: ShaderInputs,
    lighting: BlinnPhongFeatures,
    colors: MaterialColors,
    position: Vec,
    normal: Vec,
    direct_lighting: DirectLighting,
    visibility: Operand = 1,
) -> tuple[Vec, Vec]:
    """Return the primary RGB, which is textured, and the specular RGB that is added afterwards. Both are clamped.

    `visibility` scales the ambient and environment light.
    """
    to_eye = compute_view_direction(inputs, position) if lighting.local_viewer else vec(0, 0, 1)

    def compute_reflection(to_light: Vec, light_color: Vec) -> Vec:
        n_dot_l = dot(normal, to_light)
        diffuse = light_color * maximum(n_dot_l, 0)
        if not lighting.has_specular:
            return diffuse
        # The squared n_dot_h needs neither the half vector L + V nor a square root.
        unnormalized_n_dot_h = maximum(n_dot_l + dot(normal, to_eye), 0)
        half_length_squared = maximum(2 + 2 * dot(to_light, to_eye), 1e-12)
        n_dot_h_squared = minimum(unnormalized_n_dot_h * unnormalized_n_dot_h / half_length_squared, 1)
        specular_term = power(n_dot_h_squared, inputs.read_uniform("shininess", 1).x * 0.5)
        return vec(diffuse, light_color * select(n_dot_l > 0, specular_term, 0))

    sums = vec([0] * (6 if lighting.has_specular else 3))  # diffuse RGB, then specular RGB
    if direct_lighting.features.has_classic_environment:
        from grove3d.shading.ibl import compute_blinn_phong_environment

        shininess = inputs.read_uniform("shininess", 1).x if lighting.has_specular else None
        sums = compute_blinn_phong_environment(inputs, direct_lighting.features, normal, to_eye, shininess) * visibility
    sums = direct_lighting.accumulate_lights(position, sums, compute_reflection)
    primary = colors.diffuse.rgb * sums[:3] + (colors.ambient * inputs.ambient_light * visibility + colors.emissive)
    if not lighting.has_specular:
        return clamp(primary), vec(0, 0, 0)
    if lighting.separate_specular:
        return clamp(primary), clamp(colors.specular * sums[3:])
    return clamp(primary + colors.specular * sums[3:]), vec(0, 0, 0)
