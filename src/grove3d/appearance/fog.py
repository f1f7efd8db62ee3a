"""FogSettings: the colour and falloff of fog, independent of its region of influence."""

from grove3d.core.animatable import Animatable
from grove3d.core.attribute_types import Choice, Color, Number
from grove3d.shading.modes import FogMode


class FogSettings(Animatable):
    """Linear or exponential fog of one `color` (RGB, 0 to 1).

    At view-space depth z, the surface colour has the weight `(far - z) / (far - near)` or `exp(-density z)`. `near` and
    `far` are view-space distances, and `density` is per unit of distance.
    """

    mode = Choice(FogMode, FogMode.LINEAR)
    color = Color((0, 0, 0))
    near = Number(0)
    far = Number(1)
    density = Number(1, 0)
