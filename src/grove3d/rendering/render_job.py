"""RenderJob: the complete input of one back-end draw call."""

from typing import NamedTuple, Protocol

from grove3d.core.attribute_types import NDArray, Rgba
from grove3d.rendering.drawlist.object_ids import ObjectIds
from grove3d.rendering.render_passes import RenderPass
from grove3d.shading.tone_mapping import ToneCurve, ToneMapping
from grove3d.spatial.projection import CameraProjection


class PersistentFramebuffer(Protocol):
    """Colour, depth and stencil samples that persist between jobs. Only the back end that created it can draw to it."""

    def convert_depth_projection(self) -> None:
        """Convert the stored depths from perspective to parallel projection or back, before a job that switches."""


class RenderJob(NamedTuple):
    """Draw `passes` over `background` in `viewport` (x, y, width, height) of a frame of `size`, and fill `outputs`.

    `projection` sets the near and far planes. `depth_mapping` is a scale and offset applied to reversed depth. With a
    `framebuffer`, the job draws over its contents, after `clear_color` and `clear_depth` (with stencil) are applied.
    """

    size: tuple[int, int]
    viewport: tuple[int, int, int, int]
    antialias: bool
    passes: list[RenderPass]
    projection: CameraProjection
    background: Rgba
    outputs: dict[str, NDArray]
    alpha_threshold: float = 0.0
    depth_mapping: tuple[float, float] = (1.0, 0.0)
    framebuffer: PersistentFramebuffer | None = None
    clear_color: bool = False
    clear_depth: bool = False
    object_ids: ObjectIds | None = None
    tone_mapping: ToneMapping = ToneMapping.NEUTRAL
    exposure: float = 1.0
    inverts_display_transform: bool = False
    """Whether `linear_color` gives colours that bypass tone mapping as the radiance that would be displayed like them.

    This is for an image that a later job shows through a physical material.
    """

    @property
    def needs_shading(self) -> bool:
        """Whether colour is needed, as an output or in the persistent framebuffer."""
        return bool(self.framebuffer) or "color" in self.outputs or "linear_color" in self.outputs

    @property
    def tone_curve(self) -> ToneCurve:
        """The curve to draw with: None for linear colour, unless the samples will be displayed too."""
        is_displayed = "linear_color" not in self.outputs or self.framebuffer or self.inverts_display_transform
        return self.tone_mapping if is_displayed else None

    @property
    def inverted_curve(self) -> ToneCurve:
        """The curve whose inverse, with that of the exposure, `linear_color` applies to display colours, if any."""
        return self.tone_mapping if self.inverts_display_transform else None
