"""Back-to-front ordering of triangles for the painter's algorithm, by centroid depth or with a partial BSP tree.

A BSP tree (Fuchs, Kedem and Naylor 1980) always gives a correct order, but one built for a whole model splits most of
its triangles. So the tree is built only where no order exists. The "is behind" relation between triangles that overlap
on screen forms an occlusion graph. Its strongly connected components are painted in topological order, and nearly all
are single triangles. Any other component holds intersecting or cyclically overlapping triangles: it is partitioned by
the plane of its largest triangle, and both sides are sorted recursively.
"""

import numpy as np

from grove3d.core import limits
from grove3d.core.attribute_types import NDArray
from grove3d.jit import Ptr, Record, i32, kernel
from grove3d.jit.simd import minimum
from grove3d.rendering.backends.svg import overlap_tests
from grove3d.rendering.backends.svg.clipping import clip_to_half_space
from grove3d.rendering.backends.svg.overlap_tests import (
    BEHIND,
    COPLANAR,
    IN_FRONT,
    evaluate_planes_at_vertices,
    get_screen_vertices,
)

_FAR_SIDE, _ON_PLANE, _NEAR_SIDE = _SIDES = range(3)


def _compute_centroid_depths(triangles: NDArray) -> NDArray:
    mean: NDArray = evaluate_planes_at_vertices(triangles, triangles["depth_plane"]).mean(axis=1)
    return mean


def sort_by_centroid_depth(triangles: NDArray) -> NDArray:
    """Sort `triangles` back to front by centroid depth, without splitting: the basic painter's algorithm."""
    return triangles[np.lexsort((triangles["face_index"], _compute_centroid_depths(triangles)))]


def sort_with_bsp(triangles: NDArray, shape_indices: NDArray) -> NDArray:
    """Sort `triangles` back to front, splitting them where no order exists.

    Of coplanar triangles, the one with the higher `face_index` is painted later. `shape_indices` has an entry for each
    face; where the order is unconstrained, the faces of a shape stay adjacent.
    """
    farthest_depths = np.full(shape_indices.max(initial=0) + 1, np.inf)
    np.minimum.at(farthest_depths, shape_indices[triangles["face_index"]], _compute_centroid_depths(triangles))
    shape_ranks = farthest_depths.argsort(kind="stable").argsort()[shape_indices]

    # Each iteration builds one level of the tree. A triangle's `group` encodes its component and side in the level
    # above.
    levels, coplanar_count, empty = [], 0, triangles[:0]
    while len(triangles):
        triangles = triangles[overlap_tests.compute_bvh_order(triangles)]
        components = _find_components(
            triangles,
            np.lexsort((_compute_centroid_depths(triangles), shape_ranks[triangles["face_index"]], triangles["group"])),
        )
        groups = np.empty(components.max() + 1, np.int32)
        groups[components] = triangles["group"]
        coplanar, triangles = _partition_components(triangles, components)
        levels.append((coplanar[coplanar["face_index"].argsort(kind="stable")], groups))
        coplanar_count += len(coplanar)
        limits.check(
            "the count of pieces after BSP splitting of faces",
            coplanar_count + len(triangles),
            limits.VECTOR_PRIMITIVES,
        )

    ordered = empty
    for coplanar, groups in reversed(levels):
        ordered = np.concatenate([coplanar, ordered])
        ordered = ordered[ordered["group"].argsort(kind="stable")]
        ordered["group"] = groups[ordered["group"] // len(_SIDES)]
    return ordered


def _partition_components(triangles: NDArray, components: NDArray) -> tuple[NDArray, NDArray]:
    """Partition each component by the plane of its largest triangle.

    Return the triangles that lie in that plane, and the others, split into their far and near parts.
    """
    by_area = triangles["area"].argsort()
    largest = np.empty(components.max() + 1, int)
    largest[components[by_area]] = by_area
    splitters = largest[components]
    depth_differences = evaluate_planes_at_vertices(
        triangles, triangles["depth_plane"] - triangles["depth_plane"][splitters]
    )
    tolerances = triangles["depth_tolerance"] + triangles["depth_tolerance"][splitters]
    depth_differences[abs(depth_differences) <= tolerances[:, None]] = 0
    triangles["group"] = components * len(_SIDES) + _ON_PLANE

    is_off_plane, sides = depth_differences.any(axis=1), []
    off_plane, depth_differences = triangles[is_off_plane], depth_differences[is_off_plane]
    for side, sign in ((_FAR_SIDE, -1), (_NEAR_SIDE, 1)):
        vertices, rows = clip_to_half_space(get_screen_vertices(off_plane), depth_differences * sign)
        sides.append(overlap_tests.replace_vertices(off_plane[rows], vertices))
        sides[-1]["group"] += side - _ON_PLANE
    return triangles[~is_off_plane], np.concatenate(sides)


def _find_components(triangles: NDArray, preferred_order: NDArray) -> NDArray:
    """Return each triangle's strongly connected component in the occlusion graph.

    Components are numbered back to front, and by `preferred_order` where the graph leaves the order unconstrained.
    """
    triangle_count, face_indices, edges = len(triangles), triangles["face_index"], list[NDArray]()
    last_of_group = np.searchsorted(triangles["group"], triangles["group"], "right") - 1
    for pairs in overlap_tests.find_overlapping_boxes(
        get_screen_vertices(triangles), np.arange(1, triangle_count + 1), last_of_group, triangles
    ):
        relations = np.empty(len(pairs), np.uint8)
        overlap_tests.classify_pairs(triangles, pairs, len(pairs), relations)
        coplanar_pairs = np.flatnonzero(relations == COPLANAR)
        relations[coplanar_pairs] = np.where(
            face_indices[pairs[coplanar_pairs, 0]] > face_indices[pairs[coplanar_pairs, 1]], IN_FRONT, BEHIND
        )
        edges += pairs[relations & IN_FRONT != 0], pairs[relations & BEHIND != 0, ::-1]
        limits.check("the count of overlaps between faces", sum(map(len, edges)), limits.VECTOR_OVERLAPS)
    graph_edges, nodes = np.concatenate(edges), np.zeros(triangle_count, TarjanNode.dtype)
    nodes["next_edge"] = nodes["component"] = -1
    _run_tarjan(graph_edges, len(graph_edges), nodes, preferred_order.astype(np.int32), triangle_count)
    components: NDArray = nodes["component"]
    return components


class TarjanNode(Record):
    """Per-node state of Tarjan's algorithm. Its two stacks are linked lists through `dfs_parent` and `stack_next`."""

    next_edge: i32
    discovery_time: i32
    low_link: i32
    dfs_parent: i32
    stack_next: i32
    component: i32


@kernel
def _run_tarjan(edges: Ptr[i32], edge_count: int, nodes: Ptr[TarjanNode], roots: Ptr[i32], node_count: int) -> None:
    """Find the strongly connected components (Tarjan 1972) of (from, to) `edges`, in reverse topological order."""
    for edge in range(edge_count):  # build adjacency lists in place, overwriting each "from"
        source = nodes[edges[2 * edge]]
        edges[2 * edge] = source.next_edge
        source.next_edge = edge
    discovery_time, component_count, stack_top = 0, 0, -1
    for root in range(node_count):
        node_index = -1 if nodes[roots[root]].discovery_time else roots[root]
        nodes[roots[root]].dfs_parent = -1
        while node_index >= 0:
            node = nodes[node_index]
            if not node.discovery_time:
                discovery_time += 1
                node.discovery_time, node.low_link, node.stack_next = discovery_time, discovery_time, stack_top
                stack_top = node_index
            if node.next_edge >= 0:
                target = edges[2 * node.next_edge + 1]
                node.next_edge = edges[2 * node.next_edge]
                if not nodes[target].discovery_time:
                    nodes[target].dfs_parent = node_index
                    node_index = target
                elif nodes[target].component < 0:
                    node.low_link = minimum(node.low_link, nodes[target].discovery_time)
                continue
            if node.low_link == node.discovery_time:
                while node.component < 0:
                    nodes[stack_top].component = component_count
                    stack_top = nodes[stack_top].stack_next
                component_count += 1
            node_index = node.dfs_parent
            if node_index >= 0:
                nodes[node_index].low_link = minimum(nodes[node_index].low_link, node.low_link)
