"""Selects the EnvironmentLight of each light set, and adds the directional lights that replace their maps' suns."""

import math
from collections.abc import Iterator

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.rendering.lighting.light_sets import SceneLighting
from grove3d.scene.lights import DirectionalLight, EnvironmentLight, Light, ShadowingLight, StudioEnvironment

_SUN_LIGHT = CacheKey[DirectionalLight]()
_SUN_ATTRIBUTES = sorted(ShadowingLight._attributes.keys() - Light._attributes.keys())
"""The shadow settings, which a sun takes from its EnvironmentLight."""


def iter_environment_lights(lighting: SceneLighting) -> Iterator[tuple[int, EnvironmentLight, NDArray]]:
    """Yield the index of each EnvironmentLight in use, the light, and the mask of the light sets that use it.

    A set uses its last one. A StudioEnvironment without `is_override` applies only to the sets that have no other.
    """
    lights = [(index, light) for index, light in enumerate(lighting.nodes) if isinstance(light, EnvironmentLight)]
    is_unassigned = np.ones(len(lighting.influence_mask), bool)
    for index, light in sorted(lights, key=lambda entry: (_is_fallback(entry[1]), -entry[0])):
        if (mask := lighting.influence_mask[:, index] & is_unassigned).any():
            is_unassigned &= ~mask
            yield index, light, mask


def _is_fallback(light: EnvironmentLight) -> bool:
    return isinstance(light, StudioEnvironment) and not light.is_override


def extract_rotation(matrix: NDArray) -> NDArray:
    """Return the (3, 3) orthogonal factor of `matrix` (polar decomposition, which removes scale)."""
    left, _, right = np.linalg.svd(matrix[:3, :3])
    return np.asarray(left @ right)


def add_sun_lights(lighting: SceneLighting, light_transforms: NDArray) -> tuple[SceneLighting, NDArray]:
    """Return `lighting` and its (N, 4, 4) `light_transforms`, with a DirectionalLight appended for each sun."""
    suns, masks, transforms = [], [], []
    for index, light, mask in iter_environment_lights(lighting):
        if sun := _get_sun_light(light):
            transform = np.eye(4)
            transform[:3, :3] = extract_rotation(light_transforms[index])
            suns.append(sun)
            masks.append(mask)
            transforms.append(transform)
    if not suns:
        return lighting, light_transforms
    return lighting.with_extra_lights(suns, np.column_stack(masks)), np.concatenate([light_transforms, transforms])


def _get_sun_light(light: EnvironmentLight) -> DirectionalLight | None:
    from grove3d.rendering.lighting.environment_maps import get_environment_map

    environment_map = get_environment_map(light)
    if environment_map is None or (sun := environment_map.sun) is None:
        return None
    settings = {name: getattr(light, name) for name in (*_SUN_ATTRIBUTES, "exposure")}

    def build_light() -> DirectionalLight:
        peak = sun.irradiance.max()  # a light of intensity 1 gives an irradiance of pi
        color, intensity = sun.irradiance / peak * light.color[:3], light.intensity * peak / math.pi
        return DirectionalLight(direction=-sun.direction, color=color, intensity=intensity, **settings)

    return get_or_build(light, _SUN_LIGHT, (sun, light.color, light.intensity, *settings.values()), build_light)
