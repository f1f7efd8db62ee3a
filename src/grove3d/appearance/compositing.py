"""Framebuffer operations on shaded fragments: blending, the stencil test and logical raster operations."""

from enum import StrEnum, auto

from grove3d.core.attribute_types import Choice, Integer
from grove3d.core.objects import SceneObject
from grove3d.shading.modes import Compare


class BlendFactor(StrEnum):
    ZERO = auto()
    ONE = auto()
    SRC_ALPHA = auto()
    ONE_MINUS_SRC_ALPHA = auto()
    SRC_COLOR = auto()
    ONE_MINUS_SRC_COLOR = auto()
    DST_COLOR = auto()
    ONE_MINUS_DST_COLOR = auto()


class Blend(StrEnum):
    """The blend equation, for source colour S, source alpha a and destination colour D: REPLACE `S`, ALPHA `S a + D (1
    - a)`, ALPHA_ADD `S a + D`, MODULATE `S D` and MODULATE_X2 `2 S D`.

    AUTO is ALPHA if any alpha is below 1, and REPLACE otherwise. SCREEN_DOOR discards a fraction `1 - a` of the pixels
    by ordered dithering, and replaces the rest.
    """

    AUTO = auto()
    REPLACE = auto()
    ALPHA = auto()
    ALPHA_ADD = auto()
    MODULATE = auto()
    MODULATE_X2 = auto()
    SCREEN_DOOR = auto()


BLEND_FACTORS = {
    Blend.ALPHA: (BlendFactor.SRC_ALPHA, BlendFactor.ONE_MINUS_SRC_ALPHA),
    Blend.ALPHA_ADD: (BlendFactor.SRC_ALPHA, BlendFactor.ONE),
    Blend.MODULATE: (BlendFactor.DST_COLOR, BlendFactor.ZERO),
    Blend.MODULATE_X2: (BlendFactor.DST_COLOR, BlendFactor.SRC_COLOR),
}


class RasterOp(StrEnum):
    """Bitwise operations on source and destination colour.

    In this order, OpenGL's, a member's index is its truth table.
    """

    CLEAR = auto()
    AND = auto()
    AND_REVERSE = auto()
    COPY = auto()
    AND_INVERTED = auto()
    NOOP = auto()
    XOR = auto()
    OR = auto()
    NOR = auto()
    EQUIV = auto()
    INVERT = auto()
    OR_REVERSE = auto()
    COPY_INVERTED = auto()
    OR_INVERTED = auto()
    NAND = auto()
    SET = auto()


class StencilOp(StrEnum):
    """An update of the stencil value. INCREMENT and DECREMENT saturate at 255 and 0."""

    KEEP = auto()
    ZERO = auto()
    REPLACE = auto()
    INCREMENT = auto()
    DECREMENT = auto()
    INVERT = auto()


class Stencil(SceneObject):
    """The stencil test: a fragment passes if `reference & read_mask` satisfies `function` against the stored `value &
    read_mask`.

    `on_fail`, `on_depth_fail` or `on_pass` then updates the bits of the stored 8-bit value that `write_mask` selects.
    """

    function = Choice(Compare, Compare.ALWAYS)
    reference = Integer(0, 0, 255)
    read_mask = Integer(255, 0, 255)
    write_mask = Integer(255, 0, 255)
    on_fail = Choice(StencilOp, StencilOp.KEEP)
    on_depth_fail = Choice(StencilOp, StencilOp.KEEP)
    on_pass = Choice(StencilOp, StencilOp.KEEP)
