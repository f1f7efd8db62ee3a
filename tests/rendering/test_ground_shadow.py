"""The ground shadow against the form factor of a sphere, and its independence of the other outputs."""

import numpy as np
import pytest
from support.images import CLEAR, make_renderer
from support.occlusion_scenes import make_ball, make_camera, render_occluded

import grove3d as g3

pytestmark = pytest.mark.all_backends
SIZE = 160, 160


def render_shadow(scene, camera=None, background=CLEAR, **options):
    options = {"ambient_occlusion": False, "ground_shadow": True} | options
    return render_occluded(scene, camera, SIZE, background=background, **options)


@pytest.mark.parametrize("ground_height", [None, -0.3])
def test_alpha_matches_ray_cast_occlusion(ground_height):
    camera = g3.Camera.orthographic(5, translation=(0, 8, 8)).look_at((0, ground_height or 0, 0))
    frame = render_shadow(make_ball(), camera, ground_height=ground_height)
    x = (np.arange(SIZE[0]) + 0.5) * 5 / SIZE[0] - 2.5
    offsets = np.column_stack([-x, np.full_like(x, 1 - (ground_height or 0)), np.zeros_like(x)])
    directions = np.random.default_rng(0).normal(size=(20_000, 3))
    directions = directions / np.linalg.norm(directions, axis=1, keepdims=True) + (0, 1, 0)  # cosine-weighted
    projections = offsets @ (directions / np.linalg.norm(directions, axis=1, keepdims=True)).T
    discriminants = projections**2 - (offsets**2).sum(axis=1, keepdims=True) + 1
    hit_distances = projections - np.sqrt(abs(discriminants))
    expected = ((discriminants > 0) & (projections > 0) & (hit_distances < 0.6 * 2)).mean(axis=1)
    row = SIZE[1] // 2
    error = abs(frame.color[row, :, 3] / 255 - expected)[frame.depth[row] == 0]
    assert expected[frame.depth[row] == 0].max() > 0.25
    assert error.max() < 0.08
    assert not frame.color[frame.depth == 0][:, :3].any()


def test_shadow_multiplies_a_photo():
    photo = g3.Image2D(np.full((4, 4, 3), (200, 120, 40), np.uint8))
    transparent, frame = render_shadow(make_ball()), render_shadow(make_ball(), background=photo)
    is_background = frame.depth == 0
    expected = (1 - transparent.color[is_background][:, 3:] / 255) * (200, 120, 40)
    assert transparent.color[is_background][:, 3].max() > 80
    np.testing.assert_allclose(frame.color[is_background][:, :3], expected, atol=1.5)


def test_depth_ids_and_the_model_are_unchanged():
    ball, outputs = make_ball(), ("color", "depth", "node_id")
    on, off = (
        make_renderer(SIZE, ground_shadow=is_on).render(ball, make_camera(), outputs=outputs) for is_on in (True, False)
    )
    np.testing.assert_array_equal(on.depth, off.depth)
    np.testing.assert_array_equal(on.node_id, off.node_id)
    np.testing.assert_array_equal(on.color[off.depth > 0], off.color[off.depth > 0])
    assert (on.color != off.color).any()


def test_up_axis():
    camera = g3.Camera.perspective(fovy=37, translation=(0, -9, 12)).look_at((0, 0, 0), up=(0, 0, 1))
    actual = render_shadow(make_ball(0).update(translation=(0, 0, 1)), camera, ground_up=(0, 0, 2))
    expected = render_shadow(make_ball())
    mask = (actual.depth == 0) & (expected.depth == 0)
    assert abs(actual.color[mask].astype(int) - expected.color[mask]).max() <= 6


@pytest.mark.bounds_checked
def test_shadow_follows_edits():
    ball = make_ball()
    scene = g3.World(ball)
    render_shadow(scene)
    for changes in ({"translation": (2, 1, 0)}, {"geometry": g3.box()}):
        ball.update(**changes)
        expected = render_shadow(g3.World(make_ball().update(translation=ball.translation, geometry=ball.geometry)))
        np.testing.assert_array_equal(render_shadow(scene).color, expected.color)


def test_no_shadow_from_below_or_without_shapes():
    from_below = render_shadow(make_ball(), make_camera((0, -9, 9)))
    assert not from_below.color[from_below.depth == 0].any()
    assert not render_shadow(g3.World()).color.any()
