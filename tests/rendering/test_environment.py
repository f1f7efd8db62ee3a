"""Environment light and panorama backgrounds, against integration in NumPy."""

import re

import numpy as np
import pytest
from support.images import extract_rgb, make_renderer, make_renderer_options, render_nodes
from support.panoramas import (
    GRADIENT,
    add_disc,
    compute_texel_areas,
    compute_texel_directions,
    integrate_lobe,
    make_panorama,
)

import grove3d as g3
from grove3d.core.srgb import decode_srgb, encode_srgb
from grove3d.shading.codegen.numpy_evaluator import evaluate, to_symbolic_vector
from grove3d.shading.ir.graph import make_constant
from grove3d.shading.ir.vectors import Mat, Vec
from grove3d.shading.studio import evaluate_studio

pytestmark = pytest.mark.all_backends

CAMERA = {"translation": (0, 0, 5)}
ORIENTATION = g3.quaternion(50, (1, 2, 3))
ROTATION = g3.Group(orientation=ORIENTATION).world_transform[:3, :3]
SUN_DIRECTION = np.array([0.6, 0.8, 0])


def render_radiance(world, camera, size=48, **options):
    return make_renderer((size, size)).render(world, camera, outputs="linear_color", **options).linear_color[..., :3]


def render_sphere(material, *lights, **appearance):
    """Return the linear RGB and the normals of the pixels well inside a sphere that is seen along -Z."""
    sphere = g3.Shape3D(g3.sphere(1, segments=96), g3.Appearance(material=material, **appearance))
    world, camera = g3.World(sphere, *lights), g3.Camera.orthographic(2, **CAMERA)
    x, y = np.meshgrid(*[(np.arange(48) + 0.5) / 24 - 1] * 2)
    normals = np.dstack([x, -y, np.sqrt((1 - x * x - y * y).clip(0))])
    if isinstance(material, g3.Material):
        pixels = decode_srgb(make_renderer((48, 48)).render(world, camera).color[..., :3] / 255)
    else:
        pixels = render_radiance(world, camera)
    return pixels[normals[..., 2] > 0.5], normals[normals[..., 2] > 0.5]


def make_metal(roughness):
    return g3.PhysicalMaterial(base_color=(1, 1, 1), metallic=1, roughness=roughness)


def make_matte():
    return g3.PhysicalMaterial(base_color=(1, 1, 1), roughness=1, specular=0)


def make_sunny_panorama():
    return add_disc(np.full((128, 256, 3), 0.1), SUN_DIRECTION, 2, (400, 300, 200))


@pytest.mark.parametrize("roughness", [0, 0.25, 0.45, 0.6, 0.9])
def test_metal_reflects_the_ggx_integral_of_a_rotated_panorama(roughness):
    def compute_radiance(directions):
        return 0.4 + 0.35 * np.sin(5 * directions + directions[..., ::-1])

    panorama = make_panorama(compute_radiance)
    light = g3.EnvironmentLight(panorama=panorama, scale=(1, 2, 3), intensity=0.9)
    world = g3.World(g3.Shape3D(g3.box(), g3.Appearance(material=make_metal(roughness))), light)
    for orientation in np.random.default_rng(0).normal(size=(12, 4)):
        light.orientation = orientation
        direction = g3.Group(orientation=orientation).world_transform[2:3, :3]
        expected = integrate_lobe(panorama, direction, roughness) if roughness else compute_radiance(direction)
        pixel = render_radiance(world, g3.Camera.orthographic(0.5, **CAMERA), size=4)[2, 2]
        np.testing.assert_allclose(pixel, expected[0] * 0.9, atol=0.01)


@pytest.mark.parametrize("shading", ["per_pixel", "gouraud", None], ids=["classic", "gouraud", "physical"])
def test_matte_surface_shows_the_irradiance(shading):
    material = g3.Material(diffuse=(1, 1, 1), specular=(0, 0, 0)) if shading else make_matte()
    light = g3.EnvironmentLight(panorama=GRADIENT, orientation=ORIENTATION, color=(1, 0.5, 1))
    pixels, normals = render_sphere(material, light, shading=shading or "per_pixel")
    np.testing.assert_allclose(pixels, (1 + normals @ ROTATION * 2 / 3) * 0.4 * (1, 0.5, 1), atol=0.008)


def test_classic_specular_matches_a_sum_of_directional_lights():
    directions = np.random.default_rng(0).normal(size=(50_000, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    material = g3.Material(diffuse=(0, 0, 0), specular=(1, 1, 1), shininess=40)
    pixels, normals = render_sphere(material, g3.EnvironmentLight(panorama=np.ones((1, 1, 3))))
    pixels, normals = pixels[normals[:, 2] > 0.85], normals[normals[:, 2] > 0.85]
    half_vectors = directions + np.array([0, 0, 1])
    half_vectors /= np.linalg.norm(half_vectors, axis=1, keepdims=True)
    expected = 4 * ((normals @ half_vectors.T).clip(0) ** 40 * (normals @ directions.T > 0)).mean(axis=1)
    np.testing.assert_allclose(encode_srgb(pixels[:, 0]), expected, atol=0.02)


def test_zero_intensity_removes_the_studio_and_leaves_classic_materials_unchanged():
    assert render_sphere(make_metal(0.3), g3.EnvironmentLight(intensity=0))[0].max() == 0
    lights = g3.AmbientLight(intensity=0.2), g3.DirectionalLight(intensity=0.5)
    expected = render_sphere(g3.Material(), *[light.duplicate() for light in lights])[0]
    np.testing.assert_array_equal(render_sphere(g3.Material(), *lights, g3.EnvironmentLight(intensity=0))[0], expected)


def test_sun_keeps_its_energy_and_direction():
    panorama = make_sunny_panorama()
    light = g3.EnvironmentLight(panorama=panorama, orientation=ORIENTATION, intensity=0.8, shadows=False)
    pixels, normals = render_sphere(make_matte(), light)
    np.testing.assert_allclose(pixels[::9], integrate_lobe(panorama, normals[::9] @ ROTATION, 1) * 0.8, atol=0.008)


def test_sun_casts_shadows_and_follows_edits():
    ground = g3.Shape3D(g3.box((8, 0.1, 8)), g3.Appearance(material=make_matte()), translation=(0, -0.05, 0))
    caster = g3.Shape3D(g3.sphere(0.5), g3.Appearance(material=make_matte()), translation=SUN_DIRECTION * 2.5)
    light = g3.EnvironmentLight(panorama=np.full((128, 256, 3), 0.1))
    world = g3.World(ground, caster, light)
    camera = g3.Camera.orthographic(4, translation=(0, 9, 0)).look_at((0, 0, 0), up=(0, 0, -1))
    np.testing.assert_allclose(render_radiance(world, camera)[[24, 4], 24], 0.1, atol=0.004)

    light.panorama.pixels = make_sunny_panorama()
    lit = integrate_lobe(make_sunny_panorama(), np.array([[0, 1, 0]]), 1)[0]
    np.testing.assert_allclose(render_radiance(world, camera)[[24, 4], 24], [[0.1] * 3, lit], atol=0.006)
    light.shadows = False
    np.testing.assert_allclose(render_radiance(world, camera)[24, 24], lit, atol=0.006)
    world.add(g3.EnvironmentLight(panorama=np.full((2, 4, 3), 0.2), scopes=[ground]))
    np.testing.assert_allclose(render_radiance(world, camera)[24, 24], 0.2, atol=0.004)


@pytest.mark.parametrize("blur", [0, 0.5])
@pytest.mark.parametrize("target", [(-1, 0, 0), (0, 1, 0.01), (1, -2, 3)], ids=["seam", "pole", "oblique"])
def test_background_shows_the_panorama(target, blur):
    panorama = make_panorama(lambda d: 0.8 + 0.7 * np.sin(3 * d))
    background = g3.Background(
        panorama=panorama, panorama_blur=blur, panorama_intensity=0.5, panorama_orientation=ORIENTATION
    )
    camera = g3.Camera.perspective(fovy=90).look_at(ROTATION @ target)
    x, y = np.meshgrid(*[(np.arange(16) * 3 + 0.5) / 24 - 1] * 2)
    directions = np.dstack([x, -y, -np.ones_like(x)]).reshape(-1, 3) @ camera.world_transform[:3, :3].T @ ROTATION
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    expected = integrate_lobe(panorama, directions, blur) if blur else 0.8 + 0.7 * np.sin(3 * directions)
    pixels = render_radiance(g3.World(), camera, background=background)[::3, ::3]
    np.testing.assert_allclose(pixels.reshape(-1, 3), expected * 0.5, atol=0.015)


def test_background_is_exposed_and_tone_mapped_like_a_physical_material():
    camera, renderer = g3.Camera.orthographic(0.5, **CAMERA), make_renderer((4, 4), exposure=0.5)
    background = g3.Background(panorama=np.full((2, 4, 3), (4.0, 2.0, 0.5)))
    material = g3.PhysicalMaterial(emissive=(1, 0.5, 0.125), emissive_strength=4)
    world = g3.World(g3.Shape3D(g3.box(), g3.Appearance(material=material)), g3.EnvironmentLight(intensity=0))
    expected = renderer.render(world, camera).color
    np.testing.assert_allclose(renderer.render(g3.World(), camera, background=background).color, expected, atol=1)


def test_studio_level_is_its_mean_diffuse_light():
    directions = compute_texel_directions(64).reshape(-1, 3)
    radiance = evaluate_studio(Mat(map(Vec, np.eye(3).tolist())), to_symbolic_vector(directions), make_constant(1))
    mean = np.average(evaluate([radiance], len(directions))[:, 0], weights=compute_texel_areas(64, 128))
    assert mean == pytest.approx(1, abs=0.001)


@pytest.mark.parametrize(
    ("base_color", "metallic", "roughness"),
    [(0.9, 0, 0.6), (0.01, 0, 0.2), (0.9, 1, 0)],
    ids=["white", "black", "chrome"],
)
def test_default_lighting_separates_the_faces_of_a_cube(base_color, metallic, roughness):
    material = g3.PhysicalMaterial(base_color=[base_color] * 3, metallic=metallic, roughness=roughness)
    cube = g3.Shape3D(g3.box(), g3.Appearance(material=material))
    frame = g3.render(cube, size=(64, 64), outputs=("color", "normal"), **make_renderer_options())
    levels = sorted(np.median(frame.color[frame.normal[..., axis] > 0.9, 1]) for axis in range(3))
    assert np.diff(levels).min() >= 8
    assert levels[-1] < 250


@pytest.mark.bounds_checked
def test_8_bit_panorama_is_srgb():
    pixels, _ = render_sphere(make_matte(), g3.EnvironmentLight(panorama=np.full((3, 5, 3), 128, np.uint8)))
    np.testing.assert_allclose(pixels, decode_srgb(128 / 255), atol=0.004)


def test_panoramas_survive_glb(tmp_path):
    image = g3.HdrImage(make_sunny_panorama())
    sphere = g3.Shape3D(g3.sphere(), g3.Appearance(material=make_metal(0.3)))
    background = g3.Background(panorama=image, panorama_blur=0.2, panorama_orientation=ORIENTATION)
    world = g3.World(sphere, g3.EnvironmentLight(panorama=image, shadows=False), background=background)
    with pytest.warns(g3.Grove3DWarning, match="other programs"):
        g3.save(world, tmp_path / "scene.glb")
    loaded = g3.load(tmp_path / "scene.glb")
    (light,) = loaded.find_all(g3.EnvironmentLight)
    assert light.panorama is loaded.background.panorama
    assert not light.shadows
    np.testing.assert_array_equal(light.panorama.pixels, image.pixels)
    camera = g3.Camera.perspective(**CAMERA)
    np.testing.assert_array_equal(render_radiance(loaded, camera), render_radiance(world, camera))


@pytest.mark.parametrize("material", [make_matte(), g3.Material(diffuse=(1, 1, 1), specular=(0, 0, 0))])
def test_svg_faces_are_lit_like_pixels(material):
    light = g3.EnvironmentLight(
        panorama=make_sunny_panorama() + compute_texel_directions(128) * 0.05, orientation=ORIENTATION
    )
    world = g3.World(g3.Shape3D(g3.box((4, 4, 1)), g3.Appearance(material=material)), light)
    camera = g3.Camera.orthographic(2, **CAMERA)
    expected = make_renderer((8, 8)).render(world, camera).color[4, 4, :3]
    color = re.search(r'fill="#(\w{6})"', g3.VectorRenderer(8, 8).render(world, camera).svg)[1]
    np.testing.assert_allclose(list(bytes.fromhex(color)), expected, atol=2)


def test_invalid_maps_are_rejected():
    with pytest.raises(g3.InvalidValueError, match="load_image"):
        g3.EnvironmentLight(panorama="studio.hdr")
    with pytest.raises(g3.InvalidValueError, match="finite"):
        g3.Background(panorama=np.full((2, 4, 3), np.nan))
    with pytest.raises(g3.InvalidValueError, match="either a panorama or a cube_map"):
        extract_rgb(render_nodes(g3.EnvironmentLight(np.ones((6, 1, 1, 3)), panorama=GRADIENT)))
