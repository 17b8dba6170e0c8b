"""Loops, branches and calls, and the derivative rules that RLX's own gradient has to honour."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from primitives import check, check_gradient, normal

import rlx.jax


@pytest.mark.parametrize(("length", "reverse"), [(0, False), (1, True), (7, True), (7, False)])
def test_scans(length, reverse):
    def loop(w, h, xs):
        def step(carry, x):
            h, count, unused = carry
            inner = lax.fori_loop(0, 3, lambda i, h: jnp.tanh(h @ w + i * x), h)
            return (inner, count + 1, unused), (h.sum(), count, w)

        return lax.scan(jax.checkpoint(step), (h, 0, h), xs, reverse=reverse, unroll=2)

    check(loop, normal(3, 3), normal(3), normal(length, 3))
    check_gradient(loop, normal(3, 3), normal(3), normal(length, 3))


def test_while_loops_alone_and_batched():
    def collatz(n, limit):
        return lax.while_loop(
            lambda s: (s[0] != 1) & (s[1] < limit),
            lambda s: (jnp.where(s[0] % 2, 3 * s[0] + 1, s[0] // 2), s[1] + 1, s[2] * 1.01),
            (n, 0, jnp.ones(2)),
        )

    check(
        lambda ns, limit: (
            collatz(ns[1], limit),
            jax.vmap(collatz, (0, None))(ns, limit),
            lax.fori_loop(ns[0], ns[2], lambda i, x: x + i, 0),
        ),
        np.int32([1, 27, 6]),
        np.int32(50),
    )


@pytest.mark.parametrize("index", [-4, 0, 1, 2, 9])
def test_only_the_branch_that_is_taken_counts(index):
    def choose(x, i):
        return (
            lax.switch(i, [jnp.sin, lambda x: x @ normal(3, 3), jnp.square], x),
            lax.cond(i > 99, lambda: jnp.sqrt(-x * x), lambda: x),
            lax.platform_dependent(x, tpu=lambda x: jnp.fft.fft(x).real, default=jnp.exp),
        )

    check(choose, normal(3), np.int32(index))
    check_gradient(choose, normal(3), np.int32(index))


@jax.custom_jvp
def straight_through(x):
    return jnp.round(x)


straight_through.defjvp(lambda primals, tangents: (straight_through(*primals), tangents[0]))


@jax.custom_vjp
def clipped(limit, x, count):
    return x, count + 1


clipped.defvjp(
    lambda limit, x, count: (clipped(limit, x, count), limit),
    lambda limit, cotangents: (None, jnp.clip(cotangents[0], -limit, limit), None),
)


def with_rules(x):
    return straight_through(3 * x) * lax.stop_gradient(x) + clipped(0.1, jnp.sin(x), 1)[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    "around",
    [
        lambda f: f,
        lambda f: jax.jit(jax.checkpoint(jax.vmap(f))),
        lambda f: lambda x: lax.cond(x[0] < 9, f, jnp.cos, x),
        # The derivative reaches the rule only at the third step.
        lambda f: (
            lambda x: lax.scan(
                lambda c, _: ((x, c[0], f(c[1]) + c[2]), None), (jnp.ones_like(x),) * 3, length=5
            )[0]
        ),
    ],
    ids=["alone", "calls", "cond", "scan"],
)
def test_custom_rules_and_stop_gradient_are_honoured(around, dtype):
    check_gradient(around(with_rules), normal(4, dtype=dtype))
    check(jax.grad(lambda x: jax.tree.leaves(around(with_rules)(x))[-1].sum()), normal(4, dtype=dtype))


def test_a_custom_rule_may_hide_a_while_loop():
    def root(a):
        def newton(f, x):
            return lax.while_loop(lambda x: abs(f(x)) > 1e-5, lambda x: x - f(x) / jax.grad(f)(x), x)

        return lax.custom_root(lambda x: x**3 - a, jnp.float32(1), newton, lambda g, y: y / g(1.0))

    check_gradient(root, np.float32(5))


KINKS = {
    "abs": jnp.abs,
    "relu": jax.nn.relu,
    "relu6": lambda x: jax.nn.relu6(6 * x),
    "softplus": jax.nn.softplus,
    "max": lambda x: jnp.maximum(x, 0) + jnp.minimum(x, x[::-1]),
    "clip": lambda x: jnp.clip(x, -1, 1),
    "clamp": lambda x: lax.clamp(x[::-1] - 1, x, x * x),
    "leaky": jax.nn.leaky_relu,
    "sqrt": jnp.sqrt,
    "rsqrt": lax.rsqrt,
    "pow": lambda x: x[:, None] ** x,
    "whole": lambda x: x**0 + x**1 + x**3,
    "inverse": lambda x: x**-2,
    "hypot": lambda x: jnp.hypot(x, x),
    "logaddexp": lambda x: jnp.logaddexp(x * 200, x),
    "rem": lambda x: lax.rem(x, x[4] - 0.5),
    "xlogy": lambda x: jax.scipy.special.xlogy(x, x + 2),
    "flat": lambda x: jnp.sign(x) + jnp.floor(x) + lax.round(x) + lax.bitcast_convert_type(x, x.dtype),
    "special": lambda x: lax.lgamma(x + 2) + lax.digamma(x + 3) + lax.erfc(x) + lax.erf_inv(x / 3),
    "angles": lambda x: jnp.arctan2(x, 1 - x) + jnp.arcsin(x / 3) + jnp.sinh(x) + jnp.tan(x) + jnp.exp2(x),
}


@pytest.mark.parametrize("name", KINKS)
def test_slopes_at_kinks_are_jaxs(name):
    check_gradient(KINKS[name], np.float32([-1, 0, 0.5, 1, 2]))


def test_an_auxiliary_output_with_an_infinite_slope_does_no_harm():
    (_, _), gradient = rlx.jax.value_and_grad(lambda x: (2 * x, jnp.sqrt(x)), has_aux=True)(0.0)
    assert gradient == 2


def test_integer_arguments_have_float0_derivatives():
    check(jax.grad(lambda x, i: x[i] ** 2, (0, 1), allow_int=True), normal(3), np.int32(1))
