#!/usr/bin/env python3
"""Checks `rlx run --grad` through MiniLM against PyTorch, for a few of its weights.

A loss is appended to the published ONNX file, and PyTorch runs the model that it was exported from.
The first run downloads both, as real_models.py does.
"""

import argparse
import sys
import tempfile

import numpy as np
import onnx
import torch
from harness import Arrays, check, rlx_run
from onnx import helper, numpy_helper
from real_models import CACHE, TOLERANCE, minilm
from transformers import BertModel

WEIGHTS = [
    "embeddings.word_embeddings.weight",
    "embeddings.position_embeddings.weight",
    "encoder.layer.0.attention.self.query.weight",
    "encoder.layer.2.attention.output.LayerNorm.weight",
    "encoder.layer.3.intermediate.dense.bias",
    "encoder.layer.5.output.dense.weight",
]


def append_loss(model: onnx.ModelProto, direction: np.ndarray) -> None:
    """Makes the only output the dot product of the first one with `direction`."""
    graph = model.graph
    graph.initializer.append(numpy_helper.from_array(direction, "direction"))
    graph.node.append(helper.make_node("Mul", [graph.output[0].name, "direction"], ["terms"]))
    graph.node.append(helper.make_node("ReduceSum", ["terms"], ["loss"], keepdims=0))
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info("loss", onnx.TensorProto.FLOAT, []))


def in_pytorch(model: onnx.ModelProto, inputs: Arrays, direction: np.ndarray) -> Arrays:
    """The loss and the gradients, under the names that rlx gives them."""
    bert = BertModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", cache_dir=CACHE / "hub")
    hidden = bert.eval()(**{name: torch.from_numpy(array) for name, array in inputs.items()})[0]
    loss = (hidden * torch.from_numpy(direction)).sum()
    loss.backward()
    expected = {"loss": loss.detach().numpy()}
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for name in WEIGHTS:
        weight = bert.get_parameter(name)
        values, gradient = weight.detach().numpy(), weight.grad.numpy()
        if name not in stored:  # The exporter transposes a linear layer's weight, and renames it.
            name = next(other for other, array in stored.items() if np.array_equal(array, values.T))
            gradient = gradient.T
        expected[f"grad_{name}"] = gradient
    return expected


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rlx", required=True)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    path, inputs = minilm(rng)
    direction = rng.normal(size=(*inputs["input_ids"].shape, 384)).astype(np.float32)
    # Padding takes no part in the loss, since PyTorch withholds the gradient of its embedding.
    direction[inputs["attention_mask"] == 0] = 0
    append_loss(model := onnx.load(path), direction)
    expected = in_pytorch(model, inputs, direction)
    names = ",".join(name.removeprefix("grad_") for name in expected if name != "loss")
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, f"{folder}/model.onnx")
        np.savez(f"{folder}/in.npz", allow_pickle=False, **inputs)
        results = rlx_run(args.rlx, f"{folder}/model.onnx", "--inputs", f"{folder}/in.npz", "--grad", names,
                          "--device", args.device)
    for name, want in expected.items():
        print(f"{name:56} relative error {check(results, {name: want}, TOLERANCE):.0e}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
