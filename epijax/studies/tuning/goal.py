"""What a search is after: objectives to lower or raise, and limits to keep."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from epijax import metrics as ours
from epijax.base.checks import Domain, one_number
from epijax.engine.estimate import Estimate
from epijax.engine.named_metrics import Metric, find_metrics, find_one_metric
from epijax.errors import InputError
from epijax.model.parameters import split_group
from epijax.model.people import REST
from epijax.model.scenario import Scenario

FAIR = "fair"
LOWER, HIGHER = 1, -1  # the sign that turns an objective into one to minimise

_DIRECTIONS = {"min": LOWER, "max": HIGHER}
_BETTER_IF_HIGHER = (
    "adoption",
    "ever_adopted",
    "ex_ante_worst_adoption",
    "informed",
    "voice",
    "worst_adoption",
)
_COST_ALLOWANCE = 1.01
_CONTEXT = ("cost", "adoption")  # which every result shows


class Limit(NamedTuple):
    """Bounds on one metric's mean. If it `is_relative`, they are multiples of its untuned mean."""

    metric: str
    low: float = -math.inf
    high: float = math.inf
    is_relative: bool = False


class Scores(NamedTuple):
    """How good some points are. A smaller breach always wins, and then smaller objectives."""

    breach: np.ndarray  # (points,) the sum of how far the limits are broken, each on its own scale
    objectives: np.ndarray  # (points, objectives), all to be minimised

    def at(self, index: Any) -> "Scores":
        return Scores(self.breach[index], self.objectives[index])

    def order(self) -> np.ndarray:
        """The points from the best to the worst, along the last axis, for one objective."""
        return np.lexsort((self.objectives[..., 0], self.breach))

    def is_no_worse(self, other: "Scores") -> np.ndarray:
        """Point by point, for one objective."""
        is_as_good = self.objectives[..., 0] <= other.objectives[..., 0]
        return (self.breach < other.breach) | ((self.breach == other.breach) & is_as_good)

    def shown(self) -> np.ndarray:
        """The first objective, or infinity where a limit is broken."""
        return np.where(self.breach > 0, np.inf, self.objectives[..., 0])


@dataclass(frozen=True)
class Goal:
    """Metrics, of which the first few are the objectives.

    Attributes:
        metrics: By name.
        signs: For each objective, `LOWER` or `HIGHER`.
        limits: The constraints.
        before: (metrics, samples) without tuning, once that is measured.
        caution: By how many standard errors of the samples each limit must be kept.
    """

    metrics: dict[str, Metric]
    signs: tuple[int, ...]
    limits: tuple[Limit, ...]
    before: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    caution: float = 0.0

    @property
    def functions(self) -> tuple[Metric, ...]:
        return tuple(self.metrics.values())

    def measured(self, before: np.ndarray) -> "Goal":
        """With the (metrics, samples) before tuning. A group that has no wait then has no limit."""
        means = dict(zip(self.metrics, before.mean(axis=-1), strict=True))
        limits = [
            own for own in self.limits if not (own.is_relative and np.isnan(means[own.metric]))
        ]
        if any(limit.is_relative for limit in self.limits):
            waits = [own for own in limits if own.is_relative and own.metric != "cost"]
            if len(waits) < 2:
                raise InputError(
                    "The fair objective compares groups, but fewer than two have a reachable "
                    "non-seed. Give every scenario groups and seeds."
                )
        objectives = list(self.metrics)[: len(self.signs)]
        for name in *objectives, *(limit.metric for limit in limits):
            if not np.isfinite(means[name]):
                raise InputError(
                    f"{name} is {means[name]} before tuning. Give a metric that is finite here."
                )
        return replace(self, limits=tuple(limits), before=before)

    def scale(self, row: int) -> float:
        """The size of a metric, in which its changes and breaches are counted."""
        name = list(self.metrics)[row]
        own = [limit for limit in self.limits if limit.metric == name and not limit.is_relative]
        ends = [end for limit in own for end in (limit.low, limit.high) if math.isfinite(end)]
        return float(np.abs([self.before[row].mean(), *ends]).max()) or 1.0

    def bounds(self) -> list["Bound"]:
        """Each end of each limit."""
        bounds = []
        for limit in self.limits:
            row = list(self.metrics).index(limit.metric)
            for sign, end in (LOWER, limit.high), (HIGHER, limit.low):
                if math.isfinite(end):
                    level = end * self.before[row] if limit.is_relative else np.asarray(end)
                    bounds.append(Bound(limit.metric, row, sign, level, self.scale(row)))
        return bounds

    def allowed(self) -> dict[str, tuple[float, float]]:
        """The least and the most that each limited metric's mean may be."""
        allowed: dict[str, tuple[float, float]] = {}
        for bound in self.bounds():
            low, high = allowed.get(bound.metric, (-math.inf, math.inf))
            level = float(bound.level.mean())
            is_high = bound.sign == LOWER
            allowed[bound.metric] = (low, min(high, level)) if is_high else (max(low, level), high)
        return allowed

    def scores(self, samples: np.ndarray) -> Scores:
        """From (metrics, points, samples)."""
        with np.errstate(invalid="ignore"):
            objectives = samples[: len(self.signs)].mean(axis=-1).T * np.array(self.signs)
            breach = np.zeros(len(objectives))
            for bound in self.bounds():
                excess = bound.excess(samples)
                breach += np.maximum(excess.mean + self.caution * excess.standard_error, 0)
        is_undefined = np.isnan(breach) | np.isnan(objectives).any(axis=-1)
        return Scores(
            breach=np.where(is_undefined, np.inf, breach),
            objectives=np.where(is_undefined[:, None], np.inf, objectives),
        )


class Bound(NamedTuple):
    """One end of a limit."""

    metric: str
    row: int
    sign: int  # `LOWER` for the high end, under which the metric must stay
    level: np.ndarray  # one number, or one for each sample
    scale: float

    def excess(self, samples: np.ndarray) -> Estimate:
        """How far (metrics, ..., samples) lie beyond it, on its scale; negative within it."""
        return Estimate.of(self.sign * (samples[self.row] - self.level) / self.scale)


def split_direction(objective: str | Metric) -> tuple[str | Metric, int | None]:
    """The metric in a text such as "max adoption", and the sign that the text gives, if any."""
    if isinstance(objective, str):
        word, _, metric = objective.strip().partition(" ")
        if word in _DIRECTIONS and metric:
            return metric.strip(), _DIRECTIONS[word]
    return objective, None


def usual_sign(metric: str | Metric) -> int:
    """Whether more or less of a metric is better. For a user's own, less is."""
    name = split_group(metric)[0] if isinstance(metric, str) else getattr(metric, "__name__", "")
    is_ours = isinstance(metric, str) or getattr(metric, "__module__", "") == "epijax.metrics"
    return HIGHER if is_ours and name in _BETTER_IF_HIGHER else LOWER


def fair_goal(scenario: Scenario, is_random: bool, constraints: Any) -> Goal:
    """The least waiting gap at which no group waits longer, and the cost barely rises."""
    gaps = ["ex_ante_waiting_gap", "waiting_gap"] if is_random else ["waiting_gap"]
    waits = [f"waiting_time[{name}]" for name in (*scenario.groups, REST)]
    limits = [Limit(name, high=1.0, is_relative=True) for name in waits]
    limits.append(Limit("cost", high=_COST_ALLOWANCE, is_relative=True))
    metrics = find_metrics(scenario, [*gaps, *_CONTEXT, *waits])
    return _constrained(Goal(metrics, (LOWER,), tuple(limits)), scenario, constraints)


def goal_of(
    scenario: Scenario,
    objectives: Mapping[str, str | Metric],
    signs: Sequence[int],
    constraints: Any,
) -> Goal:
    """For named objectives, with the `constraints` as a user gives them."""
    metrics = find_metrics(scenario, objectives)
    for name, function in find_metrics(scenario, _CONTEXT).items():
        metrics.setdefault(name, function)
    for name in constraints if isinstance(constraints, Mapping) else ():
        is_other_metric = objectives.get(name, name) not in (name, getattr(ours, str(name), None))
        if isinstance(name, str) and name != "objective" and is_other_metric:
            raise InputError(
                f"{name!r} names both a constraint and an objective that is another metric. Give "
                "the objective another name, or constrain it by its function."
            )
    return _constrained(Goal(metrics, tuple(signs), ()), scenario, constraints)


def _constrained(goal: Goal, scenario: Scenario, constraints: Any) -> Goal:
    if not isinstance(constraints or {}, Mapping):
        raise InputError("constraints must map metrics to (low, high), as in {'cost': (None, 30)}.")
    metrics = dict(goal.metrics)
    limits = list(goal.limits)
    for metric, ends in (constraints or {}).items():
        name, function = find_one_metric(scenario, metric)
        while callable(metric) and name in metrics:
            name += "'"
        metrics.setdefault(name, function)
        limits.append(Limit(name, *_ends(name, ends)))
    return replace(goal, metrics=metrics, limits=tuple(limits))


def _ends(name: str, ends: Any) -> tuple[float, float]:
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
