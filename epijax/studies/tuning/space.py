"""The coordinates in which parameters are tuned, and their bounds."""

import jax
import jax.numpy as jnp

from epijax.model.paths import Path, whole_fields
from epijax.model.setup import Setup

Values = dict[Path, jax.Array]

_LOG_RANGE = (0.01, 100.0)
_LINEAR_UNIT = 0.2  # so that one learning rate suits logarithms and numbers in [0, 1]


def within_bounds(setup: Setup, values: Values) -> Values:
    """The nearest values at which every field of this setup is valid."""
    values = {path: _bounded(path, value) for path, value in values.items()}
    multipliers = [path for path in values if path.is_multiplier]
    return values | {path: values[path] * _correction(setup, values, path) for path in multipliers}


def _correction(setup: Setup, values: Values, path: Path) -> jax.Array:
    """What brings a multiplier's members back within their field's bounds, despite rounding."""
    field = whole_fields(setup, values)[path.field]
    counted = setup.scenario.members(str(path.group)) & (field != 0)
    ratio = jnp.where(counted, _bounded(Path(path.field, None), field) / field, 1)
    # Overlapping groups share the correction.
    groups = [str(one.group) for one in values if one.is_multiplier and one.field == path.field]
    overlap = jnp.stack([setup.scenario.members(group) for group in groups]).sum(axis=0)
    ratio **= jnp.broadcast_to(1 / jnp.maximum(overlap, 1), ratio.shape)
    return jnp.where(ratio.min() < 1, ratio.min() * (1 - 1e-6), ratio.max())


def _is_logarithmic(path: Path) -> bool:
    return path.is_multiplier or path.domain.open_low


def _bounded(path: Path, value: jax.Array) -> jax.Array:
    domain = path.domain
    low, high = domain.low, domain.high - 1e-3 * domain.open_high
    if _is_logarithmic(path):
        low, high = _LOG_RANGE
    elif path.field == "policy.margin":
        low = 1e-4  # at 0, rounding would decide who adopts
    return jnp.where(value < low, low, jnp.where(value > high, high, value))


def to_search(values: Values) -> Values:
    return {
        path: jnp.log(value) if _is_logarithmic(path) else value / _LINEAR_UNIT
        for path, value in values.items()
    }


def from_search(position: Values) -> Values:
    return {
        path: jnp.exp(place) if _is_logarithmic(path) else place * _LINEAR_UNIT
        for path, place in position.items()
    }
