"""Adam from many starts at once."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax


def magnitude(values: jax.Array) -> jax.Array:
    """The absolute value, with slope 0 at 0. That of `jnp.abs` is 1 there."""
    return values * jnp.sign(values)


def descend(
    losses: Callable[[Any, jax.Array], jax.Array], start: Any, steps: int, rate: float
) -> Any:
    """The parameters after `steps`, as the rate falls a thousandfold along a cosine.

    `losses(parameters, step)` gives a loss per start. Adam treats each number alone, so
    descending their sum keeps the starts independent.
    """
    optimiser = optax.adam(optax.cosine_decay_schedule(rate, steps, alpha=1e-3))

    def advance(step: jax.Array, carried: tuple[Any, Any]) -> tuple[Any, Any]:
        parameters, state = carried
        gradient = jax.grad(lambda trial: losses(trial, step).sum())(parameters)
        updates, state = optimiser.update(gradient, state)
        return optax.apply_updates(parameters, updates), state

    return jax.lax.fori_loop(0, steps, advance, (start, optimiser.init(start)))[0]
