"""The figures of a front's points, on the draws that the search has not seen if there are any."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from epijax.base.text import element_name
from epijax.engine.cases import Values
from epijax.model.parameters import element_names
from epijax.model.setup import Setup
from epijax.studies.tuning.arguments import Task
from epijax.studies.tuning.held_out import broken_limits, unseen_table
from epijax.studies.tuning.search import Search


class Figures(NamedTuple):
    """Of all the goal's metrics."""

    means: np.ndarray  # (metrics, points)
    intervals: np.ndarray | None  # (2, metrics, points)
    untuned: np.ndarray  # (metrics,)
    unconfirmed: tuple[str, ...]  # the limits that some point surely breaks


def figures_of(task: Task, search: Search, values: Values, refits: list[Setup]) -> Figures:
    """At values that have the points last. `refits` are the models of a fit's draws."""
    goal = search.goal
    pooling = search.judge.pooling
    if not task.unseen:
        means = pooling.samples(search.judge.table(values)).mean(axis=-1)
        return Figures(means, intervals=None, untuned=goal.before.mean(axis=-1), unconfirmed=())

    table = unseen_table(task, goal, values)
    before = pooling.samples(unseen_table(task, goal, {})[:, 0])
    samples = pooling.samples(table)
    means = samples.mean(axis=-1)
    points = range(means.shape[1])
    with np.errstate(invalid="ignore"):
        intervals = np.stack([pooling.intervals(table[:, point]) for point in points], axis=-1)
    fresh_goal = replace(goal, before=before)
    broken = [broken_limits(fresh_goal, samples[:, at], intervals[..., at]) for at in points]
    if refits:
        reach = np.hypot(intervals - means, _spread_of_refits(task, search, values, refits))
        intervals = np.array([means - reach[0], means + reach[1]])
    return Figures(
        means=means,
        intervals=intervals if table.shape[-1] > 1 else None,
        untuned=before.mean(axis=-1),
        unconfirmed=tuple(dict.fromkeys(name for names in broken for name in names)),
    )


def _spread_of_refits(
    task: Task, search: Search, values: Values, refits: list[Setup]
) -> np.ndarray:
    """(2, metrics, points) how far the middle 95% of the refits reach below and above the fit."""

    def means_under(model: Setup) -> np.ndarray:
        table = unseen_table(
            task._replace(unseen=[model], fresh_keys=task.keys), search.goal, values
        )
        return search.judge.pooling.samples(table).mean(axis=-1)

    at_estimate = means_under(task.judged[0])
    with np.errstate(invalid="ignore"):
        shifts = [means_under(model) - at_estimate for model in refits]
        low, high = np.quantile(shifts, [0.025, 0.975], axis=0)
    return np.array([np.minimum(low, 0), np.maximum(high, 0)])


def table_of(task: Task, search: Search, values: Values, figures: Figures) -> pd.DataFrame:
    """A row for each point: the objectives, the parameters, other metrics, and any intervals."""
    names = list(search.goal.metrics)
    count = len(search.goal.signs)
    columns = dict(zip(names[:count], figures.means[:count], strict=True))
    for path, value in values.items():
        elements = element_names(task.judged[0].scenario, path.field, value.shape[:-1])
        for element, numbers in zip(elements, value.reshape(-1, value.shape[-1]), strict=True):
            columns[f"{path}[{element_name(element)}]" if value.ndim > 1 else str(path)] = numbers
    columns |= dict(zip(names[count:], figures.means[count:], strict=True))
    if figures.intervals is not None:
        for name, low, high in zip(names, *figures.intervals, strict=True):
            columns |= {f"{name}_low": low, f"{name}_high": high}
    return pd.DataFrame(columns).rename_axis("point")
