"""Scenes for occlusion tests: shapes whose colour is their visibility of a uniform ambient light."""

import numpy as np

import grove3d as g3
from support.images import make_renderer


def make_ambient_appearance(**attributes):
    material = g3.Material(ambient=(1, 1, 1), diffuse=(0, 0, 0), specular=(0, 0, 0))
    return g3.Appearance(**{"material": material} | attributes)


def make_square(center, first_axis, second_axis, **appearance):
    """Return a single-sided square with the given half axes, which faces along their cross product."""
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    positions = center + corners @ np.array([first_axis, second_axis], float)
    geometry = g3.Geometry(positions, [(0, 1, 2), (0, 2, 3)], texcoords=(corners + 1) / 2)
    return g3.Shape3D(geometry, make_ambient_appearance(**appearance))


def make_floor(**appearance):
    return make_square((0, 0, 0), (100, 0, 0), (0, 0, -100), **appearance)


def make_ball(height=1, **appearance):
    """Return a unit sphere centred at `height` above the origin."""
    return g3.Shape3D(g3.sphere(1), make_ambient_appearance(**appearance), translation=(0, height, 0))


def compute_sphere_occlusion(positions, height=1):
    """Return the form factor of `make_ball(height)` from `positions` on the floor."""
    return height / (height**2 + positions[..., 0] ** 2 + positions[..., 2] ** 2) ** 1.5


def make_camera(position=(0, 12, 9), parallel=False, scale=1):
    position = np.multiply(position, scale)
    camera = g3.Camera.orthographic(10 * scale) if parallel else g3.Camera.perspective(fovy=37)
    return camera.update(translation=position).look_at((0, 0, 0))


def render_occluded(scene, camera=None, size=(320, 320), lights=None, background=(1, 1, 1), **options):
    renderer = make_renderer(size, **{"ambient_occlusion": True} | options)
    return renderer.render(
        scene,
        camera or make_camera(),
        outputs=("color", "depth", "position"),
        background=background,
        lights=lights or [g3.AmbientLight()],
    )


def extract_occlusion(frame):
    return 1 - frame.color[..., 0] / 255
