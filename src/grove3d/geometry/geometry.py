"""Indexed geometry: vertex arrays, and the index arrays of triangles, lines or points."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from grove3d.core.attribute_types import (
    ColorArray,
    IndexArray,
    MappingOf,
    NDArray,
    Nullable,
    RowArray,
    TupleOf,
    make_read_only,
)
from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.core.errors import InvalidValueError
from grove3d.core.frozen_arrays import copy_frozen, get_private_array
from grove3d.core.objects import SceneObject

_SEQUENTIAL_INDICES = CacheKey[NDArray]()
_MAX_INDEX = CacheKey[int]()
_AABB = CacheKey[tuple[NDArray, NDArray]]()


class Primitives(SceneObject):
    """Vertex indices of one primitive type: (M, 3) `triangles`, (M, 2) `lines` or (M, 1) `points`.

    `face_colors` holds one colour per primitive, and overrides vertex colours.
    """

    triangles = Nullable(IndexArray(3))
    lines = Nullable(IndexArray(2))
    points = Nullable(IndexArray(1))
    face_colors = Nullable(ColorArray())

    def validate(self) -> None:
        if (self.triangles is not None) + (self.lines is not None) + (self.points is not None) > 1:
            raise InvalidValueError(f"a {type(self).__name__} has triangles, lines or points; mix them with submeshes")

    def get_indices(self, geometry: "Geometry") -> NDArray:
        """Internal. Return (M, vertices per primitive) indices, validated against `geometry`.

        If no index array is set, every vertex is a point.
        """
        indices = next((array for array in (self.triangles, self.lines, self.points) if array is not None), None)
        vertex_count = len(geometry.positions)
        if indices is None:
            indices = get_or_build(
                self,
                _SEQUENTIAL_INDICES,
                (vertex_count,),
                lambda: make_read_only(np.arange(vertex_count, dtype=np.int32)[:, None]),
            )
        private_indices = get_private_array(indices)
        max_index = get_or_build(self, _MAX_INDEX, (private_indices,), lambda: int(private_indices.max(initial=-1)))
        if max_index >= vertex_count:
            raise InvalidValueError(
                f"{type(self).__name__} uses vertex {max_index}, but there are {vertex_count} positions"
            )
        if self.face_colors is not None and len(self.face_colors) != len(indices):
            raise InvalidValueError(f"there are {len(self.face_colors)} face_colors for {len(indices)} primitives")
        return indices


class Geometry(Primitives):
    """N vertices in local space, with the triangles, lines or points that index them. Shapes may share a geometry.

    `positions` and `normals` are (N, 3), `tangents` (N, 4), `colors` (N, 3 or 4), and texture coordinates (N, 1 to 4).
    Arrays are copied on assignment and returned read-only; assign a new array to change one. Float64 positions far from
    the origin keep their precision. Lit triangles without `normals` are flat-shaded. `texcoords` is set 0 and
    `extra_texcoords` holds sets 1, 2 ...; `attributes` are named arrays for shaders. `tangents` orient normal maps as
    in glTF: xyz points right in the image, and `cross(normal, xyz) * w` up.
    """

    positions = RowArray(3)
    normals = Nullable(RowArray(3))
    tangents = Nullable(RowArray(4))
    colors = Nullable(ColorArray())
    texcoords = Nullable(RowArray(2, 1, 3, 4))
    extra_texcoords = TupleOf(RowArray(2, 1, 3, 4))
    attributes = MappingOf(RowArray(1, 2, 3, 4))

    def __init__(self, positions: ArrayLike, triangles: ArrayLike | None = None, **attributes: Any) -> None:
        super().__init__(positions=positions, triangles=triangles, **attributes)

    def get_vertex_arrays(self) -> dict[str, NDArray]:
        """Internal. Return all per-vertex arrays, keyed by their shader attribute names."""
        arrays = {"position": self.positions, "normal": self.normals, "color": self.colors, "texcoord0": self.texcoords}
        arrays["tangent"] = self.tangents
        arrays.update((f"texcoord{set_index}", array) for set_index, array in enumerate(self.extra_texcoords, 1))
        arrays.update((f"user {name}", array) for name, array in self.attributes.items())
        return {name: array for name, array in arrays.items() if array is not None}

    def validate(self) -> None:
        super().validate()
        vertex_count = len(self.positions)
        for name, array in self.get_vertex_arrays().items():
            if len(array) != vertex_count:
                raise InvalidValueError(f"Geometry has {vertex_count} positions but {len(array)} rows of {name}")
        if self.triangles is not None or self.lines is not None or self.points is not None:
            self.get_indices(self)

    def get_aabb(self) -> tuple[NDArray, NDArray]:
        """Internal. Return the cached minimum and maximum corners of `positions`, or zeros if it is empty."""
        positions = get_private_array(self.positions)

        def compute_aabb() -> tuple[NDArray, NDArray]:
            columns = np.ascontiguousarray(positions.T) if len(positions) else np.zeros((3, 1))
            return copy_frozen(columns.min(axis=1).astype(float)), copy_frozen(columns.max(axis=1).astype(float))

        return get_or_build(self, _AABB, (positions,), compute_aabb)
