"""Renderer attributes that override the scene, and the `size` convention."""

import numpy as np
import pytest
from support.images import make_renderer

import grove3d as g3

pytestmark = pytest.mark.all_backends

CAMERA = g3.Camera(translation=(1, 1, 3)).look_at((0, 0, 0))


def render_color(world, lights=(), **settings):
    return make_renderer((64, 64), **settings).render(world, CAMERA, lights=lights).color


@pytest.mark.parametrize("mode", ["line", "point"])
def test_renderer_polygon_mode_matches_appearance_polygon_mode(mode):
    shape = g3.Shape3D(g3.sphere(1, segments=8))
    world = g3.World(shape, g3.DirectionalLight())
    solid, overridden = render_color(world), render_color(world, polygon_mode=mode)
    assert np.array_equal(render_color(world), solid)
    shape.appearance.polygon_mode = mode
    assert np.array_equal(render_color(world), overridden)
    assert np.array_equal(render_color(world, polygon_mode="fill"), solid)


@pytest.mark.parametrize("extra_lights", [[], [g3.DirectionalLight(direction=(1, 0, -1))]])
def test_scene_lights_can_be_disabled(extra_lights):
    lit_world = g3.World(g3.Shape3D(g3.sphere()), g3.DirectionalLight(color=(1, 0, 0)), g3.AmbientLight())
    assert np.array_equal(
        render_color(lit_world, extra_lights, scene_lights=False),
        render_color(g3.World(g3.Shape3D(g3.sphere())), extra_lights),
    )


@pytest.mark.parametrize("settings", [{"polygon_mode": "line"}, {"scene_lights": False}])
def test_canvas_applies_renderer_overrides(settings):
    world, camera = g3.World(g3.Shape3D(g3.box()), g3.AmbientLight()), g3.Camera(translation=(1, 1, 3))
    canvas = g3.Canvas(32, 32, **settings)
    canvas.draw(world, camera)
    np.testing.assert_array_equal(canvas.frame().color, g3.Renderer(32, 32, **settings).render(world, camera).color)


def test_a_size_is_width_and_height_everywhere():
    renderer, scene, camera = g3.Renderer(size=(5, 3)), g3.World(), g3.Camera()
    frame, views = renderer.render(scene, camera), renderer.render_views(scene, [camera] * 2, outputs="depth")
    renderers = g3.Renderer(5, 3), g3.VectorRenderer(5, 3), g3.Canvas(size=(5, 3)), g3.Viewer(scene, size=(5, 3))
    images = frame, views, g3.Image2D(frame.color), g3.render_svg(scene, size=[5, 3])
    assert {sized_object.size for sized_object in renderers + images} == {(5, 3)} and frame.depth.shape == (3, 5)


@pytest.mark.parametrize("size", [5, (5,), (0, 3), (2.5, 3), "5x3"])
@pytest.mark.parametrize("function", [g3.render, g3.render_svg, g3.framing_camera, g3.Viewer])
def test_invalid_size_error_names_parameter(function, size):
    with pytest.raises(g3.InvalidValueError, match="size"):
        function(g3.World(), size=size)
