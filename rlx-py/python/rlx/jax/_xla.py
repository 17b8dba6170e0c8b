"""Lowers a call of RLX to a custom call in XLA, which carries its graph as text.

A pullback needs only its function's inputs, and so runs the loops forward by itself. Where the function
has just been called on those inputs, that call is rewritten to save what the pullback needs instead.
JAX never sees what is saved, so no transformation has to know what it means.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from rlx import _native
from rlx.jax import translate
from rlx.jax._functions import Aval, Function, Positions, Primal, Pullback, Selected, pick
from rlx.jax.translate.arrays import DTYPES

# The compiler's options as JSON, or nothing for its defaults.
Options = str

TARGET = "rlx_call"

_handler = jax.ffi.pycapsule(_native.xla_handler())
jax.ffi.register_ffi_target(TARGET, {"instantiate": _handler, "execute": _handler})


def encode_options(options: dict[str, Any]) -> Options:
    given = {name: value for name, value in options.items() if (name, value) != ("device", "cpu")}
    return json.dumps(given, sort_keys=True, default=os.fspath) if given else ""


@dataclass(frozen=True, eq=False)
class Call:
    """A custom call that is in the module already. It gives these outputs of its function."""

    block: ir.Block
    operation: ir.Operation
    outputs: Positions


def lower(ctx: mlir.LoweringRuleContext, *operands: ir.Value, function: Function,
          options: Options) -> Sequence[ir.Value]:
    whole, outputs = function, tuple(range(len(function.out_avals)))
    if isinstance(function, Selected):
        whole, outputs = function.base, function.outputs
    # What is saved is chosen for the CPU, with no budget.
    if isinstance(whole, Pullback) and not options and (earlier := _take_call(ctx, whole.base, operands)):
        return _lower_after(earlier, ctx, operands, whole, outputs)
    operation = _custom_call(ctx, function.graph(), options, operands, ctx.avals_in, ctx.avals_out)
    if not options:
        called = whole.base if isinstance(whole, Primal) else whole
        _calls(ctx, called).append(Call(ir.InsertionPoint.current.block, operation, outputs))
    # JAX holds on to what it is given, so the call itself stays out of its reach, and can be replaced.
    return [stablehlo.reshape(result.type, result) for result in operation.results]


def _lower_after(earlier: Call, ctx: mlir.LoweringRuleContext, operands: Sequence[ir.Value],
                 pullback: Pullback, gradients: Positions) -> Sequence[ir.Value]:
    base = pullback.base
    kept = [*earlier.outputs, *(len(base.out_avals) + position for position in gradients)]
    whole = _native.with_outputs(translate.vjp_graph(base.jaxpr, pullback.wrt, seeded=pullback.of), kept)
    forward, first_rows, backward, saved = _native.halves(whole, len(base.in_avals), len(earlier.outputs))
    avals = [jax.core.ShapedArray(shape, DTYPES[dtype]) for _, dtype, shape in forward.outputs]
    old = earlier.operation
    with ir.InsertionPoint(old), old.location:
        results = list(_custom_call(ctx, forward, "", list(old.operands), base.in_avals, avals).results)
        for before, after, first in zip(old.results, results, first_rows, strict=False):
            before.replace_all_uses_with(_rows(after, first, ir.RankedTensorType(before.type).shape))
    old.erase()
    operands, in_avals = [*operands, *pick(results, saved)], [*ctx.avals_in, *pick(avals, saved)]
    return list(_custom_call(ctx, backward, "", operands, in_avals, ctx.avals_out).results)


def _rows(value: ir.Value, first: int, shape: Sequence[int]) -> ir.Value:
    """XLA fuses this into what reads it."""
    starts = [first if axis == 0 else 0 for axis in range(len(shape))]
    ends = [start + extent for start, extent in zip(starts, shape, strict=True)]
    return stablehlo.slice(value, *map(mlir.dense_int_array, [starts, ends, [1] * len(shape)]))


def _custom_call(ctx: mlir.LoweringRuleContext, graph: _native.Graph, options: Options,
                 operands: Sequence[ir.Value], in_avals: Sequence[Aval],
                 out_avals: Sequence[Aval]) -> ir.Operation:
    settings = {"options": options} if options else {}
    ctx = ctx.replace(avals_in=in_avals, avals_out=out_avals)
    return jax.ffi.build_ffi_lowering_function(TARGET)(ctx, *operands, graph=str(graph), **settings).operation


def _calls(ctx: mlir.LoweringRuleContext, function: Function) -> list[Call]:
    calls: list[Call] = ctx.module_context.cached_primitive_lowerings.setdefault((TARGET, function), [])
    return calls


def _take_call(ctx: mlir.LoweringRuleContext, function: Function,
               operands: Sequence[ir.Value]) -> Call | None:
    """The call of `function` in the present block whose operands are the first of these."""
    calls, block = _calls(ctx, function), ir.InsertionPoint.current.block
    for call in reversed(calls):
        if call.block == block and all(map(_are_same, call.operation.operands, operands)):
            calls.remove(call)
            return call
    return None


def _are_same(first: ir.Value, second: ir.Value) -> bool:
    """A literal becomes a new constant each time that it is read."""
    if first == second:
        return True
    one, other = first.owner, second.owner
    return (isinstance(one, stablehlo.ConstantOp) and isinstance(other, stablehlo.ConstantOp)
            and bool(one.value == other.value))
