"""Per-view evaluation of scene table rows: billboard orientation, distance LOD and view-specific groups."""

import math
import weakref
from typing import Annotated

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.change_tracking import ObjectRef
from grove3d.core.copy_on_write import CopyOnWriteArray, ensure_capacity
from grove3d.jit import Ptr, Record, f64, get_address, i32, inline, kernel
from grove3d.jit.simd import absolute
from grove3d.scene.billboard import BillboardMode, Facing
from grove3d.scene.camera import Camera
from grove3d.scene.node import Node
from grove3d.scene.switch import DistanceLOD, ViewSpecificGroup
from grove3d.scene.table.records import (
    AXIS_BILLBOARD,
    DISTANCE_LOD,
    POINT_BILLBOARD,
    VIEW_INDEPENDENT,
    VIEW_SPECIFIC,
    SceneRow,
    WorldState,
    inherit_state,
)
from grove3d.spatial import transforms
from grove3d.spatial.vec3 import (
    Vec3,
    add_vec3,
    cross,
    dot,
    length,
    load_column,
    load_vec3,
    scale_vec3,
    store_column,
    subtract_vec3,
    transform_point,
    transform_vector,
    transform_vector_inverse,
)


class ViewRule(Record):
    """The parameters of a row's `view_rule`."""

    pivot: Annotated[Ptr[f64], 3]
    axis: Annotated[Ptr[f64], 3]
    constant_scale: f64
    distances: Ptr[f64]
    distance_count: i32
    children_to_skip: i32
    """While a DistanceLOD's children are evaluated: how many remain before the selected one."""
    camera_included: i32
    """Whether the camera is in the ViewSpecificGroup's `cameras`."""


class RuleCamera(Record):
    """The camera parameters that view rules depend on."""

    world_from_camera: Annotated[Ptr[f64], 16]
    parallel: i32
    frustum_height_plane: Annotated[Ptr[f64], 4]
    """A plane equation whose value at a world-space point is the height of the view frustum at that depth."""


def classify_view_rule(node: Node) -> int:
    if isinstance(node, Facing):
        return AXIS_BILLBOARD if Facing.mode.get_stored(node) == BillboardMode.AXIS else POINT_BILLBOARD
    return (
        DISTANCE_LOD
        if isinstance(node, DistanceLOD)
        else VIEW_SPECIFIC
        if isinstance(node, ViewSpecificGroup)
        else VIEW_INDEPENDENT
    )


class ViewRules:
    """A table's view rules, and the copy of its `world_states` that they are applied to.

    Nodes are referenced weakly.
    """

    def __init__(self) -> None:
        self.version = -1
        """The table version that `_view_states` was last synchronised with."""
        self._rules: NDArray = np.zeros(0, ViewRule.dtype)
        self._distances: dict[int, NDArray | None] = {}
        """Has a key for each live row with a rule, and keeps the LOD distance arrays alive."""
        self._cameras: dict[int, tuple[ObjectRef, ...]] = {}
        self._view_states = CopyOnWriteArray(WorldState.dtype)

    def __bool__(self) -> bool:
        return bool(self._distances)

    @suspend_read_checks()
    def read_node(self, node: Node, rows: list[int]) -> None:
        """Store the rule parameters of the view-dependent `node` for each of its `rows`."""
        self._rules, distances = ensure_capacity(self._rules, max(rows, default=0) + 1), None
        if isinstance(node, Facing):
            self._rules[rows] = node.pivot, node.axis, node.constant_scale or 0, 0, 0, 0, 0
        elif isinstance(node, DistanceLOD):
            distances = np.array(node.distances, float)
            self._rules[rows] = node.center, 0, 0, get_address(distances), len(distances), 0, 0
        elif isinstance(node, ViewSpecificGroup):
            self._cameras |= dict.fromkeys(rows, tuple(map(weakref.ref, node.cameras)))
        self._distances |= dict.fromkeys(rows, distances)

    def remove_rows(self, rows: list[int]) -> None:
        for row in filter(self._distances.__contains__, rows):
            del self._distances[row]
            self._cameras.pop(row, None)

    def sync_states(self, world_states: NDArray, changed_rows: NDArray | None, version: int) -> None:
        """Copy `changed_rows` of `world_states`, or all rows if that is None, into `_view_states`."""
        view_states, self.version = self._view_states.get_writable(len(world_states)), version
        if changed_rows is None:
            view_states.view(np.uint8)[:] = world_states.view(np.uint8)
        elif len(changed_rows):
            view_states[changed_rows] = world_states[changed_rows]

    def apply(self, rows: NDArray, camera: Camera, world_from_camera: NDArray) -> NDArray:
        """Return a snapshot of the world states with every rule evaluated for `camera`."""
        with suspend_read_checks():
            projection = camera.compute_projection((1, 1))
        _, y_row, _, w_row = projection.clip_from_view
        height_plane = (
            w_row @ transforms.invert_matrix(world_from_camera, "the camera's transform") / (abs(y_row[1]) or math.inf)
        )
        camera_record = RuleCamera(
            world_from_camera=world_from_camera.ravel().tolist(),
            parallel=not projection.is_perspective,
            frustum_height_plane=(height_plane * math.hypot(*world_from_camera[:3, 1])).tolist(),
        )
        for row, cameras in self._cameras.items():
            self._rules["camera_included"][row] = weakref.ref(camera) in cameras
        _apply_view_rules(rows, self._rules, camera_record, self._view_states.get_writable(len(rows)), len(rows))
        return self._view_states.get_snapshot()


@inline
def _select_lod_level(rule: ViewRule, world: Ptr[f64], camera_record: RuleCamera) -> int:
    distance = length(
        transform_vector_inverse(
            world,
            subtract_vec3(
                load_column(camera_record.world_from_camera, 3), transform_point(world, load_vec3(rule.pivot))
            ),
        )
    )
    level = 0
    for index in range(rule.distance_count):
        level += distance > rule.distances[index]
    return level


@inline
def _rotate_about_axis(axis: Vec3, cosine: float, sine: float, vector: Vec3) -> Vec3:
    """Rotate `vector` about the unit `axis` with Rodrigues' formula."""
    return add_vec3(
        add_vec3(scale_vec3(vector, cosine), scale_vec3(cross(axis, vector), sine)),
        scale_vec3(axis, dot(axis, vector) * (1 - cosine)),
    )


@inline
def _orient_billboard(rule_type: int, rule: ViewRule, world: Ptr[f64], camera_record: RuleCamera) -> None:
    """Rotate `world` about the pivot to face the camera.

    A view along the axis or a singular matrix gives no rotation.
    """
    pivot = transform_point(world, load_vec3(rule.pivot))
    to_camera = (
        load_column(camera_record.world_from_camera, 2)
        if camera_record.parallel
        else subtract_vec3(load_column(camera_record.world_from_camera, 3), pivot)
    )
    local_to_camera = transform_vector_inverse(world, to_camera)
    x, y, z = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
    if rule_type == AXIS_BILLBOARD:
        axis = load_vec3(rule.axis)
        cosine, sine = local_to_camera[2] - axis[2] * dot(axis, local_to_camera), dot(axis, cross(z, local_to_camera))
        norm = length((cosine, sine, 0.0))
        if norm > 1e-12 * length(local_to_camera):
            cosine, sine = cosine / norm, sine / norm
            x = _rotate_about_axis(axis, cosine, sine, x)
            y = _rotate_about_axis(axis, cosine, sine, y)
            z = _rotate_about_axis(axis, cosine, sine, z)
    else:
        right = cross(transform_vector_inverse(world, load_column(camera_record.world_from_camera, 1)), local_to_camera)
        if length(right) > 0:
            x, z = scale_vec3(right, 1 / length(right)), scale_vec3(local_to_camera, 1 / length(local_to_camera))
            y = cross(z, x)
    x, y, z = transform_vector(world, x), transform_vector(world, y), transform_vector(world, z)
    scale = 1.0
    if rule.constant_scale > 0 and length(y) > 0:
        height = dot(load_vec3(camera_record.frustum_height_plane), pivot) + camera_record.frustum_height_plane[3]
        scale = rule.constant_scale * absolute(height) / length(y)
    store_column(world, 0, scale_vec3(x, scale))
    store_column(world, 1, scale_vec3(y, scale))
    store_column(world, 2, scale_vec3(z, scale))
    store_column(world, 3, subtract_vec3(pivot, transform_vector(world, load_vec3(rule.pivot))))


@kernel
def _apply_view_rules(
    rows: Ptr[SceneRow], rules: Ptr[ViewRule], camera_record: RuleCamera, world_states: Ptr[WorldState], count: int
) -> None:
    """Recompute `world_states` for the view-dependent rows, parents first."""
    for index in range(1, count):
        row, state = rows[index], world_states[index]
        if state.view_dependent and state.alive:
            selected = row.selected
            if rows[row.parent].view_rule == DISTANCE_LOD:
                selected = 1 if rules[row.parent].children_to_skip == 0 else 0
                rules[row.parent].children_to_skip -= 1
            if row.view_rule == VIEW_SPECIFIC:
                selected &= rules[index].camera_included
            inherit_state(row, world_states[row.parent], state, selected)
            if row.view_rule == DISTANCE_LOD:
                rules[index].children_to_skip = _select_lod_level(rules[index], state.world, camera_record)
            elif row.view_rule != VIEW_INDEPENDENT and row.view_rule != VIEW_SPECIFIC:
                _orient_billboard(row.view_rule, rules[index], state.world, camera_record)
