"""Runs a function under JAX and under RLX, and compares element by element, NaN and infinity included."""

import jax
import jax.numpy as jnp
import numpy as np

import rlx.jax

TOLERANCES = {2: 2e-2, 4: 1e-5, 8: 1e-12}


def normal(*shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


def compare(found, expected, exact=False, floor=1.0):
    """Floats may differ by their type's tolerance, of their own size or of `floor` if that is more."""
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for (path, ours), theirs in zip(jax.tree.leaves_with_path(found), jax.tree.leaves(expected), strict=True):
        where = jax.tree_util.keystr(path)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
        if jax.dtypes.issubdtype(theirs.dtype, jax.dtypes.prng_key):
            ours, theirs = jax.random.key_data(ours), jax.random.key_data(theirs)
        if jnp.issubdtype(theirs.dtype, jnp.floating):
            tolerance = 0 if exact else TOLERANCES[theirs.dtype.itemsize]
            with np.errstate(invalid="ignore"):
                ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * floor, err_msg=where)
        elif theirs.dtype != jax.float0:
            np.testing.assert_array_equal(ours, theirs, err_msg=where)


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
