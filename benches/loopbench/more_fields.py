"""Five more loops in the form of `other_fields`. They show whether tuning carries over to new loops."""

import jax
import jax.numpy as jnp
from case import Draw
from jax import Array, lax
from other_fields import Loop


def ratings(d: Draw, scale: int) -> Loop:
    """Elo ratings of 397 players, updated after each game, and the loss of each prediction."""

    def losses(p: dict[str, Array], players: Array, won: Array) -> tuple[Array]:
        def game(rating: Array, x: tuple[Array, Array]) -> tuple[Array, Array]:
            (home, away), result = x
            edge = rating[home] - rating[away] + p["home"]
            change = p["rate"] * (result - jax.nn.sigmoid(edge))
            return rating.at[home].add(change).at[away].add(-change), jax.nn.softplus(edge) - result * edge

        return (lax.scan(game, p["start"], (players, won))[1],)

    games, params = 6007 * scale, {"start": d.normal(397), "home": d.exact(0.2), "rate": d.exact(0.1)}
    players = d.rng.integers(0, 397, (games, 2), "int32")
    return losses, (params, players, d.exact(d.uniform(0, 1, games) < 0.5))


def shallow_water(d: Draw, scale: int) -> Loop:
    """Long waves over a sea bed, on a staggered grid with closed walls, as four gauges see them."""

    def gauges(depth: Array, surface: Array) -> tuple[Array]:
        def step(state: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], Array]:
            height, u, v = state
            u = u.at[:, 1:-1].set(0.99 * u[:, 1:-1] - 0.3 * jnp.diff(height, axis=1))
            v = v.at[1:-1].set(0.99 * v[1:-1] - 0.3 * jnp.diff(height, axis=0))
            height = height - 0.3 * (depth + height) * (jnp.diff(u, axis=1) + jnp.diff(v, axis=0))
            return (height, u, v), height[20::40, 30::50]

        start = (surface, jnp.zeros((73, 110)), jnp.zeros((74, 109)))
        return (lax.scan(step, start, length=151 * scale)[1],)

    return gauges, (d.uniform(0.5, 1, 73, 109), d.normal(73, 109, scale=0.01))


def cloth(d: Draw, scale: int) -> Loop:
    """A net of 613 masses and 2,399 springs, by Verlet's method."""

    def settle(stiffness: Array, rest: Array, ends: Array) -> tuple[Array]:
        lengths = jnp.linalg.norm(rest[ends[0]] - rest[ends[1]], axis=1, keepdims=True)

        def step(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
            now, before = state
            along = now[ends[1]] - now[ends[0]]
            strain = 1 - 0.9 * lengths / jnp.linalg.norm(along, axis=1, keepdims=True)
            pull = stiffness[:, None] * along * strain
            force = jnp.zeros_like(now).at[ends[0]].add(pull).at[ends[1]].add(-pull)
            return (now + 0.95 * (now - before) + 0.01 * force, now), None

        return (lax.scan(step, (rest, rest), length=47 * scale)[0][0],)

    first = d.rng.integers(0, 613, 2399)
    ends = jnp.array([first, (first + d.rng.integers(1, 30, 2399)) % 613], "int32")
    return settle, (d.uniform(0.5, 1, 2399), d.normal(613, 3), ends)


def sparse_coding(d: Draw, scale: int) -> Loop:
    """Unrolled FISTA, which codes 23 signals in a dictionary of 157 atoms."""

    def codes(atoms: Array, signals: Array) -> tuple[Array]:
        def step(state: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], None]:
            code, ahead, t = state
            moved = ahead - 0.1 * (ahead @ atoms - signals) @ atoms.T
            shrunk = jnp.sign(moved) * jnp.maximum(jnp.abs(moved) - 0.02, 0)
            later = (1 + jnp.sqrt(1 + 4 * t * t)) / 2
            return (shrunk, shrunk + (t - 1) / later * (shrunk - code), later), None

        nothing = jnp.zeros((23, 157))
        return (lax.scan(step, (nothing, nothing, jnp.ones(())), length=61 * scale)[0][0],)

    return codes, (d.normal(157, 59, scale=59**-0.5), d.normal(23, 59))


def epidemic(d: Draw, scale: int) -> Loop:
    """A renewal equation for 29 regions that mix, with a memory of three weeks."""

    def cases(p: dict[str, Array]) -> tuple[Array]:
        def day(state: tuple[Array, Array], growth: Array) -> tuple[tuple[Array, Array], Array]:
            recent, susceptible = state
            pressure = jnp.exp(growth) * (p["mixing"] @ (jax.nn.softmax(p["delays"]) @ recent))
            new = susceptible * -jnp.expm1(-pressure)
            recent = jnp.concatenate([new[None], recent[:-1]])
            return (recent, susceptible - new + 0.01 * (1 - susceptible)), new

        return (lax.scan(day, (jnp.full((21, 29), 1e-3), jnp.ones(29)), p["growth"])[1],)

    growth = 0.3 + d.normal(731 * scale, 29, scale=0.1)
    return cases, ({"mixing": d.uniform(0, 2 / 29, 29, 29), "delays": d.normal(21), "growth": growth},)


LOOPS = [ratings, shallow_water, cloth, sparse_coding, epidemic]
