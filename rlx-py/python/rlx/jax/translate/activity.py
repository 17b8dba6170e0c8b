"""Finds the values that vary with the inputs for which a jaxpr is differentiated."""

from collections.abc import Sequence
from typing import Any

from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from .arrays import is_float

Flags = tuple[bool, ...]

CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "call": "call_jaxpr", "remat2": "jaxpr",
         "composite": "jaxpr", "custom_vmap_call": "call", "eval_jaxpr": "jaxpr"}
"""The primitives that only call a jaxpr, and the parameter that holds it."""

_FLAT = {"stop_gradient", "floor", "ceil", "round", "sign", "bitcast_convert_type"}


def callee(eqn: JaxprEqn) -> ClosedJaxpr | None:
    """The jaxpr that an equation only calls."""
    name = eqn.primitive.name
    if name == "rlx_call":
        return eqn.params["function"].jaxpr
    called = eqn.params[CALLS[name]] if name in CALLS else None
    return ClosedJaxpr(called, ()) if isinstance(called, Jaxpr) else called


def flags_of(atoms: Sequence[Any], varied: set[Var]) -> Flags:
    return tuple(not isinstance(atom, Literal) and atom in varied for atom in atoms)


class Activity:
    """The analysis, which remembers its answers so that nested loops do not multiply its work."""

    def __init__(self) -> None:
        self._known: dict[tuple[Jaxpr, Flags], set[Var]] = {}

    def varied(self, jaxpr: Jaxpr, inputs: Flags) -> set[Var]:
        """The variables that may have a derivative, if these inputs do."""
        if not any(inputs):
            return set()
        if (jaxpr, inputs) not in self._known:
            varied = {var for var, flag in zip(jaxpr.invars, inputs, strict=True) if flag}
            for eqn in jaxpr.eqns:
                if any(operands := flags_of(eqn.invars, varied)):
                    results = zip(eqn.outvars, self._results(eqn, operands), strict=True)
                    varied.update(var for var, flag in results if flag and is_float(var.aval))
            self._known[jaxpr, inputs] = varied
        return self._known[jaxpr, inputs]

    def in_loop(self, body: ClosedJaxpr, inputs: Flags, carries: slice) -> Flags:
        """The inputs of a body that vary at any step. Its first outputs are the next `carries`."""
        while True:
            widened = list(inputs)
            widened[carries] = map(max, inputs[carries], self._outputs(body, inputs))
            if tuple(widened) == inputs:
                return inputs
            inputs = tuple(widened)

    def _outputs(self, closed: ClosedJaxpr, inputs: Flags) -> Flags:
        return flags_of(closed.jaxpr.outvars, self.varied(closed.jaxpr, inputs))

    def _results(self, eqn: JaxprEqn, operands: Flags) -> Flags:
        name, params = eqn.primitive.name, eqn.params
        if called := callee(eqn):
            return self._outputs(called, operands)
        if name == "cond":
            sides = [self._outputs(branch, operands[1:]) for branch in params["branches"]]
            return tuple(map(any, zip(*sides, strict=True)))
        if name == "scan":
            carries = slice(params["num_consts"], params["num_consts"] + params["num_carry"])
            inputs = self.in_loop(params["jaxpr"], operands, carries)
            return inputs[carries] + self._outputs(params["jaxpr"], inputs)[params["num_carry"]:]
        if name == "while":
            carries = slice(params["body_nconsts"], None)
            return self.in_loop(params["body_jaxpr"], operands[params["cond_nconsts"]:], carries)[carries]
        return (name not in _FLAT,) * len(eqn.outvars)
