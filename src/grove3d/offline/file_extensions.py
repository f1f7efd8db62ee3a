"""File extensions and name patterns that select the type of input or output."""

import re
from pathlib import Path

from grove3d.core.errors import InvalidValueError
from grove3d.rendering.frame import VECTOR_FORMATS, get_image_format

FRAME_NUMBER_PATTERN = re.compile(r"%(0\d)?d(?=\.\w+$)")
"""Matches the printf-style frame number in an image sequence name such as frame%04d.png."""
VIDEO_EXTENSIONS = (".mp4", ".webm")
ANIMATED_IMAGE_EXTENSIONS = (".gif", ".webp")
"""These formats are written as a still image if nothing is animated."""
VIDEO_FORMATS_TEXT = f"{', '.join(VIDEO_EXTENSIONS + ANIMATED_IMAGE_EXTENSIONS)} or a name such as frame%04d.png"
UNSUPPORTED_MODEL_PATTERN = re.compile(
    r"\.(3dm|3ds|3mf|abc|amf|b3d|blend|c4d|dae|drc|dwg|dxf|e57|fbx|fcstd|ifc|iges|igs|las|laz|lwo|lws|ma|max|mb|md2|md3"
    r"|md5mesh|mdl|ms3d|off|pcd|pmd|pmx|scad|skp|sldasm|sldprt|smd|splat|spz|step|stp|usd[acz]?|vox|vrml?|vt[kpu]|wrl|wrz"
    r"|x|x3d[bvz]?|xyz|(glb|gltf|m3g|obj|ply|stl)\.(bz2|gz|xz|zip|zst))$",
    re.IGNORECASE,
)
"""Matches the extensions of well-known model formats that `load` does not read."""


def get_raster_format(path: Path) -> str:
    """Return Pillow's format name for the extension of `path`. Raise if that extension denotes vector graphics."""
    if (image_format := get_image_format(path)) in VECTOR_FORMATS:
        raise InvalidValueError(
            f"{path}: {image_format} output would hold a raster image; use .svg for a vector drawing, or .png"
        )
    return image_format


def format_frame_name(pattern: str, frame_index: int) -> str:
    """Return the file name of `frame_index` in the image sequence `pattern`, such as frame%04d.png."""
    prefix, padding, suffix = FRAME_NUMBER_PATTERN.split(pattern)
    return f"{prefix}{frame_index:{padding or ''}d}{suffix}"


def parse_frame_number(pattern: str, name: str) -> int | None:
    """Return the frame index for which the image sequence `pattern` gives the file `name`, in any case, or None."""
    prefix, _, suffix = FRAME_NUMBER_PATTERN.split(pattern)
    digits = name[len(prefix) : -len(suffix)]
    is_match = digits.isdecimal() and format_frame_name(pattern, int(digits)).lower() == name.lower()
    return int(digits) if is_match else None
