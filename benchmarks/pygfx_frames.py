"""Times pygfx on one of the workloads, on lavapipe. Phong without specular is its cheapest lit material."""

import numpy as np
import pygfx as gfx
import workloads
from harness import run


def build(workload, args):
    target = gfx.Texture(dim=2, size=(*workload.size, 1), format="rgba8unorm")
    renderer = gfx.WgpuRenderer(target, pixel_ratio=1, ppaa="none")
    scene = gfx.Scene()
    light = gfx.DirectionalLight(intensity=np.pi * workloads.LIGHT_INTENSITY)
    light.local.position = -workloads.LIGHT_DIRECTION
    scene.add(light, gfx.AmbientLight(intensity=workloads.AMBIENT))
    scene.add(gfx.Background.from_color(workloads.BACKGROUND))
    camera = gfx.PerspectiveCamera(workload.fovy, depth_range=(workload.near, workload.far))
    # pygfx measures its field of view over the mean of width and height.
    aspect = workload.size[0] / workload.size[1]
    camera.aspect, camera.fov = (
        aspect,
        np.degrees(2 * np.arctan(np.tan(np.radians(workload.fovy) / 2) * (1 + aspect) / 2)),
    )

    geometries = [
        gfx.Geometry(
            positions=geometry.positions, normals=geometry.normals, texcoords=geometry.uvs, indices=geometry.triangles
        )
        for geometry in workload.geometries
    ]
    texture_maps = [gfx.TextureMap(gfx.Texture(image, dim=2, generate_mipmaps=True)) for image in workload.textures]
    materials, groups, nodes = {}, {}, []
    instanced = workload.translations and args.moving == "batched"
    for i, shape in enumerate(workload.shapes):
        key = shape.color, shape.texture
        if key not in materials:
            materials[key] = gfx.MeshPhongMaterial(
                color=shape.color[:3], opacity=shape.color[3], specular="#000", side="front",
                map=None if shape.texture is None else texture_maps[shape.texture],
                alpha_mode="blend" if shape.color[3] < 1 else "solid",
            )  # fmt: skip
        groups.setdefault(key, []).append(i)
        if not instanced:
            nodes.append(gfx.Mesh(geometries[shape.geometry], materials[key]))
            nodes[-1].local.position = shape.matrix[:3, 3]
    if instanced:
        nodes = [
            gfx.InstancedMesh(geometries[0], materials[key], len(shape_indices))
            for key, shape_indices in groups.items()
        ]
    scene.add(*nodes)

    def draw(frame):
        camera.local.matrix = workload.camera(frame)
        if instanced:
            translations = workload.translations(frame)
            for node, shape_indices in zip(nodes, groups.values(), strict=True):
                node.instance_buffer.data["matrix"][:, 3, :3] = translations[shape_indices]
                node.instance_buffer.update_full()
        elif workload.translations:
            for node, translation in zip(nodes, workload.translations(frame), strict=True):
                node.local.position = translation
        renderer.render(scene, camera, flush=False, clear=True)
        return renderer.snapshot()

    return draw, {"gl": renderer.device.adapter.info["description"]}


if __name__ == "__main__":
    run(build, moving=["batched", "nodes"])
