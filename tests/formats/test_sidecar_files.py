"""`save` and `convert` replace only the named file and the sidecar files that belong to it."""

import io
import shutil
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from support.mesh_files import MTL, OBJ, PIXELS, encode_png, write_house

import grove3d as g3
from grove3d.cli import grove3d
from grove3d.core import limits
from grove3d.formats.common.input_file import InputFile
from grove3d.formats.common.input_tracking import track_input_paths

EXTENSIONS = ["obj", "ply", "gltf"]


def make_boxes(*gray_levels):
    textures = (np.full((2, 2, 3), level, np.uint8) for level in gray_levels)
    material = g3.Material(diffuse=(1, 1, 1))
    return g3.World(*(g3.Shape3D(g3.box(), g3.Appearance(material=material, texture=pixels)) for pixels in textures))


def load_gray_level(path):
    return g3.load(path).find(g3.Image2D).pixels[0, 0, 0]


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def run_convert(*arguments):
    return CliRunner().invoke(grove3d, ["convert", *map(str, arguments)])


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize("name", ["a", "my model #1", "é"])
def test_saving_again_reuses_names_and_removes_stale_files(tmp_path, extension, name):
    for directory, scenes in (("once", [make_boxes(9)]), ("twice", [make_boxes(1, 2, 3), make_boxes(9)])):
        (tmp_path / directory).mkdir()
        for scene in scenes:
            g3.save(scene, tmp_path / directory / f"{name}.{extension}")
    assert read_directory(tmp_path / "twice") == read_directory(tmp_path / "once")


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize("keep_version", [shutil.copy, shutil.move])
def test_copied_or_renamed_model_keeps_its_sidecar_files(tmp_path, extension, keep_version):
    path, backup_path = tmp_path / f"a.{extension}", tmp_path / f"backup.{extension}"
    g3.save(make_boxes(1, 2), path)
    keep_version(path, backup_path)
    original_files = read_directory(tmp_path)
    original_files.pop(path.name, None)
    g3.save(make_boxes(8), path)
    names = read_directory(tmp_path).keys()
    g3.save(make_boxes(9), path)
    assert read_directory(tmp_path).keys() == names and original_files.items() <= read_directory(tmp_path).items()
    assert (load_gray_level(path), load_gray_level(backup_path)) == (9, 1)


def test_library_from_another_program_is_not_replaced(tmp_path):
    path = write_house(tmp_path)
    g3.save(g3.load(path), path)
    assert (tmp_path / "house.mtl").read_bytes() == MTL and b"mtllib house-2.mtl" in path.read_bytes()
    assert (tmp_path / "brick.png").exists()


@pytest.mark.parametrize("is_dangling", [False, True])
def test_sidecar_is_not_written_through_a_link(tmp_path, is_dangling):
    (directory := tmp_path / "output").mkdir()
    g3.save(make_boxes(1), directory / "a.obj")
    (directory / "a_obj_0.png").rename(target := tmp_path / "target.png")
    (directory / "a_obj_0.png").symlink_to(target)
    if is_dangling:
        target.unlink()
    g3.save(make_boxes(9), directory / "a.obj")
    assert load_gray_level(directory / "a.obj") == 9
    assert not target.exists() if is_dangling else np.asarray(Image.open(io.BytesIO(target.read_bytes()))).max() == 1


@pytest.mark.parametrize("extension", [*EXTENSIONS, "glb"])
def test_link_to_another_directory_is_replaced_and_its_target_is_unchanged(tmp_path, extension):
    link, target = tmp_path / "output" / f"a.{extension}", tmp_path / "library" / f"a.{extension}"
    for path, gray_level in ((link, 5), (target, 1)):
        path.parent.mkdir()
        g3.save(make_boxes(gray_level), path)
    link.unlink()
    unrelated_files, target_files = read_directory(link.parent), read_directory(target.parent)
    link.symlink_to(target)
    g3.save(make_boxes(9), link)
    assert not link.is_symlink() and load_gray_level(link) == 9
    assert read_directory(target.parent) == target_files
    assert unrelated_files.items() <= read_directory(link.parent).items()


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_link_within_the_directory_replaces_its_target_and_sidecar_files(tmp_path, extension):
    g3.save(make_boxes(1), target := tmp_path / f"a.{extension}")
    (link := tmp_path / f"latest.{extension}").symlink_to(target.name)
    names = read_directory(tmp_path).keys()
    g3.save(make_boxes(9), link)
    assert link.is_symlink() and load_gray_level(link) == load_gray_level(target) == 9
    assert read_directory(tmp_path).keys() == names


@pytest.mark.skipif(sys.platform != "linux", reason="file descriptors are symbolic links only on Linux")
def test_file_descriptor_link_is_followed(tmp_path):
    with open(path := tmp_path / "a.stl", "wb") as file:
        g3.save(g3.Shape3D(g3.Geometry(np.eye(3), triangles=[(0, 1, 2)])), f"/dev/fd/{file.fileno()}", format="stl")
    assert path.stat().st_size == 84 + 50


@pytest.mark.parametrize("extension", ["obj", "ply", "stl", "glb", "gltf", "m3g"])
def test_file_that_load_would_refuse_is_not_written(tmp_path, monkeypatch, extension):
    monkeypatch.setattr(limits, "FILE_BYTES", 2000)
    with pytest.raises(g3.LimitError, match=r"in bytes.* past the limit"):
        g3.save(g3.Shape3D(g3.sphere()), tmp_path / f"a.{extension}")
    assert not read_directory(tmp_path)


@pytest.mark.parametrize("extension", ["obj", "ply", "stl"])
def test_coordinates_that_load_would_refuse_are_not_written(tmp_path, extension):
    with pytest.raises(g3.LimitError, match="world coordinate"):
        g3.save(g3.Group(g3.Shape3D(g3.box(), scale=1e20), scale=1e20), tmp_path / f"a.{extension}")


@pytest.mark.parametrize("link_target", [None, "house.obj", "house.mtl", "brick.png"])
def test_convert_refuses_an_output_that_is_an_input(tmp_path, link_target):
    output_path = path = write_house(tmp_path)
    if link_target:
        (output_path := tmp_path / "link.ply").symlink_to(link_target)
    original_files = read_directory(tmp_path)
    result = run_convert(path, output_path)
    assert result.exit_code == 1 and "the output is the input" in result.stderr
    assert read_directory(tmp_path) == original_files


def test_convert_keeps_sidecar_files_that_its_input_uses_from_another_directory(tmp_path):
    g3.save(make_boxes(1), tmp_path / "a.obj")
    (tmp_path / "models").mkdir()
    (path := tmp_path / "models" / "b.obj").write_text((tmp_path / "a.obj").read_text().replace("a.mtl", "../a.mtl"))
    assert run_convert(path, tmp_path / "a.obj", "--root", tmp_path).exit_code == 0
    assert "mtllib a-2.mtl" in (tmp_path / "a.obj").read_text() and (tmp_path / "a_obj_0.png").exists()


def test_tracked_inputs_include_unused_textures(tmp_path):
    (tmp_path / "unused.png").write_bytes(encode_png())
    with track_input_paths() as input_paths:
        g3.load(write_house(tmp_path, OBJ, MTL + b"newmtl other\nmap_Kd UNUSED.png"))
    assert {path.name for path in input_paths.paths} == {"house.obj", "house.mtl", "brick.png", "unused.png"}


@pytest.mark.parametrize("axis", ["x", "y", "z", "-x", "-y", "-z"])
def test_convert_rotates_the_up_axis_to_y_and_scales(tmp_path, axis):
    up = np.eye(3)["xyz".index(axis[-1])] * (-1 if "-" in axis else 1)
    g3.save(g3.Shape3D(g3.box(), translation=100 * up), tmp_path / "a.stl")
    assert run_convert(tmp_path / "a.stl", tmp_path / "a.glb", "--up", axis, "--scale", 0.5).exit_code == 0
    bounds = g3.world_bounds(g3.load(tmp_path / "a.glb"))
    np.testing.assert_allclose([bounds.low, bounds.high], [(-0.25, 49.75, -0.25), (0.25, 50.25, 0.25)])


@pytest.mark.parametrize("scale", ["0", "-1", "nan", "inf"])
def test_convert_rejects_an_invalid_scale(tmp_path, scale):
    result = run_convert(write_house(tmp_path), tmp_path / "a.ply", "--scale", scale)
    assert result.exit_code == 2 and "above 0" in result.stderr


def test_existing_file_outside_root_is_not_replaced_by_one_of_the_same_name(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "brick.png").write_bytes(encode_png(255 - PIXELS))
    path = write_house(tmp_path / "model", mtl=MTL.replace(b"brick.png", b"../brick.png"))
    with pytest.warns(g3.Grove3DWarning, match="lies outside"):
        assert g3.load(path).find(g3.Image2D) is None
    np.testing.assert_array_equal(g3.load(path, root=tmp_path).find(g3.Image2D).pixels, 255 - PIXELS)


@pytest.mark.parametrize("reference", ["maps/brick.png", "..\\..\\maps\\brick.png", "{}/brick.png"])
def test_substitute_for_a_reference_is_named_in_a_warning(tmp_path, reference):
    (tmp_path / "model").mkdir()
    (tmp_path / "brick.png").write_bytes(encode_png(255 - PIXELS))
    reference = reference.format(tmp_path)
    path = write_house(tmp_path / "model", mtl=MTL.replace(b"brick.png", reference.encode()))
    with pytest.warns(g3.Grove3DWarning, match="'brick.png' is used instead"):
        np.testing.assert_array_equal(g3.load(path).find(g3.Image2D).pixels, PIXELS)
    with pytest.raises(g3.FormatError, match="may be a different one"):
        InputFile.from_file(path).open_reference(reference)


def test_two_absolute_paths_that_match_one_file_warn(tmp_path):
    input_file = InputFile.from_file(write_house(tmp_path))
    assert input_file.load_image("C:\\wall\\brick.png") and not input_file.warnings
    assert input_file.load_image("C:\\roof\\brick.png") and len(input_file.warnings) == 1


def test_names_that_differ_only_in_case_are_ambiguous(tmp_path):
    input_file = InputFile.from_file(write_house(tmp_path))
    if (tmp_path / "BRICK.png").exists():
        pytest.skip("requires a case-sensitive file system")
    (tmp_path / "BRICK.png").write_bytes(encode_png())
    with pytest.raises(g3.FormatError, match="ambiguous"):
        input_file.open_reference("Brick.png")


def test_library_named_after_a_long_vertex_list_is_not_replaced(tmp_path):
    g3.save(make_boxes(1), tmp_path / "a.obj")
    (tmp_path / "other.obj").write_bytes(b"v 0 0 0\r" * 150_000 + b"mtllib a.mtl\rf 1 2 3\r")
    files = read_directory(tmp_path)
    g3.save(make_boxes(2), tmp_path / "a.obj")
    assert all((tmp_path / name).read_bytes() == files[name] for name in ("a.mtl", "a_obj_0.png"))


def test_path_through_a_missing_directory_replaces_nothing(tmp_path):
    g3.save(make_boxes(1), tmp_path / "a.obj")
    files, detour = read_directory(tmp_path), tmp_path / "missing" / ".."
    with pytest.raises(FileNotFoundError):
        g3.save(make_boxes(2), detour / "a.obj")
    assert "is the input model" in run_convert(tmp_path / "a.obj", detour / "a.obj").output
    for name in ("a_obj_0.png", "a_obj_%d.png"):
        with pytest.raises(g3.InvalidValueError, match="is the input model"):
            g3.render_file(tmp_path / "a.obj", detour / name, size=(8, 8), turntable="%" in name)
    assert read_directory(tmp_path) == files
