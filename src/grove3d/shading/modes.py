"""Enumerations of fixed-function shading state. Attributes accept a member or its name, such as "modulate"."""

from enum import StrEnum, auto


class ShadeModel(StrEnum):
    """Where lighting is computed. FLAT uses the colour of a primitive's last vertex; FACETED uses face normals."""

    PER_PIXEL = auto()
    GOURAUD = auto()
    FLAT = auto()
    FACETED = auto()


class ColorTarget(StrEnum):
    """The material colours that vertex colours replace."""

    NONE = auto()
    AMBIENT = auto()
    DIFFUSE = auto()
    AMBIENT_AND_DIFFUSE = auto()
    EMISSIVE = auto()
    SPECULAR = auto()


class ImageFormat(StrEnum):
    ALPHA = auto()
    LUMINANCE = auto()
    LUMINANCE_ALPHA = auto()
    RGB = auto()
    RGBA = auto()

    @property
    def has_alpha(self) -> bool:
        return self not in (ImageFormat.LUMINANCE, ImageFormat.RGB)


class Filter(StrEnum):
    NEAREST = auto()
    LINEAR = auto()


class Wrap(StrEnum):
    """How texture coordinates outside 0..1 are sampled.

    CLAMP repeats the edge texel and BORDER gives the border colour. HALF_BORDER is Java 3D's CLAMP: the coordinate is
    clamped to 0..1, where linear filtering blends the edge texel and the border colour equally.
    """

    REPEAT = auto()
    MIRROR = auto()
    CLAMP = auto()
    BORDER = auto()
    HALF_BORDER = auto()


class TextureMode(StrEnum):
    """The texture function that combines a texel with the previous unit's colour."""

    REPLACE = auto()
    MODULATE = auto()
    DECAL = auto()
    BLEND = auto()
    ADD = auto()
    COMBINE = auto()


class CombineMode(StrEnum):
    REPLACE = auto()
    MODULATE = auto()
    ADD = auto()
    ADD_SIGNED = auto()
    SUBTRACT = auto()
    INTERPOLATE = auto()
    DOT3 = auto()


class CombineSource(StrEnum):
    """A combiner input: the texel, the previous unit's colour, the untextured PRIMARY colour or `blend_color`."""

    TEXTURE = auto()
    PREVIOUS = auto()
    PRIMARY = auto()
    CONSTANT = auto()


class CombineOperand(StrEnum):
    COLOR = auto()
    ONE_MINUS_COLOR = auto()
    ALPHA = auto()
    ONE_MINUS_ALPHA = auto()


class GenerationMode(StrEnum):
    OBJECT_LINEAR = auto()
    EYE_LINEAR = auto()
    SPHERE_MAP = auto()
    NORMAL_MAP = auto()
    REFLECTION_MAP = auto()


class PlaneSpace(StrEnum):
    """The space of EYE_LINEAR planes: WORLD, as in Java 3D, or EYE, which moves with the camera."""

    WORLD = auto()
    EYE = auto()


class FogMode(StrEnum):
    LINEAR = auto()
    EXPONENTIAL = auto()


class Compare(StrEnum):
    """Compares a new value with a stored or reference value.

    Bits 0 to 2 of a member's index mean less, equal, greater.
    """

    NEVER = auto()
    LESS = auto()
    EQUAL = auto()
    LESS_OR_EQUAL = auto()
    GREATER = auto()
    NOT_EQUAL = auto()
    GREATER_OR_EQUAL = auto()
    ALWAYS = auto()
