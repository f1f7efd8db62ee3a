"""Sprites and rasters as textured unit quads with screen-space positioning parameters."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple
from weakref import WeakValueDictionary

from grove3d.appearance.image import Image2D
from grove3d.appearance.texture import Texture2D
from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.geometry.geometry import Geometry
from grove3d.scene.sprite import ClippedCrop, Raster, ScreenImage, Sprite3D

_CROP_TEXTURES = CacheKey[WeakValueDictionary[object, Texture2D]]()
_DEPTH_IMAGE = CacheKey["DepthImage"]()


@cache
def get_unit_quad() -> Geometry:
    """Return the shared quad from (0, 0) to (1, 1), whose texture coordinates equal its positions."""
    texcoords = [(0, 0), (1, 0), (1, 1), (0, 1)]
    return Geometry([(x, y, 0) for x, y in texcoords], [(0, 1, 2), (0, 2, 3)], texcoords=texcoords)


@dataclass(frozen=True, eq=False)
class DepthImage:
    """A raster's per-pixel distances along the view axis, top row first."""

    distances: NDArray


class SpriteQuad(NamedTuple):
    """The image region and positioning of a sprite or raster. Equal quads with one appearance share a batch."""

    image: Image2D
    window: ClippedCrop
    size: tuple[int, int]
    scaled: bool = False
    smooth: bool = False
    centered: bool = True
    offset: tuple[int, ...] = (0, 0)
    clip_position: bool = False
    depth: DepthImage | None = None

    def get_texture(self) -> Texture2D:
        """Return `window` as a separate texture, so that filtering never reads outside the crop.

        Quads with the same window share the texture while any of them is in use.
        """
        image, key = self.image, (self.window.pixels, self.scaled, self.smooth)
        texture_cache = get_or_build(image, _CROP_TEXTURES, image.sources, WeakValueDictionary[object, Texture2D])
        return texture_cache.get(key) or texture_cache.setdefault(key, self._create_texture())

    def _create_texture(self) -> Texture2D:
        left, top, right, bottom = self.window.pixels
        return Texture2D(
            Image2D(self.image.channels()[top:bottom, left:right], format=self.image.format),
            origin="top_left",
            wrap="clamp",
            mag_filter="linear" if self.scaled and self.smooth else "nearest",
            min_filter="linear" if self.scaled else "nearest",
            mipmap_filter="linear" if self.scaled else None,
        )


def build_sprite_quad(node: ScreenImage) -> SpriteQuad | None:
    """Return the quad that `node` draws, or None if its crop window is empty."""
    node.validate()
    window, (_, _, width, height) = node.clip_crop(), node.actual_crop
    if window is None:
        return None
    if isinstance(node, Sprite3D):
        return SpriteQuad(node.image, window, (abs(width), abs(height)), node.scaled, node.smooth)
    assert isinstance(node, Raster)
    depth, distances, (left, top, right, bottom) = None, node.depth, window.pixels
    if distances is not None:
        depth = get_or_build(
            node, _DEPTH_IMAGE, (distances, *window.pixels), lambda: DepthImage(distances[top:bottom, left:right])
        )
    size = abs(width), abs(height)
    return SpriteQuad(
        node.image, window, size, centered=False, offset=node.offset, clip_position=node.clip_position, depth=depth
    )
