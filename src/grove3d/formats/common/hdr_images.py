"""Decoding of high dynamic range (HDR) image files, Radiance RGBE and OpenEXR, to linear float32 pixels."""

import io
import re
from typing import Any

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.optional_dependencies import require_extra

_RADIANCE_MAGIC = re.compile(rb"#\?[A-Za-z]")
_EXR_MAGIC = b"\x76\x2f\x31\x01"


def is_hdr_file(data: bytes) -> bool:
    return data.startswith(_EXR_MAGIC) or _RADIANCE_MAGIC.match(data) is not None


def read_hdr_size(data: bytes) -> tuple[int, int]:
    """Return the two side lengths in the header of `data`. The caller checks them before it decodes the pixels."""
    if data.startswith(_EXR_MAGIC):
        (left, top), (right, bottom) = _open_exr(data, header_only=True).header()["dataWindow"]
        return int(right) - int(left) + 1, int(bottom) - int(top) + 1
    from grove3d.formats.common.radiance import read_radiance_header

    return read_radiance_header(data)[:2]


def decode_hdr_image(data: bytes) -> NDArray:
    """Return (height, width, 1 to 4) pixels with straight alpha, all finite and at least 0.

    NaN and negative values become 0. Infinity, a sun that overflowed half precision, becomes the largest finite value.
    """
    if data.startswith(_EXR_MAGIC):
        pixels = _decode_exr(data)
    else:
        from grove3d.formats.common.radiance import decode_radiance, read_radiance_header

        pixels = decode_radiance(data, read_radiance_header(data))
    if not (pixels.min() >= 0 and pixels.max() < np.inf):
        pixels = np.nan_to_num(pixels, posinf=pixels.max(initial=1, where=np.isfinite(pixels))).clip(0)
    return pixels


def _open_exr(data: bytes, header_only: bool) -> Any:
    with require_extra("exr", "reading an OpenEXR image"):
        import OpenEXR
    return OpenEXR.File(io.BytesIO(data), separate_channels=True, header_only=header_only)


def _decode_exr(data: bytes) -> NDArray:
    """Return the colour of the first part. If all its channels are in named layers, use the first layer with colour."""
    file = _open_exr(data, header_only=False)
    if not file.parts:
        raise ValueError("the OpenEXR pixel data is truncated or invalid")
    channels = {name.upper(): channel.pixels for name, channel in file.channels().items()}
    for layer in ("", *sorted({name[: name.rfind(".") + 1] for name in channels})):
        for color_names in ("RGB", "Y"):
            if all(layer + name in channels for name in color_names) and layer + "RY" not in channels:
                color = np.dstack([channels[layer + name] for name in color_names]).astype(np.float32)
                if (alpha := channels.get(layer + "A")) is None:
                    return color
                alpha = np.nan_to_num(alpha[..., None].astype(np.float32)).clip(0, 1)
                with np.errstate(over="ignore"):  # OpenEXR colours are premultiplied
                    return np.dstack([color / np.where(alpha > 0, alpha, 1), alpha])
    raise ValueError(f"expected the channels R, G and B, or Y alone, got {', '.join(channels)}")
