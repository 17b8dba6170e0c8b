"""Small models for the tests, as bytes."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

SHORT_NAMES = {
    "bool": "bool", "int8": "i8", "int16": "i16", "int32": "i32", "int64": "i64",
    "uint8": "u8", "uint16": "u16", "uint32": "u32", "uint64": "u64",
    "float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64",
}  # fmt: skip


def text(*lines):
    return "\n".join(["rlx 1", *lines]).encode()


def type_of(dtype, shape):
    return f"{SHORT_NAMES[np.dtype(dtype).name]}[{','.join(map(str, shape))}]"


def identity(dtype, shape):
    return text(f"input x: {type_of(dtype, shape)}", "output x")


def double(shape, dtype="float32"):
    return text(f"input x: {type_of(dtype, shape)}", "y = add(x, x)", "output y")


# Counts to `n`, one step at a time.
COUNT = text(
    "input n: i64[]",
    "zero: i64[] = constant(0)",
    "count = while(n; zero) {",
    "  input n: i64[]",
    "  input i: i64[]",
    "  more = lt(i, n)",
    "  yield more",
    "} do {",
    "  input n: i64[]",
    "  input i: i64[]",
    "  one: i64[] = constant(1)",
    "  next = add(i, one)",
    "  yield next",
    "}",
    "output count",
)


def onnx_model(nodes, inputs, outputs, weights=None, domains=()):
    """Inputs and outputs map each name to a shape, or to a pair of a type and a shape."""

    def declare(name, declared):
        kind, shape = declared if isinstance(declared, tuple) else (TensorProto.FLOAT, declared)
        return helper.make_tensor_value_info(name, kind, shape)

    graph = helper.make_graph(
        nodes,
        "test",
        [declare(*item) for item in inputs.items()],
        [declare(*item) for item in outputs.items()],
        [numpy_helper.from_array(value, name) for name, value in (weights or {}).items()],
    )
    opsets = [helper.make_opsetid("", 17), *(helper.make_opsetid(domain, 1) for domain in domains)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def rnn(dtype=np.float32):
    """`hs` are the states of `h = tanh(x @ cell.wx + h @ cell.wh)`, and `loss` is their sum."""
    kind, rng = helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), np.random.default_rng(0)
    weights = {"cell.wx": rng.normal(size=(3, 4)), "cell.wh": rng.normal(size=(4, 4)) / 2}
    step = [
        helper.make_node("MatMul", ["x_t", "cell.wx"], ["a"]),
        helper.make_node("MatMul", ["h_t", "cell.wh"], ["b"]),
        helper.make_node("Add", ["a", "b"], ["c"]),
        helper.make_node("Tanh", ["c"], ["next"]),
        helper.make_node("Identity", ["next"], ["out"]),
    ]
    state = (kind, [4])
    body = onnx_model(step, {"h_t": state, "x_t": (kind, [3])}, {"next": state, "out": state}).graph
    nodes = [
        helper.make_node("Scan", ["h", "x"], ["last", "hs"], body=body, num_scan_inputs=1),
        helper.make_node("ReduceSum", ["hs"], ["loss"], keepdims=0),
    ]
    inputs = {"x": (kind, ["steps", 3]), "h": state}
    outputs = {"loss": (kind, []), "hs": (kind, ["steps", 4])}
    return onnx_model(nodes, inputs, outputs, {name: w.astype(dtype) for name, w in weights.items()})


def rnn_states(x, h, wx, wh, library=np):
    return library.stack([h := library.tanh(row @ wx + h @ wh) for row in x])


def rnn_inputs(steps, dtype=np.float32):
    rng = np.random.default_rng(steps)
    return {"x": rng.normal(size=(steps, 3)).astype(dtype), "h": rng.normal(size=4).astype(dtype)}


def reshape():
    """The value of `shape` decides the shape of the output."""
    node = helper.make_node("Reshape", ["x", "shape"], ["y"])
    inputs = {"x": ["n"], "shape": (TensorProto.INT64, [2])}
    return onnx_model([node], inputs, {"y": None}).SerializeToString()


def positives():
    """A model of two stages: how many elements it gives depends on data."""
    nodes = [
        helper.make_node("Greater", ["x", "zero"], ["keep"]),
        helper.make_node("Compress", ["x", "keep"], ["y"], axis=0),
    ]
    weights = {"zero": np.zeros((), np.float32)}
    return onnx_model(nodes, {"x": ["n"]}, {"y": ["m"]}, weights).SerializeToString()
