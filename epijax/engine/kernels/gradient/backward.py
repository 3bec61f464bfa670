"""Reverse mode: the gradient of one objective in all the wanted inputs.

For each run it lists the terms, follows each one's counterfactual, and credits weight * gain to the
term's number. What is credited to a lead passes on by the chain rule, as only

    (share - threshold) / temperature

matters, and a share is the sum over the ties from those who have adopted.
"""

import numpy as np

from epijax.engine.kernels.compile import inner, kernel
from epijax.engine.kernels.gradient.follow import depart_from, follow
from epijax.engine.kernels.gradient.groups import tally_run
from epijax.engine.kernels.gradient.holding_out import (
    find_next_record,
    find_successful_record,
    follow_holding_out,
)
from epijax.engine.kernels.gradient.model import Derivatives, Model, involves_leads, row_at
from epijax.engine.kernels.gradient.objective import Objective, gain_of
from epijax.engine.kernels.gradient.terms import LEAD, SEED, SPONTANEOUS, Term, run_and_list_terms
from epijax.engine.kernels.gradient.workspace import Workspace
from epijax.engine.kernels.ties import TiesBySpeaker


@kernel
def add_gradients(
    model: Model, objective: Objective, keys: np.ndarray, work: Workspace, gradients: Derivatives
) -> None:
    """Add the estimates of the runs of these (runs, 4) keys to `gradients`."""
    run = work.run
    counterfactual = work.counterfactual
    for index in range(len(keys)):
        key = keys[index]
        count = run_and_list_terms(model, key, gradients, run, work.listing)
        depart_from(run, counterfactual)
        tally_run(model.groups, run.adoption_step, model.steps, work.tally)
        work.last_record.fill(0.0)
        if len(gradients.share):
            work.share_by_step.fill(0.0)

        # A record's gain is measured against the person's next record, so the latest comes first.
        for position in range(count - 1, -1, -1):
            term = work.listing.terms[position]
            length = follow(model.ties, run, counterfactual, term.who, term.step, term.direction)
            changes = counterfactual.changes[:length]
            gain_over_run = gain_of(model, objective, changes, work.tally)
            gain = gain_over_run
            if term.kind == LEAD:
                gain -= work.last_record[term.who]
                work.last_record[term.who] = gain_over_run
            _credit(model.temperature, term, term.weight * gain, work.share_by_step, gradients)

        if model.is_two_sided and involves_leads(gradients):
            _credit_later_records(model, objective, key, work, gradients)
        if len(gradients.share):
            _credit_ties(model.ties, run.adoption_step, work.share_by_step, gradients.share)


@inner
def _credit(
    temperature: np.ndarray,
    term: Term,
    gradient: float,
    share_by_step: np.ndarray,
    gradients: Derivatives,
) -> None:
    """Pass the gradient in a term's number on to the inputs. `forward._tangent` is its transpose.

    The part for the ties waits in `share_by_step` for `_credit_ties`.
    """
    who = term.who
    now = term.step - 1
    if term.kind == SEED:
        gradients.seeds[who] += gradient
    elif term.kind == SPONTANEOUS:
        gradients.spontaneous[row_at(gradients.spontaneous, now), who] += gradient
    else:
        if len(gradients.share):
            share_by_step[now, who] += gradient
        if len(gradients.threshold):
            gradients.threshold[row_at(gradients.threshold, now), who] -= gradient
        if len(gradients.temperature):
            gradients.temperature[who] -= gradient * term.lead / temperature[who]


@inner
def _credit_ties(
    ties: TiesBySpeaker, adoption_step: np.ndarray, share_by_step: np.ndarray, gradient: np.ndarray
) -> None:
    """A tie counts in its listener's share at every step from that at which its speaker adopts."""
    steps = len(share_by_step) - 1
    for now in range(steps - 1, 0, -1):  # each row becomes the sum of itself and all later ones
        for who in range(len(adoption_step)):
            share_by_step[now - 1, who] += share_by_step[now, who]
    for speaker in range(len(adoption_step)):
        if adoption_step[speaker] < steps:
            from_then_on = share_by_step[adoption_step[speaker]]
            for tie in range(ties.first_tie[speaker], ties.first_tie[speaker + 1]):
                gradient[tie] += from_then_on[ties.listener[tie]]


@inner
def _credit_later_records(
    model: Model, objective: Objective, key: np.ndarray, work: Workspace, gradients: Derivatives
) -> None:
    """Credit the records of `holding_out`.

    The run in which a record succeeds is the counterfactual in which the previous record failed.
    For the first of them, it is the base run.
    """
    run = work.run
    term = work.listing.terms[-1]
    for who in range(len(run.adoption_step)):
        gain_if_succeeds = 0.0
        is_kept = find_successful_record(model, key, run, who, term)
        while is_kept:
            length = follow_holding_out(model, run, work.counterfactual, term, work.saved_slack)
            changes = work.counterfactual.changes[:length]
            gain_if_fails = gain_of(model, objective, changes, work.tally)
            gradient = term.weight * (gain_if_succeeds - gain_if_fails)
            _credit(model.temperature, term, gradient, work.share_by_step, gradients)
            if len(gradients.share):
                _correct_for_delays(model.ties, changes, term, gradient, gradients.share)
            gain_if_succeeds = gain_if_fails
            is_kept = find_next_record(model, key, run, changes, term)


@inner
def _correct_for_delays(
    ties: TiesBySpeaker, changes: np.ndarray, term: Term, gradient: float, tie_gradient: np.ndarray
) -> None:
    """Take back the credit of the speakers who, because their listener held out, are still silent.

    `_credit_ties` goes by the base run, in which they had adopted by the time of this record.
    """
    for index in range(len(changes)):
        change = changes[index]
        if change.step >= term.step:
            break
        for tie in range(ties.first_tie[change.who], ties.first_tie[change.who + 1]):
            if ties.listener[tie] == term.who:
                tie_gradient[tie] += change.by * gradient
