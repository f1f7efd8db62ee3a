"""The public pick queries: closest hit, any hit, all hits, and batched ray casting."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from grove3d.core.arguments import check_flag, check_number
from grove3d.core.attribute_types import NDArray, as_rows, convert_vector_argument, to_float_array
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.errors import InvalidValueError, label_argument_errors
from grove3d.core.scene_lock import hold_scene_lock
from grove3d.core.thread_pool import count_usable_cores, run_parallel
from grove3d.picking.hits import Hit, RayHits, build_hit, build_path
from grove3d.picking.pick_shapes import PickPixel, PickPoint, PickRay, convert_bounds_to_volume
from grove3d.picking.ray_intersection import (
    ANY_HIT,
    CLOSEST_HIT,
    CLOSEST_PER_ITEM,
    RAYS_PER_CHUNK,
    HitRecord,
    compute_ray_sort_points,
    trace_rays,
)
from grove3d.picking.scene_cache import PickSceneCache, PickSnapshot
from grove3d.picking.sprites import pick_sprites
from grove3d.picking.top_level_bvh import PICKABLE, VISIBLE
from grove3d.picking.volume_intersection import find_items_in_planes, intersect_volume
from grove3d.scene.node import Node
from grove3d.scene.table.scene_table import SceneTable
from grove3d.spatial.bounds import BoundingBox, Bounds
from grove3d.spatial.bvh.traversal import BvhTraversal
from grove3d.spatial.hilbert import sort_hilbert_keys

_SINGLE_RAY_ORDER = np.zeros(1, np.int64)

Probe = PickRay | PickPoint | Bounds


def pick(scene: Node, probe: Probe, *, scope: int = -1, visible_only: bool = False) -> Hit | None:
    """Return the closest hit of `probe` at or below `scene`, or None.

    `probe` is a PickRay or one of its subclasses, a PickPoint or a Bounds, in world space. Only `pickable` nodes whose
    scope shares a bit with `scope` are tested. Faces that the appearance culls are ignored. Nodes that are not
    `visible` are included unless `visible_only` is set.
    """
    return next(iter(_find_hits(scene, probe, scope, visible_only, CLOSEST_HIT)), None)


def pick_any(scene: Node, probe: Probe, *, scope: int = -1, visible_only: bool = False) -> Hit | None:
    """Like `pick`, but return the first hit that the traversal finds, which need not be the closest."""
    return next(iter(_find_hits(scene, probe, scope, visible_only, ANY_HIT)), None)


def pick_all(scene: Node, probe: Probe, *, scope: int = -1, visible_only: bool = False) -> list[Hit]:
    """Like `pick`, but return the closest hit on each submesh of each instance of each shape, sorted by distance."""
    return _find_hits(scene, probe, scope, visible_only, CLOSEST_PER_ITEM)


def _build_filter(scene: Node, scope: int, visible_only: bool) -> tuple[int, int]:
    """Return the item flags that the query requires, and the validated `scope` mask."""
    check_flag("visible_only", visible_only)
    return PICKABLE | VISIBLE * bool(visible_only), Node.scope.convert_checked(scene, scope)


@suspend_read_checks()
@hold_scene_lock
def _find_hits(scene: Node, probe: Probe, scope: int, visible_only: bool, mode: int) -> list[Hit]:
    flags, scope = _build_filter(scene, scope, visible_only)
    if isinstance(probe, PickPixel):
        scope &= probe.camera.scope if visible_only else -1
        snapshot, hits = SceneTable.read_synced(scene, partial(_prepare_pixel_pick, probe, scope, visible_only))
    else:
        snapshot, hits = SceneTable.read_synced(scene, PickSceneCache.get_snapshot), []
    if isinstance(probe, PickPoint):
        hits = _find_containing_items(snapshot, probe.point, flags, scope)
    else:
        records = _find_hit_records(snapshot, probe, flags, scope, mode)
        if len(records) > 1:  # at equal distances the later item has priority, as in rendering
            records = records[
                np.lexsort((-records["item_index"], records["distance"]))[: None if mode == CLOSEST_PER_ITEM else 1]
            ]
        hits += [build_hit(snapshot, record) for record in records]
    return sorted(hits, key=lambda hit: hit.distance)


def _prepare_pixel_pick(
    probe: PickPixel, scope: int, visible_only: bool, table: SceneTable
) -> tuple[PickSnapshot, list[Hit]]:
    """Return the snapshot of `table` for the camera of `probe`, and the hits on sprites."""
    view_states = table.compute_view_states(probe.camera, probe.world_from_camera)
    snapshot = PickSceneCache.get_snapshot(table, view_states)
    if not len(rows := np.array(snapshot.sprite_rows, np.intp)):
        return snapshot, []
    visible = view_states["visible"][rows] if visible_only else 1
    rows = rows[(view_states["pickable"][rows] & visible != 0) & (view_states["scope"][rows] & scope != 0)]
    return snapshot, pick_sprites(snapshot, rows, view_states, probe)


def _find_hit_records(snapshot: PickSnapshot, probe: PickRay | Bounds, flags: int, scope: int, mode: int) -> NDArray:
    """Return a HitRecord for each item that is hit, or at most one for a ray in mode CLOSEST_HIT or ANY_HIT."""
    volume = probe.build_volume() if isinstance(probe, PickRay) else convert_bounds_to_volume(probe)
    records = np.empty(len(snapshot.items) if volume or mode == CLOSEST_PER_ITEM else 1, HitRecord.dtype)
    traversals = np.empty(2, BvhTraversal.dtype)
    if snapshot.scene is None:
        return records[:0]
    if volume:
        scratch = np.empty(9 * (volume.plane_count + 3))
        return records[: intersect_volume(snapshot.scene, volume, flags, scope, mode, traversals, scratch, records)]
    assert isinstance(probe, PickRay)
    origin, direction = (  # a probe's attributes can be assigned after it has validated them
        np.array(convert_vector_argument(name, getattr(probe, name))) for name in ("origin", "direction")
    )
    ray = origin, direction, _SINGLE_RAY_ORDER, 1, probe.near, probe.far
    hit_count = trace_rays(snapshot.scene, *ray, flags, scope, mode, np.zeros(1, np.int64), traversals, records)
    return records[: hit_count if mode == CLOSEST_PER_ITEM else int(records["item_index"][0] >= 0)]


def _find_containing_items(snapshot: PickSnapshot, point: NDArray, flags: int, scope: int) -> list[Hit]:
    """Return a hit for each item whose oriented box contains `point`. Its distance is to the centre of the box."""
    if snapshot.scene is None:
        return []
    planes, candidates = BoundingBox(tuple(point), tuple(point)).planes, np.empty(len(snapshot.items), np.int64)
    candidates = np.sort(
        candidates[
            : find_items_in_planes(snapshot.scene, planes, len(planes), np.empty(1, BvhTraversal.dtype), candidates)
        ]
    )
    item_states, boxes, hits = snapshot.item_states[candidates], snapshot.boxes[candidates], []
    is_selected = (item_states["flags"] & flags == flags) & (item_states["scope"] & scope != 0)
    for index in candidates[is_selected & ((boxes[:, 0] <= point) & (point <= boxes[:, 1])).all(axis=1)]:
        item, world = snapshot.items[index], snapshot.item_states["world"][index].reshape(4, 4)
        offset = point - world[:3, :3] @ item["center"] - world[:3, 3]
        local_offset, half_extent = np.linalg.lstsq(world[:3, :3], offset)[0], item["half_extent"]
        if (abs(local_offset) <= half_extent + 1e-12 * half_extent.max()).all():
            path, ids = build_path(snapshot, item["row"]), (int(item["instance"]), int(item["submesh"]), -1)
            hits.append(Hit(path.node, path, math.hypot(*offset), point, *ids, world_transform=world.copy()))
    return hits


def _convert_vectors(name: str, value: Any) -> NDArray:
    with label_argument_errors(name):
        array = to_float_array(value)
        return as_rows(array[None] if array.shape == (3,) else array, (3,))


def _compute_coherent_order(snapshot: PickSnapshot, origins: NDArray, directions: NDArray) -> NDArray:
    """Return ray indices in Hilbert order, so that consecutive rays visit BVH nodes that are already in the cache."""
    if snapshot.scene is None or len(origins) < 8 * RAYS_PER_CHUNK:
        return np.arange(len(origins), dtype=np.int64)
    points = np.empty_like(origins)
    compute_ray_sort_points(origins, directions, len(origins), snapshot.scene.bvh, points)
    keys, index_bits = sort_hilbert_keys(points, np.arange(len(points), dtype=np.int32)[:, None])
    return keys & (1 << index_bits) - 1


@suspend_read_checks()
def cast_rays(
    scene: Node,
    origins: ArrayLike,
    directions: ArrayLike,
    *,
    length: float = math.inf,
    scope: int = -1,
    visible_only: bool = False,
) -> RayHits:
    """Run `pick` for N rays in parallel on all cores, and return RayHits.

    `origins` and `directions` are in world space, of shape (N, 3), or (3,) to use one for all rays. `length` and the
    resulting distances are in multiples of each ray's direction.
    """
    check_number("length", length)
    origins, directions = _convert_vectors("origins", origins), _convert_vectors("directions", directions)
    if len({len(origins), len(directions)} - {1}) > 1:
        raise InvalidValueError(f"got {len(origins)} origins and {len(directions)} directions; expected equal or 1")
    if not length >= 0:
        raise InvalidValueError(f"length must be >= 0, got {length}")
    if len(zero_rows := np.flatnonzero(np.einsum("ij,ij->i", directions, directions, dtype=float) == 0)):
        raise InvalidValueError(f"directions[{zero_rows[0]}] is a zero vector")
    ray_origins, ray_directions = (
        np.ascontiguousarray(rows, float) for rows in np.broadcast_arrays(origins, directions)
    )
    snapshot = SceneTable.read_synced(scene, PickSceneCache.get_snapshot)
    item_filter = _build_filter(scene, scope, visible_only)
    records, chunk_counter = np.zeros(len(ray_origins), HitRecord.dtype), np.zeros(1, np.int64)
    records["item_index"] = -1
    order = _compute_coherent_order(snapshot, ray_origins, ray_directions)

    def run_worker(_: int) -> None:
        rays = ray_origins, ray_directions, order, len(ray_origins), 0.0, length
        trace_rays(
            snapshot.scene, *rays, *item_filter, CLOSEST_HIT, chunk_counter, np.empty(2, BvhTraversal.dtype), records
        )

    if snapshot.scene is not None:
        run_parallel(run_worker, min(count_usable_cores(), 1 + len(ray_origins) // (2 * RAYS_PER_CHUNK)))
    if 8 * len(records) < len(snapshot.items):  # holding the full snapshot would make the next edit copy it
        hit = records["item_index"] >= 0
        snapshot = snapshot.extract_items(records["item_index"][hit])
        records["item_index"][hit] = np.arange(np.count_nonzero(hit))
    return RayHits(snapshot, records, ray_origins, ray_directions)
