"""KHR_animation_pointer and KHR_node_visibility."""

import io
import math

import numpy as np
import pytest
from support.gltf_files import SQUARE, GltfBuilder, load_baked, run_validator, save_to_bytes, unpack_glb
from support.images import make_noise, make_renderer

import grove3d as g3

VISIBILITY = "KHR_node_visibility"
LIGHT = "/extensions/KHR_lights_punctual/lights/0"
TRANSFORM = "/materials/0/normalTexture/extensions/KHR_texture_transform"
EXTENSION = "/materials/0/extensions/KHR_materials_"
TIMES = 0, 0.3, 0.8, 1.1, 1.7, 2


def build_file():
    builder = GltfBuilder()
    transform = {"offset": [0.25, 0.5], "rotation": 0.5, "scale": [2, 3]}
    normal_texture = {
        "index": builder.add_texture(make_noise(2, 2, 3)),
        "extensions": {"KHR_texture_transform": transform},
    }
    extensions = {f"KHR_materials_{name}": {} for name in ("sheen", "anisotropy", "emissive_strength", "volume")}
    builder.add(
        "materials", pbrMetallicRoughness={}, normalTexture=normal_texture, alphaMode="MASK", extensions=extensions
    )
    targets = [{"POSITION": builder.add_accessor(SQUARE)}] * 2
    mesh = builder.add_mesh({"TEXCOORD_0": builder.add_accessor(np.array(SQUARE)[:, :2])}, material=0, targets=targets)
    builder.add("nodes", mesh=mesh)
    builder.add("nodes", camera=builder.add("cameras", type="perspective", perspective={"yfov": 1, "znear": 1}))
    orthographic = {"xmag": 1, "ymag": 1, "znear": 0, "zfar": 9}
    builder.add("nodes", name="ortho", camera=builder.add("cameras", type="orthographic", orthographic=orthographic))
    builder.add("nodes", translation=[0, 0, 1], extensions={"KHR_lights_punctual": {"light": 0}})
    builder.json["extensions"] = {"KHR_lights_punctual": {"lights": [{"type": "spot", "range": 5, "spot": {}}]}}
    builder.json["extensionsUsed"] = ["KHR_animation_pointer", "KHR_lights_punctual"]
    return builder


def add_pointer_animation(builder, pointer, values, interpolation="LINEAR", dtype="float32"):
    sampler = {"input": builder.add_accessor([0, 2]), "output": builder.add_accessor(values, dtype)}
    target = {"path": "pointer", "extensions": {"KHR_animation_pointer": {"pointer": pointer}}}
    channels = [{"sampler": 0, "target": target}]
    builder.add("animations", samplers=[sampler | {"interpolation": interpolation}], channels=channels)
    return builder


def load_layer(builder, layer):
    world = builder.load()
    if layer == "source":
        return world
    g3.save(world, file := io.BytesIO(), format="glb")  # any warning is an error
    return g3.load(file.getvalue(), lossless=layer == "lossless")


def add_track(owner, attribute, values, interpolation="linear"):
    sequence = g3.KeyframeSequence(np.linspace(0, 2, len(values)), values, interpolation)
    return owner.add_track(g3.AnimationTrack(sequence, attribute))


CASES = [
    ("/nodes/0/translation", [(0, 0, 0), (2, 4, 6)], g3.Shape3D, "translation", (1, 2, 3)),
    ("/nodes/0/weights", [0, 0, 1, 2], g3.Shape3D, "weights", (0.5, 1)),
    ("/nodes/0/weights/1", [0, 1], g3.Shape3D, "weights", (0, 0.5)),
    (
        "/materials/0/pbrMetallicRoughness/baseColorFactor",
        [(1, 0, 0, 1), (0, 1, 0, 0)],
        g3.PhysicalMaterial,
        "base_color",
        (0.5, 0.5, 0, 0.5),
    ),
    ("/materials/0/pbrMetallicRoughness/roughnessFactor", [0, 0.5], g3.PhysicalMaterial, "roughness", 0.25),
    ("/materials/0/emissiveFactor", [(0, 0, 0), (1, 0.5, 0)], g3.PhysicalMaterial, "emissive", (0.5, 0.25, 0, 1)),
    ("/materials/0/normalTexture/scale", [0, 4], g3.PhysicalMaterial, "normal_scale", 2),
    ("/materials/0/alphaCutoff", [0, 0.5], g3.Appearance, "alpha_threshold", 0.25),
    (f"{EXTENSION}emissive_strength/emissiveStrength", [0, 8], g3.PhysicalMaterial, "emissive_strength", 4),
    (
        f"{EXTENSION}sheen/sheenColorFactor",
        [(0, 0, 0), (1, 0, 1)],
        g3.PhysicalMaterial,
        "sheen_color",
        (0.5, 0, 0.5, 1),
    ),
    (f"{EXTENSION}anisotropy/anisotropyRotation", [0, math.pi], g3.PhysicalMaterial, "anisotropy_rotation", 90),
    (f"{EXTENSION}volume/thicknessFactor", [0, 3], g3.PhysicalMaterial, "thickness", 1.5),
    ("/cameras/0/perspective/yfov", [math.pi / 6, math.pi / 2], g3.Camera, "fovy", 60),
    ("/cameras/0/perspective/znear", [1, 2], g3.Camera, "near", 1.5),
    ("/cameras/1/orthographic/ymag", [1, 2], "ortho", "height", 3),
    ("/cameras/1/orthographic/zfar", [4, 8], "ortho", "far", 6),
    (f"{LIGHT}/color", [(1, 0, 0), (0, 0, 1)], g3.SpotLight, "color", (0.5, 0, 0.5, 1)),
    (f"{LIGHT}/intensity", [0, 50], g3.SpotLight, "intensity", 25),
    (f"{LIGHT}/range", [2, 4], g3.SpotLight, "range", 3),
    (f"{LIGHT}/spot/innerConeAngle", [0, math.pi / 6], g3.SpotLight, "inner_angle", 15),
    (f"{LIGHT}/spot/outerConeAngle", [math.pi / 6, math.pi / 2], g3.SpotLight, "angle", 60),
]


@pytest.mark.parametrize(("pointer", "values", "key", "attribute", "expected"), CASES, ids=[case[0] for case in CASES])
def test_pointer_drives_attribute_in_every_layer(pointer, values, key, attribute, expected):
    builder = add_pointer_animation(build_file(), pointer, values)
    for layer in ("source", "lossless", "baked"):
        actual = getattr(load_layer(builder, layer).animate(1).find(key), attribute)
        assert actual == pytest.approx(expected, rel=1e-4), layer


@pytest.mark.parametrize("layer", ["source", "baked"])
@pytest.mark.parametrize(
    ("member", "values", "interpolation", "compute_expected"),
    [
        ("offset", [(0, 0), (2, 4)], "LINEAR", lambda time: (time, 2 * time)),
        ("scale", [(1, 1), (-1, 3)], "LINEAR", lambda time: (1 - time, 1 + time)),
        ("rotation", [0, 14], "LINEAR", lambda time: 7 * time),
        ("rotation", [1, 5], "STEP", lambda time: 1 if time < 2 else 5),
        ("rotation", [0, 0, 0, 4, 4, 0], "CUBICSPLINE", lambda time: time**2),
    ],
)
def test_texture_transform_follows_specification(member, values, interpolation, compute_expected, layer):
    world = load_layer(add_pointer_animation(build_file(), f"{TRANSFORM}/{member}", values, interpolation), layer)
    for time in (*TIMES, 0.449, 1.346):  # the last two are where a linear rotation passes pi and 3 pi
        members = {"offset": (0.25, 0.5), "rotation": 0.5, "scale": (2, 3), member: compute_expected(time)}
        cosine, sine = math.cos(members["rotation"]), math.sin(members["rotation"])
        expected = np.column_stack([np.array([[cosine, sine], [-sine, cosine]]) * members["scale"], members["offset"]])
        actual = world.animate(time).find(g3.TextureUnit).transform[:2, [0, 1, 3]]
        np.testing.assert_allclose(actual, expected, atol=3e-3)


@pytest.mark.parametrize("pointer", ["/materials/0/extras/heat", "/nodes/0/matrix", "/extensions/EXT_fog/density", "x"])
def test_unsupported_pointer_is_named_on_load_and_save(pointer):
    with pytest.warns(g3.Grove3DWarning, match=f"the file animates {pointer}, which"):
        world = add_pointer_animation(build_file(), pointer, [0, 1]).load()
    with pytest.warns(g3.Grove3DWarning, match=f"cannot carry the animation of {pointer}"):
        g3.save(world, io.BytesIO(), format="glb")


@pytest.mark.parametrize(
    ("pointer", "message"),
    [
        ("/materials/7/emissiveFactor", "there is no material 7"),
        ("/nodes/9/scale", "there is no node 9"),
        ("/materials/0/emissiveFactor", "type is SCALAR, expected VEC3"),
        ("/nodes/0/weights/5", "cannot drive"),
    ],
)
def test_invalid_pointer_is_a_format_error(pointer, message):
    with pytest.raises(g3.FormatError, match=message):
        add_pointer_animation(build_file(), pointer, [0, 1]).load()


def build_classic_scene():
    unit = g3.TextureUnit(make_noise(2, 2, 3), scale=(2, 3, 1))
    add_track(unit, "translation", [(0, 0, 0), (1, 0.5, 0)])
    add_track(unit, "orientation", [(0, 0, 0, 1), (0, 0, 0.8, 0.6)], "slerp")
    material = add_track(g3.Material(), "diffuse", [(1, 0, 0, 1), (0, 1, 0, 0.5)])
    add_track(material, "emissive", [(0, 0, 0), (0, 0, 1)])
    return g3.World(g3.Shape3D(g3.box(), g3.Appearance(material=material, textures=[unit])))


def test_classic_colours_and_flipped_texture_transforms_are_baked():
    world = build_classic_scene()
    g3.save(world, file := io.BytesIO(), format="glb")
    baked, flip_v = g3.load(file.getvalue(), lossless=False), np.eye(4)
    flip_v[1] = 0, -1, 0, 1
    assert baked.find(g3.Appearance).blend == "alpha"
    for time in TIMES:
        source, material = world.animate(time).find(g3.Material), baked.animate(time).find(g3.PhysicalMaterial)
        for encoded, linear in ((source.diffuse, material.base_color), (source.emissive, material.emissive)):
            rgb = np.array(encoded[:3])
            expected = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
            assert linear == pytest.approx((*expected, encoded[3]), abs=1e-3)
        expected = flip_v @ world.find(g3.TextureUnit).transform @ flip_v
        for unit in (material.base_color_map, material.emissive_map):
            np.testing.assert_allclose(unit.transform, expected, atol=2e-3)


def test_animation_without_a_pointer_target_is_named_in_warning():
    material = add_track(g3.PhysicalMaterial(), "normal_scale", [0, 1])
    with pytest.warns(g3.Grove3DWarning, match="the animation of PhysicalMaterial.normal_scale"):
        g3.save(g3.Shape3D(g3.box(), g3.Appearance(material=material)), io.BytesIO(), format="glb")


def build_visibility_file():
    """Return a file with a visible square, and a hidden parent of a red light and of a square to the right."""
    builder = GltfBuilder()
    mesh = builder.add_mesh(material=builder.add("materials", pbrMetallicRoughness={"metallicFactor": 0}))
    builder.add("nodes", mesh=mesh)
    light = builder.add("nodes", extensions={"KHR_lights_punctual": {"light": 0}})
    square = builder.add("nodes", mesh=mesh, translation=[1, 0, 0], extensions={VISIBILITY: {"visible": True}})
    builder.add("nodes", name="parent", children=[light, square], extensions={VISIBILITY: {"visible": False}})
    lights = [{"type": "directional", "color": [1, 0, 0], "intensity": 3}]
    builder.json["extensions"] = {"KHR_lights_punctual": {"lights": lights}}
    builder.json["extensionsUsed"] = [VISIBILITY, "KHR_lights_punctual"]
    return builder


def assert_parent_visibility(world, expected):
    camera = g3.Camera.orthographic(1, translation=(1, 0.5, 3))
    pixels = make_renderer((16, 8)).render(world, camera).color.astype(int)
    is_lit_red, has_right_square = pixels[4, 4, 0] > pixels[4, 4, 1] + 50, pixels[4, 12, 3] > 0
    assert (is_lit_red, has_right_square, pixels[4, 4, 3]) == (expected, expected, 255)


@pytest.mark.parametrize("layer", ["source", "lossless", "baked"])
def test_hidden_node_hides_its_meshes_and_lights(layer):
    world = load_layer(build_visibility_file(), layer)
    assert_parent_visibility(world, False)
    world.find("parent").visible = True
    assert_parent_visibility(world, True)


@pytest.mark.parametrize("node_visibility", [None, False])
def test_visibility_is_animated(node_visibility):
    pointer = f"/nodes/3/extensions/{VISIBILITY}/visible"
    world = add_pointer_animation(build_visibility_file(), pointer, [0, 200], "STEP", "uint8").load()
    for scene in (world, load_baked(world, node_visibility=node_visibility)):
        assert_parent_visibility(scene.animate(1.9), False)
        assert_parent_visibility(scene.animate(2), True)


@pytest.mark.parametrize("is_required", [False, True])
def test_visibility_extension_is_required_only_if_source_required_it(is_required):
    builder = build_visibility_file()
    builder.json["extensionsRequired"] = [VISIBILITY] * is_required
    assert unpack_glb(save_to_bytes(builder.load()))[0].get("extensionsRequired", []) == [VISIBILITY] * is_required


def test_hidden_shapes_are_written_only_with_node_visibility():
    world = g3.World(
        g3.Shape3D(g3.box(), visible=False), g3.Switch(g3.Shape3D(g3.box()), g3.Shape3D(g3.box()), which=1)
    )
    assert [shape.visible for shape in load_baked(world).find_all(g3.Shape3D)] == [True]
    baked = load_baked(world, node_visibility=True)
    assert [shape.visible for shape in baked.find_all(g3.Shape3D)] == [False, False, True]


def test_khronos_validator_finds_no_error(tmp_path):
    worlds = [add_pointer_animation(build_file(), *case[:2]).load() for case in CASES]
    worlds.append(add_pointer_animation(build_file(), f"{TRANSFORM}/rotation", [0, 9]).load())
    worlds += [build_classic_scene(), build_visibility_file().load()]
    add_track(worlds[-1].find("parent"), "visible", [0, 1], "step")
    for index, world in enumerate(worlds):
        g3.save(world, tmp_path / f"{index}.glb")
    assert run_validator(tmp_path.iterdir()) == {}
