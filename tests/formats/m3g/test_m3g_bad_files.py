"""An invalid M3G file raises one typed error that names the file, the location and the cause."""

import gzip
import io
import random
import warnings

import numpy as np
import pytest
from support import m3g_rules
from support.m3g_files import (
    IDENTIFIER,
    RGB,
    SQUARE,
    M3GFileBuilder,
    build_all_types_file,
    pack,
    pack_chunk,
    pack_file,
    pack_node,
    pack_object3d,
    pack_section,
)

import grove3d as g3

VALID_FILE = build_all_types_file().to_bytes()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (build_all_types_file().to_bytes(version=(2, 0)), r"version 2\.0 \(JSR 297\)"),
        (VALID_FILE.replace(b"JSR184", b"IM2M3G"), "Electronic Arts' private variant IM2M3G"),
        (gzip.compress(VALID_FILE.replace(b"JSR184", b"IM-M3G")), "gzip"),
        (VALID_FILE[:-40:-1] + VALID_FILE[39:-39] + VALID_FILE[38::-1], "Fishlabs"),
        (VALID_FILE.replace(b"\r\n", b"\n", 1), "text mode"),
        (VALID_FILE[:-1] + bytes([VALID_FILE[-1] ^ 1]), "section at byte 42: the checksum"),
        (VALID_FILE[:42], "truncated"),
        (IDENTIFIER, "truncated"),
        (pack_file(b""), "no objects"),
        (pack_file(pack_section(bytes(10**6), True, size=10)), "does not inflate to the 10 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_container_raises_format_error(data, cause):
    with pytest.raises(g3.FormatError, match=f"^<bytes>.*{cause}"):
        g3.load(data, format="m3g")


def add_square_mesh(builder, strips=None, **options):
    return builder.add_mesh(
        builder.add_vertex_buffer(builder.add_vertex_array(SQUARE)), [(strips or builder.add_strips(), 0)], **options
    )


INVALID_OBJECTS = {
    "unknown object type 23": lambda builder: builder.add_object(23, b""),
    "one header": lambda builder: builder.add_object(0, bytes(12)),
    r"object 2 \(Group\): children refers to object 2": lambda builder: builder.add_group(2),
    "class Node, not Material": lambda builder: builder.add_group(builder.add_material()),
    "class Node, not null": lambda builder: builder.add_group(0),
    "already has a parent": lambda builder: (builder.add_group(child := builder.add_group()), builder.add_group(child)),
    "it is a World": lambda builder: builder.add_group(builder.add_world()),
    "visible is 2": lambda builder: builder.add_group(visible=2),
    "trs is nan": lambda builder: builder.add_group(translation=(np.nan, 0, 0)),
    "axis must be non-zero": lambda builder: builder.add_group(translation=(0, 0, 0), rotation=(9, 0, 0, 0)),
    "last row": lambda builder: builder.add_group(matrix=np.ones(16)),
    "1 trailing bytes": lambda builder: builder.add_object(9, pack_node() + bytes(5)),
    "children needs 4,000,000,000 bytes": lambda builder: builder.add_object(9, pack_node() + pack("I", 4 * 10**9)),
    "same id": lambda builder: builder.add_group(parameters=[(1, b""), (1, b"")]),
    "layer is 64": lambda builder: builder.add_appearance(64),
    "shininess is 129": lambda builder: builder.add_material(shininess=129),
    "all zeros": lambda builder: builder.add_light(attenuation=(0, 0, 0)),
    "180 degrees": lambda builder: builder.add_camera(50, (180, 1, 1, 2)),
    "pixels has 1 bytes, expected 805,306,368": lambda builder: builder.add_image(RGB, 16384, 16384, [0]),
    "at least 3 indices": lambda builder: add_square_mesh(builder, builder.add_strips(0, [2])),
    "vertex 3,999,999,999": lambda builder: add_square_mesh(builder, builder.add_strips(0, [4 * 10**9])),
    "need 4 indices": lambda builder: add_square_mesh(builder, builder.add_strips([0, 1, 2], [4], 129)),
    "differ in length": lambda builder: builder.add_mesh(
        builder.add_vertex_buffer(builder.add_vertex_array(SQUARE), normals=builder.add_vertex_array(SQUARE[1:])),
        [(builder.add_strips(), 0)],
    ),
    "outside the skeleton": lambda builder: add_square_mesh(
        builder, skeleton=builder.add_group(), bones=[(builder.add_group(), 0, 1, 1)]
    ),
    "no animatable property DENSITY": lambda builder: builder.add_group(
        tracks=[builder.add_track("DENSITY", [1], [1])]
    ),
    "2 components, but SCALE expects 1 or 3": lambda builder: builder.add_group(
        tracks=[builder.add_track("SCALE", [1], [(1, 1)])]
    ),
    "keys needs": lambda builder: builder.add_object(
        19, pack_object3d() + pack("BBB5I", 176, 192, 0, 1, 0, 0, 60000, 2**32 - 1)
    ),
}


@pytest.mark.parametrize("cause", INVALID_OBJECTS)
def test_invalid_object_raises_format_error(cause):
    INVALID_OBJECTS[cause](builder := M3GFileBuilder())
    with pytest.raises(g3.FormatError, match=f"^<bytes>, (?=object ).*{cause}"):
        g3.load(builder.to_bytes())
    with pytest.raises((AssertionError, ValueError, IndexError)):  # the validator must reject it too
        m3g_rules.validate_file(builder.to_bytes())


def test_declared_size_is_checked_before_decompression():
    with pytest.raises(g3.LimitError, match="inflated bytes"):
        g3.load(pack_file(pack_section(b"abc", True, size=2**32 - 1)))


def test_errors_that_m3g_defers_to_rendering_are_warnings():
    builder = M3GFileBuilder()
    add_square_mesh(builder, builder.add_strips(0, [5]), tracks=[builder.add_track("ALPHA", [5, 2], [0, 1])])
    with pytest.warns(g3.Grove3DWarning) as caught:
        assert g3.census(g3.load(builder.to_bytes()).animate(1)).triangles == 2
    assert "indices beyond the vertex count" in str(caught[0].message) and "decrease" in str(caught[1].message)


@pytest.mark.parametrize(("uri", "cause"), [("a.m3g", "cycle"), ("b.m3g", "no such file"), ("../c.m3g", "outside")])
def test_unresolvable_reference_raises_format_error(tmp_path, uri, cause):
    (tmp_path / "in").mkdir()
    (tmp_path / "c.m3g").write_bytes(VALID_FILE)
    builder = M3GFileBuilder()
    builder.add_group(builder.add_external_reference(uri))
    (tmp_path / "in" / "a.m3g").write_bytes(builder.to_bytes())
    with pytest.raises(g3.FormatError, match=cause):
        g3.load(tmp_path / "in" / "a.m3g")


def test_every_truncation_raises_format_error():
    data = build_all_types_file().to_bytes(compress=True)
    for length in range(len(data)):
        with pytest.raises(g3.FormatError):
            g3.load(data[:length], format="m3g")


def build_mutated_file(seed):
    """Return a file with randomly mutated chunks and valid checksums, so that the mutations reach the
    object decoder.
    """
    rng, builder = random.Random(seed), build_all_types_file()
    for _ in range(rng.choice([1, 1, 2, 4])):
        body = bytearray(builder.chunks[chunk_index := rng.randrange(len(builder.chunks))])
        offset = rng.randrange(len(body))
        edge_values = [
            pack("f", rng.choice([0, -1, 1e38, -3e38, 1e-44])),
            pack("I", rng.randrange(len(builder.chunks) + 3)),
        ]
        patch = rng.choice([*edge_values, rng.randbytes(1), bytes([body[offset] ^ 1 << rng.randrange(8)]), b"\xff" * 4])
        builder.chunks[chunk_index] = bytes(body[:offset] + patch + body[offset + len(patch) :])[: len(body)]
    return builder.to_bytes()


def try_load_mutated_file(seed):
    """Return whether the mutated file loads. If it does, check that it can be animated and saved."""
    with warnings.catch_warnings(action="error"):
        warnings.simplefilter("ignore", g3.Grove3DWarning)
        try:
            world = g3.load(build_mutated_file(seed))
        except (g3.FormatError, g3.LimitError) as error:
            assert str(error).startswith("<bytes>")
            return False
        world.animate(0.4)
        if seed % 4 == 0:
            g3.save(world, file := io.BytesIO(), format="m3g")
            m3g_rules.validate_file(file.getvalue())
    return True


def test_mutated_file_loads_or_raises_typed_error():
    assert 50 < sum(map(try_load_mutated_file, range(500))) < 450


def test_padding_and_understated_size_keep_all_objects():
    two_sections = pack_section(pack_chunk(9, pack_node() + bytes(4))) * 2
    for data in (pack_file(two_sections) + bytes(40), pack_file(two_sections, overstate=-len(two_sections) - 9)):
        assert len(g3.load(data).children) == 2
