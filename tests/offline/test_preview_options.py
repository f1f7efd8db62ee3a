"""The lighting and framing options, through each interface that takes them, by their effect on the image."""

import os
import pickle
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.colors import decode_srgb
from support.command_line import run_cli
from support.panoramas import add_disc, make_panorama
from support.paths import REPOSITORY_ROOT

import grove3d as g3
from grove3d.cli import grove3d
from grove3d.offline.render_options import RenderOptions
from grove3d.rendering.preview.preview_options import PREVIEW_OPTION_NAMES
from grove3d.viewer.window import Window

SIZE = 64, 48
CENTER = SIZE[1] // 2, SIZE[0] // 2
RED, GREEN, BLUE = np.eye(3) * 0.5
PANORAMA = make_panorama(
    lambda directions: np.select([directions[..., 1:2] > 0.8, directions[..., 2:] > 0.7], [GREEN, RED], BLUE), 64
)
"""Green about +Y, red about +Z and blue elsewhere."""
MIRROR = g3.Appearance(material=g3.PhysicalMaterial(base_color=(1, 1, 1), metallic=1, roughness=0))
MATTE = g3.Appearance(material=g3.PhysicalMaterial(base_color=(0.8, 0.8, 0.8), metallic=0, roughness=1))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    save_panorama(PANORAMA, "colors.exr")


def save_panorama(radiance, path):
    g3.Frame({"linear_color": np.dstack([radiance, np.ones(radiance.shape[:2])]).astype(np.float32)}).save(path)


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGBA"))


def save_model(world):
    with warnings.catch_warnings(action="ignore", category=g3.Grove3DWarning):  # some lights are not portable
        g3.save(world, "model.glb")
    return "model.glb"


def format_arguments(options):
    arguments = ["--size", "{}x{}".format(*SIZE)]
    for name, value in options.items():
        flag = name.replace("_", "-")
        arguments.append(f"--{'' if value else 'no-'}{flag}" if isinstance(value, bool) else f"--{flag}={value}")
    return arguments


def draw_with_render(world, **options):
    return g3.render(world, size=SIZE, **options).color


def draw_with_render_file(world, **options):
    g3.render_file(world, "image.png", size=SIZE, **options)
    return read_pixels("image.png")


def draw_with_render_command(world, **options):
    result = run_cli("render", save_model(world), "-o", "image.png", *format_arguments(options))
    assert result.exit_code == 0, result.stderr
    return read_pixels("image.png")


def capture_window_frame(open_window):
    frames = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Window, "run", lambda window: frames.append(window.viewer.frame))
        open_window()
    return frames[0].color


def draw_with_show(world, **options):
    return capture_window_frame(lambda: g3.show(world, size=SIZE, **options))


def draw_with_view_command(world, **options):
    return capture_window_frame(lambda: run_cli("view", save_model(world), *format_arguments(options)))


def capture_state(world):
    return [
        (instance, [attribute.get_stored(instance) for attribute in instance._attributes.values()])
        for instance in world.find_all(g3.SceneObject)
    ]


@pytest.fixture(
    params=[draw_with_render, draw_with_render_file, draw_with_render_command, draw_with_show, draw_with_view_command]
)
def draw(request):
    """Return a function that renders through one interface, and asserts that the scene is unchanged."""

    def draw_checked(world, **options):
        initial_state = capture_state(world)
        pixels = request.param(world, **options)
        np.testing.assert_equal(capture_state(world), initial_state)
        return pixels.astype(int)

    return draw_checked


def make_ball(appearance=MIRROR, *nodes):
    return g3.World(g3.Shape3D(g3.sphere(segments=32), appearance), *nodes)


def make_ball_on_floor(*nodes):
    return make_ball(MATTE, g3.Shape3D(g3.box(), MATTE, scale=(5, 0.2, 5), translation=(0, -1.1, 0)), *nodes)


def measure_coverage(pixels):
    """Return the width and height in pixels of the opaque part of an image, through its centre."""
    return pixels[CENTER[0], :, 3].sum() / 255, pixels[:, CENTER[1], 3].sum() / 255


def assert_radiance(pixel, expected):
    np.testing.assert_allclose(decode_srgb(pixel[:3] / 255), expected, atol=0.015)


def assert_darkens(shaded, unshaded):
    difference = (unshaded - shaded)[..., :3]
    assert difference.min() >= -2 and (difference.min(axis=2) > 10).sum() > 15


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"view": "front"}, RED),
        ({"view": "top"}, GREEN),
        ({"view": "right"}, BLUE),
        ({"view": "right", "environment_rotation": 90}, RED),
        ({"view": "top", "up": "z"}, GREEN),
        ({"view": "right", "up": "-x", "environment_rotation": 90}, RED),
        ({"view": "front", "exposure": 0.25}, RED / 4),
    ],
)
def test_mirror_reflects_the_environment_file(draw, options, expected):
    pixels = draw(make_ball(), environment="colors.exr", tone_mapping="none", ambient_occlusion=False, **options)
    assert_radiance(pixels[CENTER], expected)


def test_environment_background_rotates_with_the_light(draw):
    options = {"background": "environment", "tone_mapping": "none", "view": "left"}
    own_environment = make_ball(MIRROR, g3.EnvironmentLight(panorama=PANORAMA))
    assert_radiance(draw(own_environment, **options)[0, 0], BLUE)
    assert_radiance(draw(own_environment, environment_rotation=90, **options)[0, 0], RED)
    assert_radiance(draw(make_ball(), environment="colors.exr", environment_rotation=90, **options)[0, 0], RED)


def test_rotation_applies_to_the_environment_and_background_of_the_scene(draw):
    light = g3.EnvironmentLight(panorama=PANORAMA)
    world = make_ball(MIRROR, light).update(background=g3.Background(panorama=light.panorama))
    assert_radiance(draw(world, environment_rotation=90, tone_mapping="none", view="right")[CENTER], RED)
    assert_radiance(draw(world, environment_rotation=90, tone_mapping="none", view="left")[0, 0], RED)


def test_studio_and_none_replace_the_environment_of_the_scene(draw):
    world, default_pixels = make_ball(MIRROR, g3.EnvironmentLight(panorama=PANORAMA)), draw(make_ball())
    np.testing.assert_allclose(draw(world, environment="studio"), default_pixels, atol=1)
    assert abs(draw(make_ball(), environment_rotation=90) - default_pixels).max() > 40
    world.add(g3.DirectionalLight(direction=(0, -1, 0)))
    assert not draw(world, environment="none", view="front")[CENTER][:3].any()


def test_tone_mapping_selects_the_curve(draw):
    world = make_ball(MATTE, g3.EnvironmentLight(panorama=PANORAMA))
    camera, center_colors = g3.framing_camera(world, SIZE), set()
    for curve in g3.ToneMapping:
        expected = g3.Renderer(*SIZE, tone_mapping=curve, exposure=4).render(world, camera).color[CENTER]
        np.testing.assert_array_equal(draw(world, tone_mapping=curve, exposure=4)[CENTER], expected)
        center_colors.add(tuple(expected))
    assert len(center_colors) == len(g3.ToneMapping)


def test_shadows_apply_to_the_key_light_and_the_sun(draw):
    world = make_ball_on_floor()
    assert_darkens(draw(world, shadows=True), draw(world))
    save_panorama(add_disc(PANORAMA, (-1, 1, 0), 3, (500, 500, 500)), "sun.exr")
    options = {"environment": "sun.exr", "tone_mapping": "none"}
    assert_darkens(draw(world, **options), draw(world, shadows=False, **options))


@pytest.mark.parametrize(
    "make_light",
    [
        lambda **attributes: g3.DirectionalLight(direction=(1, -1, 0), **attributes),
        lambda **attributes: g3.PointLight(position=(-2, 3, 0), **attributes),
    ],
    ids=["directional", "point"],
)
def test_shadows_override_the_lights_of_the_scene(draw, make_light):
    shadowed, unshadowed = (make_ball_on_floor(make_light(shadows=shadows)) for shadows in (True, False))
    assert_darkens(draw(shadowed), draw(unshadowed))
    np.testing.assert_array_equal(draw(unshadowed, shadows=True), draw(shadowed))
    np.testing.assert_allclose(draw(shadowed, shadows=False), draw(unshadowed), atol=1)


@pytest.mark.parametrize("up", ["y", "z"])
def test_ground_shadow_is_below_the_model(draw, up):
    options = {"background": "transparent", "margin": 0.2, "up": up}
    added_alpha = (draw(make_ball(), ground_shadow=True, **options) - draw(make_ball(), **options))[..., 3]
    assert added_alpha[CENTER[0] :].max() > 50 > added_alpha[: CENTER[0] - 8].max()


def test_ambient_occlusion_is_on_where_the_lights_are_supplied(draw):
    unlit, lit = make_ball_on_floor(), make_ball_on_floor(g3.AmbientLight(intensity=0.5))
    for world, options, expected in [(unlit, {}, True), (lit, {"environment": "colors.exr"}, True), (lit, {}, False)]:
        images = {value: draw(world, ambient_occlusion=value, **options) for value in (False, True)}
        assert ((images[False] - images[True]).max(axis=2) > 5).sum() > 15
        np.testing.assert_array_equal(draw(world, **options), images[expected])


def test_variant_selects_the_appearance(draw):
    world = make_ball(g3.Appearance(color=(1, 0, 0), material=None))
    world.find(g3.Shape3D).variants = {"blue": g3.Appearance(color=(0, 0, 1), material=None)}
    assert draw(world, variant="blue")[CENTER].tolist() == [0, 0, 255, 255]
    assert draw(world)[CENTER].tolist() == [255, 0, 0, 255]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"view": "front", "orthographic": True}, (43.2 / 2, 43.2)),
        ({"view": "right", "orthographic": True, "margin": 0.25}, (32, 32 / 2)),
        ({"view": "front", "up": "z", "orthographic": True, "margin": 0}, (12, 48)),
        ({"view": "front", "margin": 0.25}, (12, 24)),
    ],
)
def test_framing_options_set_the_size_of_the_model(draw, options, expected):
    world = g3.World(g3.Shape3D(g3.box(), MATTE, scale=(1, 2, 4)), camera := g3.Camera(translation=(0, 0, 90)))
    pixels = draw(world.update(active_camera=camera), background="transparent", **options)
    np.testing.assert_allclose(measure_coverage(pixels), expected, atol=0.6)


@pytest.mark.parametrize("fovy", [10, 90])
def test_fovy_sets_the_foreshortening(draw, fovy):
    near = g3.Shape3D(g3.plane((0.25, 2)), MATTE)
    far = g3.Shape3D(g3.plane((2, 0.5)), MATTE, translation=(0, 0, -1))
    pixels = draw(g3.World(near, far), background="transparent", view="front", margin=0, fovy=fovy)
    distance = 1 / np.tan(np.radians(fovy) / 2)
    np.testing.assert_allclose(measure_coverage(pixels), (48 * distance / (distance + 1), 48), atol=0.6)


def test_commands_and_manual_have_every_option():
    table = (REPOSITORY_ROOT / "docs/options.md").read_text("utf-8")
    assert re.findall(r"^\| `(\w+)` \| `--", table, re.MULTILINE) == list(PREVIEW_OPTION_NAMES)
    for name in ("render", "view"):
        assert {parameter.name for parameter in grove3d.get_command(None, name).params} >= set(PREVIEW_OPTION_NAMES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"environment": "missing.hdr"}, "expected studio, none or an existing image file, not 'missing.hdr'"),
        ({"view": "side"}, "expected front, right"),
        ({"variant": "blue"}, "there is no variant 'blue'"),
        ({"margin": 0.5}, "margin"),
        ({"fovy": 40, "orthographic": True}, "fovy and orthographic are mutually exclusive"),
        ({"margin": 0, "camera": g3.Camera()}, "camera and margin are mutually exclusive"),
        ({"background": "environment"}, "requires a panorama"),
    ],
)
@pytest.mark.parametrize("interface", [draw_with_render, draw_with_render_file, draw_with_show])
def test_invalid_options_name_the_cause(interface, options, message):
    with pytest.raises(g3.InvalidValueError, match=message):
        interface(make_ball(), **options)


def test_svg_takes_framing_options_and_rejects_lighting_options():
    g3.render_file(g3.box(), "box.svg", size=SIZE, orthographic=True, view="front", margin=0, style="wireframe")
    assert re.search(r"\b8[ ,]0\b", Path("box.svg").read_text())
    with pytest.raises(g3.InvalidValueError, match="ground_shadow requires a raster format"):
        g3.render_file(g3.box(), "box.svg", ground_shadow=True)


def test_up_axis_rotates_the_studio_in_svg():
    def render_fills(world, **options):
        g3.render_file(world, "ball.svg", size=SIZE, view=(30, 20), **options)
        return set(re.findall(r"#[0-9a-f]{6}\b", Path("ball.svg").read_text()))

    expected = render_fills(make_ball())
    actual = render_fills(make_ball().rotate(90, (1, 0, 0)), up="z")
    assert len(expected) > 20 and len(actual ^ expected) < len(expected) / 20


def test_command_writes_linear_color_before_exposure():
    arguments = save_model(make_ball()), *format_arguments({"environment": "colors.exr", "view": "front"})
    assert run_cli("render", *arguments, "--exposure", 3, "-o", "linear.exr").exit_code == 0
    assert run_cli("render", *arguments, "--outputs", "linear_color", "-o", "linear.npz").exit_code == 0
    with np.load("linear.npz") as arrays:
        np.testing.assert_allclose(arrays["linear_color"][CENTER], (*RED, 1), atol=0.02)
        np.testing.assert_allclose(g3.load_image("linear.exr").pixels[..., :3], arrays["linear_color"][..., :3], 1e-3)


def test_output_cannot_replace_the_environment():
    contents = Path("colors.exr").read_bytes()
    g3.render(make_ball(), size=SIZE, environment="colors.exr")  # the second load is from the cache
    with pytest.raises(g3.InvalidValueError, match="choose another name"):
        g3.render_file(make_ball(), "colors.exr", environment="colors.exr")
    assert Path("colors.exr").read_bytes() == contents


def test_video_frames_take_the_options():
    options = {"environment": "colors.exr", "tone_mapping": "none", "view": "front", "orthographic": True}
    g3.render_file(make_ball(), "frame%d.png", size=SIZE, duration=2, fps=1, **options)
    assert_radiance(read_pixels("frame0.png")[CENTER], RED)
    assert_radiance(read_pixels("frame1.png")[CENTER], BLUE)


def test_ground_stays_at_the_lowest_point_of_a_video():
    keyframes = g3.KeyframeSequence([0, 1, 2], [(0, 0, 0), (0, 3, 0), (0, 0, 0)])
    ball = g3.Shape3D(g3.sphere(segments=32), MIRROR, tracks=[g3.AnimationTrack(keyframes, "translation")])
    options = {"size": SIZE, "fps": 1, "background": "transparent"}
    g3.render_file(ball, "shadow%d.png", ground_shadow=True, **options)
    g3.render_file(ball, "plain%d.png", **options)
    grounded, airborne = (
        read_pixels(f"shadow{index}.png")[..., 3].astype(int) - read_pixels(f"plain{index}.png")[..., 3]
        for index in (0, 1)
    )
    assert grounded.max() > 50 > airborne.max()


def test_batch_digest_depends_on_every_option():
    values = {"environment": "colors.exr", "tone_mapping": "agx", "up": "z", "view": "top", "margin": 0.1}
    values |= {"environment_rotation": 9, "exposure": 2, "fovy": 9, "variant": "blue"}
    changed_options = [RenderOptions(**{name: values.get(name, True)}) for name in PREVIEW_OPTION_NAMES]
    digests = [options.compute_digest() for options in (*changed_options, RenderOptions())]
    assert len(set(digests)) == len(digests)
    assert [pickle.loads(pickle.dumps(options)).compute_digest() for options in changed_options] == digests[:-1]


def test_batch_renders_again_when_the_environment_file_changes():
    options = {"size": SIZE, "environment": "colors.exr", "tone_mapping": "none", "view": "front"}
    model = save_model(make_ball())
    assert [g3.render_batch(model, "out", **options)[0].skipped for _ in range(2)] == [False, True]
    assert_radiance(read_pixels("out/model.png")[CENTER], RED)
    save_panorama(PANORAMA[..., ::-1], "swapped.exr")
    os.replace("swapped.exr", "colors.exr")
    assert not g3.render_batch(model, "out", **options)[0].skipped
    assert_radiance(read_pixels("out/model.png")[CENTER], BLUE)


def test_viewer_orbits_about_the_up_axis_and_keeps_assigned_occlusion():
    viewer = g3.Viewer(make_ball_on_floor(), size=SIZE, up="x", view="top")
    viewer.orbit.circle(40, 0)
    np.testing.assert_allclose(viewer.camera.world_transform[:3, 2], (1, 0, 0), atol=1e-6)
    assert viewer.update(0) and viewer.renderer.ambient_occlusion
    viewer.renderer.ambient_occlusion = False
    viewer.refresh()
    assert viewer.update(1) and not viewer.renderer.ambient_occlusion
