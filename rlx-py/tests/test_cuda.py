"""DLPack on CUDA, against the stand-in driver. Each script has a process of its own to load that in."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[2] / "tests/gpus/stand_in"

PRELUDE = """
        import gc, os, numpy as np, models, pytest, rlx
        from numpy.testing import assert_array_equal
        from other_library import CudaArray, read_capsule

        options = {"library_path": [os.environ["STAND_IN"]], "kernel_cache": False, "placement": "device"}
        model = rlx.load(models.double([2, 3]), device="cuda", **options)
        x = np.arange(6, dtype=np.float32).reshape(2, 3)
"""


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("the stand-in driver needs Linux and g++")
    folder = tmp_path_factory.mktemp("stand_in")
    link = ["g++", "-std=c++17", "-shared", "-fPIC", "-o"]
    driver = ["libcuda.so", "-Wl,-soname,libcuda.so", SOURCES / "library.cpp"]
    subprocess.run([*link, *driver], cwd=folder, check=True)
    builtins = "libnvrtc-builtins.so.13.100"
    forward = [f"-Wl,-soname,{builtins}", "-Wl,--no-as-needed", "libcuda.so"]
    subprocess.run([*link, builtins, *forward], cwd=folder, check=True)
    (folder / "libnvrtc.so.13").symlink_to("libcuda.so")
    shutil.copy(SOURCES / "device.h", folder)
    return str(folder)


def test_another_librarys_array_is_read_in_place_once_its_work_has_finished(python, stand_in):
    script = """
        for _ in range(3):
            given = CudaArray(x)
            assert_array_equal(model(given)["y"], 2 * x)
            assert (given.stream, given.live_capsules) == (1, 0)
        assert_array_equal(model(CudaArray(x.astype(np.float64)))["y"], 2 * x)
        assert_array_equal(model(CudaArray(x, strides=(1, 2)))["y"], 2 * x.reshape(3, 2).T)
        assert_array_equal(model(CudaArray(x, strides=(-3, -1), offset=20))["y"], 2 * x[::-1, ::-1])
        for other in (rlx.load(models.double([2, 3]), device=name, **options) for name in ("cpu", "cuda:1")):
            with pytest.raises(rlx.InputError, match='input "x": it is on cuda:0'):
                other(CudaArray(x))
    """
    python(PRELUDE + script, STAND_IN=stand_in)


def test_results_are_shared_with_other_libraries_and_models(python, stand_in):
    script = """
        y = model.on_device(CudaArray(x))["y"]
        assert (y.device, y.__dlpack_device__()) == ("cuda", (2, 0))
        for name in ("cuda", "cuda:1", "cpu"):
            other = rlx.load(models.identity("float32", [2, 3]), device=name, threads=3, **options)
            for _ in range(2):
                assert_array_equal(other(y)["x"], 2 * x)
        assert_array_equal(np.from_dlpack(y, device="cpu"), 2 * x)
        with pytest.raises(BufferError):
            y.__dlpack__(dl_device=(1, 0), copy=False)
        capsule = y.__dlpack__(stream=1)
        del y, model, other
        gc.collect()
        assert_array_equal(read_capsule(capsule, np.float32), 2 * x)
    """
    python(PRELUDE + script, STAND_IN=stand_in)


def test_arrays_on_the_device_do_not_pass_through_the_host(python, stand_in):
    script = """
        y = model.on_device(x)["y"]
        given = CudaArray(x)
        two = rlx.load(models.text("input a: f32[2,3]", "input b: f32[2,3]", "y = sub(a, b)", "output y"),
                       device="cuda", **options)
        two(a=x, b=x)
        os.dup2(1, 2)
        os.putenv("STAND_IN_TRACE", "1")
        model.on_device(y), two.on_device(b=given, a=y)
    """
    calls = python(PRELUDE + script, STAND_IN=stand_in)
    assert "cuMemcpyDtoD" in calls and "cuMemcpyDtoH" not in calls and "cuMemcpyHtoD" not in calls


def test_the_child_of_a_fork_cannot_open_a_gpu(python, stand_in):
    script = """
        if (child := os.fork()) == 0:
            with pytest.raises(rlx.DeviceError, match="fork"):
                rlx.load(models.double([1]), device="cuda", **options)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """
    python(PRELUDE + script, STAND_IN=stand_in)


def test_a_lost_device_is_opened_afresh(python, stand_in):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        from other_library import cuda

        # A fault is caused for one thread, and the main one may hand its call to another.
        with pytest.raises(rlx.DeviceError, match="lost"):
            ThreadPoolExecutor().submit(lambda: (model(x), cuda.stand_in_cause(1), model(x))).result()
        assert_array_equal(rlx.load(models.double([2, 3]), device="cuda", **options)(x)["y"], 2 * x)
    """
    python(PRELUDE + script, STAND_IN=stand_in)
