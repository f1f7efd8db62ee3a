"""ShaderKey: everything that determines a shader variant, and therefore its cache key."""

from enum import Enum, auto
from typing import NamedTuple

from grove3d.shading.features import ShaderFeatures
from grove3d.shading.fragment import outputs_linear_color
from grove3d.shading.tone_mapping import ToneCurve


class MaterialLayout(NamedTuple):
    """The layout of a material's data: its textures, then its uniforms as (name, size)."""

    textures: tuple[str, ...]
    array_textures: tuple[str, ...]
    """The `textures` that are texture array layers, read with hardware samplers."""
    uniforms: tuple[tuple[str, int], ...]


class ShaderMode(Enum):
    """What a fragment shader outputs."""

    COLOR = auto()
    COLLECT_FRAGMENTS = auto()
    """Append fragments to the A-buffer."""
    DEPTH = auto()
    AOV = auto()
    REFINE_DEPTH = auto()
    """See depth_refinement.py."""


class PassFeatures(NamedTuple):
    """The properties of a render pass that affect its shaders."""

    light_kinds: tuple[bool, ...] = ()
    """For each LightKind, whether the pass has such a light."""
    antialias: bool = False
    has_partial_viewport: bool = False
    has_inline_tables: bool = True
    """Whether the lighting tables are in the uniform buffer, after the PassUniforms."""
    page_offsets: tuple[int, ...] = ()
    """See `BufferAllocator.page_offsets`."""
    has_single_light_set: bool = False
    """Whether all objects share one light set, so that shaders need no per-object lookup."""
    is_peeled: bool = False
    tone_curve: ToneCurve = None
    has_float_samples: bool = False

    def reduce_for(self, features: ShaderFeatures) -> "PassFeatures":
        """Return a copy with the fields that do not affect `features` reset, so that fewer variants are compiled."""
        light_kinds = self.light_kinds if features.lighting or features.physical else ()
        antialias = self.antialias and features.vertices_per_primitive < 3
        tone_curve = self.tone_curve if outputs_linear_color(features) else None
        return self._replace(light_kinds=light_kinds, antialias=antialias, tone_curve=tone_curve)


class ShaderKey(NamedTuple):
    """Identifies a shader variant. With `is_aov_only`, it discards fragments at or below the alpha threshold."""

    features: ShaderFeatures
    layout: MaterialLayout
    aov_features: ShaderFeatures | None = None
    has_polygon_offset: bool = False
    has_outline_bias: bool = False
    outline_cull: int = 0
    """1 culls the outlines of back faces, and -1 those of front faces."""
    mode: ShaderMode = ShaderMode.COLOR
    is_aov_only: bool = False
    pass_features: PassFeatures = PassFeatures()
