"""Converting glTF keeps what the format can hold, in both layers, and the warning names the rest."""

import io
import json
import warnings

import numpy as np
import pytest
from PIL import Image
from support.gltf_files import SQUARE, GltfBuilder, load_baked, run_validator, save_to_bytes, unpack_glb
from support.gltf_scenes import make_cube, make_track
from support.images import make_noise

import grove3d as g3
from grove3d.core import limits
from grove3d.formats.common.gltf_metadata import list_metadata_features

XMP = "KHR_xmp_json_ld"
FAR = np.array([6.4e6 + 0.123, -3.1e6 - 0.456, 5e5 + 0.789])


@pytest.fixture
def builder():
    return GltfBuilder()


def convert(world, lossless):
    """Save `world`, load it from one layer and save it again. Return the second file. Warnings are errors."""
    g3.save(world, first := io.BytesIO(), format="glb", lossless=lossless)
    g3.save(g3.load(first.getvalue()), second := io.BytesIO(), format="glb", lossless=lossless)
    return second.getvalue()


def capture_save_warning(world, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        g3.save(world, io.BytesIO(), format="glb", **options)
    return " ".join(str(warning.message) for warning in caught)


def add_animation(builder, node, path, values):
    sampler = {"input": builder.add_accessor([0, 1]), "output": builder.add_accessor(values)}
    return builder.add(
        "animations", samplers=[sampler], channels=[{"sampler": 0, "target": {"node": node, "path": path}}]
    )


def build_annotated_file():
    """Return a builder whose objects all have `extras`, and an XMP packet where the extension allows one."""
    builder = GltfBuilder()
    texture = builder.add_texture(make_noise(2, 2, 3), sampler=builder.add("samplers", name="sampler"), name="texture")
    material = builder.add("materials", name="material", pbrMetallicRoughness={"baseColorTexture": {"index": texture}})
    skinning = {
        "JOINTS_0": builder.add_accessor([(0,) * 4] * 4, "uint8"),
        "WEIGHTS_0": builder.add_accessor([(1, 0, 0, 0)] * 4),
    }
    mesh = builder.add_mesh(skinning, material=material)
    builder.json["meshes"][mesh]["name"] = "mesh"
    builder.add("cameras", name="lens", type="perspective", perspective={"yfov": 1, "znear": 1, "aspectRatio": 2.39})
    lights = [{"type": "spot", "name": "bulb", "spot": {}, "color": [0.5, 0.25, 1]}]
    builder.json["extensions"] = {"KHR_lights_punctual": {"lights": lights}}
    builder.add("nodes", name="shape", mesh=mesh, skin=builder.add("skins", name="skin", joints=[1]))
    builder.add("nodes", name="joint")
    builder.add("nodes", name="camera", camera=0)
    builder.add("nodes", name="lamp", extensions={"KHR_lights_punctual": {"light": 0}})
    builder.add("scenes", name="scene", nodes=[0, 1, 2, 3])
    add_animation(builder, 1, "translation", [(0, 0, 0), (1, 0, 0)])
    builder.json["animations"][0]["name"] = "walk"
    builder.json["asset"]["copyright"] = "© 2020 José"
    objects = list_objects(builder.json)
    for index, (label, members) in enumerate(objects.items()):
        members["extras"] = [label, 2**70] if index % 3 == 0 else {label: {"value": 0.1}}
    labels = "asset", "scene", "shape", "mesh", "material", "image", "animation", "lamp"
    builder.json["extensions"][XMP] = {"packets": [{"dc:title": label} for label in labels]}
    for packet_index, label in enumerate(labels):
        objects[label].setdefault("extensions", {})[XMP] = {"packet": packet_index}
    builder.json["extensionsUsed"] = [XMP, "KHR_lights_punctual"]
    return builder


def list_objects(document):
    """Return the objects of the annotated file by label."""
    objects = {name[:-1]: document[name][0] for name in ("scenes", "materials", "textures", "samplers", "images")}
    objects |= {name[:-1]: document[name][0] for name in ("cameras", "skins", "animations")}
    objects |= {node["name"]: node for node in document["nodes"] if node.get("name") in ("shape", "joint", "lamp")}
    light, channel = document["extensions"]["KHR_lights_punctual"]["lights"][0], objects["animation"]["channels"][0]
    pbr, mesh = objects["material"]["pbrMetallicRoughness"], document["meshes"][0]
    objects |= {"document": document, "asset": document["asset"], "mesh": mesh, "primitive": mesh["primitives"][0]}
    objects |= {"pbr": pbr, "info": pbr["baseColorTexture"], "perspective": objects["camera"]["perspective"]}
    objects |= {"light": light, "spot": light["spot"], "channel": channel, "target": channel["target"]}
    return objects | {"keyframes": objects["animation"]["samplers"][0]}


def describe_metadata(document):
    packets = document["extensions"][XMP]["packets"]
    return {
        label: [
            *(members.get(name) for name in ("extras", "name", "copyright", "aspectRatio", "color")),
            label != "document"
            and XMP in members.get("extensions", {})
            and packets[members["extensions"][XMP]["packet"]],
        ]
        for label, members in list_objects(document).items()
    }


@pytest.mark.parametrize("lossless", [True, False])
def test_extras_names_copyright_and_xmp_are_preserved(lossless, tmp_path):
    builder = build_annotated_file()
    data = convert(builder.load(), lossless)
    assert describe_metadata(unpack_glb(data)[0]) == describe_metadata(builder.json)
    (tmp_path / "converted.glb").write_bytes(data)
    assert run_validator([tmp_path / "converted.glb"]) == {}


def test_metadata_features_name_only_what_the_source_has(builder):
    builder.add("nodes", name="plain", mesh=builder.add_mesh())
    assert list_metadata_features(builder.load()) == []
    assert set(list_metadata_features(build_annotated_file().load())) == {
        *("the copyright notice", "extras", "XMP metadata", "camera aspect ratios"),
        *("camera names", "light names", "sampler names", "skin names"),
    }


def test_copyright_notices_of_combined_models_are_joined_and_can_be_edited():
    data = save_to_bytes(g3.World(g3.World(copyright="A"), g3.World(copyright="B"), g3.World(copyright="A")), "gltf")
    document = json.loads(data)
    assert (document["asset"]["copyright"], g3.load(data).copyright) == ("A\nB", "")
    document = json.loads(save_to_bytes(g3.World(copyright="old"), "gltf"))
    document["asset"]["copyright"] = "new"
    assert g3.load(json.dumps(document).encode()).copyright == "new"


def test_warning_names_what_was_not_loaded_once(builder):
    attributes = {
        "_FRAME": builder.add_accessor([np.eye(4).ravel()] * 4),
        "_HEAT": builder.add_accessor([1] * 4, extras=1),
    }
    builder.add("nodes", mesh=builder.add_mesh(attributes, targets=[{"_HEAT": attributes["_HEAT"]}]))
    builder.add("materials", name="spare")
    world = builder.load()
    assert capture_save_warning(world).partition("cannot carry ")[2].split(", ") == [
        *("the vertex attribute _FRAME", "the morph target attribute _HEAT"),
        *("materials that no scene uses", "extras of accessors"),
    ]
    assert capture_save_warning(g3.load(save_to_bytes(world))) == ""


def test_warning_names_ignored_extensions_and_their_textures(builder):
    sheen = {"EXT_unknown": {"sheenColorTexture": {"index": builder.add_texture(make_noise(2, 2, 3))}}}
    builder.add("nodes", mesh=builder.add_mesh(material=builder.add("materials", extensions=sheen)))
    builder.json["extensionsUsed"] = list(sheen)
    with pytest.warns(g3.Grove3DWarning, match="EXT_unknown"):
        world = builder.load()
    assert "cannot carry EXT_unknown, textures that no scene uses except through" in capture_save_warning(world)


def test_archived_xmp_extension_is_named_only_on_save(builder):
    builder.add("nodes", mesh=builder.add_mesh())
    builder.json["extensionsUsed"] = ["KHR_xmp"]
    assert "cannot carry KHR_xmp" in capture_save_warning(builder.load())


def test_warning_names_lost_accessor_names(builder):
    builder.add("nodes", mesh=builder.add_mesh())
    builder.json["accessors"][0]["name"] = "positions"
    assert capture_save_warning(builder.load()).endswith("cannot carry accessor and buffer names")


def build_three_scene_file():
    builder = GltfBuilder()
    mesh = builder.add_mesh()
    for name in "abc":
        builder.add("scenes", name=name.upper(), nodes=[builder.add("nodes", name=name, mesh=mesh)])
    builder.json["scene"] = 1
    add_animation(builder, 2, "translation", [(0, 0, 0), (4, 0, 0)])
    return builder


@pytest.mark.parametrize("lossless", [True, False])
def test_other_scenes_keep_their_order_and_animation(lossless):
    world = build_three_scene_file().load()
    assert (world.name, [scene.name for scene in world.other_scenes], world.find("a")) == ("B", ["A", "C"], None)
    data = convert(world, lossless)
    document = unpack_glb(data)[0]
    assert ([scene["name"] for scene in document["scenes"]], document["scene"]) == (["A", "B", "C"], 1)
    for key in (2, "2", "C"):
        scene = g3.load(data, gltf_scene=key)
        assert (scene.other_scenes, scene.animate(0.5).find("c").translation.tolist()) == ((), [2, 0, 0])
    assert g3.load(data, gltf_scene=1).other_scenes == ()
    with pytest.raises(g3.FormatError, match="no scene 3; the file has 0 'A', 1 'B', 2 'C'"):
        g3.load(data, gltf_scene=3)


def test_invalid_other_scene_does_not_prevent_loading():
    builder = build_three_scene_file()
    builder.json["nodes"][0]["mesh"] = 9
    with pytest.warns(g3.Grove3DWarning, match="no mesh 9.*other scenes are left out"):
        world = builder.load()
    assert world.find("b") and capture_save_warning(world).endswith("cannot carry other scenes")


@pytest.mark.parametrize("lossless", [True, False])
def test_vertex_attributes_keep_their_names_types_and_set_indices(builder, lossless, tmp_path):
    rng = np.random.default_rng(0)
    values = {name: rng.random((4, 3), np.float32) for name in ("COLOR_0", "COLOR_1", "_COLOR_1", "_WIND")}
    values |= {f"TEXCOORD_{index}": rng.random((4, 2), np.float32) for index in range(3)}
    values |= {"NORMAL": np.float32([(0, 0, 1)] * 4), "TANGENT": np.float32([(1, 0, 0, 1)] * 4)}
    attributes = {name: builder.add_accessor(array) for name, array in values.items()}
    attributes["_ID"] = builder.add_accessor([(1, 65535)] * 4, "uint16")
    material = builder.add(
        "materials", occlusionTexture={"index": builder.add_texture(make_noise(2, 2, 3)), "texCoord": 2}
    )
    target = {"TANGENT": builder.add_accessor([(-1, 1, 0)] * 4)}
    builder.add("nodes", mesh=builder.add_mesh(attributes, material=material, targets=[target]), weights=[1])
    data = convert(builder.load(), lossless)
    document, binary = unpack_glb(data)
    (primitive,) = document["meshes"][0]["primitives"]
    assert primitive["attributes"].keys() == {*attributes, "POSITION"}
    for name, expected in values.items():
        view = document["bufferViews"][document["accessors"][primitive["attributes"][name]]["bufferView"]]
        assert binary[view.get("byteOffset", 0) :][: view["byteLength"]] == expected.tobytes(), name
    assert document["accessors"][primitive["attributes"]["_ID"]]["componentType"] == 5123
    assert document["materials"][0]["occlusionTexture"]["texCoord"] == 2
    assert g3.load(data).find(g3.Shape3D).drawn_geometry().tangents.tolist() == [[0, 1, 0, 1]] * 4
    (tmp_path / "converted.glb").write_bytes(data)
    assert run_validator([tmp_path / "converted.glb"]) == {}


def test_rounded_attribute_is_named():
    shape = g3.Shape3D(g3.Geometry(SQUARE, attributes={"time": 1e9 + np.arange(4)[:, None] / 8}))
    assert capture_save_warning(shape, lossless=False).endswith("the exact values of the attribute time")


@pytest.mark.parametrize("lossless", [True, False])
def test_jpeg_bytes_are_preserved_in_an_animated_scene(builder, lossless):
    Image.fromarray(make_noise(8, 8, 3)).save(jpeg := io.BytesIO(), "JPEG")
    texture = builder.add("textures", source=builder.add("images", bufferView=builder.add_view(jpeg.getvalue())))
    node = builder.add(
        "nodes", mesh=builder.add_mesh(material=builder.add("materials", emissiveTexture={"index": texture}))
    )
    add_animation(builder, node, "translation", [(0, 0, 0), (1, 0, 0)])
    document, binary = unpack_glb(convert(builder.load(), lossless))
    assert len(document["images"]) == 1 and jpeg.getvalue() in binary


def make_skinned_box(joint, offset=0, **attributes):
    box = g3.box()
    skin = g3.Skin(np.zeros((24, 1), int), np.ones((24, 1)))
    box.positions = box.positions + offset
    return g3.SkinnedMesh(box, skin=skin, joints=[joint], inverse_bind_matrices=[np.eye(4)], **attributes)


@pytest.mark.parametrize("lossless", [True, False])
@pytest.mark.parametrize("root_class", [g3.Group, g3.World])
def test_external_joints_keep_their_pose_and_animation(root_class, lossless):
    joint = g3.Group(g3.Shape3D(g3.torus()), tracks=[make_track("translation", [(0, 0, 0), (0, 2, 0)], times=[0, 1])])
    root = root_class(make_skinned_box(joint), translation=(0, 0, 7))
    parent = g3.Group(root, translation=(0, 0, 3))
    world = g3.World(g3.Group(joint, translation=(1, 0, 0)), parent, scale=5)
    copy = g3.load(convert(root, lossless))
    assert g3.census(copy).triangles == 12 and root.parent is parent and world.find(g3.SkinnedMesh).joints == (joint,)
    for time in (0, 0.5):
        assert g3.world_bounds(copy.animate(time)).center == pytest.approx((1, 2 * time, -3))


def test_references_to_outside_nodes_load_and_their_lost_pose_is_named():
    skeleton = g3.Group(light := g3.AmbientLight())
    light.bounds_node = g3.SkinnedMesh(skeleton=skeleton)
    rig = g3.Group(light.bounds_node, translation=(1, 0, 0))
    assert "cannot carry the transforms above referenced nodes outside the scene" in capture_save_warning(skeleton)
    assert g3.load(save_to_bytes(skeleton)).find(g3.AmbientLight).bounds_node.skeleton is None and rig.children


def test_animation_far_from_the_origin_keeps_its_precision():
    keys = FAR + np.array([(0, 0, 0), (0.1, 0, 0), (0.1, 0.2, 0), (0, 0, 0.3)])
    for interpolation in ("linear", "spline"):
        shape = make_cube(translation=FAR, tracks=[make_track("translation", keys, interpolation, times=[0, 1, 2, 3])])
        copy = load_baked(shape)
        assert g3.world_bounds(copy).center == pytest.approx(FAR, abs=1e-4)
        for time in (0.4, 1.5, 2.9):
            expected = shape.animate(time).translation
            assert copy.animate(time).find(g3.Shape3D).world_transform[:3, 3] == pytest.approx(expected, abs=1e-3)


def test_skin_far_from_the_origin_keeps_its_precision():
    world = g3.World(joint := g3.Group(), make_skinned_box(joint, FAR))
    assert g3.world_bounds(load_baked(world)).center == pytest.approx(FAR, abs=1e-4)


@pytest.mark.parametrize(("limit", "value"), [("IMPLIED_BYTES", 0), ("FILE_PIXELS", 3), ("FILE_NODES", 300)])
def test_file_that_load_would_reject_is_not_written(monkeypatch, tmp_path, limit, value):
    """Equal vertex arrays are stored once, so the file is small for the arrays and primitives that it implies."""
    sphere, appearance = g3.sphere(), g3.Appearance(texture=make_noise(2, 2, 3))
    submeshes = [g3.Submesh(triangle[None], appearance) for triangle in sphere.triangles[:2]]
    world = g3.World(*[g3.Shape3D(sphere.duplicate(), submeshes=submeshes) for _ in range(200)])
    data = save_to_bytes(world, lossless=False)
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(g3.LimitError):
        g3.load(data)
    with pytest.raises(g3.LimitError):
        g3.save(world, tmp_path / "model.glb", lossless=False)
    assert not list(tmp_path.iterdir())
