"""The rules for random bits. JAX builds every distribution from those, with other primitives."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from rlx._native import Value

from .arrays import tensor_type
from .sources import UnsupportedError
from .walk import Site, rule


def _is_default(site: Site, impl: Any) -> bool:
    """Whether the builder has this generator. Any other is traced."""
    return impl.name == "threefry2x32" and bool(site.eqn.ctx.threefry_partitionable)


def _for_each(function: Callable[..., jax.Array], rank: int) -> Callable[..., jax.Array]:
    return function if rank == 0 else jax.vmap(_for_each(function, rank - 1))


@rule("random_seed")
def seed(site: Site, seeds: Value, *, impl: Any) -> Value | list[Value]:
    if _is_default(site, impl):
        return site.b.apply("random_seed", [seeds])
    return site.expand(_for_each(impl.seed, site.aval(0).ndim), [seeds])


@rule("random_split")
def split(site: Site, keys: Value, *, shape: Sequence[int]) -> Value | list[Value]:
    if _is_default(site, impl := site.aval(0).dtype._impl):
        return site.b.random_split(keys, shape)
    each = _for_each(lambda key: impl.split(key, shape), site.aval(0).ndim)
    return site.expand(lambda keys: each(jax.random.key_data(keys)), [keys])


@rule("random_fold_in")
def fold_in(site: Site, keys: Value, data: Value) -> Value | list[Value]:
    if _is_default(site, impl := site.aval(0).dtype._impl):
        return site.b.apply("random_fold_in", [keys, data])
    shape = site.eqn.outvars[0].aval.shape
    each = _for_each(impl.fold_in, len(shape))
    return site.expand(lambda keys, data: each(jnp.broadcast_to(jax.random.key_data(keys), site.shape),
                                               jnp.broadcast_to(data, shape)), [keys, data])


@rule("random_bits")
def bits(site: Site, keys: Value, *, bit_width: int, shape: Sequence[int]) -> Value | list[Value]:
    if _is_default(site, impl := site.aval(0).dtype._impl):
        return site.b.random_bits(keys, site.dtype, shape)
    each = _for_each(lambda key: impl.random_bits(key, bit_width, shape), site.aval(0).ndim)
    return site.expand(lambda keys: each(jax.random.key_data(keys)), [keys])


@rule("threefry2x32")
def threefry(site: Site, *words: Value) -> list[Value]:
    return site.b.threefry(words)


@rule("iota_2x32_shape")
def positions(site: Site, *, shape: Sequence[int]) -> list[Value]:
    return site.b.positions(shape)


@rule("rng_bit_generator")
def bit_generator(site: Site, state: Value, *, algorithm: lax.RandomAlgorithm, **_: Any) -> list[Value]:
    if algorithm == lax.RandomAlgorithm.RNG_THREE_FRY or tensor_type(site.aval(0)) != ("u32", (4,)):
        raise UnsupportedError("`rng_bit_generator`, but for Philox with a state of uint32[4]")
    return site.b.philox_bits(state, *tensor_type(site.eqn.outvars[1].aval))
