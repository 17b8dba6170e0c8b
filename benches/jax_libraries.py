"""Programs written with Flax, dynamax, NumPyro and Diffrax, under RLX and under `jax.jit`.

`rlx-py/tests/jax/requirements-libraries.txt` has those libraries.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax_models
from harness import Row, Settings, Trials, check, compare, once_ms

import rlx.jax

SECONDS, TOLERANCE = 0.2, 1e-3

# Each row's program, and whether it is differentiated.
ROWS: dict[str, tuple[Callable[[], jax_models.Program], bool]] = {
    "flax": (jax_models.flax_lstm, False),
    "dynamax": (jax_models.dynamax_kalman, False),
    "dynamax grad": (jax_models.dynamax_kalman, True),
    "numpyro": (jax_models.numpyro_volatility, False),
    "numpyro grad": (jax_models.numpyro_volatility, True),
    "diffrax": (jax_models.diffrax_predators, False),
}


def first_call(call: Callable[[], Any]) -> tuple[float, dict[str, Any]]:
    """With nothing traced before it, and the results by their paths."""
    jax.clear_caches()
    ms, results = once_ms(call)
    return ms, {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(results)}


def measure(settings: Settings, name: str) -> Iterator[Row]:
    make, grad = ROWS[name]
    function, arguments = make()
    arguments = jax.device_put(arguments)
    # Neither side pays for the library's imports, or for starting XLA's compiler.
    jax.eval_shape(function, *arguments)
    jax.jit(lambda x: x + 1)(0.0).block_until_ready()

    def waiting(compiled: Callable[..., Any]) -> Callable[[], Any]:
        return lambda: jax.block_until_ready(compiled(*arguments))

    ours = waiting(rlx.jax.value_and_grad(function) if grad else rlx.jax.jit(function))
    theirs = waiting(jax.jit(jax.value_and_grad(function) if grad else function))
    (our_ms, results), (their_ms, expected) = first_call(ours), first_call(theirs)
    check(results, expected, TOLERANCE)
    yield compare(name, "JAX", ours, {"jax": theirs}, SECONDS * settings.effort)
    yield Row(name, "JAX", our_ms, {"jax": their_ms}, "first call")


def trials(settings: Settings) -> Trials:
    return {name: partial(measure, settings, name) for name in ROWS}
