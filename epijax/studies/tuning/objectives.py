"""What `tune` minimises, and within which limits."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.checks import Domain, one_number
from epijax.engine.evaluate import evaluate
from epijax.engine.named_metrics import Metric, find_metric, find_metrics, find_one_metric
from epijax.errors import InputError
from epijax.model.people import REST
from epijax.model.setup import Setup

_COST_ALLOWANCE = 0.01
_FAIR = ("waiting_gap", "cost", "adoption")


class Limits(NamedTuple):
    """(metrics,) bounds on the means over the scenarios, and the scale of each metric."""

    low: np.ndarray
    high: np.ndarray
    scale: np.ndarray

    def excess(self, means: Any) -> Any:
        """(2, ..., metrics) how far above the high, and below the low, each lies, on its scale."""
        return np.stack([means - self.high, self.low - means]) / self.scale


class Objective(NamedTuple):
    """The first metric is minimised. `loss` takes all, as (scenarios, metrics), now and before."""

    metrics: dict[str, Metric]
    loss: Callable[[jax.Array, jax.Array], jax.Array]
    before: np.ndarray  # (scenarios, metrics)
    own_limits: Limits  # which the loss heeds by itself
    limits: Limits  # the user's
    keys: np.ndarray | None  # of the common draws


def find_objective(
    setups: Sequence[Setup], objective: str | Metric, constraints: Any, steps: int, keys: Any
) -> Objective:
    """The standard fair objective, or a single metric, with the metrics that are constrained."""
    scenario, is_fair = setups[0].scenario, objective == "fair"
    if is_fair:
        metrics = find_metrics(scenario, [*_FAIR, *_defined_waits(setups, steps, keys)])
    else:
        metrics = {"objective": find_metric(scenario, objective)}
        metrics |= find_metrics(scenario, ["cost", "adoption"])
    waits, bounds = len(metrics) - len(_FAIR), {}
    if not isinstance(constraints, Mapping):
        raise InputError("constraints must map metrics to (low, high), as in {'cost': (None, 30)}.")
    for metric, ends in constraints.items():
        name, function = find_one_metric(scenario, metric)
        while callable(metric) and name in metrics:
            name += "'"
        metrics[name], bounds[name] = function, _bounds(name, ends)

    before = _means(setups, tuple(metrics.values()), steps, keys)
    means = before.mean(axis=0)
    for name, mean in zip(metrics, means, strict=True):
        if name in ("objective", *bounds) and not np.isfinite(mean):
            raise InputError(f"{name} is {mean} before tuning. Give a metric that is finite here.")
    unbounded = np.full(len(metrics), math.inf)
    low, high = np.transpose([bounds.get(name, (-math.inf, math.inf)) for name in metrics])
    sizes = np.nan_to_num(np.abs([means, low, high]), posinf=0).max(axis=0)
    scale, own = np.where(sizes > 0, sizes, 1), unbounded.copy()
    if is_fair:
        own[1], own[3 : 3 + waits] = (1 + _COST_ALLOWANCE) * means[1], means[3 : 3 + waits]
    loss: Any = _FairLoss(waits) if is_fair else _relative_first
    return Objective(
        metrics=metrics,
        loss=loss,
        before=before,
        own_limits=Limits(low=-unbounded, high=own, scale=scale),
        limits=Limits(low=low, high=high, scale=scale),
        keys=keys,
    )


def _means(setups: Sequence[Setup], functions: Any, steps: int, keys: Any) -> np.ndarray:
    return np.array([evaluate(setup, functions, steps, keys=keys).mean[:, 0] for setup in setups])


def _defined_waits(setups: Sequence[Setup], steps: int, keys: Any) -> list[str]:
    scenario = setups[0].scenario
    waits = find_metrics(scenario, [f"waiting_time[{name}]" for name in (*scenario.groups, REST)])
    defined = np.isfinite(_means(setups, tuple(waits.values()), steps, keys)).all(axis=0)
    if defined.sum() < 2:
        raise InputError(
            "The fair objective compares groups, but fewer than two have a reachable non-seed. "
            "Give every scenario groups and seeds."
        )
    return [name for name, has_value in zip(waits, defined, strict=True) if has_value]


def _bounds(name: str, ends: Any) -> tuple[float, float]:
    remedy = "Give (low, high), with None for an open end."
    if not isinstance(ends, tuple | list) or len(ends) != 2:
        raise InputError(f"constraints[{name!r}] is {ends!r}. {remedy}")
    low, high = (
        open_end if end is None else one_number(f"constraints[{name!r}]", end, Domain())
        for end, open_end in zip(ends, (-math.inf, math.inf), strict=True)
    )
    if low > high:
        raise InputError(f"constraints[{name!r}] is {ends!r}, which nothing meets. {remedy}")
    return low, high


def _relative_first(now: jax.Array, before: jax.Array) -> jax.Array:
    size = jnp.abs(before[:, 0].mean())
    return now[:, 0].mean() / jnp.where(size > 0, size, 1)


class _FairLoss(NamedTuple):
    """The mean gap, in steps, with penalties that start just inside the limits."""

    groups: int

    def __call__(self, now: jax.Array, before: jax.Array) -> jax.Array:
        def barrier(excess: jax.Array, width: float) -> jax.Array:
            return width * jax.nn.softplus(excess / width + 2)

        cost, waits = before[:, 1].mean(), now[:, 3 : 3 + self.groups]
        extra_cost = (now[:, 1].mean() - cost) / jnp.where(cost > 0, cost, 1)
        delays = (waits - before[:, 3 : 3 + self.groups]).mean(axis=0)
        return (
            (waits.max(axis=1) - waits.min(axis=1)).mean()
            + 3 * barrier(delays, 0.005).sum()
            + 100 * barrier(extra_cost - _COST_ALLOWANCE, 0.001)
        )
