"""Custom ops that are written in Python."""

import gc
import pickle
import time
import weakref

import models
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto
from onnx.helper import make_node

import rlx


def power(x, *, exponent):
    return x**exponent


def power_gradient(operands, results, cotangents, *, exponent):
    return cotangents[0] * exponent * operands[0] ** (exponent - 1)


POWER = rlx.CustomOp("test.Power", power, gradient=power_gradient, attributes={"exponent": 2.0})


def summed(op, device="cpu", **attributes):
    nodes = [
        make_node(op.name.removeprefix("test."), ["x"], ["y"], domain="test", **attributes),
        make_node("ReduceSum", ["y"], ["loss"], keepdims=0),
    ]
    source = models.onnx_model(nodes, {"x": ["n"]}, {"loss": [], "y": None}, domains=["test"])
    return rlx.load(source.SerializeToString(), ops=iter([op]), device=device)


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_an_op_runs_with_its_attributes_and_its_gradient(device):
    assert summed(POWER, device)([1, 2, 3])["loss"] == 14
    model = pickle.loads(pickle.dumps(summed(POWER, device, exponent=3.0).grad("x")))
    for _ in range(4):
        assert_allclose(model([1, 2, 3])["grad_x"], [3, 12, 27])


def test_an_op_may_have_several_results_and_integer_operands():
    def gradient(operands, results, cotangents):
        return np.bincount(operands[1], cotangents[0], len(operands[0])), None

    take = rlx.CustomOp(
        "test.Take",
        lambda x, at: (x[at], len(at)),
        shapes=lambda x, at: [(at.shape, x.dtype), ((), np.int32)],
        gradient=gradient,
    )
    nodes = [
        make_node("Take", ["x", "at"], ["y", "count"], domain="test"),
        make_node("ReduceSum", ["y"], ["loss"], keepdims=0),
    ]
    inputs = {"x": [3], "at": (TensorProto.INT64, ["n"])}
    declared = {"loss": [], "count": (TensorProto.INT32, [])}
    source = models.onnx_model(nodes, inputs, declared, domains=["test"])
    outputs = rlx.load(source.SerializeToString(), ops=[take]).grad("x")([5, 6, 7], [2, 2, 0, 2])
    assert (outputs["loss"], outputs["count"], outputs["grad_x"].tolist()) == (26, 4, [1, 0, 3])


def test_each_kind_of_attribute_arrives():
    seen = {}
    declared = {"a": int, "b": float, "c": str, "d": list[int], "e": list[float], "f": [0.5, 1]}
    op = rlx.CustomOp("test.Note", lambda x, **given: seen.update(given) or x, attributes=declared)
    given = {"a": 1, "b": 0.5, "c": "é", "d": [1, 2], "e": [0.25]}
    summed(op, **given)([1])
    assert seen == given | {"f": [0.5, 1.0]}


class Mistake(Exception):
    pass


@pytest.mark.parametrize("part", ["function", "shapes", "gradient"])
@pytest.mark.parametrize("exception", [Mistake("mine", 3), KeyboardInterrupt()], ids=repr)
def test_an_exception_comes_back_as_it_was(part, exception):
    def fail(*_):
        raise exception

    parts = {"function": np.square, "gradient": lambda x, y, dy: dy[0], part: fail}
    with pytest.raises(type(exception)) as caught:
        summed(rlx.CustomOp("test.Fail", **parts)).grad("x")([1, 2])
    assert caught.value is exception and caught.traceback[-1].name == "fail"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[:1], r"expected f32\[2\] as result 0, found f32\[1\]"),
        (lambda x: (x, x), "expected 1 result, found 2"),
        (lambda x: np.array([0, 1e300]), "f32 can hold"),
        (lambda x: None, "object"),
    ],
)
def test_wrong_results_name_the_op(function, message):
    with pytest.raises(rlx.ModelError, match=f"test.Wrong.*{message}"):
        summed(rlx.CustomOp("test.Wrong", function))([1, 2])


def test_an_op_may_keep_and_change_its_operands_and_call_a_model():
    inner, kept = rlx.load(models.double([2])), []

    def function(x):
        kept.append(x)
        x += 1
        return inner(x)["y"]

    model, x = summed(rlx.CustomOp("test.Nest", function)), np.zeros(2, np.float32)
    for n in range(6):
        assert_array_equal(model(x + n)["y"], [2 * n + 2] * 2)
    assert {array[0] for array in kept} == {1, 2, 3, 4, 5, 6}


def test_a_missing_gradient_and_a_wrong_definition_are_refused():
    with pytest.raises(rlx.ModelError, match="no gradient rule"):
        summed(rlx.CustomOp("test.Plain", np.square)).grad("x")([1])
    with pytest.raises(TypeError, match="attribute 'a'"):
        rlx.CustomOp("test.Bad", np.square, attributes={"a": None})
    with pytest.raises(TypeError, match="functions"):
        rlx.CustomOp("test.Bad", 3)


@pytest.mark.parametrize("types", [(2,), (2, "float32"), None, ((2,), "single-ish")])
def test_a_wrong_shape_rule_names_the_op(types):
    with pytest.raises(rlx.ModelError, match=r"test.Bad.*\(shape, dtype\)"):
        summed(rlx.CustomOp("test.Bad", np.square, shapes=lambda x: types))([1, 2])


def test_a_slow_call_after_short_ones_runs_its_op_once():
    seen = []

    def function(x):
        seen.append(x[0])
        time.sleep(float(x[0]))
        return x

    model = summed(rlx.CustomOp("test.Slow", function, gradient=lambda xs, ys, dys: dys[0])).grad("x")
    for seconds in [0] * 10 + [0.5]:
        model([seconds])
    assert seen == [0] * 10 + [0.5]


ECHO = models.text("input x: f32[]", 'y = custom "test.Echo"(x)', "output y")


def test_an_op_lives_as_long_as_whatever_runs_it():
    def ops():
        yield rlx.CustomOp("test.Echo", lambda x: x, gradient=lambda xs, ys, dys: dys[0])

    gradient, stream = rlx.load(ECHO, ops=ops()).grad("x"), rlx.load(ECHO, ops=ops()).stream(stateless=True)
    gc.collect()
    assert (gradient(3), stream.step(3)) == ({"y": 3, "grad_x": 1}, {"y": 3})
    assert "test.Echo" in rlx.explain(ECHO, ops=ops())


def test_an_op_that_refers_to_its_model_is_collected():
    class Owner:
        def __init__(self):
            self.model = rlx.load(ECHO, ops=[rlx.CustomOp("test.Echo", self.echo)])
            self.others = self.model.grad("x"), self.model.stream(stateless=True)
            self.model(1)

        def echo(self, x):
            return x

    owner = weakref.ref(Owner())
    gc.collect()
    assert owner() is None


def test_a_script_with_an_op_has_its_files_flushed(python, tmp_path):
    script = f"""
        import rlx
        model = rlx.load({ECHO}, ops=[rlx.CustomOp("test.Echo", lambda x: x)])
        log = open("log", "w")
        log.write(str(model(1)["y"]))
    """
    python(script)
    assert (tmp_path / "log").read_text() == "1.0"


def test_the_interpreter_exits_while_other_threads_are_in_an_op(python):
    script = f"""
        import atexit, threading, time
        atexit.register(lambda: print(model(2)["y"]))
        import rlx
        model = rlx.load({ECHO}, ops=[rlx.CustomOp("test.Echo", lambda x: time.sleep(0.001) or x)])

        def spin():
            while True:
                model(1)

        for _ in range(3):
            threading.Thread(target=spin, daemon=True).start()
        time.sleep(0.2)
    """
    assert python(script) == "2.0\n"
