"""Ambient occlusion at a fragment: depth-aware upsampling of the pass's occlusion map, and its effect on each lobe."""

from typing import NamedTuple

from grove3d.shading.functions import clamp, floor, maximum, minimum, normalize, select
from grove3d.shading.ir.graph import Scalar, ValueKind, bitcast, convert, make_constant
from grove3d.shading.ir.vectors import Mat, Vec, dot, vec
from grove3d.shading.shader_inputs import PassTextureSlot, ShaderInputs

COVARIANCE_SCALE = 400.0
"""A covariance, which is at most 0.25, is stored as a signed byte times this."""

_MEAN_COSINE = 2 / 3
_INVERSE_TANGENT_VARIANCE, _INVERSE_NORMAL_VARIANCE = 4, 18
"""The moments of a cosine-weighted direction, about a surface's normal."""
_DEPTH_TOLERANCE = 1.5
"""The depth difference, in texels, at which a tap on a surface that faces the camera has a quarter of its weight."""
_MIN_N_DOT_V = 0.05
_MIN_TAP_WEIGHT = 0.01
"""Added to each bilinear weight, so that the one tap on a fragment's surface always outweighs the others."""
_UNOCCLUDED_WEIGHT = 2e-5
"""The weight of no occlusion. It prevails on surfaces that the map lacks, such as thin or translucent ones."""
_BOUNCE_EFFICIENCY = 0.8
"""The light on the occluders, relative to that on the receiver. It is fitted to path-traced images."""


class AmbientOcclusion(NamedTuple):
    """The cosine-weighted `fraction` of directions that are occluded, and the `covariance` of occlusion with them."""

    fraction: Scalar
    covariance: Vec
    normal: Vec

    def bend_normal(self, normal: Vec) -> Vec:
        """Return the mean unoccluded direction about `normal`."""
        return normalize(normal * maximum((1 - self.fraction) * _MEAN_COSINE, 0.05) - self.covariance)

    def compute_specular_visibility(self, direction: Vec, roughness: Scalar) -> Scalar:
        """Return the visibility over a lobe about `direction`, from the linear regression of occlusion on direction."""
        offset = direction - self.normal * _MEAN_COSINE
        normal_term = dot(self.covariance, self.normal) * dot(offset, self.normal)
        deviation = dot(self.covariance, offset) * _INVERSE_TANGENT_VARIANCE
        deviation += normal_term * (_INVERSE_NORMAL_VARIANCE - _INVERSE_TANGENT_VARIANCE)
        return clamp(1 - self.fraction - deviation * (1 - roughness * roughness))


def add_interreflection(lobe_visibility: Scalar, occluded_fraction: Scalar, albedo: Vec) -> Vec:
    """Return `lobe_visibility` plus the light that the occluders in the lobe reflect, over any number of bounces.

    The occluders are taken to be lit like the receiver, of whose hemisphere `occluded_fraction` is occluded. A narrow
    lobe that is fully occluded therefore shows a dim occluder, not black.
    """
    reflectance = minimum(albedo, 1) * _BOUNCE_EFFICIENCY
    irradiance = (1 - occluded_fraction) / (1 - reflectance * occluded_fraction)
    return reflectance * irradiance * (1 - lobe_visibility) + lobe_visibility


def sample_ambient_occlusion(inputs: ShaderInputs, position: Vec, normal: Vec, to_eye: Vec) -> AmbientOcclusion | None:
    """Return the occlusion at the view-space `position`, or None on a back end that has no pass textures."""
    texture = inputs.get_pass_texture(PassTextureSlot.AMBIENT_OCCLUSION)
    if texture is None:
        return None
    projected = Mat.from_row_major(texture.parameters[:12], 4) @ vec(position, 1)
    coordinates = projected.xy * (1 / maximum(projected.z, 1e-30))
    first_texel = maximum(minimum(floor(coordinates), texture.size * (0.5, 1) - 2), 0)
    bilinear = clamp(coordinates - first_texel)
    distance, (base_size, growth) = -position.z, texture.parameters[12:14]
    tolerance = maximum(base_size + growth * distance, 1e-30) * _DEPTH_TOLERANCE
    inverse_tolerance = maximum(abs(dot(normal, to_eye)), _MIN_N_DOT_V) / tolerance

    column, row = convert(first_texel.x, ValueKind.INT) * 2, convert(first_texel.y, ValueKind.INT)
    total, total_weight = vec(0, 0, 0, 0), make_constant(_UNOCCLUDED_WEIGHT)
    for row_step, row_weight in enumerate((1 - bilinear.y, bilinear.y)):
        for column_step, column_weight in enumerate((1 - bilinear.x, bilinear.x)):
            distance_bits, packed = texture.fetch_pair(column + 2 * column_step, row + row_step)
            error = minimum(abs(bitcast(distance_bits, ValueKind.FLOAT) - distance) * inverse_tolerance, 1e4)
            weight = (row_weight * column_weight + _MIN_TAP_WEIGHT) / (1 + error * error) ** 2
            total += vec(packed & 255, packed << 16 >> 24, packed << 8 >> 24, packed >> 24) * weight
            total_weight += weight
    mean = total * select(texture.is_bound, 1 / total_weight, 0)
    return AmbientOcclusion(mean.x * (1 / 255), mean[1:] * (1 / COVARIANCE_SCALE), normal)
