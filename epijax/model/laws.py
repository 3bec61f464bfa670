"""The laws from which `Sampled` draws what it adds to a threshold."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from epijax.base.meshes import varying_like
from epijax.errors import InputError, suggest

LOGISTIC, NORMAL, UNIFORM, BETA = LAWS = "logistic", "normal", "uniform", "beta"
EXPONENTIAL = "exponential"  # of how long someone holds out against a `CumulativeChance`
OF_KERNELS = (LOGISTIC, NORMAL, UNIFORM, EXPONENTIAL)
# Each law's standard deviation over that of the logistic one, at the same scale.
WIDTHS = {LOGISTIC: 1.0, NORMAL: 3**0.5 / np.pi, UNIFORM: 1 / np.pi, BETA: 3**0.5 / np.pi}
_EDGE, _HALVINGS = 1e-3, 26


def check_law(law: Any) -> str:
    """One of `LAWS`."""
    if not isinstance(law, str) or law not in LAWS:
        raise InputError(f"There is no law {law!r}. {suggest(law, LAWS)}")
    return law


def offsets(uniform: jax.Array, scale: Any, law: str = LOGISTIC, mean: Any = None) -> jax.Array:
    """The offsets at these quantiles. `kernels.noise` is the same in Numba, but for Beta."""
    if law == BETA:
        mean, a, b = beta_shapes(mean, scale, jnp)
        upper = uniform > 0.5  # each tail is found from its own end, where floats are dense
        near = _lower_beta(jnp.where(upper, 1 - uniform, uniform), *_swapped(upper, a, b))
        return jnp.where(upper, 1 - near, near) - mean
    if law == NORMAL:
        return scale * special.ndtri(uniform)
    if law == EXPONENTIAL:
        return scale * -jnp.log(1 - uniform)
    return scale * (2 * uniform - 1 if law == UNIFORM else jnp.log(uniform / (1 - uniform)))


def log_between(low: jax.Array, high: jax.Array, scale: Any, law: str = LOGISTIC) -> jax.Array:
    """The log chance of an offset above `low` and up to `high`, without the cancellation."""
    if law == LOGISTIC:
        width = jnp.log(-jnp.expm1((low - high) / scale))
        return jax.nn.log_sigmoid(high / scale) + jax.nn.log_sigmoid(-low / scale) + width
    if law == UNIFORM:
        return jnp.log((jnp.clip(high / scale, -1, 1) - jnp.clip(low / scale, -1, 1)) / 2)
    low, high = (jnp.clip(end / scale, -30, 30) for end in (low, high))
    is_upper = low + high > 0
    low, high = jnp.where(is_upper, -high, low), jnp.where(is_upper, -low, high)
    below = special.log_ndtr(high)
    return below + jnp.log(-jnp.expm1(special.log_ndtr(low) - below))


def beta_shapes(mean: Any, scale: Any, xp: Any = np) -> tuple[Any, Any, Any]:
    """The mean, a and b of a law whose standard deviation is 2 * scale * sqrt(mean (1 - mean))."""
    mean, total = xp.clip(mean, _EDGE, 1 - _EDGE), 0.25 / scale**2 - 1
    return mean, mean * total, (1 - mean) * total


def offset_law(law: str, scale: Any, mean: Any) -> Any:
    """The same law as a distribution of SciPy, for beliefs that are cut off in a far tail."""
    from scipy import stats  # slow to import

    if law == BETA:
        mean, a, b = beta_shapes(mean, scale)
        return stats.beta(a, b, -mean)
    if law == UNIFORM:
        return stats.uniform(-scale, 2 * scale)
    return (stats.norm if law == NORMAL else stats.logistic)(0, scale)


def _swapped(where: jax.Array, a: Any, b: Any) -> tuple[jax.Array, jax.Array]:
    return jnp.where(where, b, a), jnp.where(where, a, b)


def _lower_beta(chance: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    """Bisection on the log odds, as Newton's method strays when a shape is tiny."""
    a, b = jax.lax.stop_gradient((a, b))  # `betainc` has none, and offsets are only compared

    def halved(_: int, ends: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        middle = (ends[0] + ends[1]) / 2
        is_short = special.betainc(a, b, jax.nn.sigmoid(middle)) < chance
        return jnp.where(is_short, middle, ends[0]), jnp.where(is_short, ends[1], middle)

    zeros = jnp.zeros_like(chance * a)
    low, high = jax.lax.fori_loop(0, _HALVINGS, halved, varying_like((zeros - 30, zeros + 15)))
    return jax.nn.sigmoid((low + high) / 2)
