"""Procedural primitives, built from vertex grids and surfaces of revolution, centred on the origin about the Y axis.

All have normals and texture coordinates. Vertices that coincide at a seam, pole or rim are bitwise equal, so closed
primitives are watertight. The texture seam is at the back, and u increases to the right as seen from +Z.
"""

import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from grove3d.core.arguments import check_flag, check_integer, to_tuple
from grove3d.core.attribute_types import NDArray, to_floats
from grove3d.core.errors import InvalidValueError, label_argument_errors, translate_memory_errors
from grove3d.geometry.geometry import Geometry


class _VertexGrid(NamedTuple):
    """A (rows, columns) grid of vertices. Seen from the front, columns advance to the right and rows upwards."""

    positions: NDArray
    normals: NDArray
    texcoords: NDArray


def _convert_lengths(name: str, value: ArrayLike, count: int) -> NDArray:
    with label_argument_errors(name):
        lengths = np.array(to_floats([value] * count if np.isscalar(value) else value, count))
    if lengths.min() <= 0:
        raise InvalidValueError(f"{name} must be > 0, got {value!r}")
    return lengths


def _sample_unit_interval(name: str, count: int, min_count: int) -> NDArray:
    """Return `count + 1` evenly spaced values from 0 to 1. `count` must be an integer >= `min_count`."""
    check_integer(name, count)
    if count < min_count:
        raise InvalidValueError(f"{name} must be an integer >= {min_count}, got {count!r}")
    return np.linspace(0, 1, operator.index(count) + 1)


def _compute_sin_cos(revolutions: NDArray) -> tuple[NDArray, NDArray]:
    """Return the sines and cosines of `revolutions`, exact at multiples of 1/4."""
    angles = 2 * np.pi * revolutions
    return np.sin(angles).round(14), np.cos(angles).round(14)


def _build_uv_grid(u: NDArray, v: NDArray) -> NDArray:
    return np.dstack(np.meshgrid(u, v))


def _build_revolution(profile: ArrayLike, normals: ArrayLike, segments: int) -> _VertexGrid:
    """Revolve `profile`, (radius, y) points from bottom to top, and its `normals` about the Y axis."""
    u = _sample_unit_interval("segments", segments, 3)
    sine, cosine = _compute_sin_cos(u)

    def rotate_profile(points: ArrayLike) -> NDArray:
        radius, y = np.asarray(points).T[..., None]
        return np.dstack(np.broadcast_arrays(-radius * sine, y, -radius * cosine))

    positions = rotate_profile(profile)
    return _VertexGrid(positions, rotate_profile(normals), _build_uv_grid(u, np.linspace(0, 1, len(positions))))


def _build_cap(radius: float, y: float, segments: int) -> _VertexGrid:
    """Build a disc at height `y` that faces away from the origin, mapped to the texture's inscribed circle."""
    up = 1 if y > 0 else -1
    disc = _build_revolution([(radius, y), (0, y)][::up], [(0, up)] * 2, segments)
    return disc._replace(texcoords=0.5 + disc.positions[..., ::2] * (1, -up) / (2 * radius))


def _build_rectangle(center: NDArray, right: NDArray, up: NDArray, texcoords: NDArray) -> _VertexGrid:
    positions = center + (texcoords[..., :1] - 0.5) * right + (texcoords[..., 1:] - 0.5) * up
    return _VertexGrid(positions, np.broadcast_to(np.cross(np.sign(right), np.sign(up)), positions.shape), texcoords)


def _build_geometry(grids: Sequence[_VertexGrid]) -> Geometry:
    positions, normals, texcoords = (
        np.concatenate([array.reshape(-1, array.shape[2]) for array in arrays], dtype=np.float32) + 0  # no -0.0
        for arrays in zip(*grids, strict=True)
    )
    triangles, start = [], 0
    for grid in grids:
        rows, columns, _ = grid.positions.shape
        index = start + np.arange(rows * columns).reshape(rows, columns)
        a, b, c, d = index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]
        # A row that has collapsed to a pole leaves one triangle in each adjacent cell.
        is_open_row = (grid.positions[:, 0] != grid.positions[:, 1]).any(axis=1)
        triangle_mask = np.column_stack([is_open_row[:-1], is_open_row[1:]])[:, None].repeat(columns - 1, axis=1)
        triangles.append(np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)[triangle_mask.ravel()])
        start += rows * columns
    return Geometry(positions, np.concatenate(triangles), normals=normals, texcoords=texcoords)


@translate_memory_errors("make the plane")
def plane(size: ArrayLike = (1, 1), *, segments: int | tuple[int, int] = 1) -> Geometry:
    """Return a rectangle of `size` (width, height) in the XY plane, facing +Z, with `segments` cells along
    each side.
    """
    x, y = np.eye(3)[:2] * _convert_lengths("size", size, 2)[:, None]
    columns, rows = to_tuple("segments", segments, length=2) if isinstance(segments, Iterable) else (segments, segments)
    return _build_geometry(
        [
            _build_rectangle(
                np.zeros(3),
                x,
                y,
                _build_uv_grid(
                    _sample_unit_interval("segments", columns, 1), _sample_unit_interval("segments", rows, 1)
                ),
            )
        ]
    )


def box(size: ArrayLike = (1, 1, 1)) -> Geometry:
    """Return a box with the side lengths `size` (x, y, z). Each face shows the whole texture."""
    x, y, z = np.diag(_convert_lengths("size", size, 3))
    faces = (z, x, y), (-z, -x, y), (x, -z, y), (-x, z, y), (y, x, -z), (-y, x, z)
    texcoords = _build_uv_grid(np.arange(2.0), np.arange(2.0))
    return _build_geometry([_build_rectangle(outward / 2, right, up, texcoords) for outward, right, up in faces])


@translate_memory_errors("make the sphere")
def sphere(radius: float = 1, *, segments: int = 48, rings: int | None = None) -> Geometry:
    """Return a UV sphere with `segments` around the equator and `rings` (by default half as many) from pole to pole."""
    _sample_unit_interval("segments", segments, 3)
    sine, cosine = _compute_sin_cos(
        _sample_unit_interval("rings", max(segments // 2, 2) if rings is None else rings, 2) / 2
    )
    meridian = np.column_stack([sine, -cosine])
    return _build_geometry([_build_revolution(meridian * _convert_lengths("radius", radius, 1), meridian, segments)])


@translate_memory_errors("make the cylinder")
def cylinder(radius: float = 1, height: float = 2, *, segments: int = 48, caps: bool = True) -> Geometry:
    """Return a cylinder along Y with `segments` sides, open at both ends if `caps` is False."""
    check_flag("caps", caps)
    radius, top = _convert_lengths("radius and height", (radius, height), 2) * (1, 0.5)
    side = _build_revolution([(radius, -top), (radius, top)], [(1, 0)] * 2, segments)
    return _build_geometry([side, *(_build_cap(radius, y, segments) for y in (top, -top) if caps)])


@translate_memory_errors("make the cone")
def cone(radius: float = 1, height: float = 2, *, segments: int = 48, caps: bool = True) -> Geometry:
    """Return a cone with its apex at +Y and `segments` sides, open at the base if `caps` is False."""
    check_flag("caps", caps)
    radius, height = _convert_lengths("radius and height", (radius, height), 2)
    # The apex has no unique normal, so full-height triangles would shade as stripes. Rings confine that artefact.
    height_fractions = np.linspace(0, 1, 9)
    profile = np.column_stack([radius * (1 - height_fractions), height * (height_fractions - 0.5)])
    side = _build_revolution(
        profile, [np.array([height, radius]) / np.hypot(height, radius)] * len(height_fractions), segments
    )
    return _build_geometry([side, _build_cap(radius, -height / 2, segments)] if caps else [side])


@translate_memory_errors("make the torus")
def torus(radius: float = 1, tube: float = 0.4, *, segments: int = 48, rings: int = 24) -> Geometry:
    """Return a torus in the XZ plane: major `radius` with `segments` steps, and minor radius `tube` with
    `rings` steps.
    """
    radius, tube = _convert_lengths("radius and tube", (radius, tube), 2)
    sine, cosine = _compute_sin_cos(_sample_unit_interval("rings", rings, 3))
    section = np.column_stack([-cosine, -sine])
    return _build_geometry([_build_revolution(section * tube + (radius, 0), section, segments)])
