"""What is seen through glass, against Fresnel's equations, Snell's law and Beer's law.

Scenes have no environment light, and walls are emissive, so that all radiance in a pane is transmitted radiance.
"""

import numpy as np
import pytest
from support.images import (
    BLACK,
    CLEAR,
    SIZE,
    make_canvas,
    make_noise,
    make_pixel_camera,
    make_quad,
    make_rectangle,
    make_renderer,
    render_nodes,
)

import grove3d as g3
from grove3d.core import limits
from grove3d.core.srgb import decode_srgb

pytestmark = pytest.mark.all_backends

WALL = np.array([0.9, 0.6, 0.3])
TINTS = np.array([[0.9, 0.5, 0.7], [0.5, 0.9, 0.8], [0.8, 0.7, 0.5], [0.7, 0.8, 0.9], [0.5, 0.5, 0.5]])
LEFT_HALF, RIGHT_HALF = (0, 0, 16, 32), (16, 0, 16, 32)


def make_glass(color=(1, 1, 1), **attributes):
    """Return smooth glass that reflects nothing, unless `attributes` say otherwise."""
    defaults = {"transmission": 1, "metallic": 0, "roughness": 0, "specular": 0}
    return g3.PhysicalMaterial(base_color=tuple(color), **defaults | attributes)


def make_pane(distance=1, box=(), color=(1, 1, 1), **attributes):
    return make_quad(box=box, distance=distance, material=make_glass(color, **attributes))


def make_wall(radiance=WALL, distance=50, box=(), **attributes):
    material = g3.PhysicalMaterial(base_color=(0, 0, 0), specular=0, metallic=0, emissive=tuple(radiance), **attributes)
    return make_quad(box=box, distance=distance, material=material)


def render_radiance(*nodes, environment=0, **options):
    world = g3.World(g3.EnvironmentLight(panorama=np.ones((2, 4, 3)), intensity=environment), *nodes)
    return render_nodes(world, outputs=("linear_color",), **options).linear_color


def assert_radiance(actual, expected):
    """The tolerance is that of HDR texels: each layer rounds to 9 bits of the largest channel."""
    actual = actual[..., :3]
    np.testing.assert_allclose(actual, np.broadcast_to(expected, actual.shape), atol=0.006 * np.max(expected) + 1e-4)


def locate_edge(profile):
    """Return the position in pixels of a step from 1 to 0."""
    return (profile / profile[0]).sum()


@pytest.mark.parametrize("antialias", [False, True])
def test_a_tinted_pane_multiplies_the_radiance_behind_it(antialias):
    image = render_radiance(
        make_pane(box=LEFT_HALF, color=TINTS[0]), make_wall(emissive_strength=20), antialias=antialias
    )
    assert_radiance(image[:, :16], 20 * WALL * TINTS[0])
    assert_radiance(image[:, 16:], 20 * WALL)


def test_a_pane_transmits_what_it_does_not_reflect():
    assert_radiance(render_radiance(make_pane(specular=1, ior=2), make_wall()), WALL * (1 - (1 / 3) ** 2))


def test_a_smooth_thin_pane_keeps_every_pixel():
    wall = make_wall((1, 1, 1), emissive_map=make_noise(32, 32, 3))
    assert_radiance(render_radiance(make_pane(), wall), render_radiance(wall.duplicate())[..., :3])


@pytest.mark.parametrize("count", [2, limits.TRANSMISSION_LAYERS, limits.TRANSMISSION_LAYERS + 1])
def test_panes_in_a_row_multiply_up_to_the_layer_limit(count):
    """Each pane starts 4 pixels farther right."""
    panes = [make_pane(1 + index, (4 * index, 0, 32, 32), TINTS[index]) for index in range(count)]
    image = render_radiance(*panes, make_wall(), antialias=True)
    for index in range(count):
        tints = TINTS[: min(index + 1, limits.TRANSMISSION_LAYERS)]
        assert_radiance(image[:, 4 * index : 4 * index + 4], WALL * tints.prod(axis=0))


@pytest.mark.parametrize("distance", [0.01, 3, 1e4])
def test_slanted_panes_in_perspective_are_each_counted_once(distance):
    panes = [
        g3.Shape3D(g3.plane(100), g3.Appearance(material=make_glass(tint)), translation=(0, 0, -1 - index / 100))
        for index, tint in enumerate(TINTS[:2])
    ]
    for pane in panes:
        pane.rotate(55, (1, 0.4, 0))
    image = render_radiance(
        g3.Group(*panes, scale=distance), camera=g3.Camera.perspective(fovy=30), background=(1, 1, 1)
    )
    assert_radiance(image, TINTS[0] * TINTS[1])


def test_a_wall_between_panes_hides_the_farther_pane():
    nodes = make_pane(1, color=TINTS[0]), make_wall(distance=2, box=LEFT_HALF), make_pane(3, color=TINTS[1])
    image = render_radiance(*nodes, make_wall((1, 1, 1)))
    assert_radiance(image[:, :16], WALL * TINTS[0])
    assert_radiance(image[:, 16:], TINTS[0] * TINTS[1])


def test_blended_surfaces_count_once_in_front_of_between_and_behind_panes():
    nodes, expected = [make_wall()], WALL
    for index in range(3):
        film = g3.PhysicalMaterial(unlit=True, base_color=(*np.eye(3)[index] * 0.5, 0.25))
        nodes.append(make_quad(distance=10 - 2 * index, material=film))
        expected = 0.25 * np.eye(3)[index] * 0.5 + 0.75 * expected
        if index < 2:
            nodes.append(make_pane(9 - 2 * index, color=TINTS[index]))
            expected = expected * TINTS[index]
    assert_radiance(render_radiance(*nodes), expected)


@pytest.mark.parametrize("scale", [1, 2])
def test_a_volume_follows_beers_law(scale):
    pane = make_pane(thickness=3, attenuation_color=(0.5, 0.8, 1), attenuation_distance=2)
    pane.scale = scale
    assert_radiance(render_radiance(pane, make_wall()), WALL * np.power([0.5, 0.8, 1], 3 * scale / 2))


def test_a_double_sided_volume_attenuates_once():
    material = make_glass(thickness=2, attenuation_color=(0.5, 0.8, 1), attenuation_distance=2)
    cube = g3.Shape3D(g3.box((64, 64, 2)), g3.Appearance(material=material, cull="none"), translation=(16, -16, -5))
    assert_radiance(render_radiance(cube, make_wall()), WALL * (0.5, 0.8, 1))


@pytest.mark.parametrize(("ior", "dispersion"), [(1, 0), (1.5, 0), (1.5, 10)])
def test_a_tilted_volume_shifts_the_image_by_snells_law(ior, dispersion):
    thickness, angle = 12, np.radians(50)
    material = make_glass(ior=ior, thickness=thickness, dispersion=dispersion)
    slab = g3.Shape3D(g3.plane(60), g3.Appearance(material=material), translation=(16, -16, -25))
    slab.rotate(np.degrees(angle), (0, 1, 0))
    image = render_radiance(slab, make_wall((1, 1, 1), 90, LEFT_HALF))
    iors = ior + (ior - 1) * dispersion / 40 * np.array([-1, 0, 1])
    shifts = thickness * np.sin(angle - np.arcsin(np.sin(angle) / iors))
    assert [locate_edge(profile) for profile in image[16, :, :3].T] == pytest.approx(16 + shifts, abs=0.05)


@pytest.mark.bounds_checked
def test_roughness_blurs_symmetrically_and_conserves_energy():
    widths = []
    for roughness in (0, 0.5, 0.8):
        profile = render_radiance(make_pane(roughness=roughness), make_wall((1, 1, 1), box=LEFT_HALF))[16, :, 0]
        assert profile + profile[::-1] == pytest.approx(1, abs=0.02)
        assert (np.diff(profile) < 0.003).all()
        widths.append(profile[16:].sum())
    assert widths[0] < 0.01 < widths[1] < widths[2] / 2


def test_a_surface_in_front_of_rough_glass_does_not_blur_into_it():
    image = render_radiance(make_wall((0, 0, 1), 1, LEFT_HALF), make_pane(2, roughness=0.8), make_wall())
    assert_radiance(image[:, 16:], WALL)


@pytest.mark.bounds_checked
def test_a_surface_just_behind_slanted_glass_has_no_holes_with_antialiasing():
    pane = g3.Shape3D(g3.plane(200), g3.Appearance(material=make_glass()), translation=(16, -16, -50))
    wall = g3.Shape3D(g3.plane(200), make_wall().appearance, translation=(16, -16, -50.01))
    for shape in (pane, wall):
        shape.rotate(60, (0, 1, 0))
    image = render_radiance(pane, wall, antialias=True)
    assert_radiance(image, WALL)


def test_glass_over_a_transparent_background_is_opaque_and_shows_the_environment():
    nodes = make_pane(box=(0, 0, 24, 32), color=TINTS[0]), make_wall(box=(0, 0, 8, 32))
    image = render_radiance(*nodes, environment=2, background=CLEAR)
    assert_radiance(image[:, :8], WALL * TINTS[0])
    assert_radiance(image[:, 8:24], 2 * TINTS[0])
    assert (image[..., 3] == (np.arange(32) < 24)).all()


def test_glass_shows_a_background_image():
    pixels = make_noise(32, 32, 3)
    assert_radiance(render_radiance(make_pane(color=TINTS[0]), background=pixels), decode_srgb(pixels / 255) * TINTS[0])


@pytest.mark.parametrize("tone_mapping", ["neutral", "aces"])
def test_display_colors_look_the_same_through_clear_glass(tone_mapping):
    nodes = g3.EnvironmentLight(intensity=0), make_pane(box=LEFT_HALF), make_quad((0.6, 0.4, 0.3), (0, 0, 32, 16), 5)
    color = render_nodes(*nodes, background=(0.7, 0.7, 0.7), tone_mapping=tone_mapping, exposure=2).color.astype(int)
    assert abs(color[:, :16] - color[:, 16:]).max() <= 1


def test_transmission_combines_with_an_alpha_mask():
    mask = g3.Texture2D([[[1.0, 1, 1, 0], [1, 1, 1, 1]]], mag_filter="nearest")
    material = make_glass(TINTS[0], base_color_map=mask)
    broken = make_quad(material=material, blend="replace", alpha_test="greater_or_equal", alpha_threshold=0.5)
    image = render_radiance(broken, make_pane(2, color=TINTS[1]), make_wall())
    assert_radiance(image[:, :16], WALL * TINTS[1])
    assert_radiance(image[:, 16:], WALL * TINTS[1] * TINTS[0])


def test_editing_transmission_takes_effect_in_the_next_frame():
    pane, renderer = make_pane(transmission=0), make_renderer()
    world = g3.World(g3.EnvironmentLight(intensity=0), pane, make_wall())
    for transmission in (0, 0.5, 0):
        pane.appearance.material.transmission = transmission
        frame = renderer.render(world, make_pixel_camera(), outputs=("linear_color", "depth"), background=BLACK)
        assert_radiance(frame.linear_color, WALL * transmission)
        assert frame.depth == pytest.approx(1)


def test_glass_on_a_canvas_shows_earlier_draws():
    canvas, size = make_canvas(tone_mapping="none"), (16, SIZE[1])
    canvas.clear((1, 1, 1))
    canvas.draw(make_quad((1, 0, 1), (24, 0, 8, 32), 5), make_pixel_camera())
    pane = g3.Shape3D(make_rectangle(), g3.Appearance(material=make_glass((1, 1, 0))))
    canvas.draw(g3.World(g3.EnvironmentLight(intensity=0), pane), make_pixel_camera(size), viewport=RIGHT_HALF)
    expected = np.repeat([(255, 255, 255), (255, 255, 0), (255, 0, 0)], [16, 8, 8], axis=0)
    assert abs(canvas.frame().color[..., :3] - expected).max() <= 1
