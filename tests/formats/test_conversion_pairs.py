"""A property test of conversion: random scenes go through every pair of formats, and each step's warning is truthful.

It names every aspect in which the reloaded scene differs, and no feature that the saved scene lacks. Set
GROVE3D_CONVERSION_SEEDS to run more scenes.
"""

import os
import re
import warnings

import pytest
from support.random_scenes import make_random_scene
from support.scene_description import describe_scene, find_differences, list_aspects

import grove3d as g3

SAVE_OPTIONS = {"obj": {}, "stl": {}, "ply": {}, "glb": {}, "gltf": {"lossless": False}, "m3g": {}}
SEED_COUNT = int(os.environ.get("GROVE3D_CONVERSION_SEEDS", "8"))
"""The number of scenes for each first format. Each format gets different scenes."""

ASPECTS_BY_FEATURE = {
    "lines and points": {"lines", "points", "skins", "morphs"},
    "points together with faces or lines": {"points"},
    "shared vertices where .* differ": {"colors"},
    "vertex normals": {"normals"},
    "vertex colours|colours in text": {"colors"},
    "translucency|vertex alpha": {"alpha"},
    "textures": {"textures", "colors"},
    "a texture's tint": {"colors", "alpha"},
    r"\w*Material\.emissive(_map)?": {"emission"},
    r"Material\.(specular|shininess)|PhysicalMaterial\.roughness": {"roughness"},
    r"PhysicalMaterial\.metallic": {"metalness"},
    "PhysicalMaterial shading|physically based shading": {"roughness", "metalness", "emission"},
    "unlit shading": {"unlit"},
    r"Geometry\.attributes": {"attributes"},
    "the hierarchy of named groups": {"hierarchy", "names"},
    "shape names": {"names"},
    r"\w+Light": {"lights", "names", "hierarchy"},
    "Camera": {"cameras", "names", "hierarchy"},
    r"Background|World\.background": {"background"},
    "animation": {"animation"},
    "skins and morph targets": {"skins", "morphs"},
    r"user ids|\w+\.user_id": {"user ids"},
    r"extras|user objects.*|\w+\.user_object": {"user objects"},
    "the copyright notice": {"copyright"},
}
"""The aspects of a description that each pattern of a feature in the warning accounts for."""

REQUIRED_ASPECTS = {
    r"\w+Light(\.inner_angle)?|attenuation other than inverse-square": {"lights"},
    "Camera": {"cameras"},
    "PhysicalMaterial shading|physically based shading": {"roughness"},
    "lines and points": {"lines", "points"},
    "the hierarchy of named groups": {"named groups"},
    "texture coordinates": {"texcoords"},
    "textures|a texture's tint|separate specular colour on textured surfaces": {"textures"},
    "vertex colours|shared vertices where colours differ": {"varying colors"},
    r"the sorting of translucent surfaces|Appearance\.depth_(sort|write)": {"alpha"},
    "lighting per pixel": {"roughness", "lights"},
    r"Material\.separate_specular": {"roughness"},
}
"""The aspects of which a scene must have one to lose the feature, where they are not those of ASPECTS_BY_FEATURE."""


def look_up_aspects(table, feature):
    return next((aspects for pattern, aspects in table.items() if re.fullmatch(pattern, feature)), set())


def convert_scene(world, path):
    """Save `world` to `path`. Return the reloaded scene, and the features that the warning says it has lost."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        g3.save(world, path, **SAVE_OPTIONS[path.suffix[1:]])
    assert len(caught) <= 1
    lost_match = re.search("cannot carry (?!to other programs)([^;]+)", str(caught[0].message)) if caught else None
    with warnings.catch_warnings(action="error"):
        return g3.load(path), lost_match[1].split(", ") if lost_match else []


def list_warning_faults(source, result, features):
    """Return what is wrong with the warning of `features`, for the conversion between two descriptions."""
    named_aspects = {aspect for feature in features for aspect in look_up_aspects(ASPECTS_BY_FEATURE, feature)}
    faults = [f"{aspect} changed silently" for aspect in sorted(find_differences(source, result) - named_aspects)]
    for feature in features:
        required_aspects = look_up_aspects(REQUIRED_ASPECTS, feature) or look_up_aspects(ASPECTS_BY_FEATURE, feature)
        if not required_aspects & list_aspects(source):
            faults.append(f"the scene never had {feature}")
    return faults


@pytest.mark.parametrize("first_format", SAVE_OPTIONS)
def test_warning_names_exactly_what_conversion_loses(first_format, tmp_path):
    faults = {}

    def check_conversion(world, description, name):
        converted, features = convert_scene(world, tmp_path / name)
        result = describe_scene(converted)
        for fault in list_warning_faults(description, result, features):
            faults.setdefault(fault, []).append(name)
        return converted, result

    for seed in range(list(SAVE_OPTIONS).index(first_format), SEED_COUNT * len(SAVE_OPTIONS), len(SAVE_OPTIONS)):
        world = make_random_scene(seed)
        intermediate, description = check_conversion(world, describe_scene(world), f"{seed}.{first_format}")
        for second_format in SAVE_OPTIONS:
            check_conversion(intermediate, description, f"{seed}_{first_format}.{second_format}")
    assert faults == {}


def test_property_detects_silent_changes_and_false_warnings():
    world = g3.World(shape := g3.Shape3D(g3.box(), name="box"), g3.PointLight())
    source = describe_scene(world)
    assert list_warning_faults(source, source, ["Camera"]) == ["the scene never had Camera"]
    shape.update(name="", appearance=g3.Appearance(material=g3.Material(diffuse=(1, 0, 0))))
    assert list_warning_faults(source, describe_scene(world), ["shape names"]) == ["colors changed silently"]
    shape.geometry.triangles = shape.geometry.triangles[:, ::-1]
    assert "triangles changed silently" in list_warning_faults(source, describe_scene(world), [])
