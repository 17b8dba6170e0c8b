"""Programs written with other people's libraries, for `jax_libraries.py` and for the tests.

Each imports its library when it is called.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Program(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def _normal(seed: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def flax_lstm(steps: int = 100, batch: int = 16, inputs: int = 32, hidden: int = 64) -> Program:
    """One step of Adam on an LSTM classifier with dropout. `jax.value_and_grad` is inside it."""
    import flax.linen as nn
    import optax

    class Classifier(nn.Module):
        @nn.compact
        def __call__(self, x: jax.Array) -> jax.Array:
            states = nn.RNN(nn.OptimizedLSTMCell(hidden))(x)
            return nn.Dense(10)(nn.Dropout(0.1, deterministic=False)(states))

    model = Classifier()
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(1e-3))

    def train(params: Any, state: Any, x: jax.Array, labels: jax.Array, key: jax.Array) -> Any:
        def loss(params: Any) -> jax.Array:
            logits = model.apply(params, x, rngs={"dropout": key})
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

        value, gradients = jax.value_and_grad(loss)(params)
        updates, state = optimizer.update(gradients, state, params)
        return value, optax.apply_updates(params, updates), state

    x, key = _normal(0, batch, steps, inputs), jax.random.key(0)
    params = jax.jit(model.init)(key, x)
    labels = np.random.default_rng(1).integers(10, size=(batch, steps), dtype=np.int32)
    return Program(train, (params, optimizer.init(params), x, labels, key))


def dynamax_kalman(steps: int = 1000, states: int = 4, sensors: int = 2) -> Program:
    """The marginal likelihood of a linear Gaussian model, by dynamax's Kalman filter."""
    from dynamax.linear_gaussian_ssm.inference import lgssm_filter, make_lgssm_params

    def likelihood(matrices: dict[str, jax.Array], readings: jax.Array) -> jax.Array:
        return lgssm_filter(make_lgssm_params(**matrices), readings).marginal_loglik

    def eye(size: int, offset: int = 0) -> np.ndarray:
        return np.eye(size, k=offset, dtype=np.float32)

    matrices = {"initial_mean": _normal(0, states), "initial_cov": eye(states),
                "dynamics_weights": 0.9 * eye(states) + 0.1 * eye(states, 2),
                "dynamics_cov": 0.1 * eye(states), "emissions_weights": _normal(1, sensors, states),
                "emissions_cov": 0.5 * eye(sensors)}
    return Program(likelihood, (matrices, _normal(2, steps, sensors)))


def numpyro_volatility(steps: int = 1000) -> Program:
    """The potential that NUTS would follow in a stochastic volatility model with Student's t noise."""
    import numpyro
    import numpyro.distributions as dist
    from numpyro.contrib.control_flow import scan
    from numpyro.infer.util import potential_energy

    def model(returns: jax.Array) -> None:
        persistence = numpyro.sample("persistence", dist.Beta(20.0, 1.5))
        scale = numpyro.sample("scale", dist.HalfNormal(1.0))
        freedom = numpyro.sample("freedom", dist.Gamma(2.0, 0.1))

        def step(level: jax.Array, observed: jax.Array) -> tuple[jax.Array, None]:
            level = persistence * level + scale * numpyro.sample("shock", dist.Normal(0.0, 1.0))
            numpyro.sample("return", dist.StudentT(freedom, 0.0, jnp.exp(level / 2)), obs=observed)
            return level, None

        scan(step, jnp.zeros(()), returns)

    def potential(unconstrained: dict[str, jax.Array], returns: jax.Array) -> jax.Array:
        return potential_energy(model, (returns,), {}, unconstrained)

    unconstrained = {"persistence": np.float32(2), "scale": np.float32(-1.5), "freedom": np.float32(2),
                     "shock": _normal(0, steps)}
    return Program(potential, (unconstrained, _normal(1, steps)))


def diffrax_predators(end: float = 100.0, saved: int = 100) -> Program:
    """Lotka and Volterra's equations, by Tsitouras's method with adaptive steps."""
    import diffrax

    def field(t: jax.Array, y: jax.Array, rates: jax.Array) -> jax.Array:
        return jnp.stack([y[0] * (rates[0] - rates[1] * y[1]), y[1] * (rates[3] * y[0] - rates[2])])

    def solve(rates: jax.Array, first: jax.Array) -> jax.Array:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(field), diffrax.Tsit5(), 0.0, end, 0.1, first, rates,
            saveat=diffrax.SaveAt(ts=np.linspace(0, end, saved)),
            stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=1e-6), throw=False).ys

    return Program(solve, (jnp.array([1.1, 0.4, 0.4, 0.1]), jnp.array([10.0, 5.0])))
