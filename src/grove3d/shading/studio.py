"""The built-in studio environment. It is analytic, so that it needs no texture and no prefiltering.

Three softboxes outline dark, glossy surfaces, which reflect only 4% of the light. The vertical faces of a model that is
seen from above reflect the floor, so the floor has a bright region that tells them apart.
"""

import math
from typing import NamedTuple

from grove3d.shading.functions import clamp, maximum, mix
from grove3d.shading.ir.graph import Scalar
from grove3d.shading.ir.vectors import Mat, Vec, dot, vec

DEFAULT_STUDIO_RADIANCE = 0.35
"""The built-in studio's mean radiance if the scene has no ambient light."""


class _AreaLight(NamedTuple):
    """A disc, whose angular `radius` is 1 - cos(angle). A weight is its contribution to the mean over the sphere.

    A mirror gets more than a diffuse surface, because it reflects direct lights only as small highlights.
    """

    direction: tuple[float, float, float]
    radius: float
    mirror_weight: float
    diffuse_weight: float


_SOFTBOXES = (
    _AreaLight((-0.5, 0.65, 0.57), 0.12, 0.52, 0.22),
    _AreaLight((0.92, 0.3, 0.25), 0.07, 0.23, 0.1),
    _AreaLight((0.1, 0.55, -0.83), 0.1, 0.26, 0.1),
)
_FLOOR_LIGHT = _AreaLight((-0.55, -0.4, 0.73), 0.6, 0.17, 0.08)
_WALL_MIRROR_WEIGHT = 1.5
_WALL_DIFFUSE_WEIGHT = 1 - sum(light.diffuse_weight for light in (*_SOFTBOXES, _FLOOR_LIGHT))
_DIFFUSE_LOBE_RADIUS = 1.45
"""The radius at which a light's falloff best fits a cosine lobe."""
_MIRROR_EDGE_SLOPE = 3
"""In a mirror, a softbox is uniform apart from the outer 1 / _MIRROR_EDGE_SLOPE of its radius."""


def evaluate_studio(environment_from_view: Mat, direction: Vec, roughness: Scalar) -> Scalar:
    """Return the mean radiance over a lobe about the view-space `direction`.

    A `roughness` of 1 gives the diffuse light, whose mean over all directions is 1.
    """
    alpha = roughness * roughness
    blur = alpha * (2 - alpha) * (roughness * 0.5 + 0.5)
    gloss = (1 - blur) ** 2

    def evaluate_light(light: _AreaLight, edge_slope: Scalar | int) -> Scalar:
        unit_direction = [component / math.hypot(*light.direction) for component in light.direction]
        terms = (row * component for row, component in zip(environment_from_view.rows, unit_direction, strict=True))
        inverse_radius = 1 / mix(light.radius, _DIFFUSE_LOBE_RADIUS, blur)
        falloff = clamp((1 + (dot(sum(terms, vec(0, 0, 0)), direction) - 1) * inverse_radius) * edge_slope)
        radiance: Scalar = falloff * falloff * inverse_radius * mix(light.diffuse_weight, light.mirror_weight, gloss)
        return radiance

    height = dot(environment_from_view[1], direction)
    horizon = clamp(height / (blur * 0.96 + 0.04), -1, 1)
    walls = horizon * mix(0.15, 0.18, gloss) + height * mix(0.25, 0.2, gloss) + 1
    # The mean of falloff ** 2 over the sphere is radius * (3 - 2 / edge_slope) / 6.
    edge_slope = maximum(_MIRROR_EDGE_SLOPE - roughness * 6, 1)
    softboxes = sum(evaluate_light(light, edge_slope) for light in _SOFTBOXES) * (edge_slope / (3 * edge_slope - 2))
    lights = (softboxes + evaluate_light(_FLOOR_LIGHT, 1)) * 6
    total: Scalar = walls * mix(_WALL_DIFFUSE_WEIGHT, _WALL_MIRROR_WEIGHT, gloss) + lights
    return total
