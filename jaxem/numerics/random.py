"""Seeds, and counter-based random numbers for starts.

A value depends only on the seed and its counter, so it is the same in either dtype, in any batch and under any
padding. An integer hash compiles several times faster than JAX's generator.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxem.numerics.arrays import AnyArray, DType, cache_trace, get_namespace

type Seed = int | np.integer | AnyArray  # an integer or a JAX key

_GOLDEN_RATIO = np.uint32(0x9E3779B9)
_OFFSET = np.uint32(0x7F4A7C15)
_MURMUR_MULTIPLIERS = np.uint32(0x85EBCA6B), np.uint32(0xC2B2AE35)


def convert_seed(seed: Seed) -> AnyArray:
    """Convert an integer or a JAX key to two 32-bit words. `3` and `jax.random.key(3)` give the same words."""
    if isinstance(seed, int | np.integer):
        return np.array([int(seed) >> 32 & 0xFFFFFFFF, int(seed) & 0xFFFFFFFF], np.uint32)
    if isinstance(seed, Array) and jnp.issubdtype(seed.dtype, jax.dtypes.prng_key):
        seed = jax.random.key_data(seed)
    xp = get_namespace(seed)
    array = xp.asarray(seed)
    if array.dtype.kind not in "iu" or array.shape not in ((), (2,), (4,)):
        raise TypeError(f"seed must be one integer or one JAX key; got dtype {array.dtype} and shape {array.shape}")
    words = array.astype(np.uint32)
    converted: AnyArray = words[-2:] if array.ndim else xp.stack([xp.zeros_like(words), words])
    return converted


@cache_trace
def hash_counter(state: ArrayLike, counter: ArrayLike) -> Array:
    """Derive a 32-bit state from a state and a counter, with the finalizer of MurmurHash3 (Appleby 2011)."""
    bits = state + jnp.asarray(counter).astype(np.uint32) * _GOLDEN_RATIO + _OFFSET
    bits = (bits ^ (bits >> 16)) * _MURMUR_MULTIPLIERS[0]
    bits = (bits ^ (bits >> 13)) * _MURMUR_MULTIPLIERS[1]
    return bits ^ (bits >> 16)


def hash_seed(words: AnyArray) -> Array:
    return hash_counter(words[0], words[1])


def generate_uniform(state: ArrayLike, counter: ArrayLike, dtype: DType) -> Array:
    """Return a value in (0, 1) for each counter. It has 23 random bits, and so is exact in float32."""
    integer = (hash_counter(state, counter) >> 9).astype(np.int32).astype(dtype)
    return (integer + 0.5) * 2.0**-23


def split_seed(words: AnyArray, count: int) -> AnyArray:
    """Derive (count, 2) distinct seeds. JAX's generator gives independent streams for any two distinct keys."""
    indices = np.arange(count, dtype=np.uint32)[:, None]
    seeds: AnyArray = words + indices * np.array([_GOLDEN_RATIO, _MURMUR_MULTIPLIERS[0]]) + _OFFSET
    return seeds


def create_key(words: AnyArray) -> Array:
    key: Array = jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32")
    return key
