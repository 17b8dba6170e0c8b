"""Loading, calling, differentiating, explaining and pickling a model."""

import copy
import pickle
import warnings
from types import MappingProxyType

import models
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rlx


@pytest.fixture(scope="module")
def rnn():
    return rlx.load(models.rnn().SerializeToString())


@pytest.mark.parametrize("steps", [1, 7, 1000])
def test_a_recurrent_model_agrees_with_a_plain_loop(rnn, steps):
    inputs = models.rnn_inputs(steps)
    expected = models.rnn_states(*inputs.values(), *rnn.weights().values())
    for _ in range(3):
        outputs = rnn(**inputs)
        assert list(outputs) == ["loss", "hs"]
        assert_allclose(outputs["hs"], expected, atol=1e-4)
        assert_allclose(outputs["loss"], expected.sum(), atol=1e-2)
        outputs["hs"][...] = np.nan


def test_inputs_come_by_name_by_position_or_in_a_mapping():
    model = rlx.load(models.text("input a: f32[]", "input b: f32[]", "y = sub(a, b)", "output y"))
    calls = [model(a=5, b=2), model(b=2, a=5), model(5, 2), model(5, b=2), model({"b": 2}, a=5)]
    calls.append(model(MappingProxyType({"a": 5, "b": 2})))
    assert [outputs["y"] for outputs in calls] == [3] * 6


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {"x": np.zeros((2, 3))}, 'input "h": it is missing'),
        ((), {"x": np.zeros((2, 5)), "h": np.zeros(4)}, r"expected f32\[steps,3\], found f32\[2,5\]"),
        ((np.zeros((2, 3)), np.zeros(4)), {"z": 1}, 'input "z": the model has no such input'),
        ((np.zeros((2, 3)), np.zeros(4)), {"h": np.zeros(4)}, "supplied twice"),
        ((1, 2, 3), {}, r"expected 2 inputs by position \(x, h\), found 3"),
        (({1: 2},), {}, "expected an input's name, found 1"),
    ],
)
def test_wrong_inputs_are_named(rnn, args, kwargs, message):
    with pytest.raises(rlx.InputError, match=message):
        rnn(*args, **kwargs)


def test_a_model_tells_its_inputs_and_outputs(rnn):
    assert rnn.inputs == {"x": (("steps", 3), "float32", False), "h": ((4,), "float32", False)}
    assert [port.shape for port in rnn.outputs.values()] == [(), ("steps", 4)]
    assert repr(rnn) == "<rlx.Model (x, h) -> (loss, hs) on cpu>"
    gradient = rnn.grad("cell.wx")
    assert gradient.inputs["cell.wx"] == rlx.Port((3, 4), "float32", has_default=True)
    assert list(gradient.outputs) == ["loss", "hs", "grad_cell.wx"]


def test_gradients_agree_with_finite_differences():
    model = rlx.load(models.rnn(np.float64).SerializeToString())
    values = models.rnn_inputs(6, np.float64) | {name: w * 0.9 for name, w in model.weights().items()}
    gradients = model.grad(list(values))(values)
    for name, value in values.items():
        step = np.random.default_rng(1).normal(size=value.shape) * 1e-6
        above, below = (models.rnn_states(*(values | {name: value + s}).values()) for s in (step, -step))
        assert_allclose((gradients[f"grad_{name}"] * step).sum(), (above - below).sum() / 2, rtol=1e-6)


def test_a_gradient_outlives_the_file(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(models.rnn(), path)
    model = rlx.load(path)
    path.unlink()
    assert model.grad("cell.wh")(models.rnn_inputs(2))["grad_cell.wh"].shape == (4, 4)


def test_the_names_of_a_gradient_may_be_any_iterable(rnn):
    assert list(rnn.grad(rnn.weights()).outputs)[2:] == ["grad_cell.wx", "grad_cell.wh"]


@pytest.mark.parametrize(("names", "message"), [("nope", "no input or weight"), ([], "expected an input")])
def test_a_gradient_needs_known_names(rnn, names, message):
    with pytest.raises(rlx.ModelError, match=message):
        rnn.grad(names)


def test_a_value_that_decides_a_shape_is_read_again_after_its_array_has_changed():
    model, x, shape = rlx.load(models.reshape()), np.arange(6, dtype=np.float32), np.array([2, 3])
    assert model(x, shape)["y"].shape == (2, 3)
    shape[:] = 3, 2
    assert model(x, shape)["y"].shape == (3, 2)
    assert model(x, [2, 3])["y"].shape == (2, 3)


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_a_size_may_depend_on_data(device):
    model = rlx.load(models.positives(), device=device)
    for seed in (0, 1, 0):
        x = np.random.default_rng(seed).normal(size=300).astype(np.float32)
        assert_array_equal(model(x)["y"], x[x > 0])
        assert_array_equal(model.on_device(model.upload(x))["y"], x[x > 0])


def test_explain_lists_the_thunks(rnn):
    assert rnn.explain(**models.rnn_inputs(5)).startswith("plan for cpu")
    with pytest.raises(rlx.InputError, match="has to be supplied"):
        rnn.explain()


def test_explain_needs_no_device():
    source, inputs = models.rnn().SerializeToString(), models.rnn_inputs(5)
    text = rlx.explain(source, inputs, grad="h", graph=True, device="cuda:99", placement="host")
    assert text.startswith("rlx 1") and "grad_h" in text and "plan for cuda" in text


def test_devices_say_why_they_are_unavailable():
    statuses = {status.name: status for status in rlx.devices()}
    assert statuses["cpu"].available and {"wgpu", "cuda", "rocm", "sim"} <= statuses.keys()
    assert all(status.detail for status in statuses.values())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"device": "tpu"}, rlx.DeviceError, "unknown device"),
        ({"device": "cuda:99"}, rlx.DeviceError, "cuda"),
        ({"devise": None}, TypeError, 'found "devise"'),
        ({"or": None}, TypeError, 'found "or"'),
        ({"threads": 0}, ValueError, "threads from 1 up"),
        ({"threads": "2"}, TypeError, 'in the option "threads"'),
        ({"placement": "gpu"}, ValueError, "unknown placement"),
        ({"memory_budget": "lots"}, ValueError, "128MiB"),
        ({"memory_budget": -1}, ValueError, "128MiB"),
        ({"emitter": "mmx"}, ValueError, "mmx"),
        ({"ops": [print]}, TypeError, "CustomOp"),
    ],
)
def test_wrong_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        rlx.load(models.double([1]), **options)


def test_options_reach_the_compiler():
    source, inputs = models.rnn().SerializeToString(), models.rnn_inputs(100)
    assert "host ops 1" in rlx.load(source, device="sim", placement="host").explain(inputs)
    assert "host ops 0" in rlx.load(source, device="sim", placement="device", threads=None).explain(inputs)
    with pytest.raises(rlx.OutOfMemoryError, match="budget of 16 bytes"):
        rlx.load(source, memory_budget="16B").grad("cell.wh")(inputs)


@pytest.mark.parametrize("kind", [bytearray, memoryview])
def test_a_source_may_be_any_buffer_and_a_library_path_one_folder(kind, tmp_path):
    assert rlx.load(kind(models.double([])), library_path=tmp_path, kernel_cache=True)(2) == {"y": 4}


def test_files_that_cannot_be_used_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.rlx"):
        rlx.load(tmp_path / "absent.rlx")
    with pytest.raises(TypeError, match="expected a path"):
        rlx.load(3)
    for name in ("a.onnx", "a.rlx", "a.txt"):
        (tmp_path / name).write_bytes(b"\x08\xff\xff")
        with pytest.raises(rlx.ModelError, match=name):
            rlx.load(tmp_path / name)
    for contents, message in [(b"", "rlx"), (b"input x: f32[]", "line 1"), (b"\x08\xff", "ONNX")]:
        with pytest.raises(rlx.ModelError, match=message):
            rlx.load(contents)


def test_auto_warns_once_if_there_is_no_gpu():
    if any(status.available for status in rlx.devices() if status.name in ("cuda", "rocm")):
        pytest.skip("there is a GPU")
    n = 1024
    product = models.onnx_model(
        [onnx.helper.make_node("MatMul", ["x", "x"], ["y"])], {"x": [n, n]}, {"y": [n, n]}
    )
    model = rlx.load(product.SerializeToString(), device="auto", expected_runs=100_000)
    with pytest.warns(rlx.FallbackWarning, match="running on the CPU, since no GPU is available"):
        assert model(np.ones((n, n)))["y"][0, 0] == n
    with warnings.catch_warnings(action="error"):
        model(np.ones((n, n)))


def test_a_pickle_holds_the_model_its_options_and_its_gradients(tmp_path):
    path, inputs = tmp_path / "model.onnx", models.rnn_inputs(3)
    onnx.save(models.rnn(), path)
    model = rlx.load(path, device="sim").grad(["h"]).grad("cell.wx")
    path.unlink()
    restored = pickle.loads(pickle.dumps(model))
    assert restored.device == "sim" and copy.deepcopy(model) is model
    np.testing.assert_equal(restored(inputs), model(inputs))
    assert pickle.loads(pickle.dumps(rlx.load(models.double([]))))(2)["y"] == 4


def test_a_pickle_refers_to_a_model_with_external_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.rnn(), "model.onnx", save_as_external_data=True, size_threshold=0)
    model, inputs = rlx.load("model.onnx"), models.rnn_inputs(3)
    monkeypatch.chdir("/")
    np.testing.assert_equal(pickle.loads(pickle.dumps(model))(inputs), model(inputs))


def test_importing_needs_only_numpy(python):
    script = "import sys, rlx; print(sorted({'jax', 'torch', 'onnx', 'ml_dtypes'} & sys.modules.keys()))"
    assert python(script) == "[]\n"
