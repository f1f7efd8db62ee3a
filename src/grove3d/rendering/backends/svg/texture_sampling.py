"""Nearest-neighbour texture sampling in NumPy. A face's colour averages many samples, so no filtering is needed."""

import numpy as np

from grove3d.appearance.hdr_image import HdrImage
from grove3d.appearance.texture import Origin, Texture
from grove3d.core.attribute_types import NDArray
from grove3d.core.srgb import decode_srgb
from grove3d.shading.features import SamplerState, TexelEncoding
from grove3d.shading.modes import Wrap

_CUBE_FACES = np.array(
    [
        [(0, 0, -1), (0, -1, 0), (1, 0, 0)],
        [(0, 0, 1), (0, -1, 0), (-1, 0, 0)],
        [(1, 0, 0), (0, 0, 1), (0, 1, 0)],
        [(1, 0, 0), (0, 0, -1), (0, -1, 0)],
        [(1, 0, 0), (0, -1, 0), (0, 0, 1)],
        [(-1, 0, 0), (0, -1, 0), (0, 0, -1)],
    ]
)
"""The right, down and centre vectors of each cube face."""


def _wrap_coordinates(coordinates: NDArray, wrap: Wrap) -> NDArray:
    return (
        coordinates % 1 if wrap == Wrap.REPEAT else 1 - abs(coordinates % 2 - 1) if wrap == Wrap.MIRROR else coordinates
    )


def sample_nearest(texture: Texture, sampler_state: SamplerState, pixels: NDArray, texcoords: NDArray) -> NDArray:
    """Return (N, 4) RGBA at (N, axes) `texcoords`. `pixels` comes from `read_base_level`."""
    texcoords, layer = np.nan_to_num(texcoords), None
    is_border: NDArray = np.zeros(len(texcoords), bool)
    if sampler_state.is_cube_map:
        layer = (texcoords @ _CUBE_FACES[:, 2].T).argmax(axis=1)
        face_direction = (_CUBE_FACES[layer] @ texcoords[..., None])[..., 0]
        texcoords = face_direction[:, :2] / face_direction[:, 2:].clip(1e-300) / 2 + 0.5
    else:
        texcoords = np.column_stack(
            [_wrap_coordinates(texcoords[:, axis], wrap) for axis, wrap in enumerate(sampler_state.wrap)]
        )
        is_border |= ((abs(texcoords - 0.5) > 0.5) & [wrap == Wrap.BORDER for wrap in sampler_state.wrap]).any(axis=1)
    dimensions = np.array(pixels.shape[2::-1][: texcoords.shape[1]])
    x, y, *z = (texcoords * dimensions).clip(0, dimensions - 1).astype(int).T
    colors: NDArray = pixels[z[0] if z else 0 if layer is None else layer, y, x]
    if sampler_state.encoding == TexelEncoding.HDR:
        colors[is_border] = decode_srgb(texture.border_color[:3])
        return np.column_stack([colors, np.ones(len(colors))])
    colors = colors / 255
    colors[is_border] = texture.border_color
    if sampler_state.encoding == TexelEncoding.SRGB:
        colors[:, :3] = decode_srgb(colors[:, :3])
    if not sampler_state.format.has_alpha:
        colors[:, 3] = 1
    return colors


def read_base_level(texture: Texture, encoding: TexelEncoding) -> NDArray:
    """Return mip level 0 as (layers, rows, columns, channels), starting with the row at coordinate 0.

    The channels are RGB radiance for the HDR `encoding`, and otherwise RGBA bytes.
    """
    is_hdr = encoding == TexelEncoding.HDR
    images = texture.get_mip_levels()[0]
    layers = np.stack(
        [image.get_radiance() if is_hdr and isinstance(image, HdrImage) else image.rgba() for image in images]
    )
    return layers if texture.origin == Origin.TOP_LEFT else layers[:, ::-1]
