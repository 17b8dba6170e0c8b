"""Compares what RLX gives with what JAX gives."""

import jax
import numpy as np


def draw(seed, *shape, dtype=np.float32):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape), dtype)


def assert_agree(found, expected):
    """For sums and loops: floats may differ by a share of the largest in their array, and are no NaN."""
    for where, ours, theirs, size in _floats(found, expected):
        tolerance, scale = {2: 2e-2, 4: 2e-5, 8: 1e-12}[size], np.abs(theirs).max(initial=0)
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * scale, equal_nan=False, err_msg=where)


def compare(found, expected, exact=False, floor=1.0):
    """For one op, NaN included: floats may differ by a share of their own size, or of `floor` if more."""
    for where, ours, theirs, size in _floats(found, expected):
        tolerance = 0 if exact else {2: 2e-2, 4: 1e-5, 8: 1e-12}[size]
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * floor, err_msg=where)


def _floats(found, expected):
    """Checks all but the values of floats. Gives each pair of those as f64, with its path and its size."""
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for (path, ours), theirs in zip(jax.tree.leaves_with_path(found), jax.tree.leaves(expected), strict=True):
        where = jax.tree_util.keystr(path)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
        if jax.dtypes.issubdtype(theirs.dtype, jax.dtypes.prng_key):
            ours, theirs = jax.random.key_data(ours), jax.random.key_data(theirs)
        if jax.dtypes.issubdtype(theirs.dtype, np.floating):
            with np.errstate(invalid="ignore"):
                pair = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
            yield where, *pair, theirs.dtype.itemsize
        elif theirs.dtype != jax.float0:
            np.testing.assert_array_equal(ours, theirs, err_msg=where)
