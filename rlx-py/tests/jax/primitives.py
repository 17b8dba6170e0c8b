"""Runs a function under JAX and under RLX, and compares the results or the gradients."""

import jax
import jax.numpy as jnp
import numpy as np
from agreement import compare

import rlx.jax


def normal(*shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


def check(function, *arguments, **how):
    compare(rlx.jax.jit(function)(*arguments), jax.jit(function)(*arguments), **how)


def weighted(function):
    """A loss in which each element of each float result has a weight of its own."""

    def loss(*arguments):
        results = [y for y in jax.tree.leaves(function(*arguments)) if jnp.issubdtype(y.dtype, jnp.floating)]
        return sum(jnp.sum(y * normal(*y.shape, dtype=y.dtype, seed=seed)) for seed, y in enumerate(results))

    return loss


def check_gradient(function, *arguments, **how):
    """RLX's own gradient, for every float argument."""
    floats = tuple(i for i, x in enumerate(arguments) if jnp.issubdtype(x.dtype, jnp.floating))
    loss = weighted(function)
    compare(
        rlx.jax.value_and_grad(loss, floats)(*arguments),
        jax.jit(jax.value_and_grad(loss, floats))(*arguments),
        **how,
    )
