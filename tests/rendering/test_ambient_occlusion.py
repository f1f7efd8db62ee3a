"""Ambient occlusion against closed-form form factors, and its invariances."""

import numpy as np
import pytest
from support.images import make_renderer
from support.occlusion_scenes import (
    compute_sphere_occlusion,
    extract_occlusion,
    make_ball,
    make_camera,
    make_floor,
    make_square,
    render_occluded,
)

import grove3d as g3
from grove3d.rendering.occlusion.ambient_occlusion import RADIUS_FRACTION

pytestmark = pytest.mark.all_backends
both_projections = pytest.mark.parametrize("parallel", [False, True])


def make_ball_scene(**appearance):
    return g3.World(make_floor(**appearance), make_ball(**appearance))


def find_floor(frame, max_distance=3):
    x, y, z = np.moveaxis(frame.position, -1, 0)
    return (frame.depth > 0) & (abs(y) < 1e-3) & (np.hypot(x, z) < max_distance)


@both_projections
@pytest.mark.parametrize("position", [(0, 15, 0.01), (3, 9, 9), (5, 0.6, 14)])
def test_open_plane_is_unoccluded(parallel, position):
    frame = render_occluded(make_floor(), make_camera(position, parallel))
    assert (frame.depth > 0).mean() > 0.3
    assert extract_occlusion(frame).max() == 0


def test_convex_shape_is_unoccluded():
    occlusion = extract_occlusion(render_occluded(make_ball(0), make_camera((0, 2, 4)), antialias=True))
    assert (occlusion > 0).mean() < 0.01  # only at the silhouette, where normals come from one-sided differences
    assert occlusion.max() < 0.02


@both_projections
def test_sphere_over_plane_matches_form_factor(parallel):
    frame = render_occluded(make_ball_scene(), make_camera(parallel=parallel), (480, 480))
    error = abs(extract_occlusion(frame) - compute_sphere_occlusion(frame.position))[find_floor(frame)]
    assert error.mean() < 0.015
    assert error.max() < 0.12


def test_right_angle_crease_matches_form_factor():
    wall = make_square((0, 0, 0), (100, 0, 0), (0, 100, 0))
    frame = render_occluded(g3.World(make_floor(), wall), make_camera((0, 10, 10), parallel=True))
    # A wall at distance d occludes the directions whose component towards it exceeds d / radius: a circular segment.
    ratio = np.minimum(frame.position[..., 1:].max(axis=-1) / (10 * RADIUS_FRACTION), 1)
    expected = (np.arccos(ratio) - ratio * np.sqrt(1 - ratio**2)) / np.pi
    assert abs(extract_occlusion(frame) - expected).max() < 0.07


@pytest.mark.parametrize("antialias", [False, True])
def test_distant_foreground_has_no_halo(antialias):
    scene = g3.World(make_floor(), make_ball(8))
    assert extract_occlusion(render_occluded(scene, make_camera((0, 15, 1)), antialias=antialias)).max() < 0.01


def test_multisampled_silhouette_keeps_its_occlusion():
    frame = render_occluded(make_ball_scene(), make_camera((0, 5, 9)), antialias=True)
    near_contact = find_floor(frame, 0.7)
    assert near_contact.sum() > 100
    assert extract_occlusion(frame)[near_contact].min() > 0.4


@pytest.mark.bounds_checked
def test_occluder_outside_the_view_occludes():
    camera = g3.Camera.orthographic(10, translation=(6.1, 15, 0)).look_at((6.1, 0, 0), up=(0, 0, -1))
    frame = render_occluded(make_ball_scene(), camera)
    assert frame.position[..., 1].max() < 1e-3
    assert extract_occlusion(frame)[160, 4] == pytest.approx(compute_sphere_occlusion(frame.position[160, 4]), abs=0.05)


def test_turntable_is_stable():
    scene, points = make_ball_scene(), np.array([(x, 0, 1.2) for x in (-2, -1, 0, 1, 2)])
    samples = []
    for angle in np.radians(np.arange(0, 12, 1.5)):
        frame = render_occluded(scene, make_camera((9 * np.sin(angle), 12, 9 * np.cos(angle))))
        indices = [np.linalg.norm(frame.position - point, axis=-1).argmin() for point in points]
        samples.append((extract_occlusion(frame) - compute_sphere_occlusion(frame.position)).ravel()[indices])
    assert abs(np.diff(samples, axis=0)).max() < 0.015


@both_projections
@pytest.mark.parametrize("scale", [2.0**-20, 2.0**20])
def test_scene_scale_has_no_effect(parallel, scale):
    expected = render_occluded(make_ball_scene(), make_camera(parallel=parallel))
    scaled_scene = g3.World(g3.Group(make_floor(), make_ball(), scale=scale))
    actual = render_occluded(scaled_scene, make_camera(parallel=parallel, scale=scale))
    assert abs(extract_occlusion(actual) - extract_occlusion(expected)).max() < 0.01


def test_frame_size_changes_only_the_detail():
    small, large = (extract_occlusion(render_occluded(make_ball_scene(), size=(side, side))) for side in (160, 640))
    assert abs(large.reshape(160, 4, 160, 4).mean(axis=(1, 3)) - small).mean() < 0.005


@pytest.mark.parametrize("size", [(1, 1), (700, 1), (3, 500)])
@pytest.mark.bounds_checked
def test_extreme_frame_shapes(size):
    assert extract_occlusion(render_occluded(make_floor(), make_camera(parallel=True), size)).max() == 0


@pytest.mark.bounds_checked
def test_thread_count_has_no_effect():
    first, second = (render_occluded(make_ball_scene(), threads=count).color for count in (1, 3))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    "appearance",
    [
        {"material": g3.Material(emissive=(0.2, 0.1, 0), diffuse=(0.5, 0.5, 0.5))},
        {"material": g3.Material(emissive=(0.2, 0.1, 0), diffuse=(0.5, 0.5, 0.5)), "shading": "gouraud"},
        {"material": g3.PhysicalMaterial(emissive=(0.2, 0.1, 0), metallic=0)},
    ],
)
def test_direct_light_and_emission_are_not_occluded(appearance):
    lights = [g3.PointLight(position=(0, 3, 3)), g3.EnvironmentLight(intensity=0)]
    on, off = (
        render_occluded(make_ball_scene(**appearance), lights=lights, ambient_occlusion=is_on).color.astype(int)
        for is_on in (True, False)
    )
    assert on[..., 0].std() > 1
    assert abs(on - off).max() <= 1


def test_gouraud_shading_is_occluded_per_pixel():
    ball = make_ball(shading="gouraud")
    floor = make_floor(shading="gouraud")
    floor.geometry.normals = [(0, 1, 0)] * 4
    expected, actual = render_occluded(make_ball_scene()), render_occluded(g3.World(floor, ball))
    assert abs(extract_occlusion(actual) - extract_occlusion(expected)).max() < 0.005


def test_physical_occlusion_is_lessened_by_interreflection():
    albedo = np.array([0.02, 0.5, 1])
    scene = make_ball_scene(material=g3.PhysicalMaterial(base_color=albedo, metallic=0, specular=0))
    lights = [g3.EnvironmentLight(panorama=np.ones((8, 16, 3), np.float32))]
    renderer = make_renderer((320, 320), ambient_occlusion=True)
    frame = renderer.render(scene, make_camera(), outputs=("linear_color", "depth", "position"), lights=lights)
    mask = find_floor(frame, 1.5)
    color = frame.linear_color[..., :3]
    visibility = color[mask].mean(axis=0) / color[0, 0]
    assert visibility[0] == pytest.approx(1 - compute_sphere_occlusion(frame.position)[mask].mean(), abs=0.03)
    assert visibility[0] < visibility[1] < visibility[2] < 0.98


@pytest.mark.parametrize(
    ("appearance", "occludes"),
    [
        ({"color": (1, 1, 1, 0.2)}, False),
        ({"color": (1, 1, 1, 0.9)}, True),
        ({"material": g3.PhysicalMaterial(transmission=1, metallic=0)}, False),
    ],
)
def test_only_mostly_opaque_surfaces_occlude(appearance, occludes):
    frame = render_occluded(g3.World(make_floor(), make_ball(**appearance)))
    assert (extract_occlusion(frame)[find_floor(frame)].mean() > 0.02) == occludes


def test_alpha_mask_occludes_only_where_it_is_opaque():
    pixels = np.array([[(255, 255, 255, 0), (255, 255, 255, 255)]], np.uint8)
    texture = g3.Texture2D(pixels, mag_filter="nearest")
    wall = make_square((0, 0, 0), (100, 0, 0), (0, 2, 0), texture=texture, alpha_test="greater", alpha_threshold=0.5)
    frame = render_occluded(g3.World(make_floor(), wall), make_camera((0, 10, 10), parallel=True))
    occlusion = extract_occlusion(frame)
    assert occlusion[:, :20].max() == 0
    assert occlusion[162, 300] > 0.4


def test_unlit_scene_renders_no_occlusion_map(monkeypatch):
    monkeypatch.setattr("grove3d.rendering.occlusion.ambient_occlusion.render_occlusion_map", None)
    assert extract_occlusion(render_occluded(make_ball_scene(material=None))).max() == 0


def test_lit_surface_without_occluders_is_unoccluded():
    assert extract_occlusion(render_occluded(make_ball_scene(depth_test="always"))).max() == 0


def test_mirror_shows_an_occluding_floor_dimmed_but_not_black():
    mirror = g3.PhysicalMaterial(base_color=(1, 1, 1), metallic=1, roughness=0)
    world = g3.World(make_floor(), make_ball(material=mirror), g3.AmbientLight())
    camera, outputs = make_camera((0, 2, 6)), ("linear_color", "position")
    occluded, unoccluded = (
        make_renderer((96, 96), ambient_occlusion=is_enabled).render(world, camera, outputs=outputs)
        for is_enabled in (True, False)
    )
    is_ball = occluded.position[..., 1] > 0.4  # where the floor covers at most 80% of the hemisphere
    ratio = occluded.linear_color[is_ball, 0] / unoccluded.linear_color[is_ball, 0]
    # With 80% of the hemisphere occluded, white occluders reflect 0.8 * 0.2 / (1 - 0.8 * 0.8) = 0.44 of the light.
    assert 0.4 < ratio.min() < 0.9
