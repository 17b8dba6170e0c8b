"""Views, reductions, sorts, products and windows. The seeded ones draw their parameters."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from primitives import check, check_gradient, normal

TIES = np.array([[3, 1, 3, 0, 3], [0, -0.0, 2, 2, -1], [5, 4, 4, 5, -2]], np.float32)
AWKWARD = np.array([[3, np.nan, 3, -np.inf, np.nan], [0, -0.0, np.inf, 0, -1]], np.float32)


def views(x):
    return (
        x.reshape(4, 6),
        x[1, ::-2, 1::2],
        x[:, 3:],
        x.T,
        jnp.tile(x, (2, 1, 3)),
        lax.broadcast_in_dim(x[:1], (5, 2, 3, 4), (0, 2, 3)),
        jnp.stack([x, x[::-1]], 2),
        jnp.unstack(x, axis=1),
        lax.split(x, (1, 0, 3), 2),
        jnp.concatenate([x, x[:, :0], x[:, :1]], 1),
        jnp.roll(x, 1, 2),
    )


def padded(x):
    return (
        views(x),
        lax.pad(x, x[0, 0, 1], [(1, -1, 0), (-2, 3, 2), (-5, 2, 1)]),
        lax.pad(x, x[0, 0, 1], [(3, -4, 0), (0, 0, 0), (0, 0, 0)]),
    )


def test_views_and_padding():
    check(padded, normal(2, 3, 4), exact=True)
    check_gradient(padded, normal(2, 3, 4))
    check(lambda x: lax.reshape(x, (4, 6), (2, 0, 1)), normal(2, 3, 4), exact=True)
    check(lambda: (lax.broadcasted_iota(np.float16, (2, 3), 1), jnp.eye(3, 4, 1), jnp.tri(3, dtype=bool)))


def test_typed_keys_move_like_any_element():
    def moved(keys, i):
        return (
            views(keys),
            keys[i],
            keys[jnp.array([1, 0]), i],
            keys.at[0, i].set(keys[1, 0]),
            keys.at[jnp.array([1, 0])].set(keys),
            jnp.where(i > jnp.arange(4), keys, keys[0, 0]),
            keys == keys[0],
            keys != keys[:, :1],
            lax.dynamic_update_index_in_dim(keys, keys[0], i, 0),
            jnp.take(keys, jnp.array([0, 5]), 0),
        )

    check(moved, jax.random.split(jax.random.key(1), (2, 3, 4)), np.int32(1))


@pytest.mark.parametrize("x", [TIES, AWKWARD, TIES.astype(np.int8), TIES.astype(jnp.bfloat16)])
def test_reductions_and_running_reductions(x):
    def reductions(x):
        return (
            [
                (f(x, (axis,)), g(x, axis, reverse=axis == 0))
                for axis in (0, 1)
                for f, g in [
                    (lax.reduce_sum, lax.cumsum),
                    (lax.reduce_prod, lax.cumprod),
                    (lax.reduce_max, lax.cummax),
                    (lax.reduce_min, lax.cummin),
                ]
            ],
            x.argmax(1),
            x.argmin(0),
            x[:0].sum(0),
            lax.reduce_max(x, ()),
        )

    check(reductions, x)


def test_logical_and_custom_reductions():
    def logical(x):
        return [
            f(x, axes) for f in (lax.reduce_and, lax.reduce_or, lax.reduce_xor) for axes in [(0,), (1, 0)]
        ]

    check(lambda x: (logical(x), logical(x > 0), logical(x[:0])), (TIES * 77).astype(np.int32))
    check(
        lambda x: (
            lax.cumlogsumexp(x, 1, True),
            lax.reduce(x, -np.inf, jnp.logaddexp, (1,)),
            lax.reduce((x, x * x), (0.0, 1.0), lambda a, b: (a[0] + b[0], a[1] * b[1]), (1, 0)),
            lax.reduce_window(x, 1.0, lax.mul, (2, 3), (1, 2), "SAME"),
        ),
        normal(3, 5),
    )


@pytest.mark.parametrize("x", [TIES, AWKWARD, TIES.astype(np.int32), TIES.astype(np.float16)])
def test_sorts_are_stable_and_put_nan_last(x):
    check(
        lambda x: (
            jnp.sort(x, 0),
            jnp.argsort(x),
            jnp.argsort(x, descending=True),
            lax.top_k(x, 3),
            lax.top_k(x, 1, axis=0),
            lax.sort((x > 2, -x, x), num_keys=2),
            jnp.median(x, 1),
            jnp.searchsorted(jnp.sort(x[0]), x[1]),
            jnp.unique(x, size=6),
        ),
        x,
        exact=True,
    )


def test_gradients_at_ties_are_jaxs():
    def pooled(x):
        return lax.reduce_window(x, -np.inf, lax.max, (2, 2), (1, 2), "SAME")

    check_gradient(
        lambda x: (
            x.max(1),
            x.min(),
            x.prod(0),
            lax.cummax(x, 1),
            lax.cummin(x, 0, True),
            pooled(x),
            lax.cumprod(x, 1),
            lax.cumlogsumexp(x, 1),
            jnp.sort(x),
            lax.top_k(x, 2),
        ),
        TIES,
    )
    check(
        lambda x: (jax.grad(lambda x: (pooled(x) ** 2).sum())(x), jax.jvp(pooled, (x,), (x + normal(3, 5),))),
        TIES,
    )


@pytest.mark.parametrize("seed", range(12))
def test_random_products(seed):
    random = np.random.default_rng(seed)
    batch, contract, *own = (
        list(random.choice([0, 1, 2, 3, 5], random.integers(3), p=[0.04, *[0.24] * 4])) for _ in range(4)
    )
    operands, numbers = [], []
    for extents in own:
        shape = batch + contract + extents
        places = random.permutation(len(shape))
        operands.append(normal(*shape, seed=seed).transpose(np.argsort(places)))
        numbers.append((places[len(batch) : len(batch + contract)].tolist(), places[: len(batch)].tolist()))

    def product(left, right):
        return lax.dot_general(left, right, tuple(zip(*numbers, strict=True)))

    check(product, *operands)
    check_gradient(product, *operands, floor=10)


def test_products_of_other_types():
    def products(x):
        small, half = (x * 50).astype(np.int8), x.astype(jnp.bfloat16)
        return (
            lax.dot(small, small.T, preferred_element_type=np.int32),
            small @ small.T,
            (x > 1) @ (x > 1).T,
            lax.dot(half, half.T, preferred_element_type=np.float32),
            half @ x.T,
        )

    check(products, np.clip(normal(4, 9), -2, 2))


@pytest.mark.parametrize("seed", range(12))
def test_random_convolutions(seed):
    random = np.random.default_rng(seed)
    rank, (channel_groups, batch_groups) = seed % 3 + 1, [(1, 1), (2, 1), (1, 2), (3, 1)][seed % 4]

    def some(low, high):
        return random.integers(low, high, rank).tolist()

    specs = [tuple(random.permutation(rank + 2).tolist()) for _ in range(3)]
    x = normal(2 * batch_groups, 2 * channel_groups, *some(3, 7)).transpose(np.argsort(specs[0]))
    weights = normal(2 * channel_groups * batch_groups, 2, *some(1, 4)).transpose(np.argsort(specs[1]))
    how = some(1, 3), list(zip(some(-1, 3), some(0, 3), strict=True)), some(1, 3), some(1, 3)

    def convolve(x, weights):
        return lax.conv_general_dilated(
            x, weights, *how, lax.ConvDimensionNumbers(*specs), channel_groups, batch_groups
        )

    check(
        lambda *both: (convolve(*both), jax.grad(lambda p: jnp.sin(convolve(*p)).sum())(both)),
        x,
        weights,
        floor=10,
    )
    check_gradient(convolve, x, weights, floor=10)


@pytest.mark.parametrize(("op", "first"), [(lax.add, 0.0), (lax.max, -np.inf), (lax.min, np.inf)])
def test_windows(op, first):
    def windows(x):
        return (
            lax.reduce_window(x, first, op, (2, 3), (2, 1), [(1, 0), (1, 2)]),
            lax.reduce_window(x, first, op, (2, 2), (1, 3), [(0, 1), (1, 0)], (2, 1)),
        )

    check(
        lambda x: (
            windows(x),
            lax.reduce_window(x, first, op, (2, 2), (1, 1), "VALID", (1, 2), (2, 3)),
            lax.reduce_window(x, first, op, (9, 1), (1, 1), "VALID"),
        ),
        normal(5, 6),
    )
    check_gradient(windows, normal(5, 6))
    check(jax.grad(lambda x: sum(jnp.sin(y).sum() for y in windows(x))), normal(5, 6))
