"""Fixed-function blending of straight-alpha RGBA8 fragments into a premultiplied colour buffer."""

from grove3d.appearance.compositing import BlendFactor
from grove3d.jit import inline, noinline
from grove3d.jit.simd import Floats, Ints, Mask, floats, ints, mix_bytes, where
from grove3d.rendering.backends.common.pixels import ALPHA_MASK, pack_channel, unpack_channel
from grove3d.rendering.backends.common.records import BLEND_FACTOR_BITS


def encode_blend_factors(source: BlendFactor, destination: BlendFactor) -> int:
    return list(BlendFactor).index(source) | list(BlendFactor).index(destination) << BLEND_FACTOR_BITS


BLEND_OVER = encode_blend_factors(BlendFactor.SRC_ALPHA, BlendFactor.ONE_MINUS_SRC_ALPHA)
# Blend factors come in pairs: 2 * base is one of these, and 2 * base + 1 is one minus it.
_ZERO, _SRC_ALPHA, _SRC_COLOR, _DST_COLOR = range(4)


@inline
def _evaluate_factor(factor: int, alpha: Floats, source: Floats, destination: Floats) -> Floats:
    """Return blend factor number `factor`, from 0 to 1. `alpha`, `source` and `destination` range from 0 to 255."""
    base = factor >> 1
    value = (
        floats(0.0) if base == _ZERO else alpha if base == _SRC_ALPHA else source if base == _SRC_COLOR else destination
    )
    return (255.0 - value if factor & 1 else value) * (1 / 255)


@noinline
def _blend_with_factors(destination: Ints, source: Ints, blend_code: int) -> Ints:
    source_factor, destination_factor = blend_code & (1 << BLEND_FACTOR_BITS) - 1, blend_code >> BLEND_FACTOR_BITS
    alpha, result = unpack_channel(source, 3), ints(0)
    for channel_index in range(3):
        source_value = unpack_channel(source, channel_index)
        destination_value = unpack_channel(destination, channel_index)
        source_weight = _evaluate_factor(source_factor, alpha, source_value, destination_value)
        destination_weight = _evaluate_factor(destination_factor, alpha, source_value, destination_value)
        total = source_value * source_weight + destination_value * destination_weight
        result |= pack_channel(total, channel_index)
    # Destination alpha is coverage. It accumulates as in "over", unless the blend only modulates the destination.
    is_modulating = source_factor == 2 * _ZERO or source_factor == 2 * _DST_COLOR
    coverage = destination if is_modulating else mix_bytes(destination, ints(ALPHA_MASK), source >> 24 & 255)
    return result | coverage & ALPHA_MASK


@inline
def blend_pixels(destination: Ints, source: Ints, mask: Mask, blend_code: int) -> Ints:
    """Return `destination` with the straight-alpha colours `source` blended into the lanes of `mask`."""
    if blend_code == BLEND_OVER:
        return where(mask, mix_bytes(destination, source | ALPHA_MASK, source >> 24 & 255), destination)
    return where(mask, _blend_with_factors(destination, source, blend_code), destination)
