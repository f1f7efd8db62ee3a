"""Pixel helpers for kernels: 4x4 blocks, MSAA sample positions and packed RGBA8 colours."""

from functools import lru_cache

from grove3d.jit import inline
from grove3d.jit.simd import Floats, Ints, floats, ints, lane_index, maximum, minimum, to_bitmask, where
from grove3d.rendering.backends.common.records import MSAA_SAMPLES, TILE_BITS, Viewport

ALPHA_MASK = -(1 << 24)

# The standard 4x pattern of Direct3D and Vulkan, in eighths of a pixel from its centre; the centre comes last.
_SAMPLE_X = (-1, 3, -3, 1, 0)
_SAMPLE_Y = (-3, -1, 1, 3, 0)
MAX_SAMPLE_OFFSET = 3 / 8


@lru_cache(maxsize=64)
def pack_color(rgba: tuple[float, ...]) -> int:
    """Pack `rgba`, from 0 to 1, into a signed 32-bit RGBA8 pixel."""
    return int.from_bytes(bytes(int(value * 255 + 0.5) for value in rgba), "little", signed=True)


@inline
def get_sample_offset(plane_count: int, plane: int) -> tuple[int, int]:
    """Return the sample position of `plane`, in eighths of a pixel from the pixel centre."""
    sample_index = MSAA_SAMPLES if plane_count == 1 else plane
    return _SAMPLE_X[sample_index], _SAMPLE_Y[sample_index]


@inline
def count_color_planes(plane_count: int) -> int:
    """Return how many of `plane_count` sample planes store colour. The extra pixel-centre plane does not."""
    return minimum(plane_count, MSAA_SAMPLES)


@inline
def compute_block_coordinates(block: int) -> tuple[Ints, Ints]:
    """Return the tile-relative x and y of the 16 pixels of `block`."""
    return (lane_index() & 3) + (block & 15) * 4, (lane_index() >> 2) + (block >> 4) * 4


@inline
def pack_fragments(block: int, primitives: Ints) -> Ints:
    """Return fragment queue entries (x, y and primitive index) for the 16 pixels of `block`."""
    pattern = (lane_index() & 3) | (lane_index() >> 2) << TILE_BITS
    return pattern | ((block & 15) * 4 | (block >> 4) * 4 << TILE_BITS) | primitives << 2 * TILE_BITS


@inline
def unpack_channel(pixels: Ints, channel_index: int) -> Floats:
    """Return one channel of RGBA8 `pixels`, from 0 to 255."""
    return floats(pixels >> 8 * channel_index & 255)


@inline
def pack_channel(values: Floats, channel_index: int) -> Ints:
    """Clamp and round `values` to bytes, and shift them into RGBA8 channel `channel_index`."""
    return ints(minimum(maximum(values, 0.0), 255.0) + 0.5) << 8 * channel_index


@inline
def unpremultiply(viewport: Viewport, colors: Ints) -> Ints:
    """Convert premultiplied `colors` to straight alpha. Background pixels get the exact clear colour."""
    if not to_bitmask(colors & ALPHA_MASK != ALPHA_MASK):
        return colors
    scale, result = 255.0 / unpack_channel(colors, 3), colors & ALPHA_MASK
    for channel_index in range(3):
        result |= pack_channel(unpack_channel(colors, channel_index) * scale, channel_index)
    return where(colors == viewport.background, viewport.straight_background, result)
