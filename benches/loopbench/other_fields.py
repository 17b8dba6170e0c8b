"""Loops from other fields, as JAX functions in the form that their users would first write.

Each maker gives a function and its arguments. The first argument holds what a gradient is taken for,
and the first result is what its loss is made of. `scale` multiplies the number of steps.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from case import Draw
from jax import Array, lax

Loop = tuple[Callable[..., Any], tuple[Any, ...]]


def viterbi(d: Draw, scale: int) -> Loop:
    """The best path through 45 tags, with its backward trace."""

    def decode(moves: Array, emissions: Array) -> tuple[Array, Array]:
        def forward(score: Array, emission: Array) -> tuple[Array, Array]:
            paths = score[:, None] + moves
            return paths.max(0) + emission, paths.argmax(0)

        score, pointers = lax.scan(forward, emissions[0], emissions[1:])
        _, path = lax.scan(lambda tag, back: (back[tag], tag), score.argmax(), pointers, reverse=True)
        return score.max(), path

    return decode, (d.normal(45, 45), d.normal(1201 * scale, 45))


def ctc(d: Draw, scale: int) -> Loop:
    """The CTC loss of 13 utterances with 37 labels each."""

    def one(logits: Array, labels: Array) -> Array:
        states = jnp.zeros(2 * len(labels) + 1, jnp.int32).at[1::2].set(labels)
        may_skip = (states != 0) & (states != jnp.roll(states, 2))
        never = jnp.full(2, -1e9)

        def step(alpha: Array, frame: Array) -> tuple[Array, None]:
            before = jnp.concatenate([never, alpha])
            skipped = jnp.where(may_skip, before[:-2], -1e9)
            return jnp.logaddexp(jnp.logaddexp(alpha, before[1:-1]), skipped) + frame[states], None

        alpha, _ = lax.scan(step, jnp.full(len(states), -1e9).at[0].set(0), jax.nn.log_softmax(logits))
        return -jnp.logaddexp(alpha[-1], alpha[-2])

    labels = d.rng.integers(1, 29, (13, 37), "int32")
    return lambda *batch: (jax.vmap(one)(*batch),), (d.normal(13, 301 * scale, 29), labels)


def time_warping(d: Draw, scale: int) -> Loop:
    """Dynamic time warping, as a scan over cells within a scan over rows."""

    def distance(a: Array, b: Array) -> tuple[Array]:
        def row(above: Array, costs: Array) -> tuple[Array, None]:
            def cell(left: Array, x: tuple[Array, Array, Array]) -> tuple[Array, Array]:
                here = x[0] + jnp.minimum(left, jnp.minimum(x[1], x[2]))
                return here, here

            _, cells = lax.scan(cell, 1e9, (costs, above[1:], above[:-1]))
            return jnp.concatenate([jnp.full(1, 1e9), cells]), None

        costs = ((a[:, None] - b) ** 2).sum(-1)
        return (lax.scan(row, jnp.full(len(b) + 1, 1e9).at[0].set(0), costs)[0][-1],)

    return distance, (d.normal(311 * scale, 3), d.normal(419, 3))


def sinkhorn(d: Draw, scale: int) -> Loop:
    """Optimal transport between two clouds of points, in the log domain."""

    def transport(x: Array, y: Array) -> tuple[Array]:
        cost = ((x[:, None] - y) ** 2).sum(-1)

        def step(_: Array, potentials: tuple[Array, Array]) -> tuple[Array, Array]:
            f = -0.5 * jax.nn.logsumexp((potentials[1] - cost) / 0.5, 1, b=1 / len(y))
            return f, -0.5 * jax.nn.logsumexp((f[:, None] - cost) / 0.5, 0, b=1 / len(x))

        f, g = lax.fori_loop(0, 53 * scale, step, (jnp.zeros(len(x)), jnp.zeros(len(y))))
        return (f.mean() + g.mean(),)

    return transport, (d.normal(117, 2), d.normal(93, 2))


def particle_filter(d: Draw, scale: int) -> Loop:
    """Stochastic volatility with 501 particles, and systematic resampling."""

    def likelihood(p: dict[str, Array], returns: Array, key: Array) -> tuple[Array]:
        def step(particles: Array, x: tuple[Array, Array]) -> tuple[Array, Array]:
            moving, drawing = jax.random.split(x[1])
            particles = p["keep"] * particles + p["noise"] * jax.random.normal(moving, particles.shape)
            weights = -0.5 * (particles + x[0] ** 2 * jnp.exp(-particles))
            marks = (jnp.arange(len(particles)) + jax.random.uniform(drawing)) / len(particles)
            chosen = jnp.searchsorted(jnp.cumsum(jax.nn.softmax(weights)), marks)
            return particles[chosen], jax.nn.logsumexp(weights)

        return (lax.scan(step, jnp.zeros(501), (returns, jax.random.split(key, len(returns))))[1].sum(),)

    params = {"keep": d.exact(0.9), "noise": d.exact(0.3)}
    return likelihood, (params, d.normal(203 * scale), jax.random.PRNGKey(1))


def option_price(d: Draw, scale: int) -> Loop:
    """An Asian option under the Heston model, over 5,003 paths."""

    def price(p: dict[str, Array], key: Array) -> tuple[Array]:
        steps = 127 * scale

        def step(state: tuple[Array, ...], key: Array) -> tuple[tuple[Array, ...], None]:
            (spot, variance, total), z = state, jax.random.normal(key, (2, 5003))
            spread = jnp.sqrt(variance / steps)
            spot = spot * jnp.exp((p["rate"] - variance / 2) / steps + spread * z[0])
            drift = 2.0 * (0.04 - variance) / steps
            variance = jnp.maximum(variance + drift + p["wobble"] * spread * (0.8 * z[1] - 0.6 * z[0]), 1e-4)
            return (spot, variance, total + spot), None

        start = (jnp.full(5003, p["spot"]), jnp.full(5003, 0.04), jnp.zeros(5003))
        total = lax.scan(step, start, jax.random.split(key, steps))[0][2]
        return (jnp.maximum(total / steps - 100, 0).mean(),)

    params = {"spot": d.exact(101), "rate": d.exact(0.03), "wobble": d.exact(0.2)}
    return price, (params, jax.random.PRNGKey(2))


def filter_bank(d: Draw, scale: int) -> Loop:
    """41 bands of four biquads each, on one channel of sound."""

    def bank(p: dict[str, Array], sound: Array) -> tuple[Array]:
        def step(state: Array, x: Array) -> tuple[Array, Array]:
            delays = []
            for b, a, (first, second) in zip(p["b"], p["a"], state, strict=True):
                y = b[0] * x + first
                delays.append(jnp.stack([b[1] * x - a[0] * y + second, b[2] * x - a[1] * y]))
                x = y
            return jnp.stack(delays), x

        return (lax.scan(step, jnp.zeros((4, 2, 41)), sound)[1],)

    params = {"b": d.uniform(0.2, 0.6, 4, 3, 41), "a": d.uniform(-0.4, 0.4, 4, 2, 41)}
    return bank, (params, d.normal(16_001 * scale))


def spiking(d: Draw, scale: int) -> Loop:
    """A recurrent layer of leaky integrate-and-fire neurons, with a surrogate gradient."""

    @jax.custom_jvp
    def fire(v: Array) -> Array:
        return (v > 1).astype(v.dtype)

    fire.defjvps(lambda dv, _, v: dv / (1 + 10 * jnp.abs(v - 1)) ** 2)

    def rates(p: dict[str, Array], spikes: Array) -> tuple[Array]:
        def step(state: tuple[Array, Array], x: Array) -> tuple[tuple[Array, Array], Array]:
            v = 0.875 * state[0] * (1 - lax.stop_gradient(state[1])) + x @ p["in"] + state[1] @ p["back"]
            return (v, fire(v)), fire(v)

        return (lax.scan(step, (jnp.zeros((7, 101)), jnp.zeros((7, 101))), spikes)[1].mean(0),)

    # Sums of these weights are exact, so rounding seldom decides a spike.
    params = {"in": (d.normal(53, 101) * 16).round() / 64, "back": (d.normal(101, 101) * 2).round() / 64}
    return rates, (params, d.exact(d.uniform(0, 1, 251 * scale, 7, 53) < 0.1))


def linear_attention(d: Draw, scale: int) -> Loop:
    """Gated linear attention with six heads, one token at a time."""

    def attend(x: dict[str, Array]) -> tuple[Array]:
        def step(memory: Array, x: dict[str, Array]) -> tuple[Array, Array]:
            memory = jax.nn.sigmoid(x["gate"])[..., None] * memory + jnp.einsum("hk,hv->hkv", x["k"], x["v"])
            return memory, jnp.einsum("hk,hkv->hv", x["q"], memory)

        return (lax.scan(step, jnp.zeros((6, 24, 40)), x)[1],)

    widths = {"q": 24, "k": 24, "gate": 24, "v": 40}
    return attend, ({name: d.normal(509 * scale, 6, width) for name, width in widths.items()},)


def conjugate_gradients(d: Draw, scale: int) -> Loop:
    """A screened Poisson equation on a grid, solved in a while loop."""

    def solve(source: Array) -> tuple[Array]:
        def apply(u: Array) -> Array:
            around = jnp.pad(u, 1)
            return 4.02 * u - around[2:, 1:-1] - around[:-2, 1:-1] - around[1:-1, 2:] - around[1:-1, :-2]

        return (jax.scipy.sparse.linalg.cg(apply, source, tol=1e-5)[0],)

    return solve, (d.normal(61 * scale, 75),)


LOOPS = [
    viterbi, ctc, time_warping, sinkhorn, particle_filter, option_price, filter_bank, spiking,
    linear_attention, conjugate_gradients,
]
