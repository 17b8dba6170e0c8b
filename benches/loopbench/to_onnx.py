"""Writes a Case as an ONNX model built around one Scan node."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
from case import Arrays, Case
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 18, 9


class Value:
    """A traced tensor. `sample` is a NumPy array of its shape and dtype."""

    __array_priority__ = 1

    def __init__(self, tracer: "Tracer", name: str, sample: np.ndarray) -> None:
        self.tracer, self.name, self.sample = tracer, name, np.asarray(sample)

    def __neg__(self) -> "Value":
        return self.tracer.emit("Neg", [self], self.sample)

    @property
    def T(self) -> "Value":
        return self.tracer.emit("Transpose", [self], self.sample.T)

    def __getitem__(self, index: slice | tuple[slice | None, ...] | None) -> "Value":
        """Supports unit-stride slices and None."""
        index = index if isinstance(index, tuple) else (index,)
        slices = [part for part in index if part is not None]
        cuts = [(*part.indices(self.sample.shape[axis])[:2], axis)
                for axis, part in enumerate(slices) if part != slice(None)]
        new_axes = [axis for axis, part in enumerate(index) if part is None]
        value, t = self, self.tracer
        if cuts:
            value = t.emit("Slice", [value, *map(t.ints, zip(*cuts, strict=True))],
                           self.sample[tuple(slices)])
        if new_axes:
            value = t.emit("Unsqueeze", [value, t.ints(new_axes)], self.sample[index])
        return value


class Tracer:
    """The `xp` namespace that records ONNX nodes."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype, self.ids = dtype, itertools.count()
        self.nodes: list[onnx.NodeProto] = []

    def emit(self, op: str, inputs: list[Value], sample: np.ndarray, **attributes: object) -> Value:
        name = f"{op.lower()}_{next(self.ids)}"
        self.nodes.append(helper.make_node(op, [v.name for v in inputs], [name], **attributes))
        return Value(self, name, sample)

    def constant(self, array: np.ndarray) -> Value:
        return self.emit("Constant", [], array, value=numpy_helper.from_array(array))

    def ints(self, values: Sequence[int]) -> Value:
        return self.constant(np.array(values, np.int64))

    def apply(self, op: str, function: Callable, *operands: Value | float) -> Value:
        values = [v if isinstance(v, Value) else self.constant(np.array(v, self.dtype))
                  for v in operands]
        with np.errstate(all="ignore"):
            return self.emit(op, values, function(*(v.sample for v in values)))

    def sum(self, value: Value, axis: int) -> Value:
        return self.emit("ReduceSum", [value, self.ints([axis])], value.sample.sum(axis), keepdims=0)

    def max(self, value: Value, axis: int) -> Value:
        return self.emit("ReduceMax", [value, self.ints([axis])], value.sample.max(axis), keepdims=0)

    def concatenate(self, values: list[Value], axis: int) -> Value:
        sample = np.concatenate([v.sample for v in values], axis)
        return self.emit("Concat", values, sample, axis=axis)


_function: object
for _name, _op, _function in [("add", "Add", np.add), ("sub", "Sub", np.subtract),
                              ("mul", "Mul", np.multiply), ("truediv", "Div", np.divide),
                              ("matmul", "MatMul", np.matmul), ("gt", "Greater", np.greater)]:
    setattr(Value, f"__{_name}__", lambda a, b, o=_op, f=_function: a.tracer.apply(o, f, a, b))
    setattr(Value, f"__r{_name}__", lambda a, b, o=_op, f=_function: a.tracer.apply(o, f, b, a))
for _name, _op, _function in [("exp", "Exp", np.exp), ("log", "Log", np.log), ("sin", "Sin", np.sin),
                              ("cos", "Cos", np.cos), ("tanh", "Tanh", np.tanh),
                              ("sqrt", "Sqrt", np.sqrt), ("sigmoid", "Sigmoid", np.tanh),
                              ("maximum", "Max", np.maximum), ("where", "Where", np.where)]:
    setattr(Tracer, _name, lambda t, *a, o=_op, f=_function: t.apply(o, f, *a))


def _info(name: str, sample: np.ndarray) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(sample.dtype),
                                         sample.shape)


def _model(nodes: list[onnx.NodeProto], inputs: Arrays, constants: Arrays, output: str,
           sample: np.ndarray) -> onnx.ModelProto:
    graph = helper.make_graph(nodes, "loop", [_info(*item) for item in inputs.items()],
                              [_info(output, sample)],
                              [numpy_helper.from_array(a, name) for name, a in constants.items()])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)],
                              ir_version=IR_VERSION)
    onnx.checker.check_model(model, full_check=True)
    return model


def scan_model(case: Case, loss: bool) -> onnx.ModelProto:
    """Output `y` with the parameters as initializers, or `loss` with them as inputs."""
    t = Tracer(next(iter(case.init.values())).dtype)
    params = {name: Value(t, name, a) for name, a in case.params.items()}
    carry = tuple(Value(t, f"{name}_t", a) for name, a in case.init.items())
    x = {name: Value(t, f"{name}_t", a[0]) for name, a in case.xs.items()}
    new_carry, y = case.step(t, params, carry, x)
    results = [t.emit("Identity", [v], v.sample) for v in (*new_carry, y) if v is not None]
    body = helper.make_graph(t.nodes, "step", [_info(v.name, v.sample) for v in (*carry, *x.values())],
                             [_info(v.name, v.sample) for v in results])

    outputs = [f"{name}_last" for name in case.init]
    directions = {"scan_input_directions": [1] * len(x)} if case.reverse else {}
    if y is None:
        outputs[0], sample = "y", new_carry[0].sample
    else:
        steps = len(next(iter(case.xs.values())))
        outputs, sample = [*outputs, "y"], np.broadcast_to(y.sample, (steps, *y.sample.shape))
        if case.reverse:
            directions["scan_output_directions"] = [1]
    nodes = [helper.make_node("Scan", [*case.init, *case.xs], outputs, body=body,
                              num_scan_inputs=len(x), **directions)]
    if not loss:
        return _model(nodes, case.init | case.xs, case.params, "y", sample)
    nodes += [helper.make_node("Mul", ["y", "y"], ["square"]),
              helper.make_node("ReduceMean", ["square"], ["loss"], keepdims=0)]
    return _model(nodes, case.params | case.init | case.xs, {}, "loss", np.zeros((), t.dtype))


def cell_model(case: Case) -> onnx.ModelProto:
    """The same function as one RNN, GRU or LSTM node, which runtimes tune by hand."""
    assert case.cell is not None
    order = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 3, 1, 2]}[case.cell]

    def gates(array: np.ndarray) -> np.ndarray:
        parts = np.split(array.T, len(order))
        return np.concatenate([parts[i] for i in order])[None]

    p, (batch, hidden) = case.params, case.init["h"].shape
    bias = gates(p["b"])
    constants = {"w": gates(p["wx"]), "r": gates(p["wh"]), "bias": np.hstack([bias, 0 * bias]),
                 "first": np.array([0]), "second": np.array([1])}
    extra = {"linear_before_reset": 1} if case.cell == "GRU" else {}
    nodes = [helper.make_node("Unsqueeze", [name, "first"], [f"{name}_0"]) for name in case.init]
    nodes += [helper.make_node(case.cell, ["x", "w", "r", "bias", "", *(f"{n}_0" for n in case.init)],
                               ["directions"], hidden_size=hidden, **extra),
              helper.make_node("Squeeze", ["directions", "second"], ["y"])]
    sample = np.zeros((len(case.xs["x"]), batch, hidden), np.float32)
    return _model(nodes, case.init | case.xs, constants, "y", sample)


def export(case: Case, grad: bool, folder: Path) -> list[str]:
    """Writes the model and its inputs, and returns the arguments that name them to rlx."""
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(scan_model(case, loss=grad), folder / "model.onnx")
    np.savez(folder / "inputs.npz", allow_pickle=False, **case.init, **case.xs,
             **(case.params if grad else {}))
    wanted = ["--grad", ",".join(case.params)] if grad else []
    return [str(folder / "model.onnx"), "--inputs", str(folder / "inputs.npz"), *wanted]
