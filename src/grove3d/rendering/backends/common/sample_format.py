"""Decides whether a frame needs float colour samples, or whether the faster RGBA8 samples give the same image."""

import math

import numpy as np

from grove3d.appearance.image import Image2D
from grove3d.appearance.texture import Texture
from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.rendering.backends.common.float_samples import FAINT_ALPHA
from grove3d.rendering.drawlist.batch import DrawBatch
from grove3d.rendering.drawlist.batch_table import MirrorLayout
from grove3d.rendering.drawlist.draw_list import DrawListSnapshot
from grove3d.rendering.materials.pipeline_state import PipelineState
from grove3d.rendering.render_job import RenderJob
from grove3d.shading.fragment import outputs_linear_color
from grove3d.shading.shader_analysis import analyze_user_shaders

USES_LINEAR_COLOR, USES_LINEAR_BLEND, USES_FAINT_ALPHA = (1 << bit for bit in range(20, 23))
"""Feature flags of a batch, above those of `batch_records`."""

_MAX_RGBA8_LAYERS = 8
"""Each blend into RGBA8 can be off by half a level, so this many faint primitives stay within 4 levels."""
_MAX_ALPHA_SAMPLES = 1 << 14

_IMAGE_ALPHA = CacheKey[float]()
_MATERIAL_ALPHA = CacheKey[float]()
_ALPHAS_AND_PRIMITIVE_COUNTS = MirrorLayout((float, float))


def _compute_low_alpha(colors: NDArray | None) -> float:
    """Return the lower quartile of the non-zero alphas of the (N, 4) `colors`, or 1 if there are none."""
    if colors is None or colors.shape[1] < 4:
        return 1.0
    alphas = colors[:: len(colors) // _MAX_ALPHA_SAMPLES | 1, 3]
    alphas = np.sort(alphas[alphas > 0])
    return float(alphas[len(alphas) // 4]) / (255 if colors.dtype == np.uint8 else 1) if len(alphas) else 1.0


def _estimate_image_alpha(image: Image2D) -> float:
    return get_or_build(image, _IMAGE_ALPHA, image.sources, lambda: _compute_low_alpha(image.rgba().reshape(-1, 4)))


def _estimate_material_alpha(state: PipelineState) -> float:
    if state.features.shaders and analyze_user_shaders(state.features).sets_alpha:
        return 0.0
    alpha = math.prod(state.uniforms[name][3] for name in ("color", "diffuse", "base_color") if name in state.uniforms)
    for texture in (binding.texture for binding in state.textures.values()):
        if isinstance(texture, Texture) and texture.translucent:
            alpha *= min(map(_estimate_image_alpha, texture.get_mip_levels()[0]))
    return alpha


def _estimate_instance_alphas(batch: DrawBatch) -> NDArray:
    """Return a typical low alpha of the fragments of each instance of `batch`, apart from its nodes' alpha."""
    state = batch.pipeline_state
    alpha = state.cache.get_or_build(_MATERIAL_ALPHA, lambda: _estimate_material_alpha(state))
    alpha *= _compute_low_alpha(batch.vertices.arrays.get("color"))
    if (colors := batch.instance_colors) is not None and colors.shape[1] == 4:
        return alpha * colors[colors[:, 3] > 0, 3]
    return np.full(1 if batch.instance_transforms is None else len(batch.instance_transforms), alpha)


def compute_color_flags(batch: DrawBatch) -> int:
    """Return the `USES_*` flags of `batch` that `needs_float_samples` reads."""
    is_blended = batch.pipeline_state.raster_state.blend is not None
    if outputs_linear_color(batch.pipeline_state.features):
        return USES_LINEAR_COLOR | USES_LINEAR_BLEND * is_blended
    is_faded = batch.key.inherited_state.faded
    may_be_faint = is_blended and (is_faded or bool((_estimate_instance_alphas(batch) < FAINT_ALPHA).any()))
    return USES_FAINT_ALPHA * may_be_faint


def _build_alpha_row(batch: DrawBatch | None) -> tuple[None, float, int]:
    if batch is None or not compute_color_flags(batch) & USES_FAINT_ALPHA:
        return None, 1.0, 0
    alphas = _estimate_instance_alphas(batch)
    # If no instance is faint by itself, its node's alpha may make any of them faint.
    instance_count = np.count_nonzero(alphas < FAINT_ALPHA) or len(alphas)
    return None, float(alphas.min(initial=1)), len(batch.vertices.indices) * int(instance_count)


def _count_faint_primitives(snapshot: DrawListSnapshot) -> float:
    alphas, primitive_counts = snapshot.batches.sync_mirror(_ALPHAS_AND_PRIMITIVE_COUNTS, _build_alpha_row)
    batch_indices, node_alphas = snapshot.items["batch_index"], snapshot.world_states["alpha"][snapshot.items["row"]]
    return float(primitive_counts[batch_indices] @ (alphas[batch_indices] * node_alphas < FAINT_ALPHA))


def needs_float_samples(job: RenderJob, flags: int) -> bool:
    """Return whether `job`, whose batches have the feature `flags`, must be drawn into float samples.

    In a persistent framebuffer, later jobs may blend over the samples of this one.
    """
    if not job.needs_shading:
        return False
    if "linear_color" in job.outputs or flags & (USES_LINEAR_COLOR if job.framebuffer else USES_LINEAR_BLEND):
        return True
    if not flags & USES_FAINT_ALPHA:
        return False
    faint_count = sum(_count_faint_primitives(render_pass.snapshot) for render_pass in job.passes)
    return faint_count > (0 if job.framebuffer else _MAX_RGBA8_LAYERS)
