"""Readback: converts the device's attachments to the frame's colour, depth, position and AOV arrays."""

from collections import defaultdict
from typing import Any

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.jit import Ptr, f32, i32, kernel
from grove3d.jit.simd import LANES, floats, lane_index, load, store_masked, where
from grove3d.rendering.backends.common.clip_space import evaluate_matrix_row
from grove3d.rendering.backends.common.pixels import unpremultiply
from grove3d.rendering.backends.common.records import EMPTY_DEPTH, Viewport
from grove3d.rendering.backends.wgpu.native_encoder import CommandEncoder
from grove3d.rendering.backends.wgpu.render_targets import AOV_ATTACHMENT_COUNT, DepthEncoding
from grove3d.rendering.backends.wgpu.staging_buffer import StagingBuffer
from grove3d.rendering.outputs import DEPTH_CLEAR_VALUE, INTERPOLATED_OUTPUTS, OUTPUTS
from grove3d.rendering.render_job import RenderJob


class FrameReadback:
    """Reusable staging buffers, one for each attachment, that are read after the device has finished."""

    def __init__(self) -> None:
        self._staging_buffers: dict[object, StagingBuffer] = defaultdict(StagingBuffer)
        self._pending: list[object] = []

    def copy_attachment(self, encoder: CommandEncoder, name: object, attachment: Any, words_per_pixel: int = 1) -> None:
        """Record a copy of `attachment` to the staging buffer `name`."""
        self._staging_buffers[name].copy_from_texture(encoder, attachment, words_per_pixel)
        self._pending.append(name)

    def write_outputs(
        self, submission_index: int, job: RenderJob, viewport: Viewport, depth_encoding: DepthEncoding
    ) -> None:
        """Wait for `submission_index`, and fill `job.outputs`. Attachments arrive bottom row first."""
        attachments = {name: self._staging_buffers[name].map_words(submission_index) for name in self._pending}
        self._pending = []
        if (colors := attachments.get("color")) is not None:
            _copy_colors(viewport, colors, colors.shape[1], job.outputs["color"].view(np.int32))
        if (colors := attachments.get("linear_color")) is not None:
            image = job.outputs["linear_color"]
            image[:] = colors.view(np.float32)[::-1, : 4 * job.size[0]].reshape(image.shape)
        if (depths := attachments.get("depth")) is not None:
            refined = attachments.get("refined_depth", depths)
            _write_depth_outputs(job, viewport, depths.view(np.float32), refined.view(np.float32), depth_encoding)
        if 0 in attachments:
            width, height = job.size
            top_down_rows = (attachments[index][::-1, : 4 * width] for index in range(AOV_ATTACHMENT_COUNT))
            _write_aov_outputs(job, *(rows.reshape(height, width, 4) for rows in top_down_rows))
        for name in attachments:
            self._staging_buffers[name].unmap()


@kernel
def _copy_colors(viewport: Viewport, attachment: Ptr[i32], stride: int, image: Ptr[i32]) -> None:
    for row in range(viewport.height):
        source, target = attachment + (viewport.height - 1 - row) * stride, image + row * viewport.width
        for start in range(0, viewport.width, LANES):
            store_masked(
                target, start, unpremultiply(viewport, load(source, start)), lane_index() < viewport.width - start
            )


@kernel
def _unproject_depth(
    viewport: Viewport,
    depth_buffer: Ptr[f32],
    refined: Ptr[f32],
    stride: int,
    encoding: Ptr[f32],
    axis: int,
    image: Ptr[f32],
) -> None:
    """Write view-space x or y (`axis` 0 or 1), or the distance (`axis` 2), to `image`.

    `encoding` is the scale, origin and clear value of the DepthEncoding. `refined` overrides `depth_buffer` where > 0.
    """
    matrix, sign = viewport.view_from_clip, -1.0 if axis == 2 else 1.0
    for row in range(viewport.height):
        row_offset, y = (viewport.height - 1 - row) * stride, floats(row + 0.5 - viewport.center_y)
        for start in range(0, viewport.width, LANES):
            stored, refined_depth = load(depth_buffer, row_offset + start), load(refined, row_offset + start)
            x = floats(lane_index() + start) + (0.5 - viewport.center_x)
            depth = where(refined_depth > 0, refined_depth, stored) / encoding[0] + encoding[1]
            value = (
                evaluate_matrix_row(matrix + 4 * axis, x, y, depth)
                / evaluate_matrix_row(matrix + 12, x, y, depth)
                * sign
            )
            value = where((stored != encoding[2]) & (value > EMPTY_DEPTH), value, DEPTH_CLEAR_VALUE)
            store_masked(image + row * viewport.width, start, value, lane_index() < viewport.width - start)


def _write_depth_outputs(
    job: RenderJob, viewport: Viewport, depth_buffer: NDArray, refined: NDArray, depth_encoding: DepthEncoding
) -> None:
    encoding = np.array([depth_encoding.scale, depth_encoding.origin, depth_encoding.clear_value], np.float32)
    if "depth" in job.outputs:
        _unproject_depth(viewport, depth_buffer, refined, depth_buffer.shape[1], encoding, 2, job.outputs["depth"])
    if "position" in job.outputs:
        (width, height), world_from_view = job.size, job.passes[-1].view.world_from_view
        points = np.empty((3, height, width), np.float32)
        for axis, image in enumerate(points):
            _unproject_depth(viewport, depth_buffer, refined, depth_buffer.shape[1], encoding, axis, image)
        is_covered = depth_buffer[::-1, :width, None] != depth_encoding.clear_value
        positions = points.transpose(1, 2, 0) @ (world_from_view[:3, :3] * (1, 1, -1)).T + world_from_view[:3, 3]
        job.outputs["position"][:] = np.where(is_covered, positions, OUTPUTS["position"].clear_value)


def _write_aov_outputs(job: RenderJob, ids: NDArray, *packed_attachments: NDArray) -> None:
    """Unpack the attachments that a ShaderMode.AOV shader writes. They are zero where nothing is drawn."""
    items, instances, primitives, is_outline = np.moveaxis(ids, 2, 0)  # `items` holds the item index plus 1
    components = [plane for words in packed_attachments for plane in np.moveaxis(words.view(np.float32), 2, 0)]
    for name, image in job.outputs.items():
        clear_value = OUTPUTS[name].clear_value
        if OUTPUTS[name].is_per_item and job.object_ids:
            image[:] = np.insert(job.object_ids.by_item[name], 0, clear_value)[items]
        elif name == "instance_id":
            image[:] = np.where(items, instances, clear_value)
        elif name == "triangle_id":  # an outline has three primitives for each triangle
            image[:] = np.where(items, np.where(is_outline, primitives // 3, primitives), clear_value)
        elif name in INTERPOLATED_OUTPUTS:
            offset, count = INTERPOLATED_OUTPUTS[name]
            np.stack(components[offset : offset + count], axis=2, out=image.reshape(*items.shape, count))
            if clear_value:
                image[items == 0] = clear_value
    if (barycentrics := job.outputs.get("barycentrics")) is not None and is_outline.any():
        for edge in (1, 2):
            is_rotated = (is_outline != 0) & (primitives % 3 == edge)
            barycentrics[is_rotated] = np.roll(barycentrics[is_rotated], edge, axis=1)
