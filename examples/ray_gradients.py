"""Trains a recurrent filter on two Ray actors, which each hold half of the data and one compiled program.

The driver sums their gradients. It also trains alone on all of the data, and checks that both agree.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

import rlx

STEPS, SERIES, WIDTH = 50, 16, 4
ACTORS, UPDATES, RATE = 2, 30, 1e-3

Array = NDArray[Any]


def filter_text(series: int) -> bytes:
    """`h = tanh(h @ w + x)`, and the sum of its squared errors."""
    state, sequence = f"f32[{series},{WIDTH}]", f"f32[{STEPS},{series},{WIDTH}]"
    return f"""rlx 1
        input w: f32[{WIDTH},{WIDTH}]
        input xs: {sequence}
        input targets: {sequence}
        zero: f32[] = constant(0)
        start: {state} = broadcast(zero)
        last, hs = scan(w; start; xs) length={STEPS} {{
          input w: f32[{WIDTH},{WIDTH}]
          input h: {state}
          input x: {state}
          mixed = dot(h, w) contract=[1:0]
          sum = add(mixed, x)
          next = tanh(sum)
          yield next, next
        }}
        errors = sub(hs, targets)
        squares = mul(errors, errors)
        loss = reduce(squares) op=sum axes=[0,1,2]
        output loss""".encode()


class Shard:
    """Some of the series, on the device, and the program that differentiates their loss."""

    def __init__(self, xs: Array, targets: Array) -> None:
        self.model = rlx.load(filter_text(xs.shape[1]), threads=1).grad("w")
        self.data = {"xs": self.model.upload(xs), "targets": self.model.upload(targets)}

    def gradient(self, w: Array) -> dict[str, Array]:
        return self.model(w=w, **self.data)


def train(gradients: Callable[[Array], list[dict[str, Array]]]) -> tuple[Array, list[float]]:
    w, losses = np.zeros((WIDTH, WIDTH), np.float32), []
    for _ in range(UPDATES):
        parts = gradients(w)
        losses.append(sum(float(part["loss"]) for part in parts))
        w = w - np.float32(RATE) * np.sum([part["grad_w"] for part in parts], axis=0)
    return w, losses


def main() -> None:
    random = np.random.default_rng(0)
    true_w = random.normal(0, 0.3, (WIDTH, WIDTH)).astype(np.float32)
    xs = random.normal(0, 1, (STEPS, SERIES, WIDTH)).astype(np.float32)
    targets = np.tanh(xs)
    for step in range(1, STEPS):
        targets[step] = np.tanh(targets[step - 1] @ true_w + xs[step])

    ray.init(address="local", include_dashboard=False, num_cpus=4)
    actor: Any = ray.remote(num_cpus=1)(Shard)
    halves = zip(np.split(xs, ACTORS, axis=1), np.split(targets, ACTORS, axis=1), strict=True)
    shards = [actor.remote(*half) for half in halves]
    w, losses = train(lambda w: ray.get([shard.gradient.remote(w) for shard in shards]))

    whole = Shard(xs, targets)
    alone, _ = train(lambda w: [whole.gradient(w)])
    print(f"the loss fell from {losses[0]:.3g} to {losses[-1]:.3g} on {ACTORS} actors")
    print(f"the weights differ from those of one process by {np.abs(w - alone).max():.1e}")
    np.testing.assert_allclose(w, alone, atol=1e-5)
    assert losses[-1] < losses[0] / 10


if __name__ == "__main__":
    main()
