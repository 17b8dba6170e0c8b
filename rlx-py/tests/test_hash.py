"""Hashing, against hashlib."""

import hashlib
import pickle

import numpy as np
import pytest

from rlx.hash import Hasher


def reference(algorithm, length, message):
    sponge = hashlib.new(algorithm.replace("-", "_").replace("shake", "shake_"), bytes(message))
    return sponge.digest(length) if "shake" in algorithm else sponge.digest()


@pytest.mark.parametrize(("algorithm", "length"), [("sha3-256", None), ("sha3-512", 64), ("shake128", 200)])
def test_digests_agree_with_hashlib(algorithm, length):
    hasher, rng = Hasher(algorithm, length), np.random.default_rng(0)
    rows = rng.integers(0, 256, (2, 9, 150), np.uint8)
    ragged = [rng.bytes(size) for size in (0, 1, 135, 136, 137, 1000)] + [bytearray(b"a"), rows[0, :, 0]]
    digests = [*hasher(rows).reshape(18, -1), *hasher(ragged), *map(hasher.digest, ragged)]
    messages = [*rows.reshape(18, -1), *ragged, *ragged]
    assert list(map(bytes, digests)) == [reference(algorithm, length, message) for message in messages]


def test_a_hasher_takes_no_messages_a_device_and_a_pickle():
    hasher = pickle.loads(pickle.dumps(Hasher("shake256", 5, device="sim")))
    assert hasher([]).shape == (0, 5) and hasher.length == 5
    assert bytes(hasher(iter([b"abc"]))[0]) == reference("shake256", 5, b"abc")


def test_wrong_arguments_are_refused():
    with pytest.raises(ValueError, match="md5"):
        Hasher("md5")
    with pytest.raises(ValueError, match="32"):
        Hasher("sha3-256", 16)
    for messages, problem in [(b"one", "several"), (["text"], "encode"), (np.array([b"a\0"]), "zeros")]:
        with pytest.raises(TypeError, match=problem):
            Hasher("sha3-256")(messages)
    with pytest.raises(TypeError, match="uint8"):
        Hasher("sha3-256")(np.zeros((2, 3), np.int32))


def test_the_addresses_in_an_array_of_objects_are_not_hashed():
    hasher, messages = Hasher("sha3-256"), np.array([[b"a", b"bc"]], object)
    assert bytes(hasher(messages[0])[1]) == reference("sha3-256", None, b"bc")
    for use in (hasher, hasher.digest):
        with pytest.raises(TypeError, match="Python objects"):
            use(messages)
