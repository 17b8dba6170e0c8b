"""Asks JAX for the jaxpr of an equation's implementation, or of its derivative."""

import functools
import inspect
import os
from collections.abc import Callable, Hashable
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn
from jax.interpreters import mlir, xla
from jax.interpreters.partial_eval import dce_jaxpr

from .activity import Flags
from .arrays import is_float, physical
from .sources import UnsupportedError, line_of

_CALLBACKS = {"pure_callback", "io_callback", "debug_callback", "debug_print", "buffer_callback"}
_FOR_CALLBACKS = "compiled code cannot call Python; return the value, and use it outside"
_FOR_CHECKS = ("this is `equinox.error_if`; pass `throw=False` if there is such an option, "
               "or set EQX_ON_ERROR=nan in the environment")


def identity(eqn: JaxprEqn) -> Hashable:
    """Equal for equations that compute the same function of their operands."""
    return eqn.primitive, eqn.ctx, tuple(eqn.params.items()), tuple(atom.aval for atom in eqn.invars)


def check_is_pure(eqn: JaxprEqn) -> None:
    name = eqn.primitive.name
    if name == "custom_lin":
        raise TypeError("forward mode cannot go through a `custom_vjp` function, which has no rule for it")
    if name in _CALLBACKS:
        line = line_of(eqn)
        is_check = line and line.file.endswith(os.path.join("equinox", "_errors.py"))
        raise UnsupportedError(f"the callback `{name}`", _FOR_CHECKS if is_check else _FOR_CALLBACKS)
    if eqn.effects:
        raise UnsupportedError(f"the primitive `{name}`, which has a side effect")


def implementation(eqn: JaxprEqn) -> Callable[..., Any] | None:
    """The JAX function that a primitive is compiled from, or else the one that runs it eagerly."""
    for lowerings in (mlir._platform_specific_lowerings["cpu"], mlir._lowerings):
        lowering: Any = lowerings[eqn.primitive].rule if eqn.primitive in lowerings else None
        if getattr(lowering, "__qualname__", "").startswith("lower_fun."):
            return functools.partial(inspect.getclosurevars(lowering).nonlocals["fun"], **eqn.params)
    eager = vars(eqn.primitive).get("impl")
    if eager is None or getattr(eager, "func", None) is xla.apply_primitive:
        return None
    return functools.partial(eager, **eqn.params)


def values(eqn: JaxprEqn, function: Callable[..., Any]) -> ClosedJaxpr:
    """The jaxpr of a function that stands in for the equation."""
    try:
        with eqn.ctx.manager:
            closed = _trace(function, [atom.aval for atom in eqn.invars])
    except Exception as error:
        raise UnsupportedError("an implementation that JAX cannot trace") from error
    expected = [var.aval for var in eqn.outvars]
    if list(map(physical, closed.out_avals)) != list(map(physical, expected)):
        raise UnsupportedError(f"an implementation that gives {closed.out_avals} in place of {expected}")
    return closed


def derivative(eqn: JaxprEqn, varied: Flags) -> tuple[ClosedJaxpr, ClosedJaxpr]:
    """The two halves of the equation's `jax.vjp`.

    The first takes the operands, and gives the results and then some residuals. The second takes
    those and a cotangent for each float result, and gives one for each operand that is `varied`.
    """
    structures = []

    def forward(*operands: Any) -> list[Any]:
        def apply(*chosen: Any) -> tuple[list[Any], list[Any]]:
            rest = iter(chosen)
            arguments = [next(rest) if flag else x for x, flag in zip(operands, varied, strict=True)]
            results = eqn.primitive.bind(*arguments, **eqn.primitive.get_bind_params(eqn.params))
            results = results if eqn.primitive.multiple_results else [results]
            return [y for y, var in zip(results, eqn.outvars, strict=True) if is_float(var.aval)], results

        chosen = [x for x, flag in zip(operands, varied, strict=True) if flag]
        _, pull_back, results = jax.vjp(apply, *chosen, has_aux=True)
        residuals, structure = jax.tree.flatten(pull_back)
        structures.append(structure)
        return [*results, *residuals]

    def backward(*arguments: Any) -> Any:
        count = structures[0].num_leaves
        return structures[0].unflatten(arguments[:count])(list(arguments[count:]))

    with eqn.ctx.manager:
        first = _trace(forward, [atom.aval for atom in eqn.invars])
        cotangents = [var.aval for var in eqn.outvars if is_float(var.aval)]
        return first, _trace(backward, first.out_avals[len(eqn.outvars):] + cotangents)


def _trace(function: Callable[..., Any], avals: list[Any]) -> ClosedJaxpr:
    closed = jax.make_jaxpr(function)(*avals)
    jaxpr, _ = dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals), instantiate=True)
    return ClosedJaxpr(jaxpr, closed.consts)
