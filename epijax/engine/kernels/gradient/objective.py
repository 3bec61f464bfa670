"""The number that reverse mode differentiates, in the base run and in a counterfactual.

It is built from sums over people, so a counterfactual's value needs only the log of its changes.
"""

from typing import NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner


class Objective(NamedTuple):
    """The sum over people x of value[the step at which x adopts, x]; or a comparison of groups.

    With portions there is one sum for each group, in which x counts by portions[x, group]. The
    objective is then the highest of these sums less the lowest, or the lowest itself.
    """

    value: np.ndarray  # (steps + 2, people); the last row is for never adopting
    portions: np.ndarray  # (people, groups), or empty for a single sum
    is_gap: bool  # the highest less the lowest, and not the lowest


@inner
def value_of_run(objective: Objective, adoption_step: np.ndarray, run_sums: np.ndarray) -> float:
    """The objective in the base run. Leaves its (groups or 1,) sums in `run_sums`."""
    for group in range(len(run_sums)):
        run_sums[group] = 0
    for who in range(len(adoption_step)):
        _add(objective.portions, np.uint32(who), objective.value[adoption_step[who], who], run_sums)
    return _compare(run_sums, objective.is_gap)


@inner
def value_after(
    objective: Objective, changes: np.ndarray, run_sums: np.ndarray, sums: np.ndarray
) -> float:
    """The objective in the counterfactual with this log. `sums` is overwritten."""
    for group in range(len(sums)):
        sums[group] = run_sums[group]
    for index in range(len(changes)):
        change = changes[index]
        # A change of +1 adds an adoption at its step, and one of -1 takes an adoption away.
        over_never = objective.value[change.step, change.who] - objective.value[-1, change.who]
        _add(objective.portions, change.who, change.by * over_never, sums)
    return _compare(sums, objective.is_gap)


@inner
def _add(portions: np.ndarray, who: np.uint32, value: float, sums: np.ndarray) -> None:
    if len(portions) == 0:
        sums[0] += value
    else:
        for group in range(len(sums)):
            sums[group] += value * portions[who, group]


@inner
def _compare(sums: np.ndarray, is_gap: bool) -> float:
    lowest = highest = sums[0]
    for group in range(1, len(sums)):
        lowest = min(lowest, sums[group])
        highest = max(highest, sums[group])
    return highest - lowest if is_gap else lowest
