"""Runs Grove3D and hand-tuned OpenGL on llvmpipe alternately, and prints Grove3D's speed-up.

Requires moderngl and Mesa's EGL (Debian: libegl1 libegl-dev libgl-dev libgl1-mesa-dri). Each `--mesa` names the lib
directory of another Mesa build, such as conda-forge's mesalib; the fastest Mesa is the baseline.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import workloads

BENCHMARK_DIRECTORY = Path(__file__).parent


def measure_frame_ms(script, arguments, environment):
    command = [sys.executable, BENCHMARK_DIRECTORY / script, *arguments]
    result = subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(result.stdout)["ms_per_frame"]


def build_chart(ratios):
    """Return an SVG bar chart of `ratios`, the speed-up by workload name."""
    scale, parts = 420 / max(ratios.values()), []
    for row, (name, ratio) in enumerate(ratios.items()):
        y, width = 14 + 28 * row, ratio * scale
        parts += [
            f'<text x="70" y="{y + 15}" text-anchor="end">{name}</text>',
            f'<rect x="80" y="{y}" width="{width:.0f}" height="20" fill="#3a7d4f"/>',
            f'<text x="{88 + width:.0f}" y="{y + 15}">{ratio:.1f}x</text>',
        ]
    bottom, baseline_x = 14 + 28 * len(ratios), 80 + round(scale)
    parts += [
        f'<path d="M{baseline_x} 8V{bottom}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{baseline_x}" y="{bottom + 16}" text-anchor="middle">llvmpipe</text>',
    ]
    style = f'width="570" height="{bottom + 26}" font-family="sans-serif" font-size="14"'
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {style}>', background, *parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(workloads.WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3, help="number of runs; the median is reported")
    parser.add_argument("--seed", default="0")
    parser.add_argument("--samples", choices=["1", "4"], default="1")
    parser.add_argument("--mesa", action="append", default=[], metavar="LIB_DIRECTORY")
    parser.add_argument("--avx2", action="store_true", help="limit both sides to AVX2")
    parser.add_argument("--chart", type=Path, metavar="SVG")
    args = parser.parse_args()

    isa_environment = {"GROVE3D_CPU": "x86-64-v3", "GALLIUM_OVERRIDE_CPU_CAPS": "avx2"} if args.avx2 else {}
    mesa_environments = [{}, *({"LD_LIBRARY_PATH": directory} for directory in args.mesa)]
    runners = [
        ("frames.py", isa_environment),
        *(("rawgl.py", {"LIBGL_ALWAYS_SOFTWARE": "1"} | isa_environment | mesa) for mesa in mesa_environments),
    ]
    print(f"{'workload':10}{'Grove3D ms':>12}{'llvmpipe ms':>13}{'ratio':>8}")
    ratios = {}
    for name in args.workloads:
        arguments = [name, "--seed", args.seed, "--samples", args.samples]
        rounds = [
            [measure_frame_ms(script, arguments, environment) for script, environment in runners]
            for _ in range(args.rounds)
        ]
        grove3d_ms, *mesa_ms = map(statistics.median, zip(*rounds, strict=True))
        ratios[name] = min(mesa_ms) / grove3d_ms
        print(f"{name:10}{grove3d_ms:12.2f}{min(mesa_ms):13.2f}{ratios[name]:7.1f}x", flush=True)
    print(f"{'geometric mean':35}{statistics.geometric_mean(ratios.values()):7.1f}x")
    if args.chart:
        args.chart.write_text(build_chart(ratios))


if __name__ == "__main__":
    main()
