"""Screen-aligned images: M3G's Sprite3D and Java 3D's Raster."""

from typing import Any, NamedTuple

import numpy as np

from grove3d.appearance.appearance import Appearance
from grove3d.appearance.image import Image2D
from grove3d.core import limits
from grove3d.core.attribute_types import Flag, Integer, NDArray, Nullable, Ref, TupleOf, make_read_only, to_float_array
from grove3d.core.attributes import Attribute
from grove3d.core.errors import InvalidValueError
from grove3d.scene.node import Node
from grove3d.scene.shape import DEFAULT_APPEARANCE

MAX_CROP = limits.IMAGE_SIDE
"""The largest crop width or height. No image is larger, so the default crop is always the whole image."""


class _CropRectangle(TupleOf[int]):
    def convert(self, value: Any) -> tuple[Any, ...]:
        crop = super().convert(value)
        limits.check("a crop's longer side", max(map(abs, crop[2:])), MAX_CROP)
        return crop


class ClippedCrop(NamedTuple):
    """The intersection of a crop rectangle with its image.

    `pixels` is (left, top, right, bottom) in the image. `edges` holds the same four edges as fractions of the crop,
    from its top left; they are reversed for a mirrored crop.
    """

    pixels: tuple[int, int, int, int]
    edges: tuple[float, float, float, float]


class ScreenImage(Node):
    """Base class of nodes that draw the region `crop` of `image`, aligned with the screen.

    `crop` is (x, y, width, height) in pixels. None is the whole image, and assigning `image` resets it to None. A
    negative width or height mirrors the same pixels. Regions outside the image are not drawn. Only the colour, fog,
    layer and compositing attributes of `appearance` apply; None hides the node.
    """

    image = Ref(Image2D, factory=Image2D, resets="crop")
    crop = Nullable(_CropRectangle(Integer(), (0, 0, 0, 0), 4, 4))
    appearance = Nullable(Ref(Appearance))

    def __init__(self, image: Any, appearance: Appearance | None = DEFAULT_APPEARANCE, **attributes: Any) -> None:
        super().__init__(
            image=image, appearance=Appearance() if appearance is DEFAULT_APPEARANCE else appearance, **attributes
        )

    @property
    def actual_crop(self) -> tuple[int, ...]:
        """`crop`, or the whole image if that is None, as (x, y, width, height) in pixels."""
        return self.crop or (0, 0, self.image.width, self.image.height)

    def clip_crop(self) -> ClippedCrop | None:
        """Internal. Return the crop clipped to the image, or None if they do not overlap."""
        x, y, width, height = self.actual_crop
        left, right = max(x, 0), min(x + abs(width), self.image.width)
        top, bottom = max(y, 0), min(y + abs(height), self.image.height)
        if left >= right or top >= bottom:
            return None
        x_origin, y_origin = float(width < 0), float(height < 0)
        edges = (
            x_origin + (left - x) / width,
            y_origin + (top - y) / height,
            x_origin + (right - x) / width,
            y_origin + (bottom - y) / height,
        )
        return ClippedCrop((left, top, right, bottom), edges)


class Sprite3D(ScreenImage):
    """A screen-aligned image centred on the node's origin, at that point's depth. It ignores rotation.

    If `scaled`, it is a unit square whose sides have the lengths of the node's X and Y axes. Otherwise it covers as
    many pixels as its crop, at any distance. `smooth` enables linear filtering when it is magnified.
    """

    scaled = Flag(True, fixed=True)
    smooth = Flag(False)


class _DepthArray(Attribute[NDArray]):
    def convert(self, value: Any) -> NDArray:
        depths = to_float_array(value).astype(np.float32, copy=False)
        if depths.ndim != 2:
            raise ValueError(f"expected a (height, width) array of distances, got shape {depths.shape}")
        if (depths < 0).any():
            raise ValueError(f"expected non-negative distances, got {depths.min():g}")
        return make_read_only(depths)


class Raster(ScreenImage):
    """An unscaled block of pixels whose top left is `offset` (x, y) pixels right of and below the node's projected
    origin.

    With `clip_position`, nothing is drawn while the origin is outside the view. `depth` is a (height, width) array of
    each pixel's distance along the view axis, as in a Frame; pixels where it is 0 are not drawn.
    """

    offset = TupleOf(Integer(low=-MAX_CROP, high=MAX_CROP), (0, 0), 2, 2)
    clip_position = Flag(True)
    depth = Nullable(_DepthArray())

    def validate(self) -> None:
        if self.depth is not None and self.depth.shape != self.image.size[::-1]:
            raise InvalidValueError(f"depth has shape {self.depth.shape}, but the image has {self.image.size[::-1]}")
