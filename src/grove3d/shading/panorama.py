"""Sampling of panoramas (equirectangular images): the mapping, the roughness levels, and the background's shader."""

import math

from grove3d.shading.features import SamplerState, TexelEncoding
from grove3d.shading.functions import atan2, length, maximum, normalize, sqrt
from grove3d.shading.ir.graph import Scalar
from grove3d.shading.ir.vectors import Vec, vec
from grove3d.shading.modes import Filter, ImageFormat, Wrap
from grove3d.shading.shader_inputs import ShaderInputs

PANORAMA_SAMPLER_STATE = SamplerState(
    2,
    False,
    ImageFormat.RGB,
    Filter.LINEAR,
    Filter.LINEAR,
    Filter.LINEAR,
    False,
    (Wrap.REPEAT, Wrap.CLAMP),
    encoding=TexelEncoding.HDR,
)
_LOD_SCALE, _LOD_BIAS = 12, 2
ROUGHNESS_BY_LEVEL = tuple((step / _LOD_SCALE) ** 2 for step in range(_LOD_BIAS, _LOD_SCALE + 1))
"""The roughness of each mip level of a prefiltered panorama. Level 0 is not filtered, and the last is diffuse."""


def compute_roughness_lod(roughness: Scalar) -> Scalar:
    """Return the fractional index of `roughness` in ROUGHNESS_BY_LEVEL, which is negative below its first entry."""
    return sqrt(roughness) * _LOD_SCALE - _LOD_BIAS


def compute_panorama_coordinates(direction: Vec) -> Vec:
    """Return (u, v) from the top left. +Y is at the top, +X at the centre and +Z to its right."""
    azimuth, polar = atan2(direction.z, direction.x), atan2(length(direction.xz), direction.y)
    return vec(azimuth * (1 / math.tau) + 0.5, polar * (1 / math.pi))


def shade_panorama(inputs: ShaderInputs, object_position: Vec) -> Vec:
    """Return the linear RGBA of the texture "panorama", for a shape that encloses the camera at its origin."""
    direction = normalize(object_position)
    # The footprint comes from the direction, because u jumps at the seam and its derivative diverges at the poles.
    ddx, ddy = inputs.compute_derivatives(direction)
    footprint = vec(0, maximum(length(ddx), length(ddy)) * (1 / math.pi))
    coordinates = compute_panorama_coordinates(direction)
    texel = inputs.sample_texture("panorama", PANORAMA_SAMPLER_STATE, coordinates, footprint, footprint)
    return vec(texel.rgb * inputs.read_uniform("intensity", 1).x, 1)
