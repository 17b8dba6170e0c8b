"""One call of `y = relu(2 * x + 0.5)` through each interface. Each gives a new output, and drops it."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import torch
from harness import Row, Settings, Trials, check, compare, medians, scratch
from in_ort import save_rectifier, sessions

import rlx
import rlx.jax
import rlx.torch

SIZES = [4, 1 << 10, 1 << 16, 1 << 20, 1 << 24]
SECONDS, TOLERANCE = 0.05, 1e-6


def rectify(xp: Any, x: Any) -> Any:
    return xp.maximum(2 * x + 0.5, 0)


def in_place(x: np.ndarray) -> np.ndarray:
    """NumPy with one new array, where `rectify` makes three."""
    y = 2 * x
    y += 0.5
    return np.maximum(y, 0, out=y)


def measure(settings: Settings, name: str, size: int) -> Iterator[Row]:
    x = np.random.default_rng(settings.seed).standard_normal(size, np.float32)
    expected, seconds = {"y": rectify(np, x)}, SECONDS * settings.effort
    with scratch() as folder:
        path = save_rectifier(folder, size)
        model, peers = rlx.load(path), sessions(path)
        in_rust, outputs = settings.in_rust({"x": x}, "call", path)
    jitted, in_xla = rlx.jax.jit(partial(rectify, jax.numpy)), jax.jit(partial(rectify, jax.numpy))
    placed, module, tensor = jax.device_put(x), rlx.torch.Module(model), torch.from_numpy(x)
    for y in [outputs["y"], model(x=x)["y"], jitted(x), jitted(placed), module(tensor), in_place(x)]:
        check({"y": y}, expected, TOLERANCE)

    times = medians({label: partial(peer.run, None, {"x": x}) for label, peer in peers.items()}
                    | {"numpy": partial(rectify, np, x), "numpy, in place": partial(in_place, x),
                       "jax": lambda: np.asarray(in_xla(x))}, seconds)
    ours = medians({"Python": lambda: model(x=x), "JAX": lambda: jitted(x)}, seconds)
    yield Row(name, "Rust", in_rust["rlx"], times)
    yield Row(name, "Python", ours["Python"], times)
    yield Row(name, "JAX", ours["JAX"], times)
    yield compare(f"{name}, JAX's arrays", "JAX", lambda: jitted(placed).block_until_ready(),
                  {"jax": lambda: in_xla(placed).block_until_ready()}, seconds)

    # PyTorch's threads may wake on one core and spin there, at a hundred times the cost.
    times, threads = {}, torch.get_num_threads()
    for label, count in [("torch, 1 thread", 1), ("torch", threads)]:
        torch.set_num_threads(count)
        times |= medians({label: lambda: (2 * tensor).add_(0.5).relu_()}, 3 * seconds)
    yield Row(name, "PyTorch", medians({"rlx": lambda: module(tensor)}, seconds)["rlx"], times)


def trials(settings: Settings) -> Trials:
    names = {f"{size:,} floats": size for size in SIZES}
    return {name: partial(measure, settings, name, size) for name, size in names.items()}
