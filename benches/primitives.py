"""Each primitive in each common type, through `rlx.jax.jit`, beside XLA and NumPy.

Every call makes new outputs. The small size, which shows the cost of a call, is timed in one type.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from harness import Row, Settings, Trials, check, compare
from jax import lax, random

import rlx.jax

# Each is a multiple of 3, and of no vector's width.
LARGE, SMALL = (519, 753), (9, 21)

WIDE = ["float32", "float64"]
FLOATS = [*WIDE, "bfloat16"]
INTEGERS = ["int32", "int64", "uint8"]
NUMBERS = FLOATS + INTEGERS
ALL_NUMBERS = [*NUMBERS, "float16", "int8", "int16"]
# One of each size, and those that a register holds in another form.
MOVED = [*WIDE, "bfloat16", "float16", "int16", "uint8", "bool"]
TOLERANCES = {"float32": 1e-4, "float64": 1e-11, "bfloat16": 5e-2, "float16": 5e-3}

# It takes `jnp` or `np`, two matrices of one shape, and a random index for each of their rows.
Primitive = Callable[[Any, Any, Any, Any], Any]

WITH_NUMPY: dict[str, tuple[Primitive, list[str]]] = {
    "add": (lambda xp, x, y, i: x + y, ALL_NUMBERS),
    "add a column": (lambda xp, x, y, i: x + y[:, :1], NUMBERS),
    "multiply": (lambda xp, x, y, i: x * y, ALL_NUMBERS),
    "divide": (lambda xp, x, y, i: x / y, FLOATS),
    "floor divide": (lambda xp, x, y, i: x // y, INTEGERS),
    "remainder by 7": (lambda xp, x, y, i: x % 7, ["float32", *INTEGERS]),
    "select": (lambda xp, x, y, i: xp.where(x > y, x, y + y), ALL_NUMBERS),
    "to float32": (lambda xp, x, y, i: x.astype("float32"), [*ALL_NUMBERS[1:], "bool"]),
    "to int32": (lambda xp, x, y, i: x.astype("int32"), FLOATS),
    "to float16": (lambda xp, x, y, i: x.astype("float16"), ["float32"]),
    "to uint8": (lambda xp, x, y, i: x.astype("uint8"), ["float32", "int32"]),
    "compare": (lambda xp, x, y, i: x < y, [*WIDE, "float16", "int8", "int16"]),
    "clip": (lambda xp, x, y, i: xp.clip(x, 1, 50), ["float32", "int32", "uint8", "int16"]),
    "abs": (lambda xp, x, y, i: abs(x), ["float32", "float16", "int8"]),
    "round": (lambda xp, x, y, i: xp.round(x), WIDE),
    "logic": (lambda xp, x, y, i: x & ~y, ["bool", "uint8", "int32"]),
    "shift": (lambda xp, x, y, i: x >> 3, ["int32", "uint8", "int16"]),
    "count bits": (lambda xp, x, y, i: xp.bitwise_count(x), ["int32", "uint8"]),
    "log with zeros": (lambda xp, x, y, i: xp.log(xp.floor(x)), WIDE),
    "log1p": (lambda xp, x, y, i: xp.log1p(x), WIDE),
    "tan": (lambda xp, x, y, i: xp.tan(x), WIDE),
    "cbrt": (lambda xp, x, y, i: xp.cbrt(x), WIDE),
    "exp": (lambda xp, x, y, i: xp.exp(x), FLOATS),
    "log": (lambda xp, x, y, i: xp.log(x), FLOATS),
    "tanh": (lambda xp, x, y, i: xp.tanh(x), FLOATS),
    "sin": (lambda xp, x, y, i: xp.sin(x), FLOATS),
    "sqrt": (lambda xp, x, y, i: xp.sqrt(x), FLOATS),
    "power": (lambda xp, x, y, i: x**y, FLOATS),
    "arctan2": (lambda xp, x, y, i: xp.arctan2(x, y), FLOATS),
    "transpose": (lambda xp, x, y, i: x.T.copy(), MOVED),
    "add a transpose": (lambda xp, x, y, i: x.T + y.reshape(y.shape[::-1]), NUMBERS),
    "channels first": (lambda xp, x, y, i: x.reshape(-1, 3).T.copy(), MOVED),
    "channels last": (lambda xp, x, y, i: x.reshape(3, -1).T.copy(), MOVED),
    "reverse": (lambda xp, x, y, i: x[:, ::-1].copy(), MOVED),
    "every other": (lambda xp, x, y, i: x[:, ::2].copy(), MOVED),
    "pad": (lambda xp, x, y, i: xp.pad(x, 3), MOVED),
    "concatenate": (lambda xp, x, y, i: xp.concatenate([x, y], 1), MOVED),
    "roll": (lambda xp, x, y, i: xp.roll(x, 5, 1), ["float32", "uint8"]),
    "repeat": (lambda xp, x, y, i: xp.repeat(x, 2, 1), ["float32", "uint8"]),
    "interleave": (lambda xp, x, y, i: xp.stack([x, y], -1), ["float32", "int16"]),
    "triangle": (lambda xp, x, y, i: xp.tril(x), ["float32", "uint8"]),
    "look up": (lambda xp, x, y, i: xp.take(y.ravel()[:100], x, mode="clip"), ["int32", "uint8"]),
    "gather rows": (lambda xp, x, y, i: x[i], MOVED),
    "gather columns": (lambda xp, x, y, i: x[:, i], MOVED),
    "sum": (lambda xp, x, y, i: x.sum(dtype=x.dtype), WIDE + INTEGERS),
    "sum rows": (lambda xp, x, y, i: x.sum(1, dtype=x.dtype), WIDE + INTEGERS),
    "sum columns": (lambda xp, x, y, i: x.sum(0, dtype=x.dtype), WIDE + INTEGERS),
    "max rows": (lambda xp, x, y, i: x.max(1), ALL_NUMBERS),
    "max columns": (lambda xp, x, y, i: x.max(0), ["float32", "int8"]),
    "max": (lambda xp, x, y, i: x.max(), ["float32", "int16"]),
    "count rows": (lambda xp, x, y, i: x.sum(1), ["bool"]),
    "any column": (lambda xp, x, y, i: x.any(0), ["bool"]),
    "variance rows": (lambda xp, x, y, i: x.var(1), ["float32"]),
    "argmax columns": (lambda xp, x, y, i: x.argmax(0), ["float32"]),
    "argmax rows": (lambda xp, x, y, i: x.argmax(1), NUMBERS),
    "argmax": (lambda xp, x, y, i: x.argmax(), ALL_NUMBERS),
    "cumsum rows": (lambda xp, x, y, i: x.cumsum(1, dtype=x.dtype), [*WIDE, "int32", "int64"]),
    "cumsum columns": (lambda xp, x, y, i: x.cumsum(0, dtype=x.dtype), [*WIDE, "int32", "int64"]),
    "cumsum": (lambda xp, x, y, i: x.cumsum(dtype=x.dtype), ["float64", "int32"]),
    "sort rows": (lambda xp, x, y, i: xp.sort(x, 1), [*WIDE, "int32", "int16"]),
    "sort columns": (lambda xp, x, y, i: xp.sort(x, 0), ["float32"]),
    "sort": (lambda xp, x, y, i: xp.sort(x.ravel()), [*WIDE, "int64"]),
    "argsort rows": (lambda xp, x, y, i: xp.argsort(x, 1, stable=True), WIDE),
    "matrix by vector": (lambda xp, x, y, i: x @ y[0], [*FLOATS, "int32"]),
    "vector by matrix": (lambda xp, x, y, i: y[:, 0] @ x, [*FLOATS, "int32"]),
    "matrix by matrix": (lambda xp, x, y, i: x @ y.reshape(y.shape[::-1]), WIDE),
    "matrix by transpose": (lambda xp, x, y, i: x @ y.T, WIDE),
    "small matrices": (lambda xp, x, y, i: x.reshape(-1, 3, 3) @ y.reshape(-1, 3, 3), WIDE),
}

JAX_ONLY: dict[str, tuple[Primitive, list[str]]] = {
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


def operands(dtype: str, shape: tuple[int, int], seed: int) -> tuple[np.ndarray, ...]:
    rng = np.random.default_rng(seed)
    low, high = (0.5, 2.0) if dtype in TOLERANCES else (1.0, 100.0)
    numbers = rng.uniform(low, high, (2, *shape))
    x, y = numbers > 50 if dtype == "bool" else numbers
    return x.astype(jnp.dtype(dtype)), y.astype(jnp.dtype(dtype)), rng.integers(0, min(shape), shape[0])


def measure(settings: Settings, label: str, name: str, dtype: str, shape: tuple[int, int]) -> Iterator[Row]:
    primitive, arrays = (WITH_NUMPY | JAX_ONLY)[name][0], operands(dtype, shape, settings.seed)
    ours, theirs = rlx.jax.jit(partial(primitive, jnp)), jax.jit(partial(primitive, jnp))
    placed = jax.device_put(arrays)
    check({name: ours(*arrays)}, {name: theirs(*placed)}, TOLERANCES.get(dtype, 0))
    peers = {"xla": lambda: theirs(*placed).block_until_ready()}
    if name in WITH_NUMPY and dtype != "bfloat16":
        peers["numpy"] = partial(primitive, np, *arrays)
    yield compare(label, "JAX", partial(ours, *arrays), peers, 0.015 * settings.effort)


def trials(settings: Settings) -> Trials:
    jax.config.update("jax_enable_x64", True)
    np.seterr(divide="ignore")
    rows, columns = 3 * np.random.default_rng(settings.seed).integers(50, 500, 2)
    large = (int(rows), int(columns)) if settings.resize else LARGE
    found: Trials = {}
    for name, (_, dtypes) in (WITH_NUMPY | JAX_ONLY).items():
        for dtype, shape in [(dtypes[0], SMALL), *((dtype, large) for dtype in dtypes)]:
            label = f"{name}, {dtype}[{shape[0]},{shape[1]}]"
            found[label] = partial(measure, settings, label, name, dtype, shape)
    return found
