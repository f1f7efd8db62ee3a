"""Rendered lobes of the physical material, against the formulas of glTF's material extensions."""

import numpy as np
import pytest
from support.bsdf import (
    Z_AXIS,
    compute_ggx_albedo,
    dot,
    evaluate_charlie,
    evaluate_ggx,
    evaluate_iridescent_fresnel,
    evaluate_reference_brdf,
    evaluate_schlick,
    integrate_charlie,
    integrate_ggx,
    mix,
    normalize,
)
from support.images import make_rectangle, make_renderer, render_nodes

import grove3d as g3
from grove3d.appearance.physical import MAP_NAMES
from grove3d.rendering.backends.cpu.shader_compiler import compile_color_shader

pytestmark = pytest.mark.all_backends

BASE_COLOR = np.array([0.8, 0.4, 0.1])
LIGHT_DIRECTIONS = normalize(np.array([(1, 2, 2), (-1, 0.2, -0.8)]))
SPHERE_CAMERA = g3.Camera.orthographic(2, translation=(0, 0, 3))
ALL_LOBES = {
    "metallic": 0.3,
    "emissive": (0.1, 0.1, 0.1),
    "specular": 0.9,
    "transmission": 0.4,
    "thickness": 1,
    "attenuation_color": (0.9, 0.5, 0.2),
    "attenuation_distance": 1,
    "diffuse_transmission": 0.5,
    "sheen_color": (0.5, 0.6, 0.7),
    "sheen_roughness": 0.8,
    "clearcoat": 0.9,
    "clearcoat_roughness": 0.7,
    "iridescence": 0.8,
    "anisotropy_strength": 0.7,
    "retroreflection": 0.5,
}


def make_shape(geometry, shading="per_pixel", **attributes):
    return g3.Shape3D(geometry, g3.Appearance(material=g3.PhysicalMaterial(**attributes), shading=shading))


def make_lights(directions=LIGHT_DIRECTIONS):
    return [g3.EnvironmentLight(intensity=0), *(g3.DirectionalLight(direction=-to_light) for to_light in directions)]


def render_radiance(*nodes, **options):
    return render_nodes(*nodes, outputs="linear_color", **options).linear_color[..., :3]


def render_facets(lights, **attributes):
    """Return the radiance and the normal of a faceted sphere's pixels, apart from its rim. Its tangents are along X."""
    geometry = g3.sphere(1, segments=16)
    geometry.tangents = [(1, 0, 0, 1)] * len(geometry.positions)
    shape = make_shape(geometry, "faceted", **{"base_color": BASE_COLOR, **attributes})
    frame = render_nodes(shape, *lights, camera=SPHERE_CAMERA, outputs=("linear_color", "normal"))
    is_inside = frame.normal[..., 2] > 0.1
    return frame.linear_color[is_inside, :3], normalize(frame.normal[is_inside].astype(float))


def assert_matches_formula(evaluate_formula, tolerance=0.015, **attributes):
    """`evaluate_formula(normal, to_light)` returns pi * BSDF * |n_dot_l|. `tolerance` is relative."""
    radiance, normals = render_facets(make_lights(), **attributes)
    expected = sum(evaluate_formula(normals, to_light) for to_light in LIGHT_DIRECTIONS)
    np.testing.assert_allclose(radiance, expected + np.zeros(3), rtol=tolerance, atol=0.002)


def evaluate_base(n, to_light, metallic=0, v=Z_AXIS, **options):
    return evaluate_reference_brdf(BASE_COLOR, metallic, 0.5, n, v, to_light, **options)


def mirror_light(n, to_light):
    return to_light - 2 * n * dot(n, to_light)


@pytest.mark.parametrize(("ior", "f0"), [(1, 0), (2.42, (1.42 / 3.42) ** 2), (0, 1)])
def test_ior_and_specular_follow_the_specification(ior, f0):
    color = np.array([1.5, 0.7, 0.2])
    options = {"metallic": 0.3, "dielectric_f0": np.minimum(f0 * color, 1), "specular": 0.8}
    assert_matches_formula(
        lambda n, to_light: evaluate_base(n, to_light, **options),
        ior=ior,
        specular=0.8,
        specular_color=color,
        metallic=0.3,
    )


@pytest.mark.parametrize("roughness", [0.3, 0.9])
def test_sheen_follows_the_specification(roughness):
    color = np.array([0.2, 0.5, 0.9])

    def evaluate_formula(n, to_light):
        cosines, indices = np.unique(n[:, 2].round(4), return_inverse=True)
        albedo = np.array([integrate_charlie(cosine, roughness) for cosine in cosines])[indices, None]
        sheen = color * evaluate_charlie(n, Z_AXIS, to_light, roughness) * np.pi * dot(n, to_light).clip(0)
        return sheen + evaluate_base(n, to_light) * (1 - color.max() * albedo)

    assert_matches_formula(evaluate_formula, 0.02, sheen_color=color, sheen_roughness=roughness)


def test_clearcoat_follows_the_specification_and_covers_emission():
    def evaluate_formula(n, to_light):
        weight = 0.8 * evaluate_schlick(0.04, n[:, 2:])
        coat = evaluate_ggx(n, Z_AXIS, to_light, 0.3**2) * np.pi * dot(n, to_light).clip(0)
        base = evaluate_base(n, to_light) + 0.2 / len(LIGHT_DIRECTIONS)
        return base * (1 - weight * compute_ggx_albedo(n[:, 2:], 0.3)) + coat * weight

    assert_matches_formula(evaluate_formula, clearcoat=0.8, clearcoat_roughness=0.3, emissive=(0.2,) * 3)


def test_clearcoat_and_base_have_separate_normals():
    texel, to_light = np.array([170, 150, 240], np.uint8), LIGHT_DIRECTIONS[0]
    mapped_normal = normalize((texel / 127.5 - 1) * (0.5, 0.5, 1))
    for name, base_normal, coat_normal in ("", mapped_normal, Z_AXIS), ("clearcoat_", Z_AXIS, mapped_normal):
        maps = {f"{name}normal_map": np.tile(texel, (2, 2, 1)), f"{name}normal_scale": 0.5}
        shape = make_shape(make_rectangle(), base_color=BASE_COLOR, clearcoat=1, clearcoat_roughness=0.4, **maps)
        coat = evaluate_ggx(coat_normal, Z_AXIS, to_light, 0.4**2) * np.pi * dot(coat_normal, to_light)
        expected = mix(evaluate_base(base_normal, to_light), coat, 0.04)
        np.testing.assert_allclose(render_radiance(shape, *make_lights([to_light]))[16, 16], expected, rtol=0.01)


@pytest.mark.parametrize("metallic", [0, 1])
@pytest.mark.parametrize(("film_ior", "thickness"), [(1.3, 400), (1.8, 250), (2.2, 900)])
def test_iridescence_follows_the_specification(metallic, film_ior, thickness):
    """In uniform light, a smooth surface with a black base shows its Fresnel term."""
    lights, f0 = [g3.EnvironmentLight(intensity=0), g3.AmbientLight(intensity=1)], BASE_COLOR if metallic else 0.04
    film = {"iridescence": 0.9, "iridescence_ior": film_ior, "iridescence_thickness_maximum": thickness}
    radiance, n = render_facets(lights, base_color=BASE_COLOR * metallic, metallic=metallic, roughness=0, **film)
    film_fresnel = evaluate_iridescent_fresnel(film_ior, f0, thickness, n[:, 2:]).clip(0, 1)
    np.testing.assert_allclose(radiance, mix(evaluate_schlick(f0, n[:, 2:]), film_fresnel, 0.9), atol=0.003)


@pytest.mark.parametrize("rotation", [0, 30, -70])
def test_anisotropy_follows_the_specification(rotation):
    """The metal is dark, so that the error of the albedo fit hardly affects multiple scattering."""

    def evaluate_formula(n, to_light):
        tangent, angle = normalize((1, 0, 0) - n * n[:, :1]), np.radians(rotation)
        direction = tangent * np.cos(angle) + np.cross(n, tangent) * np.sin(angle)
        lobe = evaluate_ggx(n, Z_AXIS, to_light, 0.4**2, direction, mix(0.4**2, 1, 0.6**2))
        azimuths = np.arctan2(np.cross(n, direction)[:, 2], direction[:, 2])
        albedo = np.array([integrate_ggx(z, 0.4, 0.6, a, 256)[:1] for z, a in zip(n[:, 2], azimuths, strict=True)])
        fresnel = evaluate_schlick(0.2, dot(Z_AXIS, normalize(Z_AXIS + to_light)))
        return fresnel * lobe * np.pi * dot(n, to_light).clip(0) / (1 - (1 - albedo) * (0.2 + 0.8 / 21))

    metal = {"base_color": (0.2,) * 3, "metallic": 1, "roughness": 0.4}
    assert_matches_formula(evaluate_formula, anisotropy_strength=0.6, anisotropy_rotation=rotation, **metal)


@pytest.mark.parametrize("has_tangents", [False, True])
def test_anisotropy_map_rotates_and_scales_the_lobe(has_tangents):
    geometry, texel = make_rectangle(tangents=[(1, 0, 0, 1)] * 4 if has_tangents else None), np.uint8([40, 200, 153])
    angle = np.degrees(np.arctan2(*(texel[1::-1] / 127.5 - 1)))
    mapped = {"anisotropy_strength": 1, "anisotropy_rotation": 20, "anisotropy_map": np.tile(texel, (2, 2, 1))}
    actual, expected = (
        render_radiance(make_shape(geometry, metallic=1, **attributes), *make_lights())
        for attributes in (mapped, {"anisotropy_strength": 0.6, "anisotropy_rotation": 20 + angle})
    )
    np.testing.assert_allclose(actual, expected, rtol=0.005)


def test_anisotropy_without_a_tangent_frame_is_isotropic():
    actual, expected = (
        render_radiance(make_shape(make_rectangle(texcoords=None), metallic=1, anisotropy_strength=x), *make_lights())
        for x in (1, 0)
    )
    np.testing.assert_allclose(actual, expected, rtol=0.005)


def test_transmission_and_diffuse_transmission_follow_the_specification():
    color, attenuation_color = np.array([0.3, 0.9, 0.6]), np.array([0.9, 0.5, 0.2])

    def evaluate_formula(n, to_light):
        mirrored = mirror_light(n, to_light)
        btdf = evaluate_ggx(n, Z_AXIS, mirrored, 0.25) / compute_ggx_albedo(n[:, 2:], 0.5) * BASE_COLOR
        transmitted = mix(color * 0.7, btdf * np.pi, 0.4) * dot(n, mirrored).clip(0) * attenuation_color ** (0.5 / 2)
        fresnel = evaluate_schlick(0.04, normalize(Z_AXIS + mirrored)[:, 2:])
        reflected = evaluate_reference_brdf(BASE_COLOR * 0.6 * 0.3, 0, 0.5, n, Z_AXIS, to_light)
        return reflected + transmitted * (1 - fresnel)

    volume = {"thickness": 0.5, "attenuation_color": attenuation_color, "attenuation_distance": 2}
    assert_matches_formula(
        evaluate_formula, transmission=0.4, diffuse_transmission=0.7, diffuse_transmission_color=color, **volume
    )


def test_thickness_scales_with_the_node_along_the_normal():
    volume = {"thickness": 0.5, "attenuation_color": (0.9, 0.5, 0), "attenuation_distance": 2}
    shape = make_shape(make_rectangle(), specular=0, diffuse_transmission=1, **volume).update(scale=(5, 7, 3))
    radiance = render_radiance(shape, *make_lights([-Z_AXIS]))
    np.testing.assert_allclose(radiance[16, 16], np.power((0.9, 0.5, 0), 0.5 * 3 / 2), atol=0.002)


def test_retroreflection_follows_the_specification():
    def evaluate_formula(n, to_light):
        return mix(evaluate_base(n, to_light, 0.5), evaluate_base(n, to_light, 0.5, -mirror_light(n, Z_AXIS)), 0.7)

    assert_matches_formula(evaluate_formula, metallic=0.5, retroreflection=0.7)


@pytest.mark.parametrize("roughness", [0, 0.4, 1])
@pytest.mark.parametrize(
    "attributes",
    [
        {"metallic": 0.5, "ior": 2.4, "specular": 0.6},
        {"ior": 0},
        {"transmission": 0.8, "thickness": 1, "dispersion": 2},
        {"diffuse_transmission": 0.6},
        {"sheen_color": (1, 1, 1)},
        {"clearcoat": 1},
        {"metallic": 1, "iridescence": 1},
        {"metallic": 0.7, "anisotropy_strength": 1},
        {"metallic": 0.7, "retroreflection": 0.5},
    ],
    ids=lambda attributes: "-".join(attributes),
)
def test_white_furnace_conserves_energy(attributes, roughness):
    roughnesses = dict.fromkeys(["roughness", "sheen_roughness", "clearcoat_roughness"], roughness)
    shape = make_shape(g3.sphere(1), base_color=(1, 1, 1), **roughnesses, **attributes)
    lights = g3.EnvironmentLight(intensity=0), g3.AmbientLight(intensity=0.5)
    radiance = render_radiance(shape, *lights, camera=SPHERE_CAMERA, background=(0, 0, 0, 0))
    is_covered = radiance.any(axis=2)
    assert is_covered.mean() > 0.7
    np.testing.assert_allclose(radiance[is_covered], 0.5, atol=0.003)


def test_all_maps_at_once_equal_their_factors():
    """Each map is constant, with its own transform, so that none is packed into another."""
    texels = dict(zip(MAP_NAMES, np.random.default_rng(0).integers(100, 240, (len(MAP_NAMES), 4)), strict=True))
    texels["base_color_map"][3] = texels["occlusion_map"][0] = 255
    maps = {
        name: g3.TextureUnit(np.tile(np.uint8(texel), (4, 4, 1)), translation=(index, 0, 0))
        for index, (name, texel) in enumerate(texels.items())
    }
    values = {name.removesuffix("_map"): texel / 255 for name, texel in texels.items()}
    factors = g3.PhysicalMaterial(**ALL_LOBES)
    expected = {name: maps[name] for name in ("normal_map", "clearcoat_normal_map", "anisotropy_map")}
    for name in "base_color", "emissive", "specular_color", "sheen_color", "diffuse_transmission_color":
        expected[name] = getattr(factors, name)[:3] * ((values[name][:3] + 0.055) / 1.055) ** 2.4
    values["roughness"] = values["metallic"] = values["metallic_roughness"]
    for channel, names in enumerate(
        [
            ("transmission", "clearcoat", "iridescence", "retroreflection"),
            ("roughness", "thickness", "clearcoat_roughness"),
            ("metallic",),
            ("specular", "sheen_roughness", "diffuse_transmission"),
        ]
    ):
        expected |= {name: getattr(factors, name) * values[name][channel] for name in names}
    expected["iridescence_thickness_maximum"] = mix(100, 400, values["iridescence_thickness"][1])
    actual, expected = (
        render_radiance(make_shape(g3.sphere(1), **ALL_LOBES | attributes), *make_lights(), camera=SPHERE_CAMERA)
        for attributes in (maps, expected)
    )
    assert len(maps) == 20
    np.testing.assert_allclose(actual, expected, rtol=0.01, atol=0.002)


def test_packed_scalar_maps_match_separate_maps():
    rng = np.random.default_rng(0)
    shared, names = g3.Image2D(rng.integers(60, 256, (8, 8, 4), np.uint8)), ("sheen_color_map", "sheen_roughness_map")
    images = {name: g3.Image2D(rng.integers(60, 256, (8, 8, 4), np.uint8)) for name in names}
    images |= dict.fromkeys(["clearcoat_map", "clearcoat_roughness_map", "specular_map"], shared)
    units = {name: g3.TextureUnit(image, texcoord_set=index) for index, (name, image) in enumerate(images.items())}
    geometry = make_rectangle()
    geometry.extra_texcoords = [geometry.texcoords] * 4
    factors = {"sheen_color": (1, 1, 1), "sheen_roughness": 1, "clearcoat": 1, "clearcoat_roughness": 1}
    packed, separate = (
        render_radiance(make_shape(geometry, **factors, **maps), *make_lights()) for maps in (images, units)
    )
    np.testing.assert_allclose(packed, separate, rtol=0.005)


def test_highlight_on_a_small_mirror_survives_subpixel_motion():
    shape, sums = make_shape(g3.sphere(0.5), base_color=(1, 1, 1), metallic=1, roughness=0), []
    for offset in np.linspace(0, 1 / 16, 6, endpoint=False):
        shape.translation = offset, offset / 2, 0
        sums.append(render_radiance(shape, *make_lights(LIGHT_DIRECTIONS[:1]), camera=SPHERE_CAMERA)[..., 0].sum())
    # A mirror sphere spreads the light evenly over all directions: pi / 4 pi per pixel of its cross-section.
    np.testing.assert_allclose(sums, np.pi * 8**2 / 4, rtol=0.5)


def test_values_do_not_recompile_and_absent_lobes_ignore_their_maps():
    def count_new_programs(**attributes):
        before = compile_color_shader.cache_info().misses
        make_renderer(backend="cpu").render(make_shape(make_rectangle(), **attributes), SPHERE_CAMERA)
        return compile_color_shader.cache_info().misses - before

    count_new_programs(), count_new_programs(sheen_color=(1, 0, 0))
    assert count_new_programs(ior=2, specular=0.5, specular_color=(2, 1, 0), thickness=1, dispersion=1) == 0
    assert count_new_programs(clearcoat_map=np.ones((2, 2)), sheen_color_map=np.ones((2, 2, 3))) == 0
    assert count_new_programs(sheen_color=(0, 0.5, 1), sheen_roughness=0.3) == 0


@pytest.mark.parametrize(
    "attributes",
    [{"ior": 0.5}, {"ior": -1}, {"specular_color": (1, -1, 1)}, {"attenuation_distance": 0}, {"iridescence_ior": 0.9}],
    ids=str,
)
def test_values_outside_the_gltf_ranges_are_rejected(attributes):
    with pytest.raises(g3.InvalidValueError, match=f"PhysicalMaterial.{next(iter(attributes))}: expected"):
        g3.PhysicalMaterial(**attributes)


def test_classic_approximation_shows_glass_and_sheen():
    volume = {"thickness": 2, "attenuation_color": (1, 0.5, 0), "attenuation_distance": 1}
    amber = g3.PhysicalMaterial(base_color=(1, 1, 1), transmission=1, **volume).to_classic_material()
    assert amber.diffuse == pytest.approx((1, 0.5371, 0, 0.25), abs=1e-4)
    red, _, blue, alpha = g3.PhysicalMaterial(base_color=(0, 0, 0), sheen_color=(0, 0, 1)).to_classic_material().diffuse
    assert (red, alpha) == (0, 1)
    assert blue > 0.4
