"""The example and `rlx.ray` on a local cluster.

Left to itself, Ray contacts outside and cloud-metadata addresses. So it is imported only when this file
runs as a script, in a network namespace that has nothing but loopback.
"""

import contextlib
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
QUIET = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
}
PRODUCT = b"rlx 1\ninput x: f32[8,3]\ninput w: f32[3,2]\ny = dot(x, w) contract=[1:0]\noutput y"


def test_two_actors_match_one_process():
    try:
        subprocess.run([*ISOLATED, "true"], check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"no network namespace can be made: {getattr(error, 'stderr', error)}")
    # The path of a socket has to be short, which that of `tmp_path` is not.
    with tempfile.TemporaryDirectory(dir="/tmp") as home, tempfile.TemporaryFile("w+") as log:
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        kept = {name: os.environ[name] for name in ["PATH", "PYTHONPATH"] if name in os.environ}
        environment = {**kept, **QUIET, "HOME": home, "RAY_TMPDIR": home}
        command = [*ISOLATED, sys.executable, __file__]
        child = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
        try:
            child.wait(300)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            log.seek(0)
            print(log.read())
    assert child.returncode == 0


def on_a_cluster():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    assert QUIET.items() <= os.environ.items()
    # It starts the cluster, and checks itself.
    runpy.run_path(str(Path(__file__).parents[2] / "examples/ray_gradients.py"), run_name="__main__")

    import ray.data

    import rlx.ray

    random = np.random.default_rng(0)
    x, w = random.random((21, 3), np.float32), random.random((3, 2), np.float32)
    dataset = ray.data.from_items([{"id": n, "x": row} for n, row in enumerate(x)], override_num_blocks=2)
    # The model takes only batches of 8, so the short ones have to be filled up.
    rows = rlx.ray.map_model(dataset, PRODUCT, actors=2, constants={"w": w}).take_all()
    rows.sort(key=lambda row: row["id"])
    assert [row["id"] for row in rows] == list(range(21))
    np.testing.assert_allclose([row["y"] for row in rows], x @ w, rtol=1e-5)

    for keywords, problem in [
        ({}, "expected one size of batch"),
        ({"constants": {"w": w}, "batch_size": 4}, "expected one size of batch"),
        ({"constants": {"v": w}}, "no input named"),
    ]:
        with pytest.raises(ValueError, match=problem):
            rlx.ray.map_model(dataset, PRODUCT, **keywords)

    page = (Path(__file__).parents[2] / "docs/workers.md").read_text()
    exec(page.split("```python ray\n")[1].split("```")[0], {})
    ray.shutdown()


if __name__ == "__main__":
    on_a_cluster()
