"""Fits the polynomials of shading/lobes/albedo.py to numerical integrals. Run: python tests/fit_albedo.py"""

import numpy as np
from support.bsdf import integrate_charlie, integrate_ggx, mix

from grove3d.shading.lobes.albedo import expand_anisotropy


def fit_minimax(name, terms, target, error_scale=1, iteration_count=40):
    """Print the coefficients that minimise the largest error, by Lawson's algorithm (one iteration: least squares).

    Each of `terms` is a list of basis functions, and gives one row of coefficients.
    """
    basis = np.column_stack([column for row in terms for column in row]) * np.reshape(error_scale, (-1, 1))
    target, weights = target * error_scale, np.ones(len(target))
    for _ in range(iteration_count):
        coefficients = np.linalg.lstsq(basis * np.sqrt(weights)[:, None], target * np.sqrt(weights))[0]
        errors = abs(basis @ coefficients - target)
        weights *= (errors / errors.mean() + 1) / 2
        weights /= weights.mean()
    print(f"# largest error {errors.max():.4f}, mean {errors.mean():.4f}")
    print(name, "=", tuple(map(tuple, coefficients.reshape(len(terms), -1).round(4).tolist())))


def make_grid(min_n_dot_v, min_roughness):
    axes = np.linspace(np.sqrt(min_n_dot_v), 1, 32) ** 2, np.linspace(min_roughness, 1, 33)
    return [values.ravel() for values in np.meshgrid(*axes)]


def fit_ggx():
    n_dot_v, roughness = make_grid(0.01, 0)
    total, grazing = np.array(list(map(integrate_ggx, n_dot_v, roughness))).T
    alpha, schlick_weight = roughness**2, (1 - n_dot_v) ** 5
    x = alpha / (alpha + n_dot_v)
    fit_minimax("_GGX_LOSS", [[x**i * alpha**j for j in range(4)] for i in range(1, 5)], 1 - total, 1 / total)
    factors = [(1 - n_dot_v) ** 2 * x, *(schlick_weight * x**i for i in range(1, 5))]
    terms = [[factor * roughness**j for j in range(3)] for factor in factors]
    fit_minimax("_GGX_GRAZING", terms, grazing - schlick_weight)


def fit_anisotropy():
    # Clipping puts many of the random points on the boundary of the domain, where the errors are largest.
    points = np.random.default_rng(0).uniform((-0.1, -0.1, 0, -0.2), (1.1, 1.1, 1.2, 1.8), (3000, 4))
    n_dot_v, roughness, strength, azimuth = points.clip((0.04, 0.045, 0, 0), (1, 1, 1, np.pi / 2)).T
    sine, alphas = np.sqrt(1 - n_dot_v**2), (mix(roughness**2, 1, strength**2), roughness**2)
    alpha, terms = expand_anisotropy(sine * np.cos(azimuth), sine * np.sin(azimuth), n_dot_v, *alphas, np.sqrt)
    total = np.array(list(map(integrate_ggx, n_dot_v, roughness, strength, azimuth)))[:, 0]
    ratio = total / np.array(list(map(integrate_ggx, n_dot_v, np.sqrt(alpha))))[:, 0]
    fit_minimax("(_ANISOTROPY_CORRECTION,)", [terms], ratio - 1, 1 / ratio, iteration_count=4)


def fit_charlie():
    n_dot_v, roughness = make_grid(0.03, 0.07)
    albedo, x = np.array(list(map(integrate_charlie, n_dot_v, roughness))), roughness / (roughness + n_dot_v)
    terms = [[x**i * np.sqrt(roughness) ** j for j in range(5)] for i in range(5)]
    fit_minimax("_CHARLIE_ROOT", terms, np.sqrt(albedo), 2 * np.sqrt(albedo + 0.01))


if __name__ == "__main__":
    fit_ggx()
    fit_anisotropy()
    fit_charlie()
