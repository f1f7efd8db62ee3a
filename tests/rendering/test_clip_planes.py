"""Faces that lie on a clip plane, and the validation of a canvas's depth range."""

import numpy as np
import pytest
from support.images import make_canvas, make_pixel_camera, make_quad, render_nodes

import grove3d as g3

pytestmark = pytest.mark.all_backends


def make_clipped_floor(seed, extent, offset):
    """Return a randomly placed square, a clip plane `offset` below it, and a camera near its centre."""
    rng = np.random.default_rng(seed)
    corners = np.array([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)]) * extent
    floor = g3.Shape3D(g3.Geometry(corners, [(0, 1, 2), (0, 2, 3)]), g3.Appearance(color="red"))
    clip, camera = g3.ModelClip([(0, 0, 1, offset)]), g3.Camera(translation=(*rng.normal(size=2), 3))
    group = g3.Group(floor, clip, camera, translation=rng.normal(size=3) * 10, orientation=rng.normal(size=4))
    camera.look_at(group.translation)
    return group, clip, camera


@pytest.mark.parametrize("extent", [1, 300])
@pytest.mark.parametrize("seed", range(6))
def test_face_on_a_clip_plane_is_kept_and_one_beyond_it_is_not(seed, extent):
    group, clip, camera = make_clipped_floor(seed, extent, 0)
    coverage = render_nodes(group, camera=camera).depth > 0
    polygon_count = g3.VectorRenderer(32, 32).render(group, camera).svg.count("#f")
    clip.planes = []
    assert coverage.any() and np.array_equal(coverage, render_nodes(group, camera=camera).depth > 0)
    assert 0 < polygon_count == g3.VectorRenderer(32, 32).render(group, camera).svg.count("#f")

    group, _, camera = make_clipped_floor(seed, extent, 1e-4 * extent)
    assert not render_nodes(group, camera=camera).depth.any()
    assert "#f" not in g3.VectorRenderer(32, 32).render(group, camera).svg


@pytest.mark.parametrize("perspective", [True, False])
@pytest.mark.parametrize(("near", "far"), [(0.1, 3), (0.3, 7), (0.7, 1.1)])
def test_face_on_the_near_or_far_plane_is_kept(near, far, perspective):
    camera = g3.Camera(near=near, far=far) if perspective else g3.Camera.orthographic(2, near=near, far=far)
    for distance, expected in ((near, True), (far, True), (near * 0.9999, False), (far * 1.0001, False)):
        quad = make_quad(box=(-9, -9, 18, 18), distance=distance)
        assert ((render_nodes(quad, camera=camera).depth > 0) == expected).all()


def test_depth_range_is_validated_when_near_and_far_leave_nothing_to_draw():
    with pytest.raises(g3.InvalidValueError, match="depth_range"):
        make_canvas().draw(make_quad(), make_pixel_camera(near=1, far=1), depth_range=(0, 2))
