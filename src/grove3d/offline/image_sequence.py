"""Image sequences: one numbered file per frame, each with a checksum that identifies it as a frame of this sequence."""

import hashlib
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import issue_warning
from grove3d.core.files import open_atomic
from grove3d.offline.file_extensions import format_frame_name, get_raster_format, parse_frame_number
from grove3d.rendering.frame import encode_image

_FOOTER_SIZES = {"PNG": 12, "JPEG": 2, "TGA": 26, "BMP": 0, "GIF": 0, "TIFF": 0, "WEBP": 0}
"""For each format that can hold a checksum, the number of bytes that must follow it: IEND, EOI or the TGA footer."""


def write_image_sequence(_first_frame: NDArray, frames: Iterator[NDArray], path: Path, _fps: float) -> None:
    """Write `frames` to the names that the pattern `path` gives, and remove the surplus frames of a longer run."""
    image_format = get_raster_format(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    frame_count = 0
    for pixels in frames:
        frame_path = path.with_name(format_frame_name(path.name, frame_count))
        encoded = encode_image(Image.fromarray(pixels), image_format, str(frame_path))
        with open_atomic(frame_path, follow_symlinks=False) as file:
            file.write(_add_checksum(encoded, image_format, frame_path.name))
        frame_count += 1
    _remove_stale_frames(path, image_format, frame_count)


def _build_checksum_record(encoded: bytes, image_format: str, name: str) -> bytes:
    """Return a PNG text chunk, a JPEG comment or plain text that holds a hash of the file's `name` and contents."""
    digest = hashlib.sha256(os.fsencode(name))
    digest.update(encoded)
    text = b"Grove3D frame " + digest.hexdigest()[:32].encode()
    if image_format == "PNG":
        chunk = b"tEXtComment\0" + text
        return struct.pack(">I", len(chunk) - len(b"tEXt")) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return b"\xff\xfe" + struct.pack(">H", len(text) + 2) + text if image_format == "JPEG" else text


def _add_checksum(encoded: bytes, image_format: str, name: str) -> bytes:
    if image_format not in _FOOTER_SIZES:
        return encoded
    offset = len(encoded) - _FOOTER_SIZES[image_format]
    return encoded[:offset] + _build_checksum_record(encoded, image_format, name) + encoded[offset:]


def _is_unmodified_frame(path: Path, image_format: str) -> bool:
    """Return whether `write_image_sequence` wrote `path` under this name, and nothing has changed it since."""
    if image_format not in _FOOTER_SIZES or path.is_symlink() or not (path.is_file() and os.access(path, os.R_OK)):
        return False
    data = path.read_bytes()
    record_end = len(data) - _FOOTER_SIZES[image_format]
    record_start = record_end - len(_build_checksum_record(b"", image_format, ""))
    return data == _add_checksum(data[:record_start] + data[record_end:], image_format, path.name)


def _remove_stale_frames(pattern: Path, image_format: str, frame_count: int) -> None:
    """Delete an earlier run's frames from index `frame_count` on, and warn of other files with such names."""
    remaining_names = []
    for name in sorted(os.listdir(pattern.parent)):
        if (parse_frame_number(pattern.name, name) or 0) >= frame_count:
            if _is_unmodified_frame(path := pattern.with_name(name), image_format):
                path.unlink()
            else:
                remaining_names.append(name)
    if remaining_names:
        issue_warning(
            f"{pattern}: {len(remaining_names):,} other file(s), starting with {remaining_names[0]}, match this name "
            f"but are not among the {frame_count:,} frame(s) written; they were left in place"
        )
