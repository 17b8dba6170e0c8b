"""Compares what RLX gives with what JAX gives."""

import jax
import numpy as np


def draw(seed, *shape, dtype=np.float32):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape), dtype)


def assert_agree(found, expected):
    """The same structure, types and shapes, and the same values but for rounding."""
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if jax.dtypes.issubdtype(theirs.dtype, jax.dtypes.prng_key):
            ours, theirs = jax.random.key_data(ours), jax.random.key_data(theirs)
        if theirs.dtype == jax.float0:
            continue
        if not jax.dtypes.issubdtype(theirs.dtype, np.floating):
            np.testing.assert_array_equal(ours, theirs)
            continue
        tolerance = {2: 2e-2, 4: 2e-5, 8: 1e-12}[theirs.dtype.itemsize]
        ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
        scale = np.abs(theirs).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * scale, equal_nan=False)
