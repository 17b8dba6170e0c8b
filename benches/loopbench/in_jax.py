#!/usr/bin/env python3
"""Checks and times the loop workloads as JAX functions: through rlx.jax, beside JAX and `rlx bench`.

Every call is timed inside Python, and makes new outputs.
"""

import argparse
import statistics
import sys
import time
import timeit
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import peers
import workloads
from case import Arrays, Case
from loopbench import TOLERANCE, add_row_arguments, choose_sizes, error, median_ms, time_rlx

import rlx.jax

# Threads that have spun for one runtime go to sleep before the next is timed.
PAUSE_SECONDS = 0.05


def timed(call: Callable[[], dict], case: Case, expected: Arrays, seconds: float) -> tuple[float, float]:
    """The first call, with nothing traced or compiled before it, and the median call, in ms."""
    jax.clear_caches()
    start = time.perf_counter()
    results = call()
    first_ms = 1e3 * (time.perf_counter() - start)
    if (worst := error(results, expected)) > TOLERANCE[next(iter(case.init.values())).dtype]:
        raise ValueError(f"wrong result, relative error {worst:.1e}")
    time.sleep(PAUSE_SECONDS)
    return first_ms, median_ms(call, seconds)


def calls(case: Case, grad: bool) -> dict[str, Callable[[], dict]]:
    def waiting(function: Callable, args: Any) -> dict:
        return jax.block_until_ready(function(*args))

    args = case.params, tuple(case.init.values()), case.xs
    jitted = peers.jax_function(case, grad, jit=rlx.jax.jit, value_and_grad=rlx.jax.value_and_grad)
    return {"jax": partial(waiting, peers.jax_function(case, grad), jax.device_put(args)),
            "scan": partial(waiting, peers.jax_function(case, grad, rlx.jax.scan), jax.device_put(args)),
            "jit": partial(jitted, *args)}


def tiny_call_us(jit: Callable) -> float:
    """NumPy arrays in and out."""
    function, x, number = jit(lambda x: 2 * x + 1), np.ones(4, np.float32), 5000
    return 1e6 * min(timeit.repeat(lambda: np.asarray(function(x)), number=number, repeat=7)) / number


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rlx", help="the rlx binary, to compare with `rlx bench`")
    parser.add_argument("--seconds", type=float, default=0.4, help="how long each call is repeated")
    parser.set_defaults(device="cpu", placement=None)
    add_row_arguments(parser)
    args = parser.parse_args()

    ratios: dict[str, list[float]] = defaultdict(list)
    print(f"{'ms':20}{'jax':>9}{'scan':>9}{'jit':>9}{'bench':>9} | first call: jax  scan   jit")
    for make in workloads.CASES:
        if args.only and make.__name__ not in args.only.split(","):
            continue
        for mode in args.modes.split(","):
            case, grad = make(args.seed, **choose_sizes(make, args)), mode == "grad"
            expected, first, median = peers.reference(case, grad), {}, {}
            for label, call in calls(case, grad).items():
                first[label], median[label] = timed(call, case, expected, args.seconds)
            ratios["lax.scan over rlx.jax.scan"].append(median["jax"] / median["scan"])
            ratios["jax.jit over rlx.jax.jit"].append(median["jax"] / median["jit"])
            for label in ["scan", "jit"]:
                ratios[f"first call, JAX over rlx.jax.{label}"].append(first["jax"] / first[label])
            if args.rlx:
                median["bench"] = time_rlx(args, case, grad, expected)["median_ms"]
                ratios["rlx.jax.jit over rlx bench"].append(median["jit"] / median["bench"])
            row = f"{make.__name__:12}{mode:8}" + "".join(f"{ms:9.3f}" for ms in median.values())
            print(f"{row:56} | {'':9}" + "".join(f"{ms:6.0f}" for ms in first.values()), flush=True)

    print("every result is right")
    for name, values in ratios.items():
        print(f"{name}: geomean {statistics.geometric_mean(values):.2f}, "
              f"from {min(values):.2f} to {max(values):.2f}")
    print(f"a tiny call of jax.jit: {tiny_call_us(jax.jit):.2f} us")
    print(f"a tiny call of rlx.jax.jit: {tiny_call_us(rlx.jax.jit):.2f} us")
    return 0


if __name__ == "__main__":
    sys.exit(main())
