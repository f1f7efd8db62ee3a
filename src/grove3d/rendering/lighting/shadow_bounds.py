"""Measures where a shadow can be both cast and seen, from the bounding boxes of the casters and the receivers."""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from grove3d.appearance.appearance import Cull
from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.jit import Ptr, Record, f64, get_address, i32, i64, inline, kernel, u8
from grove3d.jit.simd import Doubles, load, maximum, minimum, sqrt, store
from grove3d.rendering.drawlist.batch import DrawBatch
from grove3d.rendering.drawlist.records import DrawItem
from grove3d.rendering.drawlist.row_bounds import RowBox
from grove3d.rendering.lighting.shadow_casters import CASTS, DISPLACED, RECEIVES, get_shadow_roles
from grove3d.rendering.render_passes import RenderPass
from grove3d.scene.table.records import WorldState, multiply_matrices
from grove3d.spatial import transforms
from grove3d.spatial.projection import CameraProjection
from grove3d.spatial.vec3 import (
    Vec3,
    add_vec3,
    compute_box_interval,
    dot,
    load_column,
    load_vec3,
    subtract_vec3,
    transform_point,
)

MIN_LIGHT_DISTANCE = 1e-100
"""The distance substituted for points at or behind a point or spot light."""
_MAX_DISPLACEMENT = 0.5
"""The assumed maximum displacement by a vertex shader, as a fraction of the shape's size."""
_INTERIOR_DISTANCE = 1 / 128
"""The assumed distance to a shape whose box contains the camera, as a fraction of the box's diagonal."""
_RECEIVES_IN_VIEW = 8
"""An item flag, beside CASTS and RECEIVES."""
_WORDS_PER_WORLD_STATE = WorldState.dtype.itemsize // 8
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
_IS_PLANAR = CacheKey[bool]()


class _ShadowScene(Record):
    """The kernels' view of a render pass, and the results of `_measure_scene`."""

    items: Ptr[DrawItem]
    item_count: i32
    world_states: Ptr[WorldState]
    world_words: Ptr[i64]
    """`world_states` reinterpreted as integers, for hashing."""
    boxes: Ptr[RowBox]
    batch_flags: Ptr[u8]
    batch_serials: Ptr[i64]
    scope: i32
    frustum_planes: Annotated[Ptr[f64], 16]
    """The four world-space side planes of the view frustum, positive inside."""
    depth_plane: Annotated[Ptr[f64], 16]
    """The first row maps a world-space point to its distance along the view axis."""
    near: f64
    far: f64
    """With `near`, the depths of the camera's clipping planes."""
    eye: Annotated[Ptr[f64], 3]
    min_depth: f64
    max_depth: f64
    """With `min_depth`, the depth range of the receivers in view."""
    receiver_distance: f64
    """The distance from `eye` to the nearest receiver in view."""
    caster_hash: i64
    """A hash of the batch, transform, alpha and clip planes of every visible caster."""
    largest_index: i32
    ground_index: i32
    """The largest item if it cannot shadow itself, or -1. Every shadow then involves another item."""
    local_planes: Annotated[Ptr[f64], 16]


class _LightSpace(Record):
    """A light's frame, in which it looks along -Z, and the results of `_measure_regions`."""

    light_from_world: Annotated[Ptr[f64], 16]
    is_perspective: i32
    max_distance: f64
    radius: f64
    caster_front: f64
    shadow_distance: f64


class _Rectangle(Record):
    low: Annotated[Ptr[f64], 2]
    high: Annotated[Ptr[f64], 2]


class _Region(Record):
    """The bounds, within `clip`, of the casters, of the items with `receiver_flag`, and of both without the ground."""

    clip: Annotated[Ptr[f64], 4]
    receiver_flag: i32
    bounds: Annotated[Ptr[_Rectangle], 3]


_CASTERS, _RECEIVERS, _NON_GROUND = range(3)


@inline
def _get_half_extent(scene: _ShadowScene, item: DrawItem) -> Vec3:
    """Return the half extent of the item's box, padded if a vertex shader displaces it."""
    half_extent = load_vec3(scene.boxes[item.row].half_extent)
    margin = maximum(maximum(half_extent[0], half_extent[1]), half_extent[2]) * 2 * _MAX_DISPLACEMENT
    return (
        add_vec3(half_extent, (margin, margin, margin))
        if scene.batch_flags[item.batch_index] & DISPLACED
        else half_extent
    )


@inline
def _load_planes(scene: _ShadowScene, item: DrawItem, planes: Doubles) -> None:
    """Transform four world-space `planes` to the item's local space, for `_compute_interval`."""
    store(scene.local_planes, 0, multiply_matrices(planes, load(scene.world_states[item.row].world, 0)))


@inline
def _compute_interval(scene: _ShadowScene, item: DrawItem, plane_index: int) -> tuple[float, float]:
    """Return the minimum and maximum of one loaded plane equation over the item's box."""
    return compute_box_interval(
        scene.local_planes + 4 * plane_index, load_vec3(scene.boxes[item.row].center), _get_half_extent(scene, item)
    )


@inline
def _classify_item(scene: _ShadowScene, item: DrawItem) -> int:
    """Return the item's CASTS, RECEIVES and _RECEIVES_IN_VIEW flags, or 0 if it is hidden."""
    world_state, flags = scene.world_states[item.row], scene.batch_flags[item.batch_index] & (CASTS | RECEIVES)
    if not world_state.visible or not world_state.scope & scene.scope:
        return 0
    _load_planes(scene, item, load(scene.frustum_planes, 0))
    for plane_index in range(4):
        if not _compute_interval(scene, item, plane_index)[1] >= 0:
            return flags
    _load_planes(scene, item, load(scene.depth_plane, 0))
    near, far = _compute_interval(scene, item, 0)
    return flags | _RECEIVES_IN_VIEW if flags & RECEIVES and far >= scene.near and near <= scene.far else flags


@inline
def _mix_hash(state: int, word: int) -> int:
    product = (state ^ word) * _HASH_MULTIPLIER
    return product ^ (product >> 32 & 0xFFFFFFFF)


@inline
def _hash_caster(scene: _ShadowScene, item: DrawItem) -> None:
    state = _mix_hash(_mix_hash(scene.caster_hash, scene.batch_serials[item.batch_index]), item.light_set_index)
    state = _mix_hash(state, int(scene.world_states[item.row].alpha * 2.0**48))
    for element in range(16):
        state = _mix_hash(state, scene.world_words[item.row * _WORDS_PER_WORLD_STATE + element])
    scene.caster_hash = state


@inline
def _measure_box(scene: _ShadowScene, item: DrawItem) -> tuple[float, float]:
    """Return the squared diagonal of the item's oriented box, and its squared distance from the camera."""
    world, half_extent = scene.world_states[item.row].world, _get_half_extent(scene, item)
    offset = subtract_vec3(load_vec3(scene.eye), transform_point(world, load_vec3(scene.boxes[item.row].center)))
    diagonal_squared = distance_squared = 0.0
    for axis in range(3):
        column = load_column(world, axis)
        scale_squared = dot(column, column)
        projection = dot(offset, column)
        gap = maximum(maximum(projection, -projection) - half_extent[axis] * scale_squared, 0.0)
        diagonal_squared += 4 * scale_squared * half_extent[axis] * half_extent[axis]
        distance_squared += gap * gap / maximum(scale_squared, 1e-300)
    return diagonal_squared, distance_squared


@kernel
def _measure_scene(scene: _ShadowScene) -> None:
    """Measure the receivers in view, hash the casters, and find the largest caster or receiver."""
    max_diagonal_squared = -1.0
    for item_index in range(scene.item_count):
        item = scene.items[item_index]
        flags = _classify_item(scene, item)
        diagonal_squared, distance_squared = _measure_box(scene, item)
        if flags & CASTS:
            _hash_caster(scene, item)
        if flags & _RECEIVES_IN_VIEW:
            _load_planes(scene, item, load(scene.depth_plane, 0))
            near, far = _compute_interval(scene, item, 0)
            scene.min_depth = minimum(maximum(near, scene.near), scene.min_depth)
            scene.max_depth = maximum(minimum(far, scene.far), scene.max_depth)
            distance = sqrt(distance_squared) if distance_squared > 0 else sqrt(diagonal_squared) * _INTERIOR_DISTANCE
            scene.receiver_distance = minimum(distance, scene.receiver_distance)
        if flags and diagonal_squared > max_diagonal_squared:
            scene.largest_index, max_diagonal_squared = item_index, diagonal_squared


@inline
def _project_interval(
    scene: _ShadowScene, item: DrawItem, axis: int, near: float, far: float, padding: float
) -> tuple[float, float]:
    """Return the item's light-space interval along `axis`, divided by any distance from `near` to `far`."""
    low, high = _compute_interval(scene, item, axis)
    return minimum(low / near, low / far) - padding, maximum(high / near, high / far) + padding


@inline
def _grow_region(region: _Region, flags: int, is_ground: bool, x: tuple[float, float], y: tuple[float, float]) -> None:
    """Add an item that covers the intervals `x` and `y` to the bounds of `region`."""
    low_x, low_y = maximum(x[0], region.clip[0]), maximum(y[0], region.clip[1])
    high_x, high_y = minimum(x[1], region.clip[2]), minimum(y[1], region.clip[3])
    for category in range(3 if low_x <= high_x and low_y <= high_y else 0):
        caster_flag = 0 if category == _RECEIVERS else CASTS
        receiver_flag = 0 if category == _CASTERS else region.receiver_flag
        if flags & (caster_flag | receiver_flag) and not (is_ground and category == _NON_GROUND):
            bounds = region.bounds[category]
            bounds.low[0], bounds.low[1] = minimum(low_x, bounds.low[0]), minimum(low_y, bounds.low[1])
            bounds.high[0], bounds.high[1] = maximum(high_x, bounds.high[0]), maximum(high_y, bounds.high[1])


@kernel
def _measure_regions(scene: _ShadowScene, light: _LightSpace, regions: Ptr[_Region], region_count: int) -> None:
    """Fill the bounds of `regions`, and the `caster_front` and `shadow_distance` of `light`."""
    eye = transform_point(light.light_from_world, load_vec3(scene.eye))
    for item_index in range(scene.item_count):
        item, is_ground = scene.items[item_index], item_index == scene.ground_index
        flags = _classify_item(scene, item)
        _load_planes(scene, item, load(light.light_from_world, 0))
        back, front = _compute_interval(scene, item, 2)
        if not flags or (light.is_perspective and not (back < 0 and -front < light.max_distance)):
            continue
        near = maximum(-front, MIN_LIGHT_DISTANCE) if light.is_perspective else 1.0
        far = minimum(-back, light.max_distance) if light.is_perspective else 1.0
        padding = light.radius if flags & CASTS else 0.0
        x, y = (
            _project_interval(scene, item, 0, near, far, padding),
            _project_interval(scene, item, 1, near, far, padding),
        )
        for region_index in range(region_count):
            _grow_region(regions[region_index], flags, is_ground, x, y)
        if flags & CASTS:
            light.caster_front = maximum(front, light.caster_front)
        if not is_ground and (flags & CASTS or scene.ground_index >= 0):
            gap_x = maximum(maximum(x[0] - eye[0], eye[0] - x[1]), 0.0)
            gap_y = maximum(maximum(y[0] - eye[1], eye[1] - y[1]), 0.0)
            gap = gap_x, gap_y, maximum(eye[2] - front, 0.0)
            light.shadow_distance = minimum(sqrt(dot(gap, gap)), light.shadow_distance)


class Rectangle(NamedTuple):
    """A light-space rectangle: x and y for a directional light, and otherwise their ratios to the distance."""

    low_x: float
    low_y: float
    high_x: float
    high_y: float

    @property
    def intervals(self) -> tuple[tuple[float, float], tuple[float, float]]:
        return (self.low_x, self.high_x), (self.low_y, self.high_y)

    @property
    def extent(self) -> float:
        """The longer side."""
        return max(self.high_x - self.low_x, self.high_y - self.low_y)

    def intersect(self, *others: Sequence[float]) -> "Rectangle":
        low_x, low_y, high_x, high_y = zip(self, *others, strict=True)
        return Rectangle(max(low_x), max(low_y), min(high_x), min(high_y))


class LightFrame(NamedTuple):
    """A rigid frame in which a light looks along -Z. It reaches `max_distance`, and blurs shadows by `radius`."""

    world_from_light: NDArray
    light_from_world: NDArray
    is_perspective: bool
    max_distance: float
    radius: float


class ShadowRegions(NamedTuple):
    """The rectangles in which a shadow can be cast. None means that there is no shadow."""

    total: Rectangle | None
    """On any receiver. It does not depend on the camera."""
    visible: list[Rectangle | None]
    """On the receivers in view, within each requested rectangle."""
    caster_front: float
    """The maximum light-space z of the casters."""
    shadow_distance: float
    """For a directional light, a lower bound on the distance from the camera to a visible shadow."""


class ShadowBounds(NamedTuple):
    """The casters and receivers of a pass. `frustum_corners` bound the receivers in view, in world space.

    They are the near and the far point of each of the frustum's four edges.
    """

    scene: _ShadowScene
    frustum_corners: NDArray

    @classmethod
    def from_pass(cls, render_pass: RenderPass) -> "ShadowBounds | None":
        """Measure `render_pass`. Return None if no receiver is in view."""
        snapshot, view = render_pass.snapshot, render_pass.view
        (x, y, _, w), (width, height) = view.projection.clip_from_view, view.projection.size
        frustum_planes = np.array([w * width / 2 + x, w * width / 2 - x, w * height / 2 + y, w * height / 2 - y])
        batch_flags, batch_serials = get_shadow_roles(snapshot)
        near, far = _compute_depth_limits(view.projection)
        scene = _ShadowScene(
            items=snapshot.items,
            item_count=len(snapshot.items),
            world_states=snapshot.world_states,
            world_words=get_address(snapshot.world_states),
            boxes=snapshot.local_boxes,
            batch_flags=batch_flags,
            batch_serials=batch_serials,
            scope=render_pass.scope,
            frustum_planes=(frustum_planes @ view.view_from_world).ravel().tolist(),
            depth_plane=(-view.view_from_world[2]).tolist(),
            near=near,
            far=far,
            eye=view.world_from_view[:3, 3].tolist(),
            min_depth=math.inf,
            max_depth=-math.inf,
            receiver_distance=math.inf,
            caster_hash=_HASH_MULTIPLIER,
        )
        _measure_scene(scene)
        if scene.min_depth > scene.max_depth:
            return None
        largest_batch = snapshot.batches[snapshot.items["batch_index"][scene.largest_index]]
        scene.set(ground_index=scene.largest_index if _is_planar_or_box(largest_batch) else -1)
        depths = scene.min_depth, scene.max_depth
        pixels = np.array([(x, y, depth) for x in (0, width) for y in (0, height) for depth in depths])
        return cls(scene, transforms.transform_points(view.world_from_view, view.projection.unproject(pixels)))

    def measure_regions(self, frame: LightFrame, limit: Rectangle, clips: Sequence[Rectangle]) -> ShadowRegions:
        """Return the regions within `limit`, with a visible one for each of `clips`."""
        light = _LightSpace(
            light_from_world=frame.light_from_world.ravel().tolist(),
            is_perspective=frame.is_perspective,
            max_distance=frame.max_distance,
            radius=frame.radius,
            caster_front=-math.inf,
            shadow_distance=math.inf,
        )
        regions = np.empty(1 + len(clips), _Region.dtype)
        regions["clip"] = [limit, *map(limit.intersect, clips)]
        regions["receiver_flag"] = [RECEIVES] + [_RECEIVES_IN_VIEW] * len(clips)
        regions["bounds"]["low"], regions["bounds"]["high"] = math.inf, -math.inf
        _measure_regions(self.scene, light, regions, len(regions))
        lows, highs = regions["bounds"]["low"].max(axis=1).tolist(), regions["bounds"]["high"].min(axis=1).tolist()
        total, *visible = (
            Rectangle(*low, *high) if 0 < high[0] - low[0] < math.inf and 0 < high[1] - low[1] < math.inf else None
            for low, high in zip(lows, highs, strict=True)
        )
        return ShadowRegions(
            total, visible, light.caster_front, max(light.shadow_distance, self.scene.receiver_distance)
        )


def _compute_depth_limits(projection: CameraProjection) -> tuple[float, float]:
    """Return the view depths of the near and far planes, or wider limits if `projection` has oblique ones."""
    near, far, is_perspective = projection.near_depth, projection.far_depth, projection.is_perspective
    if projection.clip_from_view[2:].tolist() == [[0, 0, 0, 1], [0, 0, -1, 0]]:
        return 1 / near, 1 / far if far > 0 else math.inf
    if projection.clip_from_view[2:].tolist() == [[0, 0, 1, 0], [0, 0, 0, 1]]:
        return -near, -far
    return 0 if is_perspective else -math.inf, math.inf


def _is_planar_or_box(batch: DrawBatch | None) -> bool:
    """Return whether `batch` is one planar mesh or one closed box, neither of which shadows itself."""
    if batch is None or batch.instance_transforms is not None or batch.pipeline_state.features.displaced:
        return False
    positions, indices = batch.vertices.arrays["position"], batch.vertices.indices

    def is_planar() -> bool:
        points = positions.astype(float) - positions[:1]
        eigenvalues = np.linalg.eigvalsh(points.T @ points)
        return bool(eigenvalues[0] <= 1e-12 * eigenvalues[2])

    if indices.shape == (12, 3) and batch.pipeline_state.raster_state.cull == Cull.BACK:
        on_box_face = [
            (positions[indices] == end).all(axis=1).any(axis=1) for end in (positions.min(0), positions.max(0))
        ]
        if np.logical_or(*on_box_face).all():
            return True
    return get_or_build(batch.key.geometry, _IS_PLANAR, (positions,), is_planar)
