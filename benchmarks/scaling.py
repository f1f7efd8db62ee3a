"""Times each workload alternately on one thread and on two, and prints the speed-up and the frame-time jitter."""

import time
from types import SimpleNamespace

import frames
import numpy as np
import workloads

ROUND_COUNT = 15


def measure_frame_ms(draw):
    timestamps = [time.perf_counter()]
    for frame in range(workloads.FRAMES):
        draw(frame)
        timestamps.append(time.perf_counter())
    return np.diff(timestamps) * 1e3


def main():
    print(f"{'workload':10}{'1 thread ms':>13}{'2 threads ms':>14}{'ratio':>8}{'p99 / median':>14}")
    for name, build_workload in workloads.WORKLOADS.items():
        settings = [SimpleNamespace(samples="1", backend="cpu", threads=threads) for threads in "12"]
        draws = [frames.build(build_workload(0), options)[0] for options in settings]
        _, *rounds = [[measure_frame_ms(draw) for draw in draws] for _ in range(1 + ROUND_COUNT)]
        statistics = [
            (
                one_thread_ms.mean(),
                two_thread_ms.mean(),
                one_thread_ms.mean() / two_thread_ms.mean(),
                np.percentile(two_thread_ms, 99) / np.median(two_thread_ms),
            )
            for one_thread_ms, two_thread_ms in rounds
        ]
        one_thread_ms, two_thread_ms, ratio, jitter = np.median(statistics, axis=0)
        print(f"{name:10}{one_thread_ms:13.2f}{two_thread_ms:14.2f}{ratio:7.2f}x{jitter:14.1f}", flush=True)


if __name__ == "__main__":
    main()
