"""The rows of loopbench through the command, Python and JAX, beside loopbench's peers and by its method.

From Python each call makes new outputs. JAX is the peer in compiling, since it alone generates code too.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import peers
import workloads
from case import Case, usual_sizes
from harness import Interface, Row, Settings, Trials, check, median_ms, once_ms, scratch, settle
from loopbench import choose_sizes, time_peers, time_rlx, tolerance
from to_onnx import export

import rlx
import rlx.jax

SECONDS = 0.1


def jax_calls(case: Case, grad: bool) -> dict[Interface, Callable[[], Any]]:
    """`rlx.jax.jit` on NumPy arrays, and `rlx.jax.scan` under `jax.jit` on JAX's."""
    arguments = case.params, tuple(case.init.values()), case.xs
    whole = peers.jax_function(case, grad, jit=rlx.jax.jit, value_and_grad=rlx.jax.value_and_grad)
    inside, placed = peers.jax_function(case, grad, rlx.jax.scan), jax.device_put(arguments)
    return {"JAX": partial(whole, *arguments), "JAX scan": lambda: jax.block_until_ready(inside(*placed))}


def measure(settings: Settings, name: str, make: Callable[..., Case], grad: bool) -> Iterator[Row]:
    sizes = usual_sizes(make) | choose_sizes(make, settings.seed, settings.resize)
    case = make(settings.seed, **sizes | {"steps": sizes["steps"] * settings.scale})
    expected, seconds = peers.reference(case, grad), SECONDS * settings.effort
    times, jax_compile_ms = time_peers(case, grad, False, expected)

    report = time_rlx(settings.rlx, settings.options, case, grad, expected)
    yield Row(name, "command", report["median_ms"], times)
    yield Row(name, "command", report["compile_ms"], {"jax": jax_compile_ms}, "compile")

    with scratch() as folder:
        model, inputs = rlx.load(export(case, grad, folder)[0]), case.init | case.xs
        if grad:
            model, inputs = model.grad(list(case.params)), inputs | case.params
        check(model(inputs), expected, tolerance(case))
        settle()
        yield Row(name, "Python", median_ms(partial(model, inputs), seconds), times)

    for interface, call in jax_calls(case, grad).items():
        jax.clear_caches()
        first_ms, results = once_ms(call)
        check(results, expected, tolerance(case))
        settle()
        yield Row(name, interface, median_ms(call, seconds), times)
        yield Row(name, interface, first_ms, {"jax": jax_compile_ms + times["jax"]}, "first call")


def trials(settings: Settings) -> Trials:
    rows = {f"{make.__name__} {mode}": (make, mode == "grad")
            for make in workloads.CASES for mode in ["forward", "grad"]}
    return {name: partial(measure, settings, name, *row) for name, row in rows.items()}
