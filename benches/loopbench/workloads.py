"""Twelve loops that people really run, each in the form they would first write it."""

import numpy as np
from case import Carry, Case, Draw, Namespace, Step, Stepped, Tensor, Tensors


def ema(seed: int, steps: int = 20_000, width: int = 64) -> Case:
    """Exponential moving average: bound by memory."""

    def step(xp: Namespace, p: Tensors, carry: Carry, x: Tensors) -> Stepped:
        h = p["a"] * carry[0] + (1.0 - p["a"]) * x["x"]
        return (h,), h

    d = Draw(seed)
    return Case(step, {"a": d.uniform(0.5, 0.99, width)}, {"h": d.normal(width)},
                {"x": d.normal(steps, width)})


def garch(seed: int, steps: int = 100_000) -> Case:
    """GARCH(1,1) likelihood in f64: a scalar chain, bound by latency."""

    def step(xp: Namespace, p: Tensors, carry: Carry, x: Tensors) -> Stepped:
        (variance,), square = carry, x["r"] * x["r"]
        cost = xp.log(variance) + square / variance
        return (p["omega"] + p["alpha"] * square + p["beta"] * variance,), cost

    d = Draw(seed, np.float64)
    params = {"omega": d.exact(0.05), "alpha": d.exact(0.1), "beta": d.exact(0.85)}
    return Case(step, params, {"variance": d.exact(1.0)}, {"r": d.normal(steps)})


def gae(seed: int, steps: int = 2048, envs: int = 256) -> Case:
    """Generalised advantage estimation: runs backwards, with two carries."""

    def step(xp: Namespace, p: Tensors, carry: Carry, x: Tensors) -> Stepped:
        advantage, next_value = carry
        alive = xp.where(x["done"] > 0.5, 0.0, p["gamma"])
        delta = x["reward"] + alive * next_value - x["value"]
        advantage = delta + alive * p["lam"] * advantage
        return (advantage, x["value"]), advantage

    d = Draw(seed)
    xs = {"reward": d.normal(steps, envs), "value": d.normal(steps, envs),
          "done": d.exact(d.uniform(0, 1, steps, envs) > 0.99)}
    return Case(step, {"gamma": d.exact(0.99), "lam": d.exact(0.95)},
                {"advantage": d.normal(envs), "next_value": d.normal(envs)}, xs, reverse=True)


def _cell(step: Step, kind: str, gates: int, seed: int, steps: int, batch: int, inputs: int,
          hidden: int) -> Case:
    d = Draw(seed)
    params = {"wx": d.weight(inputs, gates * hidden), "wh": d.weight(hidden, gates * hidden),
              "b": d.normal(gates * hidden, scale=0.1)}
    init = {name: d.normal(batch, hidden, scale=0.1) for name in ("hc" if kind == "LSTM" else "h")}
    return Case(step, params, init, {"x": d.normal(steps, batch, inputs)}, cell=kind)


def rnn(seed: int, steps: int = 1000, batch: int = 1, inputs: int = 32, hidden: int = 64) -> Case:
    """A small Elman network on one stream."""

    def step(xp: Namespace, p: Tensors, carry: Carry, x: Tensors) -> Stepped:
        h = xp.tanh(x["x"] @ p["wx"] + carry[0] @ p["wh"] + p["b"])
        return (h,), h

    return _cell(step, "RNN", 1, seed, steps, batch, inputs, hidden)


def gru(seed: int, steps: int = 500, batch: int = 1, inputs: int = 80, hidden: int = 256) -> Case:
    """A speech-sized GRU on one stream: bound by the cache."""

    def step(xp: Namespace, p: Tensors, carry: Carry, x: Tensors) -> Stepped:
        (h,), n = carry, hidden
        gx, gh = x["x"] @ p["wx"] + p["b"], h @ p["wh"]
        reset = xp.sigmoid(gx[:, :n] + gh[:, :n])
        keep = xp.sigmoid(gx[:, n:2 * n] + gh[:, n:2 * n])
        h = (1.0 - keep) * xp.tanh(gx[:, 2 * n:] + reset * gh[:, 2 * n:]) + keep * h
        return (h,), h

    return _cell(step, "GRU", 3, seed, steps, batch, inputs, hidden)


def lstm(seed: int, steps: int = 200, batch: int = 32, inputs: int = 64, hidden: int = 128) -> Case:
    """A batched LSTM: bound by multiply-adds."""

    def step(xp: Namespace, p: Tensors, carry: Carry, x: Tensors) -> Stepped:
        (h, c), n = carry, hidden
        g = x["x"] @ p["wx"] + h @ p["wh"] + p["b"]
        c = xp.sigmoid(g[:, n:2 * n]) * c + xp.sigmoid(g[:, :n]) * xp.tanh(g[:, 2 * n:3 * n])
        h = xp.sigmoid(g[:, 3 * n:]) * xp.tanh(c)
        return (h, c), h

    return _cell(step, "LSTM", 4, seed, steps, batch, inputs, hidden)


def mamba(seed: int, steps: int = 1024, batch: int = 2, width: int = 512, state: int = 16) -> Case:
    """The selective scan of a state-space model."""

    def step(xp: Namespace, p: Tensors, carry: Carry, x: Tensors) -> Stepped:
        dt = x["dt"][:, :, None]
        h = xp.exp(dt * p["a"]) * carry[0] + dt * x["u"][:, :, None] * x["b"][:, None, :]
        return (h,), xp.sum(h * x["c"][:, None, :], axis=2) + p["d"] * x["u"]

    d = Draw(seed)
    xs = {"u": d.normal(steps, batch, width), "dt": d.uniform(0.001, 0.1, steps, batch, width),
          "b": d.normal(steps, batch, state), "c": d.normal(steps, batch, state)}
    return Case(step, {"a": d.uniform(-8, -0.5, width, state), "d": d.normal(width)},
                {"h": d.normal(batch, width, state)}, xs)


def kalman(seed: int, steps: int = 10_000) -> Case:
    """A Kalman filter with four states and two sensors, in f64: tiny matrices."""

    def step(xp: Namespace, p: Tensors, carry: Carry, x: Tensors) -> Stepped:
        mean, cov = p["f"] @ carry[0], p["f"] @ carry[1] @ p["f"].T + p["q"]
        s = p["h"] @ cov @ p["h"].T + p["r"]
        a, b, c, e = s[0:1, 0:1], s[0:1, 1:2], s[1:2, 0:1], s[1:2, 1:2]
        adjugate = xp.concatenate([xp.concatenate([e, -b], axis=1),
                                   xp.concatenate([-c, a], axis=1)], axis=0)
        gain = cov @ p["h"].T @ (adjugate / (a * e - b * c))
        mean = mean + gain @ (x["z"] - p["h"] @ mean)
        cov = cov - gain @ p["h"] @ cov
        return (mean, 0.5 * (cov + cov.T)), mean

    d = Draw(seed, np.float64)
    params = {"f": d.exact(0.98 * np.eye(4) + 0.1 * np.eye(4, k=2)), "q": d.exact(0.05 * np.eye(4)),
              "h": d.exact(np.eye(2, 4)), "r": d.exact(0.5 * np.eye(2))}
    return Case(step, params, {"mean": d.normal(4, 1), "cov": d.exact(np.eye(4))},
                {"z": d.normal(steps, 2, 1)})


def hmm(seed: int, steps: int = 4000, states: int = 32) -> Case:
    """The forward algorithm of a hidden Markov model, in log space."""

    def step(xp: Namespace, p: Tensors, carry: Carry, x: Tensors) -> Stepped:
        paths = carry[0][:, None] + p["transition"]
        top = xp.max(paths, axis=0)
        alpha = top + xp.log(xp.sum(xp.exp(paths - top), axis=0)) + x["emission"]
        peak = xp.max(alpha, axis=0)
        return (alpha - peak,), peak

    d = Draw(seed)
    return Case(step, {"transition": d.normal(states, states)}, {"alpha": d.normal(states)},
                {"emission": d.normal(steps, states)})


def oscillators(seed: int, steps: int = 2000, count: int = 1024) -> Case:
    """An ensemble of driven, damped pendulums under Runge-Kutta 4."""

    def step(xp: Namespace, p: Tensors, carry: Carry, x: Tensors) -> Stepped:
        def pull(angle: Tensor, speed: Tensor) -> Tensor:
            return x["drive"] - p["stiffness"] * xp.sin(angle) - p["damping"] * speed

        (q, v), dt = carry, 0.01
        a1 = pull(q, v)
        v2 = v + 0.5 * dt * a1
        a2 = pull(q + 0.5 * dt * v, v2)
        v3 = v + 0.5 * dt * a2
        a3 = pull(q + 0.5 * dt * v2, v3)
        v4 = v + dt * a3
        a4 = pull(q + dt * v3, v4)
        return (q + dt / 6 * (v + 2.0 * (v2 + v3) + v4),
                v + dt / 6 * (a1 + 2.0 * (a2 + a3) + a4)), None

    d = Draw(seed)
    params = {"stiffness": d.uniform(1, 4, count), "damping": d.uniform(0.1, 0.3, count)}
    return Case(step, params, {"angle": d.uniform(-1, 1, count), "speed": d.uniform(-1, 1, count)},
                {"drive": d.normal(steps, scale=0.3)})


def neural_ode(seed: int, steps: int = 200, batch: int = 64, width: int = 8,
               hidden: int = 64) -> Case:
    """A three-layer perceptron as a vector field, under the midpoint rule."""

    def step(xp: Namespace, p: Tensors, carry: Carry, x: Tensors) -> Stepped:
        def field(y: Tensor) -> Tensor:
            return xp.tanh(xp.tanh(y @ p["w1"] + p["b1"]) @ p["w2"] + p["b2"]) @ p["w3"]

        (y,) = carry
        y = y + x["dt"] * field(y + 0.5 * x["dt"] * field(y))
        return (y,), y

    d = Draw(seed)
    params = {"w1": d.weight(width, hidden), "b1": d.normal(hidden, scale=0.1),
              "w2": d.weight(hidden, hidden), "b2": d.normal(hidden, scale=0.1),
              "w3": d.weight(hidden, width)}
    return Case(step, params, {"state": d.normal(batch, width)},
                {"dt": d.uniform(0.005, 0.015, steps)})


def wave(seed: int, steps: int = 1000, side: int = 128) -> Case:
    """A periodic 2-D wave equation, differentiated for the medium as in seismic inversion."""

    def step(xp: Namespace, p: Tensors, carry: Carry, x: Tensors) -> Stepped:
        u, previous = carry
        around = (xp.concatenate([u[1:], u[:1]], axis=0) + xp.concatenate([u[-1:], u[:-1]], axis=0)
                  + xp.concatenate([u[:, 1:], u[:, :1]], axis=1)
                  + xp.concatenate([u[:, -1:], u[:, :-1]], axis=1))
        new = 1.99 * u - 0.99 * previous + p["speed"] * (around - 4.0 * u) + p["source"] * x["pulse"]
        return (new, u), None

    d = Draw(seed)
    params = {"speed": d.uniform(0.1, 0.3, side, side), "source": d.normal(side, side, scale=0.1)}
    return Case(step, params, {"u": d.normal(side, side), "previous": d.normal(side, side)},
                {"pulse": d.normal(steps)})


CASES = [ema, garch, gae, rnn, gru, lstm, mamba, kalman, hmm, oscillators, neural_ode, wave]
