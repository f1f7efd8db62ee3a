"""A square occluder above a ground plane, whose shadow is known analytically, and helpers that measure shadows."""

import numpy as np

import grove3d as g3
from grove3d.rendering.lighting import shadow_maps
from support.images import extract_rgb, make_renderer, render_nodes

SIZE = (128, 128)


def make_top_camera(scale=1, center=(0, 0, 0)):
    """Return a top-down camera that covers x and y from -2 to 2, at 32 pixels per unit."""
    return g3.Camera.orthographic(4 * scale, translation=np.add(center, (0, 0, 9 * scale)))


def compute_ground_points():
    x = (np.arange(128) + 0.5) / 32 - 2
    return np.meshgrid(x, -x)


def make_occluder(**appearance):
    """Return a unit square at height 1. It faces down, so the camera culls it."""
    return g3.Shape3D(g3.plane(), g3.Appearance(**appearance), translation=(0, 0, 1), orientation=(1, 0, 0, 0))


def make_light(kind, **options):
    if kind == "spot":
        return g3.SpotLight(position=(-1, 0.5, 3), direction=(0.3, -0.1, -1), angle=65, shadows=True, **options)
    if kind == "point":
        return g3.PointLight(position=(-1, 0.5, 3), shadows=True, **options)
    return g3.DirectionalLight(direction=(0.6, -0.3, -1), shadows=True, **options)


def compute_shadow_distance(kind):
    """Return per pixel the signed distance by which the ray to the light misses the occluder."""
    x, y = compute_ground_points()
    x, y = (x + (-1 - x) / 3, y + (0.5 - y) / 3) if kind != "directional" else (x - 0.6, y + 0.3)
    return np.maximum(abs(x), abs(y)) - 0.5


def render_shadowed_and_unshadowed(world, light, camera=None):
    shadowed = extract_rgb(render_nodes(world, camera=camera or make_top_camera(), size=SIZE))
    light.shadows = False
    unshadowed = extract_rgb(render_nodes(world, camera=camera or make_top_camera(), size=SIZE))
    light.shadows = True
    return shadowed, unshadowed


def compute_shadow_mask(world, light, camera=None):
    shadowed, unshadowed = render_shadowed_and_unshadowed(world, light, camera)
    return (unshadowed - shadowed).max(axis=2) > 1


def measure_visibility(world, light, camera=None, size=SIZE):
    """Return per pixel the fraction of `light` that is not shadowed (NaN if it is dim), and the world position."""
    frames = []
    for light.shadows in (False, True):
        frames.append(make_renderer(size).render(world, camera or make_top_camera(), outputs=("color", "position")))
    unshadowed, shadowed = (frame.color[..., 0].astype(float) for frame in frames)
    return shadowed / np.where(unshadowed > 40, unshadowed, np.nan), frames[1].position


def record_drawn_maps(monkeypatch):
    """Return a list to which the size of each shadow map is appended when a back end draws it."""
    sizes, draw_shadow_maps = [], shadow_maps.draw_shadow_maps

    def draw_and_record(job, draw, memory):
        return draw_shadow_maps(
            job, lambda depth_job, index: sizes.append(depth_job.size) or draw(depth_job, index), memory
        )

    monkeypatch.setattr(shadow_maps, "draw_shadow_maps", draw_and_record)
    return sizes
