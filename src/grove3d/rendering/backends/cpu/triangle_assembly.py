"""Triangle assembly for meshlets that need no clipping: project the vertices, then set up 16 triangles at a time."""

from grove3d.jit import inline, kernel
from grove3d.jit.simd import LANES, Floats, Ints, lane_index, load, lookup, maximum, minimum
from grove3d.rendering.backends.common.records import MESHLET_SIZE
from grove3d.rendering.backends.cpu.tile_records import Tile
from grove3d.rendering.backends.cpu.triangle_setup import (
    DepthPlane,
    ScreenPoint,
    project_vertices,
    set_up_triangles,
    transform_vertices,
)


@inline
def _load_screen_vertex(tile: Tile, vertex: Ints) -> tuple[ScreenPoint, Floats]:
    positions = tile.assembly.screen_positions
    point = ScreenPoint(lookup(positions, vertex), lookup(positions + MESHLET_SIZE, vertex))
    return point, lookup(positions + 2 * MESHLET_SIZE, vertex)


@inline
def _compute_depth_plane(
    tile: Tile, a: ScreenPoint, b: ScreenPoint, c: ScreenPoint, depth_a: Floats, depth_b: Floats, depth_c: Floats
) -> DepthPlane:
    bx, by, bz = b.x - a.x, b.y - a.y, depth_b - depth_a
    cx, cy, cz = c.x - a.x, c.y - a.y, depth_c - depth_a
    scale = 1.0 / (bx * cy - by * cx)
    ddx, ddy = (bz * cy - by * cz) * scale, (bx * cz - bz * cx) * scale
    start = depth_a + ddx * (tile.x - a.x) + ddy * (tile.y - a.y)
    return DepthPlane(
        start, ddx, ddy, minimum(depth_a, minimum(depth_b, depth_c)), maximum(depth_a, maximum(depth_b, depth_c))
    )


@kernel
def assemble_triangles(tile: Tile, plane_count: int) -> None:
    for start in range(0, tile.current.vertex_count, LANES):
        project_vertices(tile, start, transform_vertices(tile, start))
    for start in range(0, tile.current.primitive_count, LANES):
        packed_indices, primitives = load(tile.current.packed_indices, start), lane_index() + start
        a, depth_a = _load_screen_vertex(tile, packed_indices)
        b, depth_b = _load_screen_vertex(tile, packed_indices >> 8)
        c, depth_c = _load_screen_vertex(tile, packed_indices >> 16)
        depth_plane = _compute_depth_plane(tile, a, b, c, depth_a, depth_b, depth_c)
        cull_sign = tile.current.state.cull_sign * tile.current.object.winding
        set_up_triangles(
            tile, primitives < tile.current.primitive_count, primitives, (a, b, c), depth_plane, cull_sign, plane_count
        )
