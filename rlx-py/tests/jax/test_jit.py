"""`rlx.jax.jit` is called as `jax.jit` is."""

import gc
import pickle
import resource
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from agreement import assert_agree, draw

import rlx.jax
from rlx.jax._jit import CACHED_PROGRAMS

X = draw(0, 3, 4)
Pair = namedtuple("Pair", ["first", "second"])


def counting(fun, **settings):
    """The compiled function, and a list that grows each time that it is traced."""
    traces = []
    return rlx.jax.jit(lambda *args: [traces.append(1), fun(*args)][1], **settings), traces


def power(x, exponent=2, *, negate=False):
    return (-1 if negate else 1) * x ** exponent


@rlx.jax.jit(static_argnames="exponent")
def decorated(x, exponent):
    """Its own words."""
    return x ** exponent


@jax.tree_util.register_dataclass
@dataclass
class Layer:
    weight: jax.Array
    repeats: int = field(metadata={"static": True})

    @rlx.jax.jit
    def apply(self, x):
        return x * self.weight * self.repeats


def test_pytrees_and_keywords():
    def f(tree, *, scale, shift=None):
        return {"sum": tree["pair"].first + scale * tree["pair"].second, "rest": [None, (), 1, shift]}

    fast, tree = rlx.jax.jit(f), {"pair": Pair(X, X[0]), "unused": [X]}
    for named in [{"scale": X}, {"shift": X[0], "scale": 2}, {"scale": X[0], "shift": 2}]:
        assert_agree(fast(tree, **named), jax.jit(f)(tree, **named))


def test_no_arguments_and_no_results():
    assert_agree(rlx.jax.jit(lambda: jnp.arange(3))(), jnp.arange(3))
    assert rlx.jax.jit(lambda x: None)(X) is None


@pytest.mark.parametrize("static", [{"static_argnums": 1}, {"static_argnames": "exponent"},
                                    {"static_argnums": [1], "static_argnames": ["exponent"]}])
def test_a_static_argument_is_passed_by_position_or_by_name(static):
    fast = rlx.jax.jit(lambda x, exponent: jnp.stack([x] * exponent), **static)
    assert [fast(X, 2).shape[0], fast(X, 3).shape[0], fast(X, exponent=4).shape[0]] == [2, 3, 4]


def test_a_negative_position_counts_from_the_last_argument():
    fast = rlx.jax.jit(lambda *args: jnp.stack(args[:-1] * args[-1]), static_argnums=-1)
    assert [fast(X, 3).shape[0], fast(X, X, 3).shape[0]] == [3, 6]


def test_equal_static_values_of_different_types_are_kept_apart():
    fast = rlx.jax.jit(lambda k: jnp.asarray(k), static_argnums=0)
    assert [fast(k).dtype for k in [1, 1.0, True]] == [np.int32, np.float32, np.bool_]


def test_a_static_keyword():
    fast = rlx.jax.jit(power, static_argnames="negate")
    assert_agree([fast(X, negate=True), fast(X, negate=False), fast(X)], [-X ** 2, X ** 2, X ** 2])


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="static argument 'exponent': expected a hashable value, found list"):
        decorated(X, exponent=[2])
    with pytest.raises(ValueError, match="static_argnames"):
        rlx.jax.jit(power, static_argnames="exponnent")
    with pytest.raises(TypeError, match=r"str.*exponent"):
        rlx.jax.jit(power)(X, "two")
    with pytest.raises(TypeError, match="expected a function"):
        rlx.jax.jit(3)
    with pytest.raises(OverflowError):
        fast = rlx.jax.jit(power)
        fast(1), fast(2 ** 40)
    with pytest.raises(TypeError, match="donate_argnums"):
        rlx.jax.jit(power, donate_argnums=0)
    with pytest.raises(rlx.DeviceError, match="abacus"):
        rlx.jax.jit(power, device="abacus")


def test_decorators_and_methods():
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "Its own words.")
    assert_agree([Layer(X, 2).apply(X), Layer(X, 3).apply(X)], [2 * X * X, 3 * X * X])


@pytest.mark.parametrize("x64", [False, True])
def test_scalars_and_wide_types_are_promoted_as_in_jax(x64):
    def f(x):
        return x * jnp.ones(2, jnp.float16), x + jnp.ones(2, jnp.int8), x

    fast = rlx.jax.jit(f)
    with jax.enable_x64(x64):
        for x in [2.5, 2, True, np.float32(2.5), np.float64(2.5), np.array(2.5), np.array([2, 3]),
                  jnp.asarray(2.5), jnp.float32(2.5), jnp.ones(2, jnp.bfloat16), np.ones(2, jnp.bfloat16)]:
            assert_agree(fast(x), jax.jit(f)(x))


def test_a_weak_result_stays_weak_for_jax():
    assert rlx.jax.jit(lambda x: 2 * x)(jnp.asarray(1.0)).weak_type


def test_a_change_of_jaxs_settings_traces_again():
    fast, x = rlx.jax.jit(lambda x: x + x[0]), X.astype(np.float64)
    assert fast(x).dtype == np.float32
    with jax.enable_x64():
        assert fast(x).dtype == np.float64
    with jax.numpy_rank_promotion("raise"), pytest.raises(ValueError, match="rank_promotion"):
        fast(x)


def test_any_strides():
    fast = rlx.jax.jit(lambda x: x + 1)
    for x in [X, X[::-1], np.asfortranarray(X), np.broadcast_to(X[0], X.shape), X[:0]]:
        assert_agree(fast(x), x + 1)


@pytest.mark.parametrize("make", [jax.random.key, jax.random.PRNGKey])
def test_keys_go_in_and_out(make):
    def f(key):
        return jax.random.split(key, 3), jax.random.bits(key, (2,))

    fast, key = rlx.jax.jit(f), make(7)
    assert_agree(fast(key), jax.jit(f)(key))
    assert_agree(jax.jit(lambda: fast(key))(), jax.jit(f)(key))
    assert_agree(rlx.jax.jit(make)(7), key)


def test_results_are_of_the_callers_kind():
    fast = rlx.jax.jit(lambda x, y: x + y)
    assert type(fast(X, X)) is type(fast(X, 1.0)) is np.ndarray
    assert isinstance(fast(X, jnp.asarray(X)), jax.Array)


def test_results_never_change_afterwards():
    fast = rlx.jax.jit(lambda x: (x, x + 1))
    for kind in [np.array, jnp.array]:
        results = [fast(kind(X + k)) for k in range(20)]
        assert_agree(results, [(X + k, X + k + 1) for k in range(20)])


def test_jax_arrays_are_not_copied_either_way():
    """A copy would fault its pages in, and a result that was copied would leave its memory idle."""
    x, fast = jnp.ones(16 << 20).block_until_ready(), rlx.jax.jit(jnp.negative, threads=1)
    fast(x)
    gc.collect()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    y = fast(x).block_until_ready()
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 30
    rlx.release_memory()
    del y
    gc.collect()
    assert rlx.release_memory() == x.nbytes


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int32, np.float16, jnp.bfloat16, np.float32])
def test_jax_arrays_of_any_type_and_shape(dtype):
    fast = rlx.jax.jit(lambda x: (x, jnp.flip(x)))
    for x in [jnp.asarray(np.abs(3 * part), dtype) for part in (X, X[0, 0], X[:0])]:
        assert_agree(fast(x), (x, jnp.flip(x)))
    x.delete()
    with pytest.raises(RuntimeError, match="deleted"):
        fast(x)


def test_results_go_beside_the_first_committed_array(python):
    script = """
        import jax, numpy as np, rlx.jax
        from jax.sharding import Mesh, NamedSharding, PartitionSpec

        fast, x, (first, second) = rlx.jax.jit(lambda a, b: a + b), jax.numpy.arange(4.0), jax.devices()
        mesh = Mesh(jax.devices(), "i")
        places = [second, first, *(NamedSharding(mesh, PartitionSpec(*axes)) for axes in ["i", ""])]
        for other in [x, *(jax.device_put(x, place) for place in places)]:
            for y in [fast(x, other), fast(other, np.asarray(x))]:
                assert y.tolist() == [0, 2, 4, 6]
                print(y.device.id, int(y.committed))
    """
    found = python(script, JAX_NUM_CPU_DEVICES="2").splitlines()
    assert found == [line for line in ["0 0", "1 1", "0 1", "0 0", "0 0"] for _ in range(2)]


def test_each_kind_of_arguments_is_traced_once():
    fast, traces = counting(lambda x: jax.tree.map(jnp.sin, x))
    for _ in range(2):
        for x in [X, X + 1, X.T, X.astype(np.float16), [X], (X,), 1.0, 2.0]:
            assert_agree(fast(x), jax.tree.map(jnp.sin, x))
    assert len(traces) == 6
    fast.clear_cache()
    fast(X)
    assert len(traces) == 7


def test_the_cache_drops_what_was_used_longest_ago():
    fast, traces = counting(lambda k: k, static_argnums=0)
    for k in [*range(CACHED_PROGRAMS), 0, CACHED_PROGRAMS, 0, 2]:
        assert fast(k) == k
    assert len(traces) == CACHED_PROGRAMS + 1
    fast(1)
    assert len(traces) == CACHED_PROGRAMS + 2


def test_an_object_that_is_its_own_static_argument_is_collected():
    class Owner:
        def __init__(self):
            self.fast = rlx.jax.jit(lambda _, x: x + 1, static_argnums=0)

    owner = Owner()
    owner.fast(owner, X)
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None


def test_threads_call_at_once():
    fast = rlx.jax.jit(lambda x: x.cumsum())
    arrays = [np.arange(k % 5 + 1, dtype=np.int32) + k for k in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert_agree(list(pool.map(fast, arrays)), [x.cumsum(dtype=np.int32) for x in arrays])


def test_pickling():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    fast = rlx.jax.jit(power, static_argnames="negate", threads=1)
    fast(X)
    assert_agree(pickle.loads(pickle.dumps(fast))(X, negate=True), -X ** 2)
    assert pickle.loads(pickle.dumps(rlx.jax.grad(power, 0)))(3.0, 2) == 6


def test_explain_and_graph():
    shape = jax.ShapeDtypeStruct((5, 2), np.float32)
    assert "plan for cpu" in decorated.explain(shape, exponent=3)
    assert "plan for cuda" in rlx.jax.jit(power, device="cuda").explain(X)
    assert "f32[5,2]" in str(decorated.graph(shape, 3))


def test_another_device():
    fast = rlx.jax.jit(power, device="sim")
    assert_agree([fast(X), jax.jit(fast)(X)], [X ** 2, X ** 2])


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap, jax.jacrev, jax.jacfwd, rlx.jax.jit,
                                       lambda f: partial(jax.eval_shape, f)])
def test_under_a_transformation(transform):
    def program(jit):
        def f(x):
            closes_over_x = jit(lambda y: jnp.sin(x) * y)
            return closes_over_x(2.0) + jit(power, static_argnums=1)(x, 3)

        return jax.tree.map(lambda y: y if hasattr(y, "sum") else np.ones(y.shape, y.dtype), transform(f)(X))

    assert_agree(program(rlx.jax.jit), program(jax.jit))


def test_disable_jit_runs_the_python_function():
    fast = rlx.jax.jit(lambda x: "positive" if x > 0 else "negative")
    with jax.disable_jit():
        assert [fast(1.0), fast(-1.0)] == ["positive", "negative"]


def test_keys_of_the_same_shape_from_different_generators_are_kept_apart():
    split = rlx.jax.jit(jax.random.split)
    for key in (jax.random.key(1, impl="rbg"), jax.random.key(1, impl="unsafe_rbg")):
        assert_agree(split(key), jax.random.split(key))


@pytest.mark.parametrize("transform", [lambda f: f, jax.vmap], ids=["plain", "vmap"])
def test_an_array_that_is_closed_over_is_read_once(transform):
    weights, x = np.ones(3, np.float32), draw(0, 2, 3)
    scale = transform(rlx.jax.jit(lambda x: x * weights))
    assert_agree(scale(x), x)
    weights += 1
    assert_agree(scale(x), x)


@pytest.mark.parametrize("values", [np.int64([2**40 + 1, -3]), np.float64([1 + 1e-12, 1e300])])
def test_a_wide_array_stays_whole_where_x64_is_off(values):
    with jax.enable_x64(True):
        wide = jnp.asarray(values)
    for jit in [jax.jit, rlx.jax.jit]:
        np.testing.assert_array_equal(jit(lambda x: x)(wide), values, strict=True)
