"""Overrides the `shadows` attribute of a scene's lights for one render, by substituting cached copies."""

import operator

from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.rendering.lighting.light_sets import SceneLighting
from grove3d.rendering.lighting.light_table import compute_light_flags
from grove3d.scene.lights import Light, ShadowingLight
from grove3d.shading.features import LightFeatures

_OVERRIDDEN_LIGHT = CacheKey[Light]()


def override_shadows(lighting: SceneLighting, shadows: bool) -> SceneLighting:
    """Return `lighting` in which each light that can cast shadows has that value of `shadows`. Flags are only added."""
    nodes = tuple(_get_overridden_light(light, shadows) for light in lighting.nodes)
    flags = LightFeatures(*map(operator.or_, lighting.flags, compute_light_flags(nodes)))
    return lighting._replace(nodes=nodes, flags=flags)


def _get_overridden_light(light: Light, shadows: bool) -> Light:
    if not isinstance(light, ShadowingLight) or light.shadows == shadows:
        return light
    sources = tuple(attribute.get_stored(light) for attribute in light._attributes.values())
    return get_or_build(light, _OVERRIDDEN_LIGHT, sources, lambda: light.duplicate().update(shadows=shadows))
