"""Directional albedos: the fraction of light that a lobe reflects, as a function of n_dot_v and roughness.

They are polynomials, which cost less than a table lookup. tests/fit_albedo.py computes the coefficients. Their first
variable is the lobe's width relative to n_dot_v, in which the steep changes at grazing angles are smooth.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from grove3d.shading.functions import clamp, evaluate_polynomial, maximum, minimum, sqrt
from grove3d.shading.ir.graph import Scalar, make_constant
from grove3d.shading.ir.vectors import Vec, dot

MIN_SHEEN_ROUGHNESS, MIN_SHEEN_N_DOT_V = 0.07, 0.03
"""The domain of the sheen fit. Below these, the lobe's albedo diverges."""
_MIN_GGX_N_DOT_V = 0.01

_GGX_LOSS = (
    (-0.1466, -1.1487, 13.2107, -5.6029),
    (2.7623, 2.0909, -36.2197, 14.1651),
    (-5.4756, 0.7101, 34.7605, -11.4791),
    (2.9139, -1.8576, -11.422, 2.7598),
)
_GGX_GRAZING = (
    (-0.4374, 1.7814, -1.3488),
    (0.5383, 2.6445, -17.475),
    (-3.3404, -23.6923, 67.4461),
    (8.9492, 17.832, -68.7277),
    (-6.0336, 0.1454, 20.7721),
)
_ANISOTROPY_CORRECTION = -0.7163, 0.9502, 2.8271, -7.3719, 5.7147, 3.5734, -1.0145, -0.4874
_CHARLIE_ROOT = (
    (-0.5984, 5.3881, -13.3658, 2.3258, 7.3546),
    (-1.5831, -11.8852, 64.0438, -31.0694, -26.6426),
    (38.6809, -134.1181, 144.6729, -134.6298, 105.3939),
    (-59.9088, 248.5875, -371.4294, 310.5768, -148.7676),
    (27.8174, -122.1368, 195.9192, -157.9748, 64.3436),
)


class GgxAlbedo(NamedTuple):
    """The single-scattering albedo for a Fresnel term of 1 (`total`), and of (1 - v_dot_h) ** 5 (`grazing`)."""

    total: Scalar
    grazing: Scalar


def _evaluate_bivariate(x: Scalar, y: Scalar, coefficients: Sequence[Sequence[float]]) -> Scalar:
    """Return the sum of `coefficients[i][j] * x**i * y**j`."""
    result = make_constant(0)
    for row in reversed(coefficients):
        result = result * x + evaluate_polynomial(y, row)
    return result


def compute_ggx_albedo(n_dot_v: Scalar, roughness: Scalar) -> GgxAlbedo:
    """Return the albedo of `evaluate_ggx` to within 0.01. It is exact for a mirror."""
    alpha, schlick_weight = roughness * roughness, (1 - n_dot_v) ** 5
    x = alpha / (alpha + maximum(n_dot_v, _MIN_GGX_N_DOT_V))
    total = 1 - maximum(x * _evaluate_bivariate(x, alpha, _GGX_LOSS), 0)
    correction = (1 - n_dot_v) ** 2 * evaluate_polynomial(roughness, _GGX_GRAZING[0])
    correction += schlick_weight * _evaluate_bivariate(x, roughness, _GGX_GRAZING[1:])
    return GgxAlbedo(total, clamp(schlick_weight + x * correction, 0, total))


def compute_anisotropic_albedo(view: Vec, tangent_alpha: Scalar, bitangent_alpha: Scalar) -> GgxAlbedo:
    """Return the albedo of anisotropic GGX, for the unit vector `view` in (tangent, bitangent, normal) coordinates.

    The error of `total` is 1% on average, and reaches 10% for the narrowest and longest lobes.
    """
    alpha, terms = expand_anisotropy(view.x, view.y, view.z, tangent_alpha, bitangent_alpha, sqrt)
    total, grazing = compute_ggx_albedo(view.z, sqrt(alpha))
    total = minimum(total * (1 + dot(terms, _ANISOTROPY_CORRECTION)), 1)
    return GgxAlbedo(total, minimum(grazing, total))


def expand_anisotropy(
    t_dot_v: Any, b_dot_v: Any, n_dot_v: Any, tangent_alpha: Any, bitangent_alpha: Any, square_root: Any
) -> tuple[Any, list[Any]]:
    """Return the alpha of a similar isotropic lobe, and the basis functions of the correction to its albedo.

    The arguments are shader values, or arrays when the coefficients are fitted.
    """
    t, b, n = t_dot_v**2, b_dot_v**2, n_dot_v
    mean, spread = (tangent_alpha + bitangent_alpha) * 0.5, (tangent_alpha - bitangent_alpha) * 0.5
    # At grazing angles only the slopes along the view direction matter.
    projected = square_root(tangent_alpha**2 * t + bitangent_alpha**2 * b + (mean * n) ** 2)
    alpha = projected + (mean - projected) * n
    x, eccentricity = alpha / (alpha + n), spread / (mean + 1e-9)
    terms = [b**4, alpha * b**3, x * n * b, mean * n * b, alpha * n * n * b]
    terms += [x * x * n * t, alpha * eccentricity * n * t, eccentricity * n**3]
    return alpha, [term * spread for term in terms]


def compute_charlie_albedo(n_dot_v: Scalar, roughness: Scalar) -> Scalar:
    """Return the albedo of the sheen lobe to within 0.015. It exceeds 1 for smooth sheen at grazing angles."""
    return _evaluate_bivariate(roughness / (roughness + n_dot_v), sqrt(roughness), _CHARLIE_ROOT) ** 2
