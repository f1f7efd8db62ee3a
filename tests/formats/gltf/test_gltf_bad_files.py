"""A malformed glTF file raises one typed error that names the file, the location and the cause."""

import copy
import random
import struct
import warnings

import DracoPy
import pytest
from PIL import Image
from support.gltf_files import SQUARE, GltfBuilder, pack_glb, save_to_bytes, unpack_glb
from support.gltf_scenes import SCENES, build_lit_scene
from support.images import make_noise

import grove3d as g3
from grove3d.formats.gltf import draco


def build_square_file():
    builder = GltfBuilder()
    builder.add("nodes", mesh=builder.add_mesh(indices=builder.add_accessor([0, 1, 2, 3], "uint8")))
    return builder


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("asset version", "1.0", "glTF 1.0 is unsupported"),
        ("asset minVersion", "2.1", "glTF 2.1 is unsupported"),
        ("extensionsRequired", ["EXT_meshopt_compression"], "requires EXT_meshopt_compression"),
        ("accessors 1 count", "many", r"\$\.accessors\[1\]\.count: Expected `int`"),
        ("accessors 1 count", 5, "accessor 1: its 5 elements end at byte 60 of a buffer view of 48"),
        ("accessors 1 type", "VEC2", "accessor 1: type is VEC2, expected VEC3"),
        ("accessors 1 componentType", 7, "accessor 1: componentType must be one of .*, got 7"),
        ("accessors 1 count", 3, "mesh 0: .* vertex 3, but there are 3"),
        ("bufferViews 1 byteOffset", 999, "buffer view 1: it ends at byte 1,047"),
        ("bufferViews 1 byteStride", 4, "accessor 1: byteStride must be .*, got 4"),
        ("nodes 0 mesh", 1, "there is no mesh 1"),
        ("nodes 0 children", [0], "node 0: its ancestors form a cycle"),
        ("nodes", [{"children": [2]}, {"children": [2]}, {}], "node 1: its child 2 .* another parent"),
        ("nodes 0 scale", [1e99, 1, 1], "node 0: Shape3D.scale"),
    ],
)
def test_error_names_location_and_cause(tmp_path, path, value, message):
    builder = build_square_file()
    container, *keys, last_key = [builder.json, *(int(key) if key.isdigit() else key for key in path.split())]
    for key in keys:
        container = container[key]
    container[last_key] = value
    (tmp_path / "bad.glb").write_bytes(builder.to_glb())
    with pytest.raises(g3.FormatError, match=rf"bad\.glb.*{message}"):
        g3.load(tmp_path / "bad.glb")


def test_truncated_file_is_rejected():
    for data, format in (build_square_file().to_glb(), "glb"), (build_square_file().to_gltf(), "gltf"):
        for length in range(len(data)):
            with pytest.raises(g3.FormatError, match="<bytes>"):
                g3.load(data[:length], format=format)


def test_glb_version_1_and_decimal_commas_are_reported():
    with pytest.raises(g3.FormatError, match="GLB version 1 is unsupported"):
        g3.load(b"glTF" + struct.pack("<I", 1) + build_square_file().to_glb()[8:])
    for member in (b'"alphaCutoff": 0,5', b'"emissiveFactor": [0,5, 0,25, 0,1]'):
        with pytest.raises(g3.FormatError, match="decimal comma"):
            g3.load(b'{"asset": {"version": "2.0"}, "materials": [{%b}]}' % member)


def test_sizes_are_checked_before_anything_is_allocated():
    builder = GltfBuilder()
    huge = builder.add("accessors", componentType=5126, type="VEC3", count=100_000_000)
    builder.add("nodes", mesh=builder.add_mesh({"POSITION": huge}))
    with pytest.raises(g3.LimitError, match="accessor 0"):
        builder.load()
    with pytest.raises(g3.FormatError, match=r"recursion|Stack overflow"):
        g3.load(b'{"asset": {"version": "2.0"}, "nodes": [{"extras": ' + b"[" * 1_000_000)


def test_draco_header_counts_are_checked_before_decoding():
    document, binary = unpack_glb(save_to_bytes(g3.Shape3D(g3.box()), draco=True))
    with pytest.raises(g3.FormatError, match="declares 268,435,455 vertices"):
        g3.load(pack_glb(document, binary[:12] + b"\xff\xff\xff\x7f" + binary[16:]))


@pytest.mark.parametrize("options", [{}, {"create_metadata": True}, {"preserve_order": True}])
def test_draco_header_counts_are_parsed(options):
    torus = g3.torus()
    data = DracoPy.encode(
        torus.positions, torus.triangles, generic_attributes={"heat": torus.normals.copy()}, **options
    )
    vertices, triangles = draco.read_declared_counts(memoryview(data))
    assert triangles == len(torus.triangles) and triangles / 2 <= vertices <= len(torus.positions)


def test_references_stay_inside_the_root(tmp_path):
    builder, model = build_square_file(), tmp_path / "models" / "a.gltf"
    model.parent.mkdir()
    (tmp_path / "a.bin").write_bytes(builder.binary)
    for uri in ("../a.bin", "%2E%2E%2Fa.bin", str(tmp_path / "a.bin")):
        model.write_bytes(builder.to_gltf(uri))
        with pytest.raises(g3.FormatError, match="outside"):
            g3.load(model)
        assert g3.census(g3.load(model, root=tmp_path)).triangles == 2


def test_texture_outside_root_is_skipped_with_warning(tmp_path):
    Image.fromarray(make_noise(2, 2, 3)).save(tmp_path / "private.png")
    builder, model = GltfBuilder(), tmp_path / "models" / "a.gltf"
    texture = {"index": builder.add("textures", source=builder.add("images", uri="../private.png"))}
    builder.add(
        "nodes",
        mesh=builder.add_mesh(material=builder.add("materials", emissiveTexture=texture, emissiveFactor=[1, 1, 1])),
    )
    model.parent.mkdir()
    model.write_bytes(builder.to_gltf())
    with pytest.warns(g3.Grove3DWarning, match="private.png.*outside"):
        material = g3.load(model).find(g3.PhysicalMaterial)
    assert (material.emissive_map, material.emissive) == (None, (0, 0, 0, 1))


def test_nan_normals_load_with_warning():
    builder = GltfBuilder()
    builder.add(
        "nodes", mesh=builder.add_mesh({"NORMAL": builder.add_accessor([(0, 0, 1)] * 3 + [(float("nan"),) * 3])})
    )
    with pytest.warns(g3.Grove3DWarning, match="NORMAL contains NaN"):
        assert builder.load().find(g3.Geometry).positions.tolist() == [list(vertex) for vertex in SQUARE]


EDGE_CASE_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2,
    3,
    5,
    0.5,
    1e30,
    -1e300,
    2**31,
    2**70,
    "",
    "VEC4",
    "f8",
    [],
    {},
    [0],
    [[]],
    {"object": 0},
]


def iterate_members(value):
    """Yield (container, key) for every member of the JSON `value`, recursively."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list) and key != "defaults":
            yield from iterate_members(value[key])


def mutate_file(document, binary, lossless, rng):
    """Return a randomly mutated GLB. With `lossless`, only the extension changes, so its checksum stays valid."""
    document, binary = copy.deepcopy(document), bytearray(binary)
    members = list(iterate_members(document["extensions"]["GROVE3D_scene"] if lossless else document))
    for container, key in rng.sample(members, rng.choice([1, 1, 2])):
        other, name = rng.choice(members)
        same_type_values = [
            candidate[k] for candidate, k in rng.sample(members, 20) if type(candidate[k]) is type(container[key])
        ]
        container[key] = copy.deepcopy(rng.choice([rng.choice(EDGE_CASE_VALUES), other[name], *same_type_values[:2]]))
    if isinstance(container, dict) and rng.random() < 0.2:
        del container[key]
    if not lossless and rng.random() < 0.3:
        for _ in range(8):
            binary[rng.randrange(len(binary))] = rng.choice([0, 0x7F, 0xFF, rng.randrange(256)])
    return pack_glb(document, bytes(binary))


def load_mutated_files(seed, count):
    rng, outcomes = random.Random(seed), set()
    scenes = [
        build_lit_scene(),
        *(SCENES[name]() for name in ("deformed", "links_and_switches", "clips", "aligned", "alpha")),
    ]
    for scene in scenes:
        for options in ({"lossless": True}, {"lossless": False}, {"draco": True})[: 2 + (scene is scenes[-1])]:
            document, binary = unpack_glb(save_to_bytes(scene, **options))
            for _ in range(count):
                data = mutate_file(document, binary, options.get("lossless"), rng)
                try:
                    with warnings.catch_warnings(action="ignore", category=g3.Grove3DWarning):
                        world = g3.load(data)
                except (g3.FormatError, g3.LimitError) as error:
                    assert str(error).startswith("<bytes>")
                    outcomes.add("error")
                else:
                    assert g3.census(world).shapes >= 0
                    outcomes.add("scene")
    return outcomes


def test_mutated_files_load_or_raise_typed_error():
    assert load_mutated_files(0, 25) == {"scene", "error"}
