"""Times `animate`, skinning, morphing and behaviours. Prints each case's median in milliseconds, as JSON."""

import json
import statistics
import time

import numpy as np

import grove3d as g3

rng = np.random.default_rng(0)
TRACK_TYPES = [
    ("translation", 3, "linear"),
    ("orientation", 4, "slerp"),
    ("scale", 3, "spline"),
    ("orientation", 4, "squad"),
]


def make_track(attribute, component_count, interpolation, key_count=30):
    """Return a track with its own controller and keyframes, whose value differs in every frame."""
    times, values = np.sort(rng.uniform(0, 4, key_count)), rng.uniform(0.5, 1, (key_count, component_count))
    return g3.AnimationTrack(g3.KeyframeSequence(times, values, interpolation, loop=True, duration=4), attribute)


def measure_median_ms(function, setup=lambda t: None, frame_count=200):
    durations = []
    for t in np.arange(frame_count) / 60:
        setup(t)
        start = time.perf_counter()
        function(t)
        durations.append(time.perf_counter() - start)
    return round(1000 * statistics.median(durations), 4)


def time_animation(track_count):
    """Time one track per node, in a scene whose table is synchronised each frame, as it is during rendering."""
    nodes = [g3.Group(tracks=[make_track(*TRACK_TYPES[index % len(TRACK_TYPES)])]) for index in range(track_count)]
    world = g3.World(*nodes)
    old_transforms = [node.transform for node in world.animate(0).children]
    world.animate(1 / 60)
    assert all((node.transform != old).any() for node, old in zip(nodes, old_transforms, strict=True))
    return measure_median_ms(world.animate, setup=lambda t: g3.world_bounds(world))


def make_geometry(vertex_count):
    positions, normals = rng.normal(size=(2, vertex_count, 3)).astype(np.float32)
    return g3.Geometry(positions, rng.integers(0, vertex_count, (vertex_count, 3)), normals=normals)


def time_skinning(vertex_count, joint_count):
    """Time skinning with four joints per vertex, including normals. Every joint moves in every frame."""
    bones = [g3.Group()]
    for index in range(joint_count):
        bones[index // 2].add(bone := g3.Group(tracks=[make_track(*track_type) for track_type in TRACK_TYPES[:3]]))
        bones.append(bone)
    skin = g3.Skin(rng.integers(0, joint_count, (vertex_count, 4)), rng.random((vertex_count, 4)))
    mesh = g3.SkinnedMesh(make_geometry(vertex_count), skin=skin, joints=bones[1:])
    world = g3.World(mesh, bones[0])
    return measure_median_ms(lambda t: mesh.list_drawables(), setup=world.animate)


def time_morphing(vertex_count, target_count):
    offsets = rng.normal(size=(target_count, 2, vertex_count, 3))
    mesh = g3.MorphingMesh(make_geometry(vertex_count), targets=[g3.MorphTarget(p, normals=n) for p, n in offsets])
    mesh.add_track(make_track("weights", target_count, "linear"))
    return measure_median_ms(lambda t: mesh.list_drawables(), setup=mesh.animate)


def time_interpolators(count):
    nodes = [g3.Group() for _ in range(count)]
    world = g3.World(*nodes, *[g3.RotationInterpolator(rng.uniform(1, 9), node) for node in nodes])
    return measure_median_ms(g3.Scheduler(world).step, frame_count=50)


if __name__ == "__main__":
    results = {f"animate {track_count} tracks": time_animation(track_count) for track_count in (10, 1000)}
    results |= {f"skin {v} vertices, {j} joints": time_skinning(v, j) for v, j in ((3273, 19), (100_000, 200))}
    results |= {f"morph {v} vertices, {t} targets": time_morphing(v, t) for v, t in ((3273, 8), (100_000, 8))}
    results |= {f"step {count} interpolators": time_interpolators(count) for count in (10, 1000)}
    print(json.dumps(results))
