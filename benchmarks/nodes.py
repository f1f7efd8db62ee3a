"""Times `swarm` with its 10,000 cubes as separate nodes, each translated from Python in every frame.

python benchmarks/nodes.py swarm
"""

import dataclasses

from frames import build_world
from harness import run

import grove3d as g3


def build(workload, args):
    world, _ = build_world(dataclasses.replace(workload, translations=None))
    nodes = [node.update(matrix=g3.Node.matrix.default) for node in world.find_all(g3.Shape3D)]
    camera = g3.Camera.perspective(workload.fovy, near=workload.near, far=workload.far)
    renderer = g3.Renderer(*workload.size, antialias=False)

    def draw(frame):
        camera.matrix = workload.camera(frame)
        for node, translation in zip(nodes, workload.translations(frame).tolist(), strict=True):
            node.translation = translation
        return renderer.render(world, camera, outputs=("color",)).color

    return draw, {"threads": renderer.properties()["threads"]}


if __name__ == "__main__":
    run(build)
