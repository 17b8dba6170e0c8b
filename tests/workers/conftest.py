"""Starts workers on loopback, on ports that the system picks.

RLX_COMMAND names the `rlx` command, if that is not the debug build.
"""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def no_other_workers(monkeypatch):
    for name in ["RLX_WORKERS", "RLX_WORKER_TOKEN", "RLX_WORKER_CA", "RLX_WORKER_INSECURE"]:
        monkeypatch.delenv(name, raising=False)
    # gRPC's Python client would send even loopback traffic to a proxy.
    monkeypatch.setenv("no_grpc_proxy", "127.0.0.1")


@pytest.fixture
def serve():
    """Gives the address of a new `rlx serve` with these arguments."""
    processes = []

    def start(*arguments):
        command = os.environ.get("RLX_COMMAND", ROOT / "target/debug/rlx")
        command = [command, "serve", "--listen", "127.0.0.1:0", *arguments]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        line = processes[-1].stdout.readline()
        assert line.startswith("listening on ")
        return line.split()[-1]

    yield start
    for process in processes:
        with process:
            process.kill()
