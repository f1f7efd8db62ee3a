"""Converts a geometry's vertex arrays, morph targets and skin weights to glTF vertex attributes."""

import itertools
from typing import NamedTuple

import numpy as np

from grove3d.appearance.texture import Origin
from grove3d.core.attribute_types import NDArray
from grove3d.core.srgb import decode_srgb
from grove3d.formats.baking import textures
from grove3d.formats.common.export_warnings import ExportWarnings
from grove3d.formats.common.precision import can_use_float32
from grove3d.formats.gltf import schema
from grove3d.formats.gltf.writing.materials import ExportedMaterial
from grove3d.formats.gltf.writing.metadata import decode_metadata
from grove3d.formats.gltf.writing.textures import TexcoordSource
from grove3d.geometry.deformation import MorphTarget, Skin
from grove3d.geometry.geometry import Geometry
from grove3d.geometry.normals import compute_face_normals

NamedArrays = dict[str, NDArray]


class GltfVertexFormat(NamedTuple):
    """How to convert a geometry's vertex arrays. `normal_sign` is 1, -1 to negate normals, or 0 to omit them."""

    texcoord_sources: tuple[TexcoordSource, ...]
    uses_vertex_colors: bool
    has_linear_colors: bool
    normal_sign: int

    @classmethod
    def from_material(cls, material: ExportedMaterial, arrays: NamedArrays, normal_sign: int) -> "GltfVertexFormat":
        """Return the format for `material`. Texture coordinate sets keep their indices where possible."""
        sampled = [source for source in material.texcoord_sources if source is not None]
        flip_v = sampled[0].flip_v if sampled else not material.has_linear_colors
        sources = [source or TexcoordSource(index, flip_v) for index, source in enumerate(material.texcoord_sources)]
        written_sets = {source.set_index for source in sources if source.unit is None}
        set_indices = [int(name.removeprefix("texcoord")) for name in arrays if name.startswith("texcoord")]
        sources += [TexcoordSource(set_index, flip_v) for set_index in set_indices if set_index not in written_sets]
        return cls(
            tuple(sources),
            material.uses_vertex_colors,
            material.has_linear_colors,
            normal_sign,
        )


def build_attributes(
    arrays: NamedArrays, vertex_format: GltfVertexFormat, view: textures.TexGenTransforms | None
) -> NamedArrays:
    attributes = _build_morphable_attributes(arrays, vertex_format, view)
    if "NORMAL" in attributes:
        attributes["NORMAL"] = _normalize_rows(attributes["NORMAL"], (0, 0, 1))
        if "tangent" in arrays:
            handedness = np.where(arrays["tangent"][:, 3:] < 0, np.float32(-1), np.float32(1))
            attributes["TANGENT"] = np.hstack(
                [_normalize_rows(arrays["tangent"][:, :3], (1, 0, 0)), handedness * vertex_format.normal_sign]
            )
    return attributes


def build_face_normal_texcoords(
    arrays: NamedArrays,
    triangles: NDArray,
    is_clockwise: bool,
    vertex_format: GltfVertexFormat,
    view: textures.TexGenTransforms | None,
) -> NamedArrays:
    """Return, per corner of `triangles`, the TEXCOORD_n that are generated from normals which `arrays` lacks."""
    sources = {
        f"TEXCOORD_{set_index}": source
        for set_index, source in enumerate(vertex_format.texcoord_sources)
        if source.unit is not None and textures.needs_normals(source.unit)
    }
    if not sources or "normal" in arrays or triangles.shape[1] != 3:
        return {}
    normals = compute_face_normals(arrays["position"], triangles, (0, 0, 1)) * (-1 if is_clockwise else 1)
    corners = {name: array[triangles.ravel()] for name, array in arrays.items()} | {"normal": normals.repeat(3, axis=0)}
    return {name: _build_texcoords(corners, source, view) for name, source in sources.items()}


def build_custom_attributes(geometry: Geometry, standard: NamedArrays, export_warnings: ExportWarnings) -> NamedArrays:
    """Return `geometry.attributes` by glTF name, with the names and integer types of the file they were loaded from.

    COLOR_n keeps its name only if COLOR_(n - 1) is written too, as glTF requires. `standard` are the other attributes.
    """
    attributes: NamedArrays = {}
    for name, array in sorted(geometry.attributes.items(), key=lambda item: (len(item[0]), item[0])):
        metadata = decode_metadata(geometry, f"attribute {name}")
        prefix, _, digits = metadata.semantic.partition("_")
        is_color_set = (
            prefix == "COLOR" and digits.isdecimal() and array.shape[1] >= 3 and metadata.semantic not in standard
        )
        is_color_set = is_color_set and f"COLOR_{int(digits) - 1}" in (*standard, *attributes)
        semantic = metadata.semantic if is_color_set or (metadata.semantic and not prefix) else f"_{name}"
        while semantic in attributes:
            semantic = f"_{semantic}"
        dtype = schema.COMPONENT_DTYPES.get(metadata.component_type or 0, array.dtype)
        with np.errstate(invalid="ignore"):
            if is_color_set or dtype.kind not in "iu" or dtype.itemsize > 2 or (array.astype(dtype) != array).any():
                dtype = np.dtype("<f4")
        attributes[semantic] = stored = np.nan_to_num(array.astype(dtype, copy=False), posinf=0, neginf=0)
        if is_color_set:
            attributes[semantic] = stored.clip(0, 1)
        is_exact = np.array_equal(stored, array) or (
            array.dtype.kind == "f" and np.isfinite(array).all() and can_use_float32(array)
        )
        export_warnings.add_if({f"the exact values of the attribute {name}": not is_exact})
    return attributes


def build_morph_offsets(
    arrays: NamedArrays, target: MorphTarget, vertex_format: GltfVertexFormat, view: textures.TexGenTransforms | None
) -> NamedArrays:
    """Return the attribute deltas of `target` at weight 1, including those of generated texture coordinates."""
    target_arrays = {"position": target.positions, "normal": target.normals, "color": target.colors}
    target_arrays.update(
        (f"texcoord{set_index}", array) for set_index, array in enumerate((target.texcoords, *target.extra_texcoords))
    )
    morphed = arrays | {name: arrays[name] + array for name, array in target_arrays.items() if array is not None}
    before, after = (_build_morphable_attributes(variant, vertex_format, view) for variant in (arrays, morphed))
    deltas = {name: array - before[name] for name, array in after.items() if not np.array_equal(array, before[name])}
    deltas["POSITION"] = np.zeros_like(arrays["position"]) if target.positions is None else target.positions
    if "NORMAL" in deltas and target.normals is not None:
        deltas["NORMAL"] = (
            target.normals * vertex_format.normal_sign / _compute_normalization_divisors(arrays["normal"])
        )
    if target.tangents is not None and "NORMAL" in before:
        deltas["TANGENT"] = target.tangents[:, :3] / _compute_normalization_divisors(arrays["tangent"][:, :3])
    return deltas


def _compute_normalization_divisors(vectors: NDArray) -> NDArray:
    """Return the (N, 1) lengths by which `vectors` are divided on export, and so their morph offsets too."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.where((abs(lengths - 1) < 1e-4) | (lengths < 1e-9), 1, lengths)


def _build_morphable_attributes(
    arrays: NamedArrays, vertex_format: GltfVertexFormat, view: textures.TexGenTransforms | None
) -> NamedArrays:
    attributes = {"POSITION": arrays["position"]}
    if vertex_format.normal_sign and "normal" in arrays:
        attributes["NORMAL"] = arrays["normal"] if vertex_format.normal_sign > 0 else -arrays["normal"]
    if vertex_format.uses_vertex_colors and "color" in arrays:
        attributes["COLOR_0"] = arrays["color"].clip(0, 1)
        if not vertex_format.has_linear_colors:
            attributes["COLOR_0"][:, :3] = decode_srgb(attributes["COLOR_0"][:, :3])
    for set_index, texcoord_source in enumerate(vertex_format.texcoord_sources):
        attributes[f"TEXCOORD_{set_index}"] = _build_texcoords(arrays, texcoord_source, view)
    return attributes


def _build_texcoords(
    arrays: NamedArrays, texcoord_source: TexcoordSource, view: textures.TexGenTransforms | None
) -> NDArray:
    if texcoord_source.unit is not None:
        baked = textures.bake_texcoords(texcoord_source.unit, arrays, Origin.TOP_LEFT, view)
        return np.nan_to_num(baked).clip(-1e29, 1e29)
    texcoords = arrays.get(f"texcoord{texcoord_source.set_index}", np.zeros((len(arrays["position"]), 2), np.float32))
    uv = texcoords if texcoords.shape[1] == 2 else np.pad(texcoords, ((0, 0), (0, 1)))[:, :2]
    return np.column_stack([uv[:, 0], 1 - uv[:, 1]]) if texcoord_source.flip_v else uv


def _normalize_rows(vectors: NDArray, fallback: tuple[float, ...]) -> NDArray:
    """Normalise `vectors`, using `fallback` for zero rows. Return the same array if within glTF's tolerance."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=float))[:, None]
    if abs(lengths - 1).max() < 1e-4:
        return vectors
    return np.where(lengths > 0, vectors / lengths.clip(1e-300), fallback)


def build_skin_attributes(skin: Skin, fallback_joint: int) -> NamedArrays:
    """Return JOINTS_n and WEIGHTS_n, sorted by descending weight, with duplicate joints merged.

    Unweighted vertices are bound to `fallback_joint`.
    """
    order = skin.joints.argsort(axis=1)
    joints, weights = (np.take_along_axis(array, order, 1) for array in (skin.joints, skin.weights.astype(float)))
    for previous, current in itertools.pairwise(range(joints.shape[1])):
        is_duplicate = joints[:, current] == joints[:, previous]
        weights[is_duplicate, current] += weights[is_duplicate, previous]
        weights[is_duplicate, previous] = 0
    is_unweighted = ~weights.any(axis=1)
    joints[is_unweighted, 0], weights[is_unweighted, 0] = fallback_joint, 1
    weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    order = (-weights).argsort(axis=1, kind="stable")[:, : np.count_nonzero(weights, axis=1).max()]
    joints, weights = (
        np.pad(np.take_along_axis(a, order, 1), ((0, 0), (0, -order.shape[1] % 4))) for a in (joints, weights)
    )
    weights[:, 0] = 1 - weights[:, 1:].sum(axis=1, dtype=float)
    joints = np.where(weights > 0, joints, 0).astype("u1" if fallback_joint < 256 else "<u2")
    set_indices = range(joints.shape[1] // 4)
    return {
        f"{semantic}_{set_index}": array[:, 4 * set_index : 4 * set_index + 4]
        for set_index in set_indices
        for semantic, array in (("JOINTS", joints), ("WEIGHTS", weights))
    }
