"""`lax.scan`, with RLX running the loop."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun
from jax.extend.core.primitives import scan_p

from rlx.jax._functions import Aval, Traced
from rlx.jax._primitive import EAGER_FUNCTIONS, call_p, refuse_effects
from rlx.jax._private import disable_jit

Carry = TypeVar("Carry")


def scan(f: Callable[[Carry, Any], tuple[Carry, Any]], init: Carry, xs: Any = None,
         length: int | None = None, reverse: bool = False, unroll: int | bool = 1) -> tuple[Carry, Any]:
    """As `jax.lax.scan`, inside any JAX program. RLX compiles the loop, and its gradient.

    RLX chooses its own unrolling. `unroll` matters only where JAX's platform is not the CPU, and the
    loop is left to XLA.
    """
    if disable_jit.value:
        return jax.lax.scan(f, init, xs, length, reverse, unroll)
    # JAX checks the arguments, settles weak types, and makes operands of all that `f` closes over.
    closed, results = jax.make_jaxpr(lambda init, xs: jax.lax.scan(f, init, xs, length, reverse, unroll),
                                     return_shape=True)(init, xs)
    eqns = [_as_call(eqn) if eqn.primitive is scan_p else eqn for eqn in closed.eqns]
    rewritten = jaxpr_as_fun(ClosedJaxpr(closed.jaxpr.replace(eqns=eqns), closed.consts))
    # An input that passes straight through may not be a JAX array yet.
    outputs = [y if isinstance(y, jax.Array) else jax.numpy.asarray(y)
               for y in rewritten(*jax.tree.leaves((init, xs)))]
    return jax.tree.unflatten(jax.tree.structure(results), outputs)


def _as_call(eqn: JaxprEqn) -> JaxprEqn:
    function = _loop(tuple(operand.aval for operand in eqn.invars), **eqn.params)
    return eqn.replace(primitive=call_p, params={"function": function, "options": ""})


@lru_cache(EAGER_FUNCTIONS)
def _loop(avals: tuple[Aval, ...], **params: Any) -> Traced:
    """JAX traces a body once, so a second scan of it finds the same function, already compiled."""

    def scan(*operands: jax.Array) -> Any:
        return scan_p.bind(*operands, **params)

    return refuse_effects(Traced(jax.make_jaxpr(scan)(*avals)))
