"""The prefiltering of panoramas and the extraction of their suns, against brute-force integration."""

import numpy as np
import pytest
from support.panoramas import add_disc, compute_texel_areas, compute_texel_directions, integrate_lobe, make_panorama

import grove3d as g3
from grove3d.rendering.lighting import environment_maps, panorama_resampling
from grove3d.rendering.lighting.ibl_prefilter import PanoramaPyramid
from grove3d.rendering.lighting.panorama_resampling import resize_panorama
from grove3d.rendering.lighting.panorama_sources import project_cube_map
from grove3d.rendering.lighting.panorama_sun import extract_sun
from grove3d.shading.panorama import ROUGHNESS_BY_LEVEL

DIRECTIONS = {"seam": (-1, 0.1, 0), "pole": (0, 1, 0), "near pole": (0.03, -1, 0.02), "oblique": (1, 2, 3)}


def make_sky(height):
    return make_panorama(lambda directions: 0.5 + 0.4 * np.sin(4 * directions), height)


def compute_energy(panorama):
    return compute_texel_areas(*panorama.shape[:2]) @ panorama.reshape(-1, 3)


@pytest.mark.parametrize("direction", DIRECTIONS.values(), ids=DIRECTIONS)
def test_levels_match_brute_force_round_a_small_bright_source(direction):
    panorama = add_disc(make_sky(256), direction, 1, (5000, 500, 0))
    pyramid, random = PanoramaPyramid(panorama), np.random.default_rng(0)
    for roughness in ROUGHNESS_BY_LEVEL[2:]:
        level = pyramid.convolve_ggx(roughness)
        texels, directions = level.reshape(-1, 3), compute_texel_directions(len(level)).reshape(-1, 3)
        by_distance = np.argsort(-directions @ direction)
        indices = [
            *by_distance[np.geomspace(1, len(texels) - 1, 12).astype(int)],
            *random.integers(len(texels), size=4),
        ]
        expected = integrate_lobe(panorama, directions[indices], roughness)
        np.testing.assert_allclose(texels[indices], expected, rtol=0.08, err_msg=f"roughness {roughness}")
        np.testing.assert_allclose(texels[indices, 2], expected[:, 2], rtol=0.01)
        np.testing.assert_allclose(compute_energy(level), compute_energy(panorama), rtol=0.02)


@pytest.mark.parametrize("size", [(1, 1), (3, 7), (100, 37), (700, 1500)])
def test_uniform_panorama_of_any_size_stays_uniform(size):
    pyramid = PanoramaPyramid(np.broadcast_to(np.float32([1e5, 1, 1e-4]), (*size, 3)))
    for roughness in (0.01, *ROUGHNESS_BY_LEVEL[1:]):
        np.testing.assert_allclose(pyramid.convolve_ggx(roughness) / (1e5, 1, 1e-4), 1, rtol=1e-4)


@pytest.mark.parametrize("height", [128, 150, 333])
@pytest.mark.bounds_checked
def test_reduction_conserves_energy(height):
    panorama = np.random.default_rng(0).pareto(1, (height, 2 * height + 1, 3)).astype(np.float32)
    np.testing.assert_allclose(compute_energy(resize_panorama(panorama, 64)), compute_energy(panorama), rtol=0.005)


def test_result_does_not_depend_on_the_thread_count(monkeypatch):
    results = []
    for thread_count in (1, 3):
        monkeypatch.setattr(panorama_resampling, "count_usable_cores", lambda count=thread_count: count)
        results.append(PanoramaPyramid(make_sky(256)).convolve_ggx(0.1))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("face_size", [32, 1100])
def test_cube_map_projects_to_the_same_directions(face_size):
    s, t = np.meshgrid(*[((np.arange(face_size) + 0.5) * 2 / face_size - 1).astype(np.float32)] * 2)
    one = np.ones_like(s)
    faces = map(np.dstack, [(one, -t, -s), (-one, -t, s), (s, one, t), (s, -one, -t), (s, -t, one), (-s, -t, -one)])
    cube_map = g3.TextureCubeMap([g3.HdrImage(1 + face / np.sqrt(1 + s * s + t * t)[..., None]) for face in faces])
    panorama = project_cube_map(cube_map)
    np.testing.assert_allclose(panorama, 1 + compute_texel_directions(len(panorama)), atol=0.03)


@pytest.mark.parametrize("direction", DIRECTIONS.values(), ids=DIRECTIONS)
def test_sun_is_removed_with_its_energy(direction):
    panorama = add_disc(make_sky(256), direction, 1, (9000, 6000, 3000))
    sky, sun = extract_sun(panorama)
    assert sky.max() < 2
    assert sun.direction @ direction / np.linalg.norm(direction) > np.cos(np.radians(0.3))
    np.testing.assert_allclose(compute_energy(sky) + sun.irradiance, compute_energy(panorama), rtol=1e-4)


@pytest.mark.parametrize(
    ("radius", "radiance"), [(1, 0), (1, 100), (10, 1000), (30, 1000)], ids=["none", "weak", "softbox", "window"]
)
def test_weak_or_large_sources_stay_in_the_map(radius, radiance):
    assert extract_sun(add_disc(make_sky(128), (1, 2, 3), radius, [radiance] * 3))[1] is None
    assert extract_sun(np.zeros((64, 128, 3), np.float32))[1] is None


@pytest.mark.bounds_checked
def test_map_is_prefiltered_once_for_all_lights_and_again_after_an_edit(monkeypatch):
    sources = []
    monkeypatch.setattr(environment_maps, "PanoramaPyramid", lambda sky: sources.append(sky) or PanoramaPyramid(sky))
    image, shape = g3.HdrImage(make_sky(16)), g3.Shape3D(g3.sphere())
    for angle in (0, 90):
        light = g3.EnvironmentLight(panorama=image, orientation=g3.quaternion(angle, (0, 1, 0)))
        g3.Renderer(8, 8).render(shape, g3.Camera(), lights=[light])
    assert len(sources) == 1
    image.write(0, 0, np.ones((1, 1, 3)))
    g3.Renderer(8, 8).render(shape, g3.Camera(), lights=[light])
    assert len(sources) == 2
