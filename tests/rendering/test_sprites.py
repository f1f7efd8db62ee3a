"""Sprite3D and Raster, checked against the M3G specification's size formula and rendering rules."""

import numpy as np
import pytest
from support.images import (
    BLUE,
    GREEN,
    RED,
    assert_colors_close,
    compute_coverage,
    compute_mask_bounds,
    extract_rgb,
    make_noise,
    make_pixel_camera,
    make_quad,
    render_nodes,
)

import grove3d as g3

pytestmark = pytest.mark.all_backends

PIXELS = make_noise(6, 8, 3) | 1
WHITE = np.ones((1, 1, 3))
VIEW_CENTER = (16, -16, -2)


def compute_projection_matrix(camera, aspect):
    if camera.projection == "orthographic":
        return np.diag([2 / camera.height / aspect, 2 / camera.height, -0.01, 1])
    focal_length = 1 / np.tan(np.radians(camera.fovy) / 2)
    return np.array([[focal_length / aspect, 0, 0, 0], [0, focal_length, 0, 0], [0, 0, -1, -0.2], [0, 0, -1, 0]])


@pytest.mark.parametrize("make_camera", [g3.Camera.perspective, g3.Camera.orthographic])
@pytest.mark.parametrize("seed", range(3))
def test_scaled_sprite_size_matches_the_m3g_formula(make_camera, seed, antialias):
    rng, size = np.random.default_rng(seed), np.array([240, 180])
    for _ in range(12):
        camera = make_camera(rng.uniform(60, 90) if make_camera == g3.Camera.perspective else rng.uniform(7, 12))
        camera.update(translation=rng.normal(size=3), orientation=rng.normal(size=4), scale=rng.uniform(0.5, 2))
        view_from_sprite = np.eye(4)
        view_from_sprite[:3] = np.column_stack([rng.uniform(-1, 1, (3, 3)), rng.uniform((-1, -1, -9), (1, 1, -4))])
        sprite = g3.Sprite3D(WHITE, matrix=camera.transform @ view_from_sprite)

        origin, projection = view_from_sprite[:, 3], compute_projection_matrix(camera, size[0] / size[1])
        dx, dy = np.linalg.norm(view_from_sprite[:3, :2], axis=0)
        o, x, y = (
            clip[:3] / clip[3] for clip in (projection @ (origin + step) for step in (0, (dx, 0, 0, 0), (0, dy, 0, 0)))
        )
        expected = np.linalg.norm([x - o, y - o], axis=1) * size / 2

        frame = render_nodes(sprite, camera=camera, size=tuple(size), antialias=antialias)
        left, top, *extent = compute_mask_bounds(frame.depth > 0)
        np.testing.assert_allclose(extent, expected, atol=1)
        np.testing.assert_allclose(
            (left + extent[0] / 2, top + extent[1] / 2), (o[:2] * (1, -1) + 1) * size / 2, atol=0.51
        )
        np.testing.assert_allclose(frame.depth[frame.depth > 0], -origin[2], rtol=1e-5)
        assert extract_rgb(frame)[..., 0].sum() / 255 == pytest.approx(expected.prod(), abs=expected.sum() + 1)


@pytest.mark.parametrize("size", [(32, 32), (33, 31)])
@pytest.mark.parametrize("shape", [(6, 8), (5, 7)])
def test_unscaled_sprite_maps_texels_to_pixels_at_any_distance(size, shape, antialias):
    pixels = PIXELS[: shape[0], : shape[1]]
    for position in ((0, 0, -1), (0.13, 0.07, -2), (10, -20, -500)):
        sprite = g3.Sprite3D(pixels, scaled=False, translation=position, scale=9).rotate(70, (1, 2, 3))
        frame = render_nodes(sprite, camera=g3.Camera(), size=size, antialias=antialias)
        x, y, width, height = compute_mask_bounds(compute_coverage(frame))
        np.testing.assert_array_equal(extract_rgb(frame)[y : y + height, x : x + width], pixels)
        np.testing.assert_allclose(
            (x + width / 2, y + height / 2), g3.Camera().project(position, size)[:2] + 0.5, atol=0.51
        )


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize(
    "crop", [(2, 1, 4, 2), (2, 1, -4, 2), (2, 1, 4, -2), (-2, -1, 6, 4), (5, 3, -6, -8), (-2, -2, 12, 10), (9, 0, 2, 2)]
)
def test_crop_can_mirror_and_extend_beyond_the_image(crop, scaled, antialias):
    x, y, width, height = crop
    cropped = np.pad(PIXELS, ((9, 9), (9, 9), (0, 0)))[9 + y : 9 + y + abs(height), 9 + x : 9 + x + abs(width)]
    zoom = 2 if scaled else 1
    cropped = cropped[:: np.sign(height), :: np.sign(width)].repeat(zoom, axis=0).repeat(zoom, axis=1)
    expected = np.pad(cropped, [(16 - side // 2,) * 2 for side in cropped.shape[:2]] + [(0, 0)])
    sprite = g3.Sprite3D(PIXELS, scaled=scaled, crop=crop, translation=VIEW_CENTER, scale=(*cropped.shape[1::-1], 1))
    frame = render_nodes(sprite, antialias=antialias)
    np.testing.assert_array_equal(extract_rgb(frame), expected)
    np.testing.assert_array_equal(frame.depth > 0, compute_coverage(frame))


def test_attributes_that_hide_a_sprite():
    for attributes in ({"crop": (0, 0, 0, 4)}, {"appearance": None}, {"visible": False}, {"scope": 2}, {"scale": 0}):
        sprite = g3.Sprite3D(PIXELS, translation=VIEW_CENTER, scale=8)
        assert compute_coverage(render_nodes(sprite, camera=make_pixel_camera(scope=1))).any()
        assert not compute_coverage(render_nodes(sprite.update(**attributes), camera=make_pixel_camera(scope=1))).any()


@pytest.mark.parametrize("scaled", [False, True])
def test_near_and_far_planes_clip_the_entire_sprite(scaled):
    camera = g3.Camera(near=1, far=5)
    for z, is_visible in ((2, False), (0, False), (-0.9, False), (-1.1, True), (-4.9, True), (-5.1, False)):
        assert (
            compute_coverage(
                render_nodes(g3.Sprite3D(WHITE, scaled=scaled, translation=(0, 0, z)), camera=camera)
            ).any()
            == is_visible
        )


def test_sprite_is_visible_when_its_origin_is_outside_the_viewport():
    assert compute_mask_bounds(
        compute_coverage(render_nodes(g3.Sprite3D(WHITE, translation=(-2, -16, -1), scale=10)))
    ) == (0, 11, 3, 10)


def test_setting_the_image_resets_the_crop_and_scaled_is_read_only():
    sprite = g3.Sprite3D(PIXELS, scaled=False, crop=(0, 0, 2, 2), translation=VIEW_CENTER)
    assert compute_coverage(render_nodes(sprite)).sum() == 4
    sprite.image = np.ones((3, 5))
    assert compute_mask_bounds(compute_coverage(render_nodes(sprite)))[2:] == (5, 3)
    with pytest.raises(AttributeError, match="fixed"):
        sprite.scaled = True


def make_fullscreen_sprite(image, **appearance):
    return g3.Sprite3D(image, g3.Appearance(**appearance), translation=VIEW_CENTER, scale=32)


def test_only_fog_layer_colour_and_compositing_apply(antialias):
    ignored = {"material": g3.Material(), "texture": PIXELS, "cull": "front", "polygon_mode": "line"}
    assert_colors_close(
        render_nodes(make_fullscreen_sprite(WHITE, color=RED, **ignored), antialias=antialias).color, RED, 0
    )
    fog = g3.Fog(color=BLUE, near=1, far=5)
    assert_colors_close(
        render_nodes(make_fullscreen_sprite(WHITE, fog=fog), antialias=antialias).color, (0.75, 0.75, 1)
    )
    assert_colors_close(render_nodes(make_fullscreen_sprite(WHITE), fog, antialias=antialias).color, (0.75, 0.75, 1))
    assert_colors_close(
        render_nodes(
            make_fullscreen_sprite(WHITE, color=RED, layer=1), make_fullscreen_sprite(WHITE), antialias=antialias
        ).color,
        RED,
        0,
    )


def test_sprite_is_depth_tested_at_its_origin(antialias):
    frame = render_nodes(
        make_fullscreen_sprite(WHITE),
        make_quad(RED, (0, 0, 8, 32), 1.9),
        make_quad(GREEN, distance=2.1),
        antialias=antialias,
    )
    assert_colors_close(frame.color[3], [RED] * 8 + [(1, 1, 1)] * 24, 0)


def test_alpha_threshold_and_alpha_factor(antialias):
    ramp = g3.Image2D([[0, 85, 170, 255]], format="alpha")
    assert_colors_close(
        render_nodes(make_fullscreen_sprite(ramp), antialias=antialias).color[9, 4::8, :1], [[0], [1 / 3], [2 / 3], [1]]
    )
    cutout_frame = render_nodes(make_fullscreen_sprite(ramp, alpha_threshold=0.5, blend="replace"), antialias=antialias)
    assert (
        compute_mask_bounds(compute_coverage(cutout_frame))
        == compute_mask_bounds(cutout_frame.depth > 0)
        == (16, 0, 16, 32)
    )
    assert_colors_close(
        render_nodes(make_fullscreen_sprite(WHITE).update(alpha_factor=0.4), antialias=antialias).color, [0.4] * 3
    )


def test_transparent_texels_do_not_bleed_color(antialias):
    pixels = np.where(make_noise(64, 64, 1) > 128, (255, 0, 0, 255), (0, 255, 0, 0))
    for scale, smooth in ((20, False), (200, True)):
        frame = render_nodes(make_fullscreen_sprite(pixels).update(scale=scale, smooth=smooth), antialias=antialias)
        assert extract_rgb(frame)[..., 0].any()
        assert not extract_rgb(frame)[..., 1].any()


def test_sprites_that_share_an_image_share_its_texels():
    import tracemalloc

    image = g3.Image2D(make_noise(256, 256, 3))
    world = g3.World(*(g3.Sprite3D(image, translation=VIEW_CENTER) for _ in range(200)))
    render_nodes(g3.Sprite3D(image))
    tracemalloc.start()
    render_nodes(world)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_raster_is_anchored_at_its_top_left_corner(antialias):
    raster = g3.Raster(PIXELS, translation=(4, -9, -2), offset=(3, -2))
    frame = render_nodes(raster, antialias=antialias)
    assert compute_mask_bounds(compute_coverage(frame)) == (7, 7, 8, 6)
    np.testing.assert_array_equal(extract_rgb(frame)[7:13, 7:15], PIXELS)
    raster.translation = (-5, -9, -2)
    assert not compute_coverage(render_nodes(raster)).any()
    assert compute_mask_bounds(compute_coverage(render_nodes(raster.update(clip_position=False)))) == (0, 7, 6, 6)


@pytest.mark.parametrize("camera", [g3.Camera.perspective(90), g3.Camera.orthographic(2)])
def test_raster_supports_per_pixel_depth(camera, antialias):
    depths = np.tile([0, 1, 2, 4, 5, 9, 0, 2.5], (6, 1))
    wall = g3.Shape3D(g3.plane(99), g3.Appearance(color=BLUE), translation=(0, 0, -3))
    frame = render_nodes(
        g3.Raster(PIXELS, depth=depths, translation=(0, 0, -7)), wall, camera=camera, antialias=antialias
    )
    nearer = (depths > 0) & (depths < 3)
    np.testing.assert_allclose(frame.depth[16:22, 16:24], np.where(nearer, depths, 3), rtol=1e-5)
    np.testing.assert_array_equal(extract_rgb(frame)[16:22, 16:24], np.where(nearer[..., None], PIXELS, (0, 0, 255)))
