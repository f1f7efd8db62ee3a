"""Material: the fixed-function Blinn-Phong model of Java 3D, M3G and OpenGL."""

from typing import Any

from grove3d.core.animatable import Animatable
from grove3d.core.attribute_types import Choice, Color, Flag, Nullable, Number
from grove3d.shading.modes import ColorTarget


class Material(Animatable):
    """Blinn-Phong lighting, computed on colour values without sRGB decoding. Alpha is that of `diffuse`.

    Colours are RGB or RGBA from 0 to 1, and `shininess` is the specular exponent. If `ambient` is None, ambient light
    uses the diffuse colour. `local_viewer=False` puts the eye at infinity for specular highlights. `separate_specular`
    adds highlights after texturing; otherwise they are textured too.
    """

    diffuse = Color((0.8, 0.8, 0.8))
    ambient = Nullable(Color())
    emissive = Color((0, 0, 0))
    specular = Color((0, 0, 0))
    shininess = Number(32, 0)
    color_target = Choice(ColorTarget, ColorTarget.AMBIENT_AND_DIFFUSE)
    local_viewer = Flag(True)
    separate_specular = Flag(True)


def convert_shininess_to_roughness(shininess: Any) -> Any:
    """Return the PBR roughness with the highlight width of `shininess`, a number or array (Walter et al. 2007)."""
    return (2 / (shininess + 2)) ** 0.25
