"""glTF import: one synthetic file per feature, then third-party sample models."""

import codecs
import json
import math
import sys
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image
from support.colors import encode_srgb
from support.gltf_files import SQUARE, GltfBuilder, load_baked, run_validator, save_to_bytes
from support.images import assert_colors_close, compare_images, make_noise, make_renderer

import grove3d as g3

pytestmark = pytest.mark.all_backends

ASSIMP = Path("/usr/share/assimp/models/glTF2")


@pytest.fixture
def builder():
    return GltfBuilder()


def load_shape(builder, **options):
    return builder.load(**options).find(g3.Shape3D)


@pytest.mark.parametrize(
    ("mode", "primitive_type", "expected"),
    [
        (0, "points", [[3], [2], [1], [0]]),
        (1, "lines", [[3, 2], [1, 0]]),
        (2, "lines", [[3, 2], [2, 1], [1, 0], [0, 3]]),
        (3, "lines", [[3, 2], [2, 1], [1, 0]]),
        (4, "triangles", [[3, 2, 1]]),
        (5, "triangles", [[3, 2, 1], [1, 2, 0]]),
        (6, "triangles", [[3, 2, 1], [3, 1, 0]]),
    ],
)
def test_primitive_modes(builder, mode, primitive_type, expected):
    builder.add("nodes", mesh=builder.add_mesh(mode=mode, indices=builder.add_accessor([3, 2, 1, 0], "uint8")))
    assert getattr(load_shape(builder).geometry, primitive_type).tolist() == expected


def test_interleaved_quantised_and_sparse_accessors(builder):
    rows = np.zeros(4, [("position", "<i2", 4), ("normal", "i1", 4), ("uv", "<u2", 2)])
    rows["position"][:, :3], rows["normal"], rows["uv"] = np.multiply(SQUARE, -300), (0, -128, 0, 9), (65535, 13107)
    view = builder.add_view(rows.tobytes(), byteStride=16)
    sparse = {"count": 1, "indices": {"bufferView": builder.add_view(b"\2"), "componentType": 5121}}
    sparse["values"] = {"bufferView": builder.add_view(np.float32([7, 8]).tobytes())}
    shared = {"bufferView": view, "count": 4.0}
    attributes = {
        "POSITION": builder.add("accessors", componentType=5122, type="VEC3", **shared),
        "NORMAL": builder.add("accessors", componentType=5120, type="VEC3", normalized=True, byteOffset=8, **shared),
        "TEXCOORD_0": builder.add(
            "accessors", componentType=5123, type="VEC2", normalized=True, byteOffset=12, **shared
        ),
        "TEXCOORD_1": builder.add("accessors", componentType=5126, type="VEC2", count=4, sparse=sparse),
        "COLOR_0": builder.add_accessor([(255, 0, 51, 255)] * 4, "uint8", normalized=True),
        "_heat": builder.add_accessor([1, 2, 3, 4]),
    }
    builder.add("nodes", mesh=builder.add_mesh(attributes))
    builder.json["extensionsRequired"] = ["KHR_mesh_quantization"]
    geometry = load_shape(builder).geometry
    assert geometry.positions.tolist() == rows["position"][:, :3].tolist()
    assert geometry.extra_texcoords[0].tolist() == [[0, 0], [0, 0], [7, 8], [0, 0]]
    samples = [*geometry.normals[0], *geometry.texcoords[0], *geometry.colors[0], *geometry.attributes["heat"][3]]
    assert samples == pytest.approx([0, -1, 0, 1, 0.2, 1, 0, 0.2, 1, 4])


def test_primitives_and_meshes_share_vertices(builder):
    shared, red = {"POSITION": builder.add_accessor(SQUARE)}, builder.add("materials", name="red")
    halves = [
        {"attributes": shared, "indices": builder.add_accessor(each, "uint16")} for each in ([0, 1, 2], [2, 1, 3])
    ]
    for primitives in (halves, halves[:1], [halves[0] | {"material": red}]):
        builder.add("nodes", mesh=builder.add("meshes", primitives=primitives))
    with_submeshes, default_shape, red_shape = builder.load().children
    assert [each.triangles.tolist() for each in with_submeshes.submeshes] == [[[0, 1, 2]], [[2, 1, 3]]]
    assert default_shape.geometry is red_shape.geometry
    assert (default_shape.appearance.name, red_shape.appearance.name) == ("", "red")


def test_hierarchy_scenes_and_extras(builder):
    leaf = builder.add(
        "nodes", name="leaf", mesh=builder.add_mesh(), matrix=[2, 0, 0, 0, 0, 2, 0, 0, 0, 0, 2, 0, 1, 0, 0, 1]
    )
    rotated = builder.add("nodes", children=[leaf], rotation=[0, 0, 1, 1], translation=[0, 0, 5], extras={"hp": [3]})
    builder.add("scenes", name="empty")
    builder.json["scene"] = builder.add("scenes", name="main", nodes=[rotated])
    world = builder.load()
    np.testing.assert_allclose(world.find("leaf").world_transform @ (1, 0, 0, 1), (0, 3, 5, 1), atol=1e-12)
    assert (world.name, world.children[0].user_object) == ("main", {"hp": [3]})
    assert load_baked(world).find("leaf").parent.user_object == {"hp": [3]}
    assert builder.load(gltf_scene=0).children == builder.load(gltf_scene="empty").children == ()
    with pytest.raises(g3.FormatError, match="no scene 'other'"):
        builder.load(gltf_scene="other")


def test_cameras_and_lights(builder):
    builder.add("cameras", type="perspective", perspective={"yfov": math.pi / 3, "znear": 0.5})
    builder.add("cameras", type="orthographic", orthographic={"xmag": 2, "ymag": 1.5, "znear": 0, "zfar": 9})
    spot = {"type": "spot", "intensity": 2, "range": 7, "spot": {"innerConeAngle": math.pi / 6}}
    builder.json["extensions"] = {
        "KHR_lights_punctual": {"lights": [spot, {"type": "directional", "color": [1, 0, 0]}]}
    }
    for index in (0, 1):
        builder.add("nodes", camera=index, extensions={"KHR_lights_punctual": {"light": index}})
    (perspective, cone), (parallel, sun) = (node.children for node in builder.load().children)
    assert (perspective.fovy, perspective.near, perspective.far) == (pytest.approx(60), 0.5, None)
    assert (parallel.projection, parallel.height, parallel.far) == ("orthographic", 3, 9)
    assert (cone.inner_angle, cone.angle, cone.range, *cone.attenuation) == pytest.approx((30, 45, 7, 0, 0, 1))
    assert (sun.color, sun.intensity * sun.exposure) == ((1, 0, 0, 1), pytest.approx(1 / math.pi))


def test_instances(builder):
    arrays = {
        "TRANSLATION": [(0, 0, 0), (5, 0, 0)],
        "ROTATION": [(0, 0, 0, 1), (0, 0, 0.6, 0.8)],
        "SCALE": [(1, 2, 3)] * 2,
    }
    instancing = {"attributes": {name: builder.add_accessor(values) for name, values in arrays.items()}}
    builder.add("nodes", mesh=builder.add_mesh(), extensions={"EXT_mesh_gpu_instancing": instancing})
    expected = g3.Node(translation=(5, 0, 0), orientation=(0, 0, 0.6, 0.8), scale=(1, 2, 3)).transform
    np.testing.assert_allclose(load_shape(builder).instances.matrices()[1], expected, atol=1e-6)


def render_unlit_square(builder, texture=None, **material):
    """Return a 2x2 render of an unlit unit square whose texture coordinates start at its top left."""
    material.setdefault("pbrMetallicRoughness", {}).update({"baseColorTexture": texture} if texture else {})
    material_index = builder.add("materials", extensions={"KHR_materials_unlit": {}}, **material)
    texcoord_sets = {
        "TEXCOORD_0": builder.add_accessor([(0, 0)] * 4),
        "TEXCOORD_1": builder.add_accessor([(0, 1), (1, 1), (0, 0), (1, 0)]),
    }
    builder.add("nodes", mesh=builder.add_mesh(texcoord_sets, material=material_index))
    camera = g3.Camera.orthographic(1, translation=(0.5, 0.5, 1))
    return make_renderer((2, 2)).render(builder.load(), camera, background=(0, 0, 0)).color


@pytest.mark.parametrize("image_format", ["PNG", "WEBP"])
@pytest.mark.parametrize(("transform", "quarter_turns"), [({}, 0), ({"rotation": math.pi / 2, "offset": [0, 1]}, 1)])
def test_texture_origin_is_top_left_and_rotation_follows_specification(builder, image_format, transform, quarter_turns):
    """A positive rotation rotates the coordinates counter-clockwise, and so the image clockwise."""
    pixels = make_noise(2, 2, 3)
    texture = {
        "index": builder.add_texture(pixels, image_format),
        "extensions": {"KHR_texture_transform": transform | {"texCoord": 1}},
    }
    assert_colors_close(render_unlit_square(builder, texture), np.rot90(pixels, -quarter_turns) / 255)


@pytest.mark.parametrize(
    ("mode", "cutoff", "expected"),
    [("OPAQUE", 0.5, 1), ("MASK", 0.5, 0), ("MASK", 0.25, 1), ("BLEND", 0.5, encode_srgb(0.25))],
)
def test_alpha_modes(builder, mode, cutoff, expected):
    color = {"baseColorFactor": [1, 1, 1, 0.25]}
    assert_colors_close(
        render_unlit_square(builder, pbrMetallicRoughness=color, alphaMode=mode, alphaCutoff=cutoff), [expected] * 3
    )


def test_samplers(builder):
    sampler = builder.add("samplers", magFilter=9728, minFilter=9985, wrapS=33071, wrapT=33648)
    material = builder.add(
        "materials", normalTexture={"index": builder.add_texture(make_noise(2, 2, 3), sampler=sampler)}
    )
    builder.add("nodes", mesh=builder.add_mesh(material=material))
    texture = builder.load().find(g3.Texture2D)
    assert (texture.mag_filter, texture.min_filter, texture.mipmap_filter) == ("nearest", "linear", "nearest")
    assert texture.wrap[:2] == ("clamp", "mirror")


@pytest.mark.parametrize("alpha", [None, 255, 102])
def test_specular_glossiness_is_converted_exactly(builder, alpha):
    glossy = {"diffuseFactor": [0.8, 0.5, 0.2, 1], "specularFactor": [0.1, 0.6, 0.9], "glossinessFactor": 0.75}
    if alpha:
        glossy["specularGlossinessTexture"] = {"index": builder.add_texture(np.full((2, 2, 4), (9, 99, 199, alpha)))}
    material = builder.add("materials", extensions={"KHR_materials_pbrSpecularGlossiness": glossy})
    builder.add("nodes", mesh=builder.add_mesh(material=material))
    actual = load_shape(builder).appearance.material
    assert (actual.base_color, actual.specular_color) == ((0.8, 0.5, 0.2, 1), (0.1, 0.6, 0.9))
    assert (actual.ior, actual.metallic, actual.specular_color_map is None) == (0, 0, alpha is None)
    unit = actual.metallic_roughness_map
    roughness = actual.roughness * (unit.texture.image.rgba()[0, 0, 1] / 255 if unit else 1)
    assert roughness == pytest.approx(1 - 0.75 * (alpha or 255) / 255, abs=0.51 / 255)


def test_unknown_extensions_are_reported(builder):
    builder.add("nodes", mesh=builder.add_mesh())
    builder.json["extensionsUsed"] = ["KHR_materials_transmission", "EXT_unknown"]
    with pytest.warns(g3.Grove3DWarning, match="the file uses EXT_unknown, which"):
        load_shape(builder)


def add_animation(builder, node, path, times, values, interpolation="LINEAR", **members):
    sampler = {
        "input": builder.add_accessor(times),
        "output": builder.add_accessor(values),
        "interpolation": interpolation,
    }
    builder.add(
        "animations", samplers=[sampler], channels=[{"sampler": 0, "target": {"node": node, "path": path}}], **members
    )


def test_interpolation_modes_and_duplicate_clip_names(builder):
    node, ends = builder.add("nodes"), [(0, 0, 0), (4, 0, 0)]
    add_animation(builder, node, "translation", [0, 2], ends, "STEP", name="go")
    add_animation(builder, node, "translation", [-1, 1], ends, name="go")
    add_animation(
        builder,
        node,
        "translation",
        [0, 2],
        [(9, 9, 9), ends[0], (0, 1, 0), (0, 0, 1), ends[1], (9, 9, 9)],
        "CUBICSPLINE",
    )
    add_animation(builder, node, "rotation", [0, 2], [(0, 0, 0, 1), -g3.quaternion(120, (0, 1, 0))])
    world = builder.load()
    assert g3.clips(world) == ("go", "go 1", "animation 2", "animation 3")
    translations = [world.animate(0.5, clip).children[0].translation for clip in g3.clips(world)]
    np.testing.assert_allclose(translations, [(0, 0, 0), (1, 0, 0), (4 * 5 / 32, 2 * 9 / 64, -2 * 3 / 64), (0, 0, 0)])
    assert abs(world.children[0].orientation @ g3.quaternion(30, (0, 1, 0))) == pytest.approx(1)


def test_morphing_precedes_skinning_and_mesh_transform_is_ignored(builder):
    joints = [builder.add("nodes", translation=[0, 0, z]) for z in (1, 5)]
    inverse_bind_matrices = builder.add_accessor(
        [np.eye(4).ravel(), g3.Node(translation=(0, 0, -2)).transform.T.ravel()]
    )
    sets = {f"JOINTS_{n}": builder.add_accessor([(n, 9, 0, 0)] * 4, "uint8") for n in (0, 1)}
    sets |= {f"WEIGHTS_{n}": builder.add_accessor([(0.5, 0, 0, 0)] * 4) for n in (0, 1)}
    mesh = builder.add_mesh(sets, targets=[{"POSITION": builder.add_accessor([(1, 0, 0)] * 4)}])
    node = builder.add(
        "nodes",
        mesh=mesh,
        skin=builder.add("skins", joints=joints, inverseBindMatrices=inverse_bind_matrices),
        weights=[2],
        scale=[3, 3, 3],
    )
    builder.add("scenes", nodes=[node, joints[0]])  # the other joint is in no scene
    add_animation(builder, node, "weights", [0, 1], [0, 1])
    world = builder.load()
    assert g3.world_bounds(world).low == pytest.approx((2, 0, 2))
    assert g3.world_bounds(world.animate(0.25)).low == pytest.approx((0.25, 0, 2))


def test_missing_draco_extra_is_reported(monkeypatch):
    data = save_to_bytes(g3.Shape3D(g3.box()), draco=True)
    monkeypatch.setitem(sys.modules, "DracoPy", None)
    with pytest.raises(g3.MissingExtraError, match=r"KHR_draco_mesh_compression.*grove3d\[draco\]"):
        g3.load(data)


TEXT_VARIANTS = {
    "crlf": lambda text: text.replace(b"\n", b"\r\n") + b"\r\n",
    "bom": lambda text: codecs.BOM_UTF8 + text,
    "tabs": lambda text: text.replace(b"\n ", b"\n\t"),
    "utf-16": lambda text: text.decode().encode("utf-16"),
    "latin-1 copyright": lambda text: text.replace(b'"version"', b'"copyright": "\xa9 Jos\xe9", "version"'),
    "escaped": lambda text: text.replace("é 模".encode(), b"%C3%A9%20%E6%A8%A1"),
    "backslashes and case": lambda text: text.replace(b"parts/", b".\\\\PARTS\\\\"),
}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_text_encoding_and_uri_variants_load(builder, tmp_path, variant):
    (tmp_path / "parts").mkdir()
    Image.fromarray(make_noise(2, 2, 3)).save(tmp_path / "parts" / "not%20escaped.png")
    texture = builder.add("textures", source=builder.add("images", uri="parts/not%20escaped.png"))
    builder.add(
        "nodes",
        name="Größe 猫",
        mesh=builder.add_mesh(material=builder.add("materials", emissiveTexture={"index": texture})),
    )
    (tmp_path / "parts" / "é 模.bin").write_bytes(builder.binary)
    (tmp_path / "Ü.GLTF").write_bytes(TEXT_VARIANTS[variant](builder.to_gltf("parts/é 模.bin")))
    shape = g3.load(tmp_path / "Ü.GLTF").find("Größe 猫")
    assert shape.geometry.positions.tolist() == np.array(SQUARE).tolist()
    assert shape.find(g3.Image2D).pixels.tolist() == make_noise(2, 2, 3).tolist()


@pytest.mark.filterwarnings("ignore:.*GLB cannot carry accessor and buffer names$")
def test_corpus_has_expected_counts_and_round_trips(corpus, tmp_path):
    statistics = json.loads((corpus / "gltf" / "census.json").read_text())
    unlisted = {"DracoEngine/2CylinderEngine.gltf": 110_336, "PrimitiveMode/Mesh_PrimitiveMode_05.gltf": 2}
    models = {name: unlisted.get(name, entry["triangles"]) for name, entry in statistics.items() if ".gl" in name}
    assert len(models) > 30
    for index, (name, triangles) in enumerate(models.items()):
        world = g3.load(corpus / "gltf" / name)
        assert g3.census(world).triangles == triangles, name
        g3.save(world, path := tmp_path / f"{index}.glb")
        if duration := g3.duration(world):
            copy, camera = g3.load(path, lossless=False), g3.framing_camera(world, (64, 48))
            for time in (0.3 * duration, 0.7 * duration):
                expected, actual = (
                    make_renderer((64, 48)).render(scene.animate(time), camera).color for scene in (world, copy)
                )
                assert compare_images(expected, actual, 2)[1] < 0.002, name
    assert run_validator(tmp_path.iterdir()) == {}


@pytest.mark.parametrize("name", ["2CylinderEngine", "BoxInterleaved", "NegativeScaleTest", "OrientationTest"])
def test_corpus_bounds_match_trimesh(corpus, name):
    path = corpus / "gltf" / name / f"{name}.glb"
    bounds = g3.world_bounds(g3.load(path))
    np.testing.assert_allclose([bounds.low, bounds.high], trimesh.load(path).bounds, rtol=1e-5, atol=1e-5)


def test_draco_bounds_match_uncompressed_file(corpus):
    compressed, uncompressed = (
        g3.world_bounds(g3.load(next((corpus / "gltf" / name).glob("*.gl*"))))
        for name in ("DracoEngine", "2CylinderEngine")
    )
    np.testing.assert_allclose(compressed.corners, uncompressed.corners, atol=1e-3 * uncompressed.size.max())


@pytest.mark.skipif(not ASSIMP.is_dir(), reason="Debian's assimp-testmodels is not installed")
@pytest.mark.filterwarnings("ignore:.*does not support:grove3d.Grove3DWarning")
def test_assimp_models_load_unless_deliberately_invalid():
    invalid_names = (
        "wrongTypes",
        "IndexOutOfRange",
        "MissingBin",
        "Recursive",
        "SchemaFailures",
        "Infinites",
        "techniqueWebGL",
    )
    for path in (*ASSIMP.rglob("*.gltf"), *ASSIMP.rglob("*.glb")):
        if any(name in str(path) for name in invalid_names):
            with pytest.raises(g3.FormatError, match=path.name):
                g3.load(path)
        else:
            assert any(g3.census(g3.load(path))) == ("TestNoRootNode" not in str(path)), path
