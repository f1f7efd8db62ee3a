"""Behaviour specific to the wgpu back end: draw batching, uploads, device memory and large scenes.

Its image output is covered by the other rendering tests, which use it when GROVE3D_TEST_BACKEND=gpu.
"""

import gc
import threading

import numpy as np
import pytest
from support.images import (
    RED,
    assert_colors_close,
    assert_gpu_matches_cpu,
    make_noise,
    make_pixel_camera,
    make_quad,
    make_renderer,
    render_nodes,
)
from support.viewer_scene import make_two_box_world

import grove3d as g3

pytestmark = pytest.mark.gpu_only


def make_textured_pixels(count):
    """Return `count` one-pixel quads, each with its own mesh and texture."""
    return [
        make_quad(box=(n % 32, n // 32, 1, 1), texture=np.tile(make_noise(1, 1, 3, seed=n), (8, 8, 1)))
        for n in range(count)
    ]


def test_1024_textured_shapes_use_one_draw_call(gpu_counters):
    frame = render_nodes(*make_textured_pixels(1024))
    assert gpu_counters["draws"] == 1
    np.testing.assert_array_equal(frame.color[..., :3].reshape(-1, 3), [make_noise(3, seed=n) for n in range(1024)])


def test_two_alternating_shaders_use_two_draw_calls(gpu_counters):
    shapes = make_textured_pixels(64)
    for shape in shapes[::2]:
        shape.appearance = g3.Appearance(color=RED)
    world = g3.World(*shapes, scale=(0.5, 1, 1))
    for index, shape in enumerate(shapes):  # far enough apart to be reordered
        shape.translation = (index % 8 * 8 - index % 32, index // 32 - index // 8 * 4, 0)
    render_nodes(world, camera=make_pixel_camera(), size=(512, 512))
    assert gpu_counters["draws"] == 2


@pytest.mark.parametrize("seed", range(3))
def test_batching_preserves_submission_order_at_equal_depth(seed):
    rng, expected, shapes = np.random.default_rng(seed), np.zeros((32, 32, 3)), []
    for _ in range(80):
        (x, y, width, height), color = rng.integers((0, 0, 1, 1), (28, 28, 9, 9)), rng.integers(0, 256, 3, np.uint8)
        appearance_options = [{"color": color}, {"texture": color[None, None]}, {"color": color, "cull": "none"}]
        shapes.append(make_quad(box=(x, y, width, height), **appearance_options[rng.integers(3)]))
        expected[y : y + height, x : x + width] = color / 255
    assert_colors_close(render_nodes(*shapes).color, expected, 0)


@pytest.mark.parametrize("shading", ["gouraud", "flat"])
def test_instances_split_into_subpasses_are_complete_and_ordered(shading, gpu_counters):
    grid, colors = np.indices((8, 8)).reshape(2, -1).T.tolist() * 2, make_noise(128, 3) / 255
    square = g3.plane(4, segments=24)
    instanced_shape = g3.Shape3D(square, g3.Appearance(shading=shading), translation=(2, -2, -1))
    instanced_shape.instances = g3.Instances([(4 * x, -4 * y, 0) for y, x in grid], colors)
    assert_colors_close(
        render_nodes(instanced_shape, outputs=["color"]).color[1::4, 1::4], colors[64:].reshape(8, 8, 3), 0.5
    )
    assert gpu_counters["draws"] > 1 or make_renderer().properties()["hardware"]


def test_cached_frame_config_tracks_every_setting():
    world, camera, gpu_renderer = make_two_box_world(), g3.Camera(translation=(1, 1, 5)), make_renderer()
    edits = [
        lambda: gpu_renderer.update(size=(40, 32)),
        lambda: gpu_renderer.update(antialias=True),
        lambda: world.update(background=(0, 1, 0, 0.5)),
        lambda: camera.update(far=5),
        lambda: world.children[0].appearance.update(stencil=g3.Stencil(function="never")),
        lambda: world.children[1].appearance.update(color=(1, 1, 1, 0.5)),
        lambda: gpu_renderer.update(alpha_threshold=0.9),
    ]
    for edit in edits:
        gpu_renderer.render(world, camera)
        edit()
        actual, expected = gpu_renderer.render(world, camera), gpu_renderer.duplicate().render(world, camera)
        np.testing.assert_array_equal(actual.color, expected.color)
        np.testing.assert_array_equal(actual.depth, expected.depth)


def test_one_view_is_submitted_while_another_is_read_back(gpu, monkeypatch):
    barrier, map_words = threading.Barrier(2, timeout=60), gpu.staging_buffer.StagingBuffer.map_words
    monkeypatch.setattr(
        gpu.staging_buffer.StagingBuffer, "map_words", lambda *arguments: (map_words(*arguments), barrier.wait())[0]
    )
    world, cameras = make_two_box_world(), [g3.Camera(translation=(x, 0, 5)) for x in range(4)]
    views = make_renderer(threads=2).render_views(world, cameras, outputs=["color"]).color
    monkeypatch.undo()
    np.testing.assert_array_equal(views, [make_renderer().render(world, camera).color for camera in cameras])


def test_validation_error_raises_and_next_frame_renders(gpu, monkeypatch):
    gpu_renderer, shape = make_renderer(), make_quad(RED)
    with monkeypatch.context() as patcher, pytest.raises(g3.DeviceError, match="failed to render the frame"):
        patcher.setattr(gpu.native_encoder.RenderPassEncoder, "set_bind_group", lambda *_: None)
        gpu_renderer.render(shape, make_pixel_camera())
    assert_colors_close(gpu_renderer.render(shape, make_pixel_camera()).color, RED, 0)


def test_only_modified_data_is_uploaded(gpu_counters):
    image, sphere = g3.Image2D(make_noise(128, 128, 3)), g3.sphere(segments=100)
    static_shape = g3.Shape3D(g3.sphere(segments=120), g3.Appearance(texture=make_noise(256, 256, 3)))
    dynamic_shape = g3.Shape3D(sphere, g3.Appearance(texture=image))
    world = g3.World(static_shape, dynamic_shape, active_camera=g3.Camera(translation=(0, 0, 4)))
    gpu_renderer = make_renderer()

    def measure_uploaded_bytes():
        gpu_counters.clear()
        gpu_renderer.render(world)
        return gpu_counters["bytes"]

    assert measure_uploaded_bytes() > 500_000
    dynamic_shape.translation, dynamic_shape.appearance.color = (1, 0, 0), RED
    assert measure_uploaded_bytes() < 2000
    sphere.positions = sphere.positions * 0.9
    assert 0 < measure_uploaded_bytes() - 12 * len(sphere.positions) < 2000
    image.pixels = make_noise(128, 128, 3, seed=1)
    assert 0 < measure_uploaded_bytes() - 128 * 128 * 4 * 4 // 3 < 2000


def measure_device_memory():
    import wgpu

    gc.collect()
    statistics = wgpu.diagnostics.object_counts.get_dict()
    return {resource_type: statistics[resource_type].get("resource_mem", 0) for resource_type in ("Buffer", "Texture")}


def test_deleted_scene_frees_device_memory_before_the_renderer():
    gpu_renderer = make_renderer()
    gpu_renderer.render(make_quad(), make_pixel_camera())
    before = measure_device_memory()
    world = g3.World(g3.Shape3D(g3.sphere(segments=99), translation=(0, 0, -3)), *make_textured_pixels(9))
    gpu_renderer.render(world, make_pixel_camera())
    assert all(size > before[resource_type] for resource_type, size in measure_device_memory().items())
    del world
    assert measure_device_memory() == before


def test_buffer_shrinks_after_a_large_mesh_is_removed():
    world, gpu_renderer = g3.World(make_quad()), make_renderer()
    gpu_renderer.render(world, make_pixel_camera())
    before = measure_device_memory()
    world.add(sphere := g3.Shape3D(g3.sphere(segments=200)))
    gpu_renderer.render(world, make_pixel_camera())
    assert measure_device_memory()["Buffer"] > before["Buffer"] + 500_000
    world.remove(sphere)
    for _ in range(64):
        assert_colors_close(gpu_renderer.render(world, make_pixel_camera()).color, (1, 1, 1), 0)
    assert measure_device_memory()["Buffer"] < before["Buffer"] + 10_000


def test_shadows_need_no_new_buffers_from_frame_to_frame(gpu, monkeypatch):
    floor = g3.Shape3D(g3.plane(9), g3.Appearance(material=g3.Material()))
    world, gpu_renderer = make_two_box_world().add(floor, g3.DirectionalLight(shadows=True)), make_renderer()
    first = gpu_renderer.render(world).color
    monkeypatch.delattr(gpu.device.GpuDevice, "create_buffer")
    for _ in range(3):
        np.testing.assert_array_equal(gpu_renderer.render(world).color, first)


def test_repeated_edits_do_not_leak_device_memory():
    shape, gpu_renderer, sizes = make_quad(texture=make_noise(8, 8, 3)), make_renderer(), []
    for step in range(40):
        shape.geometry = g3.sphere(segments=30 + step % 3)
        shape.appearance.texture = make_noise(8, 8, 3, seed=step)
        shape.translation = (0, 0, -3) if step % 20 < 10 else (0, 0, 50)  # out of view too
        gpu_renderer.render(shape, g3.Camera())
        sizes += [measure_device_memory()] * (step % 20 == 19)
    assert sizes[0] == sizes[1]


def test_allocations_are_disjoint_and_fully_reclaimed(gpu):
    rng, allocator, allocations = np.random.default_rng(0), gpu.buffer_allocator.BufferAllocator(), []
    for _ in range(2000):
        if allocations and rng.random() < 0.45:
            allocations.pop(rng.integers(len(allocations)))
        else:
            allocations.append(allocator.allocate(int(rng.integers(0, 50))))
    boundaries = np.array(
        sorted((allocation.address, allocation.address + allocation.size) for allocation in allocations)
    ).ravel()
    assert (np.diff(boundaries) >= 0).all()
    allocations.clear()
    assert allocator.allocate(10**6).address == 0


@pytest.mark.parametrize("seed", range(4))
def test_large_ground_plane_depth_matches_cpu(seed, antialias):
    yaw, pitch, roll = np.random.default_rng(seed).uniform((0, -20, -30), (360, 20, 30))
    camera = g3.Camera.perspective(60, near=1e-3, translation=(3, 1, 5))
    camera.rotate(yaw, (0, 1, 0)).rotate(pitch, (1, 0, 0)).rotate(roll, (0, 0, 1))
    floor = g3.Shape3D(g3.plane(1e5), g3.Appearance()).rotate(-90, (1, 0, 0))
    actual, expected = (
        render_nodes(floor, camera=camera, backend=name, antialias=antialias).depth for name in ("gpu", "cpu")
    )
    is_near = (expected > 0) & (expected < 30)
    assert is_near.mean() > 0.1
    np.testing.assert_allclose(actual[is_near], expected[is_near], rtol=1e-5)


def test_skinned_mesh_matches_cpu():
    bone, sphere = g3.Group(), g3.sphere()
    skin = g3.Skin(joints=(sphere.positions[:, 1:2] > 0) * 1, weights=np.ones((len(sphere.positions), 1)))
    root = g3.Group(bone)
    mesh = g3.SkinnedMesh(sphere, g3.Appearance(texture=make_noise(4, 4, 3)), skin=skin, joints=[root, bone])
    world = g3.World(root, mesh)
    for height in (0, 0.8):
        bone.translation = (0, height, 0)
        assert_gpu_matches_cpu(world, g3.Camera(translation=(0, 0, 5)), max_fraction=0.01)


def test_lights_exceeding_the_uniform_buffer_match_cpu():
    lights = [g3.PointLight(intensity=0.003, translation=(n / 100, 1, 3)) for n in range(300)]
    sphere = g3.Shape3D(g3.sphere(), g3.Appearance(material=g3.Material()))
    assert_gpu_matches_cpu(g3.World(sphere, *lights), g3.Camera(translation=(0, 0, 3)), (32, 32))


def test_scene_exceeding_the_binding_size_is_paged(gpu, monkeypatch):
    def render_frame():
        appearance_options = [
            {"texture": make_noise(9, 7, 3)},
            {"color": (1, 1, 0, 0.5)},
            {"shading": "flat", "material": g3.Material()},
        ]
        spheres = [g3.sphere(segments=40 + index) for index in range(3)]
        shapes = [
            g3.Shape3D(spheres[n], g3.Appearance(**appearance_options[n]), translation=(n - 1, 0, -4)) for n in range(3)
        ]
        return render_nodes(*shapes, g3.AmbientLight(), camera=g3.Camera(), outputs=("color", "triangle_id"))

    unpaged = render_frame()
    monkeypatch.setitem(gpu.device.get_device().limits, "max-storage-buffer-binding-size", 50_000)
    paged = render_frame()
    assert np.ptp(unpaged.triangle_id) > 500
    np.testing.assert_array_equal(paged.color, unpaged.color)
    np.testing.assert_array_equal(paged.triangle_id, unpaged.triangle_id)
