#!/usr/bin/env python3
"""Writes the small models among the onnx package's operator tests into a folder.

A small input becomes an initializer, so that mutations reach the sizes, axes and scales in it.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

MAX_BYTES = 4000
MAX_ELEMENTS = 12


def with_initializers(model: onnx.ModelProto, inputs: list) -> onnx.ModelProto:
    graph = model.graph
    for position, (info, value) in enumerate(zip(list(graph.input), inputs, strict=False)):
        if isinstance(value, np.ndarray | np.generic) and value.size <= MAX_ELEMENTS \
                and (value.dtype.kind in "biu" or value.ndim <= 1) and (position or not value.ndim):
            graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), info.name))
            graph.input.remove(info)
    for output in graph.output:
        output.ClearField("type")
    graph.ClearField("name")
    graph.ClearField("value_info")
    model.ClearField("producer_name")
    return model


def main() -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = load_model_tests(kind="node")
    for test in tests:
        encoded = with_initializers(test.model, test.data_sets[0][0]).SerializeToString()
        if len(encoded) <= MAX_BYTES:
            (Path(sys.argv[1]) / f"{test.name}.onnx").write_bytes(encoded)


if __name__ == "__main__":
    main()
