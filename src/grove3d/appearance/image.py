"""Image2D: 8-bit pixel data for textures, sprites and backgrounds."""

import io
import os
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from grove3d.core import limits
from grove3d.core.arguments import check_integer
from grove3d.core.attribute_types import Choice, NDArray, Nullable, make_read_only
from grove3d.core.attributes import Attribute
from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.core.errors import InvalidValueError
from grove3d.core.frozen_arrays import freeze_array
from grove3d.core.objects import SceneObject
from grove3d.shading.modes import ImageFormat

_IS_TRANSLUCENT = CacheKey[bool]()
_FORMATS_BY_CHANNEL_COUNT = {
    1: ImageFormat.LUMINANCE,
    2: ImageFormat.LUMINANCE_ALPHA,
    3: ImageFormat.RGB,
    4: ImageFormat.RGBA,
}


def convert_to_uint8(value: Any) -> NDArray:
    """Return `value` rescaled to a new uint8 array.

    Full scale is 1 for floats and booleans, 65535 for uint16, else 255.
    """
    array = np.asarray(value)
    if array.dtype == np.uint8:
        return np.array(array, order="C")
    if array.dtype.kind not in "biuf":
        raise TypeError(f"expected an array of pixels, got {type(value).__name__}")
    max_value = 1 if array.dtype.kind in "bf" else 65535 if array.dtype.str[1:] == "u2" else 255
    if array.size and not (array.min() >= -1e-3 and array.max() <= max_value + 1e-3):
        raise ValueError(f"expected {array.dtype} pixels from 0 to {max_value}, got {array.min()} to {array.max()}")
    return np.array(np.rint(array * np.float32(255 / max_value)), np.uint8, order="C")


def encode_png(pixels: NDArray) -> bytes:
    """Encode (height, width, channels) uint8 `pixels` as PNG, at a fast compression level."""
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file, "PNG", compress_level=3)
    return file.getvalue()


def convert_pillow_image(image: Any) -> NDArray:
    """Return the stored rows of the Pillow `image` as luminance or RGB, with straight alpha if it has any."""
    if image.mode == "F":
        return np.asarray(image)
    if image.mode.startswith("I"):
        pixels = np.asarray(image)
        # Pillow opens a 16-bit PGM in its 32-bit mode, which otherwise holds 8-bit values.
        if image.mode == "I" and image.format not in ("PPM", "PNG"):
            return pixels
        luminance = convert_to_uint8(pixels.clip(0, 65535).astype(np.uint16))
        if (color_key := image.info.get("transparency")) is None:
            return luminance
        return np.dstack([luminance, (pixels != color_key) * np.uint8(255)])
    mode = ("L" if image.mode in ("1", "L", "LA", "La") else "RGB") + "A" * image.has_transparency_data
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    # Pillow reads the padding byte of a 32-bit TGA as alpha.
    return pixels[..., :3] if image.format == "TGA" and mode == "RGBA" and not pixels[..., 3].any() else pixels


def _apply_exif_orientation(image: Any) -> Any:
    from PIL import ExifTags, ImageOps

    image.load()  # a TIFF is transposed, and loses the tag, as it loads
    return image if image.getexif().get(ExifTags.Base.Orientation, 1) == 1 else ImageOps.exif_transpose(image)


class _PixelsAttribute(Attribute[NDArray]):
    def convert(self, value: Any) -> NDArray:
        if isinstance(value, str | os.PathLike):
            raise TypeError("expected pixels, not a path; PIL.Image.open(path) reads a file")
        if hasattr(value, "getbands"):
            value = convert_pillow_image(_apply_exif_orientation(value))
        shape = np.shape(value)
        if len(shape) not in (2, 3) or 0 in shape or shape[2:] > (4,):
            raise ValueError(f"expected shape (height, width) or (height, width, 1 to 4), got {shape}")
        limits.check("an image's longer side", max(shape[:2]), limits.IMAGE_SIDE)
        return make_read_only(convert_to_uint8(value))

    def convert_checked(self, owner: SceneObject, value: Any) -> Any:
        if Image2D.palette.get_stored(owner) is not None and isinstance(value, np.ndarray) and value.dtype.kind in "bu":
            value = value.astype(np.int64)  # palette indices must not be rescaled like intensities
        return super().convert_checked(owner, value)

    if not TYPE_CHECKING:

        def __get__(self, owner, owner_type):
            if owner is None:
                return self
            if not (pixels := owner._stored_pixels).flags.c_contiguous:  # see `Image2D.share_storage`
                owner._relocate_pixels(pixels, pixels := freeze_array(pixels.copy()))
            return pixels


class _PaletteAttribute(Attribute[NDArray]):
    def convert(self, value: Any) -> NDArray:
        palette = convert_to_uint8(value)
        if palette.ndim not in (1, 2) or not 0 < len(palette) <= 256 or not (1,) <= (*palette.shape[1:], 1) < (5,):
            raise ValueError(f"expected 1 to 256 entries of 1 to 4 channels, got shape {palette.shape}")
        return make_read_only(palette.reshape(len(palette), -1))


class Image2D(SceneObject):
    """An 8-bit image, top row first, with straight alpha. Assign `pixels` or call `write` to change it.

    `pixels` is a (height, width) or (height, width, 1 to 4) array or a Pillow image, and is copied. Floats range from 0
    to 1, uint16 to 65535 and other integers to 255. A Pillow image's EXIF orientation is applied. The channel count
    gives the format: luminance, luminance and alpha, RGB or RGBA; `format="alpha"` reads one channel as alpha. With a
    `palette` of 1 to 256 colours, `pixels` holds (height, width) palette indices.
    """

    pixels = _PixelsAttribute()
    palette = Nullable(_PaletteAttribute())
    format = Nullable(Choice(ImageFormat))

    _relocation: tuple[object, object] = None, None
    """Weak references to the array that the pixels were last relocated to, and to the originally assigned array."""

    def __init__(self, pixels: Any, **attributes: Any) -> None:
        super().__init__(**attributes, pixels=pixels)

    @property
    def _stored_pixels(self) -> NDArray:
        """The pixel array without copying. It may be a strided view of a packed texture."""
        return Attribute.__get__(Image2D.pixels, self, Image2D)

    @property
    def sources(self) -> tuple[Any, ...]:
        """Internal. Dependencies for derived caches: a pixel identity that survives relocation, the palette and the
        format.
        """
        current_ref, (relocated_ref, original_ref) = weakref.ref(self._stored_pixels), self._relocation
        return original_ref if current_ref is relocated_ref else current_ref, self.palette, self.format

    def share_storage(self, sources: tuple[Any, ...], rgba: NDArray) -> None:
        """Internal. Replace the pixel array with a view of `rgba`, a persistent copy of `rgba()` for `sources`.

        A texture's source pixels are rarely read again, and would almost double its memory use.
        """
        pixels = self._stored_pixels
        if pixels.shape[2:] >= (3,) and sources[0] is self.sources[0]:
            self._relocate_pixels(pixels, freeze_array(rgba[..., : pixels.shape[2]]))

    def _relocate_pixels(self, old_pixels: NDArray, new_pixels: NDArray) -> None:
        relocation, state = (weakref.ref(new_pixels), self.sources[0]), self.__dict__
        if state["pixels"] is old_pixels:  # no other thread can assign between this and the next line
            state["pixels"], state["_relocation"] = new_pixels, relocation

    @property
    def size(self) -> tuple[int, int]:
        """(`width`, `height`) in pixels."""
        return self.width, self.height

    @property
    def width(self) -> int:
        return int(self._stored_pixels.shape[1])

    @property
    def height(self) -> int:
        return int(self._stored_pixels.shape[0])

    @property
    def actual_format(self) -> ImageFormat:
        """`format`, or if that is None, the format that the channel count implies."""
        return self.format or _FORMATS_BY_CHANNEL_COUNT[self._channel_count]

    @property
    def _channel_count(self) -> int:
        return int(np.atleast_3d(self._stored_pixels).shape[2] if self.palette is None else self.palette.shape[1])

    def validate(self) -> None:
        if self.palette is not None and (
            self._stored_pixels.ndim != 2 or self._stored_pixels.max() >= len(self.palette)
        ):
            raise InvalidValueError(
                f"with a palette, pixels must be (height, width) indices below {len(self.palette)}, "
                f"got shape {self._stored_pixels.shape} and maximum {self._stored_pixels.max()}"
            )
        expected = ImageFormat.LUMINANCE if self.format == ImageFormat.ALPHA else self.format
        if expected not in (None, _FORMATS_BY_CHANNEL_COUNT[self._channel_count]):
            raise InvalidValueError(f"an image of {self._channel_count} channels cannot have the format {self.format}")

    def write(self, x: int, y: int, pixels: Any) -> None:
        """Copy `pixels` into the rectangle whose top-left corner is (`x`, `y`), in pixels from the image's top left.

        `pixels` takes the same forms as in the constructor, and must have the image's channel count.
        """
        check_integer("x", x)
        check_integer("y", y)
        patch, updated_pixels = (
            np.atleast_3d(type(self).pixels.convert_checked(self, pixels)),
            self._stored_pixels.copy(),
        )
        region = np.atleast_3d(updated_pixels)[y : y + patch.shape[0], x : x + patch.shape[1]]
        if min(x, y) < 0 or region.shape != patch.shape:
            raise InvalidValueError(f"pixels of shape {patch.shape} do not fit at ({x}, {y}) in {updated_pixels.shape}")
        region[...] = patch
        self.update(pixels=updated_pixels)

    def channels(self) -> NDArray:
        """Return the pixels as a (height, width, channels) uint8 array, with any palette applied."""
        self.validate()
        return np.atleast_3d(self._stored_pixels) if self.palette is None else self.palette[self._stored_pixels]

    def rgba(self) -> NDArray:
        """Return a new (height, width, 4) uint8 array. Luminance fills R, G and B; an alpha image is white."""
        channels, image_format = self.channels(), self.actual_format
        result = np.full((self.height, self.width, 4), 255, np.uint8)
        if image_format != ImageFormat.ALPHA:
            for channel in range(3):  # one copy per channel: NumPy is slow with an inner loop of length 3
                result[..., channel] = channels[..., channel if channels.shape[2] >= 3 else 0]
        if image_format.has_alpha:
            result[..., 3] = channels[..., -1]
        return result

    @property
    def translucent(self) -> bool:
        """Whether any pixel's alpha is below 1."""
        return self.actual_format.has_alpha and get_or_build(
            self, _IS_TRANSLUCENT, self.sources, lambda: bool(self.channels()[..., -1].min() < 255)
        )
