"""The incomplete gamma functions: JAX's own loops, and an expansion where those would not end.

JAX sums a series until a term is lost beside the total. If `a + 1` rounds to `a` and `x` equals it,
the terms never shrink, and in float64 that takes 2^52 steps. Long before, its result has few good digits.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from rlx._native import Value

from . import tracing
from .sources import UnsupportedError
from .walk import Site, rule

_LARGE = {"float32": 1e4, "float64": 1e6}
"""From this `a` on the expansion is good to rounding. Below it the series ends within 10,000 steps."""

_WIDEST = 0.25
"""With a large `a`, the smaller tail underflows before `x / a` is this far from 1."""

_ETA_SERIES = [2 * (-1) ** k / (k + 2) for k in range(12)]
"""`2 (m - log1p(m)) / m^2`, from the constant term up."""

_CORRECTIONS = [[-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600], [-1 / 540, -1 / 288, 1 / 378]]
"""Temme's `c0` and `c1`, as polynomials in `eta`."""


def _polynomial(coefficients: list[float], x: jax.Array) -> jax.Array:
    return jnp.polyval(jnp.array(coefficients[::-1], x.dtype), x)


def _tail(a: jax.Array, x: jax.Array, side: int) -> jax.Array:
    """The integral above `x` for side 1, and below it for -1, by Temme's uniform expansion (1979)."""
    excess = jnp.clip((x - a) / a, -_WIDEST, _WIDEST)
    eta = excess * lax.sqrt(_polynomial(_ETA_SERIES, excess))
    first, second = (_polynomial(coefficients, eta) for coefficients in _CORRECTIONS)
    root = lax.sqrt(a / 2)
    distance = eta * root
    density = lax.exp(-distance * distance) / (2 * math.sqrt(math.pi) * root)
    return lax.erfc(side * distance) / 2 + side * density * (first + second / a)


def _slope(a: jax.Array, x: jax.Array) -> jax.Array:
    slope: jax.Array = jax.jvp(lambda a: _tail(a, x, -1), (a,), (jnp.ones_like(a),))[1]
    return slope


_EXPANSIONS: dict[str, Callable[[jax.Array, jax.Array], jax.Array]] = {
    "igamma": lambda a, x: _tail(a, x, -1),
    "igammac": lambda a, x: _tail(a, x, 1),
    "igamma_grad_a": _slope,
}


@rule(*_EXPANSIONS, own_derivative=False)
def incomplete_gamma(site: Site, *operands: Value) -> list[Value]:
    by_loops = tracing.implementation(site.eqn)
    if by_loops is None:
        raise UnsupportedError(f"the primitive `{site.primitive}`")

    def either(a: jax.Array, x: jax.Array) -> jax.Array:
        working = "float64" if a.dtype == "float64" else "float32"
        is_large = (a >= _LARGE[working]) & lax.is_finite(a) & (x > 0)
        expanded = _EXPANSIONS[site.primitive](*jnp.broadcast_arrays(a.astype(working), x.astype(working)))
        # At an `x` of 0 the loops take no part.
        return jnp.where(is_large, expanded.astype(a.dtype), by_loops(a, jnp.where(is_large, 0, x)))

    return site.expand(either, operands)
