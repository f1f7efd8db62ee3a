"""Times production workloads alternately with their peers, and checks for memory leaks.

deforming  A mesh of 14,000 triangles with new vertices and normals each frame, colour and depth at 640x480, against
           pyrender. `--pyrender` names an interpreter with it (pip install pyrender; pip install -U pyopengl).
           Without antialiasing it needs OSMesa (Debian: libosmesa6).
views      1,000 views of the `thumbs` workload in one call, against hand-tuned OpenGL on llvmpipe (see compare.py).
memory     The process's RSS over 10,000 cycles of building, rendering and releasing a scene and its renderer.
"""

import argparse
import os
import subprocess
import sys
import time

import numpy as np
import workloads

SIZE, FOVY, POSE = (640, 480), 45, workloads.look_at([0, 1.6, 2.6], [0, 0, 0])
VIEW_COUNT = 1000


def measure_mean_ms(call, count):
    """Return the wall-clock and all-thread CPU milliseconds of `call`, each divided by `count`."""
    start = np.array([time.perf_counter(), time.process_time()])
    call()
    return (np.array([time.perf_counter(), time.process_time()]) - start) * 1e3 / count


def time_deforming(prepare, args):
    """Time the `draw(positions, normals)` that `prepare(triangles, antialias)` returns."""
    poses = [workloads.make_bumpy_torus(np.random.default_rng(seed), 100, 70) for seed in range(args.frames)]
    draw = prepare(poses[0].triangles, args.antialias)

    def draw_all_poses():
        for pose in poses:
            color, depth = draw(pose.positions, pose.normals)
        assert color.shape[:2] == SIZE[::-1] and 0.1 < np.count_nonzero(depth[::8, ::8]) / depth[::8, ::8].size < 0.9

    draw_all_poses()
    return measure_mean_ms(draw_all_poses, len(poses))


def prepare_deforming_grove3d(triangles, antialias):
    import grove3d as g3

    mesh = g3.Geometry(np.zeros((triangles.max() + 1, 3)), triangles)
    shape = g3.Shape3D(mesh, g3.Appearance(material=g3.PhysicalMaterial(metallic=0, roughness=0.6)))
    world = g3.World(shape, g3.DirectionalLight(matrix=POSE), g3.AmbientLight(intensity=0.2))
    renderer, camera = g3.Renderer(*SIZE, antialias=antialias), g3.Camera.perspective(FOVY, matrix=POSE)

    def draw(positions, normals):
        mesh.update(positions=positions, normals=normals)
        frame = renderer.render(world, camera)
        return frame.color, frame.depth

    return draw


def prepare_deforming_pyrender(triangles, antialias):
    os.environ["PYOPENGL_PLATFORM"] = "egl" if antialias else "osmesa"  # pyrender multisamples only on EGL
    import pyrender

    scene, renderer = pyrender.Scene(ambient_light=[0.2] * 3), pyrender.OffscreenRenderer(*SIZE)
    scene.add(pyrender.PerspectiveCamera(np.radians(FOVY), 0.1, 10), pose=POSE)
    scene.add(pyrender.DirectionalLight(intensity=3), pose=POSE)
    material = pyrender.MetallicRoughnessMaterial(metallicFactor=0, roughnessFactor=0.6)

    def draw(positions, normals):  # pyrender uploads a mesh once, so new vertices need a new mesh
        node = scene.add(pyrender.Mesh([pyrender.Primitive(positions, normals, indices=triangles, material=material)]))
        images = renderer.render(scene, pyrender.RenderFlags.RGBA)
        scene.remove_node(node)
        return images

    return draw


def time_views_grove3d(args):
    from frames import build_world

    import grove3d as g3

    workload = workloads.build_thumbs()
    world, renderer = build_world(workload)[0], g3.Renderer(*workload.size, antialias=args.antialias)
    camera_options = {"fovy": workload.fovy, "near": workload.near, "far": workload.far}
    cameras = [
        g3.Camera(matrix=workload.camera(view * workloads.FRAMES / VIEW_COUNT), **camera_options)
        for view in range(VIEW_COUNT)
    ]
    renderer.render_views(world, cameras[:20], outputs=("color",))
    return measure_mean_ms(lambda: renderer.render_views(world, cameras, outputs=("color",)), VIEW_COUNT)


def time_views_llvmpipe(args):
    os.environ["LIBGL_ALWAYS_SOFTWARE"] = "1"
    import rawgl

    workload = workloads.build_thumbs()
    draw = rawgl.build(
        workload, argparse.Namespace(workload="thumbs", mode="best", samples="4" if args.antialias else "1")
    )[0]

    def render_views(count):
        images = np.empty((count, *draw(0).shape), np.uint8)
        for view in range(count):
            images[view] = draw(view * workloads.FRAMES / VIEW_COUNT)

    render_views(20)
    return measure_mean_ms(lambda: render_views(VIEW_COUNT), VIEW_COUNT)


def print_memory_usage():
    import psutil

    import grove3d as g3

    sphere, pixels, camera = g3.sphere(), np.zeros((64, 64, 3), np.uint8), g3.Camera(translation=(0, 0, 4))
    for cycle in range(1, 10_001):
        mesh = g3.Geometry(sphere.positions, sphere.triangles, texcoords=sphere.texcoords)
        g3.Renderer(128, 128).render(g3.World(g3.Shape3D(mesh, g3.Appearance(texture=pixels))), camera)
        if cycle % 1000 == 0:
            print(f"{cycle:6,} cycles {psutil.Process().memory_info().rss / 2**20:7.1f} MB", flush=True)


RUNNERS = {
    "deforming-grove3d": lambda args: time_deforming(prepare_deforming_grove3d, args),
    "deforming-pyrender": lambda args: time_deforming(prepare_deforming_pyrender, args),
    "views-grove3d": time_views_grove3d,
    "views-llvmpipe": time_views_llvmpipe,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["deforming", "views", "memory", *RUNNERS])
    parser.add_argument("--pyrender", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--antialias", action="store_true", help="use 4x MSAA in both renderers")
    parser.add_argument("--frames", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=3, help="number of runs; the median is reported")
    args = parser.parse_args()
    if args.job == "memory":
        print_memory_usage()
    elif args.job in RUNNERS:
        print(*RUNNERS[args.job](args))
    else:
        peer, python = ("pyrender", args.pyrender) if args.job == "deforming" else ("llvmpipe", sys.executable)
        options = ["--frames", str(args.frames), *["--antialias"] * args.antialias]
        commands = [[sys.executable, __file__, f"{args.job}-grove3d"], [python, __file__, f"{args.job}-{peer}"]]
        rounds = [
            [subprocess.check_output([*command, *options]).split() for command in commands] for _ in range(args.rounds)
        ]
        medians = np.median(np.array(rounds).astype(float), axis=0)
        for clock_name, (grove3d_ms, peer_ms) in zip(("clock", "processor"), medians.T, strict=True):
            times = f"Grove3D {grove3d_ms:.2f} ms, {peer} {peer_ms:.2f} ms"
            print(f"{args.job}, {clock_name} time: {times}, {peer_ms / grove3d_ms:.1f}x")


if __name__ == "__main__":
    main()
