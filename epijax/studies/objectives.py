"""What `tune` minimises: some metrics, a loss to descend on, and a score for the exact model."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.errors import InputError
from epijax.model.people import REST
from epijax.model.setup import Setup
from epijax.studies.measures import Metric, find_metric, find_metrics, measure

_COST_ALLOWANCE = 0.01


class Objective(NamedTuple):
    """Both functions take the values of `metrics`, now and before tuning."""

    metrics: dict[str, Metric]
    loss: Callable[[jax.Array, jax.Array], jax.Array]
    score: Callable[[np.ndarray, np.ndarray], float]  # infinite where a limit is broken


def find_objective(setup: Setup, objective: str | Metric, steps: int) -> Objective:
    """The standard fair objective, or a single metric."""
    scenario = setup.scenario
    if objective != "fair":
        metrics = {"objective": find_metric(scenario, objective)}
        metrics |= find_metrics(scenario, ["cost", "adoption"])
        return Objective(metrics, _first, lambda now, _: float(now[0]))

    waits = find_metrics(scenario, [f"waiting_time[{name}]" for name in (*scenario.groups, REST)])
    defined = np.isfinite(measure(setup, tuple(waits.values()), steps))
    names = [name for name, has_value in zip(waits, defined, strict=True) if has_value]
    if len(names) < 2:
        raise InputError(
            "The fair objective compares groups, but fewer than two have a reachable non-seed. "
            "Give the scenario groups and seeds."
        )
    metrics = find_metrics(scenario, ["waiting_gap", "cost", "adoption", *names])
    return Objective(metrics, _fair_loss, _fair_score)


def _first(now: jax.Array, _: jax.Array) -> jax.Array:
    return now[0]


def _fair_score(now: np.ndarray, before: np.ndarray) -> float:
    within_cost = now[1] <= (1 + _COST_ALLOWANCE) * before[1]
    return float(now[0]) if within_cost and np.all(now[3:] <= before[3:]) else np.inf


def _fair_loss(now: jax.Array, before: jax.Array) -> jax.Array:
    """The gap, in steps, with penalties that start just inside the limits."""

    def barrier(excess: jax.Array, width: float) -> jax.Array:
        return width * jax.nn.softplus(excess / width + 2)

    extra_cost = (now[1] - before[1]) / jnp.where(before[1] > 0, before[1], 1)
    waits = now[3:]
    return (
        waits.max()
        - waits.min()
        + 3 * barrier(waits - before[3:], 0.005).sum()
        + 100 * barrier(extra_cost - _COST_ALLOWANCE, 0.001)
    )
