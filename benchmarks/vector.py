"""Times `render_svg` at 1280x720, from the scene to the SVG text. The minimum over the rounds is reported.

    python benchmarks/vector.py [--rounds 3] [MODEL ...]

Without models it draws a bumpy torus of 70,000 and one of 700,000 triangles, two intersecting tori, and the city.
"""

import argparse
import json
import timeit
from functools import partial

import numpy as np
import workloads
from frames import build_world

import grove3d as g3


def make_torus(ring_segments, tube_segments):
    mesh = workloads.make_bumpy_torus(np.random.default_rng(0), ring_segments, tube_segments)
    return g3.Shape3D(g3.Geometry(mesh.positions, mesh.triangles))


def generate_scenes():
    yield "torus", make_torus(250, 140), None
    yield "large torus", make_torus(800, 438), None
    yield "crossing tori", g3.Group(make_torus(175, 100), make_torus(175, 100).rotate(50, (1, 0, 0))), None
    city = workloads.build_city()
    yield "city", build_world(city)[0], g3.Camera.perspective(city.fovy, matrix=city.camera(30))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    for name, scene, camera in [(path, g3.load(path), None) for path in args.models] or generate_scenes():
        result = {"scene": name, "triangles": g3.census(scene).triangles}
        for style in ("filled", "hidden_line"):
            draw = partial(g3.render_svg, scene, camera, size=(1280, 720), style=style)
            result[f"{style}_mb"] = round(len(draw().svg) / 1e6, 2)
            result[f"{style}_s"] = round(min(timeit.repeat(draw, "gc.enable()", number=1, repeat=args.rounds)), 2)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
