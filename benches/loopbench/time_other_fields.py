"""The loops from other fields through rlx.jax, beside JAX plain, unrolled and with `checkpoint`.

They are checked in f64, since in f32 a rounding may change which particle is drawn. They are timed in f32.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import jax
import more_fields
import other_fields
from case import Draw
from harness import Row, Settings, Trials, check, compare
from jax import lax

import rlx.jax

SECONDS = 0.1
TOLERANCE = 1e-9
Make = Callable[[Draw, int], other_fields.Loop]


def checkpointed(step: Callable, *arguments: Any, scan: Callable = lax.scan, **keywords: Any) -> Any:
    return scan(jax.checkpoint(step, prevent_cse=False), *arguments, **keywords)


# What each of JAX's settings puts in the place of the functions that the loops call.
SETTINGS: dict[str, dict[str, Any]] = {
    "jax": {"scan": lax.scan},
    "jax unroll=8": {name: partial(getattr(lax, name), unroll=8) for name in ["scan", "fori_loop"]},
    "jax remat": {"scan": checkpointed},
}


def calls(make: Make, grad: bool, draw: Draw, scale: int, labels: list[str]) -> dict[str, Callable[[], Any]]:
    """RLX's, on NumPy arrays, and JAX's, on its own."""
    function, arguments = make(draw, scale)

    def loss(*arguments: Any) -> jax.Array:
        return (function(*arguments)[0] ** 2).mean()

    ours = rlx.jax.value_and_grad(loss) if grad else rlx.jax.jit(function)
    made: dict[str, Callable[[], Any]] = {"rlx": partial(ours, *jax.device_get(arguments))}
    placed = jax.device_put(arguments)
    for label in labels:
        # A new function each time, since JAX keeps the trace of one that it has seen.
        with patch.multiple(lax, **SETTINGS[label]):
            theirs = jax.jit(jax.value_and_grad(loss) if grad else partial(function))
            theirs(*placed)
        made[label] = partial(lambda f: jax.block_until_ready(f(*placed)), theirs)
    return made


def measure(settings: Settings, name: str, make: Make, grad: bool) -> Iterator[Row]:
    with jax.enable_x64(True):
        both = calls(make, grad, Draw(settings.seed, float), settings.scale, ["jax"]).values()
        got, wanted = ({str(at): x for at, x in enumerate(jax.tree.leaves(call()))} for call in both)
        check(got, wanted, TOLERANCE)
    with jax.enable_x64(False):
        labels = [label for label in SETTINGS if grad or label != "jax remat"]
        peers = calls(make, grad, Draw(settings.seed), settings.scale, labels)
        yield compare(name, "JAX", peers.pop("rlx"), peers, SECONDS * settings.effort)


def trials(settings: Settings) -> Trials:
    rows = {f"{make.__name__} {mode}": (make, mode == "grad")
            for make in [*other_fields.LOOPS, *more_fields.LOOPS] for mode in ["forward", "grad"]}
    return {name: partial(measure, settings, name, *row) for name, row in rows.items()}
