"""The score function: an unbiased gradient for any rule that gives its histories' probability.

    d E[f] = E[df + (f - baseline) * d log P(history)]

The baseline is the mean of the other runs, which a run's own draws cannot affect. It is plain JAX,
so it runs on any device and for any dynamics, but it needs far more runs than counterfactuals do.
"""

from collections.abc import Callable, Mapping
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from epijax.engine.backends.counterfactual import refuse_second_derivative
from epijax.engine.backends.dense import measure_batch
from epijax.engine.forcing import Forcing
from epijax.errors import InputError
from epijax.model.noise import Sampled
from epijax.model.parameters import ParameterPath
from epijax.model.run import Run
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup
from epijax.model.sparse import dense_product


def scored_runs(
    setup: Setup,
    summary: Callable[[Scenario, Run], Any],
    steps: int,
    keys: jax.Array,
    *,
    values: Mapping[ParameterPath, jax.Array] = {},
    until: int | None = None,
) -> tuple[Any, jax.Array]:
    """The summary of each run, and the (people, runs) terms of its history's log probability.

    Args:
        setup: A model that `has_log_prob`.
        summary: What to keep of a run. It comes back with the runs on the last axis.
        steps: The length of a run.
        keys: (2, runs) the key of each run.
        values: Parameters that differ between the runs, which are on the last axis.
        until: The step at which the policy expects the run to end, if that is later.
    """
    return measure_batch(
        setup, dict(values), steps, summary, draws=keys, until=until, of_rule=_log_prob
    )


def _log_prob(drawn_rule: Any, state: Any, run: Run) -> jax.Array:
    terms = drawn_rule.log_prob(state, run)
    if jnp.shape(terms) != run.spend.shape:
        raise InputError(f"log_prob returned shape {jnp.shape(terms)}. Return a term per person.")
    return terms


def forced_runs(
    setup: Setup,
    summary: Callable[[Scenario, Run], Any],
    steps: int,
    keys: jax.Array,
    *,
    values: Mapping[ParameterPath, jax.Array] = {},
    until: int | None = None,
) -> tuple[Any, jax.Array]:
    """The twins of `scored_runs` of a `Sampled` rule, with one opening forced in each.

    It gives their summaries, and the (runs,) terms for `forced_sum`.
    """
    return measure_batch(
        setup._replace(rule=Forcing.of(cast(Sampled, setup.rule), steps)),
        dict(values),
        steps,
        summary,
        draws=keys,
        until=until,
        of_rule=lambda rule, state, run: state.forcing.term.sum(),
    )


def forced_sum(samples: jax.Array, forced: jax.Array, terms: jax.Array) -> jax.Array:
    """0, with the gradient that `scored_sum` misses, from (..., runs) samples and their twins."""
    return gradient_only(dense_product(jax.lax.stop_gradient(forced - samples), terms))


def scored_sum(
    samples: jax.Array,
    log_prob: jax.Array,
    *,
    credit: jax.Array | None = None,
    weights: jax.Array | None = None,
) -> jax.Array:
    """The sum over the runs, whose gradient in JAX is the score function's estimate.

    Args:
        samples: (..., runs) what is summed.
        log_prob: (people, runs) as from `scored_runs`.
        credit: (people, runs) for (runs,) samples: the part of each sample that a person's draws
            can affect. Leaving out the rest lowers the noise. By default it is all of it.
        weights: (runs,) how much each run counts; by default 1.
    """
    runs = samples.shape[-1]
    weights = jnp.ones(runs, samples.dtype) if weights is None else weights
    score = gradient_only(log_prob) * weights[None]

    def above_the_others(values: jax.Array) -> jax.Array:
        others = (values.sum(axis=-1, keepdims=True) - values) / max(runs - 1, 1)
        return jax.lax.stop_gradient(values - others)

    total = dense_product(samples, weights)
    if credit is None:
        return total + dense_product(above_the_others(samples), score.sum(axis=0))
    return total + (above_the_others(credit) * score).sum()


@jax.custom_jvp
def gradient_only(value: jax.Array) -> jax.Array:
    """0, with the first derivative of `value`. It refuses a second, which would be biased."""
    return _zeros_of(value)


@gradient_only.defjvp
def _first_derivative(primals: Any, tangents: Any) -> Any:
    zero = _without_derivative(primals[0])
    return zero, (1 + zero) * tangents[0]


@jax.custom_jvp
def _without_derivative(value: jax.Array) -> jax.Array:
    return _zeros_of(value)


def _zeros_of(value: jax.Array) -> jax.Array:
    """Unlike `zeros_like`, they are mapped by `vmap` if the value is, as its derivative will be.

    The compiler still sees that they do not depend on it.
    """
    return jnp.where(False, value, 0)


_without_derivative.defjvp(lambda *_: refuse_second_derivative())


def unknown_gradient(value: jax.Array, where: jax.Array | bool) -> jax.Array:
    """0, with a gradient of NaN in some of `value`. No run shows what the impossible would do."""
    return gradient_only((value * jnp.where(where, np.nan, 0)).sum())
