#!/usr/bin/env python3
"""Times the loop workloads under each placement, and compares `auto` with the better forced one.

On `sim` the times are those of the virtual clock. Options that are not listed go to rlx.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Callable
from operator import itemgetter
from pathlib import Path

import numpy as np
import workloads
from case import Case, usual_sizes
from to_onnx import export

# On a real clock, one plan's median can differ by 2 times from one process to the next.
ROUNDS = 3


def draw_sizes(make: Callable[..., Case], rng: np.random.Generator, work: float) -> dict[str, int]:
    """Sizes from 1 to many times the usual, whose product is from 16 up to `work`."""
    usual = usual_sizes(make)
    while True:
        most = {name: size if name == "steps" else max(16 * size, 4096) for name, size in usual.items()}
        sizes = {name: round(limit ** rng.uniform()) for name, limit in most.items()}
        sizes["steps"] += 1
        squared = [sizes[name] for name in ("hidden", "states", "side") if name in sizes]
        if 16 <= math.prod([*sizes.values(), *squared]) <= work:
            return sizes


def time_placements(rlx: str, arguments: list[str]) -> dict[str, dict]:
    """The best report of `rlx bench` for each placement that the device can take."""
    reports: dict[str, dict] = {}
    is_simulated = "sim" in arguments
    for placement in ["device", "host", "auto"] * (1 if is_simulated else ROUNDS):
        command = [rlx, "bench", *arguments, "--placement", placement, "--json"]
        command += ["--runs", "1"] if is_simulated else []
        done = subprocess.run(command, check=False, capture_output=True, text=True)
        if done.returncode == 0:
            report = json.loads(done.stdout)
            reports[placement] = min(reports.get(placement, report), report, key=itemgetter("median_ms"))
        elif placement != "device" or "cannot run on" not in done.stderr:
            sys.exit(done.stderr)
    return reports


def estimates(rlx: str, arguments: list[str]) -> list[float]:
    """Those of the chosen placement, of `device` and of `host`."""
    command = [rlx, "explain", *arguments, "--json"]
    report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return [placement["estimate_ms"] for placement in report["placements"]]


def compare(rlx: str, arguments: list[str], title: str) -> float:
    """Prints one row, and returns the time of `auto` over that of the better forced placement."""
    reports = time_placements(rlx, arguments)
    times = {name: report.get("virtual_ms", report["median_ms"]) for name, report in reports.items()}
    ratio: float = times["auto"] / min(times.get("device", math.inf), times["host"])
    estimated = dict(zip(["auto", "device", "host"], estimates(rlx, arguments), strict=False))
    cells = [
        f"{name} {times.get(name, math.nan):9.4f} ({estimated.get(name, math.nan):9.4f})"
        for name in ["device", "host", "auto"]
    ]
    print(f"{ratio:5.2f}x", *cells, f"host ops {reports['auto']['host_ops']}", title, sep="  ", flush=True)
    return ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--rlx", required=True, help="the rlx binary")
    add("--only", help="workload names, with commas")
    add("--modes", default="forward,grad")
    add("--draws", type=int, default=0, help="random sizes for each row, in place of the usual ones")
    add("--work", type=float, default=3e6, help="the largest product of the sizes of a draw")
    add("--seed", type=int, default=0)
    add("--within", type=float, default=math.inf, help="fail where a ratio is above this")
    args, passed_on = parser.parse_known_args()

    print("ratio   ms measured (estimated)")
    ratios = []
    for make in workloads.CASES:
        if args.only and make.__name__ not in args.only.split(","):
            continue
        rng = np.random.default_rng([args.seed, *make.__name__.encode()])
        for mode in args.modes.split(","):
            for sizes in [draw_sizes(make, rng, args.work) for _ in range(args.draws)] or [{}]:
                with tempfile.TemporaryDirectory() as folder:
                    model = export(make(args.seed, **sizes), mode == "grad", Path(folder))
                    title = " ".join([make.__name__, mode, *(f"{k}={n}" for k, n in sizes.items())])
                    ratios.append(compare(args.rlx, [*model, *passed_on], title))
    missed = sum(ratio > args.within for ratio in ratios)
    mean = math.exp(np.mean(np.log(ratios)))
    print(f"{len(ratios)} rows: geomean {mean:.2f}x, worst {max(ratios):.2f}x, {missed} above {args.within}x")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
