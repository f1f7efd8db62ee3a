"""Shadow cascades, the reuse of shadow maps, and their residency on the GPU."""

import numpy as np
import pytest
from support.images import make_renderer
from support.shadows import SIZE, make_light, make_occluder, make_top_camera, measure_visibility, record_drawn_maps

import grove3d as g3

pytestmark = pytest.mark.all_backends


def make_wide_scene(scale=1, roof_height=3):
    """Return a ground in z = 0 under a roof 800 long, whose shadow covers 0 < x < 400, and the sun."""
    sun = g3.DirectionalLight(direction=(0, 0.3, -1), shadows=True)
    roof = g3.Shape3D(g3.plane((400, 800)), translation=(200, 390, roof_height), orientation=(1, 0, 0, 0))
    roof.appearance = g3.Appearance(cull="front")
    group = g3.Group(g3.Shape3D(g3.plane((2000, 2000))), roof, sun, scale=scale)
    return g3.World(group), sun


def make_walker_camera(y=0, scale=1, target_x=0):
    camera = g3.Camera(translation=np.multiply((0, y, 1.7), scale))
    return camera.look_at(np.multiply((target_x, y + 6, 0), scale), up=(0, 0, 1))


@pytest.mark.parametrize("scale", [1, 1e-4, 1e4])
def test_cascaded_edge_is_sharp_and_unbroken_at_every_distance(scale, monkeypatch):
    sizes, (world, sun) = (
        record_drawn_maps(monkeypatch),
        make_wide_scene(scale, roof_height=9),
    )  # above the depth bias of 1 m texels
    visibility, positions = measure_visibility(world, sun, make_walker_camera(scale=scale), (256, 512))
    assert 3 < len(sizes) <= 10
    x, y, _ = np.moveaxis(positions / scale, 2, 0)
    edge_angles, is_ground = x / np.hypot(y, 1.7), np.isfinite(visibility) & (y < 700) & (abs(x) < 390)
    assert y[is_ground].max() > 300
    max_angle = 2 * 4.5 * np.sqrt(2) / 1016  # 2 texels of a cascade that ends at 4.5 times the distance
    assert (visibility[is_ground & (edge_angles > max_angle)] == 0).all()
    assert (visibility[is_ground & (edge_angles < -max_angle)] == 1).all()


def test_cascades_blend_without_a_seam():
    world, sun = make_wide_scene()
    sun.shadow_map_size = 64
    camera = g3.Camera(translation=(0, 0, 1.7)).look_at((0, 9, 0), up=(0, 0, 1))
    visibility, positions = measure_visibility(world, sun, camera, (512, 512))
    rows = np.flatnonzero((positions[:, 256, 1] > 4) & (positions[:, 256, 1] < 12))  # a cascade ends at 9
    assert abs(np.diff(visibility[rows, 200:312], axis=0)).max() < 0.05


def test_shadows_do_not_shimmer_as_the_camera_moves():
    world, sun = make_wide_scene()
    sun.update(shadow_map_size=128, direction=(0.13, 0.3, -1))
    world.add(g3.Shape3D(g3.sphere(0.5), g3.Appearance(cull="front"), translation=(-1.2, 3, 2.5)))
    images = []
    for step in range(6):  # looking straight down, a step of one pixel shifts the image by one pixel
        camera = g3.Camera.perspective(90, translation=(-0.5 + step * 4 / 128, 3.7, 2))
        images.append(measure_visibility(world, sun, camera)[0][48:80, 32 - step : 96 - step])
    assert ((images[0] > 0.1) & (images[0] < 0.9)).sum() > 50
    assert abs(np.diff(images, axis=0)).max() < 0.03


def test_instanced_field_keeps_its_near_shadows():
    sun = g3.DirectionalLight(direction=(1, 0, -1))
    posts = g3.Instances([(x, y + 4, 1) for x in (-500, -1, 500) for y in (-500, 0, 500)])
    world = g3.World(g3.Shape3D(g3.plane((2000, 2000))), g3.Shape3D(g3.box((0.3, 0.3, 2)), instances=posts), sun)
    visibility, positions = measure_visibility(world, sun, make_walker_camera())
    is_behind_post = (abs(positions[..., 0]) < 0.5) & (abs(positions[..., 1] - 4) < 0.1)
    assert is_behind_post.any()
    assert (visibility[is_behind_post] == 0).all()


def make_compact_scene(kind="directional"):
    occluder, light = make_occluder(), make_light(kind)
    return g3.World(g3.Shape3D(g3.plane((900, 900))), occluder, light), occluder, light


@pytest.mark.parametrize("kind", ["directional", "spot", "point"])
def test_compact_scene_draws_one_map_for_a_whole_orbit(kind, monkeypatch):
    sizes, (world, _, light), renderer = record_drawn_maps(monkeypatch), make_compact_scene(kind), make_renderer()
    world.add(camera := g3.Camera(), g3.PointLight(intensity=0.1), marker := g3.Shape3D(g3.box(0.1)))
    marker.appearance = g3.Appearance(casts_shadows=False, receives_shadows=False)
    for angle in np.linspace(0, 6, 7):
        camera.update(translation=(5 * np.cos(angle), 5 * np.sin(angle), 3)).look_at((0, 0, 0), up=(0, 0, 1))
        marker.translation, light.intensity = (angle, 0, 1), 1 + angle
        renderer.render(world, camera)
    assert len(sizes) == 1


def test_cascades_are_reused_during_a_walk_and_match_a_first_frame(monkeypatch):
    sizes, (world, _), renderer = record_drawn_maps(monkeypatch), make_wide_scene(), make_renderer(SIZE, threads=1)
    renderer.render(world, make_walker_camera())
    cascade_count = len(sizes)
    for step in range(20):
        image = renderer.render(world, make_walker_camera(step * 0.02)).color
    assert len(sizes) <= 2 * cascade_count
    expected = make_renderer(SIZE, threads=3).render(make_wide_scene()[0], make_walker_camera(19 * 0.02)).color
    np.testing.assert_array_equal(image, expected)


EDITS = {
    "translation": lambda world, occluder, light: occluder.translate((0.25, 0, 0)),
    "mirror": lambda world, occluder, light: occluder.update(scale=(-1, 1, 1)),
    "alpha": lambda world, occluder, light: occluder.update(alpha_factor=0.2),
    "scope": lambda world, occluder, light: occluder.update(scope=0),
    "triangles": lambda world, occluder, light: occluder.geometry.update(triangles=occluder.geometry.triangles[:1]),
    "instances": lambda world, occluder, light: occluder.update(instances=g3.Instances([(0.25, 0, 0)])),
    "threshold": lambda world, occluder, light: occluder.appearance.update(alpha_threshold=0.9),
    "texels": lambda world, occluder, light: occluder.appearance.texture.image.update(pixels=np.ones((1, 2, 4))),
    "removal": lambda world, occluder, light: world.remove(occluder),
    "clip plane": lambda world, occluder, light: world.children[-1].translate((-1.1, 0, 0)),
    "light direction": lambda world, occluder, light: light.update(direction=(0.2, 0, -1)),
    "light transform": lambda world, occluder, light: light.rotate(10, (1, 0, 0)),
    "map size": lambda world, occluder, light: light.update(shadow_map_size=32),
    "radius": lambda world, occluder, light: light.update(shadow_radius=0.2),
}


@pytest.mark.parametrize("name", EDITS)
def test_edit_shows_in_the_next_frame(name):
    def make_scene():
        """The fixed posts bound the map, so that an edit of the occluder leaves its projection unchanged."""
        world, occluder, light = make_compact_scene()
        occluder.appearance.texture = g3.Texture2D([[[1.0, 1, 1, 0], [1, 1, 1, 0.8]]], mag_filter="nearest")
        occluder.appearance.color = 1, 1, 1, 0.99
        world.add(*(g3.Shape3D(g3.box(0.1), translation=(x, y, 2)) for x in (-3, 3) for y in (-3, 3)))
        return world.add(g3.ModelClip([(1, 0, 0, -1.4)], scopes=[occluder])), occluder, light

    renderer, camera, used_scene, new_scene = make_renderer(SIZE), make_top_camera(), make_scene(), make_scene()
    before = renderer.render(used_scene[0], camera).color
    for scene in (used_scene, new_scene):
        EDITS[name](*scene)
    after = renderer.render(used_scene[0], camera).color
    assert (after != before).any()
    np.testing.assert_array_equal(after, make_renderer(SIZE).render(new_scene[0], camera).color)


def test_billboard_shadow_follows_the_camera():
    def make_scene():
        world, _, _ = make_compact_scene()
        return world.add(g3.Billboard(g3.Shape3D(g3.plane(0.5)), translation=(0, 0, 0.5)))

    world, renderer = make_scene(), make_renderer(SIZE)
    cameras = [g3.Camera(translation=(x, -1, 4)).look_at((0, 0, 0)) for x in (-3, 0, 3)]
    images = renderer.render_views(world, cameras).color
    for camera, image in zip(cameras, images, strict=True):
        np.testing.assert_array_equal(renderer.render(world, camera).color, image)
        np.testing.assert_array_equal(renderer.render(make_scene(), camera).color, image)


@pytest.mark.gpu_only
def test_maps_stay_on_the_device(gpu, gpu_counters, monkeypatch):
    from grove3d.rendering.backends.wgpu.staging_buffer import StagingBuffer

    (world, occluder, _), renderer, word_counts, map_words = (
        make_compact_scene(),
        make_renderer(),
        [],
        StagingBuffer.map_words,
    )
    monkeypatch.setattr(
        StagingBuffer,
        "map_words",
        lambda *arguments: word_counts.append((words := map_words(*arguments)).size) or words,
    )
    draw_counts = []
    for offset in (0, 0.1, 0):
        gpu_counters.clear()
        occluder.translate((offset, 0, 0))
        renderer.render(world, make_top_camera(), outputs=("color",))
        assert 0 < gpu_counters["bytes"] < 20_000  # the map has 4 MiB
        draw_counts.append(gpu_counters["draws"])
    assert draw_counts[2] < draw_counts[1] == draw_counts[0]
    assert len(word_counts) == 3 and max(word_counts) <= 32 * 64


@pytest.mark.gpu_only
def test_back_ends_share_a_scene_and_agree():
    (world, _), camera = make_wide_scene(), make_walker_camera()
    images = [make_renderer(SIZE, backend=name).render(world, camera).color for name in ("gpu", "cpu", "gpu")]
    np.testing.assert_array_equal(images[0], images[2])
    assert (abs(images[0].astype(int) - images[1]) > 2).mean() < 0.005
