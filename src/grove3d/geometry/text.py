"""Text3D: glyph outlines extruded along a cross-section profile, with mitred bevels."""

import math
from typing import Any, ClassVar

import numpy as np

from grove3d.core.attribute_types import NDArray, Nullable, Number, RowArray
from grove3d.core.errors import InvalidValueError
from grove3d.geometry.geometry import Geometry
from grove3d.geometry.normals import CREASE_ANGLE
from grove3d.geometry.outlines import GlyphOutline
from grove3d.geometry.text_layout import Lettering

_MITER_LIMIT = 2
"""The maximum length of a mitre, in multiples of the bevel's width."""


class _ExtrusionProfile(RowArray):
    def convert(self, value: Any) -> NDArray:
        profile = super().convert(value)
        if len(profile) < 2 or (np.diff(profile[:, 0]) < 0).any() or profile[0, 0] == profile[-1, 0]:
            raise ValueError("expected points (depth, outset) that run from the front to the back")
        return profile


class Text3D(Lettering, Geometry):
    """Extruded `text`, facing +Z at z = 0 and extending to z = -`depth`: `size / 5` by default, and flat if 0.

    `size` is the em size. It, `depth` and `bevel` are in local units. The first baseline is the X axis. Texture
    coordinates are x and y, in ems. With a `bevel`, the walls are offset that far outside both faces and meet them at
    45 degrees. A `profile` replaces `depth` and `bevel`: it is the wall's cross-section, as (N, 2) points (depth,
    outset). See `Lettering` for the other settings.
    """

    _settings: ClassVar[tuple[str, ...]] = (*Lettering._settings, "size", "depth", "bevel", "profile")

    size = Number(1, 1e-20)
    depth = Nullable(Number(low=0))
    bevel = Number(0, 0)
    profile = Nullable(_ExtrusionProfile(2))

    def __init__(self, text: str, font: Any = None, **attributes: Any) -> None:
        super().__init__(np.empty((0, 3)), text=text, font=font, **attributes)
        self._on_update(self._settings)

    def _build_cross_section(self) -> NDArray:
        """Return the wall's cross-section as (depth, outset) points, from the front face's edge to the back face's."""
        depth, bevel = self.size / 5 if self.depth is None else self.depth, self.bevel
        if (profile := self.profile) is None:
            if 2 * bevel > depth:
                raise InvalidValueError(f"a bevel of {bevel:g} needs a depth of at least {2 * bevel:g}, not {depth:g}")
            profile = np.array([(0, 0), (bevel, bevel), (depth - bevel, bevel), (depth, 0)], float)
        points = np.array([(profile[0, 0], 0), *profile, (profile[-1, 0], 0)])
        unique_points: NDArray = points[np.r_[True, np.diff(points, axis=0).any(axis=1)]]
        return unique_points

    def _build_attributes(self) -> dict[str, Any]:
        section, outline = self._build_cross_section(), self._build_outline()
        outline = outline._replace(points=outline.points * self.size)
        parts = [_build_cap(outline, section[0, 0], 1)]
        if len(section) > 1:
            parts += [_build_cap(outline, section[-1, 0], -1), _build_walls(outline, section)]
        positions, normals, triangles = zip(*parts, strict=True)
        starts = np.cumsum([0, *map(len, positions[:-1])], dtype=np.int32)
        points = np.concatenate(positions, dtype=np.float32)
        return {
            "positions": points,
            "normals": np.concatenate(normals, dtype=np.float32),
            "texcoords": points[:, :2] / self.size,
            "triangles": np.concatenate(
                [part_triangles + start for part_triangles, start in zip(triangles, starts, strict=True)]
            ),
        }


def _build_cap(outline: GlyphOutline, depth: float, normal_z: int) -> tuple[NDArray, NDArray, NDArray]:
    """Return the positions, normals and triangles of the front (`normal_z` 1) or back (-1) face at z = -`depth`."""
    positions = np.column_stack([outline.points, np.full(len(outline.points), 0 - depth)])
    return positions, np.broadcast_to((0.0, 0.0, normal_z), positions.shape), outline.triangles[:, ::normal_z]


def _build_walls(outline: GlyphOutline, section: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return the positions, normals and triangles of one quad per edge of `section` and edge of `outline`.

    The intermediate arrays have the axes (section edge, endpoint, outline edge, endpoint).
    """
    section_edges = np.arange(len(section) - 1)[:, None] + (0, 1)
    section_normals, _ = _compute_edge_normals(section[:, ::-1], section_edges)
    outline_normals, miters = _compute_edge_normals(outline.points, outline.edges)
    depth, outset = section[section_edges].transpose(2, 0, 1)[..., None, None]
    positions, normals = np.empty((2, len(section_edges), 2, len(outline.edges), 2, 3), np.float32)
    positions[..., :2] = outline.points[outline.edges] + outset[..., None] * miters[outline.edges]
    positions[..., 2] = 0 - depth
    normals[..., :2] = section_normals[:, :, 0, None, None, None] * outline_normals
    normals[..., 2] = -section_normals[:, :, 1, None, None]
    indices = np.arange(positions.size // 3, dtype=np.int32).reshape(positions.shape[:-1])
    (a, b), (c, d) = indices.transpose(1, 3, 0, 2)
    return positions.reshape(-1, 3), normals.reshape(-1, 3), np.stack([a, c, b, b, c, d], axis=-1).reshape(-1, 3)


def _compute_edge_normals(points: NDArray, edges: NDArray) -> tuple[NDArray, NDArray]:
    """Return the right-hand normals of `edges` at both endpoints, smoothed below CREASE_ANGLE, and each point's mitre.

    Moving a point by its mitre vector offsets both of its edges by one unit to the right.
    """
    starts, ends = edges.T
    edge_normals = (points[ends] - points[starts])[:, ::-1] * (1, -1)
    edge_normals /= np.hypot(*edge_normals.T)[:, None]
    sums = np.zeros_like(points)
    sums[starts] = edge_normals
    sums[ends] += edge_normals
    lengths = np.hypot(*sums.T)[:, None].clip(1e-12)
    bisectors, is_smooth = sums / lengths, lengths > 2 * math.cos(math.radians(CREASE_ANGLE) / 2)
    return np.where(is_smooth[edges], bisectors[edges], edge_normals[:, None]), bisectors * np.minimum(
        2 / lengths, _MITER_LIMIT
    )
