"""Order-dependent rendering in the wgpu back end: quad sorting, A-buffer OIT and raster operations."""

import numpy as np
import pytest
from support.images import (
    BLUE,
    GREEN,
    RED,
    assert_colors_close,
    assert_gpu_matches_cpu,
    make_noise,
    make_quad,
    make_rectangle,
    render_nodes,
)

import grove3d as g3

pytestmark = pytest.mark.gpu_only


def make_translucent_quads(seed, is_rotated):
    rng, square = np.random.default_rng(seed), g3.plane(2)
    shapes = [
        g3.Shape3D(square, g3.Appearance(color=(*rng.random(3), 0.5), cull="none"), translation=rng.uniform(-2, 2, 3))
        for _ in range(40)
    ]
    return g3.World(*(shape.rotate(rng.uniform(0, 360) * is_rotated, rng.normal(size=3)) for shape in shapes))


@pytest.mark.parametrize("eye", [(5, 2, 4), (-6, 0, -1), (0.3, 0.2, 0.5)])
def test_parallel_quads_are_sorted_without_the_a_buffer(eye, gpu_counters):
    assert_gpu_matches_cpu(make_translucent_quads(0, False), g3.Camera(translation=eye).look_at((0, 0, 0)))
    assert not gpu_counters["lists"]


def test_rotated_quads_match_cpu_with_or_without_the_a_buffer(gpu_counters):
    for seed in range(20):
        world = g3.World(*make_translucent_quads(seed, True).children[:3], scale=(1, 1, 2))
        assert_gpu_matches_cpu(world, g3.Camera(translation=(0, 0, 9)))
    assert 0 < gpu_counters["lists"] < 15


def test_intersecting_quads_use_the_a_buffer(gpu_counters):
    assert_gpu_matches_cpu(make_translucent_quads(1, True), g3.Camera(translation=(1, 2, 7)).look_at((0, 0, 0)))
    assert gpu_counters["lists"] == 1


def test_cyclic_overlap_matches_cpu():
    quads = [
        g3.Group(g3.Shape3D(g3.plane((4, 0.4)), g3.Appearance(color=(*color, 0.7)), translation=(0, 0.7, 0)))
        for color in (RED, GREEN, BLUE)
    ]
    for index, quad in enumerate(quads):
        quad.rotate(120 * index, (0, 0, 1)).children[0].rotate(20, (0, 1, 0))
    assert_gpu_matches_cpu(g3.World(*quads), g3.Camera(translation=(0, 0, 6)))


def test_a_buffer_overflow_splits_the_frame_into_strips(gpu, monkeypatch, antialias):
    world, camera = make_translucent_quads(2, True), g3.Camera(translation=(0, 0, 5))
    expected = render_nodes(world, camera=camera, antialias=antialias).color
    monkeypatch.setattr(gpu.fragment_lists, "MAX_FRAGMENTS", 500)
    np.testing.assert_array_equal(render_nodes(world, camera=camera, antialias=antialias).color, expected)


@pytest.mark.parametrize("depth_write", [False, True])
def test_raster_operation_reads_earlier_primitives_of_the_same_shape(depth_write):
    cross = g3.Geometry([(0, -8.5, -1), (32, -8.5, -1), (8.5, 0, -1), (8.5, -32, -1)], lines=[(0, 1), (2, 3)])
    lines = g3.Shape3D(cross, g3.Appearance(raster_op="xor", depth_write=depth_write))
    frame = render_nodes(lines, make_quad(RED, (20, 0, 4, 32), 2, layer=1), background=BLUE)
    assert_colors_close(frame.color[8, [0, 8, 21]], [(1, 1, 0), BLUE, (1, 1, 0) if depth_write else RED], 0)


@pytest.mark.parametrize("seed", range(3))
def test_raster_operations_with_stencil_match_cpu_exactly(seed, antialias):
    rng, shapes = np.random.default_rng(seed), []
    for _ in range(8):
        operations = dict(zip(("on_fail", "on_depth_fail", "on_pass"), rng.choice(list(g3.StencilOp), 3), strict=True))
        masks = {name: rng.choice([1, 3, 255]) for name in ("reference", "read_mask", "write_mask")}
        stencil = g3.Stencil(function=rng.choice(list(g3.Compare)[1:]), **masks, **operations)
        appearance = g3.Appearance(
            color=make_noise(3, seed=len(shapes)), stencil=stencil, depth_write=bool(rng.integers(2))
        )
        appearance.raster_op = rng.choice(["xor", "or_inverted", "nand", "copy"])
        boxes = rng.integers((0, 0, 8, 8, 1), (16, 16, 20, 20, 4), (3, 5))  # they overlap within one shape too
        positions = np.concatenate([make_rectangle(*box).positions for box in boxes])
        shapes.append(g3.Shape3D(g3.Geometry(positions, make_quad_indices(3)), appearance))
    shapes += [make_quad(GREEN, (0, 0, 32, 9), 0.5, layer=1, stencil=g3.Stencil(function="less", reference=1))]
    actual, expected = (render_nodes(*shapes, backend=name, antialias=antialias) for name in ("gpu", "cpu"))
    assert len(np.unique(actual.color.view(np.uint32))) > 4
    np.testing.assert_array_equal(actual.color, expected.color)


def make_quad_indices(count):
    return (4 * np.arange(count)[:, None, None] + [(0, 1, 2), (0, 2, 3)]).reshape(-1, 3)


def test_400_layers_of_translucent_boxes_are_sorted(antialias):
    order = np.random.default_rng(0).permutation(400)
    layers = g3.Shape3D(g3.box((8, 8, 0.1)), g3.Appearance(color=(1, 1, 1, 0.5)), translation=(4, -4, -1))
    layers.instances = g3.Instances(np.outer(order, (0, 0, -1)), np.where(order[:, None] == 0, RED, BLUE))
    assert_colors_close(render_nodes(layers, antialias=antialias).color[:8, :8], (0.5, 0, 0.5), 1.5)


def make_shuffled_points(count):
    """Return `count` translucent points on one pixel, in random depth order. The nearest is red, the others blue."""
    order = np.random.default_rng(0).permutation(count)
    cloud = g3.Geometry([(1, -1, -1 - z) for z in order], colors=np.where(order[:, None] == 0, RED, BLUE) * 1.0)
    return g3.Shape3D(cloud, g3.Appearance(color=(1, 1, 1, 0.5), point_size=9))


@pytest.mark.parametrize("count", [9, 100, 2000])
def test_the_points_of_one_cloud_are_sorted(count, antialias):
    assert_colors_close(
        render_nodes(make_shuffled_points(count), size=(2, 2), antialias=antialias).color, (0.5, 0, 0.5), 1.5
    )


def test_exceeding_the_driver_loop_limit_raises_or_renders_correctly():
    try:
        frame = render_nodes(make_shuffled_points(20_000), size=(2, 2))
    except g3.DeviceError as error:
        assert "translucent surfaces cover one pixel" in str(error)
    else:
        assert_colors_close(frame.color, (0.5, 0, 0.5), 1.5)
