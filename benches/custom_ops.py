"""Softplus as a custom op: in Python beside `jax.pure_callback`, and in Rust beside a plain loop."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np
from harness import Row, Settings, Trials, check, compare, medians

import rlx

SIZES, STEPS, WIDTH = [1 << 10, 1 << 20], 1000, 16
SECONDS, TOLERANCE = 0.1, 1e-5

IN_A_LOOP = f"""rlx 1
input x: f32[{WIDTH}]
y = scan(; x;) length={STEPS} {{
  input h: f32[{WIDTH}]
  next = custom softplus(h)
  yield next
}}
output y"""


def softplus(x: np.ndarray) -> np.ndarray:
    return np.log1p(np.exp(x))


def called_back(x: jax.Array) -> jax.Array:
    return jax.pure_callback(softplus, jax.ShapeDtypeStruct(x.shape, x.dtype), x)


def in_python(settings: Settings, name: str, text: str, peer: jax.stages.Wrapped, x: np.ndarray) -> Row:
    model, placed = rlx.load(text.encode(), ops=[rlx.CustomOp("softplus", softplus)]), jax.device_put(x)
    check(model(x=x), {"y": peer(placed)}, TOLERANCE)
    return compare(name, "Python", lambda: model(x=x), {"jax": lambda: peer(placed).block_until_ready()},
                   SECONDS * settings.effort)


def alone(settings: Settings, name: str, size: int) -> Iterator[Row]:
    x = np.random.default_rng(settings.seed).standard_normal(size, np.float32)
    times, outputs = settings.in_rust({"x": x}, "custom-ops")
    check(outputs, {"function": softplus(x), "kernel": softplus(x)}, TOLERANCE)
    plain = {"plain loop": times["plain loop"]}
    yield Row(f"function, {name}", "Rust", times["function"], plain)
    in_numpy = medians({"numpy": partial(softplus, x)}, SECONDS * settings.effort)
    yield Row(f"kernel, {name}", "Rust", times["kernel"], plain | in_numpy)
    text = f"rlx 1\ninput x: f32[{size}]\ny = custom softplus(x)\noutput y"
    yield in_python(settings, f"function, {name}", text, jax.jit(called_back), x)


def looped(settings: Settings) -> Iterator[Row]:
    peer = jax.jit(lambda x: jax.lax.fori_loop(0, STEPS, lambda _, h: called_back(h), x))
    x = np.random.default_rng(settings.seed).standard_normal(WIDTH, np.float32)
    yield in_python(settings, f"function, in {STEPS:,} steps", IN_A_LOOP, peer, x)


def trials(settings: Settings) -> Trials:
    names = {f"{size:,} floats": size for size in SIZES}
    found: Trials = {name: partial(alone, settings, name, size) for name, size in names.items()}
    return found | {"in a loop": partial(looped, settings)}
