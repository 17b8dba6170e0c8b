"""Programs written with other people's libraries give JAX's answers.

`requirements-libraries.txt` has the versions. The programs are those of `benches/jax_libraries.py`.
"""

import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from agreement import compare
from primitives import weighted

import rlx.jax

MODELS = runpy.run_path(str(Path(__file__).parents[3] / "benches" / "jax_models.py"))


def needs(*libraries):
    for library in libraries:
        pytest.importorskip(library, reason=f"{library} is not installed: see requirements-libraries.txt")


def agree(found, expected):
    """Sums over many steps are compared with the largest element of each result."""
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert np.isfinite(theirs).all()
        compare(ours, theirs, floor=float(np.abs(theirs).max()))


def test_a_flax_lstm_trains_with_optax():
    needs("flax", "optax")
    train, (params, state, *batch) = MODELS["flax_lstm"](steps=12, batch=4, inputs=5, hidden=8)
    steps, states = [rlx.jax.jit(train), jax.jit(train)], [(params, state)] * 2
    for _ in range(3):
        results = [step(*state, *batch) for step, state in zip(steps, states, strict=True)]
        agree(*results)
        states = [result[1:] for result in results]


@pytest.mark.parametrize(
    ("library", "model", "sizes", "dtype"),
    [
        ("dynamax", "dynamax_kalman", {}, np.float32),
        ("dynamax", "dynamax_kalman", {"states": 7, "sensors": 5}, np.float64),
        # One gradient is a difference of digammas, which in f32 has four good digits, under JAX too.
        ("numpyro", "numpyro_volatility", {}, np.float64),
    ],
)
def test_a_likelihood_and_its_gradient(library, model, sizes, dtype):
    needs(library)
    with jax.enable_x64(dtype == np.float64):
        function, arguments = MODELS[model](steps=30, **sizes)
        arguments = jax.tree.map(lambda x: x.astype(dtype), arguments)
        expected = jax.jit(jax.value_and_grad(function))(*arguments)
        agree(rlx.jax.jit(function)(*arguments), expected[0])
        agree(rlx.jax.value_and_grad(function)(*arguments), expected)


def test_a_diffrax_solve_and_its_gradient():
    needs("diffrax")
    # In f32, rounding decides the sizes of steps, and so the solver's own error.
    with jax.enable_x64():
        solve, arguments = MODELS["diffrax_predators"](end=10.0, saved=20)
        agree(rlx.jax.jit(solve)(*arguments), jax.jit(solve)(*arguments))
        loss = weighted(solve)
        agree(rlx.jax.value_and_grad(loss)(*arguments), jax.jit(jax.value_and_grad(loss))(*arguments))


def test_a_diffrax_solve_that_may_throw_is_refused_with_advice():
    needs("diffrax")
    import diffrax

    def solve(y):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, _: -y),
            diffrax.Heun(),
            0,
            1,
            0.1,
            y,
            stepsize_controller=diffrax.PIDController(1e-3, 1e-3),
        ).ys

    with pytest.raises(
        rlx.jax.UnsupportedError, match=r"(?s)`pure_callback`.*test_libraries\.py.*throw=False"
    ):
        rlx.jax.jit(solve)(1.0)
