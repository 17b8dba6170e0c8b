#!/usr/bin/env python3
"""Writes the model of each row to a folder of its own. It needs only NumPy and onnx."""

import argparse
from pathlib import Path

import onnx
import workloads
from to_onnx import scan_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    root = parser.parse_args().folder
    for make in workloads.CASES:
        case = make(0)
        for mode in ["forward", "grad"]:
            folder = root / f"{make.__name__}_{mode}"
            folder.mkdir(parents=True, exist_ok=True)
            onnx.save(scan_model(case, loss=mode == "grad"), folder / "model.onnx")
            if mode == "grad":
                (folder / "grad.txt").write_text(",".join(case.params))


if __name__ == "__main__":
    main()
