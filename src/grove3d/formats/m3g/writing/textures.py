"""Conversion of images and texture units to M3G records, with power-of-two resizing and emulated mirror wrapping."""

from typing import NamedTuple

import numpy as np

from grove3d.appearance.hdr_image import HdrImage
from grove3d.appearance.image import Image2D
from grove3d.appearance.texture import Origin, Texture2D
from grove3d.appearance.texture_unit import TextureUnit
from grove3d.core.attribute_types import NDArray
from grove3d.formats.common import images
from grove3d.formats.m3g import schema
from grove3d.formats.m3g.writing.animation import convert_tracks
from grove3d.formats.m3g.writing.context import M3GExportContext
from grove3d.formats.m3g.writing.transforms import copy_transform, drop_identity
from grove3d.scene.node import Node
from grove3d.shading.modes import TextureMode, Wrap


def convert_image(context: M3GExportContext, image: Image2D) -> schema.Image2D:
    image.validate()
    palette, pixels = ((), image.channels()) if image.palette is None else (image.palette, image.pixels)
    record = schema.Image2D(
        format=image.actual_format, width=image.width, height=image.height, palette=palette, pixels=pixels
    )
    return context.assign_identity(record, image)


def copy_with_pixels(image: Image2D, pixels: NDArray, keep_format: bool = True) -> Image2D:
    """Return an image of `pixels` with the name, user id and user object of `image`."""
    identity = {"name": image.name, "user_id": image.user_id, "user_object": image.user_object}
    return Image2D(pixels, format=image.format if keep_format else None, **identity)


def resize_image(image: Image2D, size: tuple[int, int], smooth: bool = True) -> Image2D:
    """Return `image` at `size` (width, height). Upscaling is nearest-neighbour unless `smooth`."""
    if size == image.size:
        return image
    if smooth or size[0] < image.width or size[1] < image.height:
        return copy_with_pixels(image, images.resize_pixels(image.channels(), size))
    columns, rows = (
        (np.arange(new_length) * 2 + 1) * old_length // (2 * new_length)
        for new_length, old_length in zip(size, image.size, strict=True)
    )
    return copy_with_pixels(image, image.channels()[rows[:, None], columns])


def report_clamped_radiance(context: M3GExportContext, root: Node) -> None:
    if any(image.get_radiance().max() > 1 for image in root.find_all(HdrImage)):
        context.report_unsupported("radiance over 1 in HDR images")


def report_downscaling(context: M3GExportContext) -> None:
    context.report_unsupported(f"the full resolution of images over {context.texture_size} pixels per side")


class TextureAdjustment(NamedTuple):
    """The changes to a texture's image and coordinates for M3G, which has a top-left origin and no mirrored repeat."""

    flip_image: bool = False
    flip_t: bool = False
    mirror: tuple[bool, ...] = (False, False)

    @classmethod
    def from_unit(cls, unit: TextureUnit) -> "TextureAdjustment":
        is_bottom_up = unit.texture.origin == Origin.BOTTOM_LEFT
        if unit.tracks:  # the animated transform applies last, so flip the image and not the coordinates
            return cls(flip_image=is_bottom_up)
        return cls(False, is_bottom_up, tuple([wrap == Wrap.MIRROR for wrap in unit.texture.wrap[:2]]))

    def compute_matrix(self) -> NDArray:
        flip = np.array([[1, 0, 0, 0], [0, -1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]]) if self.flip_t else np.eye(4)
        scaled: NDArray = np.diag([0.5 if is_mirrored else 1 for is_mirrored in (*self.mirror, False, False)]) @ flip
        return scaled


def _convert_texture_image(
    context: M3GExportContext, image: Image2D, flip: bool, mirror: tuple[bool, ...], smooth: bool
) -> schema.Image2D:
    for side, is_mirrored in zip(image.size, mirror, strict=True):
        if side > context.texture_size:
            report_downscaling(context)
        elif is_mirrored and 2 * side > context.texture_size:
            context.report_unsupported(
                f"the full resolution of mirrored textures over {context.texture_size // 2} pixels"
            )
    if flip or any(mirror):
        pixels = image.channels()[:: -1 if flip else 1]
        for axis in [axis for axis, is_mirrored in zip((1, 0), mirror, strict=True) if is_mirrored]:
            pixels = np.concatenate([pixels, np.flip(pixels, axis)], axis)
        image = copy_with_pixels(image, pixels)
    width, height = (min(1 << (side - 1).bit_length(), context.texture_size) for side in image.size)
    return context.build_cached(convert_image, resize_image(image, (width, height), smooth))


def convert_texture_unit(context: M3GExportContext, unit: TextureUnit) -> schema.Texture2D:
    """Convert `unit`. If it has no transform, the caller bakes the adjustment's matrix into the texture coordinates."""
    texture, adjustment = unit.texture, TextureAdjustment.from_unit(unit)
    assert isinstance(texture, Texture2D)
    wraps = [
        "repeat" if is_mirrored or wrap in (Wrap.REPEAT, Wrap.MIRROR) else "clamp"
        for wrap, is_mirrored in zip(texture.wrap, adjustment.mirror, strict=False)
    ]
    context.export_warnings.add_if(
        {
            "texture borders": {Wrap.BORDER, Wrap.HALF_BORDER}.intersection(texture.wrap[:2]),
            "mirroring of animated textures": Wrap.MIRROR in texture.wrap[:2] and unit.tracks,
            "Texture2D.min_filter": texture.min_filter != texture.mag_filter,
            "texture combiners": unit.mode == TextureMode.COMBINE,
        }
    )
    context.report_unsupported_attributes(
        texture, "image mag_filter min_filter mipmap_filter coverage_mipmaps wrap border_color origin"
    )
    record = schema.Texture2D(
        image=context.build_cached(
            _convert_texture_image,
            texture.image,
            adjustment.flip_image,
            adjustment.mirror,
            texture.mag_filter == "linear",
        ),
        blend_color=unit.blend_color[:3],
        mode=TextureMode.MODULATE if unit.mode == TextureMode.COMBINE else unit.mode,
        wrap=wraps,
        mipmap_filter=texture.mipmap_filter,
        filter=texture.mag_filter,
    )
    if drop_identity(adjustment.compute_matrix()) is None:
        copy_transform(record, unit, unit.matrix)
    elif (transform := unit.transform) is not None:
        record.matrix = adjustment.compute_matrix() @ transform
    convert_tracks(context, record, unit)
    return context.assign_identity(record, unit, texture)
