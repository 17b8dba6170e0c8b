#!/usr/bin/env python3
"""Checks each primitive in each common type through `rlx.jax.jit`, and times it beside XLA and NumPy.

The rows are listed from the worst to the best. Every call makes new outputs.
"""

import argparse
import statistics
import sys
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random

import rlx.jax

WIDE = ["float32", "float64"]
FLOATS = [*WIDE, "bfloat16"]
INTEGERS = ["int32", "int64", "uint8"]
NUMBERS = FLOATS + INTEGERS
TOLERANCES = {"float32": 1e-4, "float64": 1e-11, "bfloat16": 5e-2}

# A row takes `jnp` or `np`, two matrices of one shape, and a random index for each of their rows.
Row = Callable[[Any, Any, Any, Any], Any]

WITH_NUMPY: dict[str, tuple[Row, list[str]]] = {
    "add": (lambda xp, x, y, i: x + y, NUMBERS),
    "add a column": (lambda xp, x, y, i: x + y[:, :1], NUMBERS),
    "multiply": (lambda xp, x, y, i: x * y, NUMBERS),
    "divide": (lambda xp, x, y, i: x / y, FLOATS),
    "floor divide": (lambda xp, x, y, i: x // y, INTEGERS),
    "remainder by 7": (lambda xp, x, y, i: x % 7, ["float32", *INTEGERS]),
    "select": (lambda xp, x, y, i: xp.where(x > y, x, y + y), NUMBERS),
    "to float32": (lambda xp, x, y, i: x.astype("float32"), NUMBERS[1:]),
    "to int32": (lambda xp, x, y, i: x.astype("int32"), FLOATS),
    "exp": (lambda xp, x, y, i: xp.exp(x), FLOATS),
    "log": (lambda xp, x, y, i: xp.log(x), FLOATS),
    "tanh": (lambda xp, x, y, i: xp.tanh(x), FLOATS),
    "sin": (lambda xp, x, y, i: xp.sin(x), FLOATS),
    "sqrt": (lambda xp, x, y, i: xp.sqrt(x), FLOATS),
    "power": (lambda xp, x, y, i: x**y, FLOATS),
    "arctan2": (lambda xp, x, y, i: xp.arctan2(x, y), FLOATS),
    "transpose": (lambda xp, x, y, i: x.T.copy(), NUMBERS),
    "add a transpose": (lambda xp, x, y, i: x.T + y.reshape(y.shape[::-1]), NUMBERS),
    "channels first": (lambda xp, x, y, i: x.reshape(-1, 3).T.copy(), NUMBERS),
    "channels last": (lambda xp, x, y, i: x.reshape(3, -1).T.copy(), NUMBERS),
    "reverse": (lambda xp, x, y, i: x[:, ::-1].copy(), NUMBERS),
    "every other": (lambda xp, x, y, i: x[:, ::2].copy(), NUMBERS),
    "pad": (lambda xp, x, y, i: xp.pad(x, 3), NUMBERS),
    "concatenate": (lambda xp, x, y, i: xp.concatenate([x, y], 1), NUMBERS),
    "gather rows": (lambda xp, x, y, i: x[i], NUMBERS),
    "gather columns": (lambda xp, x, y, i: x[:, i], NUMBERS),
    "sum": (lambda xp, x, y, i: x.sum(dtype=x.dtype), WIDE + INTEGERS),
    "sum rows": (lambda xp, x, y, i: x.sum(1, dtype=x.dtype), WIDE + INTEGERS),
    "sum columns": (lambda xp, x, y, i: x.sum(0, dtype=x.dtype), WIDE + INTEGERS),
    "max rows": (lambda xp, x, y, i: x.max(1), NUMBERS),
    "argmax rows": (lambda xp, x, y, i: x.argmax(1), NUMBERS),
    "argmax": (lambda xp, x, y, i: x.argmax(), NUMBERS),
    "cumsum rows": (lambda xp, x, y, i: x.cumsum(1, dtype=x.dtype), [*WIDE, "int32", "int64"]),
    "cumsum columns": (lambda xp, x, y, i: x.cumsum(0, dtype=x.dtype), [*WIDE, "int32", "int64"]),
    "cumsum": (lambda xp, x, y, i: x.cumsum(dtype=x.dtype), ["float64", "int32"]),
    "sort rows": (lambda xp, x, y, i: xp.sort(x, 1), ["float32", "float64", "int32"]),
    "sort": (lambda xp, x, y, i: xp.sort(x.ravel()), ["float32", "int64"]),
    "argsort rows": (lambda xp, x, y, i: xp.argsort(x, 1, stable=True), ["float32"]),
    "matrix by vector": (lambda xp, x, y, i: x @ y[0], [*FLOATS, "int32"]),
    "vector by matrix": (lambda xp, x, y, i: y[:, 0] @ x, [*FLOATS, "int32"]),
    "matrix by matrix": (lambda xp, x, y, i: x @ y.reshape(y.shape[::-1]), WIDE),
    "matrix by transpose": (lambda xp, x, y, i: x @ y.T, WIDE),
    "small matrices": (lambda xp, x, y, i: x.reshape(-1, 3, 3) @ y.reshape(-1, 3, 3), WIDE),
}

JAX_ONLY: dict[str, tuple[Row, list[str]]] = {
    "erf": (lambda xp, x, y, i: lax.erf(x), FLOATS),
    "lgamma": (lambda xp, x, y, i: lax.lgamma(x), WIDE),
    "softmax": (lambda xp, x, y, i: jax.nn.softmax(x), FLOATS),
    "scatter rows": (lambda xp, x, y, i: x.at[i].add(y), ["float32", "float64", "int32"]),
    "histogram": (lambda xp, x, y, i: jnp.bincount(x.ravel(), length=100), ["int32"]),
    "top 5": (lambda xp, x, y, i: lax.top_k(x, 5)[0], ["float32", "int32"]),
    "search sorted": (lambda xp, x, y, i: jnp.searchsorted(jnp.sort(y[0]), x), ["float32"]),
    "max pool": (lambda xp, x, y, i: lax.reduce_window(x, -np.inf, lax.max, (3, 3), (2, 2), "SAME"), WIDE),
    "convolve": (lambda xp, x, y, i: jnp.convolve(x.ravel(), y[0, :31], "same"), WIDE),
    "convolve image": (lambda xp, x, y, i: jax.scipy.signal.convolve2d(x, y[:5, :5]), WIDE),
    "random uniform": (lambda xp, x, y, i: random.uniform(random.key(i[0]), x.shape, x.dtype), FLOATS),
    "random normal": (lambda xp, x, y, i: random.normal(random.key(i[0]), x.shape, x.dtype), WIDE),
}


def operands(dtype: str, rows: int, columns: int) -> tuple[np.ndarray, ...]:
    rng = np.random.default_rng(0)
    low, high = (0.5, 2.0) if dtype in FLOATS else (1.0, 100.0)
    x, y = rng.uniform(low, high, (2, rows, columns))
    return x.astype(jnp.dtype(dtype)), y.astype(jnp.dtype(dtype)), rng.integers(0, min(rows, columns), rows)


def microseconds(call: Callable[[], object], seconds: float) -> float:
    repeats = max(2, int(seconds / timeit.timeit(call, number=1)))
    return 1e6 * statistics.median(timeit.repeat(call, number=1, repeat=repeats))


def compare(name: str, dtype: str, args: argparse.Namespace) -> tuple[float, str]:
    """The speed-up over the better peer, and the line that says so."""
    row, arrays = (WITH_NUMPY | JAX_ONLY)[name][0], operands(dtype, args.rows, args.columns)
    ours, theirs, placed = rlx.jax.jit(partial(row, jnp)), jax.jit(partial(row, jnp)), jax.device_put(arrays)
    got, wanted = (np.asarray(result, np.float64) for result in [ours(*arrays), theirs(*placed)])
    if not np.linalg.norm(got - wanted) <= TOLERANCES.get(dtype, 0) * np.linalg.norm(wanted):
        sys.exit(f"{name} in {dtype} is wrong")
    peers = {"xla": lambda: theirs(*placed).block_until_ready()}
    if name in WITH_NUMPY and dtype != "bfloat16":
        peers["numpy"] = partial(row, np, *arrays)
    own = microseconds(partial(ours, *arrays), args.seconds)
    best, peer = min((microseconds(call, args.seconds), peer) for peer, call in peers.items())
    return best / own, f"{best / own:7.2f}x  {name:20}{dtype:9} rlx {own:9.1f} us  {peer:5} {best:9.1f} us"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=519, help="a multiple of 3")
    parser.add_argument("--columns", type=int, default=753, help="a multiple of 3")
    parser.add_argument("--only", default="", help="a part of the names of the rows")
    parser.add_argument("--seconds", type=float, default=0.02, help="how long each call is repeated")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    rows = {name: row for name, row in (WITH_NUMPY | JAX_ONLY).items() if args.only in name}
    results = sorted(compare(name, dtype, args) for name, (_, dtypes) in rows.items() for dtype in dtypes)
    print(*(line for _, line in results), sep="\n")
    mean = statistics.geometric_mean(ratio for ratio, _ in results)
    print(f"{len(results)} rows, all right: geomean {mean:.2f}x, worst {results[0][0]:.2f}x")


if __name__ == "__main__":
    main()
