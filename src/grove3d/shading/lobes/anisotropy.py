"""KHR_materials_anisotropy: GGX microfacets that are rougher along one tangent (Burley 2012, Heitz 2014)."""

from grove3d.shading.functions import cross, length, minimum, mix, normalize, reflect, sqrt
from grove3d.shading.ir.graph import Scalar
from grove3d.shading.ir.vectors import Vec, dot, vec
from grove3d.shading.lobes.albedo import GgxAlbedo, compute_anisotropic_albedo
from grove3d.shading.lobes.geometry import Incidence, IncidentLight, ShadingFrame
from grove3d.shading.lobes.microfacet import compute_alpha, compute_dominant_direction

_BEND_PER_ELONGATION, _BLUR_PER_ELONGATION = 1.5, 0.1
"""Empirical: they make one isotropic lookup resemble path-traced images of the lobe."""


class AnisotropicMicrofacets:
    """Microfacets whose highlights stretch along `direction`, which is projected onto the plane of `normal`."""

    def __init__(
        self, roughness: Scalar, filtered_roughness: Scalar, strength: Scalar, normal: Vec, direction: Vec
    ) -> None:
        self._roughness, self._filtered_roughness, self._strength = roughness, filtered_roughness, strength
        self._bitangent = normalize(cross(normal, direction))
        self._tangent = cross(self._bitangent, normal)
        self._bitangent_alpha = compute_alpha(filtered_roughness)
        self._tangent_alpha = self._widen_alpha(self._bitangent_alpha)

    def _widen_alpha(self, alpha: Scalar) -> Scalar:
        widened: Scalar = mix(alpha, 1, self._strength**2)
        return widened

    def compute_albedo(self, frame: ShadingFrame) -> GgxAlbedo:
        view = vec(dot(self._tangent, frame.to_eye), dot(self._bitangent, frame.to_eye), frame.n_dot_v)
        alpha = compute_alpha(self._roughness)
        return compute_anisotropic_albedo(view, self._widen_alpha(alpha), alpha)

    def evaluate(self, incidence: Incidence) -> Scalar:
        frame, n_dot_l = incidence.frame, incidence.n_dot_l
        alphas = vec(self._tangent_alpha, self._bitangent_alpha)
        view, light = (vec(dot(self._tangent, w), dot(self._bitangent, w)) for w in (frame.to_eye, incidence.to_light))
        half = vec(view + light, frame.n_dot_v + n_dot_l)
        stretched_half = vec(half.xy * (1 / alphas), half.z)
        distribution = (dot(half, half) / dot(stretched_half, stretched_half)) ** 2 * (1 / (alphas.x * alphas.y))
        view_length, light_length = length(vec(view * alphas, frame.n_dot_v)), length(vec(light * alphas, n_dot_l))
        return distribution * 0.5 * n_dot_l / (n_dot_l * view_length + frame.n_dot_v * light_length + 1e-20)

    def sample_radiance(self, frame: ShadingFrame, light: IncidentLight) -> Vec:
        """Reflect in a normal that is bent towards the eye, around the grooves (McAuley 2015).

        The bend grows with the lobe's elongation. The extension's non-normative heuristic bends weak anisotropy much
        further than the lobe's integral does.
        """
        elongation = self._tangent_alpha - self._bitangent_alpha
        groove_normal = normalize(frame.to_eye - self._bitangent * dot(self._bitangent, frame.to_eye))
        bent_normal = normalize(mix(frame.normal, groove_normal, minimum(elongation * _BEND_PER_ELONGATION, 1)))
        direction = compute_dominant_direction(frame.normal, reflect(-frame.to_eye, bent_normal), self._roughness)
        return light.sample_specular(direction, sqrt(self._filtered_roughness**2 + elongation * _BLUR_PER_ELONGATION))
