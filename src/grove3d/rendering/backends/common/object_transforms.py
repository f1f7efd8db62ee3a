"""Per-instance object records: camera-relative matrices, tint and light set."""

from grove3d.jit import Ptr, f32, f64, inline
from grove3d.jit.simd import Doubles, floats, lane_index, load, permute, store, where
from grove3d.rendering.backends.common.records import BatchRecord, ObjectRecord, ViewRecord
from grove3d.rendering.drawlist.records import DrawItem
from grove3d.scene.table.records import WorldState, multiply_matrices


@inline
def _translate_matrix(matrix: Doubles, translation: Ptr[f64]) -> Doubles:
    """Return `matrix` post-multiplied by `translation`."""
    row = lane_index() & 12
    shift = (
        permute(matrix, row) * translation[0]
        + permute(matrix, row + 1) * translation[1]
        + permute(matrix, row + 2) * translation[2]
    )
    return where(lane_index() & 3 == 3, matrix + shift, matrix)


@inline
def compute_object_matrices(
    obj: ObjectRecord, view: ViewRecord, view_from_node: Doubles, batch: BatchRecord, instance_index: int
) -> None:
    """Set the matrices of `obj`. They are composed in float64, and rounded only once they are camera-relative."""
    matrix, values, origin = view_from_node, batch.transforms + instance_index * batch.transform_size, batch.mesh.origin
    if batch.transform_size:
        matrix = (
            multiply_matrices(matrix, load(values, 0))
            if batch.transform_size == 16
            else _translate_matrix(matrix, values)
        )
    if origin[0] != 0 or origin[1] != 0 or origin[2] != 0:
        matrix = _translate_matrix(matrix, origin)
    clip_from_object = multiply_matrices(load(view.clip_from_view, 0), matrix)
    store(obj.view_from_object, 0, floats(matrix))
    store(obj.clip_from_object, 0, floats(clip_from_object))
    store(obj.clip_from_object_f64, 0, clip_from_object)


@inline
def is_mirrored(m: Ptr[f32]) -> bool:
    """Return whether the upper 3x3 part of the row-major 4x4 matrix `m` has a negative determinant."""
    # `+ 0.0` promotes to float64, so that the product of three very large or small factors stays in range.
    x, y, z = m[0] + 0.0, m[1] + 0.0, m[2] + 0.0
    return x * (m[5] * m[10] - m[6] * m[9]) + y * (m[6] * m[8] - m[4] * m[10]) + z * (m[4] * m[9] - m[5] * m[8]) < 0


@inline
def fill_object_inputs(obj: ObjectRecord, item: DrawItem, world_state: WorldState, instance_index: int) -> None:
    """Set the light set, indices and tint of `obj`. The tint is the instance colour times the node's alpha."""
    batch = obj.batch
    obj.light_set, obj.batch_index, obj.instance_index = item.light_set_index, item.batch_index, instance_index
    for component in range(4):
        obj.tint[component] = (
            batch.colors[batch.color_size * instance_index + component] if component < batch.color_size else 1.0
        )
    obj.tint[3] *= world_state.alpha
