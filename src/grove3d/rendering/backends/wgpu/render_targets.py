"""Render targets, and the encoding of reversed depth in their float32 depth buffers.

Rendering is flipped vertically, which turns the device's top-left fill rule into the bottom-left rule of OpenGL and the
CPU back end.
"""

from functools import lru_cache
from typing import Any, NamedTuple

from grove3d.core.fork_safe_locks import cached_property
from grove3d.rendering.backends.wgpu.device import get_device
from grove3d.rendering.backends.wgpu.native_encoder import CommandEncoder, RenderPassDescriptor, RenderPassEncoder
from grove3d.rendering.outputs import PACKED_COMPONENT_COUNT
from grove3d.rendering.render_job import RenderJob
from grove3d.spatial.projection import CameraProjection

COLOR_FORMAT, AOV_FORMAT, REFINED_DEPTH_FORMAT = "rgba8unorm", "rgba32sint", "r32float"
FLOAT_SAMPLE_FORMATS, LINEAR_COLOR_FORMAT = ("rgba16float", "rgba16float"), "rgba32float"
MAX_HALF_FLOAT = 65504.0
AOV_ATTACHMENT_COUNT = 1 + -(-PACKED_COMPONENT_COUNT // 4)
"""One attachment for the ids, then the packed AOV components, four in each."""
_MAX_CACHED_TARGETS = 6

_DEPTH_SCALE = 2.0**-60
"""Scales reversed depth into [0, 1]. It is a power of two, so no precision is lost."""


class DepthEncoding(NamedTuple):
    """A depth buffer stores `scale * (reversed_depth - origin)`.

    The stored value increases towards the camera in perspective (reversed Z), and away from it in parallel projection.
    In both, float precision is highest where the reversed depth is near 0.
    """

    sign: int
    origin: float

    @classmethod
    def from_projection(cls, projection: CameraProjection) -> "DepthEncoding":
        return (
            cls(1, min(projection.far_depth, 0.0))
            if projection.is_perspective
            else cls(-1, max(projection.near_depth, 0.0))
        )

    @property
    def scale(self) -> float:
        return self.sign * _DEPTH_SCALE

    @property
    def clear_value(self) -> float:
        return 0.0 if self.sign > 0 else 1.0

    def compute_range(self, job: RenderJob) -> tuple[tuple[float, float], tuple[float, float]]:
        """Return (reversed depth, stored value) at the normalised device depths 0 and 1."""
        (scale, shift), encoding_scale = job.depth_mapping, self.scale
        near_depth, far_depth = job.projection.compute_clip_depths()
        limits = max(far_depth, -1 / _DEPTH_SCALE), min(near_depth, 1 / _DEPTH_SCALE)
        low, high = [
            (limit, min(max((limit * scale + (shift - self.origin)) * encoding_scale, 0.0), 1.0)) for limit in limits
        ]
        return (low, high) if scale * encoding_scale > 0 else (high, low)


class TargetFormat(NamedTuple):
    """The properties of a render target that a pipeline must match."""

    sample_count: int
    has_stencil: bool
    has_float_samples: bool = False

    @property
    def color_formats(self) -> tuple[str, ...]:
        """The format of each colour attachment. Two of them hold the components of a FloatSample, in order."""
        return FLOAT_SAMPLE_FORMATS if self.has_float_samples else (COLOR_FORMAT,)

    @property
    def depth_format(self) -> str:
        return "depth32float-stencil8" if self.has_stencil else "depth32float"


class RenderTarget:
    """A depth buffer and other attachments, each created on first use."""

    def __init__(self, size: tuple[int, int], target_format: TargetFormat) -> None:
        get_device().check_limit("the frame's width or height", max(size), "max-texture-dimension-2d")
        self.size, self.target_format, self.depth_encoding = size, target_format, DepthEncoding(1, 0.0)
        self._attachments_by_name: dict[object, Any] = {}
        self._get_descriptor = lru_cache(maxsize=8)(RenderPassDescriptor)

    def get_attachment(self, name: object, format: str, sample_count: int, usage: str = "RENDER_ATTACHMENT") -> Any:
        if name not in self._attachments_by_name:
            usage += "|TEXTURE_BINDING|COPY_SRC|COPY_DST"
            texture = get_device().handle.create_texture(
                size=(*self.size, 1), format=format, sample_count=sample_count, usage=usage
            )
            self._attachments_by_name[name] = texture.create_view()
        return self._attachments_by_name[name]

    @cached_property
    def depth(self) -> Any:
        return self.get_attachment("depth", self.target_format.depth_format, self.target_format.sample_count)

    @cached_property
    def color(self) -> Any:
        """The RGBA8 colour attachment, with premultiplied alpha."""
        return self.get_attachment("color", COLOR_FORMAT, self.target_format.sample_count)

    @property
    def color_attachments(self) -> tuple[Any, ...]:
        """The attachments that fragments are written to: `color`, or those of the float samples."""
        if not self.target_format.has_float_samples:
            return (self.color,)
        return tuple(
            self.get_attachment(("float", index), format, self.target_format.sample_count)
            for index, format in enumerate(FLOAT_SAMPLE_FORMATS)
        )

    @cached_property
    def linear_target(self) -> "RenderTarget":
        """The single-sample target into which float samples are resolved for the linear colour output."""
        return RenderTarget(self.size, TargetFormat(1, False))

    @property
    def aov_attachments(self) -> tuple[Any, ...]:
        return tuple(self.get_attachment(index, AOV_FORMAT, 1) for index in range(AOV_ATTACHMENT_COUNT))

    @property
    def refined_depth(self) -> Any:
        """Encoded depths recomputed from triangle planes, or 0 where there is no refinement."""
        return self.get_attachment("refined_depth", REFINED_DEPTH_FORMAT, 1)

    def begin_render_pass(
        self,
        encoder: CommandEncoder,
        attachments: tuple[Any, ...],
        clear_color: tuple[float, ...] | None = None,
        clear_depth: bool = False,
    ) -> RenderPassEncoder:
        """Begin a render pass on `attachments`, clearing them to `clear_color` if it is given."""
        depth_value = self.depth_encoding.clear_value if clear_depth else None
        return encoder.begin_render_pass(self._get_descriptor(attachments, clear_color, self.depth, depth_value))

    def resolve_color(self, encoder: CommandEncoder) -> Any:
        """Return the single-sample colour attachment, recording an MSAA resolve if needed."""
        if self.target_format.sample_count == 1:
            return self.color
        resolve_target = self.get_attachment("resolve", COLOR_FORMAT, 1)
        encoder.begin_render_pass(self._get_descriptor((self.color,), None, self.depth, None, resolve_target)).end()
        return resolve_target


class RenderTargetCache:
    """An LRU cache of render targets, keyed by size and format."""

    def __init__(self) -> None:
        self._get_or_create = lru_cache(maxsize=_MAX_CACHED_TARGETS)(RenderTarget)

    def get_target(self, job: RenderJob, target_format: TargetFormat) -> RenderTarget:
        target = self._get_or_create(job.size, target_format)
        target.depth_encoding = DepthEncoding.from_projection(job.projection)
        return target


def create_depth_view(depth: Any) -> Any:
    """Return a depth-only view of the `depth` attachment, for reading in shaders."""
    return depth.texture.create_view(format="depth32float", aspect="depth-only")


def create_stencil_view(depth: Any) -> Any:
    return depth.texture.create_view(format="stencil8", aspect="stencil-only")


DeviceRect = tuple[int, int, int, int]
"""(x, y, width, height) in pixels, in the device's vertically flipped coordinates."""


def convert_to_device_rect(size: tuple[int, int], left: int, top: int, right: int, bottom: int) -> DeviceRect:
    """Convert inclusive pixel bounds in a frame of `size` to a DeviceRect."""
    return left, size[1] - 1 - bottom, right - left + 1, bottom - top + 1
