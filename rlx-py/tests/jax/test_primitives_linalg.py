"""Factors and solves, written out for tiny matrices and as loops for the others."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from primitives import check, check_gradient, normal

SHAPES = [(1,), (2, 3), (7,), (2, 1, 6)]


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64():
        yield


def matrices(*shape):
    """Well conditioned, and neither symmetric nor triangular."""
    return normal(*shape, shape[-1], dtype=np.float64) / 2 + shape[-1] * np.eye(shape[-1])


@pytest.mark.parametrize("shape", SHAPES)
def test_cholesky_and_its_gradient(shape):
    def factors(a):
        return lax.linalg.cholesky(a), lax.linalg.cholesky(a, symmetrize_input=False)

    check(factors, matrices(*shape))
    check_gradient(factors, matrices(*shape))


@pytest.mark.parametrize("size", [2, 6])
def test_a_matrix_that_is_not_positive_definite_gives_nan(size):
    a = np.stack([np.eye(size)] * 3)
    a[1, -1, -1], a[2, 0, 0] = -1, 0
    check(jnp.linalg.cholesky, a)


@pytest.mark.parametrize("shape", [(2, 3), (6,)])
def test_every_kind_of_triangular_solve(shape):
    def solves(a, b):
        return [
            lax.linalg.triangular_solve(
                a, b if left else b.mT, left_side=left, lower=lower, transpose_a=flip, unit_diagonal=unit
            )
            for left, lower, flip, unit in itertools.product([False, True], repeat=4)
        ]

    b = normal(*shape, 2, dtype=np.float64)
    check(solves, matrices(*shape), b)
    check_gradient(lambda a, b: solves(a, b)[::3], matrices(*shape), b)
    check(
        lambda a, b: jax.scipy.linalg.solve_triangular(
            jnp.where(jnp.tri(shape[-1]), a, np.nan), b, lower=True
        ),
        matrices(*shape),
        b,
    )


@pytest.mark.parametrize("shape", [(1, 1), (2, 3, 3), (4, 2), (2, 5), (2, 7, 7), (8, 6), (0, 0)])
def test_lu_chooses_lapacks_pivots(shape):
    a = normal(*shape, dtype=np.float64)
    check(lambda a: (lax.linalg.lu(a), lax.linalg.lu(a.at[..., :1].set(0))), a)
    check_gradient(lax.linalg.lu, a, floor=10)


@pytest.mark.parametrize("shape", [(1, 1), (2, 4, 3), (3, 5), (7, 6)])
def test_qr_has_lapacks_signs(shape):
    a = normal(*shape, dtype=np.float64)
    check(
        lambda a: (
            jnp.linalg.qr(a, "complete"),
            jnp.linalg.qr(jnp.triu(a).at[..., 0].set(0)),
            jnp.linalg.qr(a * 1e200)[0],
        ),
        a,
    )
    if shape[-2] >= shape[-1]:
        check_gradient(jnp.linalg.qr, a, floor=10)


@pytest.mark.parametrize("shape", [(2,), (2, 5)])
def test_what_is_built_on_the_factors(shape):
    def solved(a, b):
        factor = jax.scipy.linalg.cho_factor(a @ a.mT)
        return (
            jnp.linalg.solve(a, b),
            jnp.linalg.inv(a),
            jnp.linalg.slogdet(a),
            jax.scipy.linalg.cho_solve(factor, b),
        )

    a, b = matrices(*shape)[..., ::-1], normal(*shape, 1, dtype=np.float64)
    check(solved, a.astype(np.float32), b.astype(np.float32))
    check_gradient(solved, a, b)


def test_an_iterative_solve_is_differentiated_implicitly():
    check_gradient(
        lambda a, b: jax.scipy.sparse.linalg.cg(a + a.T, b, tol=1e-15)[0],
        matrices(5),
        normal(5, dtype=np.float64),
    )
