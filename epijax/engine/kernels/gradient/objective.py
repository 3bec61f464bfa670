"""The number that reverse mode differentiates, and how much a counterfactual changes it."""

from typing import NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner
from epijax.engine.kernels.gradient.groups import Tally, tally_changes
from epijax.engine.kernels.gradient.model import Model


class Objective(NamedTuple):
    """A sum over people x of value[the step at which x adopts, x], and of the groups' extremes."""

    value: np.ndarray  # (steps + 1, people), over that of never adopting
    extreme_weights: np.ndarray  # (2, 2), laid out as in `groups`


@inner
def gain_of(model: Model, objective: Objective, changes: np.ndarray, tally: Tally) -> float:
    """The objective in the counterfactual with this log, less that in the base run."""
    gain = 0.0
    for index in range(len(changes)):
        change = changes[index]
        gain += change.by * objective.value[change.step, change.who]
    tally_changes(model.groups, changes, model.steps, tally)
    for figure in range(2):
        for end in range(2):
            gain += objective.extreme_weights[figure, end] * tally.gains[figure, end]
    return gain
