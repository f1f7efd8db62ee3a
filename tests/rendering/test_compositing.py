"""Blending, OIT, draw order, depth, alpha and stencil tests, and write masks, checked against their formulas."""

import itertools
import operator

import numpy as np
import pytest
from support.images import (
    BLUE,
    CLEAR,
    GREEN,
    RED,
    WHITE,
    assert_colors_close,
    compute_coverage,
    compute_mask_bounds,
    extract_rgb,
    make_noise,
    make_quad,
    make_rectangle,
    render_nodes,
)

import grove3d as g3

pytestmark = pytest.mark.all_backends

SOURCE_PIXELS, DESTINATION_PIXELS = make_noise(32, 32, 4, seed=1), make_noise(32, 32, 3, seed=2)
S, A, D = SOURCE_PIXELS[..., :3] / 255, SOURCE_PIXELS[..., 3:] / 255, DESTINATION_PIXELS / 255
COMPARISONS = {
    "never": lambda a, b: a + b < -1,
    "less": operator.lt,
    "equal": operator.eq,
    "less_or_equal": operator.le,
    "greater": operator.gt,
    "not_equal": operator.ne,
    "greater_or_equal": operator.ge,
    "always": lambda a, b: a + b > -1,
}


def render_over_noise(antialias, **appearance):
    return render_nodes(
        make_quad(texture=DESTINATION_PIXELS, distance=2),
        make_quad(texture=SOURCE_PIXELS, **appearance),
        antialias=antialias,
    ).color


@pytest.mark.parametrize("depth_sort", [False, True])
def test_m3g_blend_modes(depth_sort, antialias):
    table = {
        "replace": S,
        "auto": S * A + D * (1 - A),
        "alpha": S * A + D * (1 - A),
        "alpha_add": S * A + D,
        "modulate": S * D,
        "modulate_x2": 2 * S * D,
    }
    for blend, expected in table.items():
        color = render_over_noise(antialias, blend=blend, depth_sort=depth_sort)
        assert_colors_close(color, expected)
        assert color[..., 3].min() == 255


def test_every_pair_of_blend_factors(antialias):
    factors = dict(zip(g3.BlendFactor, (0, 1, A, 1 - A, S, 1 - S, D, 1 - D), strict=True))
    for source, destination in itertools.product(factors, repeat=2):
        color = render_over_noise(antialias, blend_factors=(source, destination))
        assert_colors_close(color, S * factors[source] + D * factors[destination])


def test_raster_operations(antialias):
    s, d = SOURCE_PIXELS[..., :3], DESTINATION_PIXELS
    results = [s & 0, s & d, s & ~d, s, ~s & d, d, s ^ d, s | d]
    results += [~(s | d), ~(s ^ d), ~d, s | ~d, ~s, ~s | d, ~(s & d), s | 255]
    for operation, expected in zip(g3.RasterOp, results, strict=True):
        np.testing.assert_array_equal(
            render_over_noise(antialias, raster_op=operation, blend="replace")[..., :3], expected
        )


@pytest.mark.parametrize("function", COMPARISONS)
def test_alpha_test_functions(function, antialias):
    pixels = np.dstack([np.full((32, 32, 3), 255), np.arange(1024).reshape(32, 32) % 256])
    shape = make_quad(texture=pixels, alpha_test=function, alpha_threshold=100 / 255, blend="replace")
    frame = render_nodes(shape, antialias=antialias)
    np.testing.assert_array_equal(compute_coverage(frame), COMPARISONS[function](pixels[..., 3], 100))
    np.testing.assert_array_equal(frame.depth > 0, compute_coverage(frame))


@pytest.mark.parametrize("function", COMPARISONS)
def test_depth_functions(function, antialias):
    strips = [make_quad(GREEN, (8 * step, 0, 8, 32), step, depth_test=function, layer=1) for step in (1, 2, 3)]
    frame = render_nodes(make_quad(RED, distance=2), *strips, antialias=antialias)
    passed = COMPARISONS[function](np.array([1, 2, 3]), 2)
    assert_colors_close(frame.color[5, [12, 20, 28]], np.where(passed[:, None], GREEN, RED), 0)
    np.testing.assert_allclose(frame.depth[5, [12, 20, 28]], np.where(passed, [1, 2, 3], 2))


def test_write_masks(antialias):
    def render_color(*shapes):
        return render_nodes(*shapes, background=(0, 0, 1, 0), antialias=antialias).color

    occluder = make_quad(GREEN, color_write=False, alpha_write=False, layer=-1)
    assert_colors_close(render_color(occluder, make_quad(RED, distance=2)), (0, 0, 1, 0), 0)
    assert_colors_close(
        render_color(make_quad(GREEN, depth_write=False, layer=-1), make_quad(RED, distance=2)), (*RED, 1), 0
    )
    assert_colors_close(
        render_color(make_quad(GREEN, color_write=False, layer=1), make_quad(RED, distance=2)), (*RED, 1), 0
    )
    assert render_color(make_quad(GREEN, alpha_write=False))[..., 3].max() == 0


def test_depth_only_shape_occludes_later_shapes():
    occluder = make_quad(color_write=False, alpha_write=False)
    assert_colors_close(render_nodes(occluder, make_quad(RED, distance=2), background=BLUE).color, BLUE, 0)


def read_stencil_value(*shapes, antialias):
    """Return the stencil value that `shapes` leave, read with one stencil-tested pixel per bit."""
    bits = [
        make_quad(WHITE, (bit, 0, 1, 1), layer=9, depth_test="always", stencil=g3.Stencil(function="equal", **mask))
        for bit in range(8)
        for mask in [{"reference": 255, "read_mask": 1 << bit}]
    ]
    return int(compute_coverage(render_nodes(*shapes, *bits, antialias=antialias))[0, :8] @ 2 ** np.arange(8))


def make_stencil_quad(distance=1, **stencil):
    return make_quad((0, 0, 0), distance=distance, stencil=g3.Stencil(**stencil))


@pytest.mark.parametrize("start", [0, 77, 255])
def test_stencil_operations(start, antialias):
    results = start, 0, 200, min(start + 1, 255), max(start - 1, 0), 255 - start
    for operation, expected in zip(g3.StencilOp, results, strict=True):
        for second in (
            make_stencil_quad(reference=200, on_pass=operation),
            make_stencil_quad(reference=200, function="never", on_fail=operation, on_pass="invert"),
            make_stencil_quad(2, reference=200, on_depth_fail=operation, on_pass="invert"),
        ):
            assert (
                read_stencil_value(make_stencil_quad(reference=start, on_pass="replace"), second, antialias=antialias)
                == expected
            )
    masked = make_stencil_quad(reference=start, on_pass="replace"), make_stencil_quad(on_pass="invert", write_mask=0x0F)
    assert read_stencil_value(*masked, antialias=antialias) == start ^ 0x0F


@pytest.mark.parametrize("function", COMPARISONS)
def test_stencil_functions(function):
    strips = [make_quad(WHITE, (n, 0, 1, 1), stencil=g3.Stencil(function=function, reference=4 + n)) for n in range(3)]
    passed = compute_coverage(render_nodes(make_stencil_quad(reference=5, on_pass="replace"), *strips))[0, :3]
    np.testing.assert_array_equal(passed, COMPARISONS[function](np.array([4, 5, 6]), 5))


def test_discarded_fragments_do_not_write_stencil(antialias):
    discarded_quad = make_stencil_quad(reference=9, on_pass="replace", on_fail="replace")
    discarded_quad.appearance.alpha_test = "never"
    assert read_stencil_value(discarded_quad, antialias=antialias) == 0


@pytest.mark.parametrize("alpha", [0, 0.25, 0.5, 0.75, 1])
def test_screen_door_coverage_equals_alpha(alpha, antialias):
    frame = render_nodes(make_quad((1, 1, 1, alpha), blend="screen_door"), antialias=antialias)
    assert compute_coverage(frame).mean() == (frame.depth > 0).mean() == alpha
    assert set(np.unique(frame.color)) <= {0, 255}


def test_oit_of_nested_boxes_is_independent_of_submission_order(antialias):
    def make_boxes():
        for size, color in ((2, (1, 0, 0, 0.2)), (1, (0, 1, 0, 0.5))):
            yield g3.Shape3D(g3.box(size), g3.Appearance(color=color, cull="none")).rotate(20, (1, 2, 0))

    camera = g3.Camera(translation=(0, 0, 5))
    forward, reversed_order = (
        render_nodes(*list(make_boxes())[::direction], camera=camera, size=(96, 96), antialias=antialias)
        for direction in (1, -1)
    )
    np.testing.assert_array_equal(forward.color, reversed_order.color)
    assert_colors_close(forward.color[48, 48], (0.2 + 0.8 * 0.25 * 0.2, 0.8 * 0.75, 0))


@pytest.mark.parametrize("seed", range(4))
def test_oit_sorts_intersecting_quads_per_pixel(seed, antialias):
    rng, count = np.random.default_rng(seed), 12
    slopes, colors = rng.uniform(-1, 1, (count, 3)), rng.uniform(0.1, 0.9, (count, 4))
    x, y = np.meshgrid(np.arange(32) + 0.5, -np.arange(32) - 0.5)
    quads, base_quad = [], make_rectangle()
    for (a, b, c), color in zip(slopes, colors, strict=True):
        positions = base_quad.positions.copy()
        positions[:, 2] = a * (positions[:, 0] - 16) + b * (positions[:, 1] + 16) + 9 * c - 100
        quads.append(g3.Shape3D(g3.Geometry(positions, base_quad.triangles), g3.Appearance(color=color)))
    heights = np.array([a * (x - 16) + b * (y + 16) + 9 * c for a, b, c in slopes])
    expected = np.zeros((32, 32, 3))
    for layer in np.where((heights > -3)[..., None], colors[:, None, None], 0)[
        heights.argsort(axis=0), *np.indices(x.shape)
    ]:
        expected += (layer[..., :3] - expected) * layer[..., 3:]
    frame = render_nodes(*quads, make_quad((0, 0, 0), distance=103), antialias=antialias)
    is_separated = np.diff(np.sort([*heights, x * 0 - 3], axis=0), axis=0).min(axis=0) > (1e-3, 0.4)[antialias]
    error = abs(extract_rgb(frame) - expected * 255).max(axis=2)[is_separated]
    assert len(error) > 20
    assert (error <= 2.5).mean() >= (1, 0.9)[antialias]


def test_oit_sorts_pixels_of_one_block_independently(antialias):
    rng, sides = np.random.default_rng(0), [(0, 0, 14, 32), (14, 0, 18, 32)]
    colors, distances = rng.uniform(0, 1, (60, 4)) * (1, 1, 1, 0.4), rng.uniform(1, 9, (60, 2))
    triangles = [(0, 1, 2), (0, 2, 3), (4, 5, 6), (4, 6, 7)]
    position_arrays = (
        np.vstack([make_rectangle(*sides[side], side_distances[side]).positions for side in (0, 1)])
        for side_distances in distances
    )
    appearances = (g3.Appearance(color=color) for color in colors)
    frame = render_nodes(
        *map(g3.Shape3D, (g3.Geometry(positions, triangles) for positions in position_arrays), appearances),
        antialias=antialias,
    )
    for (x, _, width, _), side_distances in zip(sides, distances.T, strict=True):
        expected = np.zeros(3)
        for color in colors[(-side_distances).argsort()]:
            expected += (color[:3] - expected) * color[3]
        assert_colors_close(frame.color[:, x : x + width], expected, 2.5)


def test_thousands_of_translucent_layers(antialias):
    order = np.random.default_rng(0).permutation(3000)
    stack = make_quad((1, 1, 1, 0.5))
    stack.instances = g3.Instances(np.outer(order, (0, 0, -1)), np.where(order[:, None] == 0, RED, BLUE))
    assert_colors_close(render_nodes(stack, antialias=antialias).color, (0.5, 0, 0.5), 1.5)


def test_transparent_background_causes_no_dark_fringe(antialias):
    sphere = g3.Shape3D(g3.sphere(), g3.Appearance(), translation=(0, 0, -3))
    color = render_nodes(sphere, camera=g3.Camera(), background=CLEAR, size=(64, 64), antialias=antialias).color / 255
    np.testing.assert_array_equal((color[..., :3] * color[..., 3:] + 1 - color[..., 3:]).round(6), 1)
    assert len(np.unique(color[..., 3])) == (5 if antialias else 2)


def test_transparent_background_gives_straight_alpha(antialias):
    assert_colors_close(
        render_nodes(make_quad((1, 0.4, 0, 0.6)), background=CLEAR, antialias=antialias).color, (1, 0.4, 0, 0.6)
    )
    both = render_nodes(
        make_quad((1, 0, 0, 0.5)), make_quad((0, 0, 1, 0.5), distance=2), background=CLEAR, antialias=antialias
    )
    assert_colors_close(both.color, (2 / 3, 0, 1 / 3, 0.75), 1.5)


def test_alpha_factor_is_inherited_and_enables_blending():
    inner = g3.Group(make_quad(RED), alpha_factor=0.5)
    assert_colors_close(render_nodes(g3.Group(inner, alpha_factor=0.4), background=BLUE).color, (0.2, 0, 0.8))


def test_depth_output_is_nearest_fragment_above_alpha_threshold(antialias):
    world = g3.World(make_quad((1, 1, 1, 0), distance=1), make_quad((1, 1, 1, 0.3), distance=2), make_quad(distance=3))
    for threshold, expected in ((0, 2), (0.5, 3)):
        np.testing.assert_allclose(render_nodes(world, alpha_threshold=threshold, antialias=antialias).depth, expected)


def test_layers_draw_in_order_and_share_the_depth_buffer():
    assert_colors_close(render_nodes(make_quad(RED, layer=1), make_quad(GREEN)).color, RED, 0)
    assert_colors_close(render_nodes(make_quad(RED, distance=2, layer=1), make_quad(GREEN)).color, GREEN, 0)
    assert_colors_close(render_nodes(make_quad(RED, distance=2, layer=1), make_quad((0, 1, 0, 0.5))).color, RED, 0)


def test_ordered_group_draws_children_in_specified_order(antialias):
    group = g3.OrderedGroup(*(make_quad((*color, 0.5), distance=n) for n, color in enumerate((RED, GREEN, BLUE), 1)))
    assert_colors_close(render_nodes(group, antialias=antialias).color, (0.125, 0.25, 0.5))
    group.order = 2, 0, 1
    assert_colors_close(render_nodes(group, antialias=antialias).color, (0.25, 0.5, 0.125))


@pytest.mark.parametrize("camera", [g3.Camera.perspective, g3.Camera.orthographic])
@pytest.mark.parametrize("method", ["decals", "offset"])
def test_coplanar_layers_do_not_z_fight(camera, method, antialias):
    rng = np.random.default_rng(0)
    for _ in range(10):
        layers = [
            g3.Shape3D(g3.plane(size, segments=segments), g3.Appearance(color=color, cull="none"))
            for size, segments, color in ((9, 1, RED), (2, 7, GREEN), (1, 3, BLUE))
        ]
        if method == "offset":
            for index, layer in enumerate(layers):
                layer.appearance.update(polygon_offset_factor=-index, polygon_offset_units=-index)
        group = g3.DecalGroup(*layers) if method == "decals" else g3.Group(*layers[::-1])
        group.update(translation=(0, 0, -rng.uniform(1.5, 6)), orientation=rng.normal(size=4))
        combined, top = (
            render_nodes(node, camera=camera(), size=(80, 80), antialias=antialias) for node in (group, layers[2])
        )
        np.testing.assert_array_equal(combined.color[..., 2], top.color[..., 2])


def test_hundreds_of_decals_stay_in_order_and_close_to_their_surface(antialias):
    layers = [g3.Shape3D(g3.plane(9, segments=1 + n % 7), g3.Appearance(color=(n / 200, 0, 0))) for n in range(201)]
    group = g3.DecalGroup(*layers, translation=(0, 0, -3)).rotate(40, (1, 2, 0))
    frame, surface = (
        render_nodes(node, camera=g3.Camera(), size=(128, 128), antialias=antialias) for node in (group, layers[0])
    )
    assert_colors_close(frame.color, RED, 0)
    np.testing.assert_allclose(frame.depth, surface.depth, rtol=0.02)


def test_decal_is_occluded_by_nearer_geometry():
    decals = g3.DecalGroup(make_quad(RED, distance=2), make_quad(GREEN, distance=2))
    assert compute_mask_bounds(render_nodes(make_quad(BLUE, (0, 0, 8, 32), 1.999), decals).color[..., 1] > 0) == (
        8,
        0,
        24,
        32,
    )
