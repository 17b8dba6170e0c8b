"""A loop workload, written once and run under JAX, NumPy or the ONNX tracer."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
# A step sees JAX's or the ONNX tracer's functions and tensors, which share no type.
Namespace = Any
Tensor = Any
Tensors = dict[str, Tensor]
Carry = tuple[Tensor, ...]
Stepped = tuple[Carry, Tensor | None]
Step = Callable[[Namespace, Tensors, Carry, Tensors], Stepped]


@dataclass(frozen=True)
class Case:
    """`step(xp, params, carry, x)` returns the next carry (a tuple) and this step's output.

    Where that output is None, the workload's result is the last value of the first carry.
    The loss is the mean square of the result, and gradients are taken for every parameter.
    """

    step: Step
    params: Arrays
    init: Arrays
    xs: Arrays
    reverse: bool = False
    # "RNN", "GRU" or "LSTM" where the step equals that cell, so vendor kernels compete too.
    cell: str | None = None


def usual_sizes(make: Callable[..., Case]) -> dict[str, int]:
    """The defaults of a workload's parameters, which follow its seed."""
    return {p.name: p.default for p in list(inspect.signature(make).parameters.values())[1:]}


class Draw:
    """Seeded random arrays of one dtype."""

    def __init__(self, seed: int, dtype: type = np.float32) -> None:
        self.rng, self.dtype = np.random.default_rng(seed), dtype

    def normal(self, *shape: int, scale: float = 1.0) -> np.ndarray:
        return np.asarray(self.rng.standard_normal(shape) * scale, self.dtype)

    def uniform(self, low: float, high: float, *shape: int) -> np.ndarray:
        return np.asarray(self.rng.uniform(low, high, shape), self.dtype)

    def weight(self, rows: int, cols: int) -> np.ndarray:
        return self.normal(rows, cols, scale=0.8 / rows**0.5)

    def exact(self, value: object) -> np.ndarray:
        return np.asarray(value, self.dtype)
