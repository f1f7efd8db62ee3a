"""Backgrounds and immediate mode."""

import numpy as np
import pytest
from support.images import (
    BLUE,
    CLEAR,
    GREEN,
    RED,
    assert_colors_close,
    compute_coverage,
    compute_mask_bounds,
    extract_rgb,
    make_canvas,
    make_noise,
    make_pixel_camera,
    make_quad,
    make_renderer,
    render_nodes,
)

import grove3d as g3

pytestmark = pytest.mark.all_backends

PIXELS = make_noise(32, 32, 3)
CAMERAS = [g3.Camera(), g3.Camera(near=2, far=9), g3.Camera.orthographic(), g3.Camera.orthographic(near=-4, far=3)]


def make_sphere(**attributes):
    return g3.Shape3D(g3.sphere(), g3.Appearance(texture=PIXELS), **{"translation": (0, 0, -3), **attributes})


@pytest.mark.parametrize("camera", CAMERAS)
def test_background_image_fills_frame_behind_scene(camera, antialias):
    frame = render_nodes(camera=camera, background=g3.Background(image=PIXELS), antialias=antialias)
    np.testing.assert_array_equal(extract_rgb(frame), PIXELS)
    assert not frame.depth.any()
    wall = g3.Shape3D(g3.plane(99), g3.Appearance(color=RED), translation=(0, 0, -2.9))
    assert_colors_close(
        render_nodes(wall, camera=camera, background=g3.Background(image=PIXELS), antialias=antialias).color, RED, 0
    )


@pytest.mark.parametrize("repeats", list(np.ndindex(2, 2)))
@pytest.mark.parametrize("corner", [(-5, -9), (3, 2), (1_000_003, -70_001)])
def test_background_crop_clips_or_repeats(repeats, corner):
    tile = PIXELS[:7, :12]
    background = g3.Background(BLUE, image=tile, crop=(*corner, 32, 32), repeat_x=repeats[0], repeat_y=repeats[1])
    x, y = np.meshgrid(np.arange(32) + corner[0], np.arange(32) + corner[1])
    inside_image = (repeats[0] | (x >= 0) & (x < 12)).astype(bool) & (repeats[1] | (y >= 0) & (y < 7)).astype(bool)
    np.testing.assert_array_equal(
        extract_rgb(render_nodes(background=background)),
        np.where(inside_image[..., None], tile[y % 7, x % 12], (0, 0, 255)),
    )


def test_empty_crop_shows_color_and_negative_crop_raises():
    assert_colors_close(render_nodes(background=g3.Background(BLUE, image=PIXELS, crop=(0, 0, 0, 5))).color, BLUE, 0)
    with pytest.raises(g3.InvalidValueError, match="negative"):
        g3.Background(image=PIXELS, crop=(0, 0, -1, 5))


def test_no_background_is_transparent(antialias):
    assert not render_nodes(background=None, antialias=antialias).color.any()
    assert_colors_close(
        render_nodes(make_quad(box=(0, 0, 1, 1)), background=(0.2, 0.4, 1, 0.2), antialias=antialias).color[1:],
        (0.2, 0.4, 1, 0.2),
        0.01,
    )


@pytest.mark.parametrize("camera", CAMERAS)
def test_cube_map_follows_camera_rotation_only(camera, antialias):
    colors = make_noise(6, 1, 1, 3)
    background = g3.Background(cube_map=colors)
    for color, direction in zip(colors, np.eye(3).repeat(2, axis=0) * np.tile([1, -1], 3)[:, None], strict=True):
        parent = g3.Group(camera, translation=(1e5, 0, 0)).look_at(
            direction + np.array([1e5, 0, 0]), up=np.roll(direction, 1)
        )
        frame = render_nodes(g3.Fog(far=0.01), camera=camera, background=background, antialias=antialias)
        parent.remove(camera)
        assert_colors_close(frame.color, color / 255, 0.01)


def test_skybox_is_upright_and_unmirrored_from_outside():
    background = g3.Background(cube_map=[PIXELS] * 6)
    assert_colors_close(
        render_nodes(camera=g3.Camera.perspective(90), background=background).color, PIXELS[:, ::-1] / 255
    )


def test_background_geometry_lies_at_infinity(antialias):
    camera = g3.Camera(translation=(50, 0, 0), near=10, far=20)
    expected = render_nodes(make_sphere(), camera=g3.Camera(), antialias=antialias)
    frame = render_nodes(camera=camera, background=g3.Background(geometry=make_sphere()), antialias=antialias)
    assert_colors_close(frame.color, expected.color / 255)
    assert not frame.depth.any()


def test_separate_draw_calls_match_single_render(antialias):
    shapes = (
        make_sphere(),
        make_sphere(translation=(0.7, 0, -3.2)),
        g3.Sprite3D(make_noise(4, 4, 4), translation=(0, 0, -1.5)),
    )
    target, background = make_canvas((90, 70), antialias=antialias), g3.Background(image=PIXELS)
    target.clear(background)
    for shape in shapes:
        target.draw(shape, g3.Camera())
    expected = render_nodes(*shapes, camera=g3.Camera(), size=(90, 70), background=background, antialias=antialias)
    np.testing.assert_array_equal(target.frame().color, expected.color)
    np.testing.assert_array_equal(target.frame().depth, expected.depth)


@pytest.mark.parametrize("corner", [(0, 0), (51, 45), (-9, -11), (85, 60), (500, 0)])
def test_viewport_matches_small_frame_and_preserves_other_pixels(corner, antialias):
    target = make_canvas((100, 80), antialias=antialias)
    viewport = (*corner, 37, 30)
    near_sphere = make_sphere(scale=1.6)
    target.clear(BLUE)
    target.clear(GREEN, viewport=viewport)
    target.draw(near_sphere, g3.Camera(), viewport=viewport)
    viewport_frame = render_nodes(
        near_sphere, camera=g3.Camera(), size=viewport[2:], background=GREEN, antialias=antialias
    )
    color, depth = np.tile([0, 0, 255], (200, 600, 1)), np.zeros((200, 600))
    window = np.s_[corner[1] + 20 : corner[1] + 50, corner[0] + 20 : corner[0] + 57]
    color[window], depth[window] = extract_rgb(viewport_frame), viewport_frame.depth
    assert_colors_close(target.frame().color, color[20:100, 20:120] / 255)
    np.testing.assert_allclose(target.frame().depth, depth[20:100, 20:120], rtol=1e-5)


def test_color_and_depth_clear_independently(antialias):
    target = make_canvas(antialias=antialias)
    target.draw(make_quad(RED), make_pixel_camera())
    target.clear(g3.Background(BLUE, clear_depth=False))
    target.draw(make_quad(GREEN, distance=2), make_pixel_camera())
    assert_colors_close(target.frame().color, BLUE, 0)
    target.clear(g3.Background(RED, clear_color=False))
    target.draw(make_quad(GREEN, (0, 0, 16, 32), 2), make_pixel_camera())
    assert_colors_close(target.frame().color[0], [GREEN] * 16 + [BLUE] * 16, 0)


def test_stencil_persists_between_draw_calls(antialias):
    target, write_stencil = make_canvas(antialias=antialias), g3.Stencil(reference=3, on_pass="replace")
    target.draw(make_quad((0, 0, 0), (4, 5, 6, 7), stencil=write_stencil), make_pixel_camera())
    target.draw(make_quad(stencil=g3.Stencil(function="equal", reference=3)), make_pixel_camera())
    assert compute_mask_bounds(compute_coverage(target.frame())) == (4, 5, 6, 7)


@pytest.mark.parametrize("camera", [g3.Camera(near=1, far=10), g3.Camera.orthographic(near=1, far=10)])
def test_depth_range_determines_occlusion(camera, antialias):
    def draw_layers(*layers):
        target = make_canvas(antialias=antialias)
        for color, distance, depth_range in layers:
            wall = g3.Shape3D(g3.plane(99), g3.Appearance(color=color), translation=(0, 0, -distance))
            target.draw(wall, camera, depth_range=depth_range)
        return target.frame().color

    assert_colors_close(draw_layers((RED, 9, (0, 0.5)), (GREEN, 2, (0.5, 1))), RED, 0)
    assert_colors_close(draw_layers((GREEN, 2, (0.5, 1)), (RED, 9, (0, 0.5))), RED, 0)
    assert_colors_close(draw_layers((RED, 9, (1, 0)), (GREEN, 2, (1, 0))), RED, 0)
    with pytest.raises(g3.InvalidValueError, match="requires a camera with near and far planes"):
        make_canvas().draw(make_sphere(), g3.Camera(), depth_range=(0, 0.5))


def test_perspective_and_orthographic_share_depth_buffer():
    target = make_canvas()
    target.draw(g3.Shape3D(g3.plane(99), g3.Appearance(color=RED), translation=(0, 0, -2)), g3.Camera())
    target.draw(g3.Group(make_quad(GREEN, (0, 0, 16, 32), 1.9), make_quad(BLUE, distance=2.1)), make_pixel_camera())
    assert_colors_close(target.frame().color[0], [GREEN] * 16 + [RED] * 16, 0)
    np.testing.assert_allclose(target.frame().depth[0], [1.9] * 16 + [2] * 16, rtol=1e-6)


@pytest.mark.parametrize("camera", [g3.Camera(), g3.Camera.orthographic(3)])
def test_paste_restores_color_and_depth(camera):
    first, second, size = make_sphere(), make_sphere(translation=(0.6, 0, -3.1)), (61, 40)
    target = make_canvas(size)
    target.paste(render_nodes(first, camera=camera, size=size), camera)
    target.draw(second, camera)
    expected = render_nodes(first, second, camera=camera, size=size)
    np.testing.assert_array_equal(target.frame().color, expected.color)
    np.testing.assert_allclose(target.frame().depth, expected.depth, rtol=1e-5)


def test_overlay_blends_per_pixel_and_preserves_depth(antialias):
    target, label = make_canvas(antialias=antialias), make_noise(5, 9, 4)
    target.draw(make_quad(BLUE, distance=2), make_pixel_camera())
    target.overlay(label, 26, -1)
    expected, visible_region = np.tile(np.array(BLUE, float), (32, 32, 1)), label[1:, :6] / 255
    expected[:4, 26:] += (visible_region[..., :3] - BLUE) * visible_region[..., 3:]
    assert_colors_close(target.frame().color, expected)
    np.testing.assert_allclose(target.frame().depth, 2)


def test_a_new_canvas_is_transparent():
    assert_colors_close(make_canvas().frame().color, CLEAR, 0)


def test_render_into_texture_used_by_scene():
    image = g3.Image2D(np.zeros((32, 32, 3)))
    world = g3.World(make_quad(RED, (0, 0, 16, 32)), make_quad(box=(16, 0, 16, 32), texture=image))
    for red_count in (16, 24, 28):
        make_renderer().render_into(image, world, make_pixel_camera(), background=(0, 0, 0))
        assert (image.pixels[9, :, 0] > 128).sum() == red_count
    assert image.pixels.shape == (32, 32, 3)


def test_render_into_keeps_the_renderers_settings():
    world, image = g3.World(make_quad(RED, (4, 4, 20, 20))), g3.Image2D(np.zeros((32, 32, 4)))
    wireframe_renderer = make_renderer(polygon_mode="line")
    wireframe_renderer.render_into(image, world, make_pixel_camera())
    np.testing.assert_array_equal(image.pixels, wireframe_renderer.render(world, make_pixel_camera()).color)


def test_renderer_properties_report_capabilities():
    properties = make_renderer(antialias=True).properties()
    assert properties["samples"] == 4
    assert properties["max_texture_units"] >= 8
    assert properties["generation_modes"] == tuple(g3.GenerationMode)
