"""Times every feature at its base size and at ten times that, through the Python API and the command line.

    python benchmarks/breadth.py [--cpu] [NAME ...]

NAME selects cases by prefix. Each case and size runs in its own process, and memory is that process's peak RSS,
including building the input. A repeated case reports its median and, at the larger size, the ratio of the 99th
percentile to the median and the peak allocation of one repetition, including its results. Growth is the larger time
divided by the smaller: 10 is linear scaling. A command is timed as a whole process; edits and picks have no command.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
from breadth_cases import CASES

import grove3d as g3

TARGET_SECONDS, MIN_REPEATS, MAX_REPEATS = 1.0, 5, 1000
"""A case repeats for `TARGET_SECONDS`, within these bounds on the repeat count."""
COLUMNS = "Case", "Usual size", "ms", "ms at 10x", "Growth", "MB", "MB at 10x", "p99 / median", "MB allocated"


def time_call(function, clock):
    start = clock()
    function()
    return clock() - start


def measure_allocated_mb(function):
    tracemalloc.start()
    function()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes / 1e6


def get_peak_rss_mb(usage):
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def measure_repeatedly(function, clock):
    for _ in range(3):  # warm-up: builds the scene's caches
        function()
    times = []
    while len(times) < MIN_REPEATS or (sum(times) < TARGET_SECONDS and len(times) < MAX_REPEATS):
        times.append(time_call(function, clock))
    median, p99 = np.percentile(times, (50, 99))
    return {
        "seconds": median,
        "jitter": p99 / median,
        "allocated": min(measure_allocated_mb(function) for _ in range(2)),
    }


def measure_case(name, size, clock):
    case = CASES[name]
    case.prepare(max(case.size // 20, 1)).function()  # loads the modules and kernels
    function, command, scene = case.prepare(size)
    results = measure_repeatedly(function, clock) if case.repeats else {"seconds": time_call(function, clock)}
    results |= {"memory": get_peak_rss_mb(resource.getrusage(resource.RUSAGE_SELF)), "command": command}
    if scene is not None:
        with warnings.catch_warnings(action="ignore"):  # export warnings
            g3.save(scene, "in.glb")
    return results


def run_subprocess(arguments, directory, use_cpu_time):
    """Run Python with `arguments` in `directory`. Return its stdout, and its time and peak memory."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], cwd=directory, stdout=subprocess.PIPE) as process:
        stdout = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"python {' '.join(arguments)} failed with wait status {status}")
    seconds = usage.ru_utime + usage.ru_stime if use_cpu_time else time.perf_counter() - start
    return stdout, {"seconds": seconds, "memory": get_peak_rss_mb(usage)}


def run_case(name, size, use_cpu_time):
    """Return the measurements of the case `name` by label: the API call's, and the command's if it has one."""
    with tempfile.TemporaryDirectory() as directory:
        arguments = [str(Path(__file__).resolve()), name, "--size", str(size), *["--cpu"] * use_cpu_time]
        results = {name: json.loads(run_subprocess(arguments, directory, use_cpu_time)[0])}
        if command := results[name].get("command"):
            results[f"{name}, command"] = run_subprocess(
                ["-m", "grove3d.cli", *command.split()], directory, use_cpu_time
            )[1]
        return results


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_case(name, use_cpu_time):
    case = CASES[name]
    base_results, large_results = run_case(name, case.size, use_cpu_time), run_case(name, 10 * case.size, use_cpu_time)
    for label in base_results:
        base, large = base_results[label], large_results[label]
        print_row(
            label,
            f"{case.size:,} {case.unit}",
            *(
                f"{result['seconds'] * 1e3:,.{sum(result['seconds'] < limit for limit in (0.1, 0.001))}f}"
                for result in (base, large)
            ),
            f"{large['seconds'] / base['seconds']:.1f}",
            *(f"{result['memory']:,.0f}" for result in (base, large)),
            *(f"{large[key]:.1f}" if key in large else "" for key in ("jitter", "allocated")),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    parser.add_argument(
        "--cpu",
        action="store_true",
        help="measure CPU time on one core, for a loaded machine (Linux); excludes batch workers",
    )
    parser.add_argument("--size", type=int, help="run one case at this size, in this process and directory")
    args = parser.parse_args()
    if unknown := [prefix for prefix in args.names if not any(name.startswith(prefix) for name in CASES)]:
        parser.error(f"NAME {unknown[0]!r} is not a prefix of any case; see --help for the cases")
    if args.size:
        if args.cpu:
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        print(json.dumps(measure_case(args.names[0], args.size, time.process_time if args.cpu else time.perf_counter)))
        return
    print_row(*COLUMNS)
    print_row("---", *["---:"] * (len(COLUMNS) - 1))
    for name in CASES:
        if name.startswith(tuple(args.names) or ""):
            print_case(name, args.cpu)


if __name__ == "__main__":
    main()
