"""Arrays in and out: types, strides, ownership and the pool."""

import gc
import pickle
import resource
import sys
import tracemalloc
import weakref

import ml_dtypes
import models
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx.helper import make_node

import rlx

DTYPES = [np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name in models.SHORT_NAMES]


def unaligned(x):
    copy = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


LAYOUTS = {
    "plain": np.copy,
    "column_major": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1],
    "stepped": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "unaligned": unaligned,
    "read_only": read_only,
    "swapped": lambda x: x if x.dtype.kind == "V" else x.astype(x.dtype.newbyteorder()),
}


class Capsule:
    """An array that offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldCapsule(Capsule):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_type_goes_in_and_out_in_every_layout(dtype):
    model = rlx.load(models.identity(dtype, [5, 7]))
    x = np.random.default_rng(0).integers(0, 2 if dtype.kind == "b" else 100, (5, 7)).astype(dtype)
    for name, layout in LAYOUTS.items():
        y = model(layout(x))["x"]
        assert y.dtype == dtype and y.tolist() == layout(x).tolist(), name


@pytest.mark.parametrize("wrap", [Capsule, OldCapsule])
@pytest.mark.parametrize("layout", ["plain", "column_major", "reversed", "stepped", "unaligned"])
def test_dlpack_is_taken_in_every_layout(wrap, layout):
    x = LAYOUTS[layout](np.arange(35, dtype=np.float32).reshape(5, 7))
    references = sys.getrefcount(x)
    assert_array_equal(rlx.load(models.double([5, 7]))(wrap(x))["y"], 2 * x)
    gc.collect()
    assert sys.getrefcount(x) == references


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,) * 40])
def test_scalars_and_empty_arrays(shape):
    model, x = rlx.load(models.double(shape)), np.ones(shape, np.float32)
    for y in (model(x)["y"], model(Capsule(x))["y"], np.from_dlpack(model.on_device(x)["y"])):
        assert_array_equal(y, 2 * x, strict=True)


def test_a_bool_is_true_if_any_bit_is_set():
    model = rlx.load(models.text("input x: bool[3]", "y = not(x)", "output y"))
    assert model(np.array([0, 2, 255], np.uint8).view(bool))["y"].view(np.uint8).tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("dtype", "given"),
    [
        ("float32", 0.1),
        ("float32", 3),
        ("float32", np.float64(2.5)),
        ("float32", [[1, 2.5]]),
        ("float16", np.array([np.inf, np.nan])),
        ("int32", np.array([2.0, -3.0])),
        ("int32", (True, 7)),
        ("uint64", 2**64 - 1),
        ("bool", [0, 1]),
        ("float64", ml_dtypes.bfloat16(1.5)),
    ],
)
def test_numbers_are_converted_if_that_keeps_their_meaning(dtype, given):
    expected = np.asarray(given).astype(dtype)
    assert_array_equal(rlx.load(models.identity(dtype, expected.shape))(given)["x"], expected, strict=True)


@pytest.mark.parametrize(
    ("dtype", "given", "message"),
    [
        ("float32", [0, 1e300], r"f32 can hold, found 1e300 at \[1\]"),
        ("int32", [0, 2**31], r"i32 can hold, found 2147483648 at \[1\]"),
        ("int32", [0.5, 0], "i32 can hold"),
        ("int64", [0.5, 0], "i64 can hold"),
        ("uint64", [2**63, -1], "u64 can hold"),
        ("float32", [1j, 0], "complex128"),
        ("float32", ["a", "b"], "U1"),
        ("float32", None, "object"),
        ("float32", [[1], [2, 3]], "inhomogeneous"),
        ("float32", np.zeros(2, np.longdouble), "float128"),
        ("float32", np.zeros(2, ml_dtypes.float8_e5m2), "float8_e5m2"),
        ("float32", np.zeros(2, "datetime64[s]"), "datetime64"),
        ("float32", np.datetime64("2020-01-01"), "datetime64"),
        ("float32", np.ma.array([1, 2], mask=[0, 1]), "mask"),
        ("float32", Capsule(np.zeros(2, np.complex64)), "element type 5"),
        ("float32", np.broadcast_to(np.float32(0), 2**50), "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_values_are_refused(dtype, given, message):
    with pytest.raises(rlx.InputError, match=f'input "x": .*{message}'):
        rlx.load(models.identity(dtype, [2]))(x=given)


@pytest.mark.parametrize(
    ("dtype", "given"), [("uint64", [2**63 + 1, 1]), ("uint64", (2**64 - 1, 0)), ("int64", [2**53 + 1, 1.0])]
)
def test_a_list_of_large_integers_is_not_rounded(dtype, given):
    assert rlx.load(models.identity(dtype, [2]))(given)["x"].tolist() == list(given)


def test_large_arrays_are_not_copied():
    """A copy or a fresh output would fault its pages in."""
    x = np.ones(16 << 20, np.float32)
    model = rlx.load(models.double(x.shape), threads=1)
    rlx.release_memory()
    model(x)
    assert rlx.release_memory() == x.nbytes
    model(x)
    tracemalloc.start()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    y = model(x)["y"]
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert faults < 30 and peak < 1 << 16 and y.ctypes.data % 64 == 0


@pytest.mark.parametrize("size", [3, 5000])
@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("method", ["__call__", "on_device"])
def test_outputs_are_writable_and_share_memory_with_nothing(size, device, method):
    sources = {"a": "x", "b": "x", "c": "y", "d": "y", "e": "w"}
    nodes = [make_node("Neg", ["x"], ["y"]), *(make_node("Identity", [x], [y]) for y, x in sources.items())]
    weights = {"w": np.ones(size, np.float32)}
    source = models.onnx_model(nodes, {"x": ["n"]}, dict.fromkeys(sources), weights)
    call = getattr(rlx.load(source.SerializeToString(), device=device), method)
    x = np.full(size, 2, np.float32)
    for _ in range(2):
        outputs = [np.asarray(y) for y in call(x).values()]
        for position, y in enumerate(outputs):
            y += 10 * position
        assert [set(y) for y in [x, *outputs]] == [{2}, {2}, {12}, {18}, {28}, {41}]


def test_an_output_stays_as_it_is_while_any_view_of_it_lives():
    model = rlx.load(models.double([50_000]))
    views = [model(np.full(50_000, n, np.float32))["y"][::1000] for n in range(5)]
    del model
    assert [set(view) for view in views] == [{0}, {2}, {4}, {6}, {8}]


def test_the_pool_is_bounded():
    rlx.release_memory()
    model = rlx.load(models.text("input x: u8[]", f"y: u8[{100 << 20}] = broadcast(x)", "output y"))
    outputs = [model(1) for _ in range(7)]
    del outputs
    assert 256 << 20 < rlx.release_memory() <= 512 << 20


def test_inputs_are_let_go_of_after_a_call():
    model, inputs = rlx.load(models.rnn().SerializeToString()), models.rnn_inputs(200)
    references = [weakref.ref(x) for x in inputs.values()]
    outputs = model(inputs)
    del inputs
    assert [reference() for reference in references] == [None, None] and outputs


@pytest.mark.skipif(sys.platform != "linux", reason="it calls mprotect")
def test_kernels_read_nothing_outside_an_input(python):
    script = """
        import ctypes, mmap, numpy as np, models, rlx
        from onnx.helper import make_node

        page, pages = mmap.PAGESIZE, mmap.mmap(-1, 6 * mmap.PAGESIZE)
        memory = np.frombuffer(pages, np.uint8)
        for guard in (0, 5 * page):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + guard), page, 0) == 0
        nodes = [
            make_node("Transpose", ["x"], ["t"]),
            make_node("MatMul", ["x", "t"], ["a"]),
            make_node("MatMul", ["t", "x"], ["b"]),
            make_node("ReduceMax", ["x"], ["c"], axes=[1]),
            make_node("CumSum", ["x", "zero"], ["d"]),
            make_node("Cast", ["x"], ["e"], to=1),
        ]
        emitters = rlx.devices()[0].detail.split("emitters ")[1].split(", ")
        for emitter, (kind, dtype) in [(e, t) for e in emitters for t in [(1, "f4"), (10, "f2")]]:
            outputs = dict.fromkeys("abcdt", (kind, None)) | {"e": None}
            source = models.onnx_model(nodes, {"x": (kind, ["m", "n"])}, outputs, {"zero": np.array(0)})
            model = rlx.load(source.SerializeToString(), emitter=emitter)
            for shape in [(1, 1), (3, 5), (37, 67)]:
                size = shape[0] * shape[1] * np.dtype(dtype).itemsize
                for start in (page, 5 * page - size):
                    x = memory[start : start + size].view(dtype).reshape(shape)
                    x[...] = 1
                    assert (model(x)["b"] == shape[0]).all()
    """
    python(script)


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_results_may_stay_on_the_device(device):
    model, other = (rlx.load(models.double([2, 3]), device=device, threads=n) for n in (1, 2))
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    uploaded = model.upload(x)
    expected, x[...] = 2 * x, -1
    y = model.on_device(uploaded)["y"]
    assert (y.shape, y.ndim, y.dtype, y.device, len(y)) == ((2, 3), 2, np.float32, device, 2)
    for copy in (y.numpy(), np.asarray(y), np.from_dlpack(y), pickle.loads(pickle.dumps(y))):
        assert_array_equal(copy, expected, strict=True)
    for taker in (model, other, rlx.load(models.double([2, 3], "float64"), device=device)):
        assert_array_equal(taker(y)["y"], 2 * expected)
        assert_array_equal(taker.on_device(y)["y"], 2 * expected)


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_a_scalar_on_a_device_is_a_number(device):
    y = rlx.load(models.double([]), device=device).on_device(1.25)["y"]
    assert (float(y), int(y)) == (2.5, 2)


def test_a_device_array_on_the_cpu_shares_its_memory_unless_a_copy_is_asked_for():
    y = rlx.load(models.double([2])).on_device([1, 2])["y"]
    shared = [np.from_dlpack(y), np.from_dlpack(OldCapsule(y)), np.asarray(y)]
    copies = [np.from_dlpack(y, copy=True), np.array(y)]
    y.numpy()[0] = 9
    y.__dlpack__(), y.__dlpack__(max_version=(1, 0))
    del y
    assert [array[0] for array in shared + copies] == [9, 9, 9, 2, 2]


def test_bfloat16_asks_for_its_package_only_when_numpy_needs_it(python):
    script = """
        import sys
        sys.modules["ml_dtypes"] = None
        import rlx
        model = rlx.load(b"rlx 1\\ninput x: bf16[]\\noutput x")
        y = model.on_device(1.5)["x"]
        print(rlx.load(b"rlx 1\\ninput x: f32[]\\noutput x")(y)["x"], model.inputs["x"].dtype)
        try:
            model(1.5)
        except ImportError as error:
            print(*error.__notes__)
    """
    assert python(script).startswith("1.5 bfloat16\nNumPy needs the package ml_dtypes")


def test_jax_arrays_go_in_and_out():
    jnp = pytest.importorskip("jax.numpy")
    for dtype in (jnp.float32, jnp.bfloat16):
        y = rlx.load(models.double([3], dtype)).on_device(jnp.arange(3, dtype=dtype))["y"]
        assert_array_equal(jnp.from_dlpack(y), jnp.array([0, 2, 4], dtype), strict=True)


def test_a_tracer_is_refused():
    jax = pytest.importorskip("jax")
    with pytest.raises(rlx.InputError, match="traced array"):
        jax.jit(lambda x: rlx.load(models.double([]))(x))(1.0)


def test_a_jax_array_over_several_devices_is_gathered(python):
    pytest.importorskip("jax")
    script = """
        import jax, models, rlx
        sharding = jax.NamedSharding(jax.make_mesh((2,), ("i",)), jax.P("i"))
        print(rlx.load(models.double([4]))(jax.device_put(jax.numpy.arange(4.0), sharding))["y"])
    """
    assert python(script, JAX_NUM_CPU_DEVICES="2") == "[0. 2. 4. 6.]\n"
