"""Times five product models beside F3D and Open3D (Filament) on Mesa's software driver, with matching effects.

    python benchmarks/products.py [--corpus DIRECTORY] [--peers PYTHON] [--png DIRECTORY] [MODEL ...]

Each renders the same orbit at 800x600 with environment light, tone mapping, ambient occlusion and antialiasing, and
reads back the colour. They run alternately, and the lowest of the rounds' medians is reported. The corpus
($GROVE3D_CORPUS) has Khronos's sample models in fidelity/models, and the panorama in fidelity/environments. PYTHON
($GROVE3D_PEERS) is an interpreter that has both peers; products_peers.py gives their settings and requirements.
"""

import json
import os
import sys
from types import SimpleNamespace

import numpy as np
from defaults import compare_renderers, create_parser, run_worker
from defaults_peers import FOVY, SIZE
from products_peers import PEERS

MODELS = "ChairDamaskPurplegold", "GlamVelvetSofa", "ToyCar", "SunglassesKhronos", "GlassVaseFlowers"
ENVIRONMENT = "fidelity/environments/lightroom_14b.hdr"


def describe_model(corpus, name):
    """Return the model description that every worker receives. Models are drawn in their rest pose."""
    import grove3d as g3

    path = next((corpus / "fidelity/models" / name).glob("*.gl[bt]*"), None) or sys.exit(f"{corpus} has no {name}")
    bounds = g3.world_bounds(g3.load(path))
    return {
        "path": str(path),
        "environment": str(corpus / ENVIRONMENT),
        "duration": 0,
        "center": bounds.center.tolist(),
        "extent": np.subtract(bounds.high, bounds.low).max(),
    }


def build_grove3d(model):
    import grove3d as g3

    world, camera = g3.load(model.path), g3.Camera.perspective(FOVY)
    renderer = g3.Renderer(*SIZE, ambient_occlusion=True, scene_lights=False)
    lights = [g3.EnvironmentLight(panorama=g3.load_image(model.environment), shadows=False)]

    def draw(matrix, _):
        camera.matrix = matrix
        return renderer.render(world, camera, outputs="color", background=(1, 1, 1), lights=lights).color, None

    return draw


def main():
    parser = create_parser(__doc__, MODELS)
    parser.add_argument("--peers", default=os.environ.get("GROVE3D_PEERS"), metavar="PYTHON")
    args = parser.parse_args()
    if args.serve:
        run_worker(PEERS | {"grove3d": build_grove3d}, args.serve[0], SimpleNamespace(**json.loads(args.serve[1])))
        return
    pythons = {"grove3d": sys.executable} | dict.fromkeys(PEERS if args.peers else (), args.peers)
    print("| Model |", " | ".join(f"{name}, ms" for name in pythons), "| Fastest peer / grove3d |")
    print("| --- |", " | ".join(["---:"] * (len(pythons) + 1)), "|")
    for name in args.models or MODELS:
        options = {"cpu": args.cpu, "png": args.png and str(args.png / name)}
        times = compare_renderers(__file__, describe_model(args.corpus.resolve(), name) | options, pythons, args.rounds)
        cells = [f"{value:.1f}" for value in (*times, min(times[1:], default=np.nan) / times[0])]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
