"""`rlx.jax.value_and_grad` and `rlx.jax.grad` are called as JAX's are."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from agreement import assert_agree, draw
from jax import lax

import rlx.jax

PARAMS, XS = {"w": 0.5 * draw(0, 3, 3), "b": draw(1, 3), "unused": draw(2, 2)}, draw(3, 9, 3)


def loss(params, count, xs, scale=1.0):
    _, hs = lax.scan(lambda h, x: (jnp.tanh(params["w"] @ h + params["b"] * x),) * 2, jnp.zeros(3), xs)
    return scale * count * (hs ** 2).mean()


def with_aux(*args, **kwargs):
    value = loss(*args, **kwargs)
    return value, {"twice": 2 * value, "count": args[1] + 1}


@pytest.mark.parametrize("name", ["grad", "value_and_grad"])
@pytest.mark.parametrize(("argnums", "has_aux"), [(0, False), (-1, True), ((2, 0), True), ([2], False)])
def test_argnums_and_aux(name, argnums, has_aux):
    ours, theirs = (getattr(module, name)(with_aux if has_aux else loss, argnums, has_aux)
                    for module in [rlx.jax, jax])
    assert_agree(ours(PARAMS, 2, XS, scale=0.5), jax.jit(theirs)(PARAMS, 2, XS, scale=0.5))


def test_the_gradient_is_rlxs_own_even_inside_a_larger_function():
    fast = rlx.jax.value_and_grad(loss)
    step = rlx.jax.jit(lambda p: jax.tree.map(jnp.subtract, p, fast(p, 2, XS)[1]))
    assert "scan_backward" in str(fast.graph(PARAMS, 2, XS))
    assert "scan_backward" in str(step.graph(PARAMS))
    assert_agree(step(PARAMS), jax.tree.map(jnp.subtract, PARAMS, jax.grad(loss)(PARAMS, 2, XS)))


def test_static_arguments_and_python_scalars():
    fast = rlx.jax.grad(lambda name, x: getattr(jnp, name)(x), 1, static_argnums=0)
    assert_agree([fast("sin", 0.5), fast("exp", 0.5)], [jnp.cos(0.5), jnp.exp(0.5)])


def test_nothing_to_differentiate():
    assert_agree(rlx.jax.value_and_grad(lambda _, x: x.sum())({}, XS), (XS.sum(), {}))


def test_custom_rules_and_stop_gradient_are_honoured():
    @jax.custom_jvp
    def rounded(x):
        return jnp.round(x)

    rounded.defjvps(lambda dx, _, x: 3 * dx)

    @jax.custom_vjp
    def reversing(x):
        return x

    reversing.defvjp(lambda x: (x, None), lambda _, dy: (-dy,))

    def f(xs):
        def step(h, x):
            return rounded(h + x) + reversing(x) * lax.stop_gradient(x), h

        return lax.scan(step, xs[0], xs)[1].sum()

    assert_agree(rlx.jax.value_and_grad(f)(XS), jax.value_and_grad(f)(XS))


@pytest.mark.parametrize("transform", [
    jax.jit,
    lambda f: lambda xs: jax.vmap(f)(jnp.stack([xs, -xs])),
    lambda f: lambda xs: jax.jvp(f, (xs,), (xs,)),
    lambda f: jax.grad(lambda xs: f(xs)[1]["w"].sum()),
], ids=["jit", "vmap", "jvp", "grad"])
def test_under_a_transformation(transform):
    def program(value_and_grad):
        return transform(lambda xs: value_and_grad(lambda p: loss(p, 2, xs))(PARAMS))

    assert_agree(program(rlx.jax.value_and_grad)(XS), jax.jit(program(jax.value_and_grad))(XS))


def test_a_gradient_of_a_gradient():
    assert_agree(rlx.jax.grad(rlx.jax.grad(jnp.sin))(0.5), -jnp.sin(0.5))


@pytest.mark.parametrize(("settings", "fun", "args", "message"), [
    ({}, jnp.sin, [XS], r"expected a float scalar as the loss, found float32\[9,3\]"),
    ({}, lambda x: (x, x), [1.0], "expected a float scalar.*has_aux"),
    ({}, lambda x: 1, [1.0], r"expected a float scalar as the loss, found ~?int32\[\]"),
    ({"has_aux": True}, jnp.sin, [1.0], "to return a pair"),
    ({}, lambda x: 1.0, [{"n": np.arange(2)}], r"argument 0\['n'\]: only real floats have gradients"),
    ({"argnums": 1}, jnp.sin, [1.0], "argument 1: the call has 1 positional"),
    ({"static_argnums": 0}, jnp.sin, [1.0], "argument 0, which is static"),
])
def test_misuse_is_explained(settings, fun, args, message):
    with pytest.raises(TypeError, match=f"(?s){message}"):
        rlx.jax.value_and_grad(fun, **settings)(*args)


def test_a_while_loop_with_no_bound_is_refused():
    with pytest.raises(rlx.ModelError, match=r"(?s)while.*bound"):
        rlx.jax.grad(lambda x: lax.while_loop(lambda y: y < 10, lambda y: 2 * y, x))(1.0)
