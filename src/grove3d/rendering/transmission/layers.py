"""Depth peeling of transmissive surfaces, which are called glass here.

Glass is drawn like any opaque surface, and samples a backdrop: the scene behind it. The backdrop of the nearest layer
shows the second layer, which needs a backdrop of its own, so backdrops are rendered from the farthest layer forwards.
"""

import numpy as np

from grove3d.core import limits
from grove3d.core.attribute_types import NDArray
from grove3d.rendering.backends.interface import RenderBackend
from grove3d.rendering.outputs import DEPTH_CLEAR_VALUE, allocate_outputs
from grove3d.rendering.render_job import RenderJob
from grove3d.rendering.render_passes import DepthPeel, RenderPass
from grove3d.rendering.transmission.backdrop import Backdrop, build_backdrop
from grove3d.rendering.transmission.batch_filters import (
    BatchFilter,
    cull_exit_faces,
    exclude_glass,
    filter_pass,
    select_glass,
    summarize_batches,
)

_DEPTH_TOLERANCE = 2e-5
"""The relative difference in distance below which two surfaces coincide."""


def render_backdrop(job: RenderJob, backend: RenderBackend, worker_count: int) -> RenderJob:
    """Render what lies behind the glass of `job`, and return `job` with that attached to its last pass."""
    backdrop = _LayerRenderer(job, backend, worker_count).render_backdrop()
    if backdrop is None:
        return job
    *background_passes, scene_pass = job.passes
    return job._replace(
        passes=[*background_passes, scene_pass.with_textures(backdrop.build_pass_textures(job.projection))]
    )


class _LayerRenderer:
    """Draws the pre-passes of one job. A layer is a depth output: each pixel's distance to its nth glass."""

    def __init__(self, job: RenderJob, backend: RenderBackend, worker_count: int) -> None:
        # Display colours, such as the background, must look the same through clear glass as beside it.
        self._job = job._replace(inverts_display_transform="color" in job.outputs or job.tone_curve is not None)
        self._backend, self._worker_count = backend, worker_count
        *self._background_passes, self._scene_pass = job.passes
        self._size = job.viewport[2:]
        self._summary = summarize_batches(self._scene_pass.snapshot)

    def render_backdrop(self) -> Backdrop | None:
        """Return the backdrop of the nearest layer, or None if no glass is in view."""
        layers = [self._draw_layer(None)]
        if not layers[0].any():
            return None
        images = self._draw_other_surfaces(layers[0])
        opaque_distances = np.where(images["depth"] == DEPTH_CLEAR_VALUE, np.float32(np.inf), images["depth"])
        peels = [layers[0]]
        while len(layers) < limits.TRANSMISSION_LAYERS:
            layer = self._draw_layer(DepthPeel(peels[-1], _DEPTH_TOLERANCE))
            layer *= layer < opaque_distances
            if not layer.any():
                break
            layers.append(layer)
            peels.append(np.where(layer == DEPTH_CLEAR_VALUE, peels[-1], layer))
        if self._summary.has_blending and len(layers) > 1:  # blended surfaces between layers belong to later backdrops
            images = self._draw_other_surfaces(peels[-1])
        pixels = self._composite_over_framebuffer(images["linear_color"])
        backdrop = build_backdrop(pixels, self._summary.has_rough_glass, self._worker_count)
        for index in range(len(layers) - 1, 0, -1):
            pixels = self._draw_glass(peels[index - 1], backdrop)
            backdrop = build_backdrop(
                pixels, self._summary.has_rough_glass, self._worker_count, backdrop, layers[index]
            )
        return backdrop

    def _draw_layer(self, peel: DepthPeel | None) -> NDArray:
        return self._draw([self._build_pass(select_glass, peel)], ("depth",))["depth"]

    def _draw_other_surfaces(self, peeled_distances: NDArray) -> dict[str, NDArray]:
        """Draw the background and all but the glass, from `peeled_distances` on. Its depth ignores blended surfaces."""
        scene_pass = self._build_pass(exclude_glass, DepthPeel(peeled_distances, -_DEPTH_TOLERANCE))
        passes = [*self._background_passes, scene_pass]
        return self._draw(passes, ("linear_color", "depth"), self._job.antialias, alpha_threshold=1)

    def _draw_glass(self, peeled_distances: NDArray, backdrop: Backdrop) -> NDArray:
        """Draw the layer behind `peeled_distances`, with whatever blends with it. Other pixels are undefined."""
        batch_filter = cull_exit_faces if self._summary.has_blending else select_glass
        scene_pass = self._build_pass(batch_filter, DepthPeel(peeled_distances, _DEPTH_TOLERANCE))
        scene_pass = scene_pass.with_textures(backdrop.build_pass_textures(self._job.projection))
        passes = [*self._background_passes, scene_pass] if self._summary.has_blending else [scene_pass]
        return self._draw(passes, ("linear_color",))["linear_color"]

    def _build_pass(self, batch_filter: BatchFilter, peel: DepthPeel | None) -> RenderPass:
        return filter_pass(self._scene_pass, batch_filter)._replace(peel=peel)

    def _draw(
        self, passes: list[RenderPass], names: tuple[str, ...], antialias: bool = False, alpha_threshold: float = 0
    ) -> dict[str, NDArray]:
        job = self._job._replace(
            size=self._size,
            viewport=(0, 0, *self._size),
            antialias=antialias,
            passes=passes,
            outputs=allocate_outputs(names, self._size),
            alpha_threshold=alpha_threshold,
            depth_mapping=(1.0, 0.0),
            framebuffer=None,
            object_ids=None,
        )
        self._backend.draw(job, self._worker_count)
        return job.outputs

    def _composite_over_framebuffer(self, pixels: NDArray) -> NDArray:
        """Return the straight-alpha `pixels` over what a persistent framebuffer already has in the viewport."""
        job = self._job
        if job.framebuffer is None:
            return pixels
        outputs = allocate_outputs(("linear_color",), job.size)
        self._backend.draw(job._replace(passes=[], outputs=outputs), self._worker_count)
        (x, y, width, height), (frame_width, frame_height) = job.viewport, job.size
        rows, columns = (
            np.arange(y, y + height).clip(0, frame_height - 1),
            np.arange(x, x + width).clip(0, frame_width - 1),
        )
        lower = outputs["linear_color"][rows[:, None], columns]
        lower_weight = lower[..., 3:] * (1 - pixels[..., 3:])
        alpha = pixels[..., 3:] + lower_weight
        color = (pixels[..., :3] * pixels[..., 3:] + lower[..., :3] * lower_weight) / np.maximum(alpha, 1e-30)
        return np.concatenate([color, alpha], axis=2)
