"""Conversion of images and cube maps to panoramas: equirectangular (height, width, 3) float32 linear radiance."""

import math

import numpy as np

from grove3d.appearance.hdr_image import HdrImage
from grove3d.appearance.image import Image2D
from grove3d.appearance.texture import Origin, TextureCubeMap
from grove3d.core.attribute_types import NDArray
from grove3d.core.srgb import decode_srgb
from grove3d.jit import Ptr, Record, f32, i32, inline, kernel
from grove3d.jit.simd import LANES, Floats, Ints, absolute, floats, gather, ints, load, maximum, minimum, store, where
from grove3d.rendering.lighting.panorama_resampling import run_row_tasks

_LINEAR_FROM_SRGB8 = decode_srgb(np.arange(256) / 255).astype(np.float32)
_MIN_CUBE_HEIGHT, _MAX_FACE_SIZE = 256, 1024


def read_radiance(image: Image2D) -> NDArray:
    """Return the linear RGB of `image`, which is sRGB-encoded unless it is an HdrImage. Alpha is ignored."""
    return image.get_radiance() if isinstance(image, HdrImage) else _LINEAR_FROM_SRGB8[image.rgba()[..., :3]]


class _CubeProjection(Record):
    """`faces` is indexed [face, row, column, channel]. The column tables have an entry for each value of a row."""

    faces: Ptr[f32]
    face_size: i32
    target: Ptr[f32]
    row_length: i32
    row_sines: Ptr[f32]
    row_cosines: Ptr[f32]
    column_sines: Ptr[f32]
    column_cosines: Ptr[f32]
    column_channels: Ptr[i32]


@inline
def _find_taps(coordinate: Floats, size: int) -> tuple[Ints, Ints, Floats]:
    """Return the texels on both sides of `coordinate`, from -1 to 1, and the weight of the second."""
    position = minimum(maximum((coordinate + 1.0) * (size / 2) - 0.5, 0.0), size - 1.0)
    index = ints(position)
    return index, minimum(index + 1, size - 1), position - floats(index)


@kernel
def _project_rows(job: _CubeProjection, first_row: int, end_row: int) -> None:
    size = job.face_size
    for row in range(first_row, end_row):
        y, radius = floats(job.row_cosines[row]), job.row_sines[row]
        for start in range(0, job.row_length, LANES):
            # Select the face and its coordinates as OpenGL does.
            x, z = load(job.column_cosines, start) * radius, load(job.column_sines, start) * radius
            is_x_major, is_y_major = absolute(x) >= maximum(absolute(y), absolute(z)), absolute(y) >= absolute(z)
            major = where(is_x_major, x, where(is_y_major, y, z))
            face = where(is_x_major, 0, where(is_y_major, 2, 4)) + where(major < 0.0, 1, 0)
            s = where(is_x_major, -z / major, x / where(is_y_major, absolute(major), major))
            t = where(is_y_major & ~is_x_major, z / major, -y / absolute(major))

            # Filter bilinearly.
            left, right, right_weight = _find_taps(s, size)
            top, bottom, bottom_weight = _find_taps(t, size)
            total = floats(0.0)
            for face_row, weight in ((top, 1.0 - bottom_weight), (bottom, bottom_weight)):
                row_start = (face * size + face_row) * (3 * size) + load(job.column_channels, start)
                first, second = gather(job.faces, row_start + left * 3), gather(job.faces, row_start + right * 3)
                total = total + (first + (second - first) * right_weight) * weight
            store(job.target, row * job.row_length + start, total)


def project_cube_map(cube_map: TextureCubeMap) -> NDArray:
    """Return `cube_map` as a panorama of about the same resolution."""
    cube_map.validate()
    row_order = slice(None, None, 1 if cube_map.origin == Origin.TOP_LEFT else -1)
    faces = np.array([_limit_face_size(read_radiance(face)[row_order]) for face in cube_map.faces])
    height = max(2 ** math.ceil(math.log2(2 * faces.shape[1])), _MIN_CUBE_HEIGHT)
    polar = (np.arange(height) + 0.5) * (math.pi / height)
    azimuth = np.concatenate([polar - math.pi, polar]).repeat(3)
    target = np.empty((height, 2 * height, 3), np.float32)
    job = _CubeProjection(
        faces=faces,
        face_size=faces.shape[1],
        target=target,
        row_length=len(azimuth),
        row_sines=np.sin(polar).astype(np.float32),
        row_cosines=np.cos(polar).astype(np.float32),
        column_sines=np.sin(azimuth).astype(np.float32),
        column_cosines=np.cos(azimuth).astype(np.float32),
        column_channels=np.arange(len(azimuth), dtype=np.int32) % 3,
    )
    run_row_tasks(lambda *rows: _project_rows(job, *rows), height, len(azimuth))
    return target


def _limit_face_size(face: NDArray) -> NDArray:
    """Return `face`, box-filtered to at most _MAX_FACE_SIZE texels per side."""
    if len(face) <= _MAX_FACE_SIZE:
        return face
    edges = np.linspace(0, len(face), _MAX_FACE_SIZE + 1).round().astype(int)
    sums = np.add.reduceat(np.add.reduceat(face, edges[:-1], axis=0), edges[:-1], axis=1)
    return np.asarray(sums / np.outer(np.diff(edges), np.diff(edges))[..., None], np.float32)
