"""Tuned values on scenarios or draws that tuning has not seen."""

from dataclasses import replace

import numpy as np
import pandas as pd

from epijax.engine.cases import Values
from epijax.engine.estimate import Estimate
from epijax.engine.ex_ante import Pooling
from epijax.studies.tuning.arguments import Task
from epijax.studies.tuning.goal import Goal
from epijax.studies.tuning.judge import Judge
from epijax.studies.tuning.space import Space


def unseen_table(task: Task, goal: Goal, values: Values) -> np.ndarray:
    """(figures, points, samples) at values that have the points last; or at none, untuned.

    The samples are the scenarios if there are several, and otherwise the draws.
    """
    points = next((value.shape[-1] for value in values.values()), 1)
    tables = []
    for setup in task.unseen:
        judge = Judge([setup], goal.functions, task.steps, task.fresh_keys)
        # A multiplier that is valid in one scenario can be out of range in another.
        valid = (
            Space([setup], task.paths, task.ranges, including=values).valid(values)
            if values
            else {}
        )
        if points == 1:
            one_point = {path: value[..., 0] for path, value in valid.items()}
            tables.append(judge.table_at(one_point)[:, None])
        else:
            judge.expect(points, points * len(task.unseen))
            tables.append(judge.table(valid))
    return tables[0] if len(tables) == 1 else np.stack([own.mean(axis=-1) for own in tables], -1)


def held_out_test(task: Task, goal: Goal, values: Values) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Each metric before and after tuning, and those that break a limit by two standard errors."""
    pooling = Pooling.of(task.unseen[0].scenario, goal.functions)
    tuned = {path: value[..., None] for path, value in values.items()}
    untuned_table, tuned_table = (unseen_table(task, goal, own)[:, 0] for own in ({}, tuned))
    before, after = pooling.samples(untuned_table), pooling.samples(tuned_table)
    has_errors = before.shape[-1] > 1
    with np.errstate(invalid="ignore"):
        change = Estimate.of(after - before)
        low, high = pooling.intervals(tuned_table)
    columns = {
        "before": before.mean(axis=-1),
        "after": after.mean(axis=-1),
        "change": change.mean,
        "standard_error": change.standard_error if has_errors else np.nan,
        "after_low": low if has_errors else np.nan,
        "after_high": high if has_errors else np.nan,
    }
    table = pd.DataFrame(columns, pd.Index(goal.metrics, name="metric"))
    return table, broken_limits(replace(goal, before=before), after, np.array([low, high]))


def broken_limits(goal: Goal, samples: np.ndarray, intervals: np.ndarray) -> tuple[str, ...]:
    """Those that surely break a limit, by (metrics, samples) and (2, metrics) intervals."""
    broken = []
    for bound in goal.bounds():
        if bound.level.ndim:  # a limit on the change, which is paired
            excess = bound.excess(samples)
            is_broken = excess.mean > 2 * excess.standard_error
        else:
            is_broken = (bound.sign * (intervals[:, bound.row] - bound.level)).min() > 0
        if is_broken:
            broken.append(bound.metric)
    return tuple(dict.fromkeys(broken))
