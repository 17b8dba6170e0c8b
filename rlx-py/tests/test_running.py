"""Threads, signals and forks. Each script has a process of its own, and ends it if it hangs."""

import sys
from concurrent.futures import ThreadPoolExecutor

import models
import numpy as np
import pytest

import rlx

posix = pytest.mark.skipif(sys.platform == "win32", reason="it needs signals and fork")

PRELUDE = """
        import contextlib, faulthandler, glob, os, signal, threading, time, numpy as np, models, rlx
        faulthandler.dump_traceback_later(100, exit=True)

        def in_child(work):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                try:
                    work()
                except BaseException as error:
                    print(repr(error), flush=True)
                    os._exit(1)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0

        def interrupt(call):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                call()
            except KeyboardInterrupt:
                return
            raise AssertionError("it was not interrupted")

        signal.signal(signal.SIGINT, signal.default_int_handler)
        count, FOREVER = rlx.load(models.COUNT), 2**62
"""


def test_threads_share_a_model():
    model = rlx.load(models.rnn().SerializeToString())
    weights = model.weights().values()

    def check(turn):
        inputs = models.rnn_inputs(300 + turn % 5)
        expected = models.rnn_states(*inputs.values(), *weights)
        np.testing.assert_allclose(model(inputs)["hs"], expected, atol=1e-4)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(100)))


@posix
def test_ctrl_c_ends_a_run_and_leaves_the_model_usable(python):
    """The timer's thread can send the signal only if the GIL has been released."""
    script = """
        for short_calls in (0, 50, 0, 50):
            assert all(count(n)["count"] == n for n in range(short_calls))
            interrupt(lambda: count(FOREVER))
            time.sleep(0.3)
    """
    python(PRELUDE + script)


@posix
def test_a_handler_runs_during_a_long_call_and_ends_it_only_by_raising(python):
    script = """
        ticks = []

        def tick(*_):
            ticks.append(1)
            if len(ticks) == 10:
                raise TimeoutError

        [count(1) for _ in range(50)]
        signal.signal(signal.SIGALRM, tick)
        signal.setitimer(signal.ITIMER_REAL, 0.03, 0.03)
        try:
            count(FOREVER)
        except TimeoutError:
            signal.setitimer(signal.ITIMER_REAL, 0)
            print("ended")
    """
    assert python(PRELUDE + script) == "ended\n"


def test_a_long_call_after_short_ones_is_right():
    count = rlx.load(models.COUNT)
    for n in [1] * 20 + [10**9, 2]:
        assert count(n)["count"] == n


@posix
def test_the_child_of_a_fork_has_threads_of_its_own(python):
    script = """
        x = np.ones((512, 512), np.float32)
        node = models.helper.make_node("MatMul", ["x", "x"], ["y"])
        source = models.onnx_model([node], {"x": ["n", "n"]}, {"y": None}).SerializeToString()
        model = rlx.load(source, threads=2)
        [(model(x), count(1)) for _ in range(5)]

        def has_helper():
            with contextlib.suppress(OSError):
                return "rlx-1\\n" in [open(name).read() for name in glob.glob("/proc/self/task/*/comm")]

        def work(depth=0):
            assert (model(x)["y"] == 512).all() and (model(x[:300, :300])["y"] == 300).all()
            while os.path.exists("/proc") and not has_helper():
                time.sleep(0.05)
            interrupt(lambda: count(FOREVER))
            if depth == 0:
                in_child(lambda: work(1))

        in_child(work)
        assert (model(x)["y"] == 512).all()
    """
    python(PRELUDE + script)


@posix
def test_a_fork_is_safe_while_other_threads_compile_and_run(python):
    script = """
        model, done = rlx.load(models.reshape()), threading.Event()

        def check(n):
            assert model(np.zeros(2 * n), [2, -1])["y"].shape == (2, n)

        def churn():
            while not done.is_set():
                check(np.random.randint(1, 40))

        threads = [threading.Thread(target=churn, daemon=True) for _ in range(2)]
        [thread.start() for thread in threads]
        for n in range(30, 50):
            in_child(lambda: check(n))
        done.set()
        [thread.join() for thread in threads]
    """
    python(PRELUDE + script)


@posix
def test_a_fork_is_safe_during_the_first_calls_of_all(python):
    # Each child of a parent that has called nothing makes first calls. About 3% meet the fork just so.
    script = """
        model = rlx.load(models.reshape())

        def call():
            assert model(np.zeros(4), [2, -1])["y"].shape == (2, 2)

        def fork_among_first_calls():
            [threading.Thread(target=call, daemon=True).start() for _ in range(2)]
            in_child(call)

        for _ in range(150):
            in_child(fork_among_first_calls)
    """
    python(PRELUDE + script)


@posix
def test_a_gpu_is_refused_in_the_child_of_a_fork(python):
    script = """
        model = rlx.load(models.double([2]), device="sim")
        y = model.on_device([1, 2])["y"]

        def work():
            global model, y
            for use in (lambda: model([1, 2]), y.numpy):
                try:
                    use()
                except rlx.DeviceError as error:
                    print("spawn" in str(error), flush=True)
            del model, y

        in_child(work)
        print(model(y)["y"])
    """
    assert python(PRELUDE + script) == "True\nTrue\n[4. 8.]\n"


def test_the_interpreter_exits_while_another_thread_runs(python):
    script = """
        def spin():
            while True:
                count(1000)

        threading.Thread(target=count, args=[FOREVER], daemon=True).start()
        threading.Thread(target=spin, daemon=True).start()
        time.sleep(0.2)
    """
    python(PRELUDE + script)


@pytest.mark.parametrize("argument", [3, [3], np.int64(3), np.array([3])], ids=lambda x: type(x).__name__)
def test_a_call_on_plain_arguments_runs_no_python(argument):
    """An exit ends a daemon thread wherever it runs Python, and under Rust's frames that aborts."""
    model, entered = rlx.load(models.double(np.shape(argument))), []
    model(argument)
    sys.setprofile(lambda frame, event, _: entered.append(frame.f_code.co_name) if event == "call" else None)
    try:
        model(argument)
    finally:
        sys.setprofile(None)
    assert entered == []
