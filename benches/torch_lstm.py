#!/usr/bin/env python3
"""Checks rlx against PyTorch on a two-layer bidirectional LSTM, exported once for any length."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
from harness import Arrays, check, rlx_run

BATCH, FEATURES, HIDDEN = 3, 16, 32
EXPORT_LENGTH, LENGTHS = 5, [1, 12, 100]
OUTPUTS = ["y", "h", "c"]
TOLERANCE = 1e-3


def export(lstm: torch.nn.LSTM, model: Path) -> None:
    """Uses the default exporter, which writes the weights to a second file."""
    torch.onnx.export(lstm, (torch.randn(EXPORT_LENGTH, BATCH, FEATURES),), model,
                      input_names=["x"], output_names=OUTPUTS,
                      dynamic_shapes=({0: torch.export.Dim("length")},), verbose=False)
    if not onnx.load(model).graph.input[0].type.tensor_type.shape.dim[0].dim_param:
        sys.exit("PyTorch exported the model for one length only")


def in_torch(lstm: torch.nn.LSTM, x: torch.Tensor) -> Arrays:
    with torch.no_grad():
        y, (h, c) = lstm(x)
    return {name: result.numpy() for name, result in zip(OUTPUTS, (y, h, c), strict=True)}


def in_rlx(binary: str, device: str, model: Path, x: torch.Tensor) -> Arrays:
    np.savez(inputs := model.with_name("in.npz"), x=x.numpy())
    return rlx_run(binary, model, "--inputs", inputs, "--device", device)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rlx", required=True, help="the rlx binary")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    lstm = torch.nn.LSTM(FEATURES, HIDDEN, num_layers=2, bidirectional=True).eval()
    right = 0
    with tempfile.TemporaryDirectory() as folder:
        export(lstm, model := Path(folder) / "lstm.onnx")
        for length in LENGTHS:
            x = torch.randn(length, BATCH, FEATURES)
            try:
                error = check(in_rlx(args.rlx, args.device, model, x), in_torch(lstm, x), TOLERANCE)
                print(f"length {length:4}: error {error:.0e}")
                right += 1
            except (OSError, ValueError, subprocess.TimeoutExpired) as problem:
                print(f"length {length:4}: FAILED: {str(problem).strip()[:200]}")
    print(f"{right} of {len(LENGTHS)} right")
    return 0 if right == len(LENGTHS) else 1


if __name__ == "__main__":
    sys.exit(main())
