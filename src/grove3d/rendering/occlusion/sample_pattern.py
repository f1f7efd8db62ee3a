"""The constant tables of the occlusion kernels: where each slice samples, and the directions of its sectors."""

import math
from functools import cache, lru_cache

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.jit import Record, f32, i32

PERIOD = 3
"""The side of the block of texels that use different samples. A box filter of that size averages all of them."""
SLICE_COUNT = 3
"""Per texel. A slice is a plane through the view ray, and is sampled on both sides of the texel."""
STEP_COUNT = 7
SECTOR_COUNT = 30
"""The bits of a slice's mask. Sectors are uniform in the pseudo-angle x / (|x| + y), from -1 to 1."""

_ROTATION_ORDER = 0, 5, 7, 4, 6, 2, 8, 1, 3
_STEP_ORDER = 3, 8, 1, 2, 4, 6, 7, 0, 5
"""Two orders of a block's texels in which all rows and columns have the same sum, so that a part of it is unbiased."""


class Step(Record):
    """One sample of a slice. Lengths are in texels."""

    offset: i32
    """The index of the sample in a deinterleaved image, relative to the texel's."""
    x: f32
    y: f32
    distance: f32
    depth_limit: f32
    """Half the depth of the sphere of occluders, at `distance` from its centre."""


class Slice(Record):
    x: f32
    y: f32
    rounding: f32
    """Added to a fractional sector index before it is truncated, which dithers the quantisation."""


class Sector(Record):
    """A direction in a slice, along the surface's tangent and normal. `weight` is its cosine times its angle."""

    tangent: f32
    normal: f32
    weight: f32


@cache
def get_sectors() -> NDArray:
    pseudo_angles = np.linspace(-1, 1, SECTOR_COUNT + 1)
    edges = np.arctan2(pseudo_angles, 1 - abs(pseudo_angles))
    angles, sectors = (edges[1:] + edges[:-1]) / 2, np.empty(SECTOR_COUNT, Sector.dtype)
    sectors["tangent"], sectors["normal"], sectors["weight"] = np.sin(angles), np.cos(angles), np.diff(np.sin(edges))
    return sectors


@cache
def get_slices() -> NDArray:
    """Return Slice records, indexed [row phase * PERIOD + column phase, slice]."""
    slices, indices = np.empty((PERIOD**2, SLICE_COUNT), Slice.dtype), np.arange(SLICE_COUNT)
    angles = (indices + (np.array(_ROTATION_ORDER)[:, None] + 0.25) / PERIOD**2) * (math.pi / SLICE_COUNT)
    slices["x"], slices["y"] = np.cos(angles), np.sin(angles)
    slices["rounding"] = (indices + (np.array(_STEP_ORDER)[:, None] + 0.5) / PERIOD**2) / SLICE_COUNT
    return slices


@lru_cache(maxsize=8)
def get_steps(radius: int, width: int) -> NDArray:
    """Return Step records for an image of `width`, indexed [phase, slice, side, step], in geometric progression."""
    slices, phases = get_slices()[..., None, None], np.arange(PERIOD**2)[:, None, None, None]
    sides = np.array([[1], [-1]])
    side_shifts = np.arange(2 * SLICE_COUNT).reshape(SLICE_COUNT, 2, 1) * (math.sqrt(5) - 1) / 2
    jitter = ((np.array(_STEP_ORDER)[phases] + 0.5) / PERIOD**2 + side_shifts) % 1
    distances = 2 * ((radius + 1) / 2) ** ((np.arange(STEP_COUNT) + jitter) / STEP_COUNT) - 1
    x, y = (np.rint(distances * sides * slices[axis]).astype(int) for axis in "xy")
    steps, column_phases = np.empty(x.shape, Step.dtype), phases % PERIOD
    blocks, sample_phases = np.divmod(column_phases + x, PERIOD)
    steps["offset"] = y * width + (sample_phases - column_phases) * (width // PERIOD) + blocks
    steps["x"], steps["y"], steps["distance"] = x, y, np.hypot(x, y)
    steps["depth_limit"] = np.sqrt(np.maximum(radius**2 - x**2 - y**2, 0))
    return steps
