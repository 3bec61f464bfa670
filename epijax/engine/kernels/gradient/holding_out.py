"""The record at which someone was persuaded, and those that would have come had they held out.

With failed records alone, a person's own offset decides which of their records count, and that adds
noise. The *two-sided* estimator counts all of them in every run. The later ones are not in the base
run, so they are found one after the other: raise the person's offset to just above the lead of one
record, follow that counterfactual, and see at which step they adopt now. That is their next record.

This takes more counterfactuals, so it is done only on networks of up to 2,000 people, for which
`backends.counterfactual` sets `Model.is_two_sided`. There a record's weight is the density, and on
larger networks it is the hazard. The loop over one person's records is:

    is_kept = find_successful_record(...)
    while is_kept:
        length = follow_holding_out(...)
        is_kept = find_next_record(...)

All three share one term, which holds the current record.
"""

import numpy as np

from epijax.engine.kernels.compile import inner, int64
from epijax.engine.kernels.gradient.base_run import BaseRun, weight_needed
from epijax.engine.kernels.gradient.follow import LATER, Counterfactual, follow
from epijax.engine.kernels.gradient.model import Model, row_at
from epijax.engine.kernels.gradient.terms import Term, play_roulette
from epijax.engine.kernels.ties import WEIGHT_SCALE

# Added to a raised threshold's whole weight, so that rounding cannot let an equal lead succeed.
_ROUNDING_MARGIN = 2


@inner
def find_successful_record(
    model: Model, key: np.ndarray, run: BaseRun, who: int, term: Term
) -> bool:
    """Put in `term` the record that persuaded someone. Returns whether there is one to follow."""
    was_persuaded = 0 < run.adoption_step[who] < run.unprompted_step[who]
    if not was_persuaded:
        return False
    now = run.adoption_step[who] - 1
    return play_roulette(model, key, who, now, _lead(model, run, who, now, 0), LATER, term)


@inner
def follow_holding_out(
    model: Model, run: BaseRun, counterfactual: Counterfactual, term: Term, saved_slack: np.ndarray
) -> int:
    """`follow` the counterfactual in which the term's record fails, with all before it.

    The raised offset is written into the base run's slack, which is then restored from the
    (steps,) `saved_slack`.
    """
    who = term.who
    step = run.adoption_step[who]
    least_heard = model.least_heard[who]
    for now in range(step, model.steps):
        threshold = model.threshold[row_at(model.threshold, now), who]
        needed = weight_needed(threshold + run.offset[who], least_heard)
        needed_if_raised = weight_needed(threshold + term.lead, least_heard) + _ROUNDING_MARGIN
        saved_slack[now] = run.slack[now, who]
        run.slack[now, who] += needed_if_raised - needed
    length = follow(model.ties, run, counterfactual, who, step, term.direction)
    for now in range(step, model.steps):
        run.slack[now, who] = saved_slack[now]
    return length


@inner
def find_next_record(
    model: Model, key: np.ndarray, run: BaseRun, changes: np.ndarray, term: Term
) -> bool:
    """Move `term` on to the record at which the person adopts in the log of `follow_holding_out`.

    Returns whether there is one to follow.
    """
    who = int64(term.who)
    for index in range(1, len(changes)):  # the first is their holding out
        change = changes[index]
        if change.who == who and change.step < run.unprompted_step[who]:
            now = change.step - 1
            lead = _lead(model, run, who, now, change.extra_heard)
            return play_roulette(model, key, who, now, lead, LATER, term)
    return False


@inner
def _lead(model: Model, run: BaseRun, who: int, now: int, extra_heard: int) -> float:
    """Someone's lead at a past step, worked back from their slack."""
    threshold = model.threshold[row_at(model.threshold, now), who]
    needed = weight_needed(threshold + run.offset[who], model.least_heard[who])
    heard = needed - run.slack[now, who]
    return (heard + extra_heard) / WEIGHT_SCALE - threshold
