"""Forward mode: how everyone's chance of adopting at each step moves with one change in the inputs.

It is the transpose of `backward`, and follows the same counterfactuals. With no objective, a gain
is the log of changes itself, which is added up with the term's *rate*: its weight times the tangent
of its number.

A record's gain is over the person's next record, whereas a log is over the base run. So the sum
over one person's records k, whose counterfactuals are f[k], is taken by parts:

    sum of rate[k] * (f[k] - f[k + 1])  =  sum of (rate[k] - rate[k - 1]) * (f[k] - the base run)
"""

from typing import NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner, kernel
from epijax.engine.kernels.gradient.follow import depart_from, follow
from epijax.engine.kernels.gradient.groups import Tally, tally_changes, tally_run
from epijax.engine.kernels.gradient.holding_out import (
    find_next_record,
    find_successful_record,
    follow_holding_out,
)
from epijax.engine.kernels.gradient.model import Derivatives, Model, involves_leads, row_at
from epijax.engine.kernels.gradient.terms import LEAD, SEED, SPONTANEOUS, Term, run_and_list_terms
from epijax.engine.kernels.gradient.workspace import Workspace
from epijax.engine.kernels.ties import TiesBySpeaker


class Response(NamedTuple):
    """The tangents of what `count_adoptions` gives, summed over the runs."""

    counts: np.ndarray  # (steps + 1, people), without the row for never
    extremes: np.ndarray  # (2, 2)


@kernel
def add_tangents(
    model: Model, tangents: Derivatives, keys: np.ndarray, work: Workspace, response: Response
) -> None:
    """Add the estimates of the runs of these (runs, 4) keys to `response`."""
    run = work.run
    counterfactual = work.counterfactual
    for index in range(len(keys)):
        key = keys[index]
        count = run_and_list_terms(model, key, tangents, run, work.listing)
        depart_from(run, counterfactual)
        tally_run(model.groups, run.adoption_step, model.steps, work.tally)
        work.last_record.fill(0.0)
        if len(tangents.share):
            _sum_ties(model.ties, run.adoption_step, tangents.share, work.share_by_step)

        for position in range(count):
            term = work.listing.terms[position]
            rate = term.weight * _tangent(model.temperature, term, work.share_by_step, tangents)
            net_rate = rate
            if term.kind == LEAD:
                net_rate -= work.last_record[term.who]
                work.last_record[term.who] = rate
            if net_rate == 0:
                continue
            length = follow(model.ties, run, counterfactual, term.who, term.step, term.direction)
            _add_changes(model, counterfactual.changes[:length], net_rate, work.tally, response)

        if model.is_two_sided and involves_leads(tangents):
            _add_later_records(model, tangents, key, work, response)


@inner
def _tangent(
    temperature: np.ndarray, term: Term, share_by_step: np.ndarray, tangents: Derivatives
) -> float:
    """The tangent of a term's number. `backward._credit` is its transpose."""
    who = term.who
    now = term.step - 1
    if term.kind == SEED:
        return tangents.seeds[who]
    if term.kind == SPONTANEOUS:
        return tangents.spontaneous[row_at(tangents.spontaneous, now), who]
    tangent = 0.0
    if len(tangents.share):
        tangent += share_by_step[now, who]
    if len(tangents.threshold):
        tangent -= tangents.threshold[row_at(tangents.threshold, now), who]
    if len(tangents.temperature):
        tangent -= tangents.temperature[who] * term.lead / temperature[who]
    return tangent


@inner
def _sum_ties(
    ties: TiesBySpeaker, adoption_step: np.ndarray, tangent: np.ndarray, share_by_step: np.ndarray
) -> None:
    """Fill `share_by_step` with the tangent of each person's share at each step of the base run."""
    steps = len(share_by_step) - 1
    share_by_step.fill(0.0)
    for speaker in range(len(adoption_step)):
        if adoption_step[speaker] < steps:
            newly_heard = share_by_step[adoption_step[speaker]]
            for tie in range(ties.first_tie[speaker], ties.first_tie[speaker + 1]):
                newly_heard[ties.listener[tie]] += tangent[tie]
    for now in range(1, steps):
        for who in range(len(adoption_step)):
            share_by_step[now, who] += share_by_step[now - 1, who]


@inner
def _add_changes(
    model: Model, changes: np.ndarray, rate: float, tally: Tally, response: Response
) -> None:
    for index in range(len(changes)):
        change = changes[index]
        response.counts[change.step, change.who] += change.by * rate
    tally_changes(model.groups, changes, model.steps, tally)
    for figure in range(2):
        for end in range(2):
            response.extremes[figure, end] += tally.gains[figure, end] * rate


@inner
def _add_later_records(
    model: Model, tangents: Derivatives, key: np.ndarray, work: Workspace, response: Response
) -> None:
    """The records of `holding_out`. Each counterfactual fails at one, and succeeds at the next."""
    run = work.run
    term = work.listing.terms[-1]
    for who in range(len(run.adoption_step)):
        is_kept = find_successful_record(model, key, run, who, term)
        if not is_kept:
            continue
        rate = term.weight * _tangent(model.temperature, term, work.share_by_step, tangents)
        while is_kept:
            length = follow_holding_out(model, run, work.counterfactual, term, work.saved_slack)
            changes = work.counterfactual.changes[:length]
            is_kept = find_next_record(model, key, run, changes, term)
            next_rate = 0.0
            if is_kept:
                tangent = _tangent(model.temperature, term, work.share_by_step, tangents)
                if len(tangents.share):
                    tangent += _correction_for_delays(model.ties, changes, term, tangents.share)
                next_rate = term.weight * tangent
            _add_changes(model, changes, next_rate - rate, work.tally, response)
            rate = next_rate


@inner
def _correction_for_delays(
    ties: TiesBySpeaker, changes: np.ndarray, term: Term, tie_tangent: np.ndarray
) -> float:
    """Takes back the tangents of the speakers who, as their listener held out, are still silent.

    `_sum_ties` goes by the base run, in which they had adopted by the time of this record.
    """
    correction = 0.0
    for index in range(len(changes)):
        change = changes[index]
        if change.step >= term.step:
            break
        for tie in range(ties.first_tie[change.who], ties.first_tie[change.who + 1]):
            if ties.listener[tie] == term.who:
                correction += change.by * tie_tangent[tie]
    return correction
