"""Times one call from Python, with NumPy arrays in and out, beside ONNX Runtime.

    python benches/python_calls.py

The model is `y = relu(x * w + b)`. Each call gives a fresh output, which is then dropped. The runtimes
take turns, and each figure is the median over the turns. It exits with 1 if the tiny call does not cost
less than half of ONNX Runtime's.
"""

import argparse
import statistics
import sys
import timeit
from collections.abc import Callable

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import rlx

SIZES = [4, 1 << 10, 1 << 16, 1 << 20, 1 << 24]
TURN_SECONDS = 0.02


def make_model(size: int) -> bytes:
    nodes = [
        helper.make_node("Mul", ["x", "w"], ["scaled"]),
        helper.make_node("Add", ["scaled", "b"], ["shifted"]),
        helper.make_node("Relu", ["shifted"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [size]) for name in "xy")
    weights = [numpy_helper.from_array(np.array(v, np.float32), name) for name, v in [("w", 2), ("b", 0.5)]]
    graph = helper.make_graph(nodes, "calls", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return model.SerializeToString()


def medians(calls: list[Callable[[], object]], turns: int) -> list[float]:
    """The microseconds of each call."""
    timers = [timeit.Timer(call) for call in calls]
    repeats = [max(1, int(TURN_SECONDS / min(timer.repeat(10, 1)))) for timer in timers]
    times = [[timer.timeit(n) / n for timer, n in zip(timers, repeats, strict=True)] for _ in range(turns)]
    return [1e6 * statistics.median(column) for column in zip(*times, strict=True)]


def compare(size: int, threads: int, turns: int) -> list[float]:
    source, x = make_model(size), np.random.default_rng(0).normal(size=size).astype(np.float32)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    model = rlx.load(source, threads=threads)
    np.testing.assert_allclose(model(x=x)["y"], session.run(None, {"x": x})[0], atol=1e-6)
    return medians([lambda: model(x=x), lambda: session.run(None, {"x": x})], turns)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--turns", type=int, default=25)
    arguments = parser.parse_args()
    print("| Elements | RLX, µs | ONNX Runtime, µs | Ratio |\n|--:|--:|--:|--:|")
    ratios = []
    for size in SIZES:
        ours, theirs = compare(size, arguments.threads, arguments.turns)
        ratios.append(ours / theirs)
        print(f"| {size:,} | {ours:,.2f} | {theirs:,.2f} | {ours / theirs:.2f} |", flush=True)
    return 0 if ratios[0] < 0.5 else 1


if __name__ == "__main__":
    sys.exit(main())
