"""How good a plan is, from its adopters in each draw and its mean spend.

The goal's exact *value* has plateaus: under maximin, nothing counts but the worst group. A walk
would wander on them, so it follows *progress*, which is the value smoothed and measured in people.
Under a target, the value is the least *surplus*, which is a group's rate less its target.
"""

import math
from typing import NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner
from epijax.planning.goal import Goal
from epijax.planning.search.inputs import SpendGap, SpendLimits

# The part of progress that any adopter earns, even in a group that does not count, since they may
# persuade others.
_BYSTANDER_CREDIT = 0.1
_SOFTNESS_IN_PEOPLE = 2  # by which a group may be above the worst, and still count for progress
_PSEUDO_ADOPTERS = 0.5  # added to each group, so that one without adopters hides no progress


class SearchGoal(NamedTuple):
    """A `Goal` as the kernels read it."""

    sizes: np.ndarray  # (groups,)
    weights: np.ndarray  # (groups,)
    target: np.ndarray  # (groups,) rates, which are 0 without a target
    aversion: float
    has_target: bool
    people_per_value: float  # about how many adopters raise the value by 1
    softness: float  # of the soft minimum over the groups' rates
    counted_draws: int  # the worst draws, whose mean counts
    values: np.ndarray  # (draws,) room to work in
    smooth_values: np.ndarray  # (draws,) likewise


def search_goal(goal: Goal, draws: int, counted_draws: int) -> SearchGoal:
    """The goal of raising the mean over the worst `counted_draws` of so many draws."""
    counted_people = float(goal.sizes[goal.weights > 0].sum())
    return SearchGoal(
        sizes=goal.sizes.astype(float),
        weights=np.array(goal.weights, float),
        target=np.zeros(len(goal.sizes)) if goal.target is None else np.array(goal.target, float),
        aversion=float(goal.aversion),
        has_target=goal.target is not None,
        people_per_value=counted_people,
        softness=_SOFTNESS_IN_PEOPLE * np.count_nonzero(goal.weights) / counted_people,
        counted_draws=int(counted_draws),
        values=np.zeros(draws),
        smooth_values=np.zeros(draws),
    )


class PlanScore(NamedTuple):
    """Means over the draws. Those of `value` and `progress` are over the counted draws."""

    value: float  # the welfare, or the least surplus over the target
    progress: float  # or the merit, in a score from `rollouts`
    adoption: float  # everyone's rate
    spend: float
    excess: float  # the most money by which the spend breaks the step caps or the gap


@inner
def score_plan(
    adopters: np.ndarray, spend: np.ndarray, goal: SearchGoal, limits: SpendLimits
) -> PlanScore:
    """The score of a `Cascade` with these `adopters` and this `spend`."""
    draws = len(adopters)
    mean_adoption = 0.0
    for draw in range(draws):
        adoption = adopters[draw, -1] / goal.sizes[-1]
        mean_adoption += adoption / draws
        if goal.aversion == 0:
            value = smooth_value = adoption
        elif goal.aversion < math.inf:
            value = _power_mean(adopters[draw], goal, 0.0)
            smooth_value = _power_mean(adopters[draw], goal, _PSEUDO_ADOPTERS)
        else:
            value, smooth_value = _least_surplus(adopters[draw], goal)
        goal.values[draw] = value
        goal.smooth_values[draw] = smooth_value + _BYSTANDER_CREDIT * adoption

    # Money that a step's cap leaves over can pay in advance for later cuts, so the caps add up.
    total_spend = total_cap = excess = 0.0
    for step in range(len(limits.step_cap)):
        total_spend += spend[-1, step]
        total_cap += limits.step_cap[step]
        excess = max(excess, total_spend - total_cap, _past_gap(spend, limits.gap, step))

    return PlanScore(
        value=_mean_of_lowest(goal.values, goal.counted_draws),
        progress=_mean_of_lowest(goal.smooth_values, goal.counted_draws) * goal.people_per_value,
        adoption=mean_adoption,
        spend=total_spend,
        excess=excess,
    )


@inner
def _least_surplus(adopters: np.ndarray, goal: SearchGoal) -> tuple[float, float]:
    """The groups' least surplus over their targets, and its soft version (log-sum-exp)."""
    least = math.inf
    for group in range(len(adopters)):
        if goal.weights[group] > 0:
            least = min(least, adopters[group] / goal.sizes[group] - goal.target[group])
    total = 0.0
    for group in range(len(adopters)):
        if goal.weights[group] > 0:
            ahead = adopters[group] / goal.sizes[group] - goal.target[group] - least
            total += math.exp(-ahead / goal.softness) if ahead > 0 else 1.0
    return least, least - goal.softness * math.log(total)


@inner
def _power_mean(adopters: np.ndarray, goal: SearchGoal, pseudo_adopters: float) -> float:
    """Isoelastic welfare: the mean of the groups' rates to the power 1 - aversion."""
    power = 1 - goal.aversion
    # Under a negative power, rates are taken relative to the least, so that none overflows.
    reference = 1.0
    for group in range(len(adopters)):
        if goal.weights[group] > 0 and power <= 0:
            reference = min(reference, (adopters[group] + pseudo_adopters) / goal.sizes[group])
    if reference == 0:
        return 0.0
    total = 0.0
    for group in range(len(adopters)):
        if goal.weights[group] > 0:
            ratio = (adopters[group] + pseudo_adopters) / goal.sizes[group] / reference
            total += goal.weights[group] * (ratio**power if power else math.log(ratio))
    return reference * (total ** (1 / power) if power else math.exp(total))


@inner
def _mean_of_lowest(values: np.ndarray, count: int) -> float:
    """The mean of the `count` lowest values, which an insertion sort brings to the front."""
    if count < len(values):
        for index in range(1, len(values)):
            value = values[index]
            place = min(index, count)
            while place > 0 and values[place - 1] > value:
                values[place] = values[place - 1]
                place -= 1
            values[place] = value
    total = 0.0
    for index in range(count):
        total += values[index]
    return total / count


@inner
def _past_gap(spend: np.ndarray, gap: SpendGap | None, step: int) -> float:
    """The most money by which a group's spend up to a step is too far ahead of another's."""
    if gap is None:
        return 0.0
    least_per_head = math.inf
    for group in range(len(gap.heads)):
        if gap.heads[group] > 0:
            per_head = _spent_by(spend, gap, group, step) / gap.heads[group]
            least_per_head = min(least_per_head, per_head)
    excess = 0.0
    for group in range(len(gap.heads)):
        if gap.heads[group] > 0:
            allowed = (least_per_head + gap.width) * gap.heads[group]
            excess = max(excess, _spent_by(spend, gap, group, step) - allowed)
    return excess


@inner
def _spent_by(spend: np.ndarray, gap: SpendGap, group: int, step: int) -> float:
    total = gap.spent[group]
    for earlier in range(step + 1):
        total += spend[group, earlier]
    return total
