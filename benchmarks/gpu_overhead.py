"""Breaks down the calling thread's CPU time for a frame on the GPU back end. Waiting for the device is not counted.

Each frame is rendered twice: uninstrumented, for the total, and with timers around all compiled code (Grove3D's kernels
and wgpu's native library). The remainder is Python, including wgpu's, from setting the camera to receiving the array.
"""

import argparse
import statistics
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from time import thread_time
from types import SimpleNamespace
from unittest.mock import patch

import frames
import workloads
from wgpu.backends.wgpu_native._api import lib, libf

from grove3d.jit import Kernel


def time_call(function, *arguments):
    start = thread_time()
    result = function(*arguments)
    return thread_time() - start, result


def build_timer_patches(draw, category_seconds):
    """Return (namespace, entries) pairs for `patch.dict` that add compiled code's time to `category_seconds`."""
    timer_overhead = statistics.median(time_call(int)[0] for _ in range(1000))

    def wrap_with_timer(function, category):
        def call(*arguments):
            elapsed, result = time_call(function, *arguments)
            category_seconds[category] += elapsed - timer_overhead
            return result

        return call

    library = {
        name: wrap_with_timer(getattr(lib, name), "wgpu and the driver")
        for name in vars(libf)
        if name.startswith("wgpu")
    }
    patches = [
        (vars(lib), library),
        (vars(libf), {name: libf._make_proxy_func(name, library[name]) for name in library}),
    ]
    with patch.object(Kernel, "__call__", autospec=True, side_effect=Kernel.__call__) as calls:
        draw(0)
    for kernel in {call.args[0] for call in calls.call_args_list}:
        category = "copying pixels out" if kernel.function.__module__.endswith("readback") else "planning kernels"
        patches.append(
            (
                vars(kernel),
                {"_entry_point": (wrap_with_timer(kernel._entry_point[0], category), *kernel._entry_point[1:])},
            )
        )
    return patches


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="city", choices=workloads.WORKLOADS)
    parser.add_argument("--frames", type=int, default=workloads.FRAMES)
    args = parser.parse_args()
    workload = workloads.WORKLOADS[args.workload]()
    poses = [workload.camera(frame) for frame in range(workloads.FRAMES)]  # precomputed, so not timed
    draw, _ = frames.build(
        replace(workload, camera=poses.__getitem__), SimpleNamespace(backend="gpu", samples="1", threads="all")
    )
    draw(0)
    category_seconds, samples = Counter(), []
    patches = build_timer_patches(draw, category_seconds)
    for sample_index in range(args.frames):
        category_seconds.clear()
        with ExitStack() as stack:
            for namespace, entries in patches:
                stack.enter_context(patch.dict(namespace, entries))
            draw(frame := sample_index * workloads.FRAMES // args.frames)
        total = time_call(draw, frame)[0]
        samples.append({"Python": total - category_seconds.total(), **category_seconds, "all": total})
    for name in samples[0]:
        print(f"{name:20}{statistics.median(sample[name] for sample in samples) * 1e3:6.2f} ms")


if __name__ == "__main__":
    main()
