"""Picking on the `dense` mesh (a million triangles), against trimesh with Embree.

    python benchmarks/picking.py [--rounds 3] [--seed 0]

The rays pass through random pixels of frame 30. The two run alternately, and the minimum time of each is reported.
"""

import argparse
import json
import timeit

import numpy as np
import trimesh
from trimesh.ray.ray_pyembree import RayMeshIntersector
from workloads import build_dense

import grove3d as g3


def main(rounds, seed):
    workload = build_dense(seed)
    mesh, pose = workload.geometries[0], workload.camera(30)
    half_extent = np.tan(np.radians(workload.fovy) / 2) * np.array([workload.size[0] / workload.size[1], 1])
    view_plane_points = np.random.default_rng(seed).uniform(-half_extent, half_extent, (200_000, 2))
    directions = np.column_stack([view_plane_points, -np.ones(len(view_plane_points))]) @ pose[:3, :3].T
    origins = np.tile(pose[:3, 3], (len(view_plane_points), 1))

    def build_and_pick_grove3d():
        shape = g3.Shape3D(g3.Geometry(mesh.positions, mesh.triangles), g3.Appearance(cull="none"))
        g3.pick(shape, g3.PickRay(origins[0], directions[0]))
        return shape

    def build_and_pick_trimesh():
        intersector = RayMeshIntersector(trimesh.Trimesh(mesh.positions, mesh.triangles, process=False))
        intersector.intersects_first(origins[:1], directions[:1])
        return intersector

    shape, peer = build_and_pick_grove3d(), build_and_pick_trimesh()
    cases = {
        "first pick": (build_and_pick_grove3d, build_and_pick_trimesh),
        "1,000 single picks with their points": (
            lambda: [g3.pick(shape, g3.PickRay(origins[i], directions[i])) for i in range(1000)],
            lambda: [
                peer.intersects_location(origins[i : i + 1], directions[i : i + 1], multiple_hits=False)
                for i in range(1000)
            ],
        ),
        "200,000 rays": (
            lambda: g3.cast_rays(shape, origins, directions).triangle_id,
            lambda: peer.intersects_first(origins, directions),
        ),
    }
    print(json.dumps({"same_triangle": np.equal(*[run() for run in cases["200,000 rays"]]).mean()}))
    for name, runs in cases.items():
        grove3d_ms, trimesh_ms = (
            np.min([[timeit.timeit(run, number=1) for run in runs] for _ in range(rounds)], axis=0) * 1e3
        )
        times = {
            "grove3d_ms": round(grove3d_ms, 1),
            "trimesh_ms": round(trimesh_ms, 1),
            "ratio": round(trimesh_ms / grove3d_ms, 2),
        }
        print(json.dumps({"case": name, **times}), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
