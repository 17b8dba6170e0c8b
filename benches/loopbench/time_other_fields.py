#!/usr/bin/env python3
"""Checks the loops from other fields through rlx.jax, and times them beside `jax.jit`.

They are checked in f64, since in f32 a rounding may change which particle is drawn. They are timed in f32.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from case import Draw
from loopbench import error, median_ms
from other_fields import LOOPS

import rlx.jax

TOLERANCE = 1e-9


def calls(make: Callable, grad: bool, dtype: type, args: argparse.Namespace) -> list[Callable[[], Any]]:
    """RLX's, on NumPy arrays, and JAX's, on its own."""
    function, arguments = make(Draw(args.seed, dtype), args.scale)

    def loss(*arguments: Any) -> jax.Array:
        return (function(*arguments)[0] ** 2).mean()

    ours = rlx.jax.value_and_grad(loss) if grad else rlx.jax.jit(function)
    theirs = partial(jax.jit(jax.value_and_grad(loss) if grad else function), *jax.device_put(arguments))
    return [partial(ours, *jax.device_get(arguments)), lambda: jax.block_until_ready(theirs())]


def difference(both: list[Callable[[], Any]]) -> float:
    got, wanted = ({str(at): np.asarray(x) for at, x in enumerate(jax.tree.leaves(call()))} for call in both)
    return error(got, wanted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", help="names, with commas")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the number of steps")
    parser.add_argument("--seconds", type=float, default=0.4, help="how long each call is repeated")
    args = parser.parse_args()
    ratios = []
    print(f"{'':28}{'rlx ms':>9}{'jax ms':>9}{'ratio':>8}  difference in f64, f32")
    for make in (make for make in LOOPS if not args.only or make.__name__ in args.only.split(",")):
        for mode in ["forward", "grad"]:
            with jax.enable_x64(True):
                in_f64 = difference(calls(make, mode == "grad", np.float64, args))
            if in_f64 > TOLERANCE:
                sys.exit(f"{make.__name__} {mode} is wrong, by {in_f64:.1e}")
            with jax.enable_x64(False):
                both = calls(make, mode == "grad", np.float32, args)
                in_f32, (ours, theirs) = difference(both), (median_ms(call, args.seconds) for call in both)
            ratios.append(theirs / ours)
            print(f"{make.__name__:20}{mode:8}{ours:9.3f}{theirs:9.3f}{ratios[-1]:7.2f}x",
                  f" {in_f64:.0e}, {in_f32:.0e}", flush=True)
    print(f"all right: geomean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
