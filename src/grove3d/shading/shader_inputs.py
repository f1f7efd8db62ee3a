"""ShaderInputs: the interface that each back end implements for the shading code.

Shading code reads attributes, uniforms, textures and lights only through it, so one source serves every back end.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple, TypeVar

from grove3d.shading import tone_mapping
from grove3d.shading.features import SamplerState
from grove3d.shading.ir.graph import Scalar
from grove3d.shading.ir.vectors import Mat, Vec

V = TypeVar("V", Scalar, Vec)


class LightKind(IntEnum):
    DIRECTIONAL = 0
    POINT = 1
    SPOT = 2


class LightParameters(NamedTuple):
    """One light in view space.

    `direction` is the unit vector opposite to its rays; `cutoff` is the outer cone's cosine.
    """

    position: Vec
    direction: Vec
    color: Vec
    attenuation: Vec
    cutoff: Scalar
    exponent: Scalar
    inverse_range: Scalar
    cone_slope: Scalar
    """The derivative of a spot light's falloff with respect to the cosine, from `cutoff` to the inner angle."""
    light_index: Scalar


class ShadowMapParameters(NamedTuple):
    """One shadow map of a light, of `size` (width, height) texels. The light looks along -Z.

    A light-space point maps to the texel position `scale * (x, y) + offset`, with x and y divided by -z unless the
    light is directional. `read_distances(column, row, count)` reads texels of a row; 0 means no occluder.
    """

    light_from_view: Mat
    scale: Vec
    offset: Vec
    size: Vec
    fade: Vec
    """(a, b, c, d): at distance x from the camera, a cascade has the weight `clamp(a x + b) - clamp(c x + d)`."""
    radius: Scalar
    """The soft filter's radius before `scale` is applied, or 0 for the default filter."""
    is_cube_face: Scalar
    read_distances: Callable[[Scalar, Scalar, int], Vec]


class EnvironmentLightParameters(NamedTuple):
    """The EnvironmentLight that affects a shape or, if `is_built_in`, the default studio environment."""

    environment_from_view: Mat
    color: Vec
    is_built_in: Scalar
    has_environment_map: Scalar


class PassTextureSlot(IntEnum):
    """The name of a texture that belongs to a render pass instead of a material. Values are consecutive from 0."""

    TRANSMISSION_COLOR = 0
    """The premultiplied radiance behind transmissive surfaces."""
    TRANSMISSION_COVERAGE = 1
    """The alpha of TRANSMISSION_COLOR, in red."""
    AMBIENT_OCCLUSION = 2
    """Pairs of words: a surface's distance, and its packed occlusion."""


PASS_TEXTURE_PARAMETER_COUNT = 16


class PassTextureInputs(NamedTuple):
    """One texture of the render pass. Unless `is_bound`, `parameters` are 0 and the rest is undefined.

    `sample(sampler_state, coordinates, lod)` returns RGBA at the fractional mip level `lod`, or level 0 for None.
    `sampler_state` must be that with which the texture was packed, apart from its filters.
    """

    is_bound: Scalar
    size: Vec
    """The width and height of level 0."""
    parameters: Vec
    sample: Callable[[SamplerState, Vec, Scalar | None], Vec]
    fetch_pair: Callable[[Scalar, Scalar], list[Scalar]]
    """Returns the raw bits of the texel at an integer (column, row) inside level 0, and of the next in its row."""


class VertexInputs(ABC):
    """The object-space inputs of vertex shading."""

    @abstractmethod
    def read_attribute(self, name: str) -> Vec:
        """Return the attribute `name`, which the features list. "position" is relative to the uniform "origin"."""

    @abstractmethod
    def read_uniform(self, name: str, size: int) -> Vec:
        """Return the first `size` components of the material uniform `name`."""

    @abstractmethod
    def sample_texture(
        self, name: str, sampler_state: SamplerState, coordinates: Vec, ddx: Vec | None, ddy: Vec | None
    ) -> Vec:
        """Return the RGBA of texture `name` at `coordinates`, whose derivatives are `ddx` and `ddy`.

        None selects level 0.
        """


class ShaderInputs(VertexInputs):
    """All inputs of a draw.

    Values from `read_attribute` are per vertex, and reach fragments only through `interpolate`.
    """

    view_from_object: Mat
    """A 3x4 affine matrix, as is `world_from_view`."""
    world_from_view: Mat
    perspective: Scalar
    """1 for a perspective projection, 0 for a parallel one."""
    tint: Vec
    """The instance's RGBA, multiplied by the node's alpha factor."""
    ambient_light: Vec
    pixel: Vec
    """The pixel centre, in pixels from the viewport's top-left corner."""
    front_facing: Scalar
    exposure: Scalar | float = 1.0
    max_display_value: Scalar | float = 1.0
    """The value at which display colours are clipped. It exceeds 1 in a frame that outputs linear colour."""

    def apply_display_transform(self, radiance: Vec) -> Vec:
        """Return the display RGB of the exposed `radiance`, by the frame's tone curve."""
        return tone_mapping.apply_display_transform(tone_mapping.ToneMapping.NEUTRAL, radiance)

    @abstractmethod
    def reduce_lights(self, kind: LightKind, initial: Vec, body: Callable[[LightParameters, Vec], Vec]) -> Vec:
        """Fold `body(light, value)` over the lights of `kind` that affect the shape, starting from `initial`."""

    @abstractmethod
    def reduce_clip_planes(self, initial: Vec, body: Callable[[Vec, Vec], Vec]) -> Vec:
        """Fold `body(plane, value)` over the view-space clip planes that affect the shape, starting from `initial`."""

    @abstractmethod
    def interpolate(self, value: V, flat: bool = False) -> V:
        """Interpolate the per-vertex `value` with perspective correction or, if `flat`, take the last vertex's."""

    def reduce_shadow_maps(
        self, light: LightParameters, initial: Scalar, body: Callable[[ShadowMapParameters, Scalar], Scalar]
    ) -> Scalar:
        """Fold `body(map, value)` over the shadow maps of `light`. Called only with `LightFeatures.has_shadows`."""
        raise NotImplementedError

    def get_environment_light(self) -> EnvironmentLightParameters:
        """Return the shape's environment light. Called only if `LightFeatures.has_environment_light` is set."""
        raise NotImplementedError

    def sample_environment_map(self, coordinates: Vec, lod: Scalar | int) -> Vec:
        """Return the RGB of the prefiltered panorama at mip level `lod`. It is undefined without an environment map."""
        raise NotImplementedError

    def get_pass_texture(self, slot: PassTextureSlot) -> PassTextureInputs | None:
        """Return the texture in `slot` of `RenderPass.textures`, or None on a back end that has no pass textures."""
        return None

    def get_barycentrics(self) -> Vec:
        """Return the fragment's barycentric coordinates. Only the inputs of AOV programs implement this."""
        raise NotImplementedError

    @abstractmethod
    def compute_derivatives(self, value: Vec) -> tuple[Vec, Vec]:
        """Return (ddx, ddy): the change of the per-pixel `value` one pixel to the right and one pixel down."""

    @abstractmethod
    def compute_face_normal(self, position: Vec) -> Vec:
        """Return the triangle's unit normal on the visible side, from the per-vertex view-space `position`."""

    @abstractmethod
    def get_point_offset(self) -> Vec:
        """Return the fragment's (x, y) offset from the centre of its point primitive, in pixels."""

    @abstractmethod
    def get_line_direction(self) -> Vec:
        """Return a screen-space vector along the fragment's line primitive."""

    @abstractmethod
    def discard(self, condition: Scalar) -> None:
        """Discard the fragments where `condition` is true."""

    @abstractmethod
    def write_depth_from_image(self, name: str, coordinates: Vec) -> None:
        """Set the fragment's view distance from depth image `name` at `coordinates`, or discard it where that is 0."""
