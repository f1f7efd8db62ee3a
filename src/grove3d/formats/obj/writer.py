"""Writer for Wavefront OBJ. It flattens the scene, and writes an MTL library and textures as sidecar files."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from itertools import count

import numpy as np

from grove3d.appearance.material import Material
from grove3d.core import limits
from grove3d.core.attribute_types import NDArray
from grove3d.formats.common.flat_mesh import FlatMesh, group_by_pool, weld_vertices
from grove3d.formats.common.flattening import flatten_scene
from grove3d.formats.common.gltf_metadata import collect_copyright
from grove3d.formats.common.mesh_builder import is_implicit
from grove3d.formats.common.output_file import OutputFile
from grove3d.formats.common.text_encoding import format_copyright, format_rows, get_number_format, sanitize_name
from grove3d.formats.obj.element_encoding import encode_elements
from grove3d.formats.obj.mtl import SIGNATURE
from grove3d.formats.obj.mtl_writer import MTL_FEATURES, MaterialFormatter
from grove3d.geometry.welding import find_unique_rows
from grove3d.scene.node import Node

_KEYWORD_BY_VERTEX_COUNT = {1: "p", 2: "l", 3: "f"}


class _UniqueNameAllocator:
    """Allocates case-insensitively unique names, because readers merge objects or materials with the same name."""

    def __init__(self, default: str) -> None:
        self._default = default
        self._suffix_counters: dict[str, count[int]] = {}

    def allocate(self, requested_name: str) -> str:
        name = base = sanitize_name(requested_name) or self._default
        while name.lower() in self._suffix_counters:
            name = f"{base}_{next(self._suffix_counters[base.lower()])}"
        self._suffix_counters[name.lower()] = count(2)
        return name


def write(root: Node, output_file: OutputFile) -> None:
    meshes = [_assign_pool(mesh.convert_face_colors()) for mesh in flatten_scene(root, output_file, MTL_FEATURES)]
    limits.check("the number of shapes and submeshes", len(meshes), limits.FILE_NODES - 1)  # "default" is one more
    output_file.stream.write(SIGNATURE + b"\n")
    output_file.stream.writelines(f"{line}\n".encode() for line in format_copyright("#", collect_copyright(root)))
    has_materials = not all(map(_has_implicit_material, meshes))
    material_names = _write_library(meshes, output_file) if has_materials and output_file.path else None
    output_file.add_if({"materials in a file object": has_materials and output_file.path is None})
    shape_names, last_row = _UniqueNameAllocator("shape"), None
    mesh_writer = _MeshWriter(meshes, output_file)
    for mesh_index, mesh in enumerate(meshes):
        output_file.add_if({"Geometry.attributes": mesh.attributes})
        if mesh.row != last_row:
            output_file.stream.write(f"o {shape_names.allocate(mesh.shape.name)}\n".encode())
            last_row = mesh.row
        if material_names:
            output_file.stream.write(f"usemtl {material_names[mesh_index]}\n".encode())
        mesh_writer.write_mesh(mesh)


def _has_implicit_material(mesh: FlatMesh) -> bool:
    """Return whether `mesh` still has the material that the reader gives to faces without `usemtl`."""
    material = mesh.appearance.material
    if not isinstance(material, Material) or not is_implicit(material) or mesh.appearance.name != "default":
        return False
    has_default_color = mesh.color == material.diffuse if mesh.colors is None else mesh.colors[:, 3].min() == 1
    return bool(has_default_color) and mesh.vertices_per_primitive == 3 and not (mesh.texture or mesh.maps)


def _assign_pool(mesh: FlatMesh) -> FlatMesh:
    """Set the `pool_key` and `vertex_ids` by which `mesh` shares `v` statements.

    OBJ indexes normals and texture coordinates separately, so vertices that differ only in those are one vertex. A
    mesh from a file has exact ids; in any other, they are identified by position.
    """
    mesh = replace(mesh, pool_key=(mesh.pool_key, mesh.colors is None))
    has_corner_data = mesh.vertices_per_primitive == 3 and (mesh.normals is not None or mesh.texcoords is not None)
    if mesh.source is not None or not has_corner_data or mesh.shape.instances is not None:
        return mesh
    unique = find_unique_rows(mesh.positions)
    return replace(mesh, vertex_ids=mesh.vertex_ids.take(unique.first_indices).take(unique.inverse))


class _MeshWriter:
    """Writes `meshes` one at a time. The `v` statements of a pool precede its first mesh."""

    def __init__(self, meshes: list[FlatMesh], output_file: OutputFile) -> None:
        self._output_file = output_file
        self._unwritten_pools: dict[Hashable, list[FlatMesh]] = {
            pool[0].pool_key: pool for pool in group_by_pool(meshes)
        }
        self._position_indices: dict[FlatMesh, NDArray] = {}
        self._row_counts: Counter[str] = Counter()

    def _write_table(self, keyword: str, *arrays: NDArray) -> int:
        """Write a `keyword` statement for each row of `arrays`, and return the one-based index of the first."""
        row_format = "".join(get_number_format(array) * array.shape[1] for array in arrays)
        self._output_file.stream.writelines(format_rows(f"{keyword}{row_format}\n", *arrays))
        self._row_counts[keyword] += len(arrays[0])
        return self._row_counts[keyword] - len(arrays[0]) + 1

    def _write_pool(self, pool: list[FlatMesh]) -> None:
        colors = {mesh: mesh.colors for mesh in pool if mesh.colors is not None}
        welded = weld_vertices(pool, colors.__getitem__) if colors else weld_vertices(pool)
        self._output_file.add_if({"shared vertices where colours differ": pool[0].source and welded.is_split})
        self._output_file.add_if({"vertex alpha": any(np.ptp(array[:, 3]) > 0 for array in colors.values())})
        arrays = [welded.gather([mesh.positions for mesh in pool])]
        if colors:
            arrays.append(welded.gather(list(colors.values()))[:, :3])
        first_index = self._write_table("v", *arrays)
        for mesh, indices in zip(pool, welded.indices, strict=True):
            self._position_indices[mesh] = indices + first_index

    def write_mesh(self, mesh: FlatMesh) -> None:
        if pool := self._unwritten_pools.pop(mesh.pool_key, None):
            self._write_pool(pool)
        vertex_count, columns = mesh.vertices_per_primitive, {"v": self._position_indices.pop(mesh)}
        if vertex_count == 3:
            for keyword, array in (("vt", mesh.texcoords), ("vn", mesh.normals)):
                if array is not None:
                    columns[keyword] = mesh.indices + self._write_table(keyword, array)
            self._output_file.stream.write(b"s off\n" if mesh.normals is None else b"s 1\n")
        elif vertex_count == 1 and mesh.normals is not None:
            self._write_table("vn", mesh.normals)
        polygons, keyword = mesh.restore_polygons(), _KEYWORD_BY_VERTEX_COUNT[vertex_count]
        corners = {name: indices.ravel()[polygons.corners] for name, indices in columns.items()}
        self._output_file.stream.writelines(encode_elements(keyword, polygons.vertex_counts, corners))


def _write_library(meshes: list[FlatMesh], output_file: OutputFile) -> list[str]:
    """Write the MTL file and the `mtllib` statement. Return each mesh's material name."""
    names, formatter = _UniqueNameAllocator("material"), MaterialFormatter(output_file)
    definitions: dict[tuple[str, str], str] = {}
    material_names = []
    for mesh in meshes:
        key = mesh.appearance.name, formatter.format_material(mesh)
        if key not in definitions:
            definitions[key] = names.allocate("_".join(mesh.appearance.name.split()))
        material_names.append(definitions[key])
    blocks = (f"newmtl {name}\n{text}\n".encode(errors="surrogateescape") for (_, text), name in definitions.items())
    library = output_file.write_sidecar(".mtl", [SIGNATURE + b"\n\n", *blocks])
    output_file.stream.write(f"mtllib {library}\n".encode(errors="surrogateescape"))
    return material_names
