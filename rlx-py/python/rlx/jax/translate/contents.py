"""Finds the equations, at any depth, that mean more to JAX's transformations than a graph can say."""

from collections.abc import Iterator

from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxprs_in_params

from .activity import callee
from .walk import RULES


def maps_example_by_example(closed: ClosedJaxpr) -> bool:
    """Whether `jax.vmap` is sure to give for each example what the jaxpr gives for it alone."""
    return not any(map(_has_own_batching, _equations(closed.jaxpr, set())))


def has_custom_derivative(closed: ClosedJaxpr) -> bool:
    names = (eqn.primitive.name for eqn in _equations(closed.jaxpr, set()))
    return not {"custom_jvp_call", "custom_vjp_call"}.isdisjoint(names)


def _has_own_batching(eqn: JaxprEqn) -> bool:
    name = eqn.primitive.name
    if name.startswith("random_"):
        # With these generators, JAX draws a whole batch from its first key.
        return any("rbg" in str(atom.aval.dtype) for atom in (*eqn.invars, *eqn.outvars))
    return name in ("custom_vmap_call", "rng_bit_generator") or (name not in RULES and not callee(eqn))


def _equations(jaxpr: Jaxpr, seen: set[Jaxpr]) -> Iterator[JaxprEqn]:
    if jaxpr in seen:
        return
    seen.add(jaxpr)
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in [called.jaxpr] if (called := callee(eqn)) else jaxprs_in_params(eqn.params):
            yield from _equations(inner, seen)
