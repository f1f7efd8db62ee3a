"""Runs the GPU back end and pygfx alternately, and prints Grove3D's speed-up.

pygfx pins its own wgpu version, so install it in a separate environment (pip install pygfx) and pass that interpreter
as `--python`. The second ratio compares CPU time over all threads, which on lavapipe is less sensitive to other load.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

import workloads


def measure_frame_ms(python, script, *arguments):
    command = [python, Path(__file__).with_name(script), *arguments]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout)
    return result["ms_per_frame"], result["cpu_ms_per_frame"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(workloads.WORKLOADS))
    parser.add_argument("--python", default=sys.executable, help="a Python interpreter with pygfx installed")
    parser.add_argument("--rounds", type=int, default=3, help="number of runs; the median is reported")
    parser.add_argument("--frames", default="10")
    parser.add_argument("--seed", default="0")
    args = parser.parse_args()

    runners = (sys.executable, "frames.py", "--backend", "gpu"), (args.python, "pygfx_frames.py")
    print(f"{'workload':10}{'Grove3D ms':>12}{'pygfx ms':>10}{'ratio':>8}{'CPU ms':>10}{'CPU ms':>10}{'ratio':>8}")
    for name in args.workloads:
        arguments = name, "--seed", args.seed, "--frames", args.frames
        rounds = [
            [value for runner in runners for value in measure_frame_ms(*runner, *arguments)] for _ in range(args.rounds)
        ]
        grove3d_ms, grove3d_cpu_ms, pygfx_ms, pygfx_cpu_ms = map(statistics.median, zip(*rounds, strict=True))
        cpu_columns = f"{grove3d_cpu_ms:10.1f}{pygfx_cpu_ms:10.1f}{pygfx_cpu_ms / grove3d_cpu_ms:7.1f}x"
        print(f"{name:10}{grove3d_ms:12.1f}{pygfx_ms:10.1f}{pygfx_ms / grove3d_ms:7.1f}x{cpu_columns}", flush=True)


if __name__ == "__main__":
    main()
