"""What every `random_seed` argument means."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epijax.errors import InputError
from epijax.model.domains import whole_number


def numpy_generator(random_seed: Any) -> np.random.Generator:
    """A private generator. An integer under 2**32 and `jax.random.key` of it give the same one."""
    if _is_key(random_seed):
        return np.random.default_rng(np.asarray(jax.random.key_data(random_seed)).tolist())
    return np.random.default_rng(divmod(whole_number("random_seed", random_seed, 0), 2**32))


def seed_words(random_seed: Any) -> jax.Array:
    """A row of uint32 for an integer or a key, either of which may be traced."""
    if _is_key(random_seed):
        words = jax.random.key_data(random_seed)
    elif isinstance(random_seed, jax.core.Tracer):
        words = jnp.stack([0 * random_seed, random_seed]).astype(jnp.uint32)
    else:
        high, low = divmod(whole_number("random_seed", random_seed, 0), 2**32)
        words = jnp.asarray(np.array([high % 2**32, low], np.uint32))
    if words.ndim != 1:
        raise InputError("random_seed holds several keys. Give one, or vmap over them.")
    return words


def _is_key(given: Any) -> bool:
    if not isinstance(given, jax.Array | np.ndarray):
        return False
    is_raw = given.ndim > 0 and given.dtype == np.uint32
    return is_raw or jnp.issubdtype(given.dtype, jax.dtypes.prng_key)
