"""How good a plan is, from its adopters and its spend in each world."""

import math
from typing import NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner
from epijax.planning.goal import Goal

# What an adopter is worth in a group that does not count yet, since they may persuade others.
_BYSTANDER = 0.1


class Aim(NamedTuple):
    """A goal and the limits on money, as the kernels read them."""

    sizes: np.ndarray  # (rows,)
    weights: np.ndarray  # (rows,)
    target: np.ndarray  # (rows,), 0 without one
    aversion: float
    has_target: bool
    heads: float  # about how many adopters raise the value by 1
    softness: float  # the lead over the worst group at which another still counts
    counted: int  # the worlds in the tail
    ceiling: float  # the most adoption that money can buy
    budget: float
    payable: np.ndarray  # (horizon,): the most that the caps let be paid by each step
    values: np.ndarray  # (2, worlds), to work in


def aim_at(goal: Goal, budget: float, step_cap: np.ndarray, worlds: int, counted: int) -> Aim:
    """For the mean over the worst `counted` of so many worlds."""
    heads = float(goal.sizes[goal.weights > 0].sum())
    return Aim(
        sizes=goal.sizes.astype(float),
        weights=goal.weights,
        target=np.zeros(len(goal.sizes)) if goal.target is None else goal.target,
        aversion=float(goal.aversion),
        has_target=goal.target is not None,
        heads=heads,
        softness=2 * np.count_nonzero(goal.weights) / heads,
        counted=counted,
        ceiling=1.0,
        budget=float(budget),
        payable=np.cumsum(step_cap),
        values=np.zeros((2, worlds)),
    )


class Standing(NamedTuple):
    """The first three are means over the worlds, or over their tail."""

    value: float  # the welfare, or the smallest lead over the target
    progress: float  # a value without plateaus, in people
    adoption: float
    spend: float
    within_caps: bool


@inner
def assess(adopters: np.ndarray, due: np.ndarray, aim: Aim) -> Standing:
    """The standing of a `Cascade` with these fields."""
    worlds, adoption = len(adopters), 0.0
    for world in range(worlds):
        value, smooth = _value(adopters[world], aim)
        overall = adopters[world, -1] / aim.sizes[-1]
        aim.values[0, world], aim.values[1, world] = value, smooth + _BYSTANDER * overall
        adoption += overall / worlds
    spend, within_caps = 0.0, True
    for step in range(len(due)):
        spend += due[step]
        within_caps &= spend <= aim.payable[step] + 1e-12
    value, progress = _tail_mean(aim.values[0], aim.counted), _tail_mean(aim.values[1], aim.counted)
    return Standing(value, progress * aim.heads, adoption, spend, within_caps)


@inner
def _value(adopters: np.ndarray, aim: Aim) -> tuple[float, float]:
    """One world's exact value, and a smoother one."""
    if aim.aversion == 0:
        return adopters[-1] / aim.sizes[-1], adopters[-1] / aim.sizes[-1]
    if aim.aversion < math.inf:
        return _power_mean(adopters, aim, 0.0), _power_mean(adopters, aim, 0.5)
    least, total = math.inf, 0.0
    for row in range(len(adopters)):
        if aim.weights[row] > 0:
            least = min(least, adopters[row] / aim.sizes[row] - aim.target[row])
    for row in range(len(adopters)):
        if aim.weights[row] > 0:
            lead = adopters[row] / aim.sizes[row] - aim.target[row] - least
            total += math.exp(-lead / aim.softness)
    return least, least - aim.softness * math.log(total)


@inner
def _power_mean(adopters: np.ndarray, aim: Aim, extra: float) -> float:
    power, least, total = 1 - aim.aversion, 1.0, 0.0
    for row in range(len(adopters)):
        if aim.weights[row] > 0 and power <= 0:
            least = min(least, (adopters[row] + extra) / aim.sizes[row])
    if least == 0:
        return 0.0
    for row in range(len(adopters)):
        if aim.weights[row] > 0:
            # Relative to the least, so that no power overflows.
            ratio = (adopters[row] + extra) / aim.sizes[row] / least
            total += aim.weights[row] * (ratio**power if power else math.log(ratio))
    return least * (total ** (1 / power) if power else math.exp(total))


@inner
def _tail_mean(values: np.ndarray, counted: int) -> float:
    """The mean of the lowest values, which it sorts to the front."""
    for index in range(1, len(values) if counted < len(values) else 0):
        value, place = values[index], min(index, counted)
        while place > 0 and values[place - 1] > value:
            values[place] = values[place - 1]
            place -= 1
        values[place] = value
    total = 0.0
    for index in range(counted):
        total += values[index]
    return total / counted
