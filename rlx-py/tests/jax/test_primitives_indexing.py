"""Gathers and scatters with seeded dimension numbers, and indices out of range."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from primitives import check, check_gradient, normal


def blocks(seed):
    """An operand, starts, the five lists of dimension numbers, and a block's sizes."""
    random = np.random.default_rng(seed)
    shape = random.integers(1, 6, random.integers(1, 5)).tolist()
    axes = random.permutation(len(shape)).tolist()
    batch = axes[: random.integers(min(3, len(shape)))]
    free = axes[len(batch) :]
    indexed, collapsed = free[: random.integers(1, len(free) + 1)], [a for a in free if random.random() < 0.4]
    sizes = [1 if a in batch + collapsed else int(random.integers(1, n + 1)) for a, n in enumerate(shape)]

    counts = [shape[a] for a in batch] + random.integers(1, 4, random.integers(3)).tolist()
    places = random.permutation(len(counts))
    room = np.array([shape[a] - sizes[a] for a in indexed])
    starts = random.integers(0, room + 1, (*np.array(counts, int)[np.argsort(places)], len(indexed)))
    starts += random.choice([0, -3, 4], starts.shape, p=[0.8, 0.1, 0.1])
    kept = len(free) - len(collapsed)
    within = sorted(random.permutation(len(counts) + kept)[:kept].tolist())
    pairs = sorted(zip(batch, places.tolist(), strict=False))
    numbers = within, sorted(collapsed), indexed, [a for a, _ in pairs], [place for _, place in pairs]
    dtype = [np.int32, np.int8, np.uint8][seed % 3]
    return normal(*shape, seed=seed), starts.astype(dtype), [tuple(axes) for axes in numbers], sizes


@pytest.mark.parametrize("seed", range(24))
def test_random_gathers_and_scatters(seed):
    x, starts, numbers, sizes = blocks(seed)

    def gathers(x, starts):
        return [
            lax.gather(x, starts, lax.GatherDimensionNumbers(*numbers), sizes, mode=mode, fill_value=-7)
            for mode in ("clip", "fill", "promise_in_bounds")
        ]

    def scatters(x, starts, updates, count=3):
        functions = (
            lax.scatter,
            lax.scatter_add,
            [lax.scatter_sub, lax.scatter_mul, lax.scatter_min, lax.scatter_max][seed % 4],
        )
        return [
            f(x, starts, updates, lax.ScatterDimensionNumbers(*numbers), mode=["drop", "clip"][seed // 4 % 2])
            for f in functions[:count]
        ]

    updates = normal(*jax.eval_shape(gathers, x, starts)[0].shape, seed=99)
    check(lambda x, starts, updates: (gathers(x, starts), scatters(x, starts, updates)), x, starts, updates)
    if seed % 2:
        check_gradient(
            lambda x, starts, updates: (gathers(x, starts), scatters(x, starts, updates, 2)),
            x,
            starts,
            updates,
        )


@pytest.mark.parametrize("index", [0, 3, -1, -9, 4, 2**31 - 1])
def test_numpy_indexing_in_and_out_of_range(index):
    def indexed(x, i):
        several = jnp.stack([i, 1, i])
        return (
            x[i],
            x[:, i],
            x[several, several],
            x.at[several].get(mode="fill"),
            x.at[i].set(9),
            x.at[1, i].add(2),
            x.at[several, 1:].max(0.5),
            x.at[:, several].mul(3),
            (x > 0).at[several].max(True),
            x.astype(int).at[i].get(mode="fill"),
            jnp.take_along_axis(x, several[None], 1),
            lax.dynamic_slice(x, (i, i), (2, 3)),
            lax.dynamic_update_slice(x, -x[:2, :2], (i, 1)),
            x[several[:0]],
            x.at[several[:0]].set(1),
        )

    check(indexed, normal(4, 5), np.int32(index), exact=True)


def test_wide_indices_do_not_wrap_into_range():
    with jax.enable_x64():
        numbers = lax.GatherDimensionNumbers((), (0,), (0,))
        check(
            lambda x, i: lax.gather(x, i, numbers, (1,), mode="clip"),
            normal(5),
            np.array([[2**32 + 1], [-(2**32) + 1], [2]]),
            exact=True,
        )


def test_gradients_of_scatters_that_combine():
    def combined(x, updates, i):
        return x.at[i].max(updates), x.at[i].min(updates), x.at[i[1:]].mul(updates[1:], unique_indices=True)

    check_gradient(combined, np.float32([1, 2, 0]), np.float32([1, 1, 0]), np.int32([0, 0, 2]))


def test_an_index_out_of_range_is_clamped_and_passes_no_gradient():
    check_gradient(lambda table, rows: table[rows], normal(3, 2), np.array([0, 3, -1, -9, 2]))
    check_gradient(lambda table, rows: table[rows], normal(300), np.array([0, 127, 255], np.uint8))
