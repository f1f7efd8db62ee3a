"""Conversion of a render job's viewport and cameras to kernel records."""

from grove3d.rendering.backends.common.batch_records import USES_SPRITES
from grove3d.rendering.backends.common.pixels import pack_color
from grove3d.rendering.backends.common.records import GUARD_BAND, Viewport, ViewRecord
from grove3d.rendering.outputs import has_non_color_outputs
from grove3d.rendering.render_job import RenderJob
from grove3d.rendering.render_passes import RenderPass

_MAX_DEPTH = 1e18
"""Finite substitute for an infinite near or far reversed depth."""
_GUARD_BAND_PLANES = [1, 0, 0, GUARD_BAND, -1, 0, 0, GUARD_BAND, 0, 1, 0, GUARD_BAND, 0, -1, 0, GUARD_BAND]


def build_settings_key(job: RenderJob, flags: int) -> tuple[object, ...]:
    """Return a cache key of `job` without its passes and arrays. Consecutive frames usually have equal keys."""
    clears = job.framebuffer and (job.clear_color, job.clear_depth)
    settings = job.size, job.viewport, job.antialias, job.background, job.depth_mapping, job.alpha_threshold
    display_settings = job.tone_curve, job.exposure
    # id() comes first because projections hold arrays
    return (id(job.projection), job.projection, settings, clears, display_settings, flags, *job.outputs)


def fill_viewport(viewport: Viewport, job: RenderJob, flags: int) -> None:
    (width, height), (x, y, viewport_width, viewport_height), projection = job.size, job.viewport, job.projection
    near_depth, far_depth = projection.compute_clip_depths()
    near_depth, far_depth = min(near_depth, _MAX_DEPTH), max(far_depth, -_MAX_DEPTH)
    red, green, blue, alpha = job.background
    viewport.set(
        width=width,
        height=height,
        scissor=(max(x, 0), max(y, 0), min(x + viewport_width, width) - 1, min(y + viewport_height, height) - 1),
        center_x=x + viewport_width / 2,
        center_y=y + viewport_height / 2,
        half_width=viewport_width / 2,
        half_height=viewport_height / 2,
        near_depth=near_depth,
        far_depth=far_depth,
        clip_planes=[*_GUARD_BAND_PLANES, 0, 0, -1, near_depth, 0, 0, 1, -far_depth],
        depth_scale=job.depth_mapping[0],
        depth_bias=job.depth_mapping[1],
        background=pack_color((red * alpha, green * alpha, blue * alpha, alpha)),
        straight_background=pack_color(job.background),
        aov_alpha_threshold=int(job.alpha_threshold * 255),
    )
    if has_non_color_outputs(job.outputs) or flags & USES_SPRITES:  # a colour-only frame allows a singular projection
        viewport.set(view_from_clip=projection.compute_view_from_clip().ravel().tolist())


def fill_view_camera(view: ViewRecord, render_pass: RenderPass) -> None:
    eye = render_pass.view
    view.set(
        view_from_world=eye.view_from_world.ravel().tolist(),
        world_from_view=eye.world_from_view.ravel().tolist(),
        clip_from_view=eye.projection.clip_from_view.ravel().tolist(),
        perspective=eye.projection.is_perspective,
        scope=render_pass.scope,
    )
