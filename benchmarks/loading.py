"""Times loading the `dense` mesh (a million triangles) from each format, against trimesh.

    python benchmarks/loading.py [--rounds 3] [--seed 0] [CASE ...]

trimesh writes the files, except for a GLB with the GROVE3D_scene extension. The two loaders run alternately with their
default settings, and the minimum time of each is reported.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import trimesh
from workloads import build_dense

import grove3d as g3

CASES = {
    "obj": ("obj", False, {"include_normals": False}),
    "obj-full": ("obj", True, {"include_normals": True, "include_texture": True}),
    "stl": ("stl", False, {}),
    "ply": ("ply", False, {"vertex_normal": False}),
    "ply-normals": ("ply", False, {"vertex_normal": True}),
    "ply-text": ("ply", False, {"encoding": "ascii", "vertex_normal": False}),
    "glb": ("glb", False, {"include_normals": True}),
    "glb-ours": ("glb", True, None),
}
"""Each case's (extension, has_texcoords, trimesh export options). With options of None, Grove3D writes the file."""


def time_load(load, path):
    start = time.perf_counter()
    load(path)
    return time.perf_counter() - start


def measure_case(case, geometry, directory, round_count):
    extension, has_texcoords, options = CASES[case]
    visual = trimesh.visual.TextureVisuals(geometry.uvs) if has_texcoords else None
    mesh = trimesh.Trimesh(
        geometry.positions, geometry.triangles, vertex_normals=geometry.normals, visual=visual, process=False
    )
    path = directory / f"{case}.{extension}"
    if options is None:
        arrays = {"normals": geometry.normals, "texcoords": geometry.uvs}
        g3.save(g3.Shape3D(g3.Geometry(geometry.positions, geometry.triangles, **arrays)), path)
    else:
        mesh.export(path, **options)
    assert g3.census(g3.load(path)).triangles == len(geometry.triangles)
    times = [(time_load(g3.load, path), time_load(trimesh.load, path)) for _ in range(round_count)]
    grove3d_seconds, trimesh_seconds = map(min, zip(*times, strict=True))
    return {
        "case": case,
        "megabytes": round(path.stat().st_size / 1e6),
        "grove3d_ms": round(grove3d_seconds * 1e3),
        "trimesh_ms": round(trimesh_seconds * 1e3),
        "ratio": round(trimesh_seconds / grove3d_seconds, 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    geometry = build_dense(arguments.seed).geometries[0]
    for case in arguments.cases or CASES:
        with tempfile.TemporaryDirectory() as directory:
            print(json.dumps(measure_case(case, geometry, Path(directory), arguments.rounds)), flush=True)


if __name__ == "__main__":
    main()
