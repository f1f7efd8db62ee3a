"""Chooses between normals and connectivity for targets with one index per vertex, such as PLY and trimesh.

A hard edge needs a copy of its vertices for each normal, which opens a closed mesh.
"""

import numpy as np

from grove3d.formats.common.export_warnings import ExportWarnings
from grove3d.formats.common.flat_mesh import FlatMesh, weld_vertices
from grove3d.formats.common.mesh_builder import SmoothingOptions, build_indexed_mesh
from grove3d.formats.common.mesh_source import NormalOrigin
from grove3d.geometry.normals import CREASE_ANGLE

_NORMAL_TOLERANCE = 2e-3


def needs_normals(pool: list[FlatMesh], export_warnings: ExportWarnings) -> bool:
    """Return whether to export the normals of the meshes in `pool`.

    Those of a loaded mesh are omitted if the reader computed them by default, or if they split its vertices and can be
    computed again. Normals from smoothing groups that split vertices are omitted with a warning.
    """
    normals = {mesh: mesh.normals for mesh in pool if mesh.normals is not None}
    if not normals or pool[0].source is None or len(normals) < len(pool):
        return bool(normals)
    origins = {mesh.normal_origin for mesh in pool}
    if origins == {NormalOrigin.DEFAULT}:
        return False
    if not weld_vertices(pool, normals.__getitem__).is_split:
        return True
    if _has_default_normals(pool):
        return False
    export_warnings.add_if({"smoothing groups and crease angles": NormalOrigin.EXPLICIT not in origins})
    return NormalOrigin.EXPLICIT in origins


def _has_default_normals(pool: list[FlatMesh]) -> bool:
    """Return whether the normals of the triangles in `pool` equal those that a reader computes."""
    if not (meshes := [mesh for mesh in pool if mesh.vertices_per_primitive == 3]):
        return False
    welded = weld_vertices(meshes)
    positions, triangles = welded.gather([mesh.positions for mesh in meshes]), np.concatenate(welded.indices)
    computed = build_indexed_mesh(positions, triangles, SmoothingOptions(CREASE_ANGLE), per_vertex={})
    actual = np.concatenate([mesh.normals[mesh.indices] for mesh in meshes if mesh.normals is not None])
    return bool(abs(computed.arrays["normals"][computed.triangles] - actual).max() < _NORMAL_TOLERANCE)
