"""The uniforms and maps that the shader of a PhysicalMaterial reads. Those of absent lobes are left out."""

import math
from collections.abc import Mapping, Sequence

from grove3d.appearance.physical import PhysicalMaterial
from grove3d.appearance.texture import Origin
from grove3d.appearance.texture_unit import TextureUnit
from grove3d.shading.features import Lobe

_BASE_PARAMETERS = "roughness", "metallic", "occlusion_strength", "specular", "specular_color", "normal_scale"
_LOBE_PARAMETERS = {
    Lobe.TRANSMISSION: ("transmission", "thickness"),
    Lobe.DISPERSION: ("dispersion",),
    Lobe.DIFFUSE_TRANSMISSION: ("diffuse_transmission", "diffuse_transmission_color", "thickness"),
    Lobe.SHEEN: ("sheen_color", "sheen_roughness"),
    Lobe.CLEARCOAT: ("clearcoat", "clearcoat_roughness", "clearcoat_normal_scale"),
    Lobe.IRIDESCENCE: ("iridescence", "iridescence_ior"),
    Lobe.ANISOTROPY: ("anisotropy_strength",),
    Lobe.RETROREFLECTION: ("retroreflection",),
}
"""The attributes that are uniforms as they are."""
_BASE_MAPS = {"base_color_map", "metallic_roughness_map", "normal_map", "occlusion_map"}
_BASE_MAPS |= {"specular_map", "specular_color_map"}
_LOBE_MAPS = {
    Lobe.TRANSMISSION: ("transmission_map", "thickness_map"),
    Lobe.DIFFUSE_TRANSMISSION: ("diffuse_transmission_map", "diffuse_transmission_color_map", "thickness_map"),
    Lobe.SHEEN: ("sheen_color_map", "sheen_roughness_map"),
    Lobe.CLEARCOAT: ("clearcoat_map", "clearcoat_roughness_map", "clearcoat_normal_map"),
    Lobe.IRIDESCENCE: ("iridescence_map", "iridescence_thickness_map"),
    Lobe.ANISOTROPY: ("anisotropy_map",),
    Lobe.RETROREFLECTION: ("retroreflection_map",),
}
_TANGENT_SPACE_MAPS = "normal_map", "clearcoat_normal_map", "anisotropy_map"
_MIN_ATTENUATION_COLOR = 1e-30


def select_maps(material: PhysicalMaterial, lobes: frozenset[Lobe]) -> dict[str, TextureUnit]:
    """Return the maps of `material` that affect shading."""
    units = material.get_assigned_maps()
    if not units:
        return units
    used_names = _BASE_MAPS.union(*[_LOBE_MAPS.get(lobe, ()) for lobe in lobes])
    if any(material.emissive[:3]):
        used_names.add("emissive_map")
    if material.unlit:
        used_names = {"base_color_map"}
    return {name: unit for name, unit in units.items() if name in used_names}


def list_vertex_attributes(lobes: frozenset[Lobe], maps: Mapping[str, TextureUnit]) -> set[str]:
    """Return the vertex attributes that a lit material reads, apart from the texture coordinates of its `maps`."""
    if Lobe.ANISOTROPY in lobes:
        return {"normal", "tangent", "texcoord0"}
    return {"normal"} if maps.keys().isdisjoint(_TANGENT_SPACE_MAPS) else {"normal", "tangent"}


def build_uniforms(
    material: PhysicalMaterial, lobes: frozenset[Lobe], maps: Mapping[str, TextureUnit]
) -> dict[str, Sequence[float]]:
    uniforms: dict[str, Sequence[float]] = {
        "base_color": material.base_color,
        "emissive": [component * material.emissive_strength for component in material.emissive[:3]],
        "ior": (material.get_effective_ior(),),
    }
    for name in (*_BASE_PARAMETERS, *[name for lobe in sorted(lobes) for name in _LOBE_PARAMETERS[lobe]]):
        value = getattr(material, name)
        uniforms[name] = value[:3] if isinstance(value, tuple) else (value,)
    for name in _TANGENT_SPACE_MAPS:
        if name in maps:
            uniforms[f"{name} v_sign"] = (-1 if maps[name].texture.origin == Origin.TOP_LEFT else 1,)
    if "thickness" in uniforms:
        distance = material.attenuation_distance or math.inf
        channels = material.attenuation_color[:3]
        uniforms["attenuation"] = [-math.log2(max(channel, _MIN_ATTENUATION_COLOR)) / distance for channel in channels]
    if Lobe.TRANSMISSION in lobes:
        uniforms["blended_opacity"] = (material.compute_blended_opacity(),)  # for the SVG back end
    if Lobe.IRIDESCENCE in lobes:
        thickness_range = material.iridescence_thickness_minimum, material.iridescence_thickness_maximum
        uniforms["iridescence_thickness"] = thickness_range
    if Lobe.ANISOTROPY in lobes:
        angle = math.radians(material.anisotropy_rotation)
        uniforms["anisotropy_direction"] = math.cos(angle), math.sin(angle)
    return uniforms
