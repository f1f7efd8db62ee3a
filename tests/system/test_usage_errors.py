"""Common API misuse either works or raises a typed error that states what was expected."""

import math

import numpy as np
import pytest

import grove3d as g3


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: g3.Texture2D("wood.png"), "PIL.Image.open"),
        (lambda: g3.Group().translate((1, 2)), "offset: expected 3 numbers"),
        (lambda: g3.Group().rotate(30, "y"), "axis: expected 3 numbers"),
        (lambda: g3.quaternion((0, 1, 0), 30), "axis: expected 3 numbers"),
        (lambda: g3.quaternion(math.inf, (0, 1, 0)), "angle: expected finite"),
        (lambda: g3.Group().remove([g3.Group()]), "not a child"),
        (lambda: g3.Shape3D(g3.box(), g3.Material()), "expected Appearance, not Material"),
        (lambda: g3.Instances(np.eye(4)), r"\(N, 4, 4\) or \(N, 3\)"),
        (lambda: g3.world_bounds(g3.box()), "expected a node, not Geometry"),
        (lambda: g3.census("model.glb"), "expected a node, not str"),
        (lambda: g3.clips("model.glb"), "expected a scene, not str"),
        (lambda: g3.reset_pose(None), "expected a scene, not NoneType"),
        (lambda: g3.World().paths_to(None), "expected a node, not NoneType"),
        (lambda: g3.World().transform_to(None), "expected a node, not NoneType"),
        (lambda: g3.collisions(g3.World(), "ball"), "expected a node, not str"),
        (lambda: g3.PickPixel(g3.World(), 0, 0, (4, 4)), "expected a Camera, not World"),
        (lambda: g3.BoundingSphere().combined(g3.BoundingBox()), "expected another sphere, not BoundingBox"),
        (lambda: g3.BoundingBox().combined(g3.BoundingSphere()), "expected another box, not BoundingSphere"),
        (lambda: g3.render_svg("model.glb"), "g3.load reads files"),
    ],
)
def test_invalid_argument_error_states_what_was_expected(invalid_call, message):
    with pytest.raises(g3.InvalidValueError, match=message):
        invalid_call()


def test_save_accepts_a_bare_geometry(tmp_path):
    g3.save(g3.box(), tmp_path / "box.obj")
    assert g3.census(g3.load(tmp_path / "box.obj")).triangles == 12


def test_missing_directory_error_names_the_requested_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"box\.obj'$"):
        g3.save(g3.box(), tmp_path / "nowhere" / "box.obj")


def test_non_directory_and_symlink_loop_errors_name_the_requested_path(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "loop.stl").symlink_to("loop.stl")
    for name in ("file/box.stl", "loop.stl"):
        with pytest.raises(OSError) as raised:
            g3.save(g3.box(), tmp_path / name)
        assert raised.value.filename == str(tmp_path / name)


def test_image_too_large_for_its_format_error_names_the_file(tmp_path):
    with pytest.raises(g3.InvalidValueError, match=r"wide\.webp"):
        g3.render(g3.box(), size=(16384, 1)).save(tmp_path / "wide.webp")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("format", ["glb", "m3g"])
def test_saving_a_view_specific_group_without_cameras_warns(tmp_path, format):
    with pytest.warns(g3.Grove3DWarning, match="ViewSpecificGroup"):
        g3.save(g3.ViewSpecificGroup(g3.Shape3D(g3.box())), tmp_path / f"a.{format}")
