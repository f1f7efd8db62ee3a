"""Imports glTF materials, textures and samplers as Appearances with a PhysicalMaterial."""

import math
from typing import Any

import numpy as np

from grove3d.appearance.appearance import Appearance
from grove3d.appearance.physical import PhysicalMaterial
from grove3d.appearance.texture import Origin, Texture2D
from grove3d.appearance.texture_unit import TextureUnit
from grove3d.core.fork_safe_locks import cached_property
from grove3d.formats.common.mesh_builder import DEFAULT_LINE_COLOR
from grove3d.formats.gltf import schema
from grove3d.formats.gltf.material_extensions import MAP_FACTORS, MATERIAL_EXTENSIONS, import_factor
from grove3d.formats.gltf.reading.file import GltfFile, cache_by_index
from grove3d.formats.gltf.reading.metadata import make_unique_names, to_attributes
from grove3d.formats.gltf.schema import get_item
from grove3d.shading.modes import Filter, Wrap

_DEFAULT_MATERIAL_INDEX = -1


def _clamp_to_unit(*values: float) -> list[float]:
    return [min(max(value, 0), 1) for value in values]


def _get_image_index(texture: schema.Texture) -> int | None:
    webp = texture.extensions and texture.extensions.webp
    return webp.source if webp else texture.source


class GltfMaterialReader:
    def __init__(self, file: GltfFile) -> None:
        self.file, self.input_file, self.document = file, file.input_file, file.document
        file.prefetch_images(index for index in map(_get_image_index, file.document.textures) if index is not None)

    @cached_property
    def variant_names(self) -> list[str]:
        """The unique name of each variant in the file."""
        extension = self.document.extensions and self.document.extensions.variants
        return make_unique_names([variant.name for variant in extension.variants] if extension else [], "variant")

    def read_appearance_attributes(self, primitive: schema.Primitive) -> dict[str, Any]:
        """Return the `appearance` of the shape or submesh for `primitive`, and its `variants` if it has any."""
        attributes: dict[str, Any] = {"appearance": self._get_appearance(primitive)}
        if extension := primitive.extensions and primitive.extensions.variants:
            attributes["variants"] = {
                get_item(self.variant_names, variant_index, "variant"): self.read_appearance(mapping.material)
                for mapping in extension.mappings
                for variant_index in mapping.variants
            }
        return attributes

    def _get_appearance(self, primitive: schema.Primitive) -> Appearance:
        if primitive.material is not None:
            return self.read_appearance(primitive.material)
        if primitive.mode < schema.TRIANGLES and "COLOR_0" not in primitive.attributes:
            return self._default_line_appearance
        return self.read_appearance(_DEFAULT_MATERIAL_INDEX)

    @cached_property
    def _default_line_appearance(self) -> Appearance:
        """Grey, because glTF's default of white is invisible on a light background."""
        return Appearance(color=DEFAULT_LINE_COLOR)

    @cache_by_index("material")
    def read_appearance(self, index: int) -> Appearance:
        gltf_material = (
            schema.Material()
            if index == _DEFAULT_MATERIAL_INDEX
            else get_item(self.document.materials, index, "material")
        )
        cutoff = 0.5 if gltf_material.alpha_cutoff is None else gltf_material.alpha_cutoff
        is_masked = gltf_material.alpha_mode == "MASK"
        options: dict[str, Any] = {"alpha_threshold": _clamp_to_unit(cutoff)[0]} if is_masked else {}
        if is_masked and cutoff > 1:
            options["alpha_test"] = "never"
        if gltf_material.double_sided:
            options["cull"] = "none"
        blend = "alpha" if gltf_material.alpha_mode == "BLEND" else "replace"
        material = self._read_material(gltf_material)
        read = self.file.metadata.read
        metadata = read("material", gltf_material) | read("pbr", gltf_material.pbr_metallic_roughness)
        for extension in MATERIAL_EXTENSIONS if gltf_material.extensions else ():
            metadata |= read(extension, getattr(gltf_material.extensions, extension))
        options |= to_attributes(metadata)
        return Appearance(name=gltf_material.name, material=material, blend=blend, **options)

    def _read_material(self, gltf_material: schema.Material) -> PhysicalMaterial:
        extensions = gltf_material.extensions or schema.MaterialExtensions()
        if (specular_glossiness := extensions.specular_glossiness) is not None:
            from grove3d.formats.gltf.reading.glossiness import convert_specular_glossiness

            maps = (
                self._read_texture_unit(specular_glossiness.diffuse_texture),
                self._read_texture_unit(specular_glossiness.specular_glossiness_texture),
            )
            values = convert_specular_glossiness(specular_glossiness, *maps)
        else:
            pbr = gltf_material.pbr_metallic_roughness or schema.MetallicRoughness()
            metallic, roughness = _clamp_to_unit(pbr.metallic_factor, pbr.roughness_factor)
            values = {
                "base_color": _clamp_to_unit(*pbr.base_color_factor),
                "metallic": metallic,
                "roughness": roughness,
                "base_color_map": self._read_texture_unit(pbr.base_color_texture),
                "metallic_roughness_map": self._read_texture_unit(pbr.metallic_roughness_texture),
            }
        values |= self._read_map("normal_map", gltf_material.normal_texture)
        values |= self._read_map("occlusion_map", gltf_material.occlusion_texture)
        values = self._read_extensions(extensions) | values
        emissive = gltf_material.emissive_factor or (0, 0, 0)
        peak, emissive_map = max(*emissive, 1), self._read_texture_unit(gltf_material.emissive_texture)
        if gltf_material.emissive_texture and emissive_map is None:  # without its map, the whole surface would emit
            emissive = (0, 0, 0)
        return PhysicalMaterial(
            name=gltf_material.name,
            emissive=_clamp_to_unit(*[channel / peak for channel in emissive]),
            emissive_strength=peak * (extensions.emissive.emissive_strength if extensions.emissive else 1),
            unlit=extensions.unlit is not None,
            emissive_map=emissive_map,
            **values,
        )

    def _read_extensions(self, extensions: schema.MaterialExtensions) -> dict[str, Any]:
        """Return the attributes that the members of MATERIAL_EXTENSIONS set."""
        attributes: dict[str, Any] = {}
        for extension, members in MATERIAL_EXTENSIONS.items():
            struct = getattr(extensions, extension)
            for name in members.values() if struct else ():
                if isinstance(value := getattr(struct, name), schema.TextureInfo):
                    attributes |= self._read_map(name, value)
                elif value is not None:
                    attributes[name] = import_factor(name, value)
        return attributes

    def _read_map(self, map_name: str, texture_info: schema.TextureInfo | None) -> dict[str, Any]:
        """Return the attribute `map_name`, and the factor that `texture_info` holds for it, if any."""
        attributes = {map_name: self._read_texture_unit(texture_info)}
        if texture_info is not None and map_name in MAP_FACTORS:
            member, factor_name = MAP_FACTORS[map_name]
            if (factor := getattr(texture_info, member)) is not None:
                attributes[factor_name] = import_factor(factor_name, factor)
        return attributes

    def _read_texture_unit(self, texture_info: schema.TextureInfo | None) -> TextureUnit | None:
        if texture_info is None or (texture := self._read_texture(texture_info.index)) is None:
            return None
        transform = texture_info.extensions and texture_info.extensions.transform
        metadata = to_attributes(self.file.metadata.read("textureInfo", texture_info))
        if not transform:
            return TextureUnit(texture, texcoord_set=texture_info.tex_coord, **metadata)
        cosine, sine = math.cos(transform.rotation), math.sin(transform.rotation)
        matrix = np.eye(4)
        matrix[:2, :2] = np.array([[cosine, sine], [-sine, cosine]]) * transform.scale
        matrix[:2, 3] = transform.offset
        texcoord_set = texture_info.tex_coord if transform.tex_coord is None else transform.tex_coord
        return TextureUnit(texture, texcoord_set=texcoord_set, matrix=matrix, **metadata)

    @cache_by_index("texture")
    def _read_texture(self, index: int) -> Texture2D | None:
        gltf_texture = get_item(self.document.textures, index, "texture")
        image_index, metadata = _get_image_index(gltf_texture), self.file.metadata.read("texture", gltf_texture)
        if image_index is None or (image := self.file.load_image(image_index)) is None:
            return None
        sampler = (
            schema.Sampler()
            if gltf_texture.sampler is None
            else get_item(self.document.samplers, gltf_texture.sampler, "sampler")
        )
        default_filters = Filter.LINEAR, Filter.LINEAR
        min_filter, mipmap_filter = schema.FILTERS.get(sampler.min_filter or 0, default_filters)
        return Texture2D(
            image,
            name=gltf_texture.name,
            origin=Origin.TOP_LEFT,
            mag_filter=schema.FILTERS.get(sampler.mag_filter or 0, default_filters)[0],
            min_filter=min_filter,
            mipmap_filter=mipmap_filter,
            wrap=[schema.WRAP_MODES.get(code, Wrap.REPEAT) for code in (sampler.wrap_s, sampler.wrap_t)],
            **to_attributes(metadata | self.file.metadata.read("sampler", sampler, name=sampler.name)),
        )
