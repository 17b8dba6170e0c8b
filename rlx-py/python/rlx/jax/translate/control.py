"""The rules for loops, branches, and calls that have derivative rules of their own."""

from collections.abc import Sequence
from typing import Any

from jax.extend.core import ClosedJaxpr

from rlx._native import Builder, Graph, Value

from .arrays import tensor_type
from .sources import SharedGradientError, UnsupportedError
from .walk import Site, rule

Platforms = Sequence[Sequence[str] | None]


@rule("scan")
def scan(site: Site, *operands: Value, jaxpr: ClosedJaxpr, length: int, reverse: bool, num_consts: int,
         num_carry: int, **_: Any) -> list[Value]:
    carries = slice(num_consts, num_consts + num_carry)
    body = site.graph(jaxpr, site.translation.activity.in_loop(jaxpr, site.varied, carries))
    inputs = operands[:carries.start], operands[carries], operands[carries.stop:]
    return site.b.scan(body, length, bool(reverse), inputs)


@rule("while")
def while_loop(site: Site, *operands: Value, cond_jaxpr: ClosedJaxpr, cond_nconsts: int,
               body_jaxpr: ClosedJaxpr, body_nconsts: int) -> list[Value]:
    of_body, carries = operands[cond_nconsts:], slice(body_nconsts, None)
    varied = site.translation.activity.in_loop(body_jaxpr, site.varied[cond_nconsts:], carries)
    inputs = operands[:cond_nconsts], of_body[:body_nconsts], of_body[carries]
    return site.b.while_loop(site.graph(cond_jaxpr), site.graph(body_jaxpr, varied), inputs)


@rule("cond")
def cond(site: Site, index: Value, *operands: Value, branches: Sequence[ClosedJaxpr],
         branches_platforms: Platforms | None = None) -> list[Value]:
    if branches_platforms is not None:
        return site.call(branches[_for_cpu(branches_platforms)], operands, site.varied[1:])
    return site.b.switch(index, [_branch(site, branch) for branch in branches], operands)


def _branch(site: Site, branch: ClosedJaxpr) -> Graph:
    """Libraries check their arguments in a branch with a callback, and often those are constants."""
    try:
        return site.graph(branch, site.varied[1:])
    except UnsupportedError as error:
        if branch.effects:
            raise
        b, gaps = Builder(), site.translation.gaps
        for aval in branch.in_avals:
            b.input("", *tensor_type(aval))
        results = b.gap(len(gaps), [tensor_type(aval) for aval in branch.out_avals])
        gaps.append(error)
        return b.finish([""] * len(results), results)


@rule("platform_index")
def platform_index(site: Site, *, platforms: Platforms) -> Value:
    return site.b.full(site.dtype, (), _for_cpu(platforms))


def _for_cpu(platforms: Platforms) -> int:
    """Every device takes the branch that JAX would take on a CPU. The default one comes last."""
    for position, names in enumerate(platforms):
        if names is None or "cpu" in names:
            return position
    raise UnsupportedError("a `platform_dependent` that has no branch for the CPU")


@rule("custom_jvp_call", "custom_vjp_call", own_derivative=False)
def custom_derivative(site: Site, *operands: Value, call_jaxpr: ClosedJaxpr, **_: Any) -> list[Value]:
    return site.call(call_jaxpr, operands)


@rule("stop_gradient")
def stop_gradient(site: Site, x: Value) -> Value:
    return site.b.apply("stop_gradient", [x]) if site.varied[0] else x


@rule("pvary")
def share_across_devices(site: Site, *operands: Value, **_: Any) -> Sequence[Value]:
    if any(site.varied):
        raise SharedGradientError
    return operands


@rule("copy", "device_put", "name", "stage", "sharding_constraint", "layout_constraint", "reshard",
      "optimization_barrier", "random_wrap", "random_unwrap", "random_clone")
def identity(site: Site, *operands: Value, **_: Any) -> Sequence[Value]:
    return operands
