"""`rlx.jax` on a worker. The workers' own tests have an environment without JAX."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from agreement import assert_agree, draw

import rlx.jax

_fixtures = runpy.run_path(str(Path(__file__).parents[3] / "tests/workers/conftest.py"))
serve, no_other_workers = _fixtures["serve"], _fixtures["no_other_workers"]


def loss(w, xs):
    return jax.lax.scan(lambda h, x: (jnp.tanh(h @ w + x), None), jnp.zeros(4), xs)[0].sum()


def test_functions_and_gradients_run_on_a_worker(serve, tmp_path):
    token = tmp_path / "token"
    token.write_text("correct-horse-battery")
    there = {"device": "remote", "workers": [serve("--token-file", token)]}
    w, xs = draw(0, 4, 4), draw(1, 9, 4)
    fast = rlx.jax.jit(loss, **there, token_file=token)
    assert_agree([fast(w, xs), fast(jnp.asarray(w), xs), jax.jit(fast)(w, xs)], [loss(w, xs)] * 3)
    assert_agree(jax.grad(fast)(w, xs), jax.grad(loss)(w, xs))
    both = rlx.jax.value_and_grad(loss, **there, token_file=token)
    assert_agree(both(w, xs), jax.value_and_grad(loss)(w, xs))

    # Without the token nothing runs, so none of that ran here.
    refused = rlx.jax.jit(loss, **there)
    with pytest.raises(rlx.DeviceError, match="the token is missing or wrong"):
        refused(w, xs)
    with pytest.raises(jax.errors.JaxRuntimeError, match="the token is missing or wrong"):
        jax.jit(refused)(w, xs).block_until_ready()
