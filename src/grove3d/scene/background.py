"""Background: the clear colour, skybox, panorama, image and distant geometry behind a scene."""

from typing import Any

from grove3d.appearance.hdr_image import convert_to_panorama
from grove3d.appearance.image import Image2D
from grove3d.appearance.texture import TextureCubeMap
from grove3d.core.animatable import Animatable
from grove3d.core.attribute_types import Color, Direction, Flag, Integer, Nullable, Number, Ref, TupleOf
from grove3d.core.errors import InvalidValueError
from grove3d.scene.node import Node


class Background(Animatable):
    """A colour, with an optional cube map, panorama, image and geometry drawn over it in that order, without fog.

    - `color`: RGB or RGBA from 0 to 1. An alpha below 1 gives a transparent frame.
    - `crop`: (x, y, width, height) in pixels, the region of `image` that fills the viewport. None is the whole image,
      and assigning `image` resets it to None.
    - `repeat_x`, `repeat_y`: tile the image. Otherwise `color` shows outside its edges.
    - `panorama`: an equirectangular image, as for EnvironmentLight. Its radiance is multiplied by `panorama_intensity`,
      exposed and tone mapped. `panorama_blur` is from 0 to 1, like the roughness of a mirror that reflects it, and
      `panorama_orientation` is a quaternion (x, y, z, w) that rotates it.
    - `geometry`: a node drawn at infinity, so that only the camera's rotation affects it.
    - `clear_color`, `clear_depth`: used only by a Canvas.
    """

    color = Color((0, 0, 0))
    image = Nullable(Ref(Image2D, factory=Image2D), resets="crop")
    crop = Nullable(TupleOf(Integer(), (0, 0, 0, 0), 4, 4))
    repeat_x = Flag(False)
    repeat_y = Flag(False)
    cube_map = Nullable(Ref(TextureCubeMap, factory=TextureCubeMap))
    panorama = Nullable(Ref(Image2D, factory=convert_to_panorama))
    panorama_intensity = Number(1, 0)
    panorama_blur = Number(0, 0, 1)
    panorama_orientation = Direction(4, (0, 0, 0, 1), unit=True)
    geometry = Nullable(Ref(Node))
    clear_color = Flag(True)
    clear_depth = Flag(True)

    def __init__(self, color: Any = (0, 0, 0), **attributes: Any) -> None:
        super().__init__(color=color, **attributes)

    def validate(self) -> None:
        if self.crop is not None and min(self.crop[2:]) < 0:
            raise InvalidValueError(f"Background.crop cannot have a negative width or height, got {self.crop}")
