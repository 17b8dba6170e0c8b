#!/usr/bin/env python3
"""Checks rlx's results on the loop workloads, and times it beside the fastest peer."""

import argparse
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

import numpy as np
import peers
import workloads
from case import Arrays, Case, usual_sizes
from harness import check, error, median_ms, once_ms, rlx_bench, rlx_run, scratch
from to_onnx import export

TOLERANCE = {np.dtype(np.float32): 1e-3, np.dtype(np.float64): 1e-9}


def tolerance(case: Case) -> float:
    return TOLERANCE[next(iter(case.init.values())).dtype]


def choose_sizes(make: Callable, seed: int, resize: bool, fixed: Sequence[str] = ()) -> dict[str, int]:
    """The sizes that --resize and --set change, of those that this workload has."""
    usual, rng = usual_sizes(make), np.random.default_rng([seed, *make.__name__.encode()])
    drawn = {name: max(1, round(size * 2 ** rng.uniform(-2, 1))) for name, size in usual.items()}
    settings = (setting.split("=") for setting in fixed)
    return (drawn if resize else {}) | {name: int(n) for name, n in settings if name in usual}


def time_peers(case: Case, grad: bool, gpu: bool, expected: Arrays) -> tuple[dict, float]:
    """Returns each peer's time, and the time that plain JAX took to compile, all in ms."""
    times, compile_ms = {}, np.nan
    for peer in peers.PEERS:
        for label, call in peer(case, grad, gpu):
            first_ms, results = once_ms(call)
            # Peers get room for TF32, which some of them use by default.
            if error(results, expected) > 1e-2:
                print(f"  {label} is left out: wrong result", file=sys.stderr)
                continue
            times[label] = median_ms(call)
            if label == "jax":
                compile_ms = first_ms - times[label]
    return times, compile_ms


def time_rlx(binary: Path | str, options: Sequence[str], case: Case, grad: bool, expected: Arrays) -> dict:
    """Returns the report of `rlx bench`, after checking what `rlx run` writes."""
    with scratch() as folder:
        arguments = [*export(case, grad, folder), *options]
        check(rlx_run(binary, *arguments), expected, tolerance(case))
        return rlx_bench(binary, *arguments)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rlx", help="the rlx binary; without it only the peers are timed")
    add("--device", default="cpu")
    add("--placement", help="passed on to rlx")
    add("--gpu-peers", action="store_true", help="run the peers on the GPU")
    add("--no-peers", action="store_true", help="check and time rlx alone")
    add("--only", help="workload names, with commas")
    add("--modes", default="forward,grad")
    add("--seed", type=int, default=0)
    add("--resize", action="store_true", help="redraw each size from the seed, at 1/4 to 2 times")
    add("--set", action="append", default=[], metavar="SIZE=N", help="for example steps=50")
    add("--export", type=Path, help="only write models, inputs and expected results")
    add("--geomean", type=float, default=0, help="fail below this mean speed-up")
    add("--floor", type=float, default=0, help="fail where any speed-up is below this")
    return parser.parse_args()


def main(cases: list[Callable[..., Case]]) -> int:
    args = parse_arguments()
    options = ["--device", args.device, *(["--placement", args.placement] if args.placement else [])]
    ratios, failed, rows = [], 0, 0
    for make in cases:
        if args.only and make.__name__ not in args.only.split(","):
            continue
        sizes = choose_sizes(make, args.seed, args.resize, args.set)
        if sizes:
            print(make.__name__, sizes)
        for mode in args.modes.split(","):
            case, grad, rows = make(args.seed, **sizes), mode == "grad", rows + 1
            expected = peers.reference(case, grad)
            if args.export:
                folder = args.export / f"{make.__name__}_{mode}"
                export(case, grad, folder)
                np.savez(folder / "expected.npz", allow_pickle=False, **expected)
                continue
            times: dict[str, float] = {}
            jax_compile_ms = np.nan
            if not args.no_peers:
                times, jax_compile_ms = time_peers(case, grad, args.gpu_peers, expected)
            row = f"{make.__name__:12} {mode:8}"
            if args.rlx:
                try:
                    report = time_rlx(args.rlx, options, case, grad, expected)
                    row += f" rlx {report['median_ms']:8.3f} ms, compile {report['compile_ms']:4.0f}"
                    if times:
                        ratios.append(min(times.values()) / report["median_ms"])
                        row += f" (jax {jax_compile_ms:4.0f}), {ratios[-1]:5.2f}x |"
                except (OSError, KeyError, ValueError, subprocess.TimeoutExpired) as problem:
                    failed += 1
                    row += f" FAILED: {str(problem)[:200]} |"
            ranked = sorted(times.items(), key=lambda item: item[1])
            print(row, ", ".join(f"{label} {ms:.2f}" for label, ms in ranked), flush=True)

    if not args.rlx:
        return 0
    summary, fast_enough = f"{rows - failed} of {rows} right", not (args.geomean or args.floor)
    if ratios:
        mean = statistics.geometric_mean(ratios)
        summary += f"; speed-up over the best peer: geomean {mean:.2f}x, worst {min(ratios):.2f}x"
        fast_enough = mean >= args.geomean and min(ratios) >= args.floor
    print(summary)
    return 0 if rows and not failed and fast_enough else 1


if __name__ == "__main__":
    sys.exit(main(workloads.CASES))
