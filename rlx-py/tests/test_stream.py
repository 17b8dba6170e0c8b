"""Streams from Python. What they compute on each device is tested in Rust."""

import itertools
import os
import signal
import threading

import models
import numpy as np
import pytest
from onnx import helper

import rlx

TOTAL = models.text(
    "input total: f32[2]", "input x: f32[2]", "next = add(total, x)", "y = neg(next)", "output y, next"
)


def total(device="cpu", **options):
    return rlx.load(TOTAL, device=device).stream(state={"total": "next"}, **options)


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_inputs_come_in_every_form_and_results_stay(device):
    first = np.ones(2, np.float32)
    stream = total(device, initial={"total": first})
    first[:] = 100
    stream.reset()
    strided = np.ones(4)[::2]
    results = [stream.step(x=[1, 1]), stream.step(strided), stream.step({"x": np.ones(2, np.float32)})]
    results[0]["y"][1] = 7
    assert [{k: v.tolist() for k, v in r.items()} for r in results] == [
        {"y": [-2, 7]},
        {"y": [-3, -3]},
        {"y": [-4, -4]},
    ]
    assert repr(stream) == f"<rlx.Stream (x) -> (y) on {device}>"


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_a_batch_may_refill_one_buffer(device):
    def steps(buffer):
        for value in range(1, 4):
            buffer[:] = value
            yield {"x": buffer}

    stream = total(device, depth=3)
    tickets = stream.submit_batch(steps(np.zeros(2, np.float32)))
    assert [ticket.number for ticket in tickets] == [0, 1, 2]
    with pytest.raises(rlx.RingFullError):
        stream.submit(x=[0, 0])
    assert [stream.wait(ticket)["y"][0] for ticket in tickets] == [-1, -3, -6]
    with pytest.raises(rlx.RingFullError):
        stream.submit_batch(itertools.repeat({"x": [1, 1]}))
    with pytest.raises(ValueError, match="is closed"):
        stream.poll(tickets[0])
    assert stream.poll(stream.submit(x=[1, 1]))["y"][0] == -7


def test_state_moves_between_devices(tmp_path):
    stream, resumed = total("sim"), total()
    stream.step(x=[1, 2])
    stream.save(tmp_path / "état.safetensors")
    resumed.restore(tmp_path / "état.safetensors")
    resumed.step(x=[1, 1])
    stream.restore(resumed.state())
    assert stream.state()["total"].tolist() == [2, 3]
    with pytest.raises(ValueError, match=r"expected f32\[2\], found f64\[2\]"):
        stream.restore({"total": np.zeros(2)})
    with pytest.raises(FileNotFoundError):
        stream.restore(tmp_path / "absent")
    with pytest.raises(OSError, match="cannot write"):
        stream.save(tmp_path / "absent" / "state")


def test_a_stream_of_another_model_reads_the_state_on_the_device():
    source = total("sim")
    reader = rlx.load(models.double([2]), device="sim").stream(shared={"x": source.share("total")})
    source.submit(x=[1, 2])
    assert reader.step()["y"].tolist() == [2, 4]


def test_bytes_of_any_kind_are_taken_up_to_the_bound():
    echo = rlx.load(models.text("input data: u8[4]", "input n: i32[]", "output data, n"))
    stream = echo.stream(bytes={"data": ("n", 3)})
    for data in [b"abc", b"", bytearray(b"x"), memoryview(b"abcd")[::2], np.arange(2, dtype=np.uint8)]:
        results = stream.step(data)
        assert (results["data"].tobytes(), results["n"]) == (bytes(data).ljust(4, b"\0"), len(data))
    with pytest.raises(rlx.InputError, match="at most 3 bytes, found 4"):
        stream.step(b"abcd")


@pytest.mark.parametrize("layout", [0, 1])
def test_an_lstm_with_open_sizes_starts_from_zeros_or_from_what_is_given(layout):
    random = np.random.default_rng(0)
    weights = {"w": random.normal(size=(1, 16, 3)), "r": random.normal(size=(1, 16, 4))}
    weights = {name: array.astype(np.float32) for name, array in weights.items()}
    node = helper.make_node("LSTM", ["x", "w", "r", "", "", "h0"], ["y", "h"], layout=layout)
    order = slice(None, None, 1 - 2 * layout)
    inputs = {"x": [*["time", "batch"][order], 3], "h0": [*[1, "batch"][order], 4]}
    proto = models.onnx_model([node], inputs, {"y": None, "h": None}, weights)
    model = rlx.load(proto.SerializeToString())
    x, h0 = random.normal(size=(*[5, 2][order], 3)), random.normal(size=(*[1, 2][order], 4))
    for initial in [{}, {"h0": h0}]:
        expected, stream = model(x=x, h0=initial.get("h0", 0 * h0)), model.stream(initial=initial)
        results = [stream.step(x=x.take(step, layout)) for step in range(5)]
        ys = np.stack([result["y"] for result in results], layout)
        np.testing.assert_allclose(ys, expected["y"], atol=1e-6)
        np.testing.assert_allclose(results[-1]["h"], expected["h"], atol=1e-6)
    with pytest.raises(rlx.InputError, match="expected at least one step"):
        stream.step(x=x.take([], layout))


def test_an_array_gives_the_same_step_however_it_lies_in_memory():
    stream, x = total(), np.array([1, 2], np.float32)
    unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1)
    forms = [x, unaligned, x.astype(">f4"), x.repeat(2)[::2], x.astype(np.int32), x]
    results = [stream.step(form)["y"] for form in forms] + [stream.step(x=form)["y"] for form in forms]
    assert [y.tolist() for y in results] == [[-n, -2 * n] for n in range(1, 13)]
    for args, kwargs in [([x], {"x": x}), ([x, x], {}), ([], {"z": x}), ([x[None]], {}), ([], {})]:
        with pytest.raises(rlx.InputError):
            stream.step(*args, **kwargs)
    with pytest.raises(rlx.InputError, match="mask"):
        stream.step(np.ma.array(x, mask=[0, 1]))
    assert stream.state()["total"].tolist() == [12, 24]


def test_tickets_that_were_dropped_can_be_found():
    stream = total(depth=2, timeout=float("inf"))
    stream.submit_batch([{"x": [1, 1]}] * 2)
    with pytest.raises(rlx.RingFullError):
        stream.step(x=np.ones(2, np.float32))
    assert [stream.wait(ticket)["y"][0] for ticket in stream.tickets()] == [-1, -2]
    assert stream.tickets() == []


def test_a_new_stream_reopens_a_device_that_another_has_lost():
    lost = total("sim", timeout=1e-9)
    with pytest.raises(rlx.DeviceError, match="has not finished"):
        lost.step(x=[1, 1])
    assert total("sim").step(x=[1, 2])["y"].tolist() == [-1, -2]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_deadline_holds_in_the_child_of_a_fork():
    stream = rlx.load(models.COUNT).stream(state={"n": "count"}, initial={"n": 2**62}, timeout=0.05)
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            stream.step()
        except rlx.DeviceError as error:
            os._exit("within 50ms" not in str(error))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_threads_take_turns():
    stream = total()
    threads = [
        threading.Thread(target=lambda x=x: [stream.step(x=x) for _ in range(500)])
        for x in [[1, 2], np.array([1, 2], np.float32)] * 2
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert stream.state()["total"].tolist() == [2000, 4000]


def test_a_step_that_raises_leaves_the_state():
    stream = rlx.load(models.COUNT).stream(state={"n": "count"}, initial={"n": 2**62}, timeout=0.05)
    with pytest.raises(rlx.DeviceError, match="expected a step to finish within 50ms"):
        stream.step()
    assert stream.state() == {"n": 2**62}


def test_a_closed_stream_says_so():
    with total() as stream:
        stream.submit(x=[1, 1])
    stream.close()
    with pytest.raises(ValueError, match="the stream is closed"):
        stream.step(x=[1, 1])


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"deep": 3}, TypeError, "no option"),
        ({"depth": 0}, ValueError, "depth"),
        ({"timeout": -1}, ValueError, "seconds"),
        ({"timeout": float("nan")}, ValueError, "seconds"),
        ({"initial": [1, 2]}, TypeError, "`initial`"),
        ({"initial": {"total": [1, 2, 3]}}, rlx.InputError, r"expected f32\[2\]"),
        ({"shared": {"x": 3}}, TypeError, "`shared`"),
        ({"outputs": "z"}, ValueError, "no output"),
    ],
)
def test_wrong_options_are_refused(options, error, words):
    with pytest.raises(error, match=words):
        total(**options)
