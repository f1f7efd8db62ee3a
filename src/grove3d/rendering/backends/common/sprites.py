"""Screen-aligned quads for sprites and rasters: the matrix that maps a unit square to their screen rectangle."""

from grove3d.jit import kernel
from grove3d.jit.simd import absolute, doubles, floats, floor, load, store
from grove3d.rendering.backends.common.records import CullingState, ObjectRecord
from grove3d.spatial.sprite_size import compute_sprite_side


@kernel
def transform_sprite(culling: CullingState, obj: ObjectRecord) -> None:
    """Replace the matrices that `compute_object_matrices` gave `obj` with those of its sprite quad."""
    viewport, sprite, matrix = culling.viewport, obj.batch.sprite, obj.clip_from_object_f64
    origin = matrix + 3  # the last column
    x, y, z, w = origin[0] / origin[12], origin[4] / origin[12], origin[8], origin[12]
    width, height = sprite.size[0], sprite.size[1]
    if sprite.scaled:
        view_from_object, clip_from_view = obj.view_from_object, obj.view.clip_from_view
        width = compute_sprite_side(
            view_from_object, clip_from_view, origin, viewport.half_width, viewport.half_height, 0
        )
        height = compute_sprite_side(
            view_from_object, clip_from_view, origin, viewport.half_width, viewport.half_height, 1
        )
    left, top = x - width * 0.5 * sprite.centered, y - height * 0.5 * sprite.centered
    if not sprite.scaled:  # snap to whole pixels, so that texels map one-to-one to pixels
        left = floor(left + viewport.half_width + 0.499) - viewport.half_width + sprite.offset[0]
        top = floor(top + viewport.half_height + 0.499) - viewport.half_height + sprite.offset[1]
    is_clipped = sprite.clip_position and (absolute(x) > viewport.half_width or absolute(y) > viewport.half_height)

    store(matrix, 0, doubles(0.0))
    matrix[15] = -1.0
    if w > 0 and not is_clipped:
        matrix[0], matrix[3] = (sprite.edges[2] - sprite.edges[0]) * width, left + sprite.edges[0] * width
        matrix[5], matrix[7] = (sprite.edges[3] - sprite.edges[1]) * height, top + sprite.edges[1] * height
        matrix[11], matrix[15] = z / w, 1.0
    store(obj.clip_from_object, 0, floats(load(matrix, 0)))
    for row in range(3):  # fog and clip planes evaluate every pixel at the sprite's origin
        obj.view_from_object[4 * row] = obj.view_from_object[4 * row + 1] = 0.0
