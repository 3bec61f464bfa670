"""The highest and the lowest group's adoption and waiting, in a run and in a counterfactual.

A gap between groups is no sum over people, so its mean does not follow from the chances of
adoption. It is taken in each run, from the groups' totals, which a log of changes updates.
"""

from typing import NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner

# The rows of a (2, groups) array of totals. An array of extremes has them too, and two columns.
ADOPTION, WAITING = range(2)
HIGHEST, LOWEST = range(2)


class Groups(NamedTuple):
    """Who is in which group. If no groups are compared, `per_head` is empty."""

    first_membership: np.ndarray  # (people + 1,) where each person's entries in `group` begin
    group: np.ndarray  # (memberships,)
    waits: np.ndarray  # (people,) whether their waiting counts
    per_head: np.ndarray  # (2, groups) what turns a total into a mean; NaN leaves a group out


class Tally(NamedTuple):
    """Room for comparing the groups."""

    run_totals: np.ndarray  # (2, groups) in the base run
    totals: np.ndarray  # (2, groups) in the latest counterfactual
    run_extremes: np.ndarray  # (2, 2) in the base run
    gains: np.ndarray  # (2, 2) the extremes in the latest counterfactual, less those


def allocate_tally(groups: Groups) -> Tally:
    return Tally(
        run_totals=np.zeros(groups.per_head.shape),
        totals=np.zeros(groups.per_head.shape),
        run_extremes=np.zeros((2, 2)),
        gains=np.zeros((2, 2)),
    )


@inner
def tally_run(groups: Groups, adoption_step: np.ndarray, steps: int, tally: Tally) -> None:
    """Fill `run_totals` and `run_extremes`."""
    if groups.per_head.size == 0:
        return
    tally.run_totals.fill(0.0)
    for who in range(len(adoption_step)):
        step = adoption_step[who]
        _add(groups, np.uint32(who), 1.0 * (step <= steps), min(step, steps), tally.run_totals)
    _find_extremes(groups.per_head, tally.run_totals, tally.run_extremes)


@inner
def tally_changes(groups: Groups, changes: np.ndarray, steps: int, tally: Tally) -> None:
    """Fill `gains`, for the counterfactual with this log."""
    if groups.per_head.size == 0:
        return
    for figure in range(2):
        for group in range(tally.totals.shape[1]):
            tally.totals[figure, group] = tally.run_totals[figure, group]
    for index in range(len(changes)):
        # A change of +1 adds an adoption at its step, and one of -1 takes an adoption away.
        change = changes[index]
        steps_as_adopter = steps - np.int64(change.step)
        _add(groups, change.who, 1.0 * change.by, -change.by * steps_as_adopter, tally.totals)
    _find_extremes(groups.per_head, tally.totals, tally.gains)
    for figure in range(2):
        for end in range(2):
            tally.gains[figure, end] -= tally.run_extremes[figure, end]


@inner
def _add(groups: Groups, who: np.uint32, adopted: float, waited: int, totals: np.ndarray) -> None:
    for membership in range(groups.first_membership[who], groups.first_membership[who + 1]):
        group = groups.group[membership]
        totals[ADOPTION, group] += adopted
        totals[WAITING, group] += waited * groups.waits[who]


@inner
def _find_extremes(per_head: np.ndarray, totals: np.ndarray, extremes: np.ndarray) -> None:
    """Both are 0 if every group is left out."""
    for figure in range(2):
        highest = 0.0  # no figure is negative
        lowest = np.inf
        for group in range(totals.shape[1]):
            mean = totals[figure, group] * per_head[figure, group]
            highest = mean if mean > highest else highest
            lowest = mean if mean < lowest else lowest
        extremes[figure, HIGHEST] = highest
        extremes[figure, LOWEST] = min(lowest, highest)
