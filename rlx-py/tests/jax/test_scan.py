"""`rlx.jax.scan` gives what `lax.scan` gives, under every transformation."""

import weakref
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from agreement import assert_agree, draw
from jax import lax

import rlx.jax

W, H, XS = 0.5 * draw(0, 3, 3), draw(1, 3), draw(2, 7, 3)


def check(program, *args):
    """`program(scan)` is a function, which is called with each of the two scans."""
    assert_agree(program(rlx.jax.scan)(*args), program(lax.scan)(*args))


def rnn(scan, w, h, xs, reverse=False):
    def step(carry, x):
        h = jnp.tanh(w @ carry["h"] + x)
        return {"h": h, "count": carry["count"] + 1}, (h, h.sum() * carry["count"])

    return scan(step, {"h": h, "count": 0}, xs, reverse=reverse)


def loss(scan, w, h, xs, reverse=False):
    carry, (hs, sums) = rnn(scan, w, h, xs, reverse)
    return (hs ** 2).sum() + jnp.sin(sums).sum() + carry["h"][0]


def for_all(f):
    return jax.value_and_grad(f, argnums=(0, 1, 2))


def over(f, axes):
    """`f` of two sets of arguments, which differ in those that have an axis."""
    def stack(x, axis):
        return x if axis is None else jnp.stack([x, 0.5 * x], axis)

    return lambda *args: jax.vmap(f, axes)(*map(stack, args, axes))


def repeated(f):
    return lambda w, h, xs: lax.scan(lambda h, _: (h * jnp.cos(f(w, h, xs)), None), h, length=2)[0].sum()


TRANSFORMATIONS = {
    "plain": lambda f: f,
    "grad": for_all,
    "grad of one": partial(jax.grad, argnums=2),
    "grad of jit": lambda f: for_all(jax.jit(f)),
    "grad of checkpoint": lambda f: for_all(jax.checkpoint(f)),
    "grad of cond": lambda f: for_all(lambda *x: lax.cond(x[1][0] > 0, f, lambda *_: 0.0, *x)),
    "grad of lax.scan": lambda f: for_all(repeated(f)),
    "vmap": partial(over, axes=(None, 0, 1)),
    "vmap of weights": partial(over, axes=(2, None, None)),
    "vmap of grad": lambda f: over(for_all(f), (None, None, 0)),
    "vmap of vmap of grad": lambda f: over(over(jax.grad(f), (None, None, 0)), (1, None, None)),
    "grad of vmap": lambda f: for_all(lambda *x: over(f, (None, 0, 0))(*x).sum()),
    "jvp": lambda f: lambda *x: jax.jvp(f, x, x),
    "jacfwd": jax.jacfwd,
    "linearize": lambda f: lambda *x: jax.linearize(f, *x)[1](*x),
    "transposed jvp": lambda f: lambda *x: jax.linear_transpose(lambda *t: jax.jvp(f, x, t)[1], *x)(1.0),
    "hessian": partial(jax.hessian, argnums=1),
    "grad of grad": lambda f: for_all(lambda *x: (jax.grad(f)(*x) ** 2).sum()),
    "grad of jvp": lambda f: for_all(lambda *x: jax.jvp(f, x, x)[1]),
    "third derivative": lambda f: lambda w, *x: jax.grad(jax.grad(jax.grad(lambda s: f(s * w, *x))))(1.0),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_transformations_under_jit(name):
    check(lambda scan: jax.jit(TRANSFORMATIONS[name](partial(loss, scan))), W, H, XS)


@pytest.mark.parametrize("name", ["plain", "grad", "vmap", "jvp"])
def test_transformations_with_no_jit(name):
    transform = TRANSFORMATIONS[name]
    found = transform(partial(loss, rlx.jax.scan, reverse=True))(W, H, XS)
    assert_agree(found, jax.jit(transform(partial(loss, lax.scan, reverse=True)))(W, H, XS))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("steps", [0, 1, 20_001])
def test_gradients_at_any_length(steps, reverse):
    def total(scan, decay, xs):
        last, hs = scan(lambda h, x: (jnp.tanh(decay * h + x),) * 2, jnp.ones(16), xs, reverse=reverse)
        return (hs ** 2).sum() + last.sum(), hs

    with jax.enable_x64():
        check(lambda scan: jax.jit(jax.value_and_grad(partial(total, scan), (0, 1), has_aux=True)),
              0.9, draw(0, steps, 16, dtype=np.float64))


def test_nested_scans():
    def outer(scan, w, h, xs):
        return scan(lambda h, x: (rnn(scan, w, h, xs * x)[0]["h"], h), h, xs)[1].sum()

    check(lambda scan: jax.jit(for_all(partial(outer, scan))), W, H, XS)


def test_jacobian_in_reverse_mode():
    check(lambda scan: jax.jit(jax.jacrev(lambda h: rnn(scan, W, h, XS)[1])), H)


def test_a_pullback_can_be_called_twice_and_later():
    def twice(scan, w):
        ys, pull_back = jax.vjp(lambda w: rnn(scan, w, H, XS)[1][0], w)
        return pull_back(ys), pull_back(jnp.ones_like(ys)), ys, pull_back

    *found, later = jax.jit(partial(twice, rlx.jax.scan))(W)
    *expected, _ = jax.jit(partial(twice, lax.scan))(W)
    assert_agree(found, expected)
    assert_agree(later(found[2]), expected[0])


def test_each_pullback_meets_the_call_with_its_own_inputs():
    def step(h, x):
        return jnp.sin(h * x), h

    def total(scan, a, b):
        return sum((scan(step, first, xs)[1] ** 2).sum() for first, xs in [(1.0, a), (2.0, a), (2.0, b)])

    def with_one_more_call(scan, a, b):
        value, pull_back = jax.vjp(partial(total, scan), a, b)
        return value, total(scan, b, 3 * a), pull_back(1.0)

    check(lambda scan: jax.jit(partial(with_one_more_call, scan)), XS[:, 0], XS[:, 1])


def test_an_unused_output_with_no_slope_does_no_harm():
    def last(scan, xs):
        return scan(lambda c, x: ((c[0] + x, jnp.sqrt(c[0])), jnp.sqrt(c[0])), (0.0, 0.0), xs)[0][0]

    check(lambda scan: jax.jit(jax.value_and_grad(partial(last, scan))), np.ones(4, np.float32))


def test_custom_rules_in_the_body():
    @jax.custom_vjp
    def clipped(x):
        return x

    clipped.defvjp(lambda x: (x, None), lambda _, dy: (jnp.clip(dy, -0.1, 0.1),))

    def total(scan, w, h, xs):
        def step(h, x):
            return jax.nn.relu(clipped(w @ h) + x) + lax.stop_gradient(h) * x, h

        return (scan(step, h, xs)[1] ** 2).sum()

    check(lambda scan: jax.jit(for_all(partial(total, scan))), W, H, XS)
    with pytest.raises(TypeError, match="forward mode cannot go through a `custom_vjp`"):
        jax.jvp(partial(total, rlx.jax.scan), (W, H, XS), (W, H, XS))


@pytest.mark.parametrize("kind", ["jvp", "vjp"])
def test_a_custom_rule_gives_the_value_that_goes_with_a_derivative(kind):
    same = {"jvp": jax.custom_jvp, "vjp": jax.custom_vjp}[kind](lambda x: x)
    if kind == "jvp":
        same.defjvp(lambda x, dx: (jnp.sin(x[0]), dx[0] * x[0]))
    else:
        same.defvjp(lambda x: (jnp.sin(x), x), lambda x, dy: (dy * x,))

    def program(scan):
        def f(h):
            return scan(lambda h, x: (same(h + x), None), h, XS)[0].sum() ** 2

        return lambda h: (jax.value_and_grad(f)(h), jax.jit(jax.value_and_grad(f))(h), jax.hessian(f)(h))

    check(program, H)


@jax.custom_batching.custom_vmap
def centred_in_a_batch(x):
    return x


centred_in_a_batch.def_vmap(lambda size, batched, x: (x - x.mean(0), True))


@pytest.mark.parametrize("noise", [
    lambda seed: jax.random.uniform(jax.random.key(seed, impl="rbg")),
    lambda seed: centred_in_a_batch(seed * 0.5),
], ids=["rbg", "custom_vmap"])
def test_a_batch_of_gradients_follows_jaxs_own_batching_rules(noise):
    def program(scan):
        def f(h, seed):
            return scan(lambda h, x: (h * noise(seed) + x, None), h, XS)[0].sum()

        return jax.jit(jax.vmap(jax.value_and_grad(f), (None, 0)))

    check(program, H, np.arange(4))


def test_with_no_jit_a_body_is_traced_once_and_what_it_closes_over_is_read_each_time():
    weights, traces = np.ones(3, np.float32), []

    def step(h, x):
        traces.append(h)
        return h * weights + x, None

    for _ in range(3):
        assert_agree(rlx.jax.scan(step, H, XS), lax.scan(step, H, XS))
        weights += 1
    assert len(traces) == 1
    body = weakref.ref(step)
    del step
    assert body() is None


def test_a_scan_of_values_and_tangents_inside_a_users_own_rule():
    def product(scan):
        @jax.custom_jvp
        def f(xs):
            return jnp.prod(xs)

        @f.defjvp
        def rule(primals, tangents):
            def step(carry, x):
                return (carry[0] * x[0], carry[1] * x[0] + carry[0] * x[1]), None

            return scan(step, (1.0, 0.0), (primals[0], tangents[0]))[0]

        return jax.jit(jax.value_and_grad(f))

    check(product, XS[:, 0])


def test_a_named_axis_of_vmap():
    def shares(scan, xs):
        return scan(lambda c, x: (c + x * lax.psum(x, "i"), c + lax.axis_index("i")), 0.0, xs)[1].sum()

    check(lambda scan: jax.jit(jax.vmap(jax.value_and_grad(partial(shares, scan)), axis_name="i")), XS)


def test_keys_bools_and_small_floats_as_carries():
    def step(carry, _):
        key, subkey = jax.random.split(carry[0])
        return (key, ~carry[1], carry[2] * 2), jax.random.bits(subkey, (2,))

    first = jax.random.key(0), np.array([True, False]), jnp.ones(2, jnp.bfloat16)
    check(lambda scan: partial(scan, step, length=5, unroll=2), first)


def test_weak_carries_settle_as_in_jax():
    for first, xs in [(0, XS[:, 0]), (0.0, None)]:
        found, expected = (scan(lambda c, x: (c + (1 if x is None else x), c), first, xs, 7)
                           for scan in [rlx.jax.scan, lax.scan])
        assert_agree(found, expected)
        assert jax.tree.map(jax.typeof, found) == jax.tree.map(jax.typeof, expected)


def test_a_scan_that_computes_nothing():
    check(lambda scan: partial(scan, lambda c, x: (c, x)), jnp.asarray(H), XS)
    check(lambda scan: partial(scan, lambda c, x: (c, x), length=3), None)


def test_jax_reports_bad_arguments():
    with pytest.raises(TypeError, match="carry input and carry output must have equal types"):
        rlx.jax.scan(lambda c, x: (x, c), 0.0, XS)
    with pytest.raises(ValueError, match="disagrees with leading axis"):
        rlx.jax.scan(lambda c, x: (c, c), 0.0, XS, length=3)


def test_a_callback_is_refused_even_if_no_result_is_used():
    def step(c, x):
        jax.debug.print("{}", x)
        return c + 1, None

    with pytest.raises(rlx.jax.UnsupportedError, match=r"test_scan\.py"):
        jax.jit(lambda xs: [rlx.jax.scan(step, 0, xs), None][1])(XS)


def test_disable_jit_runs_the_body_in_python():
    seen = []
    with jax.disable_jit():
        rlx.jax.scan(lambda c, x: (c, seen.append(int(x))), 0, np.arange(3))
    assert seen == [0, 1, 2]


def test_inside_a_function_that_rlx_compiles():
    expected = jax.jit(for_all(partial(loss, lax.scan)))(W, H, XS)
    assert_agree(rlx.jax.jit(for_all(partial(loss, rlx.jax.scan)))(W, H, XS), expected)
    assert_agree(rlx.jax.value_and_grad(partial(loss, rlx.jax.scan), (0, 1, 2))(W, H, XS), expected)
