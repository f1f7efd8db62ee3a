"""The Khronos material extensions as one table, from which their JSON schema, import and export are derived."""

import math
from typing import Any

from grove3d.appearance.physical import MAP_NAMES, PhysicalMaterial
from grove3d.core.attribute_types import Color, Nullable, Number, TupleOf

TRANSMISSION = "KHR_materials_transmission"
DIFFUSE_TRANSMISSION = "KHR_materials_diffuse_transmission"
VOLUME = "KHR_materials_volume"
DISPERSION = "KHR_materials_dispersion"

MATERIAL_EXTENSIONS: dict[str, dict[str, str]] = {
    "KHR_materials_ior": {"ior": "ior"},
    "KHR_materials_specular": {
        "specularFactor": "specular",
        "specularTexture": "specular_map",
        "specularColorFactor": "specular_color",
        "specularColorTexture": "specular_color_map",
    },
    TRANSMISSION: {"transmissionFactor": "transmission", "transmissionTexture": "transmission_map"},
    DIFFUSE_TRANSMISSION: {
        "diffuseTransmissionFactor": "diffuse_transmission",
        "diffuseTransmissionTexture": "diffuse_transmission_map",
        "diffuseTransmissionColorFactor": "diffuse_transmission_color",
        "diffuseTransmissionColorTexture": "diffuse_transmission_color_map",
    },
    VOLUME: {
        "thicknessFactor": "thickness",
        "thicknessTexture": "thickness_map",
        "attenuationDistance": "attenuation_distance",
        "attenuationColor": "attenuation_color",
    },
    DISPERSION: {"dispersion": "dispersion"},
    "KHR_materials_sheen": {
        "sheenColorFactor": "sheen_color",
        "sheenColorTexture": "sheen_color_map",
        "sheenRoughnessFactor": "sheen_roughness",
        "sheenRoughnessTexture": "sheen_roughness_map",
    },
    "KHR_materials_clearcoat": {
        "clearcoatFactor": "clearcoat",
        "clearcoatTexture": "clearcoat_map",
        "clearcoatRoughnessFactor": "clearcoat_roughness",
        "clearcoatRoughnessTexture": "clearcoat_roughness_map",
        "clearcoatNormalTexture": "clearcoat_normal_map",
    },
    "KHR_materials_iridescence": {
        "iridescenceFactor": "iridescence",
        "iridescenceTexture": "iridescence_map",
        "iridescenceIor": "iridescence_ior",
        "iridescenceThicknessMinimum": "iridescence_thickness_minimum",
        "iridescenceThicknessMaximum": "iridescence_thickness_maximum",
        "iridescenceThicknessTexture": "iridescence_thickness_map",
    },
    "KHR_materials_anisotropy": {
        "anisotropyStrength": "anisotropy_strength",
        "anisotropyRotation": "anisotropy_rotation",
        "anisotropyTexture": "anisotropy_map",
    },
    "KHR_materials_retroreflection": {
        "retroreflectionFactor": "retroreflection",
        "retroreflectionTexture": "retroreflection_map",
    },
}
"""The PhysicalMaterial attribute that holds each JSON member of each extension. Both have the same default."""

MAP_FACTORS = {
    "normal_map": ("scale", "normal_scale"),
    "occlusion_map": ("strength", "occlusion_strength"),
    "clearcoat_normal_map": ("scale", "clearcoat_normal_scale"),
}
"""The maps whose textureInfo holds a factor, with its JSON member and its PhysicalMaterial attribute."""

_EXTENSION_PATHS = {
    name: f"extensions/{extension}/{member}"
    for extension, members in MATERIAL_EXTENSIONS.items()
    for member, name in members.items()
}
MAP_PATHS = {
    "base_color_map": "pbrMetallicRoughness/baseColorTexture",
    "metallic_roughness_map": "pbrMetallicRoughness/metallicRoughnessTexture",
    "normal_map": "normalTexture",
    "occlusion_map": "occlusionTexture",
    "emissive_map": "emissiveTexture",
    **{name: path for name, path in _EXTENSION_PATHS.items() if name in MAP_NAMES},
}
"""The JSON path from a material to the textureInfo of each map."""
FACTOR_PATHS = {
    "base_color": "pbrMetallicRoughness/baseColorFactor",
    "metallic": "pbrMetallicRoughness/metallicFactor",
    "roughness": "pbrMetallicRoughness/roughnessFactor",
    "emissive": "emissiveFactor",
    "emissive_strength": "extensions/KHR_materials_emissive_strength/emissiveStrength",
    **{name: f"{MAP_PATHS[map_name]}/{member}" for map_name, (member, name) in MAP_FACTORS.items()},
    **{name: path for name, path in _EXTENSION_PATHS.items() if name not in MAP_NAMES},
}
"""The JSON path from a material to each numeric attribute."""


def get_factor_width(attribute_name: str) -> int:
    """Return the number of components that glTF stores for `attribute_name`."""
    return 4 if attribute_name == "base_color" else 3 if is_color(attribute_name) else 1


def is_color(attribute_name: str) -> bool:
    return isinstance(PhysicalMaterial._attributes[attribute_name], Color | TupleOf)


def import_factor(attribute_name: str, value: Any) -> Any:
    """Convert the glTF factor `value` to the unit of `attribute_name`, and clamp it to that attribute's range."""
    attribute = PhysicalMaterial._attributes[attribute_name]
    number = attribute.inner if isinstance(attribute, Nullable | TupleOf) else attribute
    low, high = (number.low, number.high) if isinstance(number, Number) else (0, 1)
    if is_color(attribute_name):
        return [min(max(channel, low), high) for channel in value]
    if attribute_name == "anisotropy_rotation":
        value = math.degrees(value)
    elif attribute_name == "ior" and value:
        low = 1
    elif attribute_name == "attenuation_distance" and not 0 < value < high:  # exporters write 0 or FLT_MAX for infinity
        return None
    return min(max(value, low), high)


def export_factor(attribute_name: str, value: Any) -> Any:
    """Convert the `value` of the attribute `attribute_name` to a glTF factor."""
    if is_color(attribute_name):
        return tuple(value[:3])
    return math.radians(value) if attribute_name == "anisotropy_rotation" else value
