"""What every `random_seed` argument means."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epijax.model.domains import whole_number


def numpy_generator(random_seed: Any) -> np.random.Generator:
    """A private generator. An integer under 2**32 and `jax.random.key` of it give the same one."""
    if isinstance(random_seed, jax.Array) and (random_seed.ndim or _is_key(random_seed)):
        words = np.asarray(jax.random.key_data(random_seed)).tolist()
    else:
        words = list(divmod(whole_number("random_seed", random_seed, 0), 2**32))
    return np.random.default_rng(words)


def _is_key(array: jax.Array) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
