"""Behaviour common to all formats: inputs, references, limits, text variants and corrupt files."""

import codecs
import io
import json
import re
import struct
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.mesh_files import (
    MTL,
    OBJ,
    PIXELS,
    PLY,
    STL,
    compute_area_vectors,
    encode_png,
    encode_sgi,
    gather_vertex_values,
    make_binary_ply,
    make_binary_stl,
    summarize_scene,
    write_house,
)

import grove3d as g3
from grove3d.core import limits
from grove3d.formats.common.images import decode_image
from grove3d.formats.common.input_file import InputFile

ASSIMP = Path("/usr/share/assimp/models")


def test_paths_bytes_and_file_objects_give_the_same_scene(tmp_path):
    path = write_house(tmp_path)
    expected = summarize_scene(g3.load(str(path)))
    with path.open("rb") as file:
        assert summarize_scene(g3.load(file)) == expected
    assert (
        summarize_scene(g3.load(OBJ, root=tmp_path))
        == summarize_scene(g3.load(io.BytesIO(OBJ), root=tmp_path))
        == expected
    )


def test_stream_name_does_not_set_base_directory(tmp_path):
    upload = io.BytesIO(OBJ)
    upload.name = str(write_house(tmp_path))
    with pytest.warns(g3.Grove3DWarning, match="has no directory"):
        assert g3.load(upload).children[0].appearance.texture is None


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: g3.load(b""), g3.FormatError, "empty"),
        (lambda: g3.load(encode_png()), g3.FormatError, "not a model"),
        (lambda: g3.load(3), g3.InvalidValueError, "expected a path"),
        (lambda: g3.load(io.StringIO("v 1 2 3")), g3.InvalidValueError, "binary mode"),
        (lambda: g3.load(STL, format="fbx"), g3.InvalidValueError, "no format 'fbx'"),
        (lambda: g3.load(STL, resize=True), g3.InvalidValueError, "no option 'resize'"),
        (lambda: g3.load(STL, crease_angle=-1), g3.InvalidValueError, "crease_angle"),
        (lambda: g3.save(g3.World(), "a.fbx"), g3.InvalidValueError, "names no format"),
        (lambda: g3.save(g3.World(), io.StringIO(), format="obj"), g3.InvalidValueError, "binary mode"),
        (lambda: g3.save(g3.World(), None, format="obj"), g3.InvalidValueError, "expected a path"),
    ],
)
def test_invalid_arguments_raise(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.fixture
def model_tree(tmp_path):
    (tmp_path / "model" / "Maps").mkdir(parents=True)
    (tmp_path / "model" / "Maps" / "Cafe\u0301 1.PNG").write_bytes(b"inside")
    (tmp_path / "model" / "a.obj").write_bytes(b"#")
    (tmp_path / "shared.png").write_bytes(b"outside")
    return tmp_path


@pytest.mark.parametrize(
    "reference",
    [
        "maps/caf\xe9 1.png",
        ".\\MAPS\\CAF\xc9 1.png",
        "C:\\Users\\me\\Maps\\caf\xe9 1.png",
        "/home/me/maps/caf\xe9 1.png",
    ],
)
def test_references_ignore_case_normalization_and_separators(model_tree, reference):
    assert InputFile.from_file(model_tree / "model" / "a.obj").open_reference(reference).data == b"inside"


@pytest.mark.parametrize(
    "reference", ["../shared.png", "Maps/../../shared.png", "{}/shared.png", "link.png", "up/shared.png"]
)
def test_references_outside_model_directory_require_root(model_tree, reference):
    (model_tree / "model" / "link.png").symlink_to(model_tree / "shared.png")
    (model_tree / "model" / "up").symlink_to(model_tree)
    with pytest.raises(g3.FormatError, match="lies outside"):
        InputFile.from_file(model_tree / "model" / "a.obj").open_reference(reference.format(model_tree))
    assert (
        InputFile.from_file(model_tree / "model" / "a.obj", model_tree)
        .open_reference(reference.format(model_tree))
        .data
        == b"outside"
    )


@pytest.mark.parametrize(
    ("reference", "cause"),
    [("scheme://shared.png", "URL"), ("a.obj", "cycle"), ("Maps", "no such file"), ("a\0", "not a file name")],
)
def test_unusable_references(model_tree, reference, cause):
    with pytest.raises(g3.FormatError, match=cause):
        InputFile.from_file(model_tree / "model" / "a.obj").open_reference(reference)


def test_sizes_are_checked_before_anything_is_decoded(monkeypatch, tmp_path):
    header = b"IHDR" + struct.pack(">II", 20_000, 2) + encode_png()[24:29]
    with pytest.raises(g3.LimitError, match="longer side"):
        decode_image(encode_png()[:12] + header + struct.pack(">I", zlib.crc32(header)) + encode_png()[33:], "wide.png")
    with pytest.raises(g3.LimitError, match="the number of vertex rows"):
        g3.load(PLY.replace(b"vertex 5", b"vertex 99999999999999999999"))
    monkeypatch.setattr(limits, "FILE_BYTES", 100)
    with pytest.raises(g3.LimitError, match=r"house\.obj"):
        g3.load(write_house(tmp_path))


@pytest.mark.parametrize("format", ["PNG", "WEBP", "BMP", "GIF", "PPM", "TIFF", "DDS", "TGA", "SGI"])
def test_image_formats(format):
    file = io.BytesIO()
    Image.fromarray(PIXELS).save(file, format, lossless=True)
    np.testing.assert_array_equal(decode_image(file.getvalue(), "a"), PIXELS)
    with pytest.raises(g3.FormatError):
        decode_image(file.getvalue()[:30], "a")


def test_pillow_pixel_limit_does_not_apply(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2)
    np.testing.assert_array_equal(decode_image(encode_png(), "a"), PIXELS)


def insert_comment(data, comment):
    first, rest = data.split(b"\n", 1)
    return b"\n".join([first, (b"comment " if first == b"ply" else b"# ") + comment, rest])


VARIANTS = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "utf-16": lambda data: data.decode().encode("utf-16"),
    "tabs": lambda data: data.replace(b" ", b"\t"),
    "padded": lambda data: data.replace(b"\n", b"  \n\n "),
    "no final newline": bytes.rstrip,
    "upper case": bytes.upper,
    "latin-1 comment": lambda data: insert_comment(data, "\xe9t\xe9 \x85 v 1".encode("latin-1")),
    "shift-jis comment": lambda data: insert_comment(data, "\u8868".encode("shift-jis")),
    "decimal commas": lambda data: re.sub(rb"(\d)\.(\d)", rb"\1,\2", data),
    "non-latin names": lambda data: re.sub(rb"paint|wedge|wall", "\u5c4b\u6839 \xe9".encode(), data),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_text_variants_load_identically(tmp_path, variant):
    transform = VARIANTS[variant]
    expected = summarize_scene(g3.load(write_house(tmp_path)))
    assert (
        summarize_scene(g3.load(write_house(tmp_path, transform(OBJ), transform(MTL)).rename(tmp_path / "\u5bb6.OBJ")))
        == expected
    )
    for name, data in (("\xc9.STL", STL), ("\xc9.PLY", PLY)):
        (tmp_path / name).write_bytes(transform(data))
        assert summarize_scene(g3.load(tmp_path / name)) == summarize_scene(g3.load(data))


@pytest.mark.parametrize("variant", sorted(VARIANTS.keys() - {"utf-16", "non-latin names"}))
def test_text_variants_are_detected_from_content(tmp_path, variant):
    write_house(tmp_path)
    for data in (OBJ, STL, PLY):
        assert summarize_scene(g3.load(VARIANTS[variant](data), root=tmp_path)) == summarize_scene(
            g3.load(data, root=tmp_path)
        )


def test_sidecar_files_with_non_ascii_names(tmp_path):
    expected, library, image_name = summarize_scene(g3.load(write_house(tmp_path))), "Дом é.MTL", "砖 墙.PNG"
    (tmp_path / "brick.png").rename(tmp_path / image_name)
    (tmp_path / library).write_bytes(MTL.replace(b"brick.png", image_name.encode()))
    world = g3.load(OBJ.replace(b"house.mtl", library.encode()).replace(b"wall", "Größe".encode()), root=tmp_path)
    assert summarize_scene(world) == expected and world.children[0].name == "Größe"


def test_names_in_another_encoding(tmp_path, monkeypatch):
    expected = summarize_scene(g3.load(write_house(tmp_path)))
    obj, mtl = (data.replace(b"paint", b"peint\xe9") for data in (OBJ, MTL))
    assert summarize_scene(g3.load(write_house(tmp_path, obj, mtl))) == expected
    monkeypatch.setattr("os.fsdecode", lambda name: name.decode("utf-8", "surrogatepass"))  # as on Windows
    with pytest.warns(g3.Grove3DWarning, match="cannot read 'brique"):
        g3.load(write_house(tmp_path, OBJ, MTL.replace(b"brick.png", b"brique\xe9.png")))


@pytest.mark.filterwarnings("ignore::grove3d.Grove3DWarning")
@pytest.mark.skipif(not ASSIMP.is_dir(), reason="Debian's assimp-testmodels is not installed")
def test_assimp_test_models_load():
    paths = [path for path in ASSIMP.rglob("*") if path.suffix.lower() in (".obj", ".stl", ".ply")]
    paths = [path for path in paths if not {"invalid", "fuzzer_data"} & set(path.parts)]
    errors = {}
    for path in paths:
        try:
            assert any(g3.census(g3.load(path))), path
        except g3.FormatError as error:
            errors[path.name] = str(error)
    assert len(paths) > 30 and errors.keys() == {"number_formats.obj", "pond.0.ply"}
    assert "'3.1+e2' is not a number" in errors["number_formats.obj"]
    assert "runs out" in errors["pond.0.ply"]  # newline conversion truncated its body


SAMPLES = {
    "house.obj": OBJ,
    "house.mtl": MTL,
    "brick.png": encode_sgi(PIXELS, True),
    "text.stl": STL,
    "binary.stl": make_binary_stl(attribute_words=(0x8001, 2)),
    "text.ply": PLY,
    "binary.ply": make_binary_ply(),
}
MUTATION_TOKENS = [
    b"-1",
    b"0",
    b"1e999",
    b"1e29",
    b"nan",
    b"4294967296",
    b"/",
    b"//",
    b"\\\n",
    b"\n",
    b" ",
    b"#",
    b"\0",
    b"\xff" * 4,
]


def mutate_bytes(data, rng):
    for _ in range(rng.integers(1, 4)):
        offset, other_offset = rng.integers(len(data) + 1, size=2)
        tokens = re.split(rb"(\s)", data)
        tokens[rng.integers(len(tokens))] = (tokens + MUTATION_TOKENS * 9)[
            rng.integers(len(tokens) + 9 * len(MUTATION_TOKENS))
        ]
        lines = data.splitlines(True) or [b""]
        lines[rng.integers(len(lines))] = lines[rng.integers(len(lines))]
        data = [
            data[:offset],
            data[:offset] + rng.bytes(1) + data[offset + 1 :],
            data[:offset] + data[offset + rng.integers(9) :],
            data[:offset] + data[other_offset : other_offset + 30] + data[offset:],
            data[:offset] + MUTATION_TOKENS[rng.integers(len(MUTATION_TOKENS))] + data[offset:],
            b"".join(tokens),
            b"".join(lines),
        ][rng.integers(7)]
    return data


@pytest.mark.parametrize("name", SAMPLES)
def test_corrupt_file_loads_or_raises_typed_error(tmp_path, name, round_count=250):
    rng, obj_path = np.random.default_rng(list(name.encode())), write_house(tmp_path)
    model = tmp_path / name if name.endswith(("stl", "ply")) else obj_path
    for _ in range(round_count):
        (tmp_path / name).write_bytes(mutate_bytes(SAMPLES[name], rng))
        try:
            with warnings.catch_warnings(action="ignore", category=g3.Grove3DWarning):
                world = g3.load(model)
        except (g3.FormatError, g3.LimitError) as error:
            assert name == model.name and str(error).startswith(str(model)) and "\n" not in str(error)
        else:
            assert min(g3.census(world)) >= 0  # census validates every vertex index


@pytest.mark.filterwarnings("ignore:.*there is no such file")
@pytest.mark.parametrize("manifest_name", ["obj/sources.json", "mesh/census.json"])
def test_corpus(corpus, manifest_name):
    entries = json.loads((corpus / manifest_name).read_text())
    models = {name: entry for name, entry in entries.items() if name.lower().endswith((".obj", ".stl", ".ply"))}
    assert models
    for name, entry in models.items():
        world = g3.load((corpus / manifest_name).parent / name)
        counts, box = g3.census(world), g3.world_bounds(world).corners
        assert counts.triangles == (268_686 if name == "ply/igea.ply" else entry["triangles"]), name
        if "shapes" in entry:
            assert counts.shapes == entry["shapes"], name
            np.testing.assert_allclose([box.min(axis=0), box.max(axis=0)], entry["bounds"], atol=1e-5)
        if "concave" in name:
            assert np.linalg.norm(compute_area_vectors(gather_vertex_values(world)), axis=1).sum() == pytest.approx(
                0.2455, abs=1e-5
            )
