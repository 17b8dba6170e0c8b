"""Functions from arrays to arrays, each of which is both a jaxpr and a graph.

The jaxpr says what a function means, and is what JAX transforms further. The graph is what runs. For a
derivative in reverse mode the two differ: JAX makes one and RLX the other, each only on demand.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Effects, jaxpr_as_fun, unmapped_aval
from jax.interpreters.ad import zeros_like_aval
from jax.interpreters.partial_eval import dce_jaxpr

from rlx import _native
from rlx.jax import translate
from rlx.jax._private import jvp_jaxpr

T = TypeVar("T")
Aval = Any
Positions = tuple[int, ...]


def pick(items: Sequence[T], positions: Sequence[int]) -> list[T]:
    return [items[position] for position in positions]


def where(flags: Sequence[bool]) -> Positions:
    return tuple(position for position, flag in enumerate(flags) if flag)


def put(items: Sequence[Any], positions: Sequence[int], values: Sequence[Any]) -> list[Any]:
    """`items`, with `values` at `positions`."""
    given = dict(zip(positions, values, strict=True))
    return [given.get(position, item) for position, item in enumerate(items)]


def is_float(aval: Aval) -> bool:
    return bool(jnp.issubdtype(aval.dtype, jnp.floating))


class Function(ABC):
    """Equal functions share all that JAX caches."""

    @property
    def has_own_gradient(self) -> bool:
        """Whether its graph has a gradient of RLX's, which going through its jaxpr would lose."""
        return isinstance(self, Pullback | Gradient | Mapped) or (
            isinstance(self, Selected) and self.base.has_own_gradient)

    @property
    def source(self) -> ClosedJaxpr:
        """The jaxpr of the function that it is derived from in the end."""
        return self.jaxpr

    @cached_property
    def jaxpr(self) -> ClosedJaxpr:
        return self._trace()

    @abstractmethod
    def _trace(self) -> ClosedJaxpr: ...

    def graph(self) -> _native.Graph:
        return translate.to_graph(self.jaxpr)

    @property
    def in_avals(self) -> list[Aval]:
        return list(self.jaxpr.in_avals)

    @property
    def out_avals(self) -> list[Aval]:
        return list(self.jaxpr.out_avals)

    @property
    def effects(self) -> Effects:
        return self.jaxpr.effects

    def select(self, outputs: Positions) -> "Function":
        return self if outputs == tuple(range(len(self.out_avals))) else Selected(self, outputs)

    def __str__(self) -> str:
        return type(self).__name__.lower()


@dataclass(frozen=True, repr=False)
class Traced(Function):
    """What the user wrote."""

    closed: ClosedJaxpr

    def _trace(self) -> ClosedJaxpr:
        return self.closed

    def __str__(self) -> str:
        return str(self.closed.jaxpr.debug_info.func_name)


@dataclass(frozen=True, repr=False)
class Derived(Function):
    """A function that is made from another."""

    base: Function

    @property
    def source(self) -> ClosedJaxpr:
        return self.base.source

    @property
    def in_avals(self) -> list[Aval]:
        return self.base.in_avals

    @property
    def effects(self) -> Effects:
        return self.base.effects

    def __str__(self) -> str:
        return f"{super().__str__()}({self.base})"


@dataclass(frozen=True, repr=False)
class Selected(Derived):
    """Some of the outputs of `base`, in any order."""

    outputs: Positions

    def _trace(self) -> ClosedJaxpr:
        return _with_outputs(self.base.jaxpr, self.outputs)

    def graph(self) -> _native.Graph:
        return _native.with_outputs(self.base.graph(), self.outputs)

    @property
    def out_avals(self) -> list[Aval]:
        return pick(self.base.out_avals, self.outputs)

    def select(self, outputs: Positions) -> Function:
        return self.base.select(tuple(pick(self.outputs, outputs)))


@dataclass(frozen=True, repr=False)
class Tangent(Derived):
    """From the inputs of `base` and tangents for those at `wrt`, to tangents for the outputs at `of`."""

    wrt: Positions

    @cached_property
    def forward_mode(self) -> tuple[ClosedJaxpr, list[bool]]:
        varies = [position in self.wrt for position in range(len(self.base.in_avals))]
        return jvp_jaxpr(self.base.jaxpr, varies, instantiate=False)

    @cached_property
    def of(self) -> Positions:
        """The outputs whose tangents may be other than zero."""
        avals = self.base.out_avals
        return tuple(output for output in where(self.forward_mode[1]) if is_float(avals[output]))

    @property
    def primal(self) -> Function:
        """What gives the outputs that go with these tangents."""
        if self.base.has_own_gradient or not translate.has_custom_derivative(self.base.jaxpr):
            return self.base
        return Primal(self.base, self)

    def _trace(self) -> ClosedJaxpr:
        both, varies = self.forward_mode
        places = {output: len(varies) + place for place, output in enumerate(where(varies))}
        return _with_outputs(both, [places[output] for output in self.of])

    @property
    def in_avals(self) -> list[Aval]:
        return self.base.in_avals + _tangents(self.base.in_avals, self.wrt)

    @property
    def out_avals(self) -> list[Aval]:
        return _tangents(self.base.out_avals, self.of)


@dataclass(frozen=True, repr=False)
class Primal(Derived):
    """`base` as it runs while `tangent` is taken: custom derivative rules give the values too."""

    tangent: Tangent

    def _trace(self) -> ClosedJaxpr:
        outputs = _with_outputs(self.tangent.forward_mode[0], range(len(self.out_avals)))
        unread = outputs.in_avals[len(self.in_avals):]
        values = jax.make_jaxpr(lambda *x: jaxpr_as_fun(outputs)(*x, *map(zeros_like_aval, unread)))
        return values(*self.in_avals)

    @property
    def out_avals(self) -> list[Aval]:
        return self.base.out_avals


@dataclass(frozen=True, repr=False)
class Pullback(Derived):
    """From the inputs of `base` and cotangents for the outputs at `of`, to those of the inputs at `wrt`."""

    wrt: Positions
    of: Positions

    def _trace(self) -> ClosedJaxpr:
        def pull_back(*operands: jax.Array) -> Any:
            inputs, cotangents = operands[:-len(self.of)], operands[-len(self.of):]
            varied = _varying(self.base, inputs, self.wrt)
            return jax.vjp(lambda x: pick(varied(x), self.of), pick(inputs, self.wrt))[1](list(cotangents))

        return jax.make_jaxpr(pull_back)(*self.in_avals)

    def graph(self) -> _native.Graph:
        return translate.vjp_graph(self.base.jaxpr, self.wrt, seeded=self.of, primal=False)

    @property
    def in_avals(self) -> list[Aval]:
        return self.base.in_avals + _tangents(self.base.out_avals, self.of)

    @property
    def out_avals(self) -> list[Aval]:
        return _tangents(self.base.in_avals, self.wrt)


@dataclass(frozen=True, repr=False)
class Gradient(Derived):
    """The outputs of `base`, and then the gradients of the first for the inputs at `wrt`."""

    wrt: Positions

    def _trace(self) -> ClosedJaxpr:
        def value_and_gradient(*inputs: jax.Array) -> Any:
            def loss(chosen: list[jax.Array]) -> Any:
                first, *others = _varying(self.base, inputs, self.wrt)(chosen)
                return first, others

            return jax.value_and_grad(loss, has_aux=True)(pick(inputs, self.wrt))

        return jax.make_jaxpr(value_and_gradient)(*self.in_avals)

    def graph(self) -> _native.Graph:
        return translate.value_and_grad_graph(self.base.jaxpr, self.wrt)

    @property
    def out_avals(self) -> list[Aval]:
        return self.base.out_avals + _tangents(self.base.in_avals, self.wrt)


@dataclass(frozen=True, repr=False)
class Mapped(Derived):
    """`base` along a new first axis of the inputs at `batched`, and of every output."""

    batched: Positions
    size: int

    def _trace(self) -> ClosedJaxpr:
        axes = tuple(0 if position in self.batched else None for position in range(len(self.in_avals)))
        mapped = jax.vmap(jaxpr_as_fun(self.base.jaxpr), in_axes=axes, axis_size=self.size)
        return jax.make_jaxpr(mapped)(*self.in_avals)

    def graph(self) -> _native.Graph:
        return _native.vmap(self.base.graph(), self.batched, self.size)

    @property
    def in_avals(self) -> list[Aval]:
        avals = self.base.in_avals
        return put(avals, self.batched, [unmapped_aval(self.size, 0, x) for x in pick(avals, self.batched)])

    @property
    def out_avals(self) -> list[Aval]:
        return [unmapped_aval(self.size, 0, aval) for aval in self.base.out_avals]


def _tangents(avals: Sequence[Aval], positions: Positions) -> list[Aval]:
    return [aval.to_tangent_aval() for aval in pick(avals, positions)]


def _varying(function: Function, inputs: Sequence[jax.Array], wrt: Positions) -> Callable[[Any], Any]:
    """`function` of a list of its inputs at `wrt` alone."""
    return lambda chosen: jaxpr_as_fun(function.jaxpr)(*put(inputs, wrt, chosen))


def _with_outputs(closed: ClosedJaxpr, outputs: Sequence[int]) -> ClosedJaxpr:
    whole = closed.jaxpr
    chosen = whole.replace(outvars=pick(whole.outvars, outputs),
                           debug_info=whole.debug_info.with_unknown_names())
    return ClosedJaxpr(dce_jaxpr(chosen, [True] * len(outputs), instantiate=True)[0], closed.consts)
