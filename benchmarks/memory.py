"""Measures the peak RSS of the `city` workload, above the RSS after rendering one triangle (Linux).

    python benchmarks/memory.py [--plain]

The source arrays are released once the scene is built, as in a loader. Run it twice: a process that compiles kernels
also holds the compiler in memory.
"""

import argparse
import json
import resource
from functools import partial
from pathlib import Path

import workloads
from frames import build_world

import grove3d as g3


def read_rss_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--plain", action="store_true", help="no antialiasing or depth output, as in frames.py")
    plain = parser.parse_args().plain
    render = partial(g3.Renderer(1280, 720, antialias=not plain).render, outputs=("color", "depth")[: 2 - plain])
    camera = g3.Camera.perspective(60, near=1, far=2000)
    render(g3.Shape3D(g3.Geometry([(0, 0, -2), (1, 0, -2), (0, 1, -2)], [0, 1, 2])), camera)
    baseline_mb, city = read_rss_mb(), workloads.build_city()
    (world, _), camera_poses = build_world(city), [city.camera(frame) for frame in range(workloads.FRAMES)]
    del city
    peak_mb = read_rss_mb()
    for camera.matrix in camera_poses:
        frame = render(world, camera)
        peak_mb = max(peak_mb, read_rss_mb())
        del frame
    print(json.dumps({"one triangle MB": round(baseline_mb), "city above that MB": round(peak_mb - baseline_mb, 1)}))


if __name__ == "__main__":
    main()
