"""`lax.scan`, with RLX running the loop."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun
from jax.extend.core.primitives import scan_p
from jax.tree_util import PyTreeDef

from rlx.jax._functions import Aval, Traced
from rlx.jax._primitive import EAGER_FUNCTIONS, call_p, refuse_effects
from rlx.jax._private import disable_jit, weakref_lru_cache

Carry = TypeVar("Carry")


def scan(f: Callable[[Carry, Any], tuple[Carry, Any]], init: Carry, xs: Any = None,
         length: int | None = None, reverse: bool = False, unroll: int | bool = 1) -> tuple[Carry, Any]:
    """As `jax.lax.scan`, inside any JAX program. RLX compiles the loop, and its gradient.

    RLX chooses its own unrolling. `unroll` matters only where JAX's platform is not the CPU, and the
    loop is left to XLA.
    """
    if disable_jit.value:
        return jax.lax.scan(f, init, xs, length, reverse, unroll)
    leaves, tree = jax.tree.flatten((init, xs))
    # The type keeps 1 and True apart.
    settings = None if length is None else int(length), bool(reverse), unroll, type(unroll)
    rewritten, results = _rewritten(f, tree, tuple(map(jax.typeof, leaves)), settings)
    # An input that passes straight through may not be a JAX array yet.
    outputs = [y if isinstance(y, jax.Array) else jax.numpy.asarray(y) for y in rewritten(*leaves)]
    return results.unflatten(outputs)


@weakref_lru_cache
def _rewritten(f: Callable[..., Any], tree: PyTreeDef, avals: tuple[Aval, ...],
               settings: tuple[Any, ...]) -> tuple[Callable[..., Any], PyTreeDef]:
    """The scan as a function of leaves, and its result's structure. It lasts as JAX's trace of `f` does."""
    # JAX checks the arguments, settles weak types, and makes operands of all that `f` closes over.
    closed, results = jax.make_jaxpr(lambda init, xs: jax.lax.scan(f, init, xs, *settings[:3]),
                                     return_shape=True)(*tree.unflatten(avals))
    eqns = [_as_call(eqn) if eqn.primitive is scan_p else eqn for eqn in closed.eqns]
    rewritten = ClosedJaxpr(closed.jaxpr.replace(eqns=eqns), closed.consts)
    return jaxpr_as_fun(rewritten), jax.tree.structure(results)


def _as_call(eqn: JaxprEqn) -> JaxprEqn:
    function = _loop(tuple(operand.aval for operand in eqn.invars), **eqn.params)
    return eqn.replace(primitive=call_p, params={"function": function, "options": ""})


@lru_cache(EAGER_FUNCTIONS)
def _loop(avals: tuple[Aval, ...], **params: Any) -> Traced:
    """JAX traces a body once, so a second scan of it finds the same function, already compiled."""

    def scan(*operands: jax.Array) -> Any:
        return scan_p.bind(*operands, **params)

    return refuse_effects(Traced(jax.make_jaxpr(scan)(*avals)))
