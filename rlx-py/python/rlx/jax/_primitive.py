"""The primitive that calls RLX from a JAX program, and its rule for each transformation.

Every rule gives calls of the same primitive on other functions, so transformations compose.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Effects, JaxprEqn, Primitive, jaxpr_as_fun, set_current_trace
from jax.interpreters import ad, batching, mlir, partial_eval

from rlx.jax import _xla
from rlx.jax._functions import (
    Aval,
    Function,
    Mapped,
    Pullback,
    Selected,
    Tangent,
    Traced,
    is_float,
    pick,
    put,
    where,
)
from rlx.jax._private import NamedAxisEffect, batch_jaxpr, partial_eval_jaxpr_nounits
from rlx.jax._xla import Options
from rlx.jax.translate import SharedGradientError, UnsupportedError, maps_example_by_example

# How many functions that were called outside `jax.jit` keep their programs.
EAGER_FUNCTIONS = 64

call_p = Primitive("rlx_call")
call_p.multiple_results = True


def call(function: Function, options: Options, operands: Sequence[Any]) -> list[Any]:
    return list(call_p.bind(*operands, function=function, options=options)) if function.out_avals else []


def refuse_effects(function: Traced) -> Traced:
    """Refuses a callback or a mutable array by name, before JAX can drop its call as unused."""
    if any(not isinstance(effect, NamedAxisEffect) for effect in function.effects):
        function.graph()
        raise UnsupportedError(f"{function}: RLX cannot run effects, found {set(function.effects)}")
    return function


@lru_cache(EAGER_FUNCTIONS)
def _jitted(function: Function, options: Options) -> Callable[..., Any]:
    return jax.jit(lambda *operands: call(function, options, operands))


def _run(*operands: Any, function: Function, options: Options) -> Any:
    with jax.disable_jit(False):
        return _jitted(function, options)(*operands)


def _result_types(*_: Aval, function: Function, options: Options) -> tuple[list[Aval], Effects]:
    return function.out_avals, function.effects


def _forward_mode(primals: Sequence[Any], tangents: Sequence[Any], *, function: Function,
                  options: Options) -> tuple[list[Any], list[Any]]:
    """Two calls, of which the second is linear: that is the one which reverse mode transposes."""
    pairs = zip(tangents, function.in_avals, strict=True)
    linear = Tangent(function, where([type(t) is not ad.Zero and is_float(aval) for t, aval in pairs]))
    zeros = [ad.Zero(aval.to_tangent_aval()) for aval in function.out_avals]
    outputs = call(linear.primal, options, primals)
    return outputs, put(zeros, linear.of, call(linear, options, [*primals, *pick(tangents, linear.wrt)]))


def _transpose(cotangents: Sequence[Any], *operands: Any, function: Function, options: Options) -> list[Any]:
    seeds = {output: seed for output, seed in enumerate(cotangents)
             if type(seed) is not ad.Zero and is_float(function.out_avals[output])}
    if isinstance(function, Selected) and isinstance(function.base, Tangent):
        seeds = {function.outputs[output]: seed for output, seed in seeds.items()}
        function = function.base
    linear = where([ad.is_undefined_primal(x) and is_float(x.aval) for x in operands])
    if not seeds or not linear:
        return [None] * len(operands)
    if isinstance(function, Tangent) and linear[0] >= (count := len(function.base.in_avals)):
        wrt = tuple(function.wrt[position - count] for position in linear)
        pullback = Pullback(function.base, wrt, tuple(pick(function.of, list(seeds))))
        inputs = operands[:count]
    else:
        # A linear function's transpose is its pullback, at any point.
        pullback, inputs = Pullback(function, linear, tuple(seeds)), operands
    known = [ad.zeros_like_aval(x.aval) if ad.is_undefined_primal(x) else x for x in inputs]
    return put([None] * len(operands), linear, call(pullback, options, [*known, *seeds.values()]))


def _split_known(trace: Any, *tracers: Any, function: Function, options: Options) -> list[Any]:
    """Computes at once the outputs that depend on no tangent, as a user's own derivative rule may need."""
    is_unknown = [not tracer.is_known() for tracer in tracers]
    outputs: list[Any] = [None] * len(function.out_avals)
    waits = [True] * len(outputs)
    if not any(is_unknown):
        waits = [False] * len(outputs)
    elif not isinstance(function, Tangent):
        waits = partial_eval_jaxpr_nounits(function.jaxpr, is_unknown, instantiate=False)[2]
    if now := where([not flag for flag in waits]):
        with set_current_trace(trace.parent_trace):
            known = [x.pval.get_known() if x.is_known() else ad.zeros_like_aval(x.aval) for x in tracers]
            outputs = put(outputs, now, call(function.select(now), options, known))
    if later := where(waits):
        params = {"function": function.select(later), "options": options}
        outputs = put(outputs, later, trace.default_process_primitive(call_p, tracers, params))
    return outputs


def _batch(axis: Any, operands: Sequence[Any], axes: Sequence[int | None], *, function: Function,
           options: Options) -> tuple[list[Any], list[int | None]]:
    is_batched = [position is not None for position in axes]
    operands = [x if at is None else jnp.moveaxis(x, at, 0) for x, at in zip(operands, axes, strict=True)]
    if not any(is_batched) and not function.effects:
        gains_axis = [False] * len(function.out_avals)
    elif function.has_own_gradient and not function.effects and maps_example_by_example(function.source):
        function = Mapped(function, where(is_batched), axis.size)
        gains_axis = [True] * len(function.out_avals)
    else:
        batched, gains_axis = batch_jaxpr(function.jaxpr, axis, is_batched, instantiate=False)
        function = Traced(batched)
    return call(function, options, operands), [0 if flag else None for flag in gains_axis]


def _drop_unused(is_used: list[bool], eqn: JaxprEqn) -> tuple[list[bool], JaxprEqn | None]:
    if not (used := where(is_used)):
        return [False] * len(eqn.invars), None
    params = eqn.params | {"function": eqn.params["function"].select(used)}
    return [True] * len(eqn.invars), eqn.replace(outvars=pick(eqn.outvars, used), params=params)


def _as_plain_jax(*operands: Any, function: Function, options: Options) -> Any:
    return jaxpr_as_fun(function.jaxpr)(*operands)


def _lower_for_cpu(ctx: mlir.LoweringRuleContext, *operands: Any, **params: Any) -> Any:
    try:
        return _xla.lower(ctx, *operands, **params)
    except SharedGradientError:
        # Only XLA reaches the other devices.
        return mlir.lower_fun(_as_plain_jax)(ctx, *operands, **params)


call_p.def_impl(_run)
call_p.def_effectful_abstract_eval(_result_types)
ad.primitive_jvps[call_p] = _forward_mode
ad.primitive_transposes[call_p] = _transpose
batching.fancy_primitive_batchers[call_p] = _batch
partial_eval.custom_partial_eval_rules[call_p] = _split_known
partial_eval.dce_rules[call_p] = _drop_unused
mlir.register_lowering(call_p, _lower_for_cpu, platform="cpu", cacheable=False)
# The handler takes host memory. Where JAX runs on a GPU or a TPU, the loop stays there with it.
mlir.register_lowering(call_p, mlir.lower_fun(_as_plain_jax))
