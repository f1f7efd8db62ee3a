"""Screen-space ambient occlusion: attaches an occlusion map of the camera's view to a job's scene pass."""

import math

import numpy as np

from grove3d.rendering.drawlist.batch import DrawBatch
from grove3d.rendering.drawlist.batch_table import MirrorLayout
from grove3d.rendering.occlusion.occlusion_map import DrawFunction, MapLayout, is_occluder, render_occlusion_map
from grove3d.rendering.render_job import RenderJob
from grove3d.rendering.render_passes import PassTexture
from grove3d.shading.shader_inputs import PassTextureSlot

RADIUS_FRACTION = 0.4
"""The distance within which surfaces occlude, over the size of the view at the receiver's depth."""
_FILTER_STEPS = 1, 4
_TEXELS_PER_PIXEL = 0.4
_MIN_RESOLUTION, _MAX_RESOLUTION = 96, 576
"""The size of a view, in texels. A size is the geometric mean of width and height."""
_BATCH_ROLES = MirrorLayout((np.bool_, np.bool_))


def _classify_batch(batch: DrawBatch | None) -> tuple[None, bool, bool]:
    """Return a row of _BATCH_ROLES: whether `batch` occludes, and whether its shader reads the occlusion."""
    if batch is None:
        return None, False, False
    return None, is_occluder(batch), batch.pipeline_state.features.lights.has_ambient_occlusion


def attach_ambient_occlusion(job: RenderJob, draw: DrawFunction, worker_count: int) -> RenderJob:
    """Render the occlusion map with `draw`, and return `job` with it attached to its last pass."""
    *background_passes, scene_pass = job.passes
    if not all(role.any() for role in scene_pass.snapshot.batches.sync_mirror(_BATCH_ROLES, _classify_batch)):
        return job
    projection = scene_pass.view.projection
    width, height = projection.size
    view_size = math.sqrt(width * height)
    resolution = min(max(view_size * _TEXELS_PER_PIXEL, _MIN_RESOLUTION), _MAX_RESOLUTION)
    scale = resolution / view_size
    # One more texel on each side gives the pixels at the edges four taps.
    layout = MapLayout.from_minimum_size(width * scale + 2, height * scale + 2, round(resolution * RADIUS_FRACTION))
    clip_from_view = projection.clip_from_view * np.array([[scale], [scale], [1], [1]])
    map_projection = projection._replace(clip_from_view=clip_from_view, size=layout.padded_size)
    map_pass = scene_pass._replace(view=scene_pass.view._replace(projection=map_projection))
    texels, texel_size = render_occlusion_map(map_pass, layout, _FILTER_STEPS, draw, worker_count)

    x_row, y_row, _, w_row = clip_from_view
    center_x, center_y = ((length - 1) / 2 for length in layout.size)
    parameters = [*(x_row + center_x * w_row), *(y_row + center_y * w_row), *w_row, *texel_size]
    textures = {PassTextureSlot.AMBIENT_OCCLUSION: PassTexture(texels, parameters)}
    return job._replace(passes=[*background_passes, scene_pass.with_textures(textures)])
