"""The camera and shading of examples/myjava3d.py, checked against the book's formulas and table."""

import re
import runpy
import sys

import numpy as np
import pytest
from support.book_camera import BOOK_SIZE, BOOK_TABLE, BOOK_TABLE_VIEW, make_book_camera, project_with_book_formula
from support.paths import REPOSITORY_ROOT


def test_camera_matches_book_table():
    projected = make_book_camera(*BOOK_TABLE_VIEW).project(list(BOOK_TABLE), BOOK_SIZE, corner_origin=True)
    np.testing.assert_array_equal(projected[:, :2].round(), list(BOOK_TABLE.values()))


@pytest.mark.parametrize("seed", range(5))
def test_camera_matches_book_formula_at_any_angle(seed):
    rng = np.random.default_rng(seed)
    view, points = (*rng.uniform(-400, 400, 2), 150, rng.normal((0, 0, 20)), 7), rng.uniform(-1, 1, (20, 3))
    camera, expected = make_book_camera(*view), project_with_book_formula(points, *view)
    np.testing.assert_allclose(camera.project(points, BOOK_SIZE, corner_origin=True), expected)
    np.testing.assert_allclose(camera.unproject(expected, BOOK_SIZE, corner_origin=True), points, atol=1e-9)


def draw_triangle(monkeypatch, directory, options):
    """Run the example on one triangle, centred on the origin and facing the camera. Return the SVG text."""
    monkeypatch.chdir(directory)
    (directory / "a.obj").write_text("v -1 0 0\nv 1 -1 0\nv 0 1 0\nf 1 2 3\n")
    monkeypatch.setattr(sys, "argv", f"myjava3d.py a.obj --frame 0 --view-angle 0 0 180 {options}".split())
    runpy.run_path(str(REPOSITORY_ROOT / "examples" / "myjava3d.py"), run_name="__main__")
    return (directory / "myjava3d.svg").read_text()


@pytest.mark.parametrize("degrees", [0, 30, 60, 120])
def test_face_intensity_is_phong(monkeypatch, tmp_path, degrees):
    cosine = max(np.cos(np.radians(degrees)), 0)  # the eye is on the normal, so this is both N.L and R.V
    expected = round(255 * (0.3 + 0.5 * cosine + 0.2 * cosine**5))
    assert "#" + f"{expected:02x}" * 3 in draw_triangle(monkeypatch, tmp_path, f"--light-angle {degrees} 0")


def test_screen_position_moves_the_model(monkeypatch, tmp_path):
    def get_first_vertex(options):
        path_data = re.search(r'<path[^>]* d="M([^"]*)"', draw_triangle(monkeypatch, tmp_path, options))[1]
        return np.array(re.findall(r"-?[\d.]+", path_data)[:2], float)

    shift = get_first_vertex("--screen-position 0.5 0.25 20") - get_first_vertex("")
    np.testing.assert_allclose(shift, np.array([0.5, -0.25]) * 20 * 180 / 20, atol=0.05)
