"""Screen-space refraction: the radiance behind a transmissive surface, read from an image of the rest of the scene."""

from grove3d.shading.features import SamplerState, TexelEncoding
from grove3d.shading.functions import log2, maximum, select
from grove3d.shading.ir.graph import Scalar
from grove3d.shading.ir.vectors import Mat, Vec, vec
from grove3d.shading.modes import Filter, ImageFormat, Wrap
from grove3d.shading.shader_inputs import PassTextureSlot, ShaderInputs

COVERAGE_SAMPLER_STATE = SamplerState(
    2, False, ImageFormat.RGB, Filter.LINEAR, Filter.LINEAR, Filter.LINEAR, False, (Wrap.CLAMP, Wrap.CLAMP)
)
COLOR_SAMPLER_STATE = COVERAGE_SAMPLER_STATE._replace(encoding=TexelEncoding.HDR)

_TEXEL_SIZE_PER_ALPHA = 0.14
"""The size of the texels that a lobe of GGX alpha 1 reads, as a fraction of the image's height."""
_MIN_CLIP_W = 1e-30


def sample_transmitted_radiance(
    inputs: ShaderInputs, exit_position: Vec, roughness: Scalar, environment_radiance: Vec
) -> Vec:
    """Return the radiance behind the view-space `exit_position`, blurred by `roughness`.

    `environment_radiance` shows where the scene and its background are transparent.
    """
    color = inputs.get_pass_texture(PassTextureSlot.TRANSMISSION_COLOR)
    coverage = inputs.get_pass_texture(PassTextureSlot.TRANSMISSION_COVERAGE)
    if color is None or coverage is None:
        return environment_radiance
    projected = Mat.from_row_major(color.parameters[:12], 4) @ vec(exit_position, 1)
    coordinates = projected.xy * (1 / maximum(projected.z, _MIN_CLIP_W))
    texel_size = roughness * roughness * (color.size.y * _TEXEL_SIZE_PER_ALPHA)
    lod = 0.5 * log2(1 + texel_size * texel_size)  # the variances of the pixel and of the lobe add
    radiance = color.sample(COLOR_SAMPLER_STATE, coordinates, lod).rgb
    alpha = coverage.sample(COVERAGE_SAMPLER_STATE, coordinates, lod).r
    return vec(select(color.is_bound, radiance + environment_radiance * (1 - alpha), environment_radiance))
