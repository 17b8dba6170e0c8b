"""What XLA is given, and how the handler behaves inside it."""

import gc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from agreement import assert_agree, draw

import rlx.jax
from rlx import _native

XS = draw(0, 50, 4)


def smooth(decay, xs, scan=rlx.jax.scan):
    return scan(lambda h, x: (jnp.tanh(decay * h + x),) * 2, jnp.zeros(4), xs)[1]


def energy(decay, xs):
    return (smooth(decay, xs) ** 2).sum()


def test_a_gradient_goes_forward_once_and_has_no_loop_of_xlas():
    text = jax.jit(jax.value_and_grad(energy)).lower(0.5, XS).as_text()
    forward, backward = (line for line in text.splitlines() if "@rlx_call" in line)
    assert "stablehlo.while" not in text
    assert forward.count("= scan(") == 1 and "scan_backward" not in forward
    assert "scan_backward" in backward and "= scan(" not in backward


def test_an_unused_output_is_not_written():
    text = jax.jit(lambda xs: rlx.jax.scan(lambda h, x: (h + x, h), xs[0], xs)[0]).lower(XS).as_text()
    (call,) = (line for line in text.splitlines() if "@rlx_call" in line)
    assert call.endswith("-> tensor<4xf32>")


def test_other_platforms_keep_the_loop():
    traced = jax.jit(jax.value_and_grad(energy)).trace(0.5, XS)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.while" in text and "@rlx_call" not in text


def test_a_program_lives_as_long_as_its_executables():
    jax.clear_caches()
    gc.collect()
    before = _native.xla_programs()
    compiled = [jax.jit(lambda xs, k=k: k + smooth(0.25, xs)).lower(XS).compile() for k in range(2)]
    jax.clear_caches()
    gc.collect()
    assert _native.xla_programs() == before + 1
    assert_agree(compiled[0](XS), smooth(0.25, XS, jax.lax.scan))
    del compiled
    gc.collect()
    assert _native.xla_programs() == before


def test_threads_share_an_executable():
    ours, theirs = jax.jit(smooth), jax.jit(partial(smooth, scan=jax.lax.scan))
    decays = np.linspace(0, 1, 64, dtype=np.float32)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda decay: ours(decay, XS), decays))
    assert_agree(found, [theirs(decay, XS) for decay in decays])


@pytest.mark.parametrize(("graph", "message"), [
    ("not a graph", "rlx: .*line 1"),
    (str(rlx.jax.jit(jnp.sin).graph(XS[:7])), r"rlx: expected a buffer of f32\[7,4\], found \[50, 4\]"),
    (str(rlx.jax.jit(jnp.add).graph(XS, XS)), "rlx: expected 2 buffers, found 1"),
], ids=["text", "shape", "count"])
def test_the_handler_reports_errors(graph, message):
    call = jax.ffi.ffi_call("rlx_call", jax.ShapeDtypeStruct(XS.shape, XS.dtype))
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message):
        jax.block_until_ready(call(XS, graph=graph))


def test_subnormals_survive_on_every_thread_and_xla_keeps_its_own_mode(python):
    # RLX's helper threads first start inside the handler.
    python("""
import jax, numpy as np, rlx.jax
tiny = np.full((2000, 2048), 1e-40, np.float32)
def halve(xs):
    ys = rlx.jax.scan(lambda h, x: (0.5 * h + x, h), xs[0], xs)[1]
    return ys, ys[0] * 0.5
for _ in range(5):
    ys, after = map(np.asarray, jax.jit(halve)(tiny))
    assert (ys >= tiny).all() and (after == 0).all()
    assert (rlx.jax.jit(halve)(tiny)[0] >= tiny).all()
""")


def test_an_executable_from_the_persistent_cache_runs_its_own_loop(python, tmp_path):
    source = """
import jax, numpy as np, rlx.jax
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
def total(factor):
    loop = jax.jit(lambda xs: rlx.jax.scan(lambda c, x: (factor * c + x, None), 0, xs)[0])
    return int(loop(np.ones(3, np.int32)))
print([total(factor) for factor in {}], sum(hits))
"""
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    assert python(source.format([2, 3]), **cache) == "[7, 13] 0\n"
    assert python(source.format([4, 3, 2]), **cache) == "[21, 13, 7] 2\n"


def test_several_cpu_devices(python):
    python("""
import jax, numpy as np, rlx.jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
mesh, xs = jax.make_mesh((2,), ("i",), (AxisType.Auto,)), np.arange(12, dtype=np.float32).reshape(3, 4)
def sums(xs):
    return rlx.jax.scan(lambda c, x: (c + x,) * 2, 0 * xs[0], xs)[1]
spread = jax.device_put(xs, NamedSharding(mesh, P(None, "i")))
in_parts = jax.shard_map(sums, mesh=mesh, in_specs=P(None, "i"), out_specs=P(None, "i"))
for function in [sums, jax.jit(sums), jax.jit(in_parts), rlx.jax.jit(sums)]:
    assert (np.asarray(function(spread)) == xs.cumsum(0)).all()
assert (np.asarray(jax.jit(jax.grad(lambda xs: in_parts(xs).sum()))(spread)).T == [3, 2, 1]).all()
second = jax.devices()[1]
for function in [sums, rlx.jax.jit(sums)]:
    assert function(jax.device_put(xs, second)).devices() == {second}
""", JAX_NUM_CPU_DEVICES="2")


def test_the_gradient_of_what_devices_share_is_summed_across_them(python):
    python("""
import jax, jax.numpy as jnp, numpy as np, rlx.jax
from jax.sharding import AxisType, PartitionSpec as P
mesh, xs = jax.make_mesh((2,), ("i",), (AxisType.Auto,)), np.arange(12, dtype=np.float32).reshape(3, 4) / 9
def slope(grad, scan, combine, share=lambda w: w):
    def loss(w, xs):
        return scan(lambda c, x: (combine(c, w) + x, None), xs[0], xs)[0].sum()
    def each(w, xs):
        return grad(loss)(share(w), xs) * jnp.ones(1)
    return jax.jit(jax.shard_map(each, mesh=mesh, in_specs=(P(), P(None, "i")), out_specs=P("i")))
for combine in [jnp.multiply, jnp.logaddexp]:
    expected = slope(jax.grad, jax.lax.scan, combine)(0.5, xs)
    for grad, scan in [(jax.grad, rlx.jax.scan), (rlx.jax.grad, jax.lax.scan)]:
        np.testing.assert_allclose(slope(grad, scan, combine)(0.5, xs), expected, rtol=1e-5)
apart = slope(jax.grad, rlx.jax.scan, jnp.multiply, lambda w: jax.lax.pcast(w, "i", to="varying"))
assert "stablehlo.while" not in apart.lower(0.5, xs).as_text()
""", JAX_NUM_CPU_DEVICES="2")
