#!/usr/bin/env python3
"""Times programs written with Flax, dynamax, NumPyro and Diffrax, under `jax.jit` and under RLX.

Each first call is timed in a process of its own, since JAX keeps what it has traced.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax_models
import numpy as np

import rlx.jax

# Each row's program, and whether it is differentiated.
ROWS: dict[str, tuple[Callable[[], jax_models.Program], bool]] = {
    "flax": (jax_models.flax_lstm, False),
    "dynamax": (jax_models.dynamax_kalman, False),
    "dynamax-grad": (jax_models.dynamax_kalman, True),
    "numpyro": (jax_models.numpyro_volatility, False),
    "numpyro-grad": (jax_models.numpyro_volatility, True),
    "diffrax": (jax_models.diffrax_predators, False),
}


def compiled(runtime: str, function: Callable[..., Any], gradient: bool) -> Callable[..., Any]:
    if runtime == "jax":
        return jax.jit(jax.value_and_grad(function) if gradient else function)
    return rlx.jax.value_and_grad(function) if gradient else rlx.jax.jit(function)


def measure(row: str, runtime: str, seconds: float) -> dict[str, Any]:
    make, gradient = ROWS[row]
    function, arguments = make()
    arguments = jax.device_put(arguments)
    # Neither side pays for starting XLA's compiler.
    jax.jit(lambda x: x + 1)(0.0).block_until_ready()
    times: list[float] = []
    call, end = compiled(runtime, function, gradient), float("inf")
    while time.perf_counter() < end or len(times) < 6:
        start = time.perf_counter()
        results = jax.block_until_ready(call(*arguments))
        times.append(time.perf_counter() - start)
        end = min(end, time.perf_counter() + seconds)
    return {"first_ms": 1e3 * times[0], "median_ms": 1e3 * statistics.median(times[1:]),
            "results": [np.asarray(leaf, float).ravel().tolist() for leaf in jax.tree.leaves(results)]}


def in_new_process(row: str, runtime: str, seconds: float) -> dict[str, Any]:
    command = [sys.executable, __file__, row, "--runtime", runtime, "--seconds", str(seconds)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; by default all")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to run after the first call")
    parser.add_argument("--runtime", choices=["jax", "rlx"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()!r}")
    if options.runtime:
        print(json.dumps(measure(options.rows[0], options.runtime, options.seconds)))
        return
    print(f"{'':13} {'JAX ms':>9} {'RLX ms':>9} {'speed-up':>9} "
          f"{'JAX first':>10} {'RLX first':>10} {'differs':>8}")
    for row in options.rows or ROWS:
        theirs, ours = (in_new_process(row, runtime, options.seconds) for runtime in ("jax", "rlx"))
        # The worst error in any result, as a share of that result's largest element.
        error = np.max([np.abs(np.subtract(x, y)).max() / (np.abs(y).max() or 1)
                        for x, y in zip(ours["results"], theirs["results"], strict=True)])
        print(f"{row:13} {theirs['median_ms']:9.3f} {ours['median_ms']:9.3f} "
              f"{theirs['median_ms'] / ours['median_ms']:8.2f}x {theirs['first_ms']:10.0f} "
              f"{ours['first_ms']:10.0f} {error:8.0e}", flush=True)


if __name__ == "__main__":
    main()
