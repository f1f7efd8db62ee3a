"""Times real models at default settings against pyrender, pygfx, Panda3D and VTK on Mesa's software drivers.

    python benchmarks/defaults.py [--corpus DIRECTORY] [--vtk PYTHON ...] [--shadows] [--png DIRECTORY] [MODEL ...]

Each renders 800x600 with antialiasing and per-pixel lighting, with the same three lights and the same orbit, and reads
back colour and depth. They run alternately, and the lowest of the rounds' medians is reported. MODEL is one of the
names below or a path. The peers load it as GLB; defaults_peers.py gives each one's settings and requirements. A peer's
interpreter may also be set in $GROVE3D_PYRENDER, $GROVE3D_PYGFX, $GROVE3D_PANDA3D or $GROVE3D_VTK.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from defaults_peers import AMBIENT, FOVY, LIGHTS, PEERS, SIZE, look_at
from PIL import Image

MAX_FRAMES, ROUND_SECONDS = 24, 0.5
"""A round is one orbit in `MAX_FRAMES` equal steps, or fewer if those would take longer than `ROUND_SECONDS`."""
MODELS = {
    "DamagedHelmet": "gltf/DamagedHelmet/DamagedHelmet.glb",
    "CesiumMan": "gltf/CesiumMan/CesiumMan.glb",
    "Fox": "gltf/Fox/Fox.glb",
    "2CylinderEngine": "gltf/2CylinderEngine/2CylinderEngine.glb",
    "bunny": "mesh/ply/bunny.ply",
    "airplane": "m3g/hi/airplane.m3g",
    "robot": "m3g/m3gtoolkit/robot.m3g",
    "monkey": "m3g/blender/monkey_step2.m3g",
}


def load_model(path):
    """Load `path` without its lights and fog, with per-pixel shading. PLY and STL get the material of a glTF export."""
    import grove3d as g3

    world = g3.load(path)
    for light in list(world.find_all(g3.Light)):
        light.parent.remove(light)
    for geometry in world.find_all(g3.Geometry):
        geometry.attributes = {}  # they are not rendered, and panda3d-gltf fails on them
    for appearance in list(world.find_all(g3.Appearance)):
        appearance.update(shading="per_pixel", fog=None)
        if Path(path).suffix in (".ply", ".stl"):
            appearance.material = g3.PhysicalMaterial(base_color=(0.8, 0.8, 0.8), metallic=0, roughness=0.6)
    return world


def describe_model(path, directory):
    """Return the model description that every worker receives. Only glTF files are animated."""
    import grove3d as g3

    world, glb = load_model(path), path
    if path.suffix != ".glb":
        with warnings.catch_warnings(action="ignore"):
            g3.save(world, glb := Path(directory, "model.glb"))
    duration = g3.duration(world) if glb is path else 0
    bounds = g3.world_bounds(world.animate(0) if duration else world)
    center, extent = np.add(bounds.low, bounds.high) / 2, np.subtract(bounds.high, bounds.low).max()
    has_normal_map = any(material.normal_map for material in world.find_all(g3.PhysicalMaterial))
    return {
        "path": str(path),
        "glb": str(glb),
        "duration": duration,
        "center": center.tolist(),
        "extent": extent,
        "has_normal_map": has_normal_map,
    }


def build_grove3d(model):
    import grove3d as g3

    world, renderer, camera = load_model(model.path), g3.Renderer(*SIZE), g3.Camera.perspective(FOVY)
    world.add(g3.AmbientLight(intensity=AMBIENT))
    for light_index, (direction, intensity) in enumerate(LIGHTS):
        world.add(
            g3.DirectionalLight(direction=direction, intensity=intensity, shadows=model.shadows and not light_index)
        )

    def draw(matrix, seconds):
        camera.matrix = matrix
        if model.duration:
            world.animate(seconds)
        frame = renderer.render(world, camera, background=(1, 1, 1))
        return frame.color, frame.depth

    return draw


def run_worker(builders, name, model):
    """Render one round with `builders[name]` for each line on stdin, and print its median in milliseconds."""
    result_pipe, clock = os.fdopen(os.dup(1), "w", 1), time.process_time if model.cpu else time.perf_counter
    os.dup2(2, 1)  # keeps the peers' own output out of the result pipe
    model.near, model.far = model.extent / 2, model.extent * 4
    draw = builders[name](model)

    def time_frame(fraction):
        angle = 2 * np.pi * fraction + 0.5
        matrix = look_at(
            model.center + 2.2 * model.extent * np.array([np.sin(angle), 0.3, np.cos(angle)]), model.center
        )
        start = clock()
        color, depth = draw(matrix, model.duration * fraction)
        return clock() - start, color, depth

    time_frame(0), time_frame(0)
    frame_seconds, color, depth = time_frame(1 / 8)
    assert color.shape[:2] == SIZE[::-1] and np.ptp(color[..., :3]) and (depth is None or depth.min() < depth.max())
    if model.png:
        Image.fromarray(np.ascontiguousarray(color[..., :3])).save(f"{model.png}-{name}.png")
    frame_count = int(np.clip(ROUND_SECONDS / frame_seconds, 6, MAX_FRAMES))
    print(file=result_pipe)
    for _ in sys.stdin:
        print(
            1e3 * statistics.median(time_frame(step / frame_count)[0] for step in range(frame_count)), file=result_pipe
        )


def compare_renderers(script, model, pythons, round_count):
    """Return the milliseconds per frame of each of `pythons`, which run `script --serve NAME MODEL` alternately."""

    def read_result(name):
        return workers[name].stdout.readline() or sys.exit(f"{name} failed on {model['path']}")

    def run_round(name):
        print(file=workers[name].stdin, flush=True)
        return float(read_result(name))

    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        workers = {
            name: stack.enter_context(subprocess.Popen([python, script, "--serve", name, json.dumps(model)], **pipes))
            for name, python in pythons.items()
        }
        for name in workers:
            read_result(name)
        return np.min([[run_round(name) for name in workers] for _ in range(round_count)], axis=0).tolist()


def create_parser(description, model_names):
    """Return a parser with the options that `compare_renderers` and its workers read."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(model_names))
    parser.add_argument("--corpus", type=Path, default=os.environ.get("GROVE3D_CORPUS", "."), metavar="DIRECTORY")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--cpu", action="store_true", help="measure CPU time over all threads, for a loaded machine")
    parser.add_argument("--png", type=Path, metavar="DIRECTORY", help="save each renderer's image")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    return parser


def main():
    parser = create_parser(__doc__, MODELS)
    for name in PEERS:
        parser.add_argument(f"--{name}", default=os.environ.get(f"GROVE3D_{name.upper()}"), metavar="PYTHON")
    parser.add_argument(
        "--shadows", action="store_true", help="enable the key light's shadows; pyrender is the only peer"
    )
    args = parser.parse_args()
    if args.serve:
        run_worker(PEERS | {"grove3d": build_grove3d}, args.serve[0], SimpleNamespace(**json.loads(args.serve[1])))
        return
    peers = {name: python for name in (["pyrender"] if args.shadows else PEERS) if (python := getattr(args, name))}
    pythons = {"grove3d": sys.executable} | peers
    print("| Model |", " | ".join(f"{name}, ms" for name in pythons), "| Fastest peer / grove3d |")
    print("| --- |", " | ".join(["---:"] * (len(pythons) + 1)), "|")
    for name in args.models or MODELS:
        path = (args.corpus / MODELS[name] if name in MODELS else Path(name)).resolve()
        with tempfile.TemporaryDirectory() as directory:
            options = {"shadows": args.shadows, "cpu": args.cpu, "png": args.png and str(args.png / Path(name).stem)}
            model = describe_model(path, directory) | options
            times = compare_renderers(__file__, model, pythons, args.rounds)
        cells = [f"{value:.1f}" for value in (*times, min(times[1:], default=np.nan) / times[0])]
        print(f"| {name}{', animated' * bool(model['duration'])} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
