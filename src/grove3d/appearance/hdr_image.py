"""HdrImage: an Image2D of float32 linear radiance."""

import os
from typing import Any

import numpy as np

from grove3d.appearance.image import Image2D
from grove3d.core import limits
from grove3d.core.attribute_types import NDArray, make_read_only
from grove3d.core.attributes import Attribute
from grove3d.core.srgb import encode_srgb
from grove3d.shading.modes import ImageFormat


class _RadianceAttribute(Attribute[NDArray]):
    def convert(self, value: Any) -> NDArray:
        array = np.asarray(value)
        if array.dtype.kind != "f":
            raise TypeError(f"expected floating-point radiance, got {array.dtype}; Image2D holds integer pixels")
        if array.ndim not in (2, 3) or not array.size or array.shape[2:] > (4,):
            raise ValueError(f"expected shape (height, width) or (height, width, 1 to 4), got {array.shape}")
        limits.check("an image's longer side", max(array.shape[:2]), limits.IMAGE_SIDE)
        with np.errstate(over="ignore"):
            radiance = np.array(array, np.float32, order="C")
        if not (radiance.min() >= 0 and radiance.max() < np.inf):
            raise ValueError(f"expected finite radiance of at least 0, got {radiance.min()} to {radiance.max()}")
        return make_read_only(radiance)


class HdrImage(Image2D):
    """A high dynamic range (HDR) image, whose `pixels` are float32 linear radiance: finite, and at least 0.

    Panoramas, the maps of a physical material and user shaders read the radiance. Whatever needs display values, such
    as a classic material or a PNG file, gets it clamped to 1 and sRGB-encoded, and so does a texture with any alpha
    below 1.
    """

    pixels = _RadianceAttribute()

    @property
    def palette(self) -> None:  # type: ignore[override]
        """Always None."""
        return None

    def share_storage(self, sources: tuple[Any, ...], rgba: NDArray) -> None:
        """Internal. Do nothing: 8-bit texels cannot replace the radiance."""

    def channels(self) -> NDArray:
        """Return display values as a new (height, width, channels) uint8 array: clamped, and sRGB except for alpha."""
        self.validate()
        linear = np.atleast_3d(self._stored_pixels)
        encoded = encode_srgb(linear)
        if self.actual_format.has_alpha:
            encoded[..., -1] = linear[..., -1].clip(0, 1)
        return np.asarray(np.rint(encoded * 255), np.uint8)

    def get_radiance(self) -> NDArray:
        """Return a read-only (height, width, 3) float32 view. Luminance fills R, G and B; an alpha image is white."""
        self.validate()
        channels = np.atleast_3d(self._stored_pixels)
        color = (
            np.float32(1)
            if self.actual_format == ImageFormat.ALPHA
            else channels[..., : 3 if channels.shape[2] >= 3 else 1]
        )
        return np.broadcast_to(color, (self.height, self.width, 3))


def convert_to_panorama(pixels: Any) -> Image2D:
    """Return floating-point `pixels` as an HdrImage, and any others as an sRGB Image2D."""
    if isinstance(pixels, str | os.PathLike):
        raise TypeError("expected an image or an array, not a path; g3.load_image(path) reads a file")
    return HdrImage(pixels) if np.asarray(pixels).dtype.kind == "f" else Image2D(pixels)
