"""The lobes' energy, by numerical integration of their shader graphs over all light directions."""

import numpy as np
import pytest
from support.bsdf import Z_AXIS, integrate_charlie, integrate_ggx, make_sphere_quadrature, make_view_direction

import grove3d as g3
from grove3d.rendering.materials.physical_parameters import build_uniforms
from grove3d.shading.bsdf_builder import BsdfBuilder
from grove3d.shading.codegen.numpy_evaluator import ArrayShaderInputs, evaluate, to_symbolic_vector
from grove3d.shading.features import PbrFeatures, ShaderFeatures
from grove3d.shading.ir.vectors import vec
from grove3d.shading.lobes.albedo import compute_charlie_albedo, compute_ggx_albedo
from grove3d.shading.lobes.geometry import ShadingFrame
from grove3d.shading.material_maps import MaterialMaps
from grove3d.shading.vertex import TransformedVertex

DIRECTIONS, SOLID_ANGLES = make_sphere_quadrature()


class UniformLight:
    """A radiance of `front` above the surface, and of `back` below it."""

    def __init__(self, front, back):
        self.sample_specular = self.sample_diffuse = lambda *_: vec([front] * 3)
        self.sample_diffuse_behind = self.sample_transmitted = lambda *_: vec([back] * 3)


class DirectionLight:
    """A radiance that is the `axis` component of the direction."""

    def __init__(self, axis):
        self.sample_specular = self.sample_diffuse = lambda direction, *_: vec([direction[axis]] * 3)
        self.sample_transmitted = lambda _offset, direction, _roughness: vec([direction[axis]] * 3)


def build_bsdf(n_dot_v, **attributes):
    """Return the BSDF of a white material with `attributes`, on the plane z = 0 with its tangent along X."""
    material = g3.PhysicalMaterial(**{"base_color": (1, 1, 1), **attributes})
    lobes, arrays = material.find_lobes(), {"position": np.zeros(3), "tangent": np.array([1, 0, 0, 1])}
    inputs = ArrayShaderInputs(arrays, build_uniforms(material, lobes, {}))
    features = ShaderFeatures((("position", 3), ("tangent", 4)), physical=PbrFeatures(False, (), (), lobes))
    maps = MaterialMaps(inputs, features, TransformedVertex(inputs, features))
    frame = ShadingFrame(vec(Z_AXIS.tolist()), vec(make_view_direction(n_dot_v).tolist()))
    return BsdfBuilder(inputs, lobes, maps, vec(0, 0, 0), frame, None).build(vec(material.base_color[:3]))


def integrate_punctual_lights(bsdf, front=1, back=1):
    values = evaluate(bsdf.evaluate(to_symbolic_vector(DIRECTIONS)), len(DIRECTIONS))
    return (values * SOLID_ANGLES * np.where(DIRECTIONS[:, 2:] > 0, front, back)).sum(axis=0) / np.pi


def integrate_environment(bsdf, front=1, back=1):
    return evaluate(bsdf.integrate(UniformLight(front, back), vec(0, 0, 0)), 1)[0]


def test_ggx_albedo_matches_numerical_integral():
    points = np.random.default_rng(0).uniform((0.1, 0), 1, (300, 2)) ** (2, 1)
    actual = evaluate(compute_ggx_albedo(*to_symbolic_vector(points)), len(points))
    np.testing.assert_allclose(actual, [integrate_ggx(*point) for point in points], atol=0.01)


def test_charlie_albedo_matches_numerical_integral():
    points = np.random.default_rng(0).uniform((0.03, 0.07), 1, (200, 2))
    actual = evaluate([compute_charlie_albedo(*to_symbolic_vector(points))], len(points))
    np.testing.assert_allclose(actual[:, 0], [integrate_charlie(*point) for point in points], atol=0.015)


@pytest.mark.parametrize("n_dot_v", [0.1, 0.5, 0.95])
@pytest.mark.parametrize(
    ("attributes", "tolerance"),
    [
        ({"specular": 0}, 0.001),
        ({"specular": 0, "diffuse_transmission": 0.6}, 0.001),
        ({"specular": 0, "sheen_color": (1, 1, 1), "sheen_roughness": 0.1}, 0.015),
        ({"specular": 0, "sheen_color": (1, 1, 1), "sheen_roughness": 0.7}, 0.015),
        ({"specular": 0, "transmission": 1, "roughness": 0.4}, 0.015),
        ({"specular": 0, "transmission": 1, "roughness": 1}, 0.015),
        ({"specular": 0, "clearcoat": 1, "clearcoat_roughness": 0.3}, 0.01),
        ({"specular": 0, "clearcoat": 1, "clearcoat_roughness": 1}, 0.01),
        ({"metallic": 1, "roughness": 0.3}, 0.01),
        ({"metallic": 1, "roughness": 0.6}, 0.01),
        ({"metallic": 1, "roughness": 1}, 0.01),
        ({"metallic": 1, "roughness": 0.6, "iridescence": 1}, 0.01),
        ({"metallic": 1, "roughness": 0.6, "retroreflection": 0.7}, 0.01),
        ({"metallic": 1, "roughness": 0.3, "anisotropy_strength": 0.5}, 0.05),
        ({"metallic": 1, "roughness": 0.3, "anisotropy_strength": 1}, 0.05),
        ({"metallic": 1, "roughness": 0.3, "anisotropy_strength": 1, "anisotropy_rotation": 90}, 0.1),  # worst case
        ({"metallic": 1, "roughness": 0.7, "anisotropy_strength": 0.8, "anisotropy_rotation": 45}, 0.05),
    ],
    ids=str,
)
def test_white_furnace_of_punctual_lights(attributes, tolerance, n_dot_v):
    np.testing.assert_allclose(integrate_punctual_lights(build_bsdf(n_dot_v, **attributes)), 1, atol=tolerance)


@pytest.mark.parametrize("n_dot_v", [0.2, 0.9])
@pytest.mark.parametrize(
    "attributes",
    [
        {"metallic": 1, "base_color": (0.9, 0.5, 0.1), "roughness": 0.8},
        {"base_color": (0, 0, 0), "ior": 2, "specular": 0.7, "specular_color": (2, 1, 0)},
        {"base_color": (0, 0, 0), "sheen_color": (0.9, 0.5, 0.1), "sheen_roughness": 0.4},
        {"base_color": (0, 0, 0), "iridescence": 1, "iridescence_ior": 2},
        {"specular": 0, "diffuse_transmission": 0.7, "diffuse_transmission_color": (1, 0.5, 0)},
        {
            "specular": 0,
            "transmission": 0.7,
            "thickness": 1,
            "attenuation_color": (1, 0.5, 0),
            "attenuation_distance": 2,
        },
    ],
    ids=str,
)
def test_environment_light_equals_integral_of_punctual_lights(attributes, n_dot_v):
    bsdf = build_bsdf(n_dot_v, **attributes)
    np.testing.assert_allclose(integrate_environment(bsdf, 1, 0.3), integrate_punctual_lights(bsdf, 1, 0.3), atol=0.012)


@pytest.mark.parametrize(("thickness", "iors"), [(0, (1, 1, 1)), (1, (1.77, 1.8, 1.83))])
def test_refraction_follows_snells_law_for_each_dispersed_channel(thickness, iors):
    bsdf = build_bsdf(0.6, specular=0, transmission=1, ior=1.8, dispersion=1.5, thickness=thickness)
    sines = -evaluate(bsdf.integrate(DirectionLight(0), vec(0, 0, 0)), 1)[0]
    np.testing.assert_allclose(sines, 0.8 / np.array(iors), atol=1e-6)


@pytest.mark.parametrize(("rotation", "expected_x"), [(0, 0.8), (90, -0.8)])
def test_grooves_reflect_the_environment_on_a_cone(rotation, expected_x):
    """Across the grooves, some microfacet faces the eye. Along them, the surface is a mirror."""
    bsdf = build_bsdf(0.6, metallic=1, roughness=0, anisotropy_strength=1, anisotropy_rotation=rotation)
    np.testing.assert_allclose(evaluate(bsdf.integrate(DirectionLight(0), vec(0, 0, 0)), 1), expected_x, atol=1e-4)
