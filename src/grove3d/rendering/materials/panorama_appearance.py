"""PanoramaAppearance: the internal appearance of a Background's panorama."""

from grove3d.appearance.appearance import Appearance
from grove3d.appearance.texture import Texture2D
from grove3d.core.attribute_types import Number, Ref


class PanoramaAppearance(Appearance):
    """Shows the HDR texture `panorama`, times `intensity`, in the direction of each object-space position."""

    panorama = Ref(Texture2D)
    intensity = Number(1)
