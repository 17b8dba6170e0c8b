"""`jax.jit`, with RLX as the compiler."""

import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from types import MethodType
from typing import Any, Self, overload

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr
from jax.tree_util import PyTreeDef

from rlx import _native
from rlx.jax._arrays import adapt
from rlx.jax._functions import Function, Traced
from rlx.jax._primitive import call, refuse_effects
from rlx.jax._private import convert_constvars_jaxpr, disable_jit
from rlx.jax._xla import encode_options

# How many kinds of arguments a function keeps a program for.
CACHED_PROGRAMS = 64

Argnums = int | Iterable[int] | None
Argnames = str | Iterable[str] | None


@dataclass(frozen=True)
class Arguments:
    """Those of one call. In `dynamic`, `None` stands for each static one."""

    dynamic: tuple[Any, ...]
    named: dict[str, Any]
    static: dict[int, Any]
    static_named: dict[str, Any]

    def leaves(self) -> list[Any]:
        return jax.tree.leaves((self.dynamic, self.named))


class Jitted(_native.Dispatcher):
    """A function that RLX compiles for each kind of arguments that it is called with."""

    def __new__(cls, fun: Callable[..., Any], static_argnums: Argnums, static_argnames: Argnames,
                options: dict[str, Any], *_: Any) -> Self:
        if not callable(fun):
            raise TypeError(f"expected a function, found {type(fun).__name__}")
        _native.check_options(**options)
        positions, names = _find_static(fun, static_argnums, static_argnames)
        self = super().__new__(cls, positions, set(names))
        functools.update_wrapper(self, fun, updated=())
        self._fun, self._positions, self._names, self._options = fun, positions, names, options
        return self

    _fun: Callable[..., Any]
    _positions: tuple[int, ...]
    _names: tuple[str, ...]
    _options: dict[str, Any]

    def graph(self, /, *args: Any, **kwargs: Any) -> _native.Graph:
        """The graph for such arguments. `str` gives its `.rlx` text. A `jax.ShapeDtypeStruct` will do."""
        arguments = self._separate(args, kwargs)
        closed, tree = self._trace(arguments)
        return self._derive(Traced(closed), tree, arguments)[0].graph()

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """The plan that such arguments would run, as `rlx explain` prints it."""
        return _native.explain_graph(self.graph(*args, **kwargs), **self._options)

    def clear_cache(self) -> None:
        """Frees the programs. The next call traces and compiles again."""
        self._routes.clear()
        vars(self).pop("_compiler", None)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        # A decorator has taken the name by which pickle would look for the function.
        name, found = getattr(self, "__qualname__", ""), sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (type(self), self._recipe())

    def __repr__(self) -> str:
        return f"<rlx.jax.{type(self).__name__} of {self._fun!r}>"

    @functools.cached_property
    def _compiler(self) -> _native.Compiler:
        return _native.Compiler(**self._options)

    def _recipe(self) -> tuple[Any, ...]:
        return self._fun, self._positions, self._names, self._options

    def _derive(self, traced: Traced, tree: PyTreeDef, arguments: Arguments) -> tuple[Function, PyTreeDef]:
        """What a call computes and the structure of its result, given those of the user's function."""
        return traced, tree

    def _undecorated(self) -> Callable[..., Any]:
        """What runs under `jax.disable_jit`."""
        return self._fun

    def _new_route(self, key: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _native.Route:
        if disable_jit.value:
            return _native.Route(lambda *_: None, lambda _: self._undecorated()(*args, **kwargs))
        arguments = self._separate(args, kwargs)
        closed, tree = self._trace(arguments)
        if _has_tracer(closed.consts):
            # It would not be valid for a later call.
            return self._stage(closed, tree, arguments)
        is_transformed = closed.effects or _has_tracer(arguments.leaves())
        route = (self._stage if is_transformed else self._compile)(closed, tree, arguments)
        self._routes[key] = route
        # A copy, since other threads may be calling.
        by_age = sorted(self._routes.copy().items(), key=lambda item: item[1].last_used)
        for oldest, _ in by_age[:-CACHED_PROGRAMS]:
            self._routes.pop(oldest, None)
        return route

    def _compile(self, closed: ClosedJaxpr, tree: PyTreeDef, arguments: Arguments) -> _native.Route:
        function, tree = self._derive(Traced(closed), tree, arguments)
        program = self._compiler.compile(function.graph())
        run = adapt(program, arguments.leaves(), function.in_avals, function.out_avals)
        return _native.Route(run, tree.unflatten)

    def _stage(self, closed: ClosedJaxpr, tree: PyTreeDef, arguments: Arguments) -> _native.Route:
        """Makes the call a part of the program that JAX is transforming."""
        traced = refuse_effects(Traced(ClosedJaxpr(convert_constvars_jaxpr(closed.jaxpr), ())))
        (function, tree), options = self._derive(traced, tree, arguments), encode_options(self._options)
        # A later change to a NumPy array must not reach a function that is traced already.
        consts = [x.copy() if isinstance(x, np.ndarray) else x for x in closed.consts]
        return _native.Route(lambda *x: call(function, options, [*consts, *x]), tree.unflatten)

    def _separate(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        positions = {position + len(args) if position < 0 else position for position in self._positions}
        static = {position: x for position, x in enumerate(args) if position in positions}
        return Arguments(dynamic=tuple(None if i in static else x for i, x in enumerate(args)),
                         named={name: x for name, x in kwargs.items() if name not in self._names},
                         static=static,
                         static_named={name: x for name, x in kwargs.items() if name in self._names})

    def _trace(self, arguments: Arguments) -> tuple[ClosedJaxpr, PyTreeDef]:
        # JAX sees a new function and no static value, so its caches keep nothing that this one drops.
        @functools.wraps(self._fun, updated=())
        def with_static(*args: Any, **kwargs: Any) -> Any:
            given = [arguments.static.get(position, x) for position, x in enumerate(args)]
            return self._fun(*given, **kwargs | arguments.static_named)

        named = arguments.named | dict.fromkeys(arguments.static_named)
        closed, results = jax.make_jaxpr(with_static, return_shape=True)(*arguments.dynamic, **named)
        return closed, jax.tree.structure(results)


def _has_tracer(values: Iterable[Any]) -> bool:
    return any(isinstance(value, jax.core.Tracer) for value in values)


def _find_static(fun: Callable[..., Any], argnums: Argnums,
                 argnames: Argnames) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """As in JAX, if only one of the two is given then the function's signature supplies the other."""
    positions = (argnums,) if isinstance(argnums, int) else tuple(argnums or ())
    names = (argnames,) if isinstance(argnames, str) else tuple(argnames or ())
    # JAX checks them against the signature.
    jax.jit(fun, static_argnums=positions, static_argnames=names)
    try:
        parameters = list(inspect.signature(fun).parameters.values())
    except (TypeError, ValueError):
        return positions, names
    either = {i: x.name for i, x in enumerate(parameters) if x.kind is x.POSITIONAL_OR_KEYWORD}
    if argnums is None:
        positions = tuple(position for position, name in either.items() if name in names)
    elif argnames is None:
        names = tuple(name for position, name in either.items() if position in positions)
    return positions, names


@overload
def jit(fun: Callable[..., Any], /, *, static_argnums: Argnums = None, static_argnames: Argnames = None,
        **options: Any) -> Jitted: ...
@overload
def jit(*, static_argnums: Argnums = None, static_argnames: Argnames = None,
        **options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(fun: Callable[..., Any] | None = None, /, *, static_argnums: Argnums = None,
        static_argnames: Argnames = None, **options: Any) -> Any:
    """As `jax.jit`, but RLX compiles `fun`. `options`, such as `device`, are those of `rlx.load`.

    Results are NumPy arrays, or JAX arrays if any argument is one.
    """
    if fun is None:
        return lambda fun: Jitted(fun, static_argnums, static_argnames, options)
    return Jitted(fun, static_argnums, static_argnames, options)
