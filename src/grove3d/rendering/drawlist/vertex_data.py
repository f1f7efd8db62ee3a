"""Conversion of a submesh to the float32 vertex arrays and index array that back ends draw."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.core.snapshots import take_snapshot
from grove3d.geometry.geometry import Geometry, Primitives

_RECENTER_RATIO = 16
"""Positions are recentred, to keep float32 precision, once their centre is this many extents from the origin."""
_RECENTERED_POSITIONS = CacheKey[tuple[NDArray, tuple[float, ...], float]]()
_FLOAT32_ATTRIBUTE = CacheKey[NDArray]()
_DEINDEXED_ATTRIBUTE = CacheKey[NDArray]()
_DEINDEXED_INDICES = CacheKey[NDArray]()
_PER_VERTEX_FACE_COLORS = CacheKey[NDArray]()
_WIREFRAME_INDICES = CacheKey[NDArray]()


class VertexData(NamedTuple):
    """Float32 vertex attribute `arrays` by name, "position" first, and their `indices`.

    Positions are relative to `origin`; `extent` is the longest side of their bounding box. `indices` has 1 to 3
    columns, or 4 for a triangle outline: one row per cyclic rotation of the triangle's vertices, plus the provoking
    vertex for flat shading. Data derived from these arrays is cached on `owner`. It and `geometry` are snapshots,
    which later edits do not affect.
    """

    geometry: Geometry
    owner: Primitives
    indices: NDArray
    arrays: dict[str, NDArray]
    origin: tuple[float, ...]
    extent: float

    @property
    def is_wireframe(self) -> bool:
        return bool(self.indices.shape[1] == 4)

    @property
    def attribute_layout(self) -> tuple[tuple[str, int], ...]:
        """The name and component count of each attribute."""
        return tuple([(name, array.shape[1]) for name, array in self.arrays.items()])


def _recenter_positions(geometry: Geometry) -> tuple[NDArray, tuple[float, ...], float]:
    """Return float32 positions, the origin that they are relative to, and the longest bounding box side."""
    low, high = (corner.tolist() for corner in geometry.get_aabb())
    extent = max(b - a for a, b in zip(low, high, strict=True))
    center = tuple((a + b) / 2 for a, b in zip(low, high, strict=True))
    if max(map(abs, center)) <= _RECENTER_RATIO * extent:
        return geometry.positions.astype(np.float32, copy=False), (0.0, 0.0, 0.0), extent or 1.0
    return (geometry.positions - np.array(center)).astype(np.float32), center, extent or 1.0


def _convert_to_float32(geometry: Geometry, name: str, array: NDArray) -> NDArray:
    if array.dtype == np.float32:
        return array
    return get_or_build(geometry, _FLOAT32_ATTRIBUTE, (array,), lambda: array.astype(np.float32), variant=name)


def _deindex_attribute(owner: Primitives, name: str, array: NDArray, indices: NDArray) -> NDArray:
    """Return `array` expanded to one row per entry of `indices`, cached on `owner`."""
    return get_or_build(owner, _DEINDEXED_ATTRIBUTE, (array, indices), lambda: array[indices.ravel()], variant=name)


def build_vertex_data(
    geometry: Geometry, primitives: Primitives, attribute_names: Collection[str] | None, is_wireframe: bool
) -> VertexData:
    """Return the attributes in `attribute_names`, or all if it is None. `is_wireframe` outlines triangles."""
    is_whole_geometry, geometry = primitives is geometry, take_snapshot(geometry)
    primitives = geometry if is_whole_geometry else take_snapshot(primitives)
    geometry.validate()
    if primitives is not geometry:
        primitives.validate()
    indices = source_indices = primitives.get_indices(geometry)
    positions, origin, extent = get_or_build(
        geometry, _RECENTERED_POSITIONS, (geometry.positions,), lambda: _recenter_positions(geometry)
    )
    arrays = {
        name: positions if name == "position" else _convert_to_float32(geometry, name, array)
        for name, array in geometry.get_vertex_arrays().items()
        if attribute_names is None or name in attribute_names
    }
    colors = primitives.face_colors
    if colors is not None and (attribute_names is None or "color" in attribute_names):
        # Per-face colours rule out shared vertices.
        arrays = {
            name: _deindex_attribute(primitives, name, array, source_indices)
            for name, array in arrays.items()
            if name != "color"
        }
        arrays["color"] = get_or_build(
            primitives,
            _PER_VERTEX_FACE_COLORS,
            (colors, source_indices),
            lambda: colors.repeat(source_indices.shape[1], axis=0),
        )
        indices = get_or_build(
            primitives,
            _DEINDEXED_INDICES,
            (source_indices,),
            lambda: np.arange(source_indices.size, dtype=np.int32).reshape(source_indices.shape),
        )
    if is_wireframe and source_indices.shape[1] == 3:
        triangles, outline_columns = indices, [0, 1, 2, 2, 1, 2, 0, 2, 2, 0, 1, 2]
        indices = get_or_build(
            primitives, _WIREFRAME_INDICES, (triangles,), lambda: triangles.take(outline_columns, axis=1).reshape(-1, 4)
        )
    return VertexData(geometry, primitives, indices, arrays, origin, extent)
