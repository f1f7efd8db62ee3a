"""Decoding of Radiance RGBE images (.hdr): a text header, then scanlines of 8-bit mantissas with a shared exponent."""

import re
from typing import NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.jit import Ptr, f32, inline, kernel, u8

_HEADER_END = re.compile(rb"\n\r?\n([-+])([XY]) +(\d{1,9}) +([-+])(?!\2)[XY] +(\d{1,9}) *\r?\n")
_RGB_FROM_XYZ = np.array([[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]], np.float32)
_SCALE_BY_EXPONENT = np.array([0, *2.0 ** (np.arange(1, 256) - 136)], np.float32)
_RUN_FLAG = 128
_CORRUPT = -1


class RadianceHeader(NamedTuple):
    scanline_count: int
    scanline_length: int
    is_transposed: bool
    """Whether the scanlines are columns."""
    steps: tuple[int, int]
    """For the scanlines and the pixels within one: 1 if they are stored downwards or rightwards, else -1."""
    is_xyz: bool
    data_offset: int


def read_radiance_header(data: bytes) -> RadianceHeader:
    """Parse the header of `data`, or raise ValueError. EXPOSURE is ignored, as it is by other renderers."""
    if not (match := _HEADER_END.search(data)):
        raise ValueError("the Radiance header has no resolution line such as '-Y 512 +X 1024'")
    if not int(match[3]) * int(match[5]):
        raise ValueError("the Radiance header declares no pixels")
    is_transposed = match[2] == b"X"
    forward_signs = (b"+", b"-") if is_transposed else (b"-", b"+")
    steps = 1 if match[1] == forward_signs[0] else -1, 1 if match[4] == forward_signs[1] else -1
    is_xyz = b"32-bit_rle_xyze" in data[: match.start()]
    return RadianceHeader(int(match[3]), int(match[5]), is_transposed, steps, is_xyz, match.end())


@inline
def _decode_planar_scanline(data: Ptr[u8], position: int, end: int, rgbe: Ptr[u8], length: int) -> int:
    """Decode four run-length encoded channels. Return the next position, or _CORRUPT."""
    for channel in range(4):
        column = 0
        while column < length:
            if position >= end:
                return _CORRUPT
            is_run = data[position] > _RUN_FLAG
            count = data[position] - _RUN_FLAG if is_run else data[position]
            next_position = position + 1 + (1 if is_run else count)
            if column + count > length or next_position > end:
                return _CORRUPT
            for index in range(count):
                rgbe[4 * (column + index) + channel] = data[position + 1 + (0 if is_run else index)]
            column, position = column + count, next_position
    return position


@inline
def _decode_flat_scanline(data: Ptr[u8], position: int, end: int, rgbe: Ptr[u8], length: int) -> int:
    """Decode whole pixels, of which (1, 1, 1, n) repeats the previous one. Return the next position, or _CORRUPT."""
    column = shift = 0
    while column < length:
        if position + 4 > end:
            return _CORRUPT
        pixel = data + position
        is_run = column > 0 and pixel[0] == 1 and pixel[1] == 1 and pixel[2] == 1
        count = pixel[3] << shift if is_run else 1
        if column + count > length or shift > 16:
            return _CORRUPT
        for index in range(4 * column, 4 * (column + count)):
            rgbe[index] = rgbe[index - 4] if is_run else pixel[index & 3]
        column, position, shift = column + count, position + 4, shift + 8 if is_run else 0
    return position


@kernel
def _decode_scanlines(
    data: Ptr[u8], end: int, scanline_count: int, length: int, scales: Ptr[f32], rgbe: Ptr[u8], pixels: Ptr[f32]
) -> int:
    """Decode `data[:end]` to `pixels`, and return the number of valid scanlines. `rgbe` is scratch for one."""
    position = 0
    for scanline in range(scanline_count):
        marker = data + position
        if position + 4 <= end and marker[0] == 2 and marker[1] == 2 and marker[2] << 8 | marker[3] == length:
            position = _decode_planar_scanline(data, position + 4, end, rgbe, length)
        else:
            position = _decode_flat_scanline(data, position, end, rgbe, length)
        if position == _CORRUPT:
            return scanline
        for column in range(length):
            for channel in range(3):
                value = rgbe[4 * column + channel] * scales[rgbe[4 * column + 3]]
                pixels[3 * (scanline * length + column) + channel] = value
    return scanline_count


def decode_radiance(data: bytes, header: RadianceHeader) -> NDArray:
    """Return the (height, width, 3) float32 pixels of `data`, or raise ValueError."""
    body, (count, length) = np.frombuffer(data, np.uint8, offset=header.data_offset), header[:2]
    pixels, scratch = np.empty((count, length, 3), np.float32), np.empty(4 * length, np.uint8)
    if (valid_count := _decode_scanlines(body, len(body), count, length, _SCALE_BY_EXPONENT, scratch, pixels)) < count:
        raise ValueError(f"scanline {valid_count} of {count} is truncated or has a run beyond its end")
    pixels = pixels[:: header.steps[0], :: header.steps[1]]
    pixels = pixels.swapaxes(0, 1) if header.is_transposed else pixels
    return pixels @ _RGB_FROM_XYZ.T if header.is_xyz else pixels
