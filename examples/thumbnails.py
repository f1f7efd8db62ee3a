"""Thumbnails and a contact sheet for a directory with one invalid model, and a turntable video.

Writes to the working directory.
"""

from pathlib import Path

import grove3d as g3

model_directory = Path("models")
model_directory.mkdir(exist_ok=True)
for name, geometry in {"ring.ply": g3.torus(), "ring.obj": g3.torus(tube=0.15), "cone.glb": g3.cone()}.items():
    g3.save(g3.Shape3D(geometry), model_directory / name)
(model_directory / "broken.obj").write_text("f 1 2 3\n")

for result in g3.render_batch(model_directory, "thumbnails", size=(200, 150), sheet="thumbnails.png"):
    print(result.error or f"{result.model} -> {result.output}")

g3.render_file(model_directory / "ring.ply", "ring.webp", size=(200, 150), up="z", turntable=True, duration=2, fps=15)
