"""Times Grove3D on one of the workloads, through the public API. See harness.py for the options."""

import workloads
from harness import run

import grove3d as g3


def build_world(workload):
    """Return the World of `workload`, and its moving Instances or None."""
    geometries = [
        g3.Geometry(mesh.positions, mesh.triangles, normals=mesh.normals, texcoords=mesh.uvs)
        for mesh in workload.geometries
    ]
    textures = [g3.Texture2D(image, origin="top_left") for image in workload.textures]
    world = g3.World(
        g3.DirectionalLight(direction=workloads.LIGHT_DIRECTION, intensity=workloads.LIGHT_INTENSITY),
        g3.AmbientLight(intensity=workloads.AMBIENT),
        background=g3.Background(workloads.BACKGROUND),
    )
    appearances = {}

    def get_appearance(color, texture):
        if (color, texture) not in appearances:
            image = None if texture is None else textures[texture]
            appearances[color, texture] = g3.Appearance(
                material=g3.Material(diffuse=color), texture=image, shading="gouraud"
            )
        return appearances[color, texture]

    if workload.translations:
        instances = g3.Instances(workload.translations(0), [shape.color for shape in workload.shapes])
        return world.add(g3.Shape3D(geometries[0], get_appearance((1, 1, 1), None), instances=instances)), instances
    for shape in workload.shapes:
        world.add(
            g3.Shape3D(geometries[shape.geometry], get_appearance(shape.color, shape.texture), matrix=shape.matrix)
        )
    return world, None


def build(workload, args):
    """Return `draw(frame)` and the extra fields of the JSON line, as `harness.run` expects."""
    world, instances = build_world(workload)
    camera = g3.Camera.perspective(workload.fovy, near=workload.near, far=workload.far)
    renderer = g3.Renderer(*workload.size, antialias=args.samples == "4", backend=args.backend)
    renderer.threads = None if args.threads == "all" else int(args.threads)

    def draw(frame):
        camera.matrix = workload.camera(frame)
        if instances is not None:
            instances.transforms = workload.translations(frame)
        return renderer.render(world, camera, outputs=("color",)).color

    return draw, {"threads": renderer.properties()["threads"]}


if __name__ == "__main__":
    run(build, backend=["cpu", "gpu"], samples=["1", "4"], threads=["all", "1", "2"])
