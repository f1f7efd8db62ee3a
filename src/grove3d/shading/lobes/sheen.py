"""KHR_materials_sheen: the "Charlie" microfibre lobe, layered by albedo scaling (Conty and Kulla 2017)."""

from grove3d.shading.functions import exp, maximum, minimum, mix, normalize, power, select
from grove3d.shading.ir.graph import Operand, Scalar, make_constant
from grove3d.shading.ir.vectors import Vec
from grove3d.shading.lobes.albedo import MIN_SHEEN_N_DOT_V, MIN_SHEEN_ROUGHNESS, compute_charlie_albedo
from grove3d.shading.lobes.geometry import Incidence, IncidentLight, ShadingFrame
from grove3d.shading.lobes.microfacet import get_max_channel

_ROUGH_SHADOWING = 21.5473, 3.82987, 0.19823, -1.9776, -4.32054
_SMOOTH_SHADOWING = 25.3245, 3.32435, 0.16801, -1.27393, -4.85967
"""The coefficients of the paper's fit to the logarithm of Smith's lambda, at alpha 1 and at alpha 0."""


class SheenLobe:
    def __init__(self, frame: ShadingFrame, color: Vec, roughness: Scalar) -> None:
        roughness, self._n_dot_v = maximum(roughness, MIN_SHEEN_ROUGHNESS), maximum(frame.n_dot_v, MIN_SHEEN_N_DOT_V)
        self._frame, self._alpha = frame, roughness * roughness
        self._shadowing: Vec = mix(_ROUGH_SHADOWING, _SMOOTH_SHADOWING, (1 - self._alpha) ** 2)
        self._albedo = compute_charlie_albedo(self._n_dot_v, roughness)
        self._color = color * (1 / maximum(self._albedo, 1))  # the lobe must not reflect more light than arrives
        self.base_weight: Scalar = 1 - get_max_channel(self._color) * self._albedo
        """The fraction of light that is left for the layers below."""

    def _evaluate_shadowing_fit(self, cosine: Operand) -> Scalar:
        a, b, c, d, e = self._shadowing
        return a / (1 + b * power(make_constant(cosine), c)) + d * cosine + e

    def _compute_lambda(self, cosine: Scalar) -> Scalar:
        """Return Smith's lambda. Its logarithm has point symmetry about a `cosine` of 0.5."""
        logarithm = self._evaluate_shadowing_fit(minimum(cosine, 1 - cosine))
        result: Scalar = exp(select(cosine < 0.5, logarithm, 2 * self._evaluate_shadowing_fit(0.5) - logarithm))
        return result

    def evaluate(self, incidence: Incidence) -> Vec:
        exponent = 1 / self._alpha
        distribution = power(1 - incidence.n_dot_h_squared, exponent * 0.5) * (1 + exponent * 0.5)
        shadowing = 1 + self._compute_lambda(self._n_dot_v) + self._compute_lambda(incidence.n_dot_l)
        lobe: Scalar = select(incidence.n_dot_l > 0, distribution / (shadowing * (4 * self._n_dot_v)), 0)
        return self._color * lobe

    def integrate(self, light: IncidentLight) -> Vec:
        """The lobe is about as wide as a diffuse one. Its centroid leans towards the eye, the more so if smooth."""
        centroid = normalize(self._frame.normal * (0.2 + 5 * self._alpha) + self._frame.to_eye)
        return self._color * self._albedo * light.sample_diffuse(centroid)
