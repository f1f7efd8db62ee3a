"""Conversion of a render job's exposure and tone curve to the viewport fields that shaders read."""

from grove3d.rendering.backends.common.records import Viewport
from grove3d.rendering.render_job import RenderJob
from grove3d.shading.tone_mapping import TONE_CURVES

_MAX_EXTENDED_DISPLAY_VALUE = 1e12
"""Decodes to a finite float32."""


def fill_display_settings(viewport: Viewport, job: RenderJob) -> None:
    curve = job.tone_curve
    viewport.set(
        exposure=job.exposure if curve else 1,
        tone_curve=TONE_CURVES.index(curve),
        max_display_value=1 if curve else _MAX_EXTENDED_DISPLAY_VALUE,
    )
