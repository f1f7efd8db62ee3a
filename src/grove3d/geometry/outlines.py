"""Glyph tessellation: Bézier flattening, polygon union by the non-zero winding rule (Clipper), and ear clipping."""

import math
from typing import Any, NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.optional_dependencies import require_extra
from grove3d.geometry.polygons import triangulate

UNITS_PER_EM = 1 << 16
"""The resolution of the integer grid on which contours are merged. Geometric predicates are exact on it."""

_FLATTENING_TOLERANCE = 1 / 1000
"""The maximum distance between a curve and its line segments, in ems."""


class GlyphOutline(NamedTuple):
    """A triangulated 2D region. `triangles` are counter-clockwise, and the interior is left of each of `edges`."""

    points: NDArray
    triangles: NDArray
    edges: NDArray


def concatenate_outlines(outlines: list[GlyphOutline]) -> GlyphOutline:
    outlines = [GlyphOutline(np.empty((0, 2)), np.empty((0, 3), int), np.empty((0, 2), int)), *outlines]
    starts = np.cumsum([0, *[len(outline.points) for outline in outlines[:-1]]])
    return GlyphOutline(
        np.concatenate([outline.points for outline in outlines]),
        np.concatenate([outline.triangles + start for outline, start in zip(outlines, starts, strict=True)]),
        np.concatenate([outline.edges + start for outline, start in zip(outlines, starts, strict=True)]),
    )


class FlatteningPen:
    """A pen that flattens a glyph's Bézier curves into polylines. HarfBuzz requires these method names."""

    def __init__(self) -> None:
        self.contours: list[list[Any]] = []

    def moveTo(self, point: Any) -> None:
        self.contours.append([point])

    def lineTo(self, point: Any) -> None:
        self.contours[-1].append(point)

    def curveTo(self, *points: Any) -> None:
        control_points, degree = np.array([self.contours[-1][-1], *points], float), len(points)
        max_second_difference = np.linalg.norm(np.diff(control_points, 2, axis=0), axis=1).max() / UNITS_PER_EM
        # Wang's bound
        segment_count = min(
            math.ceil(math.sqrt(degree * (degree - 1) * max_second_difference / (8 * _FLATTENING_TOLERANCE))), 64
        )
        t, k = np.linspace(0, 1, max(segment_count, 2) + 1)[1:, None], np.arange(degree + 1)
        self.contours[-1] += (
            [math.comb(degree, i) for i in k] * t**k * (1 - t) ** (degree - k) @ control_points
        ).tolist()

    qCurveTo = curveTo

    def closePath(self) -> None:
        """Do nothing: contours are implicitly closed."""


def tessellate_contours(contours: list[Any]) -> GlyphOutline:
    """Triangulate `contours`, in grid units, into an outline in ems. They may intersect, as in variable fonts."""
    with require_extra("text", "text"):
        import pyclipper

    clipper, components = pyclipper.Pyclipper(), []
    clipper.StrictlySimple = True
    try:
        clipper.AddPaths([np.rint(contour).astype(int).tolist() for contour in contours], pyclipper.PT_SUBJECT)
    except pyclipper.ClipperException:  # every contour is degenerate
        return concatenate_outlines([])
    outer_nodes = list(clipper.Execute2(pyclipper.CT_UNION, pyclipper.PFT_NONZERO).Childs)
    for outer in outer_nodes:
        outer_nodes += [island for hole in outer.Childs for island in hole.Childs]
        loops = [np.array(node.Contour, np.int64) for node in (outer, *outer.Childs)]
        points = np.concatenate(loops)
        loop_indices = np.split(np.arange(len(points)), np.cumsum([len(loop) for loop in loops[:-1]], dtype=int))
        edges = np.concatenate([np.column_stack([loop, np.roll(loop, -1)]) for loop in loop_indices])
        components.append(
            GlyphOutline(
                points / UNITS_PER_EM, _split_t_junctions(points, triangulate(loops[0], loops[1:]), edges), edges
            )
        )
    return concatenate_outlines(components)


def _split_t_junctions(points: NDArray, triangles: NDArray, edges: NDArray) -> NDArray:
    """Split `triangles` at the `points` that lie on their edges.

    Ear clipping skips some that are collinear with a hole.
    """
    half_edges = {side for a, b, c in triangles.tolist() for side in ((a, b), (b, c), (c, a))}
    if {(a, b) for a, b in half_edges if (b, a) not in half_edges} == set(map(tuple, edges.tolist())):
        return triangles
    pending, finished = triangles.tolist(), []
    while pending:
        a, b, c = pending.pop()
        for start, end, apex in (a, b, c), (b, c, a), (c, a, b):
            side, offsets = points[end] - points[start], points - points[start]
            projections = offsets @ side
            if len(
                points_on_edge := np.flatnonzero(
                    (offsets @ (side[1], -side[0]) == 0) & (projections > 0) & (projections < side @ side)
                )
            ):
                if points_on_edge[0] != apex:  # otherwise the triangle is degenerate: drop it and split its neighbour
                    pending += [start, points_on_edge[0], apex], [points_on_edge[0], end, apex]
                break
        else:
            finished.append((a, b, c))
    return np.array(finished, int).reshape(-1, 3)
