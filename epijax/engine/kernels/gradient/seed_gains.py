"""What each of some people adds as a seed: one counterfactual for each, in every run."""

import numpy as np

from epijax.engine.kernels.compile import inner, int64, kernel
from epijax.engine.kernels.gradient.base_run import BaseRun, start_run, take_step
from epijax.engine.kernels.gradient.follow import (
    EARLIER,
    LATER,
    Counterfactual,
    depart_from,
    follow,
)
from epijax.engine.kernels.gradient.groups import Groups
from epijax.engine.kernels.gradient.model import Model


@kernel
def add_seed_gains(
    model: Model,
    keys: np.ndarray,
    candidates: np.ndarray,
    run: BaseRun,
    counterfactual: Counterfactual,
    adopters: np.ndarray,
    gains: np.ndarray,
    by_step: np.ndarray,
) -> None:
    """Add to the (runs, groups) final `adopters`, and to the (candidates, groups) `gains` in them.

    A gain is the adopters with that person as a seed, less those without. `by_step` has shape
    (2, steps + 1), and counts when the runs' adoptions and the counterfactuals' changes happen.
    """
    for index in range(len(keys)):
        start_run(model, keys[index], run)
        for now in range(model.steps):
            take_step(model, keys[index], run, now)
        for who in range(len(run.adoption_step)):
            if run.adoption_step[who] <= model.steps:
                _add_to_groups(model.groups, np.uint32(who), int64(1), adopters[index])
                by_step[0, run.adoption_step[who]] += 1

        depart_from(run, counterfactual)
        for place in range(len(candidates)):
            candidate = candidates[place]
            direction = LATER if run.adoption_step[candidate] == 0 else EARLIER
            length = follow(model.ties, run, counterfactual, candidate, int64(0), direction)
            for change in counterfactual.changes[:length]:
                _add_to_groups(model.groups, change.who, direction * change.by, gains[place])
                by_step[1, change.step] += 1


@inner
def _add_to_groups(groups: Groups, who: np.uint32, count: int, totals: np.ndarray) -> None:
    for membership in range(groups.first_membership[who], groups.first_membership[who + 1]):
        totals[groups.group[membership]] += count
