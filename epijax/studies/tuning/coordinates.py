"""The coordinates in which tuning moves, and the bounds within which it stays."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from epijax.model.parameters import ParameterPath, domain_of, whole_fields
from epijax.model.setup import Setup

Values = dict[ParameterPath, jax.Array]

_SCATTER = 0.7  # of the other starts around the first, in the search's coordinates
_LOG_RANGE = (0.01, 100.0)
_LINEAR_UNIT = 0.2  # so that one learning rate suits logarithms and numbers in [0, 1]


def to_position(values: Values) -> Values:
    """Weights, factors and multipliers move in logarithms, and other numbers in a plain unit."""
    return {
        path: jnp.log(value) if _is_logarithmic(path) else value / _LINEAR_UNIT
        for path, value in values.items()
    }


def to_values(position: Values) -> Values:
    """The inverse of `to_position`."""
    return {
        path: jnp.exp(place) if _is_logarithmic(path) else place * _LINEAR_UNIT
        for path, place in position.items()
    }


def scatter(first: Values, starts: int, generator: np.random.Generator) -> Values:
    """Positions for the given values and for others around them, with the starts last."""

    def around(place: jax.Array) -> jax.Array:
        # One shift for a whole array, as independent ones would average out.
        shifts = _SCATTER * generator.normal(size=starts) * (np.arange(starts) > 0)
        return place[..., None] + np.broadcast_to(shifts, (*place.shape, starts))

    return {path: around(place) for path, place in to_position(first).items()}


@jax.jit
def projected(setup: Setup, position: Values) -> tuple[Values, Values]:
    """For each start, the nearest valid position and its values."""
    values = jax.vmap(partial(within_bounds, setup), in_axes=-1, out_axes=-1)(to_values(position))
    return to_position(values), values


def within_bounds(setup: Setup, values: Values) -> Values:
    """The nearest values at which every field of this setup is valid."""
    values = {path: _bounded(setup, path, value) for path, value in values.items()}
    multipliers = [path for path in values if path.is_multiplier]
    return values | {path: values[path] * _correction(setup, values, path) for path in multipliers}


def _correction(setup: Setup, values: Values, path: ParameterPath) -> jax.Array:
    """What brings a multiplier's members back within their field's bounds, despite rounding."""
    field = whole_fields(setup, values)[path.field]
    counted = setup.scenario.members(str(path.group)) & (field != 0)
    ratio = jnp.where(counted, _bounded(setup, ParameterPath(path.field, None), field) / field, 1)
    # Overlapping groups share the correction.
    groups = [
        str(other.group) for other in values if other.is_multiplier and other.field == path.field
    ]
    overlap = jnp.stack([setup.scenario.members(group) for group in groups]).sum(axis=0)
    ratio **= jnp.broadcast_to(1 / jnp.maximum(overlap, 1), ratio.shape)
    return jnp.where(ratio.min() < 1, ratio.min() * (1 - 1e-6), ratio.max())


def _is_logarithmic(path: ParameterPath) -> bool:
    return path.is_multiplier or path.domain.open_low


def _bounded(setup: Setup, path: ParameterPath, value: jax.Array) -> jax.Array:
    domain = domain_of(setup, path)
    low, high = domain.low, domain.high - 1e-3 * domain.open_high
    if _is_logarithmic(path):
        low, high = _LOG_RANGE
    elif path.field == "policy.margin":
        low = 1e-4  # at 0, rounding would decide who adopts
    return jnp.where(value < low, low, jnp.where(value > high, high, value))
