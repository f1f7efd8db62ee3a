"""Exceeding a limit raises LimitError within 2 GB of address space, and deep scene graphs need no recursion."""

import copy
import io
import multiprocessing
import pickle
import struct
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np
import pytest
from support import gltf_files, m3g_files, mesh_files

import grove3d as g3
from grove3d.core import limits

resource = pytest.importorskip("resource", reason="this system cannot limit a process's memory")

FORMATS = ("glb", "gltf", "m3g", "obj", "ply", "stl")
GLTF_PREFIX = b'{"asset": {"version": "2.0"}, '


@pytest.fixture(scope="module")
def call_with_memory_limit():
    """A function that runs `function(*arguments)` in a process with 2 GB of address space and warnings as errors."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENBLAS_NUM_THREADS", "1")  # each OpenBLAS thread reserves address space
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), set_memory_limit) as pool:
            pool.submit(int).result()
            patch.undo()
            yield lambda function, *arguments: pool.submit(function, *arguments).result()


def set_memory_limit():
    resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
    warnings.simplefilter("error")


def create_oversized_file(path):
    """Create a sparse file at `path` that is one byte larger than `limits.FILE_BYTES`."""
    with path.open("wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    return path


def make_blank_png(side):
    """Return a `side` x `side` PNG with 1 bit per pixel, which the loader expands to 3 bytes per pixel."""

    def pack_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = zlib.compress(bytes(side * (1 + (side + 7) // 8)), 1)
    chunks = b"IHDR" + struct.pack(">II5B", side, side, 1, 3, 0, 0, 0), b"PLTE\1\2\3", b"IDAT" + rows, b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(pack_chunk, chunks))


def build_gltf_with_images(png, count):
    file = gltf_files.GltfBuilder()
    view = file.add_view(png)
    for _ in range(count):
        texture = file.add("textures", source=file.add("images", bufferView=view))
        file.add("nodes", mesh=file.add_mesh(material=file.add("materials", emissiveTexture={"index": texture})))
    return file


def load_oversized_file(directory):
    g3.load(create_oversized_file(directory / "a.stl"))


def load_oversized_file_object(directory):
    with create_oversized_file(directory / "a.stl").open("rb") as file:
        g3.load(file)


def load_oversized_buffer(directory):
    file = gltf_files.GltfBuilder()
    file.add("nodes", mesh=file.add_mesh())
    g3.load(file.to_gltf(create_oversized_file(directory / "a.bin").name), root=directory)


def load_oversized_compressed_section(directory):
    g3.load(m3g_files.pack_file(m3g_files.pack_section(bytes(1 << 20), True, size=2**32 - 1)))


def load_many_compressed_sections(directory):
    g3.load(m3g_files.pack_file(m3g_files.pack_section(b"", True, size=2**30) * 4))


def load_oversized_implicit_accessor(directory):
    file = gltf_files.GltfBuilder()
    file.add(
        "nodes", mesh=file.add_mesh({"POSITION": file.add("accessors", componentType=5126, count=10**8, type="VEC3")})
    )
    file.load()


def load_oversized_vertex_count(directory):
    g3.load(mesh_files.PLY.replace(b"vertex 5", b"vertex 2000000000"))


def load_oversized_image(directory):
    build_gltf_with_images(make_blank_png(limits.IMAGE_SIDE + 1), 1).load()


def create_oversized_image(directory):
    g3.Image2D(np.broadcast_to(np.uint8(0), (50_000, 50_000, 4)))


def load_many_images(directory):
    build_gltf_with_images(make_blank_png(limits.IMAGE_SIDE), 9).load()


def load_many_blank_images(directory):
    file = m3g_files.M3GFileBuilder()
    for _ in range(3):
        file.add_image(m3g_files.RGBA, limits.IMAGE_SIDE, limits.IMAGE_SIDE)
    g3.load(file.to_bytes())


def render_oversized_frame(directory):
    g3.render(g3.box(), size=(50_000, 50_000))


def load_many_gltf_nodes(directory):
    g3.load(GLTF_PREFIX + b'"nodes": [' + b"{}," * 8 * limits.FILE_NODES + b"{}]}")


def load_many_gltf_primitives(directory):
    g3.load(GLTF_PREFIX + b'"meshes": [{"primitives": [' + b'{"attributes": {}},' * 2 * limits.FILE_NODES + b"{}]}]}")


def load_many_materials(directory):
    g3.load(mesh_files.write_house(directory, mesh_files.OBJ, b"newmtl m\n" * 8 * limits.FILE_NODES))


def load_many_m3g_nodes(directory):
    group = m3g_files.pack_chunk(9, m3g_files.pack_node() + bytes(4))
    g3.load(m3g_files.pack_file(m3g_files.pack_section(group * 2 * limits.FILE_NODES)))


def load_many_obj_groups(directory):
    g3.load(b"v 0 0 0\n" + b"".join(b"g %d\n" % index for index in range(2 * limits.FILE_NODES)))


def load_many_stl_solids(directory):
    g3.load(b"solid\nendsolid\n" * 2 * limits.FILE_NODES, format="stl")


def load_many_shared_primitives(directory):
    file = gltf_files.GltfBuilder()
    mesh = file.add_mesh()
    file.json["meshes"][mesh]["primitives"] = [
        {**file.json["meshes"][mesh]["primitives"][0], "attributes": {"POSITION": file.add_accessor(gltf_files.SQUARE)}}
        for _ in range(1100)
    ]
    file.json["nodes"] = [{"mesh": mesh}] * 1000
    file.load()


def load_long_reference_chain(directory):
    for index in range(limits.FILE_DEPTH + 2):
        file = m3g_files.M3GFileBuilder()
        file.add_external_reference(f"{index + 1}.m3g")
        (directory / f"{index}.m3g").write_bytes(file.to_bytes())
    g3.load(directory / "0.m3g")


OPERATIONS_BY_MESSAGE = {
    "size in bytes is 2,147,483,649": [load_oversized_file, load_oversized_file_object, load_oversized_buffer],
    "inflated bytes is 4,294,967": [load_oversized_compressed_section],
    "inflated bytes is 2,147,483": [load_many_compressed_sections],
    "arrays that the file implies": [load_oversized_implicit_accessor],
    "vertex rows is 2,000,000,000": [load_oversized_vertex_count],
    "side is": [load_oversized_image, create_oversized_image, render_oversized_frame],
    "pixels in all images is 2,415,919,104": [load_many_images],
    "pixels in blank images is 805,306,368": [load_many_blank_images],
    "number of nodes is 8,388,609": [load_many_gltf_nodes],
    "number of primitives is 2,097,153": [load_many_gltf_primitives],
    "number of materials": [load_many_materials],
    "number of objects": [load_many_m3g_nodes],
    "number of groups": [load_many_obj_groups],
    "number of solids": [load_many_stl_solids],
    "primitives over all nodes": [load_many_shared_primitives],
    "depth of references": [load_long_reference_chain],
}
EXPECTED_MESSAGES = {
    operation: message for message, operations in OPERATIONS_BY_MESSAGE.items() for operation in operations
}


@pytest.mark.parametrize(
    "operation",
    [
        pytest.param(operation, marks=[pytest.mark.slow] * (operation is load_many_obj_groups))
        for operation in EXPECTED_MESSAGES
    ],
)
def test_exceeding_a_limit_raises_limit_error(call_with_memory_limit, tmp_path, operation):
    with pytest.raises(g3.LimitError, match=f"{EXPECTED_MESSAGES[operation]}.*past the limit"):
        call_with_memory_limit(operation, tmp_path)


def load_maximum_size_file(directory):
    with (directory / "a.stl").open("wb") as file:
        file.truncate(limits.FILE_BYTES)
    g3.load(directory / "a.stl")


def load_infinite_stream(directory):
    g3.load(mock.Mock(["read"], read=bytes))


OUT_OF_MEMORY_OPERATIONS = {
    "file": load_maximum_size_file,
    "stream": load_infinite_stream,
    "frame": lambda _: g3.render(g3.box(), size=(limits.FRAME_SIDE, limits.FRAME_SIDE)),
    "canvas": lambda _: g3.Canvas(limits.FRAME_SIDE, limits.FRAME_SIDE),
    "views": lambda _: g3.Renderer().render_views(g3.World(), [g3.Camera()] * 10_000),
    "instances": lambda _: g3.render(build_instanced_spheres(300_000, 48)),
    "expanded": lambda directory: g3.save(build_instanced_spheres(50_000, 48), directory / "a.stl"),
    "solid": lambda _: g3.sphere(segments=100_000),
    "strip": lambda _: g3.triangle_strips(10**10),
    "array": lambda _: g3.Geometry(np.broadcast_to(0.0, (10**9, 3))),
}


def render_after_out_of_memory(name, directory):
    with pytest.raises(g3.OutOfMemoryError, match="not enough memory to "):
        OUT_OF_MEMORY_OPERATIONS[name](directory)
    return g3.render(g3.box(), size=(64, 64), antialias=False).depth.any()


@pytest.mark.parametrize("name", OUT_OF_MEMORY_OPERATIONS)
def test_allocation_failure_raises_out_of_memory_error_and_is_recoverable(call_with_memory_limit, tmp_path, name):
    assert call_with_memory_limit(render_after_out_of_memory, name, tmp_path)


def test_deeply_nested_json_is_rejected(call_with_memory_limit):
    with pytest.raises(g3.FormatError, match=r"recursion|Stack overflow"):
        call_with_memory_limit(g3.load, GLTF_PREFIX + b'"nodes": [{"extras": ' + b"[" * 10**6 + b"]" * 10**6 + b"}]}")


def test_memory_error_in_texture_decoding_is_not_reported_as_corruption(tmp_path):
    model_path = mesh_files.write_house(tmp_path)
    with mock.patch("PIL.ImageFile.ImageFile.load", side_effect=MemoryError), pytest.raises(g3.OutOfMemoryError):
        g3.load(model_path)


def test_textures_over_the_pixel_limit_are_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FILE_PIXELS", 7)
    with pytest.warns(g3.Grove3DWarning, match=r"brick\.png: the number of pixels in all images is 8"):
        assert not list(g3.load(mesh_files.write_house(tmp_path)).find_all(g3.Image2D))


def build_exponential_links():
    """Return a world whose nested links expand to 2**30 boxes."""
    group = g3.SharedGroup(g3.Shape3D(g3.box()))
    for _ in range(30):
        group = g3.SharedGroup(g3.Link(group), g3.Link(group, translation=(1, 0, 0)))
    return g3.World(g3.Link(group))


def build_instanced_spheres(count=limits.FILE_NODES + 1, segments=144):
    """Return a world with `count` instances of a sphere: twenty billion triangles by default."""
    translations = np.random.default_rng(0).random((count, 3))
    return g3.World(g3.Shape3D(g3.sphere(segments=segments), instances=g3.Instances(translations)))


def run_operation(build_scene, operation):
    if operation in FORMATS:
        return gltf_files.save_to_bytes(build_scene(), operation)
    operations = {"render": g3.render, "svg": g3.render_svg, "census": g3.census}
    return operations[operation](build_scene())


@pytest.mark.parametrize(
    ("build_scene", "operation"),
    [(build_exponential_links, operation) for operation in ("render", "svg", "census", *FORMATS)]
    + [(build_instanced_spheres, operation) for operation in ("render", "svg", "m3g", "obj", "ply", "stl")],
)
def test_instances_that_expand_beyond_a_limit_are_rejected(call_with_memory_limit, build_scene, operation):
    with pytest.raises(g3.LimitError, match="past the limit"):
        call_with_memory_limit(run_operation, build_scene, operation)


@pytest.fixture(scope="module")
def deep_world():
    """A box under 10,000 nested groups, each translated by 2**-10 along x."""
    node = g3.Shape3D(g3.box(), g3.Appearance(color=(1, 0, 0)))
    for _ in range(10_000):
        node = g3.Group(node, translation=(2**-10, 0, 0))
    return g3.World(node)


def render_coverage(world):
    camera = g3.Camera.orthographic(4, translation=(10_000 * 2**-10, 0, 5))
    return g3.render(world, camera, size=(16, 16), antialias=False).depth > 0


@pytest.mark.parametrize("operation", ["original", "pickle", "deepcopy", "duplicate", "baked", *FORMATS])
def test_10_000_nested_groups_render_after_a_round_trip(deep_world, operation):
    operations = {
        "original": lambda: deep_world,
        "pickle": lambda: pickle.loads(pickle.dumps(deep_world)),
        "deepcopy": lambda: copy.deepcopy(deep_world),
        "duplicate": deep_world.duplicate,
        "baked": lambda: gltf_files.load_baked(deep_world),
    }
    world = (
        g3.load(io.BytesIO(gltf_files.save_to_bytes(deep_world, operation)), format=operation)
        if operation in FORMATS
        else operations[operation]()
    )
    assert (render_coverage(world) == np.pad(np.ones((4, 4), bool), 6)).all()
