"""Hi-Z occlusion culling and meshlet back-face culling do not change the image."""

import numpy as np
import pytest
from support.images import GREEN, RED, assert_colors_close, make_quad, render_nodes

import grove3d as g3

pytestmark = [pytest.mark.all_backends, pytest.mark.bounds_checked]


def make_height_field(rng, resolution=60):
    """Return the positions and triangles of a sinusoidal height field with several thousand triangles."""
    x, y = np.meshgrid(*[np.linspace(-1, 1, resolution)] * 2)
    x_frequency, y_frequency = rng.uniform(1, 5, 2)
    positions = np.dstack([x, y, 0.3 * np.sin(x_frequency * x) * np.cos(y_frequency * y)]).reshape(-1, 3)
    index = np.arange(resolution * resolution).reshape(resolution, resolution)
    a, b, c, d = index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]
    return positions, np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)


@pytest.mark.parametrize("seed", range(12))
def test_meshlet_backface_culling_matches_per_triangle_culling(seed):
    rng = np.random.default_rng(seed)
    (positions, triangles), unit = make_height_field(rng), (1, 1e-9, 1e9)[seed % 3]
    appearance = g3.Appearance(cull=("back", "front")[seed % 2], winding=rng.choice(["ccw", "cw"]))
    matrix = np.eye(4)
    matrix[:3, :3] = rng.normal(size=(3, 3)) / unit  # shears, and mirrors half of the time
    single_mesh, split_meshes = (
        g3.Group(*(g3.Shape3D(g3.Geometry(positions * unit, part), appearance) for part in parts), matrix=matrix)
        for parts in ([triangles], np.array_split(triangles, 30))
    )
    camera = g3.Camera.orthographic(4, translation=(0, 0, 9)) if seed % 4 == 3 else g3.Camera(translation=(0, 0, 1.5))
    actual, expected = (render_nodes(node, camera=camera, size=(96, 96)).depth for node in (single_mesh, split_meshes))
    np.testing.assert_allclose(actual, expected, rtol=1e-4)  # meshlets near the camera are set up in float64
    appearance.cull = "none"
    assert render_nodes(single_mesh, camera=camera, size=(96, 96)).depth.any()


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_occlusion_culling_preserves_nearest_depth(seed, antialias):
    rng = np.random.default_rng(seed)
    shapes = [
        g3.Shape3D((g3.box, g3.sphere)[index % 2](), translation=rng.uniform(-2, 2, 3), scale=rng.uniform(0.1, 1.5, 3))
        for index in range(40)
    ]
    options = {"camera": g3.Camera(translation=(0, 0, 5)), "size": (150, 70), "antialias": antialias}
    individual_depths = np.array([render_nodes(shape, **options).depth for shape in shapes])
    nearest = np.where(individual_depths > 0, individual_depths, np.inf).min(axis=0)
    np.testing.assert_array_equal(
        render_nodes(*shapes, **options).depth, np.where(individual_depths.any(axis=0), nearest, 0)
    )


def test_hiz_updates_when_a_farther_depth_is_written():
    far_quad = make_quad(RED, distance=9, depth_test="always")
    frame = render_nodes(g3.OrderedGroup(make_quad(distance=1), far_quad, make_quad(GREEN, distance=5)))
    assert_colors_close(frame.color, GREEN)
