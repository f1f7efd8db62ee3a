"""ShaderFeatures: the hashable key that selects a shader variant (permutation).

Colours, matrices and light counts are uniforms, and are not part of the key.
"""

from collections.abc import Callable
from enum import IntEnum, StrEnum, auto
from typing import Any, NamedTuple

from grove3d.shading.modes import (
    ColorTarget,
    CombineMode,
    CombineOperand,
    CombineSource,
    Compare,
    Filter,
    FogMode,
    GenerationMode,
    ImageFormat,
    PlaneSpace,
    ShadeModel,
    TextureMode,
    Wrap,
)


class TexelEncoding(IntEnum):
    """What the 32 bits of a texel hold. SRGB and HDR texels are filtered and returned as linear values."""

    UNORM = 0
    """Four bytes, each from 0 to 1."""
    SRGB = 1
    """Three sRGB-encoded bytes, and a byte of alpha."""
    HDR = 2
    """RGB radiance with a shared exponent. Alpha is 1."""


class SamplerState(NamedTuple):
    """A texture's type, filters and wrap modes. `dimension_count` is 2 or 3; a cube map's faces have 2.

    A `premultiplied` texture is filtered with alpha weighting, so that the colour of transparent texels does not bleed.
    """

    dimension_count: int
    is_cube_map: bool
    format: ImageFormat
    mag_filter: Filter
    min_filter: Filter
    mipmap_filter: Filter | None
    anisotropic: bool
    wrap: tuple[Wrap, ...]
    premultiplied: bool = False
    encoding: TexelEncoding = TexelEncoding.UNORM


class CombinerFeatures(NamedTuple):
    """The RGB or alpha function of TextureMode.COMBINE."""

    mode: CombineMode
    sources: tuple[CombineSource, ...]
    operands: tuple[CombineOperand, ...]


class TexGenFeatures(NamedTuple):
    """Texture coordinate generation. `format` is the number of generated coordinates."""

    mode: GenerationMode
    format: int
    plane_space: PlaneSpace


class TextureUnitFeatures(NamedTuple):
    """One texture unit. `name` names its texture and prefixes its uniforms. `combiners` is (RGB, alpha)."""

    name: str
    sampler_state: SamplerState
    mode: TextureMode
    texcoord_set: int = 0
    texgen: TexGenFeatures | None = None
    has_transform: bool = False
    is_projective: bool = False
    combiners: tuple[CombinerFeatures, CombinerFeatures] | None = None


class BlinnPhongFeatures(NamedTuple):
    """The options of a Blinn-Phong material."""

    color_target: ColorTarget
    has_specular: bool
    local_viewer: bool
    separate_specular: bool


class Lobe(StrEnum):
    """The optional parts of a physical material's BSDF."""

    TRANSMISSION = auto()
    DISPERSION = auto()
    DIFFUSE_TRANSMISSION = auto()
    SHEEN = auto()
    CLEARCOAT = auto()
    IRIDESCENCE = auto()
    ANISOTROPY = auto()
    RETROREFLECTION = auto()


class ChannelBinding(NamedTuple):
    """Binds the scalar `parameter`, such as "roughness", to RGBA index `component` of the map `map_name`."""

    parameter: str
    map_name: str
    component: int


class PbrFeatures(NamedTuple):
    """The options of a physical material. Each of `maps` is named after the material's attribute."""

    unlit: bool
    maps: tuple[TextureUnitFeatures, ...]
    channels: tuple[ChannelBinding, ...]
    lobes: frozenset[Lobe] = frozenset()
    discards_glass: bool = False
    """Whether fragments that transmit most of the light are discarded, as they are in a shadow map."""


MAX_SPOT_MAP_ANGLE = 80
"""The largest `angle` of a spot light, in degrees, that one shadow map covers. A wider light uses a cube map."""


class LightFeatures(NamedTuple):
    """The optional lighting code that a scene's lights require. Disabled features generate no code."""

    has_falloff: bool = False
    """Some light has a range or an inner cone angle."""
    has_shadows: bool = False
    has_environment_light: bool = False
    has_environment_map: bool = False
    """Some environment light has a panorama or a cube map."""
    has_classic_environment: bool = False
    """Some environment light affects classic materials."""
    has_cube_shadows: bool = False
    """Some point light, or spot light wider than MAX_SPOT_MAP_ANGLE, casts shadows."""
    has_soft_shadows: bool = False
    """Some light casts shadows with a `shadow_radius`."""
    has_ambient_occlusion: bool = False


NO_LIGHT_FEATURES = LightFeatures()


class UserShaders(NamedTuple):
    """User shader functions, and each uniform's name with its array shape or its sampler state."""

    vertex: Callable[..., Any] | None
    fragment: Callable[..., Any] | None
    uniforms: tuple[tuple[str, SamplerState | tuple[int, ...]], ...]


class ShaderFeatures(NamedTuple):
    """The key of one shading program.

    `attributes` lists the vertex arrays with their component counts. `vertices_per_primitive` is 1, 2 or 3 for points,
    lines or triangles. `is_wireframe` means triangles drawn as points or lines. `displaced` means that the vertex
    shader changes positions.
    """

    attributes: tuple[tuple[str, int], ...]
    vertices_per_primitive: int = 3
    is_wireframe: bool = False
    shading: ShadeModel = ShadeModel.PER_PIXEL
    lighting: BlinnPhongFeatures | None = None
    two_sided: bool = False
    units: tuple[TextureUnitFeatures, ...] = ()
    fog: FogMode | None = None
    clipped: bool = False
    alpha_test: Compare | None = None
    screen_door: bool = False
    dashed: bool = False
    round_points: bool = False
    keeps_alpha: bool = False
    depth_image: SamplerState | None = None
    shaders: UserShaders | None = None
    displaced: bool = False
    physical: PbrFeatures | None = None
    is_panorama: bool = False
    lights: LightFeatures = NO_LIGHT_FEATURES

    @property
    def is_transmissive(self) -> bool:
        """Whether the shader refracts what lies behind the surface."""
        return self.physical is not None and not self.physical.unlit and Lobe.TRANSMISSION in self.physical.lobes
