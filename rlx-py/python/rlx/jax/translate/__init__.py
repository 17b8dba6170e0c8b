"""Translates a jaxpr into a graph. `docs/jax-primitives.md` lists what it takes.

A graph has an input `x0`, `x1`, ... for each of the jaxpr's, and outputs `y0`, `y1`, ... likewise.
"""

from collections.abc import Callable, Sequence

from jax.extend.core import ClosedJaxpr
from jax.interpreters.partial_eval import dce_jaxpr

from rlx._native import Graph

from . import control, elementwise, gamma, indexing, layout, linalg, random, reductions  # noqa: F401
from .arrays import is_float
from .contents import has_custom_derivative, maps_example_by_example
from .sources import SharedGradientError, UnsupportedError
from .walk import Translation

__all__ = ["SharedGradientError", "UnsupportedError", "has_custom_derivative", "maps_example_by_example",
           "to_graph", "value_and_grad_graph", "vjp_graph"]


def to_graph(closed: ClosedJaxpr) -> Graph:
    """The jaxpr's values. The graph lacks its custom derivative rules, so do not differentiate it."""
    return _translated(closed, (), lambda graph, _: graph)


def value_and_grad_graph(closed: ClosedJaxpr, wrt: Sequence[int]) -> Graph:
    """The jaxpr's outputs, and then the gradient of the first for the inputs at these positions."""
    return _translated(closed, wrt, Graph.value_and_grad)


def vjp_graph(closed: ClosedJaxpr, wrt: Sequence[int], seeded: Sequence[int] | None = None,
              primal: bool = True) -> Graph:
    """Takes the inputs, and then a cotangent for each `seeded` output: by default, each float one.

    It gives the outputs, if `primal`, and then the gradient for each input in `wrt`.
    """
    floats = [position for position, aval in enumerate(closed.out_avals) if is_float(aval)]
    seeds = floats if seeded is None else seeded
    return _translated(closed, wrt, lambda graph, names: graph.vjp(names, seeds, primal))


def _translated(closed: ClosedJaxpr, wrt: Sequence[int],
                derive: Callable[[Graph, list[str]], Graph]) -> Graph:
    """`derive` gets a graph with the derivative rules that lie on the way from `wrt`, and their names."""
    # What JAX would never run need not be supported.
    jaxpr, _ = dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals), instantiate=True)
    chosen, translation = set(wrt), Translation()
    varied = tuple(position in chosen for position in range(len(jaxpr.invars)))
    marked = translation.graph(ClosedJaxpr(jaxpr, closed.consts), varied, "", named=True)
    graph = derive(marked, [f"x{position}" for position in wrt])
    if translation.gaps:
        graph, gap = graph.close_gaps()
        if gap is not None:
            raise translation.gaps[gap]
    return graph
