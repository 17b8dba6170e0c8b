"""ONNX Runtime as a peer, and small ONNX models for it and RLX to run."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from harness import Arrays

ort.set_default_logger_severity(3)


def session(model: Path, threads: int = 0) -> ort.InferenceSession:
    """0 threads leaves their number to it."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def sessions(model: Path) -> dict[str, ort.InferenceSession]:
    """For little work, one thread may beat the default."""
    return {"ort": session(model), "ort, 1 thread": session(model, 1)}


def named_outputs(peer: ort.InferenceSession, inputs: Arrays) -> Arrays:
    return dict(zip((output.name for output in peer.get_outputs()), peer.run(None, inputs), strict=True))


def save_model(folder: Path, graph: str, **weights: np.ndarray) -> Path:
    """`graph` is in ONNX's text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    onnx.save(model, path := folder / "model.onnx")
    return path


def save_rectifier(folder: Path, size: int) -> Path:
    """`y = relu(2 * x + 0.5)`."""
    nodes = "scaled = Mul(x, w)  shifted = Add(scaled, b)  y = Relu(shifted)"
    return save_model(folder, f"rectifier (float[{size}] x) => (float[{size}] y) {{ {nodes} }}",
                      w=np.array(2, np.float32), b=np.array(0.5, np.float32))
