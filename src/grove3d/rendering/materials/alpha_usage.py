"""Finds the textures whose alpha means coverage, and which therefore get alpha-weighted mipmaps."""

import math
from typing import NamedTuple

from grove3d.appearance.appearance import Appearance
from grove3d.appearance.compositing import BlendFactor
from grove3d.appearance.material import Material
from grove3d.appearance.physical import PhysicalMaterial
from grove3d.shading.features import ShaderFeatures
from grove3d.shading.modes import Compare, TextureMode


class AlphaUsage(NamedTuple):
    """What a draw does with a texture's alpha."""

    is_coverage: bool = False
    """Whether a texel's colour is visible only in proportion to its alpha."""
    threshold: int = 0
    """The lowest alpha, from 1 to 255, that passes the alpha test of an unblended cut-out; otherwise 0."""


NO_COVERAGE = AlphaUsage()


def find_alpha_usages(
    appearance: Appearance, features: ShaderFeatures, blend: tuple[BlendFactor, ...] | None
) -> dict[str, AlphaUsage]:
    """Return the usage of each texture, by name, whose alpha would be coverage if it were below 1."""
    if any(unit.mode == TextureMode.COMBINE for unit in features.units):  # combiners may use alpha as data
        return {}
    usages = {unit.name: AlphaUsage(True) for unit in features.units if unit.mode == TextureMode.DECAL}
    is_cut_out = features.alpha_test in (Compare.GREATER, Compare.GREATER_OR_EQUAL)
    if not (is_cut_out or features.screen_door or (blend and blend[0] == BlendFactor.SRC_ALPHA)):
        return usages
    units = [unit for unit in features.units if unit.mode != TextureMode.DECAL and not unit.sampler_state.premultiplied]
    if features.physical and all(binding.map_name != "base_color_map" for binding in features.physical.channels):
        units += [unit for unit in features.physical.maps if unit.name == "base_color_map"]
    preserves_coverage = is_cut_out and not (blend or features.screen_door)
    for unit in units:
        factor = 1 if unit.mode == TextureMode.REPLACE and unit in features.units else _get_alpha_factor(appearance)
        usages[unit.name] = AlphaUsage(True, _compute_threshold(appearance, factor) if preserves_coverage else 0)
    return usages


def _get_alpha_factor(appearance: Appearance) -> float:
    """Return the uniform factor by which a texel's alpha is multiplied before the alpha test."""
    if isinstance(material := appearance.material, PhysicalMaterial):
        return appearance.color[3] * material.base_color[3]
    return appearance.color[3] * (material.diffuse[3] if isinstance(material, Material) else 1)


def _compute_threshold(appearance: Appearance, factor: float) -> int:
    """Return the `AlphaUsage.threshold` for alpha that is multiplied by `factor`, or 0 if no texel passes."""
    limit = 255 * appearance.alpha_threshold / max(factor, 1e-9)
    threshold = math.floor(limit) + 1 if appearance.alpha_test == Compare.GREATER else math.ceil(limit)
    return threshold if threshold <= 255 else 0
