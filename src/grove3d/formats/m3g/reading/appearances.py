"""Conversion of M3G images, textures, materials, fog, appearances and backgrounds to scene objects."""

import numpy as np

from grove3d.appearance.appearance import Appearance
from grove3d.appearance.image import Image2D
from grove3d.appearance.material import Material
from grove3d.appearance.texture import Texture2D
from grove3d.appearance.texture_unit import TextureUnit
from grove3d.core.errors import InvalidValueError
from grove3d.formats.m3g import schema, user_parameters
from grove3d.formats.m3g.reading.animation import attach_tracks
from grove3d.formats.m3g.reading.builder import (
    M3GSceneBuilder,
    get_non_default_values,
    get_trs_attributes,
    get_unset_attributes,
)
from grove3d.formats.m3g.reading.files import LinkedImage
from grove3d.scene.background import Background
from grove3d.scene.influences import Fog


def build_image(builder: M3GSceneBuilder, record: schema.Image2D) -> Image2D | None:
    if isinstance(record, LinkedImage):
        return record.decoded
    channel_count, shape = schema.CHANNEL_COUNTS[record.format], (record.height, record.width)
    attributes = {"format": record.format, **builder.get_identity_attributes(record)}
    if record.mutable:
        return Image2D(np.full((*shape, channel_count), 255, np.uint8), **attributes)
    palette_size = min(len(record.palette) // channel_count, 256)
    byte_count = record.width * record.height * (1 if len(record.palette) else channel_count)
    if len(record.pixels) < byte_count:
        raise InvalidValueError(f"pixels has {len(record.pixels):,} bytes, expected {byte_count:,}")
    if not len(record.palette):
        return Image2D(record.pixels[:byte_count].reshape(*shape, channel_count), **attributes)
    palette_indices = record.pixels[:byte_count].reshape(shape)
    # extra entries are undefined in M3G
    palette = np.zeros((max(palette_size, int(palette_indices.max()) + 1), channel_count), np.uint8)
    palette[:palette_size] = record.palette[: palette_size * channel_count].reshape(-1, channel_count)
    return Image2D(palette_indices, palette=palette, **attributes)


def _build_texture(builder: M3GSceneBuilder, record: schema.Texture2D) -> Texture2D | None:
    if (image := builder.build_cached(build_image, record.image)) is None:
        return None
    filters = {"mag_filter": record.filter, "min_filter": record.filter}
    texture = Texture2D(image, origin="top_left", **record.get_values("wrap mipmap_filter"), **filters)
    if texture.mipmap_filter and image.translucent:
        texture.coverage_mipmaps = False  # M3G engines box-filter colour and alpha independently
    return texture


def _build_texture_unit(builder: M3GSceneBuilder, record: schema.Texture2D, unit_index: int) -> TextureUnit | None:
    if (texture := builder.build_cached(_build_texture, record)) is None:
        return None
    attributes = (
        get_non_default_values(record, "mode blend_color")
        | get_trs_attributes(record)
        | builder.get_identity_attributes(record)
    )
    return attach_tracks(
        builder, record, TextureUnit(texture, texcoord_set=unit_index, matrix=record.matrix, **attributes)
    )


def _build_material(builder: M3GSceneBuilder, record: schema.Material, local_viewer: bool) -> Material:
    material = Material(
        **record.get_values("ambient diffuse emissive specular shininess"),
        color_target="ambient_and_diffuse" if record.tracks_vertex_colors else "none",
        local_viewer=local_viewer,
        separate_specular=False,
        **builder.get_identity_attributes(record),
    )
    return attach_tracks(builder, record, material)


def _build_fog(builder: M3GSceneBuilder, record: schema.Fog) -> Fog:
    return attach_tracks(
        builder,
        record,
        Fog(**record.get_values("mode color density near far"), **builder.get_identity_attributes(record)),
    )


def uses_vertex_colors(record: schema.Appearance | None) -> bool:
    return record is not None and (record.material is None or record.material.tracks_vertex_colors)


def _get_write_masks(
    builder: M3GSceneBuilder, record: schema.Appearance, compositing: schema.CompositingMode
) -> dict[str, bool]:
    """Return the `color_write` and `alpha_write` attributes.

    Phone framebuffers have no alpha, so exporters set `alpha_write` arbitrarily. Applying it would hide the model in a
    frame with a transparent background.
    """
    if user_parameters.is_literal(record):
        return get_non_default_values(compositing, "color_write alpha_write")
    if compositing.color_write or builder.file_set.masks_all_color:
        return {}
    return {"color_write": False, "alpha_write": False}


def build_appearance(
    builder: M3GSceneBuilder, record: schema.Appearance, color_buffer: schema.VertexBuffer | None
) -> Appearance:
    """Build an appearance. Its `color` is the default colour of `color_buffer`, if that is not None."""
    polygon_mode, compositing = (
        record.polygon_mode or schema.PolygonMode(),
        record.compositing or schema.CompositingMode(),
    )
    units = [
        builder.build_optional(_build_texture_unit, texture, unit_index)
        for unit_index, texture in enumerate(record.textures)
    ]
    appearance = Appearance(
        material=builder.build_optional(_build_material, record.material, polygon_mode.local_viewer),
        textures=[unit for unit in units if unit is not None],
        fog=builder.build_optional(_build_fog, record.fog),
        mirror_flips_faces=True,
        depth_sort=False,
        depth_test="less_or_equal" if compositing.depth_test else "always",
        **get_non_default_values(record, "layer"),
        **polygon_mode.get_values("cull shading winding two_sided_lighting"),
        **compositing.get_values("blend depth_write"),
        **get_non_default_values(compositing, "alpha_threshold polygon_offset_factor polygon_offset_units"),
        **_get_write_masks(builder, record, compositing),
        **builder.get_identity_attributes(record, PolygonMode=polygon_mode, CompositingMode=compositing),
    )
    if get_unset_attributes(record, ["depth_write"]):
        appearance.update(depth_write=None, depth_sort=True)
    if color_buffer is not None:
        attach_tracks(builder, color_buffer, appearance.update(color=color_buffer.color))
    return appearance


def build_background(builder: M3GSceneBuilder, record: schema.Background) -> Background:
    """Build a background. Phones ignore its alpha, so exporters write any value: use 1 unless `record` is literal."""
    background = Background(
        record.color if user_parameters.is_literal(record) else record.color[:3],
        image=builder.build_optional(build_image, record.image),
        **record.get_values("repeat_x repeat_y clear_color clear_depth"),
        **builder.get_identity_attributes(record),
    )
    if background.image is not None:
        background.crop = record.crop
    return attach_tracks(builder, record, background)
