"""JAX's random numbers, bit for bit."""

import platform

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import random
from primitives import check


def draws(key):
    keys = random.split(key, (2, 3))
    return (
        keys,
        random.fold_in(key, 7),
        jax.vmap(random.fold_in, (None, 0))(key, jnp.arange(3)),
        jax.vmap(random.split)(keys[0]),
        random.bits(key),
        random.bits(key, (0, 2)),
        [random.bits(key, (3, 7), f"u{size}") for size in (1, 2, 4, 8)],
        [random.uniform(key, (9,), dtype) for dtype in (np.float16, jnp.bfloat16, np.float32, np.float64)],
    )


@pytest.mark.parametrize(
    ("impl", "partitionable"),
    [
        ("threefry2x32", True),
        ("threefry2x32", False),
        ("rbg", True),
        ("unsafe_rbg", True),
        ("philox4x32", True),
    ],
)
def test_keys_bits_and_uniform_numbers(impl, partitionable):
    with jax.enable_x64(), jax.threefry_partitionable(partitionable):
        check(lambda seed: draws(random.key(seed, impl=impl)), np.int64(-(2**40) - 5), exact=True)


def test_keys_as_arguments_constants_and_carries():
    constant = random.key(3)

    def step(key, _):
        key, other = random.split(key)
        return key, (random.randint(other, (3,), -5, 1000), random.bernoulli(other, 0.3, (4,)))

    check(
        lambda key, raw, seed: (
            jax.lax.scan(step, key, length=5),
            step(raw, None),
            step(constant, None),
            random.permutation(key, 11),
            random.key(seed),
            random.choice(key, 9, (4,), False),
        ),
        random.key(1),
        random.PRNGKey(2),
        np.int32(-1),
        exact=True,
    )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="XLA's roundings were matched on x86-64")
def test_normal_numbers_in_float32():
    def draws(key):
        steps = jax.lax.scan(lambda _, key: (None, random.normal(key, (3,))), None, random.split(key, 999))
        return random.normal(key, (200_000,)), random.normal(key, (999,), jnp.bfloat16), steps

    check(draws, random.key(0), exact=True)


def test_normal_numbers_in_float64_agree_but_for_rounding():
    with jax.enable_x64():
        check(lambda key: random.normal(key, (100_000,)), random.key(0), floor=0)


def test_distributions_that_use_math_functions_agree_but_for_rounding():
    check(
        lambda key: (
            random.exponential(key, (9,)),
            random.truncated_normal(key, -1, 2, (9,)),
            random.categorical(key, jnp.arange(4.0), shape=(9,)),
            random.gamma(key, 2.5, (5,)),
            random.poisson(key, 3.0, (5,)),
        ),
        random.key(4),
    )
