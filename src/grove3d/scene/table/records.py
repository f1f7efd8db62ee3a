"""Records of the flattened scene graph, and kernels that propagate transforms and flags from parents to children."""

from typing import Annotated

from grove3d.jit import Ptr, Record, f32, f64, i32, i64, inline, kernel
from grove3d.jit.simd import Doubles, doubles, is_not_null, lane_index, load, minimum, permute, store


class SceneRow(Record):
    """A node's local state, for one path from the root. Its row follows those of its parent and earlier siblings."""

    parent: i32
    alive: i32
    visible: i32
    scope: i32
    alpha: f32
    ordered: i32
    """Whether the node is an OrderedGroup."""
    decal_index: i32
    """The node's index among the children of a DecalGroup."""
    pickable: i32
    collidable: i32
    selected: i32
    """Whether the parent selects this child. Without a view, a DistanceLOD selects its first child."""
    view_rule: i32
    """VIEW_INDEPENDENT, or the type of view dependence. The row's ViewRule has the parameters."""
    trs: Annotated[Ptr[f64], 10]
    """Translation (3), orientation quaternion (4) and scale (3)."""
    matrix: Annotated[Ptr[f64], 16]


class WorldState(Record):
    """A row's state after inheritance from all its ancestors."""

    world: Annotated[Ptr[f64], 16]
    """The row-major local-to-world matrix."""
    alive: i32
    visible: i32
    scope: i32
    alpha: f32
    ordered_row: i32
    """The nearest row, at or above this one, that is a child of an OrderedGroup, or 0."""
    decal_layer: i32
    """The row's decal layer, or 0."""
    active: i32
    """Alive and not deselected by a Switch, DistanceLOD or ViewSpecificGroup.

    Visible, pickable and collidable imply it.
    """
    pickable: i32
    collidable: i32
    view_dependent: i32
    """Whether the row or an ancestor depends on the view."""
    linked: i32
    last_child: i32
    previous_sibling: i32
    """With `last_child`, the parent's list of `linked` children. It ends with 0, and may contain removed rows."""


class PreorderRank(Record):
    """A row's index in a pre-order traversal of live rows. Its subtree has the ranks [rank, rank + subtree_size)."""

    rank: i32
    subtree_size: i32
    next_rank: i32


MAX_DECAL_LAYERS = 16
"""Each layer is biased in front of the previous one. Further decals share the last layer, which writes no depth."""
VIEW_INDEPENDENT, AXIS_BILLBOARD, POINT_BILLBOARD, DISTANCE_LOD, VIEW_SPECIFIC = range(5)


@inline
def multiply_matrices(a: Doubles, b: Doubles) -> Doubles:
    """Return `a @ b` for 4x4 matrices that are each stored row-major in 16 lanes."""
    row, column = lane_index() & 12, lane_index() & 3
    partial_sum = permute(a, row) * permute(b, column) + permute(a, row + 1) * permute(b, column + 4)
    return partial_sum + permute(a, row + 2) * permute(b, column + 8) + permute(a, row + 3) * permute(b, column + 12)


@inline
def _compose_trs(trs: Ptr[f64], matrix: Ptr[f64]) -> None:
    """Write the row-major matrix `T R S` for `trs` to `matrix`."""
    x, y, z, w = trs[3], trs[4], trs[5], trs[6]
    sx, sy, sz = trs[7], trs[8], trs[9]
    store(matrix, 0, doubles(0.0))
    matrix[0], matrix[1], matrix[2] = (1 - 2 * (y * y + z * z)) * sx, 2 * (x * y - z * w) * sy, 2 * (x * z + y * w) * sz
    matrix[4], matrix[5], matrix[6] = 2 * (x * y + z * w) * sx, (1 - 2 * (x * x + z * z)) * sy, 2 * (y * z - x * w) * sz
    matrix[8] = 2 * (x * z - y * w) * sx
    matrix[9] = 2 * (y * z + x * w) * sy
    matrix[10] = (1 - 2 * (x * x + y * y)) * sz
    matrix[3], matrix[7], matrix[11], matrix[15] = trs[0], trs[1], trs[2], 1.0


@inline
def inherit_state(row: SceneRow, parent_state: WorldState, state: WorldState, selected: int) -> None:
    """Compute the world matrix and flags of `state` from `row` and `parent_state`."""
    _compose_trs(row.trs, state.world)
    store(
        state.world,
        0,
        multiply_matrices(load(parent_state.world, 0), multiply_matrices(load(state.world, 0), load(row.matrix, 0))),
    )
    state.active = parent_state.active & row.alive & selected
    state.visible = parent_state.visible & row.visible & state.active
    state.pickable = parent_state.pickable & row.pickable & state.active
    state.collidable = parent_state.collidable & row.collidable & state.active
    state.scope, state.alpha = row.scope, parent_state.alpha * row.alpha


@kernel
def propagate_world_states(
    rows: Ptr[SceneRow], world_states: Ptr[WorldState], row_indices: Ptr[i64], row_count: int
) -> None:
    """Fill `world_states` for `row_count` rows: the ascending `row_indices`, or rows 1 onwards if that is None.

    Row 0 is the root's virtual parent, and is set by the caller.
    """
    for step in range(row_count):
        index = row_indices[step] if is_not_null(row_indices) else step + 1
        row, state = rows[index], world_states[index]
        parent_state = world_states[row.parent]
        inherit_state(row, parent_state, state, row.selected)
        state.alive = row.alive
        state.view_dependent = parent_state.view_dependent | (row.view_rule != VIEW_INDEPENDENT)
        state.ordered_row = index if rows[row.parent].ordered else parent_state.ordered_row
        state.decal_layer = minimum(parent_state.decal_layer + row.decal_index, MAX_DECAL_LAYERS)
        if not state.linked:
            state.linked, state.previous_sibling, parent_state.last_child = 1, parent_state.last_child, index


@kernel
def compute_preorder_ranks(rows: Ptr[SceneRow], ranks: Ptr[PreorderRank], row_count: int) -> None:
    """Fill `ranks`: accumulate subtree sizes bottom-up, then assign pre-order ranks top-down."""
    for index in range(row_count):
        ranks[index].subtree_size = ranks[index].next_rank = 1
    for reverse_index in range(1, row_count):
        ranks[row_count - reverse_index].subtree_size *= rows[row_count - reverse_index].alive
        ranks[rows[row_count - reverse_index].parent].subtree_size += ranks[row_count - reverse_index].subtree_size
    for index in range(1, row_count):
        rank, parent_rank = ranks[index], ranks[rows[index].parent]
        rank.rank, rank.next_rank = parent_rank.next_rank, parent_rank.next_rank + 1
        parent_rank.next_rank += rank.subtree_size
