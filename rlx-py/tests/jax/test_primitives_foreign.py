"""Other libraries' primitives, refusals, and the names that point at the user's source."""

import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir
from primitives import check, check_gradient, normal

import rlx.jax
from rlx._native import Builder, Graph
from rlx.jax.translate import UnsupportedError, to_graph, value_and_grad_graph, vjp_graph


def primitive(name, implementation=None):
    made = Primitive(name)
    made.def_abstract_eval(lambda x, **_: x)
    if implementation:
        made.def_impl(implementation)
    return made


def test_a_primitive_is_translated_through_its_lowering_and_keeps_its_own_derivative():
    scaled = primitive("scaled")
    mlir.register_lowering(scaled, mlir.lower_fun(lambda x, *, by: x * by, multiple_results=False))
    ad.defjvp(scaled, lambda tangent, x, *, by: tangent * x)
    check(lambda x: scaled.bind(x, by=2) + scaled.bind(x, by=3), normal(3))
    check_gradient(lambda x: scaled.bind(x, by=2), normal(3))


def test_a_primitive_is_translated_through_its_eager_implementation():
    np.testing.assert_array_equal(rlx.jax.jit(primitive("doubled", lambda x: x + x).bind)(np.ones(2)), [2, 2])


OPAQUE, IN_NUMPY = primitive("opaque"), primitive("in_numpy", lambda x: np.sin(np.asarray(x)))
CIRCULAR = primitive("circular", lambda x: CIRCULAR.bind(x))
RESHAPING = primitive("reshaping", lambda x: x[0])

REFUSED = [
    (lambda x: OPAQUE.bind(x), "the primitive `opaque`"),
    (lambda x: IN_NUMPY.bind(x), "JAX cannot trace, which the primitive `in_numpy` needs"),
    (lambda x: CIRCULAR.bind(x), "the primitive `circular`"),
    (lambda x: RESHAPING.bind(x), "which the primitive `reshaping` needs"),
    (lambda x: jnp.linalg.eigh(x), "the primitive `eigh`"),
    (lambda x: jnp.fft.fft(x), "the type complex64"),
    (lambda x: x.astype(jnp.float8_e4m3fn), "the type float8_e4m3fn"),
    (lambda x: x.at[0].apply(jnp.sin), "a scatter that applies a function"),
    (lambda x: jax.debug.print("{}", x), "the callback `debug_print`"),
    (lambda x: jax.pure_callback(np.sin, x, x), "the callback `pure_callback`"),
    (lambda x: jax.new_ref(x)[...], "side effect"),
]


@pytest.mark.parametrize(("function", "words"), REFUSED)
def test_a_refusal_names_its_cause_and_the_users_line(function, words):
    with pytest.raises(UnsupportedError, match=re.escape(words)) as caught:
        rlx.jax.jit(lambda x: lax.scan(lambda c, _: (c, function(c)), x, length=2))(normal(2, 2))
    assert f"at {__file__}:{function.__code__.co_firstlineno}\n    (lambda x: " in str(caught.value)


def test_what_is_never_used_is_not_refused():
    check(lambda x: (jnp.fft.fft(x), x + 1)[1], normal(4))


def test_nodes_are_named_for_the_users_lines():
    def function(x):
        y = jnp.where(x > 0, x, 1)
        return jnp.where(x < 0, y, 2)

    first = inspect.getsourcelines(function)[1]
    selects = [line for line in str(to_graph(jax.make_jaxpr(function)(1.0))).splitlines() if "select" in line]
    assert [re.search(r"foreign\.py:(\d+)", line)[1] for line in selects] == [str(first + 1), str(first + 2)]


def test_derivatives_are_plain_graphs_that_survive_as_text():
    closed = jax.make_jaxpr(lambda w, xs: lax.scan(lambda h, x: (jax.nn.relu(w * h + x), h), w, xs))(
        1.0, normal(5)
    )
    for graph in value_and_grad_graph(closed, [0]), vjp_graph(closed, [0, 1], seeded=[1], primal=False):
        assert "scan_backward" in str(graph)
        assert str(Graph.parse(str(graph))) == str(graph)
    assert [name for name, _, _ in graph.inputs + graph.outputs] == [
        "x0",
        "x1",
        "cotangent_y1",
        "grad_x0",
        "grad_x1",
    ]


def test_the_builder_refuses_bad_arguments():
    b, other = Builder(), Builder()
    x = b.input("x", "f32", [2, 3])
    for build, words in [
        (lambda: other.apply("exp", [x]), "another builder"),
        (lambda: b.apply("cholesky", [x]), "square"),
        (lambda: b.convert(x, "c64"), "c64"),
        (lambda: b.gather([x, x], [[9]] * 5, [1], None), "do not fit"),
    ]:
        with pytest.raises(rlx.ModelError, match=words):
            build()
