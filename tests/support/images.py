"""Helpers for tests that render images. GROVE3D_TEST_BACKEND selects the back end that they all use."""

import os

import numpy as np

import grove3d as g3

BACKEND = os.environ.get("GROVE3D_TEST_BACKEND", "cpu")
SIZE = (32, 32)
BLACK, WHITE, CLEAR = (0, 0, 0), (1, 1, 1), (0, 0, 0, 0)
RED, GREEN, BLUE = (1, 0, 0), (0, 1, 0), (0, 0, 1)


def make_renderer_options(**options):
    """Return keyword arguments for a Renderer, a Canvas or `g3.render`. Antialiasing is off by default."""
    return {"backend": BACKEND, "antialias": False, **options}


def make_renderer(size=SIZE, **options):
    return g3.Renderer(*size, **make_renderer_options(**options))


def make_canvas(size=SIZE, **options):
    return g3.Canvas(*size, **make_renderer_options(**options))


def make_pixel_camera(size=SIZE, **attributes):
    """Return an orthographic camera at z = 0 that maps the point (x, -y) to pixel position (x, y)."""
    return g3.Camera.orthographic(size[1], translation=(size[0] / 2, -size[1] / 2, 0), **attributes)


def render_nodes(*nodes, camera=None, size=SIZE, background=BLACK, outputs=("color", "depth"), **options):
    """Render `nodes` and return the frame. `camera` defaults to `make_pixel_camera(size)`."""
    root = nodes[0] if len(nodes) == 1 else g3.World(*nodes)
    return make_renderer(size, **options).render(
        root, camera or make_pixel_camera(size), background=background, outputs=outputs
    )


def make_rectangle(x=0, y=0, width=SIZE[0], height=SIZE[1], distance=1, **arrays):
    """Return a Geometry that covers the given pixels of the pixel camera, with UVs from 0 to 1.

    Its vertices run counter-clockwise from the bottom left.
    """
    corners = [(0, 0), (1, 0), (1, 1), (0, 1)]
    positions = [(x + u * width, -y - (1 - v) * height, -distance) for u, v in corners]
    return g3.Geometry(positions, [(0, 1, 2), (0, 2, 3)], **{"texcoords": corners, **arrays})


def make_quad(color=WHITE, box=(), distance=1, **appearance):
    """Return a shape that covers the pixels `box` (x, y, width, height), by default the whole frame."""
    return g3.Shape3D(make_rectangle(*box, distance=distance), g3.Appearance(color=color, **appearance))


def make_noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def extract_rgb(frame):
    return frame.color[..., :3].astype(int)


def compute_coverage(frame):
    """Return the mask of pixels that are not black."""
    return frame.color[..., :3].any(axis=2)


def compute_mask_bounds(mask):
    """Return the bounding box (x, y, width, height) of the true pixels of `mask`."""
    rows, columns = np.nonzero(mask)
    return int(columns.min()), int(rows.min()), int(np.ptp(columns)) + 1, int(np.ptp(rows)) + 1


def assert_colors_close(pixels, expected, tolerance=1):
    """Assert that the byte `pixels` are within `tolerance` of `expected`: colours from 0 to 1, clamped and
    broadcast.
    """
    expected = (np.clip(np.asarray(expected, float), 0, 1) * 255).round(9)
    pixels = np.asarray(pixels)[..., : expected.shape[-1]]
    np.testing.assert_allclose(pixels, np.broadcast_to(expected, pixels.shape), atol=tolerance, rtol=0)


def compare_images(actual, expected, threshold):
    """Return the mean RGB error in bytes, and the fraction of pixels with a channel error above `threshold`."""
    error = abs(actual[..., :3].astype(int) - expected[..., :3])
    return error.mean(), (error.max(axis=2) > threshold).mean()


def assert_gpu_matches_cpu(scene, camera, size=(96, 96), max_fraction=0.002, **options):
    actual, expected = (
        render_nodes(scene, camera=camera, size=size, backend=name, **options).color for name in ("gpu", "cpu")
    )
    assert actual[..., :3].std() > 10
    assert compare_images(actual, expected, 4)[1] <= max_fraction
