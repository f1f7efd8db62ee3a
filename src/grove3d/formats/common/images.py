"""Image decoding and encoding for model files, through Pillow, with size checks before decoding."""

import importlib
import io
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from grove3d.appearance.hdr_image import HdrImage
from grove3d.appearance.image import Image2D, convert_pillow_image, encode_png
from grove3d.core import limits
from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.core.errors import FormatError, LimitError, MissingExtraError
from grove3d.formats.common.hdr_images import decode_hdr_image, is_hdr_file, read_hdr_size
from grove3d.shading.modes import ImageFormat

_DECODERS = ("Png", "Jpeg", "WebP", "Bmp", "Gif", "Ppm", "Tiff", "Dds", "Tga")
"""The allowed Pillow plugins. Some of the others run external programs."""

MAX_WEBP_SIZE = 16_383

_ENCODED_IMAGE, _OPAQUE_IMAGE = CacheKey[bytes](), CacheKey[Image2D]()
_TGA_DESCRIPTOR, _TGA_ALPHA_BITS = 17, 0x0F
"""The offset of a TGA file's image descriptor byte, and the mask of its alpha bit count."""

_EXTENSIONS_BY_SIGNATURE = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpg"}
_SGI_MAGIC = b"\x01\xda"
_SGI_HEADER = struct.Struct(">2xBBHHHH500x")


def _check_size(name: str, width: int, height: int) -> None:
    limits.check(f"{name}: the image's longer side", max(width, height), limits.IMAGE_SIDE)


def _decode_sgi(data: bytes, name: str) -> NDArray:
    """Decode an SGI image one channel at a time, because Pillow does not read two-channel SGI images."""
    is_rle, bytes_per_channel, dimension_count, width, height, channel_count = _SGI_HEADER.unpack_from(data)
    height, channel_count = height if dimension_count > 1 else 1, channel_count if dimension_count > 2 else 1
    _check_size(name, width, height)
    if not 1 <= channel_count <= 4:
        raise ValueError(f"expected 1 to 4 channels, got {channel_count}")
    header = _SGI_MAGIC + _SGI_HEADER.pack(is_rle, bytes_per_channel, 2, width, height, 1)[2:]
    planes = []
    for channel in range(channel_count):
        if is_rle:  # RLE tables: row offsets, then row lengths
            tables = np.frombuffer(data, ">u4", 2 * channel_count * height, len(header)).reshape(
                2, channel_count, height
            )
            body = tables[:, channel].tobytes().ljust(tables.nbytes) + data[len(header) + tables.nbytes :]
        else:
            body = data[len(header) + channel * width * height * bytes_per_channel :][
                : width * height * bytes_per_channel
            ]
        with Image.open(io.BytesIO(header + body), formats=["SGI"]) as plane:
            planes.append(np.asarray(plane))
    return np.dstack(planes)


def _open_image(data: bytes) -> Image.Image:
    """Like `Image.open`, but without Pillow's process-wide size limit, which rejects the 16K textures of scans."""
    for plugin in _DECODERS:
        importlib.import_module(f"PIL.{plugin}ImagePlugin")
        factory, accepts = Image.OPEN[plugin.upper()]
        if accepts is None or accepts(data[:16]) is True:
            with suppress(SyntaxError, IndexError, TypeError, struct.error):  # the plugin rejects the format
                return factory(io.BytesIO(data), "")
    raise UnidentifiedImageError


def read_pixel_count(data: bytes) -> int:
    """Return width * height from the image header in `data`, or 0 if `decode_image` would reject it."""
    with suppress(Exception):  # decode_image reports the error
        if is_hdr_file(data):
            width, height = read_hdr_size(data)
        else:
            is_sgi = data.startswith(_SGI_MAGIC)
            width, height = _SGI_HEADER.unpack_from(data)[3:5] if is_sgi else _open_image(data).size
        _check_size("", width, height)
        return int(width * height)
    return 0


def decode_image(data: bytes, name: str) -> NDArray:
    """Return the uint8 pixels of the image file `data`, checking its size first. `name` is for error messages.

    EXIF orientation is ignored, because texture coordinates refer to the stored rows.
    """
    with _translate_decoder_errors(name):
        if data.startswith(_SGI_MAGIC):
            return _decode_sgi(data, name)
        with _open_image(data) as image:
            _check_size(name, *image.size)
            pixels = convert_pillow_image(image)
            has_padding = image.format == "TGA" and image.mode == "RGBA" and not data[_TGA_DESCRIPTOR] & _TGA_ALPHA_BITS
            checked_pixels: NDArray = Image2D.pixels.convert(pixels[..., :3] if has_padding else pixels)
            return checked_pixels


def read_exif_orientation(data: bytes) -> int:
    """Return the EXIF orientation of the image file `data`, from 1 to 8. Without a valid one, return 1."""
    with suppress(Exception), _open_image(data) as image:  # the pixels are usable without their metadata
        if image.format != "TIFF" and "exif" in image.info:  # Pillow has already applied a TIFF's orientation
            return range(1, 9).index(image.getexif().get(ExifTags.Base.Orientation, 1)) + 1
    return 1


@contextmanager
def _translate_decoder_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (LimitError, MemoryError, MissingExtraError):
        raise
    except Image.DecompressionBombError as error:
        raise LimitError(f"{name}: {error}") from None
    except UnidentifiedImageError:
        raise FormatError(f"{name}: not an image in a format that Grove3D reads") from None
    except Exception as error:  # Pillow's decoders raise many exception types
        raise FormatError(f"{name}: the image is corrupt: {error}") from None


def load_image(data: bytes, name: str) -> Image2D:
    """Decode `data` into an Image2D, which is an HdrImage for a Radiance or OpenEXR file.

    An 8-bit image caches `data`, so that saving does not recompress the pixels.
    """
    if is_hdr_file(data):
        with _translate_decoder_errors(name):
            _check_size(name, *read_hdr_size(data))
            return HdrImage(decode_hdr_image(data))
    image = Image2D(decode_image(data, name))
    set_encoded_image(image, data)
    return image


def set_encoded_image(image: Image2D, data: bytes) -> None:
    """Cache `data`, an image file that decodes to the pixels of the newly created `image`."""
    get_or_build(image, _ENCODED_IMAGE, image.sources[:1], lambda: data)


def get_encoded_image(image: Image2D) -> bytes:
    """Return the bytes cached by `load_image`, or b"" if there are none or the pixels have changed."""
    return get_or_build(image, _ENCODED_IMAGE, image.sources[:1], bytes)


def compute_common_size(images: Iterable[Image2D]) -> tuple[int, int]:
    """Return the maximum width and the maximum height of `images`."""
    widths, heights = zip(*(image.size for image in images), strict=True)
    return max(widths), max(heights)


def resize_pixels(pixels: NDArray, size: tuple[int, int]) -> NDArray:
    """Resize uint8 (height, width, channels) `pixels` to `size` (width, height), bilinearly per channel."""
    if pixels.shape[1::-1] == size:
        return pixels
    planes = np.moveaxis(pixels, 2, 0)
    return np.dstack([np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR)) for plane in planes])


def encode_image_as_png(image: Image2D) -> bytes:
    return encode_png(image.rgba() if image.actual_format == ImageFormat.ALPHA else image.channels())


def encode_image(image: Image2D) -> tuple[bytes, str]:
    """Return an image file and its extension: the unchanged PNG or JPEG that `image` came from, or else a new PNG."""
    data = get_encoded_image(image) if image.palette is None and image.format != ImageFormat.ALPHA else b""
    for signature, extension in _EXTENSIONS_BY_SIGNATURE.items():
        if data.startswith(signature):
            return data, extension
    return encode_image_as_png(image), "png"


def remove_alpha(image: Image2D) -> Image2D:
    """Return `image` if it is opaque, or else a cached copy without alpha."""
    if not image.translucent:
        return image
    is_alpha_only = image.actual_format == ImageFormat.ALPHA
    return get_or_build(
        image,
        _OPAQUE_IMAGE,
        image.sources,
        lambda: Image2D((image.rgba() if is_alpha_only else image.channels())[..., :-1], name=image.name),
    )


def is_sgi_image(image: Image2D) -> bool:
    """Return whether `load_image` decoded `image` from an SGI file."""
    return get_encoded_image(image).startswith(_SGI_MAGIC)


def encode_webp(image: Image2D) -> bytes:
    """Encode `image` as lossless WebP, preserving the RGB of fully transparent pixels."""
    file = io.BytesIO()
    Image.fromarray(image.rgba()).save(file, "WEBP", lossless=True, exact=True, quality=50, method=2)
    return file.getvalue()
