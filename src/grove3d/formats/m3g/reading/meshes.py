"""Conversion of M3G meshes: dequantisation of vertex buffers, triangle strips, morph targets and skins."""

from typing import Any

import numpy as np

from grove3d.core import limits
from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import InvalidValueError
from grove3d.formats.m3g import schema
from grove3d.formats.m3g.reading import appearances
from grove3d.formats.m3g.reading.builder import M3GSceneBuilder
from grove3d.geometry.deformation import MorphTarget, Skin, convert_to_attributes, get_morphable_arrays
from grove3d.geometry.geometry import Geometry
from grove3d.geometry.indices import triangle_strips
from grove3d.scene.deformable_mesh import MorphingMesh, SkinnedMesh
from grove3d.scene.shape import Shape3D, Submesh

_WHITE = (1, 1, 1, 1)
_FLOAT64_DISTANCE_RATIO = 64
"""Positions farther from the origin than this multiple of their extent need float64 to keep all 16 bits."""


def _decode_components(
    builder: M3GSceneBuilder, record: schema.VertexArray, array_name: str, *valid_widths: int
) -> NDArray:
    """Return the integer components of `record`, with any delta encoding undone."""
    if record.width not in valid_widths:
        raise InvalidValueError(
            f"{array_name} have {record.width} components, expected {' or '.join(map(str, valid_widths))}"
        )
    builder.consume_budget("vertex components", record.components.size, limits.FILE_ELEMENTS * 4)
    components = record.components
    return components.cumsum(axis=0, dtype=components.dtype) if record.is_delta_encoded else components


def _dequantize_arrays(
    builder: M3GSceneBuilder, record: schema.VertexBuffer, base: schema.VertexBuffer
) -> dict[str | int, NDArray]:
    """Dequantise the arrays of `record` with the scales and biases of `base`.

    The keys are those of a geometry's vertex data.
    """
    arrays: dict[str | int, NDArray] = {}
    if (positions := record.positions[0]) is not None:
        _, bias, scale = base.positions
        arrays["positions"] = _decode_components(builder, positions, "positions", 3) * float(scale) + bias
    if (normals := record.normals) is not None:
        arrays["normals"] = (_decode_components(builder, normals, "normals", 3) * 2.0 + 1) / (256**normals.size - 1)
    if record.colors is not None:
        if record.colors.size != 1:
            raise InvalidValueError(f"colours have {record.colors.size} bytes per component, expected 1")
        arrays["colors"] = _decode_components(builder, record.colors, "colours", 3, 4).view(np.uint8) / 255
    for unit_index, ((array, _, _), (_, bias, scale)) in enumerate(zip(record.texcoords, base.texcoords, strict=False)):
        if array is not None:
            coordinates = (
                _decode_components(builder, array, "texture coordinates", 2, 3) * float(scale) + bias[: array.width]
            )
            arrays[unit_index - 1 if unit_index else "texcoords"] = coordinates
    if len({len(array) for array in arrays.values()}) > 1:
        raise InvalidValueError(f"its arrays differ in length: {[len(array) for array in arrays.values()]}")
    return arrays


def _get_buffer_identity(builder: M3GSceneBuilder, record: schema.VertexBuffer) -> dict[str, Any]:
    texcoord_arrays = {
        schema.get_array_role(unit_index): array for unit_index, (array, _, _) in enumerate(record.texcoords)
    }
    return builder.get_identity_attributes(
        record, positions=record.positions[0], **record.get_values("normals colors"), **texcoord_arrays
    )


def _convert_to_float32_if_safe(key: str | int, array: NDArray) -> NDArray:
    max_magnitude = abs(array).max()
    needs_float64 = max_magnitude > 1e38 or (
        key == "positions" and max_magnitude > _FLOAT64_DISTANCE_RATIO * np.ptp(array, axis=0).max()
    )
    return array if needs_float64 else array.astype(np.float32)


def _build_geometry(
    builder: M3GSceneBuilder, record: schema.VertexBuffer, has_morph_targets: bool, color: Any
) -> Geometry | None:
    """Build a geometry without triangles. If `record` has no colour array, `color` (unless None) fills one."""
    arrays = _dequantize_arrays(builder, record, record)
    if "positions" not in arrays:
        builder.warn(record, "it has no positions; its meshes are loaded empty")
        return None
    vertex_count = len(arrays["positions"])
    if "normals" in arrays and not has_morph_targets:  # M3G morphs unnormalised normals
        arrays["normals"] /= np.linalg.norm(arrays["normals"], axis=1, keepdims=True)
    if color is not None:
        arrays.setdefault("colors", np.tile(color, (vertex_count, 1)))
    default_texcoords = {unit_index: np.zeros((vertex_count, 2)) for unit_index in range(len(record.texcoords) - 1)}
    downcast_arrays = {
        key: _convert_to_float32_if_safe(key, array) for key, array in (default_texcoords | arrays).items()
    }
    return Geometry(**convert_to_attributes(downcast_arrays), **_get_buffer_identity(builder, record))


def _decode_strips(builder: M3GSceneBuilder, record: schema.TriangleStripArray) -> NDArray:
    lengths, indices = record.lengths.astype(np.int64), record.indices.astype(np.int64)
    if not len(lengths) or lengths.min() < 3:
        raise InvalidValueError("expected at least 1 strip, with at least 3 indices in each")
    index_count, is_explicit = int(lengths.sum()), record.encoding >= schema.EXPLICIT_INDICES
    if is_explicit and index_count > len(indices):
        raise InvalidValueError(f"its strips need {index_count:,} indices, but it has {len(indices):,}")
    max_index = indices[:index_count].max() if is_explicit else indices[0] + index_count - 1
    if max_index > schema.MAX_VERTEX_COUNT:
        raise InvalidValueError(f"it uses vertex {max_index:,}, above M3G's maximum of {schema.MAX_VERTEX_COUNT:,}")
    return triangle_strips(
        indices[:index_count] if is_explicit else indices[0] + np.arange(index_count), lengths.tolist()
    )


def _build_morph_target(
    builder: M3GSceneBuilder, record: schema.VertexBuffer, base: schema.VertexBuffer, base_geometry: Geometry
) -> MorphTarget:
    arrays, base_arrays = _dequantize_arrays(builder, record, base), get_morphable_arrays(base_geometry)
    if base.colors is None and base_geometry.colors is not None and _is_default_color_morphed(base, [record]):
        arrays["colors"] = np.tile(record.color, (len(base_geometry.positions), 1)) - base.color + base_geometry.colors
    if any(key not in base_arrays or array.shape != base_arrays[key].shape for key, array in arrays.items()):
        builder.warn(record, "its arrays do not match those of the base mesh; the morph target is loaded empty")
        arrays = {}
    offsets = {key: _convert_to_float32_if_safe(key, array) - base_arrays[key] for key, array in arrays.items()}
    extra_texcoords = [offsets.get(unit_index) for unit_index in range(len(base_geometry.extra_texcoords))]
    attributes: dict[str, Any] = convert_to_attributes(offsets) | {"extra_texcoords": extra_texcoords}
    return MorphTarget(**attributes, **_get_buffer_identity(builder, record))


def _is_default_color_morphed(base: schema.VertexBuffer, targets: list[schema.VertexBuffer]) -> bool:
    return any(target.color != base.color for target in targets)


def _build_skin_attributes(builder: M3GSceneBuilder, record: schema.SkinnedMesh, vertex_count: int) -> dict[str, Any]:
    skeleton, joint_indices, ranges = builder.nodes[record.skeleton], dict[schema.Node, int](), []
    for bone, first_vertex, length, weight in record.bones:
        if first_vertex + length > schema.MAX_VERTEX_COUNT + 1:
            raise InvalidValueError(
                f"a bone influences vertex {first_vertex + length - 1:,}, "
                f"above M3G's maximum of {schema.MAX_VERTEX_COUNT:,}"
            )
        start, end = min(first_vertex, vertex_count), min(first_vertex + length, vertex_count)
        ranges.append((joint_indices.setdefault(bone, len(joint_indices)), weight, start, end - start))
    builder.consume_budget("vertices times bones", vertex_count * len(joint_indices), limits.FILE_ELEMENTS)
    joints = [builder.nodes[bone] for bone in joint_indices]
    if not set(joints) <= set(skeleton.walk()):
        raise InvalidValueError("a bone is outside the skeleton")
    return {"skeleton": skeleton, "joints": joints, "skin": Skin.from_ranges(vertex_count, ranges) if ranges else None}


def build_mesh(builder: M3GSceneBuilder, record: schema.Mesh, attributes: dict[str, Any]) -> Shape3D:
    buffer, targets = record.vertices, record.targets if isinstance(record, schema.MorphingMesh) else ()

    # Without a colour array, M3G uses the buffer's default colour. It becomes `Appearance.color`, with white vertex
    # colours if a material tracks them. A default colour that morphs becomes vertex colours instead.
    default_color_users = [
        appearance_record
        for _, appearance_record in record.submeshes
        if buffer.colors is None and appearances.uses_vertex_colors(appearance_record)
    ]
    if (
        default_color_users
        and _is_default_color_morphed(buffer, [target for target, _ in targets])
        and not buffer.tracks
    ):
        color, default_color_users = buffer.color, []
    else:
        color = _WHITE if any(appearance_record.material for appearance_record in default_color_users) else None
    tinted_appearances = set(default_color_users) if buffer.tracks or buffer.color != _WHITE else set()
    geometry = builder.build_cached(_build_geometry, buffer, bool(targets), color)
    vertex_count = 0 if geometry is None else len(geometry.positions)

    submeshes = []
    for strips, appearance_record in record.submeshes:
        triangles = builder.build_cached(_decode_strips, strips)
        builder.consume_budget("triangles", len(triangles), limits.FILE_ELEMENTS)
        if triangles.max() >= vertex_count:
            triangles = triangles[triangles.max(axis=1) < vertex_count]
            if geometry is not None:
                builder.warn(strips, "it has indices beyond the vertex count of its mesh; those triangles are skipped")
        appearance = builder.build_optional(
            appearances.build_appearance, appearance_record, buffer if appearance_record in tinted_appearances else None
        )
        submeshes.append(Submesh(triangles, appearance, **builder.get_identity_attributes(strips)))

    mesh_class = Shape3D
    if isinstance(record, schema.SkinnedMesh):
        mesh_class, attributes = SkinnedMesh, attributes | _build_skin_attributes(builder, record, vertex_count)
    elif isinstance(record, schema.MorphingMesh):
        morph_targets = [
            builder.build_cached(_build_morph_target, target, buffer, geometry) if geometry else MorphTarget()
            for target, _ in targets
        ]
        mesh_class = MorphingMesh
        attributes = attributes | {"targets": morph_targets, "weights": [weight for _, weight in targets]}
    strips = record.submeshes[0][0]
    if geometry is None or len(submeshes) > 1 or builder.get_identity_attributes(strips):
        return mesh_class(geometry, submeshes[0].appearance, submeshes=submeshes, **attributes)
    return mesh_class(
        builder.build_cached(_build_indexed_geometry, strips, geometry), submeshes[0].appearance, **attributes
    )


def _build_indexed_geometry(
    builder: M3GSceneBuilder, strips: schema.TriangleStripArray, vertices: Geometry
) -> Geometry:
    triangles = builder.build_cached(_decode_strips, strips)
    return vertices.duplicate().update(triangles=triangles[triangles.max(axis=1) < len(vertices.positions)])
