"""Exposure, tone mapping, linear blending, the linear colour output, and the accumulation of faint layers."""

import io
import itertools

import numpy as np
import pytest
from support.colors import TONE_CURVES, apply_display_transform, decode_srgb, encode_srgb
from support.images import (
    BLACK,
    CLEAR,
    SIZE,
    WHITE,
    assert_colors_close,
    make_canvas,
    make_noise,
    make_pixel_camera,
    make_quad,
    make_rectangle,
    make_renderer,
    render_nodes,
)

import grove3d as g3
from grove3d.rendering.backends.interface import run_job

pytestmark = pytest.mark.all_backends

BOTH_OUTPUTS = "color", "linear_color"
ROUNDING = 0.75
"""Half a level, plus the error of the shaders' sRGB encoding."""


def make_emitter(radiance, alpha=1, box=(), distance=1, **appearance):
    """Return a lit physical quad whose radiance in `render_dark` is `radiance`."""
    strength = max(*radiance, 1)
    emissive = np.divide(radiance, strength)
    material = g3.PhysicalMaterial(base_color=(0, 0, 0, alpha), emissive=emissive, emissive_strength=strength)
    return make_quad(box=box, distance=distance, material=material, **appearance)


def make_unlit(color, box=(), distance=1, **appearance):
    material = g3.PhysicalMaterial(base_color=color, unlit=True)
    return make_quad(box=box, distance=distance, material=material, **appearance)


def make_dark_world(*nodes):
    return g3.World(*nodes, g3.EnvironmentLight(intensity=0))


def render_dark(*nodes, outputs=BOTH_OUTPUTS, **options):
    return render_nodes(make_dark_world(*nodes), outputs=outputs, **options)


def assert_linear_close(frame, expected):
    """The tolerance is that of the GPU back end's half floats."""
    actual = frame.linear_color
    np.testing.assert_allclose(actual, np.broadcast_to(expected, actual.shape), rtol=3e-3, atol=1e-5)


@pytest.mark.parametrize("is_blended", [False, True])
@pytest.mark.parametrize("curve", TONE_CURVES)
def test_tone_curves_match_their_published_formulas(curve, is_blended):
    rng = np.random.default_rng(1)
    radiances = rng.uniform(0, 1, (256, 3)) ** 2 * 2.0 ** np.linspace(-7, 7, 256)[:, None]
    radiances[:4] = (0, 0, 0), (1, 1, 1), (50, 0, 0), (0.05, 0.5, 0.79)
    appearance = {"blend": "alpha"} if is_blended else {}
    quads = [
        make_emitter(radiance, box=(index % 16 * 2, index // 16 * 2, 2, 2), **appearance)
        for index, radiance in enumerate(radiances)
    ]
    frame = render_dark(*quads, tone_mapping=curve, exposure=1.5)
    image = radiances.reshape(16, 16, 3).repeat(2, axis=0).repeat(2, axis=1)
    assert_colors_close(frame.color, apply_display_transform(image * 1.5, curve), 1)
    assert_linear_close(frame, np.dstack([image, np.ones(SIZE)]))


def test_default_curve_shows_a_base_color_plus_fresnel_as_the_base_color():
    base_color = np.array([0.1, 0.4, 0.7])
    assert_colors_close(render_dark(make_emitter(base_color + 0.04)).color, encode_srgb(base_color), ROUNDING)


def test_settings_apply_between_frames_and_to_each_view():
    world, renderer, camera = make_dark_world(make_emitter((2, 1, 0.5))), make_renderer(), make_pixel_camera()
    for curve, exposure in itertools.product(TONE_CURVES, (0, 0.25)):
        renderer.update(tone_mapping=curve, exposure=exposure)
        frames = renderer.render_views(world, [camera, camera], outputs=BOTH_OUTPUTS)
        assert_colors_close(frames.color, apply_display_transform(np.array([2, 1, 0.5]) * exposure, curve), ROUNDING)
        assert_linear_close(frames, (2, 1, 0.5, 1))


@pytest.mark.parametrize("settings", [{"exposure": -1}, {"exposure": np.nan}, {"tone_mapping": "filmic"}])
def test_invalid_settings_are_rejected(settings):
    with pytest.raises(g3.InvalidValueError, match=next(iter(settings))):
        make_renderer(**settings)


@pytest.mark.parametrize("depth_sort", [True, False])
def test_half_transparent_white_over_black_is_188(depth_sort):
    frame = render_dark(make_unlit((1, 1, 1, 0.5), depth_sort=depth_sort), exposure=4)
    assert_colors_close(frame.color, (*encode_srgb(np.full(3, 0.5)), 1), ROUNDING)
    assert_linear_close(frame, (0.5, 0.5, 0.5, 1))


@pytest.mark.parametrize("antialias", [False, True])
def test_radiance_is_blended_in_depth_order_before_tone_mapping(antialias):
    layers = [((0.1, 0.2, 0.3), 1), ((6, 0, 1), 0.25), ((0, 2, 0), 0.5), ((0.3, 0.3, 9), 0.1)]
    expected = np.zeros(3)
    for radiance, alpha in layers:
        expected += (radiance - expected) * alpha
    # An off-screen triangle moves the bounds of each shape, so that its fragments arrive out of depth order.
    quads = [make_emitter(*layer, distance=9 - index) for index, layer in enumerate(layers)]
    for quad, tilt in zip(quads, (0, 0.1, 30, 0.1), strict=True):
        extra = [(-500, 0, tilt - 20), (-501, 0, tilt - 20), (-500, 1, tilt)]
        positions = np.vstack([quad.geometry.positions, extra])
        quad.geometry = g3.Geometry(positions, [*quad.geometry.triangles, (4, 5, 6)])
    frame = render_dark(*quads[::-1], antialias=antialias, exposure=0.5)
    assert_colors_close(frame.color, apply_display_transform(expected * 0.5), 1)
    assert_linear_close(frame, (*expected, 1))


@pytest.mark.bounds_checked
def test_intersecting_layers_blend_in_the_order_of_each_sample():
    size, red, blue = (70, 9), np.array([4, 0, 0]), np.array([0, 0, 2])
    flat, tilted = (make_emitter(radiance, 0.5, box=(0, 0, *size), distance=50) for radiance in (red, blue))
    positions = tilted.geometry.positions.copy()
    positions[:, 2] += positions[:, 0] - 33.5  # nearer than `flat` from the centre of column 33
    tilted.geometry.positions = positions
    expected = np.tile(red / 2 + blue / 4, (9, 70, 1))
    expected[:, 33], expected[:, 34:] = (red + blue) * 3 / 8, red / 4 + blue / 2
    frame = render_dark(flat, tilted, size=size, antialias=True, outputs="linear_color")
    assert_linear_close(frame, np.dstack([expected, np.ones((9, 70))]))


def test_transparent_background_gets_straight_alpha():
    frame = render_dark(make_emitter((4, 0, 0), 0.5, distance=2), make_emitter((0, 1, 0), 0.5), background=CLEAR)
    radiance = np.array([1, 0.5, 0]) / 0.75
    assert_linear_close(frame, (*radiance, 0.75))
    assert_colors_close(frame.color, (*apply_display_transform(radiance), 0.75), 1.5)
    assert not render_dark(background=CLEAR).linear_color.any()


@pytest.mark.parametrize("as_shape", [False, True])
def test_photo_behind_translucent_radiance_is_not_tone_mapped(as_shape):
    photo, radiance = make_noise(*SIZE, 3), np.array([3, 0.5, 0.2])
    texture = g3.Texture2D(photo, mag_filter="nearest")
    shapes = [make_quad(distance=2, texture=texture)] * as_shape
    pane = make_emitter(radiance, 0.25, box=(0, 0, 16, 32))
    frame = render_dark(*shapes, pane, background=BLACK if as_shape else photo, tone_mapping="aces", exposure=2)
    np.testing.assert_array_equal(frame.color[:, 16:, :3], photo[:, 16:])
    behind = decode_srgb(photo[:, :16] / 255) * 0.75
    assert_colors_close(frame.color[:, :16], encode_srgb(behind + 0.25 * TONE_CURVES["aces"](radiance * 2)), 1)
    np.testing.assert_allclose(frame.linear_color[:, :16, :3], behind + 0.25 * radiance, rtol=3e-3)


def test_classic_material_blends_over_the_displayed_radiance():
    emitter = make_emitter((8, 1, 0.2), 1, distance=2, blend="alpha")
    frame = render_dark(emitter, make_quad((0, 0, 1, 0.4)))
    assert_colors_close(frame.color, apply_display_transform(np.array([8, 1, 0.2])) * 0.6 + (0, 0, 0.4), 1)
    assert frame.linear_color[0, 0, 0] == pytest.approx(decode_srgb((1.055 * 8 ** (1 / 2.4) - 0.055) * 0.6), rel=0.01)


CLASSIC_STATES = [
    *({"blend": blend} for blend in ("alpha", "alpha_add", "modulate", "modulate_x2", "replace")),
    {"blend_factors": ("one_minus_dst_color", "one_minus_src_color")},
    {"depth_sort": False},
    {"raster_op": "xor", "blend": "replace"},
    {"color_write": False},
    {"alpha_write": False},
]


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("state", CLASSIC_STATES, ids=str)
def test_classic_and_opaque_pixels_do_not_depend_on_linear_blending_elsewhere(state, antialias):
    textures = [make_noise(8, 8, 4, seed=seed) | np.uint8([0, 0, 0, 32]) for seed in range(2)]
    textures = [g3.Texture2D(texels, mag_filter="nearest") for texels in textures]
    shapes = [make_quad(box=(0.3, 2, 24, 24), distance=2 - n, texture=textures[n], **state) for n in range(2)]
    shapes.append(make_emitter((2, 0.5, 0.1), box=(5.4, 9, 20, 20), distance=3))
    options = {"background": (0.2, 0.4, 0.6), "antialias": antialias, "outputs": "color", "tone_mapping": "agx"}
    expected = render_dark(*shapes, backend="cpu", **options).color
    actual = render_dark(*shapes, make_unlit((1, 1, 1, 0.5), box=(30, 0, 2, 32)), **options).color
    # A device rounds its multisample resolve differently.
    tolerance = 0 if make_renderer().backend == "cpu" else 1
    np.testing.assert_allclose(actual[:, :30].astype(int), expected[:, :30], atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    ("blend", "expected"),
    [("alpha_add", (2.2, 0.5, 0.45)), ("modulate", (0.8, 0.08, 0.1)), ("replace", (0.4, 0.2, 0.4))],
)
def test_other_blend_modes_act_on_radiance(blend, expected):
    frame = render_dark(make_emitter((2, 0.4, 0.25), distance=2), make_emitter((0.4, 0.2, 0.4), 0.5, blend=blend))
    expected = np.array(expected)
    assert_linear_close(frame, (*expected, 1))
    assert_colors_close(frame.color, apply_display_transform(expected), 1)


@pytest.mark.parametrize("is_blended", [False, True])
def test_samples_are_tone_mapped_before_the_resolve(is_blended):
    emitter = make_emitter((1000, 1000, 1000), box=(0, 0, 8.5, 32), blend="alpha" if is_blended else "auto")
    frame = render_dark(emitter, antialias=True)
    assert_colors_close(frame.color[:, 8], (0.5, 0.5, 0.5), 1)
    np.testing.assert_allclose(frame.linear_color[:, 8], np.tile((500, 500, 500, 1), (32, 1)), rtol=1e-3)


@pytest.mark.parametrize("is_blended", [False, True])
def test_fog_user_shaders_and_raster_operations_see_display_values(is_blended):
    radiance, blend = np.array([3, 0.6, 0.1]), "alpha" if is_blended else "auto"
    display, options = apply_display_transform(radiance * 0.5, "aces"), {"exposure": 0.5, "tone_mapping": "aces"}
    fog = g3.Fog("linear", color=(0.2, 0.4, 1), near=0, far=4)
    fogged = render_dark(make_emitter(radiance, blend=blend), fog, **options)
    assert_colors_close(fogged.color, 0.75 * display + 0.25 * np.array([0.2, 0.4, 1]), 1)

    material = make_emitter(radiance).appearance.material
    inverted = g3.ShaderAppearance(fragment=lambda fragment, _: 1 - fragment.color.rgb, material=material, blend=blend)
    assert_colors_close(render_dark(g3.Shape3D(make_rectangle(), inverted), **options).color, 1 - display, 1)
    exclusive_or = make_emitter(radiance, raster_op="xor", blend=blend)
    assert_colors_close(render_dark(exclusive_or, background=WHITE, **options).color, 1 - display, 1)


def test_identity_shader_keeps_high_radiance_in_linear_color():
    material = make_emitter((40, 1, 0.01)).appearance.material
    appearance = g3.ShaderAppearance(fragment=lambda fragment, _: fragment.color.rgb, material=material)
    assert_linear_close(render_dark(g3.Shape3D(make_rectangle(), appearance), exposure=3), (40, 1, 0.01, 1))


def test_linear_color_covers_every_tile_and_leaves_other_outputs_unchanged():
    size, quad = (131, 70), make_emitter((2, 3, 4), 0.5, box=(60, 3, 10, 10))
    options = {"size": size, "background": (0.2, 0.6, 1), "antialias": True}
    frame = render_dark(quad, outputs=("linear_color", "depth", "node_id"), **options)
    expected = np.tile([*decode_srgb(np.array([0.2, 0.6, 1])), 1], (70, 131, 1))
    expected[3:13, 60:70, :3] = (expected[0, 0, :3] + (2, 3, 4)) / 2
    assert_linear_close(frame, expected)
    reference = render_dark(quad, outputs=("depth", "node_id"), **options)
    np.testing.assert_array_equal(frame.node_id, reference.node_id)
    np.testing.assert_allclose(frame.depth, reference.depth, rtol=1e-6)


@pytest.mark.parametrize("antialias", [False, True])
def test_canvas_keeps_radiance_between_draws(antialias):
    options, camera = {"antialias": antialias, "exposure": 0.5, "tone_mapping": "agx"}, make_pixel_camera()
    shapes = [
        make_quad((0.2, 0.9, 0.4), box=(0, 0, 32, 8), distance=4),
        make_emitter((9, 1, 0), box=(0, 0, 16, 32), distance=3),
        make_emitter((0, 0, 2), 0.5, distance=2),
    ]
    canvas = make_canvas(**options)
    for _ in range(2):
        canvas.clear((0.5, 0.2, 0.2))
        assert_colors_close(canvas.frame().color, (0.5, 0.2, 0.2), 0.5)
        for shape in shapes:
            canvas.draw(make_dark_world(shape.duplicate()), camera)
        expected = render_dark(*[shape.duplicate() for shape in shapes], background=(0.5, 0.2, 0.2), **options)
        assert_colors_close(canvas.frame().color, expected.color / 255, 1)
        assert_linear_close(canvas.frame(BOTH_OUTPUTS), expected.linear_color)
    canvas.clear(WHITE, viewport=(0, 0, 8, 32))
    canvas.overlay(np.full((32, 4, 3), 77, np.uint8), 28)
    expected.color[:, :8], expected.color[:, 28:, :3] = 255, 77
    assert_colors_close(canvas.frame().color, expected.color / 255, 1)


@pytest.mark.parametrize("curve", TONE_CURVES)
def test_inverted_display_colors_return_to_their_values(curve):
    photo, renderer = make_noise(*SIZE, 3) // 4 + np.uint8(80), make_renderer(tone_mapping=curve, exposure=3)
    photo[0] = np.linspace(0, 220, 32)[:, None]
    image, world = np.zeros((*SIZE, 4), np.float32), make_dark_world(make_emitter((5, 0.2, 1), box=(0, 16, 32, 16)))
    job = renderer._build_job(world, make_pixel_camera(), {"linear_color": image}, photo, ())
    run_job(renderer._backend, job._replace(inverts_display_transform=True), 1)
    assert_colors_close(photo[:16], apply_display_transform(image[:16, :, :3] * 3, curve), 1)
    np.testing.assert_allclose(image[16:], np.tile((5, 0.2, 1, 1), (16, 32, 1)), rtol=3e-3)


def test_linear_color_is_saved_as_exr_and_npz(tmp_path):
    exr = pytest.importorskip("OpenEXR")
    frame = render_dark(make_emitter((300, 0.5, 0.001), 0.25, box=(0, 0, 20, 9)), background=CLEAR, size=(33, 17))
    frame.save(tmp_path / "frame.EXR")
    stored = exr.File(str(tmp_path / "frame.EXR")).channels()["RGBA"].pixels
    np.testing.assert_allclose(stored[[0, -1], 0], [(75, 0.125, 0.00025, 0.25), (0, 0, 0, 0)], rtol=3e-3)
    frame.save(file := io.BytesIO(), format="exr")
    np.testing.assert_array_equal(g3.load_image(file.getvalue()).pixels, frame.linear_color)
    frame.save(tmp_path / "frame.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "frame.npz")["linear_color"], frame.linear_color)


def test_exr_needs_one_view_of_linear_color(tmp_path):
    with pytest.raises(g3.InvalidValueError, match="needs the linear_color output"):
        render_dark(outputs="color").save(tmp_path / "frame.exr")
    views = make_renderer().render_views(g3.World(), [make_pixel_camera()] * 2, outputs="linear_color")
    with pytest.raises(g3.InvalidValueError, match="one view"):
        views.save(tmp_path / "frame.exr")
    assert not list(tmp_path.iterdir())


def make_layers(source, alpha, layer_count):
    """Return `layer_count` white layers whose `alpha` comes from `source`."""
    geometry, appearance, attributes = make_rectangle(), g3.Appearance(color=(1, 1, 1, alpha)), {}
    if source == "instances":
        translations = np.outer(np.arange(layer_count), (0, 0, -0.01))
        instances = g3.Instances(translations, np.tile((1, 1, 1, alpha), (layer_count, 1)))
        return [g3.Shape3D(geometry, g3.Appearance(), instances=instances)]
    if source == "unsorted":
        appearance.depth_sort = False
    elif source == "texture":
        appearance = g3.Appearance(texture=np.full((2, 2, 4), (255, 255, 255, round(alpha * 255)), np.uint8))
    elif source == "vertices":
        geometry, appearance = make_rectangle(colors=[(1.0, 1.0, 1.0, alpha)] * 4), g3.Appearance()
    elif source == "node":
        appearance, attributes = g3.Appearance(), {"alpha_factor": alpha}
    elif source == "shader":
        appearance = g3.ShaderAppearance(fragment=lambda *_: (1, 1, 1, alpha))
    return [g3.Shape3D(geometry, appearance, translation=(0, 0, -0.01 * n), **attributes) for n in range(layer_count)]


@pytest.mark.parametrize(
    ("source", "alpha"),
    [
        *(("color", alpha) for alpha in (0.001, 0.02)),
        *((source, 1 / 255) for source in ("unsorted", "texture", "vertices", "instances", "node", "shader")),
    ],
)
def test_faint_classic_layers_accumulate(source, alpha):
    expected = 1 - (1 - alpha) ** 400
    assert_colors_close(render_nodes(*make_layers(source, alpha, 400)).color, (expected,) * 3 + (1,), 1)
    assert_colors_close(render_nodes(*make_layers(source, alpha, 400), background=CLEAR).color, (1, 1, 1, expected), 1)


def test_faint_layers_accumulate_on_a_canvas():
    canvas, camera, quad = make_canvas(), make_pixel_camera(), make_quad((1, 1, 1, 0.0015))
    canvas.clear(BLACK)
    for _ in range(60):
        canvas.draw(quad, camera)
    assert_colors_close(canvas.frame().color, (1 - 0.9985**60,) * 3, 1)
