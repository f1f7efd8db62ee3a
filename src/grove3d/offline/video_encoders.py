"""`save_video`: streaming encoders for GIF and WebP, and the selection of an encoder by file extension."""

import io
import itertools
import os
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from numbers import Real
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike
from PIL import GifImagePlugin, Image

from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import InvalidValueError, label_argument_errors
from grove3d.core.files import WritableFile, get_output_name, open_atomic, select_suffix
from grove3d.core.optional_dependencies import require_extra
from grove3d.formats.common.images import MAX_WEBP_SIZE
from grove3d.offline.file_extensions import (
    ANIMATED_IMAGE_EXTENSIONS,
    FRAME_NUMBER_PATTERN,
    VIDEO_EXTENSIONS,
    VIDEO_FORMATS_TEXT,
    get_raster_format,
)
from grove3d.offline.image_sequence import write_image_sequence
from grove3d.rendering.frame import Frame

VideoEncoder = Callable[[NDArray, Iterator[NDArray], Path, float], None]
"""Takes the first frame, all frames (RGBA, of equal size), the path and the frame rate."""

_MAX_FPS = {".gif": 50, ".webp": 90}
"""Browsers display a frame with a delay of 0.01 s or less for 0.1 s. GIF counts in 0.01 s, and WebP in 0.001 s."""


def save_video(
    frames: Iterable[Frame | ArrayLike], path: WritableFile, *, fps: float = 30, format: str | None = None
) -> None:
    """Write `frames` to `path` as .mp4, .webm, .gif, .webp, or an image sequence named like frame%04d.png.

    Each frame is a Frame or a (height, width, 3 or 4) uint8 array, and `fps` is in frames per second. `path` may be a
    binary file object. `format` is a file extension such as "gif", and defaults to that of `path`. Frames are streamed,
    so a generator uses constant memory. MP4 is composited over white, and an odd width or height is padded by repeating
    the last column or row.
    """
    name = get_output_name(path)
    suffix = select_suffix(name, format)
    encode = select_encoder(Path(name), suffix, fps)
    if not isinstance(path, str | os.PathLike) and encode is write_image_sequence:
        raise InvalidValueError(f"{name}: an image sequence needs a path, got a file object")
    with label_argument_errors("frames"):
        frames = iter(frames)
    images = _validate_frames(frames)
    if (first_frame := next(images, None)) is None:
        raise InvalidValueError("frames is empty; expected at least one frame")
    with nullcontext(Path(name)) if isinstance(path, str | os.PathLike) else _spool_to_disk(path) as output_path:
        encode(first_frame, itertools.chain([first_frame], images), output_path, float(fps))


@contextmanager
def _spool_to_disk(file: BinaryIO) -> Iterator[Path]:
    """Yield a temporary path, and copy its contents to `file` on success. Encoders seek, and `file` may be a pipe."""
    with tempfile.TemporaryDirectory(prefix="grove3d-") as directory:
        yield (path := Path(directory, "video"))
        with path.open("rb") as encoded:
            shutil.copyfileobj(encoded, file)


def select_encoder(path: Path, suffix: str, fps: float) -> VideoEncoder:
    """Return the encoder for `path` in the format `suffix`. Raise if it is unavailable or does not support `fps`."""
    is_sequence = FRAME_NUMBER_PATTERN.search(path.name) and suffix == path.suffix.lower()
    max_fps = 1000 if is_sequence else _MAX_FPS.get(suffix, 1000)
    if not (isinstance(fps, Real) and 0.01 <= float(fps) <= max_fps):
        raise InvalidValueError(f"{path}: fps must be from 0.01 to {max_fps}, got {fps!r}")
    if is_sequence:
        get_raster_format(path)
        return write_image_sequence
    if suffix in VIDEO_EXTENSIONS:
        with require_extra("video", f"writing {suffix}"):
            import av  # noqa: F401
        from grove3d.offline import ffmpeg_encoders

        return ffmpeg_encoders.encode_mp4 if suffix == ".mp4" else ffmpeg_encoders.encode_webm
    if suffix not in ANIMATED_IMAGE_EXTENSIONS:
        raise InvalidValueError(f"{path}: video output requires {VIDEO_FORMATS_TEXT}; a file object takes format=")
    return _encode_gif if suffix == ".gif" else _encode_webp


def _validate_frames(frames: Iterable[Frame | ArrayLike]) -> Iterator[NDArray]:
    """Yield `frames` as RGBA arrays, checking their dtype and that all have the same size."""
    size = None
    for frame_index, frame in enumerate(frames):
        with label_argument_errors(f"frame {frame_index}"):
            pixels = np.asarray(frame.arrays.get("color", ()) if isinstance(frame, Frame) else frame)
        if pixels.dtype != np.uint8 or pixels.shape[2:] not in ((3,), (4,)) or not pixels.size:
            raise InvalidValueError(
                f"frame {frame_index} is {pixels.shape} {pixels.dtype}; expected (height, width, 3 or 4) uint8"
            )
        if pixels.shape[:2] != (size := size or pixels.shape[:2]):
            raise InvalidValueError(f"frame {frame_index} has the shape {pixels.shape[:2]}, but the first has {size}")
        yield pixels if pixels.shape[2] == 4 else np.asarray(Image.fromarray(pixels).convert("RGBA"))


def _iter_frame_delays(fps: float, ticks_per_second: int) -> Iterator[int]:
    """Yield each frame's duration in ticks, rounded so that the error does not accumulate."""
    return (
        round((frame_index + 1) * ticks_per_second / fps) - round(frame_index * ticks_per_second / fps)
        for frame_index in itertools.count()
    )


def _encode_gif(first_frame: NDArray, frames: Iterator[NDArray], path: Path, fps: float) -> None:
    """Stream a GIF89a with a local palette per frame. Pillow's `save_all` would hold every frame in memory."""
    if (longest_side := max(first_frame.shape[:2])) > 0xFFFF:
        raise InvalidValueError(f"{path}: GIF sides are at most 65,535 pixels, got {longest_side:,}")
    transparent_index = 255
    with open_atomic(path) as file:
        file.write(b"GIF89a" + struct.pack("<HHBBB", first_frame.shape[1], first_frame.shape[0], 0, 0, 0))
        file.write(b"!\xff\x0bNETSCAPE2.0\x03\x01\0\0\0")  # infinite loop count
        for pixels, delay in zip(frames, _iter_frame_delays(fps, 100), strict=False):
            image = Image.fromarray(pixels).convert("RGB").quantize(transparent_index)
            image.putpalette([*(colors := image.getpalette() or []), *[0] * (768 - len(colors))])
            image.paste(transparent_index, mask=Image.fromarray(pixels[..., 3] < 128))
            options = {
                "duration": 10 * delay,
                "transparency": transparent_index,
                "disposal": 2,
                "include_color_table": True,
            }
            file.writelines(GifImagePlugin.getdata(image, (0, 0), **options))
        file.write(b";")


def _pack_riff_chunk(name: bytes, body: bytes) -> bytes:
    return name + struct.pack("<I", len(body)) + body + b"\0" * (len(body) % 2)


def _pack_uint24(*values: int) -> bytes:
    return b"".join(value.to_bytes(3, "little") for value in values)


def _encode_webp(first_frame: NDArray, frames: Iterator[NDArray], path: Path, fps: float) -> None:
    """Stream an animated WebP: Pillow encodes each frame as a still, whose image chunks are muxed per RFC 9649."""
    if max(first_frame.shape[:2]) > MAX_WEBP_SIZE:
        raise InvalidValueError(
            f"{path}: WebP sides are at most {MAX_WEBP_SIZE:,} pixels, got {max(first_frame.shape[:2]):,}"
        )
    size = _pack_uint24(first_frame.shape[1] - 1, first_frame.shape[0] - 1)
    animation_alpha_flags = b"\x12\0\0\0"
    no_blend_flag = b"\x02"
    with open_atomic(path) as file:
        file.write(b"RIFF\0\0\0\0WEBP" + (vp8x_chunk := _pack_riff_chunk(b"VP8X", animation_alpha_flags + size)))
        file.write(_pack_riff_chunk(b"ANIM", bytes(6)))  # transparent background, infinite loop count
        for pixels, delay in zip(frames, _iter_frame_delays(fps, 1000), strict=False):
            Image.fromarray(pixels).save(still_image := io.BytesIO(), "WEBP", quality=90, method=2)
            chunks = still_image.getvalue()[len(b"RIFF....WEBP") :]
            chunks = chunks[len(vp8x_chunk) :] if chunks.startswith(b"VP8X") else chunks
            file.write(
                _pack_riff_chunk(b"ANMF", _pack_uint24(0, 0) + size + _pack_uint24(delay) + no_blend_flag + chunks)
            )
        length = file.tell()
        file.seek(len(b"RIFF"))
        file.write(struct.pack("<I", length - len(b"RIFF....")))
