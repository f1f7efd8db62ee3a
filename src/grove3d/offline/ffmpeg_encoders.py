"""MP4 (H.264) and WebM (VP9) encoders, through PyAV."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from PIL import Image

from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import MissingExtraError
from grove3d.core.files import open_atomic
from grove3d.rendering.frame import composite_over_white

_BT709, _SRGB_TRANSFER, _LIMITED_RANGE = 1, 13, 1
"""Code points of ITU-T H.273, and FFmpeg's code for the range."""
_VP9_OPTIONS = {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "6", "row-mt": "1"}
_H264_OPTIONS = {"libx264": {"crf": "18", "preset": "veryfast"}, "libopenh264": {"qmin": "18", "qmax": "22"}}
"""The H.264 encoders in order of preference. FFmpeg builds under the LGPL lack x264."""


class _StreamSettings(NamedTuple):
    container_format: str
    codec: str
    codec_options: dict[str, str]
    size: tuple[int, int]
    fps: float
    pixel_format: str = "yuv420p"


def encode_mp4(first_frame: NDArray, frames: Iterator[NDArray], path: Path, fps: float) -> None:
    """Encode H.264 with 4:2:0 chroma, which many players require, and which in turn requires an even size."""
    if (codec := next((name for name in _H264_OPTIONS if name in av.codecs_available), None)) is None:
        raise MissingExtraError(f"{path}: this build of PyAV has neither {' nor '.join(_H264_OPTIONS)}; write .webm")
    height, width = (side + side % 2 for side in first_frame.shape[:2])
    settings = _StreamSettings("mp4", codec, _H264_OPTIONS[codec], (width, height), fps)
    with _open_video_file(path) as file_name:
        _encode_frames(file_name, settings, (_to_yuv(_prepare_for_h264(pixels), "yuv420p") for pixels in frames))


def encode_webm(first_frame: NDArray, frames: Iterator[NDArray], path: Path, fps: float) -> None:
    """Encode VP9, with an alpha plane only if some frame needs one, because it is a second stream to encode.

    The container declares alpha in its header. If a later frame is the first with transparency, the opaque frames
    before it are therefore transcoded.
    """
    settings = _StreamSettings("webm", "libvpx-vp9", _VP9_OPTIONS, (first_frame.shape[1], first_frame.shape[0]), fps)
    first_transparent: list[NDArray] = []

    def iter_opaque_frames() -> Iterator[av.VideoFrame]:
        for pixels in frames:
            if not _is_opaque(pixels):
                first_transparent.append(pixels)
                return
            yield _to_yuv(pixels, "yuv420p")

    def encode_with_alpha(file_name: str, *parts: Iterable[NDArray]) -> None:
        yuva_frames = (_to_yuv(pixels, "yuva420p") for pixels in itertools.chain(*parts))
        _encode_frames(file_name, settings._replace(pixel_format="yuva420p"), yuva_frames)

    with _open_video_file(path) as file_name:
        if not _is_opaque(first_frame):
            encode_with_alpha(file_name, frames)
            return
        _encode_frames(file_name, settings, iter_opaque_frames())
        if first_transparent:
            with tempfile.TemporaryDirectory(prefix="grove3d-") as directory:
                opaque_name = shutil.copyfile(file_name, os.path.join(directory, "opaque.webm"))
                encode_with_alpha(file_name, _decode_frames(opaque_name), first_transparent, frames)


@contextmanager
def _open_video_file(path: Path) -> Iterator[str]:
    """Yield the name of a file that replaces `path` on success, and translate FFmpeg's errors to OSError."""
    with open_atomic(path) as temporary_file:
        try:
            yield os.path.abspath(temporary_file.name)
        except av.FFmpegError as error:
            raise OSError(error.errno, f"cannot encode the video: {error.strerror}", os.fspath(path)) from None


def _encode_frames(file_name: str, settings: _StreamSettings, frames: Iterable[av.VideoFrame]) -> None:
    container_options = {"movflags": "+faststart"} if settings.container_format == "mp4" else {}
    with av.open(file_name, "w", settings.container_format, container_options=container_options) as container:
        rate = Fraction(settings.fps).limit_denominator(1001)
        width, height = settings.size
        stream: Any = container.add_stream(
            settings.codec,
            rate,
            dict(settings.codec_options),
            width=width,
            height=height,
            pix_fmt=settings.pixel_format,
        )
        context = stream.codec_context
        context.colorspace, context.color_primaries, context.color_trc = _BT709, _BT709, _SRGB_TRANSFER
        context.color_range, context.thread_type = _LIMITED_RANGE, "AUTO"
        for frame in frames:
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _decode_frames(file_name: str) -> Iterator[NDArray]:
    with av.open(file_name) as container:
        for frame in container.decode(video=0):
            yield frame.to_ndarray(format="rgba")


def _to_yuv(pixels: NDArray, pixel_format: str) -> av.VideoFrame:
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgba")
    return frame.reformat(format=pixel_format, dst_colorspace="ITU709")


def _is_opaque(pixels: NDArray) -> bool:
    return bool(pixels[..., 3].min() == 255)


def _prepare_for_h264(pixels: NDArray) -> NDArray:
    """Return the RGBA `pixels` composited over white, and padded to an even size."""
    if not _is_opaque(pixels):
        pixels = np.asarray(composite_over_white(Image.fromarray(pixels)).convert("RGBA"))
    height, width = pixels.shape[:2]
    return np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge") if height % 2 or width % 2 else pixels
