"""Exports texture units as glTF textures and samplers, and assigns their TEXCOORD_n sets."""

import math
from typing import NamedTuple

import numpy as np

from grove3d.appearance.texture import Origin, Texture, Texture2D
from grove3d.appearance.texture_unit import TextureUnit
from grove3d.formats.baking import textures
from grove3d.formats.gltf import schema
from grove3d.formats.gltf.writing.document_builder import DocumentBuilder
from grove3d.formats.gltf.writing.export_warnings import GltfExportWarnings
from grove3d.shading.modes import Wrap

_FILTER_CODES = {filters: code for code, filters in schema.FILTERS.items()}
_WRAP_CODES = {wrap: code for code, wrap in schema.WRAP_MODES.items()}
_EXPORTED_ATTRIBUTES = (
    "image",
    "mag_filter",
    "min_filter",
    "mipmap_filter",
    "anisotropy",
    "wrap",
    "origin",
    "coverage_mipmaps",
)
_MAX_PRESERVED_SETS = 16
"""Sets with a higher index are renumbered, because glTF requires an array for every lower index."""
_FLIP_V = np.array([[1, 0, 0], [0, -1, 1], [0, 0, 1]])


class TexcoordSource(NamedTuple):
    """The source of one TEXCOORD_n: the geometry's set `set_index`, or coordinates baked from `unit`."""

    set_index: int
    flip_v: bool
    unit: TextureUnit | None = None


def has_same_texcoords(unit: TextureUnit, other: TextureUnit) -> bool:
    transforms = [
        np.eye(4) if texture_unit.transform is None else texture_unit.transform for texture_unit in (unit, other)
    ]
    sources = [
        (textures.has_generated_texcoords(texture_unit) and texture_unit.generation, texture_unit.texcoord_set)
        for texture_unit in (unit, other)
    ]
    return sources[0] == sources[1] and np.array_equal(transforms[0], transforms[1])


class GltfTextureWriter:
    def __init__(self, builder: DocumentBuilder, export_warnings: GltfExportWarnings) -> None:
        self.builder, self.export_warnings = builder, export_warnings
        self._texture_indices: dict[Texture, int] = {}
        self._transformed_units: dict[int, tuple[schema.TextureInfo, TextureUnit]] = {}
        """By the id of the textureInfo, which the value keeps alive."""

    def check_supported(self, unit: TextureUnit) -> bool:
        """Return whether `unit` has a Texture2D, and record an export warning if not."""
        is_2d = isinstance(unit.texture, Texture2D)
        self.export_warnings.add_if({type(unit.texture).__name__: not is_2d})
        return is_2d

    def add_texture_info(
        self, unit: TextureUnit, texcoord_sources: list[TexcoordSource | None], texture: Texture | None = None
    ) -> schema.TextureInfo:
        """Return a textureInfo for `unit`, with `texture` as an optional override, and extend `texcoord_sources`."""
        texture_info = schema.TextureInfo(self._add_texture(texture or unit.texture))
        texcoord_source = TexcoordSource(unit.texcoord_set, unit.texture.origin == Origin.BOTTOM_LEFT)
        transform = (
            None
            if textures.has_generated_texcoords(unit)
            else _decompose_texture_transform(unit, texcoord_source.flip_v)
        )
        if transform is None:
            texcoord_source = texcoord_source._replace(unit=unit)
            self.export_warnings.add_if({"view-dependent texture coordinates": textures.is_view_dependent(unit)})
        elif transform != schema.TextureTransform():
            self.builder.declare_extension(schema.TEXTURE_TRANSFORM)
            texture_info.extensions = schema.TextureInfoExtensions(transform)
        if transform is not None:
            self._transformed_units[id(texture_info)] = texture_info, unit
        texture_info.tex_coord = _assign_texcoord_set(texcoord_sources, texcoord_source)
        self.builder.metadata.apply(texture_info, unit, "textureInfo")
        return texture_info

    def get_transformed_unit(self, texture_info: schema.TextureInfo | None) -> TextureUnit | None:
        """Return the unit whose transform `texture_info` holds, or None if that is baked into the vertices."""
        entry = self._transformed_units.get(id(texture_info))
        return entry[1] if entry else None

    def _add_texture(self, texture: Texture) -> int:
        if texture not in self._texture_indices:
            assert isinstance(texture, Texture2D)
            self.export_warnings.check_attributes(texture, _EXPORTED_ATTRIBUTES)
            self.export_warnings.add_if({"texture borders": not _WRAP_CODES.keys() >= set(texture.wrap[:2])})
            document = self.builder.document
            wrap_s, wrap_t = (_WRAP_CODES.get(wrap, _WRAP_CODES[Wrap.CLAMP]) for wrap in texture.wrap[:2])
            min_filter = _FILTER_CODES[texture.min_filter, texture.mipmap_filter]
            sampler = schema.Sampler(_FILTER_CODES[texture.mag_filter, None], min_filter, wrap_s, wrap_t)
            self.builder.metadata.apply(sampler, texture, "sampler")
            if sampler not in document.samplers:
                document.samplers.append(sampler)
            image_index = self.builder.add_image(texture.image)
            gltf_texture = schema.Texture(image_index, document.samplers.index(sampler), texture.name)
            self.builder.metadata.apply(gltf_texture, texture, "texture")
            if document.images[image_index].mime_type == "image/webp":
                gltf_texture.source = None
                gltf_texture.extensions = schema.TextureExtensions(schema.WebpSource(image_index))
            self._texture_indices[texture] = schema.append_item(document.textures, gltf_texture)
        return self._texture_indices[texture]


def _assign_texcoord_set(sources: list[TexcoordSource | None], source: TexcoordSource) -> int:
    """Return the n of the TEXCOORD_n for `source`, adding it to `sources`. A geometry's set keeps its index if free."""
    if source in sources:
        return sources.index(source)
    if source.unit is None and source.set_index < _MAX_PRESERVED_SETS:
        sources += [None] * (source.set_index + 1 - len(sources))
        if sources[source.set_index] is None:
            sources[source.set_index] = source
            return source.set_index
    return schema.append_item(sources, source)


def _decompose_texture_transform(unit: TextureUnit, flip_v: bool) -> schema.TextureTransform | None:
    """Return the transform of `unit` as KHR_texture_transform, or None if it has shear or is not 2D affine."""
    if (transform := unit.transform) is None:
        return schema.TextureTransform()
    if transform[3].tolist() != [0, 0, 0, 1] or transform[:2, 2].any():
        return None
    matrix = transform[np.ix_([0, 1, 3], [0, 1, 3])]
    (a, b, x), (c, d, y), _ = (_FLIP_V @ matrix @ _FLIP_V if flip_v else matrix).tolist()
    if not (scale_u := math.hypot(a, c)) or abs(a * b + c * d) > 1e-7 * scale_u * math.hypot(b, d):
        return None
    return schema.TextureTransform((x, y), math.atan2(-c, a), (scale_u, (a * d - b * c) / scale_u))
