"""Exports the `variants` of shapes and submeshes as KHR_materials_variants."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

from grove3d.appearance.appearance import Appearance, Cull
from grove3d.formats.gltf import schema
from grove3d.formats.gltf.writing.materials import ExportedMaterial, GltfMaterialKey, GltfMaterialWriter
from grove3d.scene.node import Node
from grove3d.scene.variants import DEFAULT_VARIANT, list_variants

VariantItems = tuple[tuple[str, Appearance | None], ...]
"""The items of a `variants` mapping, in hashable form."""


class GltfVariantWriter:
    def __init__(self, material_writer: GltfMaterialWriter) -> None:
        self.material_writer, self.builder = material_writer, material_writer.builder
        self.export_warnings = material_writer.export_warnings
        self._variant_indices: dict[str, int] = {}

    def declare_variants(self, roots: Iterable[Node]) -> None:
        """Write the document's list of variants. Call it before `add_materials`."""
        if names := dict.fromkeys(name for root in roots for name in list_variants(root)):
            self._variant_indices = {name: index for index, name in enumerate(names)}
            self.builder.get_document_extensions().variants = schema.Variants([schema.Variant(name) for name in names])
            self.builder.declare_extension(schema.VARIANTS)

    def add_materials(
        self, key: GltfMaterialKey, variants: VariantItems
    ) -> tuple[ExportedMaterial, list[schema.VariantMapping]]:
        """Add the material `key` of a primitive and those of its `variants`. Return the former, and the mappings.

        The returned material's `texcoord_sources` cover all variants, because they share the primitive's vertices.
        """
        material, appearances = self.material_writer.add_material(key), dict(variants)
        if DEFAULT_VARIANT in appearances:  # the primitive's material is a variant's, so it is no valid fallback
            appearances = dict.fromkeys(self._variant_indices, appearances.pop(DEFAULT_VARIANT)) | appearances
        indices_by_appearance: dict[Appearance | None, list[int]] = {}
        for name, appearance in appearances.items():
            indices_by_appearance.setdefault(appearance, []).append(self._variant_indices[name])
        mappings = []
        for appearance, variant_indices in indices_by_appearance.items():
            if appearance is None:
                self.export_warnings.add("material variants that hide a shape")
                continue
            variant = self._add_compatible_material(key._replace(appearance=appearance), material)
            if _describe_vertex_needs(appearance, variant) != _describe_vertex_needs(key.appearance, material):
                self.export_warnings.add("material variants that need different vertex data")
            source_pairs = zip_longest(material.texcoord_sources, variant.texcoord_sources)
            material = material._replace(texcoord_sources=tuple([first or second for first, second in source_pairs]))
            mappings.append(schema.VariantMapping(variant.material_index, variant_indices))
        return material, mappings

    def _add_compatible_material(self, key: GltfMaterialKey, other: ExportedMaterial) -> ExportedMaterial:
        """Add the material `key`, such that no TEXCOORD_n has another source than in the material `other`."""
        material = self.material_writer.add_material(key)
        source_pairs = zip(material.texcoord_sources, other.texcoord_sources, strict=False)
        if any(first and second and first != second for first, second in source_pairs):
            return self.material_writer.add_material(key._replace(reserved_sources=other.texcoord_sources))
        return material


def _describe_vertex_needs(appearance: Appearance, material: ExportedMaterial) -> tuple[Any, ...]:
    """Return the properties of `appearance`, other than texture coordinates, that are baked into a primitive."""
    color_encoding = material.has_linear_colors if material.uses_vertex_colors else None
    winding = appearance.winding, appearance.mirror_flips_faces, appearance.cull == Cull.FRONT
    return color_encoding, winding, appearance.shading, appearance.polygon_mode
