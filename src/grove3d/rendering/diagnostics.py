"""Diagnostics for `Frame.explain`: repeats the visibility, clipping and culling tests in NumPy to explain a blank
frame.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from grove3d.appearance.appearance import Cull, PolygonMode, Winding
from grove3d.core.attribute_types import NDArray
from grove3d.rendering.drawlist.batch import DrawBatch
from grove3d.rendering.drawlist.draw_list import DrawListOptions
from grove3d.rendering.render_passes import CameraView, RenderPass, build_scene_pass
from grove3d.rendering.renderer import Renderer
from grove3d.scene.camera import Camera
from grove3d.scene.lights import Light
from grove3d.scene.node import Node
from grove3d.scene.sprite import ScreenImage
from grove3d.scene.statistics import census

_MAX_INSTANCES = 1000
"""Above this count, only evenly spaced instances are tested."""


@np.errstate(all="ignore")
def diagnose_frame(
    root: Node,
    camera: Camera,
    size: tuple[int, int],
    lights: Sequence[Light],
    polygon_mode: PolygonMode | None = None,
    scene_lights: bool = True,
) -> str:
    """Render `root` again, and return a description of why the frame is empty or black, or else its coverage.

    `polygon_mode` and `scene_lights` are the Renderer attributes that the frame was rendered with.
    """
    view = CameraView.from_camera(camera, size)
    render_pass = build_scene_pass(root, view, lights, DrawListOptions(polygon_mode=polygon_mode), scene_lights)
    renderer = Renderer(*size, polygon_mode=polygon_mode, scene_lights=scene_lights)
    frame = renderer.render(root, camera, lights=lights, background=(0, 0, 0, 0))
    covered = frame.color[..., 3] > 0
    if not covered.any():
        return _diagnose_hidden(root, render_pass) or _diagnose_culling(render_pass)
    if not frame.color[covered][:, :3].any():
        return _diagnose_black(render_pass) + " The renderer's scene_lights is off." * (not scene_lights)
    return f"The scene covers {covered.sum():,} of the frame's {covered.size:,} pixels."


def _diagnose_hidden(root: Node, render_pass: RenderPass) -> str | None:
    """Return why no item passes the visibility and scope tests, or None if one does."""
    if not any(census(root)[1:]) and not any(isinstance(node, ScreenImage) for node in root.walk()):
        return "The scene is empty: it has no triangles, lines, points or sprites."
    world_states = render_pass.snapshot.world_states[render_pass.snapshot.items["row"]]
    if not world_states["visible"].any():
        return "Everything is hidden: by visible=False, by a Switch, or by an appearance of None."
    if not (world_states["scope"][world_states["visible"] != 0] & render_pass.scope).any():
        return "No shape's scope shares a bit with the camera's."
    return None


def _iter_visible_batches(render_pass: RenderPass) -> Iterator[tuple[DrawBatch, NDArray]]:
    """Yield each visible item's batch, with (N, 4, 4) model-view matrices for its instances."""
    for row, batch_index in render_pass.snapshot.items[["row", "batch_index"]].tolist():
        world_state, batch = render_pass.snapshot.world_states[row], render_pass.snapshot.batches[batch_index]
        if batch and world_state["visible"] and world_state["scope"] & render_pass.scope:
            instances = batch.key.instances
            instance_matrices = (
                np.eye(4)[None] if instances is None else instances.matrices()[:: len(instances) // _MAX_INSTANCES + 1]
            )
            yield batch, render_pass.view.view_from_world @ world_state["world"].reshape(4, 4) @ instance_matrices


def _diagnose_culling(render_pass: RenderPass) -> str:
    """Return a summary that counts each primitive under the first test that rejects it."""
    projection = render_pass.view.projection
    counts_by_cause = {
        "behind the camera": 0,
        "clipped by the near plane": 0,
        "clipped by the far plane": 0,
        "outside the field of view": 0,
        "culled, since they face the wrong way (try cull='none')": 0,
        "in view, but too small to cover a sample, transparent, or discarded by a test": 0,
    }
    for batch, matrices in _iter_visible_batches(render_pass):
        positions = (
            np.zeros((1, 3))
            if batch.key.sprite_quad
            else batch.vertices.arrays["position"] + np.array(batch.vertices.origin)
        )
        indices = np.zeros((1, 1), int) if batch.key.sprite_quad else batch.vertices.indices[:, :3]
        for matrix in matrices:
            view_positions = np.column_stack([positions, np.ones(len(positions))]) @ matrix.T
            clip_positions = (view_positions @ projection.clip_from_view.T)[indices]
            x, y, depth, w = np.moveaxis(clip_positions, -1, 0)
            outside_masks = [
                (sign * axis > w * side / 2).all(axis=1)
                for axis, side in zip((x, y), projection.size, strict=True)
                for sign in (1, -1)
            ]
            with np.errstate(invalid="ignore"):
                tests = [
                    (view_positions[indices, 2] >= 0).all(axis=1),
                    (depth > projection.near_depth * w).all(axis=1) | (projection.near_depth == projection.far_depth),
                    (depth < projection.far_depth * w).all(axis=1),
                    np.any(outside_masks, axis=0),
                    _compute_face_cull_mask(batch, matrix, clip_positions),
                    np.ones(len(indices), bool),
                ]
            for cause, count in zip(
                counts_by_cause, np.bincount(np.argmax(tests, axis=0), minlength=len(counts_by_cause)), strict=True
            ):
                counts_by_cause[cause] += int(count)
    clipped = any(batch.pipeline_state.features.clipped for batch, _ in _iter_visible_batches(render_pass))
    descriptions = [
        f"{count:,} {cause}" for cause, count in sorted(counts_by_cause.items(), key=lambda pair: -pair[1]) if count
    ]
    return (
        f"Nothing is visible. Of {sum(counts_by_cause.values()):,} primitives: {'; '.join(descriptions)}."
        + " A ModelClip applies." * clipped
    )


def _compute_face_cull_mask(batch: DrawBatch, matrix: NDArray, clip_positions: NDArray) -> NDArray:
    raster_state = batch.pipeline_state.raster_state
    if clip_positions.shape[1] < 3 or raster_state.cull == Cull.NONE:
        return np.zeros(len(clip_positions), bool)
    flipped = (raster_state.winding == Winding.CW) != (
        not raster_state.mirror_flips_faces and np.linalg.det(matrix) < 0
    )
    signed_area = np.linalg.det(clip_positions[..., [0, 1, 3]]) * (-1 if flipped else 1)
    culled: NDArray = signed_area > 0 if raster_state.cull == Cull.BACK else signed_area < 0
    return culled


def _diagnose_black(render_pass: RenderPass) -> str:
    fogged = any(batch.pipeline_state.features.fog for batch, _ in _iter_visible_batches(render_pass))
    return _diagnose_lighting(render_pass) + " Or else black fog hides it all." * fogged


def _diagnose_lighting(render_pass: RenderPass) -> str:
    if not any(batch.pipeline_state.features.lighting for batch, _ in _iter_visible_batches(render_pass)):
        return "Everything that is drawn has a black colour or texture."
    if not len(render_pass.lights):
        return "The shapes are black because they are unlit: they have a material, but the scene has no light."
    return "The shapes are black because they are unlit: no light hits the visible faces, or their colours are black."
