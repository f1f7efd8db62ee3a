"""Encoding of the linear colour output as an OpenEXR file."""

import io

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.optional_dependencies import require_extra


def encode_exr(linear_color: NDArray) -> bytes:
    """Return the (H, W, 4) straight-alpha `linear_color` as float32 channels, premultiplied as OpenEXR requires."""
    with require_extra("exr", "writing an OpenEXR image"):
        import OpenEXR
    pixels = np.array(linear_color, np.float32, order="C")
    pixels[..., :3] *= pixels[..., 3:]
    header = {"type": OpenEXR.scanlineimage, "compression": OpenEXR.ZIP_COMPRESSION}
    OpenEXR.File(header, {"RGBA": pixels}).write(encoded := io.BytesIO())
    return encoded.getvalue()
