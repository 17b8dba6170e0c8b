#!/usr/bin/env python3
"""Prints how the command's CPU time and peak memory grow with the number of nodes, on Linux."""

import argparse
import os
import resource
import subprocess
import tempfile
from pathlib import Path

import numpy as np

STAGES = {
    "`run`": ["run"],
    "`run --grad`": ["run", "--grad", "x"],
    "`explain`, wgpu": ["explain", "--device", "wgpu", "--placement", "host"],
    "`explain`, cuda": ["explain", "--device", "cuda", "--placement", "host"],
}
STACK_BYTES = 512 << 10
CPU_SECONDS = 120


def confine() -> None:
    resource.setrlimit(resource.RLIMIT_STACK, (STACK_BYTES, STACK_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))


def measure(command: list[str]) -> str:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, preexec_fn=confine)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        return f"status {os.waitstatus_to_exitcode(status)}"
    return f"{usage.ru_utime + usage.ru_stime:.2f} s, {usage.ru_maxrss >> 10} MiB"


def write_graphs(nodes: int, folder: Path) -> Path:
    folder.mkdir()
    subprocess.run(["cargo", "run", "--quiet", "--package", "rlx-testing", "--example",
                    "large_graphs", str(nodes), folder], check=True)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help="all by default")
    parser.add_argument("--rlx", default="target/release/rlx")
    parser.add_argument("--nodes", type=int, nargs="+", default=[10_000, 100_000])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        np.save(f"{scratch}/x.npy", np.linspace(0, 0.01, 64).reshape(8, 8))
        options = ["--input", f"x={scratch}/x.npy", "--threads", "1"]
        folders = [write_graphs(nodes, Path(scratch, str(nodes))) for nodes in arguments.nodes]
        print(f"| Shape | {' | '.join(STAGES)} |\n|---|{'---|' * len(STAGES)}")
        for shape in arguments.shapes or sorted(path.stem for path in folders[0].iterdir()):
            cells = [" → ".join(measure([arguments.rlx, *stage, f"{folder}/{shape}.rlx", *options])
                                for folder in folders) for stage in STAGES.values()]
            print(f"| {shape} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
