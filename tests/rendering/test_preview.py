"""`g3.render` defaults, Frame ownership and saving, and `Frame.explain`."""

import pickle

import numpy as np
import pytest
from PIL import Image
from support.images import (
    BLUE,
    CLEAR,
    RED,
    assert_colors_close,
    compute_mask_bounds,
    make_quad,
    make_renderer,
    make_renderer_options,
    render_nodes,
)

import grove3d as g3

pytestmark = pytest.mark.all_backends


def render(scene, **options):
    return g3.render(scene, **make_renderer_options(size=(120, 90), **options))


@pytest.mark.parametrize("size", [1e-4, 1e-2, 1e3, 1e6])
@pytest.mark.parametrize("relative_offset", [0, 1e3, 1e8])
@pytest.mark.parametrize("in_vertices", [False, True])
@pytest.mark.parametrize("smooth", [False, True])
def test_default_render_is_scale_and_translation_invariant(size, relative_offset, in_vertices, smooth):
    torus, offset = g3.torus(), np.array([1, -2, 0.5]) * relative_offset * size
    torus.normals = torus.normals if smooth else None
    expected = render(torus, antialias=True)
    if in_vertices:
        scene = torus.update(positions=torus.positions.astype(float) * size + offset)
    else:
        scene = g3.Shape3D(torus, scale=size, translation=offset)
    frame = render(scene, antialias=True)
    assert abs(frame.color.astype(int) - expected.color).mean() < 0.02
    covered_in_both = (frame.depth > 0) & (expected.depth > 0)
    np.testing.assert_allclose(frame.depth[covered_in_both] / size, expected.depth[covered_in_both], rtol=1e-4)


@pytest.mark.parametrize("sides", [(1, 1, 1), (50, 1, 1), (1, 50, 1), (1, 1, 50), (9, 0.01, 9), (0.01, 9, 9)])
def test_default_render_fits_and_lights_model(sides):
    frame = render(g3.box(sides))
    x, y, width, height = compute_mask_bounds(frame.depth > 0)
    assert min(x, y, 120 - x - width, 90 - y - height) >= 1
    assert max(width / 120, height / 90) > 0.7
    assert 90 < frame.color[frame.depth > 0, :3].mean() < 220  # distinct from the default background


def test_scene_camera_lights_and_background_override_defaults():
    shape = g3.Shape3D(g3.box(), translation=(0, 0, -4))
    world = g3.World(shape, g3.AmbientLight(color=RED), active_camera=g3.Camera(), background=BLUE)
    np.testing.assert_array_equal(render(world).color, make_renderer((120, 90)).render(world).color)
    minimal_world = g3.World(shape)
    render(minimal_world)
    assert (minimal_world.children, minimal_world.active_camera, minimal_world.background) == ((shape,), None, None)


@pytest.mark.parametrize(
    "scene",
    [
        g3.Geometry([(5, 5, 5)]),
        g3.Geometry([(0, 0, 0), (0, 1, 0)], lines=[0, 1]),
        g3.Sprite3D(np.ones((4, 4))),
        g3.Sprite3D(np.ones((4, 4)), scaled=False, translation=(1e6, 0, 0)),
    ],
)
def test_points_lines_and_sprites_are_framed_too(scene):
    assert render(scene, background=CLEAR).color[..., 3].any()


def make_plane_in_view(**attributes):
    return g3.Shape3D(g3.plane(), **{"appearance": g3.Appearance(), "translation": (0, 0, -3), **attributes})


@pytest.mark.parametrize(
    ("scene", "camera", "expected_text"),
    [
        (g3.World(), {}, "empty"),
        (make_plane_in_view(visible=False), {}, "hidden"),
        (make_plane_in_view(appearance=None), {}, "hidden"),
        (make_plane_in_view(scope=1), {"scope": 2}, "scope"),
        (make_plane_in_view(translation=(0, 0, 3)), {}, "2 behind the camera"),
        (g3.Sprite3D(np.ones((1, 1)), translation=(0, 0, 3)), {}, "1 behind the camera"),
        (make_plane_in_view(), {"near": 4}, "2 clipped by the near plane"),
        (make_plane_in_view(), {"far": 2}, "2 clipped by the far plane"),
        (make_plane_in_view(translation=(9, 0, -3)), {}, "2 outside the field of view"),
        (make_plane_in_view().rotate(180, (0, 1, 0)), {}, "2 culled"),
        (make_plane_in_view(scale=1e-6), {}, "too small"),
        (make_plane_in_view(appearance=g3.Appearance(material=g3.Material())), {}, "no light"),
        (make_plane_in_view(appearance=g3.Appearance(color=(0, 0, 0))), {}, "black colour"),
        (g3.World(make_plane_in_view(), g3.ModelClip([(0, 0, 0, 1)])), {}, "ModelClip"),
        (g3.World(make_plane_in_view(), g3.Fog()), {}, "fog"),
        (make_plane_in_view(), {}, "covers"),
    ],
)
def test_explain_reports_cause_of_blank_frame(scene, camera, expected_text):
    assert expected_text in render_nodes(scene, camera=g3.Camera(**camera)).explain()


def test_blank_frame_retains_scene_for_explain():
    assert (
        "behind the camera"
        in g3.render(g3.box(), g3.Camera(translation=(0, 0, -5)), **make_renderer_options()).explain()
    )


def test_frame_is_unaffected_by_later_renders():
    shape, shared = make_quad(RED), make_renderer()
    camera = g3.Camera.orthographic(translation=(9, -9, 0))
    first = shared.render(shape, camera)
    shape.appearance.color = BLUE
    shared.render(shape, camera).color[:] = 0
    assert_colors_close(pickle.loads(pickle.dumps(first)).color, RED, 0)
    with pytest.raises(AttributeError, match="outputs="):
        _ = shared.render(shape, camera, outputs="color").depth


def test_save_selects_format_by_extension(tmp_path):
    frame = render_nodes(make_quad(RED, (0, 0, 16, 32)), background=CLEAR)
    frame.save(tmp_path / "a.PNG")
    frame.save(tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.PNG") as lossless, Image.open(tmp_path / "a.jpg") as lossy:
        np.testing.assert_array_equal(lossless, frame.color)
        assert_colors_close(np.asarray(lossy)[:, 24:], (1, 1, 1), 3)
    with pytest.raises(g3.InvalidValueError, match=r"try \.png"):
        frame.save(tmp_path / "a.nope")
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    "invalid_call",
    [
        lambda: g3.Renderer(0, 5),
        lambda: g3.Renderer(16385, 5),
        lambda: g3.Renderer(2.5, 5),
        lambda: g3.Renderer(threads=0),
        lambda: g3.Renderer(backend="crayon"),
        lambda: make_renderer().render(g3.World()),
        lambda: make_renderer().render("duck.obj", g3.Camera()),
        lambda: make_renderer().render(g3.World(), g3.Camera(), outputs=("smell",)),
        lambda: make_renderer().render(g3.World(), g3.Camera(), lights=[g3.Group()]),
        lambda: make_renderer().render(g3.World(), g3.Camera(scale=0)),
        lambda: make_renderer().render(g3.World(), g3.Camera.generic(np.zeros((4, 4)))),
        lambda: g3.render("duck.obj"),
        lambda: g3.render(g3.box(), size=(0, 0)),
        lambda: g3.Canvas(8, 8).clear(viewport=(0, 0, 0, 4)),
    ],
)
def test_invalid_arguments_raise_invalid_value_error(invalid_call):
    with pytest.raises(g3.InvalidValueError):
        invalid_call()


@pytest.mark.parametrize(
    ("name", "rgba"), [("transparent", (0, 0, 0, 0)), ("Teal", (0, 128, 128, 255)), ("#10203040", (16, 32, 48, 64))]
)
def test_colours_can_be_named(name, rgba):
    assert tuple(g3.render(g3.World(), size=(1, 1), background=name).color[0, 0]) == rgba


def test_unknown_color_error_includes_name():
    with pytest.raises(g3.InvalidValueError, match="blurple"):
        g3.Appearance(color="blurple")
