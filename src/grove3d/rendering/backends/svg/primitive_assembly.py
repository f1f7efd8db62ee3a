"""Primitive assembly: transforms, culls and flat-shades a draw list into view-space points, segments and triangles."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from grove3d.appearance.appearance import Cull, Winding
from grove3d.core import limits
from grove3d.core.attribute_types import NDArray
from grove3d.rendering.backends.svg.clipping import clip_to_planes
from grove3d.rendering.backends.svg.face_shading import FaceSamples, FaceShader
from grove3d.rendering.backends.svg.sprites import SvgSprite, build_sprite
from grove3d.rendering.drawlist.batch import DrawBatch
from grove3d.rendering.materials.pipeline_state import PipelineState, RasterState
from grove3d.rendering.render_passes import RenderPass
from grove3d.shading.features import ShaderFeatures
from grove3d.spatial.projection import CameraProjection


class ShadedPrimitives(NamedTuple):
    """(N, 1 to 3, channels) `vertices`, with an RGBA colour and a draw item index for each primitive."""

    vertices: NDArray
    colors: NDArray
    item_indices: NDArray

    def select_rows(self, rows: NDArray, vertices: NDArray | None = None) -> "ShadedPrimitives":
        """Return the primitives at `rows`, with `vertices` replacing their own if given."""
        return ShadedPrimitives(
            self.vertices[rows] if vertices is None else vertices, self.colors[rows], self.item_indices[rows]
        )


def concatenate_primitives(parts: Sequence[ShadedPrimitives], vertices_per_primitive: int) -> ShadedPrimitives:
    empty = ShadedPrimitives(np.zeros((0, vertices_per_primitive, 3)), np.zeros((0, 4)), np.zeros(0, int))
    return ShadedPrimitives(*map(np.concatenate, zip(empty, *parts, strict=True)))


def _compute_frustum_planes(projection: CameraProjection) -> NDArray:
    """Return the view-space frustum planes. Signed distances are positive inside."""
    (x, y, z, w), (width, height) = projection.clip_from_view, projection.size
    planes = [
        w * half_extent + signed_row
        for half_extent, row in ((width / 2, x), (height / 2, y))
        for signed_row in (row, -row)
    ]
    depth_limits = (projection.near_depth, -1), (projection.far_depth, 1)
    return np.array(planes + [sign * (z - w * limit) for limit, sign in depth_limits if np.isfinite(limit)])


def project_to_screen(primitives: ShadedPrimitives, render_pass: RenderPass) -> ShadedPrimitives:
    """Clip to the frustum and user clip planes, and project to (x, y, reversed depth) in pixels from the top left."""
    snapshot, projection = render_pass.snapshot, render_pass.view.projection
    light_set_indices, parts = snapshot.items["light_set_index"][primitives.item_indices], []
    for light_set_index in np.unique(light_set_indices):
        first_plane, plane_count = snapshot.lighting.light_sets[["first_plane", "plane_count"]][light_set_index]
        subset = primitives.select_rows(light_set_indices == light_set_index)
        model_planes = -render_pass.clip_planes[first_plane : first_plane + plane_count]
        vertices, rows = clip_to_planes(subset.vertices, np.vstack([_compute_frustum_planes(projection), model_planes]))
        parts.append(subset.select_rows(rows, vertices))
    unclipped = concatenate_primitives(parts, primitives.vertices.shape[1])
    clip_positions = unclipped.vertices @ projection.clip_from_view[:, :3].T + projection.clip_from_view[:, 3]
    is_in_front = (clip_positions[..., 3] > 0).all(axis=1)
    return unclipped.select_rows(
        is_in_front,
        clip_positions[is_in_front, :, :3] / clip_positions[is_in_front, :, 3:] + (*np.divide(projection.size, 2), 0),
    )


def assemble_primitives(
    render_pass: RenderPass, shader: FaceShader
) -> tuple[dict[int, ShadedPrimitives], dict[int, SvgSprite]]:
    """Return the unculled primitives, keyed by vertices per primitive, and the sprites, keyed by item index.

    Outlines and sprites are returned as triangles.
    """
    snapshot, sprites = render_pass.snapshot, {}
    parts_by_vertex_count: dict[int, list[ShadedPrimitives]] = {1: [], 2: [], 3: []}
    world_states = snapshot.world_states[snapshot.items["row"]]
    visible_items = np.flatnonzero((world_states["visible"] != 0) & (world_states["scope"] & render_pass.scope != 0))
    items_by_state: dict[tuple[ShaderFeatures, RasterState, int], dict[DrawBatch, list[int]]] = defaultdict(
        lambda: defaultdict(list)
    )
    primitive_count = 0
    for item_index, (batch_index, light_set_index) in zip(
        visible_items.tolist(), snapshot.items[["batch_index", "light_set_index"]][visible_items].tolist(), strict=True
    ):
        batch = snapshot.batches[batch_index]
        assert batch is not None
        if not batch.pipeline_state.raster_state.write_mask[0]:
            continue
        if batch.key.sprite_quad is None:
            state_key = batch.pipeline_state.features, batch.pipeline_state.raster_state, light_set_index
            items_by_state[state_key][batch].append(item_index)
            primitive_count += len(_get_primitive_indices(batch)) * (
                1 if batch.instance_transforms is None else len(batch.instance_transforms)
            )
        elif sprite := build_sprite(item_index, batch, render_pass, shader):
            sprites[item_index] = sprite
            parts_by_vertex_count[3].append(
                ShadedPrimitives(sprite.triangles, np.zeros((2, 4)), np.full(2, item_index))
            )
    limits.check("the count of primitives in a vector drawing", primitive_count, limits.VECTOR_PRIMITIVES)

    for (_, _, light_set_index), batches in items_by_state.items():
        parts = [
            _transform_batch(batch, np.array(item_indices), render_pass, shader)
            for batch, item_indices in batches.items()
        ]
        vertices, item_indices, samples = _cull_primitives(
            [batch.pipeline_state for batch in batches], parts, render_pass.view.projection
        )
        if len(item_indices):
            shaded = ShadedPrimitives(vertices, shader.compute_colors(light_set_index, samples), item_indices)
            parts_by_vertex_count[vertices.shape[1]].append(shaded.select_rows(shaded.colors[:, 3] > 0))
    return {
        vertex_count: concatenate_primitives(parts, vertex_count)
        for vertex_count, parts in parts_by_vertex_count.items()
    }, sprites


def _get_primitive_indices(batch: DrawBatch) -> NDArray:
    indices = batch.vertices.indices
    return indices[::3, :3] if batch.pipeline_state.raster_state.outline else indices


class _ViewSpaceBatch(NamedTuple):
    """The view-space primitives of all instances of a batch, with one row for each primitive."""

    vertices: NDArray
    item_indices: NDArray
    view_from_object: NDArray
    is_mirrored: NDArray
    tints: NDArray
    attributes: dict[str, NDArray]


def _transform_batch(
    batch: DrawBatch, item_indices: NDArray, render_pass: RenderPass, shader: FaceShader
) -> _ViewSpaceBatch:
    world_states = render_pass.snapshot.world_states[render_pass.snapshot.items["row"][item_indices]]
    instances = batch.key.instances
    instance_matrices = np.eye(4)[None] if instances is None else instances.matrices()
    view_from_node = render_pass.view.view_from_world @ world_states["world"].reshape(-1, 1, 4, 4)
    matrices = (view_from_node @ instance_matrices).reshape(-1, 4, 4)
    matrices[:, :, 3] = matrices @ (*batch.vertices.origin, 1)
    tints = np.ones((len(item_indices), len(instance_matrices), 4))
    if batch.instance_colors is not None:
        tints[..., : batch.instance_colors.shape[1]] = batch.instance_colors
    tints[..., 3] *= world_states["alpha"][:, None]

    indices = _get_primitive_indices(batch)
    positions = shader.compute_positions(batch) @ matrices[:, :3, :3].swapaxes(1, 2) + matrices[:, None, :3, 3]
    per_instance = (
        item_indices.repeat(len(instance_matrices)),
        matrices,
        np.linalg.det(matrices) < 0,
        tints.reshape(-1, 4),
    )
    item_indices, matrices, is_mirrored, tints = (values.repeat(len(indices), axis=0) for values in per_instance)
    attributes = {
        name: np.tile(array[indices], (len(positions), 1, 1)) for name, array in batch.vertices.arrays.items()
    }
    return _ViewSpaceBatch(
        positions[:, indices].reshape(-1, indices.shape[1], 3), item_indices, matrices, is_mirrored, tints, attributes
    )


def _cull_primitives(
    pipeline_states: list[PipelineState], parts: list[_ViewSpaceBatch], projection: CameraProjection
) -> tuple[NDArray, NDArray, FaceSamples]:
    """Apply face and frustum culling. Return the remaining primitives' vertices, item indices and shading inputs."""
    vertices, item_indices, matrices, is_mirrored, tints = map(np.concatenate, list(zip(*parts, strict=True))[:-1])
    state, (primitive_count, vertices_per_primitive, _) = pipeline_states[0].raster_state, vertices.shape
    normals = np.zeros((primitive_count, 3))
    is_front_facing = np.ones(primitive_count, bool)
    areas = np.zeros(primitive_count)
    passes_culling = np.ones(primitive_count, bool)
    if vertices_per_primitive == 3:
        xyw = projection.clip_from_view[[0, 1, 3]]
        clip_positions = vertices @ xyw[:, :3].T + xyw[:, 3]
        first, second, third = clip_positions.swapaxes(0, 1)
        determinant = (first * np.cross(second - first, third - first)).sum(axis=1)
        is_front_facing = (
            (determinant < 0) ^ (state.winding == Winding.CW) ^ (is_mirrored & (not state.mirror_flips_faces))
        )
        passes_culling = passes_culling if state.cull == Cull.NONE else is_front_facing == (state.cull == Cull.BACK)
        normals = compute_unit_normals(vertices) * np.where(determinant < 0, 1, -1)[:, None]
        areas = abs(determinant) / abs(clip_positions[..., 2].prod(axis=1)).clip(1e-100) / 2

    rows = np.flatnonzero(passes_culling & np.isfinite(vertices).all(axis=(1, 2)))
    barycentrics = np.broadcast_to(
        np.eye(vertices_per_primitive), (len(rows), vertices_per_primitive, vertices_per_primitive)
    )
    clipped_vertices, source_rows = clip_to_planes(
        np.concatenate([vertices[rows], barycentrics], axis=2), _compute_frustum_planes(projection)
    )
    in_view, starts = np.unique(source_rows, return_index=True)
    rows, centroids = rows[in_view], np.add.reduceat(clipped_vertices[..., 3:].sum(axis=1), starts)
    attributes = {name: np.concatenate([part.attributes[name] for part in parts])[rows] for name in parts[0].attributes}
    centroids /= centroids.sum(axis=1, keepdims=True)
    state_indices = np.arange(len(parts)).repeat([len(part.item_indices) for part in parts])[rows]
    samples = FaceSamples(
        pipeline_states,
        state_indices,
        attributes,
        centroids,
        matrices[rows],
        tints[rows],
        normals[rows],
        is_front_facing[rows],
        areas[rows],
    )
    return vertices[rows], item_indices[rows], samples


def compute_unit_normals(triangles: NDArray) -> NDArray:
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    unit_vectors: NDArray = normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-300)
    return unit_vectors
