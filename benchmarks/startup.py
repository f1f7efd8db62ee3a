"""Times a whole process that loads a small OBJ and writes a 512x512 PNG, against a minimal OpenGL script.

Cold means that Grove3D's kernel cache and Mesa's shader cache are empty. The minimum over the rounds is reported.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import workloads
from harness import write_obj

OPENGL_SCRIPT = """
import sys, moderngl, trimesh
from PIL import Image
mesh = trimesh.load_mesh(sys.argv[1])
ctx = moderngl.create_context(standalone=True, backend="egl")
target = ctx.simple_framebuffer((512, 512))
target.use()
target.clear()
ctx.enable(ctx.DEPTH_TEST)
program = ctx.program(
    "#version 330\\nin vec3 p; out vec3 q; void main() { gl_Position = vec4(p * vec3(.6, -.6, -.6), 1); q = p; }",
    "#version 330\\nin vec3 q; out vec4 c; void main() { c = abs(normalize(cross(dFdx(q), dFdy(q))).zzzz); }",
)
vertices = ctx.buffer(mesh.vertices.astype("f4"))
ctx.vertex_array(program, [(vertices, "3f", "p")], ctx.buffer(mesh.faces.astype("u4"))).render()
Image.frombytes("RGB", (512, 512), target.read()).save(sys.argv[2])
"""


def time_process(arguments, cache_directory):
    environment = {
        "GROVE3D_CACHE": str(cache_directory),
        "MESA_SHADER_CACHE_DIR": str(cache_directory),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], env=os.environ | environment, check=True, capture_output=True)
    return time.perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        model, image = directory / "model.obj", directory / "image.png"
        write_obj(model, workloads.make_bumpy_torus(np.random.default_rng(0), 40, 25))
        commands = {
            "grove3d render": ["-m", "grove3d.cli", "render", model, "-o", image, "--size", "512"],
            "OpenGL script": ["-c", OPENGL_SCRIPT, model, image],
            "grove3d --help": ["-m", "grove3d.cli", "--help"],
        }
        rounds = [
            [
                [time_process(command, directory / f"cache{round_index}") for _ in range(3)]
                for command in commands.values()
            ]
            for round_index in range(3)
        ]
    for label, (cold, *warm) in zip(commands, np.min(rounds, axis=0), strict=True):
        print(f"{label:16} cold {cold:5.2f} s   warm {min(warm):5.2f} s")


if __name__ == "__main__":
    main()
