"""The Python package as a client of workers."""

import hashlib
import multiprocessing
import pickle

import numpy as np
import pytest

import rlx
import rlx.hash

SQUARES = b"rlx 1\ninput x: f32[3]\nsquares = mul(x, x)\nloss = reduce(squares) op=sum axes=[0]\noutput loss"
X = np.float32([1, 2, 3])


def test_models_gradients_and_hashes_run_on_a_worker(serve, monkeypatch):
    address = serve()
    model = rlx.load(SQUARES, device="remote", workers=[address])
    assert model(X)["loss"] == 14 and "worker" in model.explain()
    np.testing.assert_array_equal(model.grad("x")(X)["grad_x"], 2 * X)
    monkeypatch.setenv("RLX_WORKERS", address)
    digests = rlx.hash.Hasher("sha3-256", device="remote")([b"a", b""])
    assert [bytes(digest) for digest in digests] == [hashlib.sha3_256(m).digest() for m in [b"a", b""]]
    assert next(status for status in rlx.devices() if status.name == "remote").available


def test_the_token_is_needed_and_stays_out_of_a_pickle(serve, tmp_path):
    token = tmp_path / "token"
    token.write_text("correct-horse-battery")
    address = serve("--token-file", token)
    with pytest.raises(rlx.DeviceError, match="the token is missing or wrong"):
        rlx.load(SQUARES, device="remote", workers=address)(X)
    pickled = pickle.dumps(rlx.load(SQUARES, device="remote", workers=address, token_file=token))
    assert b"correct-horse" not in pickled and pickle.loads(pickled)(X)["loss"] == 14


def test_a_malformed_list_is_an_error():
    with pytest.raises(ValueError, match="worker 2: expected host:port"):
        rlx.load(SQUARES, device="auto", workers="localhost:1,localhost")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_both_sides_of_a_fork_go_on_calling(serve):
    model = rlx.load(SQUARES, device="remote", workers=serve())

    def call():
        for scale in range(50):
            assert model(X * scale)["loss"] == 14 * scale**2

    call()
    child = multiprocessing.get_context("fork").Process(target=call, daemon=True)
    child.start()
    call()
    child.join(60)
    assert child.exitcode == 0
    call()
