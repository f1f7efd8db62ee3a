"""Offline rendering replaces or deletes only the files that the caller named, or that it wrote itself."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.command_line import run_cli

import grove3d as g3

SIZE = (16, 16)
TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nf 1/1 2/1 3/1\n"


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def run_batch():
    """`render_batch` to out/, on one worker process that all tests share."""
    with ThreadPoolExecutor(1) as executor:
        yield lambda models, directory="out", **options: g3.render_batch(
            models, directory, **{"size": SIZE, "executor": executor} | options
        )


def write_duck(texture="duck.png", statement="map_Kd", directory=".", color="red"):
    """Write duck.obj, its material library and, unless `color` is None, its texture. Return the texture's path."""
    (texture_path := Path(directory, texture)).parent.mkdir(parents=True, exist_ok=True)
    if color:
        Image.new("RGB", (8, 8), color).save(texture_path, "BMP")
    Path(directory, "duck.mtl").write_text(f"newmtl skin\n{statement} {texture}\n")
    Path(directory, "duck.obj").write_text("mtllib duck.mtl\nusemtl skin\n" + TRIANGLE)
    return texture_path


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def read_image_size(path):
    with Image.open(path) as image:
        return image.size


def make_frames(count):
    return np.full((count, 8, 8, 3), 100, np.uint8)


@pytest.mark.parametrize(
    ("texture", "statement", "output"),
    [
        ("duck.png", "map_Kd", "duck.png"),
        ("duck.png", "map_Kd", "maps/../duck.png"),
        ("duck.gif", "map_Kd", "duck.gif"),
        ("duck.png", "disp", "duck.png"),
        ("duck.png", "newmtl unused\nmap_Kd", "duck.png"),
        ("../duck.png", "map_Kd", "../duck.png"),
        ("maps/skin01.png", "map_Kd", "maps/skin%02d.png"),
    ],
)
def test_output_that_is_a_texture_is_refused(monkeypatch, texture, statement, output):
    os.makedirs("model/maps")
    monkeypatch.chdir("model")
    texture_bytes = write_duck(texture, statement).read_bytes()
    files = read_files()
    result = run_cli("render", "duck.obj", "-o", output, "--size", "16")
    assert result.exit_code == 1 and "a file that it references" in result.stderr
    assert read_files() == files and Path(texture).read_bytes() == texture_bytes


@pytest.mark.parametrize("make_link", [os.symlink, os.link])
def test_output_that_links_to_the_model_is_refused(make_link):
    write_duck()
    make_link("duck.obj", "a.png")
    with pytest.raises(g3.InvalidValueError, match="the input model"):
        g3.render_file("duck.obj", "a.png", size=SIZE)


def test_output_never_takes_the_name_of_a_missing_texture(run_batch):
    write_duck(color=None)
    with pytest.raises(g3.InvalidValueError, match="references"), pytest.warns(g3.Grove3DWarning):
        g3.render_file("duck.obj", "duck.png", size=SIZE)
    assert [run_batch("duck.obj", ".")[0].output.name for _ in range(2)] == ["duck.obj.png"] * 2
    assert not os.path.exists("duck.png")


@pytest.mark.parametrize("is_resumed", [False, True])
def test_sheet_that_is_a_texture_is_refused(run_batch, is_resumed):
    texture_bytes = write_duck().read_bytes()
    if is_resumed:
        run_batch("duck.obj")
    with pytest.raises(g3.InvalidValueError, match="references"):
        run_batch("duck.obj", sheet="duck.png")
    assert Path("duck.png").read_bytes() == texture_bytes


@pytest.mark.parametrize("extension", ["png", "jpg", "bmp", "gif", "tga", "tif", "webp"])
def test_shorter_sequence_removes_earlier_frames(extension):
    for frame_count in (5, 2):
        g3.save_video(make_frames(frame_count), f"%02d.{extension}")
    assert sorted(os.listdir()) == [f"00.{extension}", f"01.{extension}"]
    with Image.open(f"01.{extension}") as image:
        assert abs(np.array(image.convert("RGB"), int) - 100).max() <= 1


def test_sequence_keeps_files_that_it_did_not_write():
    g3.save_video(make_frames(4), "%d.png")
    Path("7.png").write_bytes(Path("3.png").read_bytes())
    Image.open("2.png").rotate(30).save("2.png")
    with pytest.warns(g3.Grove3DWarning, match="2 other file.*2.png"):
        g3.save_video(make_frames(1), "%d.png")
    assert sorted(os.listdir()) == ["0.png", "2.png", "7.png"]


def test_sequence_does_not_write_through_a_link():
    os.mkdir("out")
    Path("notes.txt").write_text("notes")
    os.symlink("../notes.txt", "out/0.png")
    os.symlink("../missing.txt", "out/1.png")
    g3.save_video(make_frames(2), "out/%d.png")
    assert Path("notes.txt").read_text() == "notes" and sorted(os.listdir()) == ["notes.txt", "out"]
    assert read_image_size("out/0.png") == (8, 8)


def test_batch_does_not_write_through_a_link(run_batch):
    write_duck(directory="in")
    write_duck(directory="in/deep")
    run_batch("in/duck.obj")
    os.mkdir("elsewhere")
    os.symlink("../elsewhere", "out/deep")
    for name in ("duck.png", ".grove3d-batch.jsonl"):
        os.replace(f"out/{name}", f"elsewhere/{name}")
        os.symlink(f"../elsewhere/{name}", f"out/{name}")
    contents = {path: path.read_bytes() for path in Path("elsewhere").iterdir()}
    shallow, deep = run_batch("in", size=(20, 20))
    assert {path: path.read_bytes() for path in Path("elsewhere").iterdir()} == contents
    assert read_image_size(shallow.output) == (20, 20) and "out of the output directory" in deep.error


def test_batch_keeps_an_output_that_was_edited(run_batch):
    write_duck()
    (first,) = run_batch("duck.obj")
    first.output.write_bytes(edited := first.output.read_bytes()[::-1])
    (second,) = run_batch("duck.obj")
    assert first.output.read_bytes() == edited and not second.skipped and read_image_size(second.output) == SIZE
    assert run_batch("duck.obj") == [second._replace(skipped=True)]


def test_failed_model_leaves_no_stale_output(run_batch):
    write_duck()
    run_batch("duck.obj")
    Path("duck.obj").write_text("v 0 0 0\nf 1 2 3")
    assert run_batch("duck.obj")[0].error and os.listdir("out") == [".grove3d-batch.jsonl"]
    Path("out/duck.png").write_text("notes")
    assert run_batch("duck.obj")[0].error and Path("out/duck.png").read_text() == "notes"


def test_output_on_another_disk_is_not_recorded(run_batch):
    class SeparateDiskExecutor(ThreadPoolExecutor):
        def submit(self, run, function, task):
            return super().submit(run, function, task._replace(output_path=Path("disk/a.png").absolute()))

    write_duck()
    run_batch("duck.obj")
    with SeparateDiskExecutor(1) as executor:
        assert "share this file system" in run_batch("duck.obj", size=(32, 32), executor=executor)[0].error
    (outcome,) = run_batch("duck.obj", size=(32, 32))
    assert not outcome.skipped and read_image_size(outcome.output) == (32, 32)


def test_texture_edit_that_preserves_size_and_mtime_is_detected(run_batch):
    status = write_duck().stat()
    run_batch("duck.obj")
    Image.new("RGB", (8, 8), "blue").save("duck.png", "BMP")
    os.utime("duck.png", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert os.path.getsize("duck.png") == status.st_size and not run_batch("duck.obj")[0].skipped


def test_skipped_model_repeats_its_warnings(run_batch):
    write_duck("skin.png", directory="a", color=None)
    (first,) = run_batch("a/duck.obj", "a/out")
    os.rename("a", "b")
    (second,) = run_batch("b/duck.obj", "b/out")
    assert second.skipped and "skin.png" in first.warnings[0]
    assert second.warnings == tuple(message.replace("a/duck", "b/duck") for message in first.warnings)


def test_unsupported_models_are_reported(run_batch):
    write_duck(directory="in")
    for name in ("duck.FBX", "scan.ply.gz", "notes.txt"):
        Path("in", name).write_text("data")
    errors = {outcome.model.name: outcome.error for outcome in run_batch("in", sheet="all.png")}
    assert errors.pop("duck.obj") is None and os.path.isfile("out/duck.png")
    assert list(errors) == ["duck.FBX", "scan.ply.gz"] and all("not supported" in error for error in errors.values())


def test_references_resolve_inside_the_batch_directory(run_batch):
    os.makedirs("in/chair/models")
    write_duck("../images/skin.png", directory="in/chair/models")
    assert "outside" in run_batch("in/chair/models")[0].warnings[0]
    (outcome,) = run_batch("in")
    pixels = np.array(Image.open(outcome.output), int)
    assert not outcome.skipped and not outcome.warnings and (pixels[..., 0] - pixels[..., 1] > 100).any()


def test_manifest_without_checksums_keeps_output_names(run_batch):
    write_duck()
    os.mkdir("out")
    Path("out/duck-1.png").write_bytes(b"old")
    entry = {"model": "../duck.obj", "output": "duck-1.png", "made_from": "1 2 ab", "size": 3, "references": []}
    Path("out/.grove3d-batch.jsonl").write_text(json.dumps(entry) + "\n")
    (outcome,) = run_batch("duck.obj")
    assert outcome.output.name == "duck-1.png" and not outcome.skipped and read_image_size(outcome.output) == SIZE


@pytest.mark.parametrize("arguments", ["a.pdf", "a.EPS", "a.ps", "%d.pdf", "out --format pdf", "out --sheet a.pdf"])
def test_vector_extension_is_refused_for_a_raster(arguments):
    write_duck()
    files = read_files()
    result = run_cli("render", "duck.obj", "-o", *arguments.split())
    assert result.exit_code == 1 and "use .svg" in result.stderr and read_files() == files
