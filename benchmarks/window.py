"""Times the Fly-Through in a real window: the `city` workload at 1280x720, with a behaviour moving the camera.

    xvfb-run -s "-screen 0 1280x720x24" python benchmarks/window.py [--seconds 10] [--seed 0]

Each output line is one flight. Frame time includes input, behaviours, rendering, the overlay and presentation. "paced"
is the window's own loop, which targets 60 frames a second. "cpu" is CPU time over all threads, which is less sensitive
to other load.
"""

import argparse
import json
import time

import numpy as np
import workloads
from frames import build_world

import grove3d as g3
from grove3d.viewer.window import Window


class TimedWindow(Window):
    """A Window that records each frame's timestamps, and closes after `seconds` of playback."""

    def __init__(self, viewer, seconds):
        super().__init__(viewer)
        self.seconds, self.timestamps = seconds, []

    def step(self, now):
        super().step(now)
        self.timestamps.append((now, time.perf_counter(), time.process_time()))
        self.is_open &= self.viewer.playback.time < self.seconds


def measure_flight(world, workload, seconds, antialias):
    camera = g3.Camera.perspective(workload.fovy, near=workload.near, far=workload.far)

    def move_camera(scheduler):
        while True:
            camera.matrix = workload.camera(scheduler.time / seconds * workloads.FRAMES)
            yield

    world.add(behavior := g3.Behavior(move_camera))
    with TimedWindow(g3.Viewer(world, camera, size=workload.size, antialias=antialias), seconds) as window:
        window.run()
    world.remove(behavior)
    starts, ends, cpu_times = np.array(window.timestamps[2:]).T  # the first frame builds the draw list
    frame_ms, interval_ms = (ends - starts) * 1e3, np.diff(starts) * 1e3
    statistics = {
        "paced_fps": 1e3 / interval_ms.mean(),
        "paced_p99_ms": np.percentile(interval_ms, 99),
        "frame_median_ms": np.median(frame_ms),
        "frame_p99_ms": np.percentile(frame_ms, 99),
        "cpu_median_ms": np.median(np.diff(cpu_times)) * 1e3,
        "cpu_p99_ms": np.percentile(np.diff(cpu_times), 99) * 1e3,
    }
    return {"antialias": antialias, "frames": len(frame_ms)} | {
        name: round(value, 1) for name, value in statistics.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    workload = workloads.build_city(args.seed)
    world, _ = build_world(workload)
    for antialias in (True, False):
        for frame in range(0, workloads.FRAMES, 10):  # compiles the kernels before timing
            camera = g3.Camera.perspective(workload.fovy, near=workload.near, matrix=workload.camera(frame))
            g3.render(world, camera, antialias=antialias, outputs=("color",))
        print(json.dumps(measure_flight(world, workload, args.seconds, antialias)), flush=True)


if __name__ == "__main__":
    main()
