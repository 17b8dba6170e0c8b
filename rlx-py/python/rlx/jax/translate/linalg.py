"""The rules for linear algebra. Their derivatives are JAX's, which solve again and do not retrace steps."""

from typing import Any

from rlx._native import Value

from .walk import Site, rule


@rule("cholesky", own_derivative=False)
def cholesky(site: Site, a: Value) -> Value:
    return site.b.apply("cholesky", [a])


@rule("lu", own_derivative=False)
def lu(site: Site, a: Value) -> list[Value]:
    return site.b.lu(a)


@rule("geqrf", own_derivative=False)
def householder_qr(site: Site, a: Value) -> list[Value]:
    return site.b.householder_qr(a)


@rule("householder_product", own_derivative=False)
def householder_product(site: Site, vectors: Value, weights: Value) -> Value:
    return site.b.apply("householder_product", [vectors, weights])


@rule("triangular_solve", own_derivative=False)
def triangular_solve(site: Site, a: Value, sides: Value, *, left_side: bool, lower: bool, transpose_a: bool,
                     unit_diagonal: bool, **_: Any) -> Value:
    return site.b.triangular_solve((a, sides), on_the_right=not left_side, lower=bool(lower),
                                   transposed=bool(transpose_a), unit_diagonal=bool(unit_diagonal))


@rule("custom_linear_solve", own_derivative=False)
def custom_linear_solve(site: Site, *operands: Value, const_lengths: Any, jaxprs: Any) -> list[Value]:
    first = const_lengths.matvec + const_lengths.vecmat
    constants = operands[first:first + const_lengths.solve]
    return site.call(jaxprs.solve, constants + operands[sum(const_lengths):])
