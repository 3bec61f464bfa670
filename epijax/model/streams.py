"""The uniform draws of one run. Each is a hash of the run's seed, a purpose and a person.

So a draw is the same on every device and in every part of a resumed run, and none has to be kept.
`engine.kernels.noise` makes the same ones in Numba.
"""

import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base import randomness
from epijax.model.scenario import Scenario

_GOLDEN_RATIO = np.uint32(0x9E3779B9)


def hash_keys(random_seed: Any) -> Any:
    """(4, ...) two keys for the thresholds and two for the timing, from (words, ...) seeds."""
    # Neighbouring seeds would only swap the people's draws, unless they are scrambled first.
    keys = np.arange(4, dtype=np.uint32).reshape(4, *[1] * (random_seed.ndim - 1))
    for word in random_seed:
        keys = randomness.scramble(keys, _GOLDEN_RATIO, word[None])
    return keys


def personal_uniforms(random_seed: jax.Array, scenario: Scenario) -> jax.Array:
    """(2, people) one draw for each person's threshold, and one for their spontaneous step."""
    keys = hash_keys(random_seed)
    return jnp.stack([_uniforms(keys[0], keys[1], scenario), _uniforms(keys[2], keys[3], scenario)])


def named_uniforms(
    random_seed: jax.Array, scenario: Scenario, purpose: str, step: Any = 0
) -> jax.Array:
    """(people,) draws that are independent of those for any other purpose or step."""
    keys = hash_keys(random_seed)
    purpose_word = word_of(purpose)
    step_word = jnp.asarray(step).astype(jnp.uint32)
    first = randomness.scramble(step_word, keys[0], keys[1] ^ purpose_word)
    second = randomness.scramble(step_word, keys[2] ^ purpose_word, keys[3])
    return _uniforms(first, second, scenario)


def word_of(purpose: str) -> np.uint32:
    """What a purpose adds to the keys of its draws."""
    return np.uint32(zlib.crc32(purpose.encode()))


def _uniforms(first_key: jax.Array, second_key: jax.Array, scenario: Scenario) -> jax.Array:
    words = randomness.scramble(scenario.roster.draw_numbers(), first_key, second_key)
    return randomness.uniform(words).astype(float)


def first_success(uniform: jax.Array, chance: jax.Array) -> jax.Array:
    """The step, from 1 on, at which a chance per step first comes up; infinite if it never does.

    It inverts the distribution of that step. `chance` may have a row for each step, of which the
    last holds from then on.
    """
    log_uniform = jnp.log(uniform)
    if jnp.ndim(chance) < 2:
        return _geometric(log_uniform, chance)
    log_misses = jnp.log1p(-chance[:-1])
    log_waits = jnp.cumsum(log_misses, axis=0)
    # Row by row, nothing of steps times people times draws is stored; but it compiles slowly.
    if len(log_waits) < 32:
        misses = sum(1 * (log_wait > log_uniform) for log_wait in log_waits)
    else:
        misses = (log_waits > log_uniform[None]).sum(axis=0)
    on_last_row = _geometric(log_uniform - log_misses.sum(axis=0), chance[-1])
    return misses + jnp.where(misses < len(log_misses), 1, jnp.maximum(on_last_row, 1))


def _geometric(log_uniform: jax.Array, chance: jax.Array) -> jax.Array:
    steps = jnp.ceil(log_uniform / jnp.log1p(-jnp.where(chance > 0, chance, 0.5)))
    return jnp.where(chance > 0, steps, jnp.inf)
