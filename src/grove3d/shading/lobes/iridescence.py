"""KHR_materials_iridescence: the Fresnel term of a thin film on the specular lobe (Belcour and Barla 2017)."""

import math

from grove3d.shading.functions import clamp, cos, exp, maximum, minimum, mix, select, sqrt
from grove3d.shading.ir.graph import Scalar
from grove3d.shading.ir.vectors import Mat, Vec, vec
from grove3d.shading.lobes.microfacet import Fresnel, compute_f0

_SENSITIVITY_GAUSSIANS = (
    ((5.4856e-13, 1.6810e6, 4.3278e9), (9.7470e-14, 2.2399e6, 4.5282e9)),
    ((4.4201e-13, 1.7953e6, 9.3046e9),),
    ((5.2481e-13, 2.2084e6, 6.6121e9),),
)
"""The CIE X, Y and Z matching functions over wavenumber, as sums of Gaussians: amplitude, mean and variance."""
_SENSITIVITY_INTEGRAL = 1.0685e-7
_RGB_FROM_XYZ = Mat(
    [vec(3.2404542, -1.5371385, -0.4985314), vec(-0.969266, 1.8760108, 0.041556), vec(0.0556434, -0.2040259, 1.0572252)]
)
_METRES_PER_NANOMETRE = 1e-9
_MIN_EXPONENT = -8
"""Keeps the fourth power of a Gaussian from becoming denormal. Its value there is negligible."""


def _compute_sensitivities(path_difference: Scalar) -> tuple[Vec, Vec]:
    """Return the Fourier transform of XYZ at `path_difference` nanometres, and at twice that."""
    first_order, second_order = [], []
    phase = minimum(path_difference, 1e6) * (math.tau * _METRES_PER_NANOMETRE)
    for gaussians in _SENSITIVITY_GAUSSIANS:
        orders = vec(0, 0)
        for amplitude, mean, variance in gaussians:
            wave, envelope = cos(phase * mean), exp(maximum(phase * phase * -variance, _MIN_EXPONENT))
            scale = amplitude * math.sqrt(math.tau * variance) / _SENSITIVITY_INTEGRAL
            orders += vec(wave * envelope, (2 * wave * wave - 1) * envelope**4) * scale
        first_order.append(orders.x)
        second_order.append(orders.y)
    return Vec(first_order), Vec(second_order)


class ThinFilm:
    """A film in air, `thickness` nanometres thick. It is evaluated at the view angle for all lights."""

    def __init__(self, n_dot_v: Scalar, strength: Scalar, ior: Scalar, thickness: Scalar) -> None:
        self._ior, self._strength = ior, select(thickness > 0, strength, 0)
        film_cosine = sqrt(1 - (1 - n_dot_v * n_dot_v) / (ior * ior))
        self._outer_reflectance = mix(compute_f0(ior), 1, (1 - n_dot_v) ** 5)
        self._inner_schlick_weight = (1 - film_cosine) ** 5
        self._sensitivities = _compute_sensitivities(2 * ior * thickness * film_cosine)

    def apply(self, base: Fresnel) -> Fresnel:
        """Return the Fresnel term of `base` under the film."""
        reflectance = self._compute_reflectance(base.f0)
        return base.mix_with(Fresnel(reflectance, reflectance), self._strength)

    def _compute_reflectance(self, base_f0: Vec) -> Vec:
        root = sqrt(clamp(base_f0, 0, 0.9999))
        base_ior = (1 + root) / (1 - root)
        inner_reflectance = mix(Vec(compute_f0(ior, self._ior) for ior in base_ior), 1, self._inner_schlick_weight)
        outer_transmittance = 1 - self._outer_reflectance
        round_trip = clamp(inner_reflectance * self._outer_reflectance, 1e-5, 0.9999)
        returned = inner_reflectance * outer_transmittance**2 / (1 - round_trip)

        # Airy summation to the second order. A phase shift is 0 or pi, so it only negates the first order.
        first_order, second_order = self._sensitivities
        interference = (_RGB_FROM_XYZ @ select(base_ior < self._ior, first_order, -first_order)) * sqrt(round_trip)
        interference += (_RGB_FROM_XYZ @ second_order) * round_trip
        return clamp(vec(returned + self._outer_reflectance + (returned - outer_transmittance) * interference * 2))
