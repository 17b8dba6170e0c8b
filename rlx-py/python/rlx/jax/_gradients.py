"""`jax.grad` and `jax.value_and_grad`, compiled, with RLX doing the differentiation."""

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
from jax.tree_util import PyTreeDef

from rlx.jax._functions import Aval, Function, Gradient, Traced, is_float
from rlx.jax._jit import Argnames, Argnums, Arguments, Jitted


@dataclass(frozen=True)
class Request:
    """What is differentiated, and what comes back."""

    argnums: int | tuple[int, ...]
    has_aux: bool
    with_value: bool


class Differentiated(Jitted):
    """A compiled gradient."""

    _request: Request

    def __new__(cls, fun: Callable[..., Any], static_argnums: Argnums, static_argnames: Argnames,
                options: dict[str, Any], request: Request) -> Self:
        self = super().__new__(cls, fun, static_argnums, static_argnames, options)
        self._request = request
        return self

    def _recipe(self) -> tuple[Any, ...]:
        return *super()._recipe(), self._request

    def _undecorated(self) -> Callable[..., Any]:
        differentiate = jax.value_and_grad if self._request.with_value else jax.grad
        return differentiate(self._fun, self._request.argnums, self._request.has_aux)

    def _derive(self, traced: Traced, tree: PyTreeDef, arguments: Arguments) -> tuple[Function, PyTreeDef]:
        # These two trees hold positions: among the outputs, and among the inputs.
        value = tree.unflatten(range(tree.num_leaves))
        chosen = self._chosen_inputs(traced.in_avals, arguments)
        self._check_value(value, traced.out_avals)
        wrt = tuple(sorted(set(jax.tree.leaves(chosen))))
        places = dict(zip(wrt, itertools.count(tree.num_leaves)))
        gradients = jax.tree.map(places.__getitem__, chosen)
        if self._request.with_value:
            result = (tuple(value) if self._request.has_aux else value), gradients
        else:
            result = (gradients, value[1]) if self._request.has_aux else gradients
        outputs, tree = jax.tree.flatten(result)
        return Gradient(traced, wrt).select(tuple(outputs)), tree

    def _chosen_inputs(self, avals: Sequence[Aval], arguments: Arguments) -> Any:
        argnums, count = self._request.argnums, len(arguments.dynamic)
        # What the function closes over may come before its arguments.
        positions = itertools.count(len(avals) - len(arguments.leaves()))
        inputs = jax.tree.map(lambda _: next(positions), arguments.dynamic)

        def choose(argnum: int) -> Any:
            if not -count <= argnum < count:
                raise TypeError(f"cannot differentiate for argument {argnum}: "
                                f"the call has {count} positional arguments")
            if argnum % count in arguments.static:
                raise TypeError(f"cannot differentiate for argument {argnum}, which is static")
            for path, position in jax.tree.leaves_with_path(inputs[argnum]):
                if not is_float(avals[position]):
                    raise TypeError(f"argument {argnum}{jax.tree_util.keystr(path)}: only real floats have "
                                    f"gradients, found {avals[position].str_short()}")
            return inputs[argnum]

        return choose(argnums) if isinstance(argnums, int) else tuple(map(choose, argnums))

    def _check_value(self, value: Any, avals: Sequence[Aval]) -> None:
        found = jax.tree.map(lambda position: avals[position].str_short(), value)
        if self._request.has_aux:
            if not isinstance(value, tuple | list) or len(value) != 2:
                raise TypeError(f"with has_aux, expected the function to return a pair, found {found}")
            value, found = value[0], found[0]
        if not isinstance(value, int) or avals[0].shape or not is_float(avals[0]):
            raise TypeError(f"expected a float scalar as the loss, found {found}\n  help: reduce it, as by "
                            "a sum or a mean, and return anything else beside it with has_aux=True")


def value_and_grad(fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, *,
                   static_argnums: Argnums = None, static_argnames: Argnames = None,
                   **options: Any) -> Jitted:
    """As `jax.jit(jax.value_and_grad(fun, argnums, has_aux))`. The other arguments are those of `jit`."""
    request = Request(_as_argnums(argnums), has_aux, with_value=True)
    return Differentiated(fun, static_argnums, static_argnames, options, request)


def grad(fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, *,
         static_argnums: Argnums = None, static_argnames: Argnames = None, **options: Any) -> Jitted:
    """As `jax.jit(jax.grad(fun, argnums, has_aux))`. The other arguments are those of `jit`."""
    request = Request(_as_argnums(argnums), has_aux, with_value=False)
    return Differentiated(fun, static_argnums, static_argnames, options, request)


def _as_argnums(argnums: int | Sequence[int]) -> int | tuple[int, ...]:
    return tuple(map(operator.index, argnums)) if isinstance(argnums, Sequence) else operator.index(argnums)
