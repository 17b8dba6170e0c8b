"""Walks over a jaxpr's equations, and hands each to the rule for its primitive."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from rlx._native import Builder, Graph, Value
from rlx.jax._private import NamedAxisEffect

from . import tracing
from .activity import Activity, Flags, callee, flags_of
from .arrays import Aval, Shape, constant, is_float, physical, tensor_type
from .sources import SharedGradientError, UnsupportedError, name_of

Rule = Callable[..., Value | Sequence[Value]]
"""Takes a `Site`, the operands, and the equation's parameters by name."""

RULES: dict[str, Rule] = {}

_OWN_DERIVATIVE: set[str] = set()


def rule(*primitives: str, own_derivative: bool = True) -> Callable[[Rule], Rule]:
    """Registers a rule. With `own_derivative`, RLX's derivative of what it builds is JAX's derivative
    of the primitive, even at ties and kinks. Otherwise JAX's is traced."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, function))
        _OWN_DERIVATIVE.update(primitives if own_derivative else ())
        return function

    return register


@dataclass(slots=True)
class Site:
    """An equation that is being translated."""

    translation: "Translation"
    b: Builder
    eqn: JaxprEqn
    name: str
    varied: Flags
    """Which operands may have a derivative."""

    @property
    def primitive(self) -> str:
        return self.eqn.primitive.name

    @property
    def dtype(self) -> str:
        """The element type of the first result."""
        return tensor_type(self.eqn.outvars[0].aval)[0]

    @property
    def shape(self) -> Shape:
        """The shape of the first result's tensor."""
        return physical(self.eqn.outvars[0].aval)[1]

    @property
    def key_shape(self) -> Shape:
        """The last axes of that shape that hold a typed key, and that JAX does not count."""
        return self.shape[self.eqn.outvars[0].aval.ndim:]

    def aval(self, operand: int) -> Aval:
        return self.eqn.invars[operand].aval

    def call(self, closed: ClosedJaxpr, operands: Sequence[Value], varied: Flags = ()) -> list[Value]:
        results = self.translation.inline(self.b, closed, operands, varied, self.name)
        self.b.set_name(self.name)
        return results

    def graph(self, closed: ClosedJaxpr, varied: Flags = ()) -> Graph:
        return self.translation.graph(closed, varied, self.name)

    def expand(self, function: Callable[..., Any], operands: Sequence[Value]) -> list[Value]:
        """Translates a JAX function that gives the equation's results from its operands."""
        return self.call(self.traced("values", lambda: tracing.values(self.eqn, function)), operands)

    def traced(self, purpose: Hashable, trace: Callable[[], Any]) -> Any:
        """What `trace` gives. It is called once for all the equations that are like this one."""
        key, known = (purpose, tracing.identity(self.eqn)), self.translation.traces
        if key not in known:
            known[key] = trace()
        return known[key]


class Translation:
    """What is remembered while one jaxpr is translated, with all those nested in it."""

    def __init__(self) -> None:
        self.activity = Activity()
        self.traces: dict[Hashable, Any] = {}
        self.gaps: list[UnsupportedError] = []
        """What is wrong with each branch that was left out, in the hope that it is never taken."""
        self._expanding: set[Hashable] = set()

    def graph(self, closed: ClosedJaxpr, varied: Flags, name: str, named: bool = False) -> Graph:
        b = Builder()
        inputs = [b.input(f"x{position}" * named, *tensor_type(aval))
                  for position, aval in enumerate(closed.in_avals)]
        outputs = self.inline(b, closed, inputs, varied, name)
        return b.finish([f"y{position}" * named for position in range(len(outputs))], outputs)

    def inline(self, b: Builder, closed: ClosedJaxpr, arguments: Sequence[Value], inputs: Flags,
               outer: str) -> list[Value]:
        """Builds the jaxpr's equations. `inputs` says which arguments may have a derivative."""
        jaxpr = closed.jaxpr
        varied = self.activity.varied(jaxpr, inputs)
        values = dict(zip(jaxpr.invars, arguments, strict=True))
        consts = dict(zip(jaxpr.constvars, closed.consts, strict=True))

        def read(atom: Any) -> Value:
            if isinstance(atom, Literal):
                return constant(b, atom.val, atom.aval)
            if atom not in values:
                values[atom] = constant(b, consts[atom], atom.aval)
            return values[atom]

        for eqn in jaxpr.eqns:
            flags = flags_of(eqn.invars, varied) if varied else (False,) * len(eqn.invars)
            site = Site(self, b, eqn, name_of(eqn, outer), flags)
            b.set_name(site.name)
            earlier_gaps = len(self.gaps)
            try:
                has_derivative = bool(varied) and not varied.isdisjoint(eqn.outvars)
                results = self._equation(site, [read(atom) for atom in eqn.invars], has_derivative)
            except UnsupportedError as error:
                error.passes(eqn)
                raise
            for gap in self.gaps[earlier_gaps:]:
                gap.passes(eqn)
            values.update(zip(eqn.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _equation(self, site: Site, operands: list[Value], has_derivative: bool) -> Sequence[Value]:
        eqn, primitive = site.eqn, site.primitive
        if primitive == "rlx_call" and eqn.params["function"].has_own_gradient and not any(site.varied):
            return site.b.inline(eqn.params["function"].graph(), operands)
        if called := callee(eqn):
            return site.call(called, operands, site.varied)
        if primitive not in RULES:
            tracing.check_is_pure(eqn)
        if primitive not in ("scan", "while", "cond"):
            # Those three would hide the line inside them that makes a type which is refused.
            for var in eqn.outvars:
                physical(var.aval)
        if has_derivative and primitive not in _OWN_DERIVATIVE:
            return _with_jax_derivative(site, operands)
        if primitive not in RULES:
            return self._by_implementation(site, operands)
        results = RULES[primitive](site, *operands, **eqn.params)
        return [results] if isinstance(results, Value) else results

    def _by_implementation(self, site: Site, operands: list[Value]) -> list[Value]:
        what, identity = f"the primitive `{site.primitive}`", tracing.identity(site.eqn)
        implementation = tracing.implementation(site.eqn)
        if implementation is None or identity in self._expanding:
            raise UnsupportedError(what)
        self._expanding.add(identity)
        try:
            return site.expand(implementation, operands)
        except UnsupportedError as error:
            if error.what != what:
                error.what = f"{error.what}, which {what} needs"
            error.lines.clear()
            raise
        finally:
            self._expanding.remove(identity)


def _with_jax_derivative(site: Site, operands: list[Value]) -> list[Value]:
    """The equation's results, which carry JAX's derivative of it in place of RLX's."""
    b = site.b
    forward, backward = site.traced(site.varied, lambda: tracing.derivative(site.eqn, site.varied))
    if any(isinstance(effect, NamedAxisEffect) for effect in backward.effects):
        raise SharedGradientError
    pairs = list(zip(operands, site.varied, strict=True))
    computed = site.call(forward, [b.apply("stop_gradient", [x]) if varies else x for x, varies in pairs])
    results, residuals = computed[:len(site.eqn.outvars)], computed[len(site.eqn.outvars):]
    floats = [position for position, var in enumerate(site.eqn.outvars) if is_float(var.aval)]
    values = ([x for x, varies in pairs if varies], [results[position] for position in floats], residuals)
    for position, marked in zip(floats, b.with_gradient(values, site.graph(backward)), strict=True):
        results[position] = marked
    return results
