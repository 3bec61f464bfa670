"""The terms of the estimator: which counterfactuals of a run to follow, and the weight of each.

Each term adds its weight times its counterfactual's gain to the derivative in one number:

    kind          the number                the counterfactual            the weight
    LEAD          a lead that was a record  they adopt at the next step   the hazard, or the density
    NEAR_MISS     a lead, if redrawn        the less likely outcome       its chance, over the scale
    SPONTANEOUS   a step's chance e         they adopt at the next step   1 / (1 - e)
    SEED          the chance of being one   they are one, or are not      1, or -1

Following them all would be slow, so all kinds but the last are sampled. A term that is kept has its
weight divided by the chance of being kept, which leaves the estimate unbiased.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner, int64
from epijax.engine.kernels.gradient.base_run import INT32_MAX, BaseRun, start_run, take_step
from epijax.engine.kernels.gradient.follow import EARLIER, LATER
from epijax.engine.kernels.gradient.model import (
    ROULETTE_DRAW,
    STRIDE_DRAW,
    Derivatives,
    Model,
    draw,
    involves_leads,
    row_at,
)
from epijax.engine.kernels.noise import EXPONENTIAL, cdf_and_hazard
from epijax.engine.kernels.ties import WEIGHT_SCALE

LEAD, NEAR_MISS, SPONTANEOUS, SEED = range(4)
_MAX_SPONTANEOUS_TERMS = 4  # for one person in one run

_TERM = np.dtype(
    [
        ("kind", np.int16),
        ("direction", np.int16),  # EARLIER: they adopt at `step`. LATER: they do not.
        ("who", np.uint32),
        ("step", np.int32),
        ("weight", np.float64),
        ("lead", np.float64),  # at `step - 1`, for the kinds LEAD and NEAR_MISS
    ]
)
Term = Any  # one element of an array of _TERM; writing to its fields writes to the array


class TermList(NamedTuple):
    """Room for the terms of one run."""

    terms: np.ndarray  # of _TERM. The last is spare, for `holding_out`.
    record_slack: np.ndarray  # (people,) of int32: the slack at each person's latest record
    drawn_step: np.ndarray  # (people,) of int32: one that is followed, if offsets are redrawn


def allocate_term_list(model: Model) -> TermList:
    people = len(model.seeds)
    max_per_person = model.steps + _MAX_SPONTANEOUS_TERMS + 1
    return TermList(
        terms=np.empty(people * max_per_person + 1, _TERM),
        record_slack=np.empty(people, np.int32),
        drawn_step=np.empty(people, np.int32),
    )


@inner
def run_and_list_terms(
    model: Model, key: np.ndarray, wanted: Derivatives, run: BaseRun, listing: TermList
) -> int:
    """Make the base run of this key, list its terms for the wanted inputs, and return how many.

    Each person's failed records are listed from the earliest to the latest.
    """
    count = int64(0)
    start_run(model, key, run)
    for who in range(len(listing.record_slack)):
        listing.record_slack[who] = INT32_MAX
    if model.is_redrawn:
        for who in range(len(listing.drawn_step)):  # for most people, one past the end
            place = min(float(draw(key, ROULETTE_DRAW, who)) / model.least_chance, 1.0)
            listing.drawn_step[who] = np.int32(place * model.steps)
    for now in range(model.steps):
        has_news = take_step(model, key, run, now)
        if not (has_news and involves_leads(wanted)):
            continue
        if model.is_redrawn:
            count = _list_near_misses(model, run, now, listing, count)
        else:
            count = _list_failed_records(model, key, run, now, listing, count)
    if len(wanted.spontaneous):
        count = _list_spontaneous_steps(model.log_wait, key, run, listing.terms, count)
    if len(wanted.seeds):
        count = _list_seeds(run, listing.terms, count)
    return count


@inner
def play_roulette(
    model: Model, key: np.ndarray, who: int, now: int, lead: float, direction: int, term: Term
) -> bool:
    """Decide by Russian roulette whether to follow a record. If so, fill `term` and return True.

    A record is kept with a chance in proportion to that of its other outcome: success if it failed
    (`direction` is EARLIER), and failure if it succeeded (LATER). That chance has a floor, or else
    a rare event would go unseen, and get a gradient of exactly 0.

    One draw serves all of a person's records, and their leads rise. So the kept records are
    consecutive, and lie next to the step of adoption. Each one's gain can therefore be measured
    against its neighbour's counterfactual.
    """
    temperature = model.temperature[who]
    interest, hazard, density = _odds_of_record(model.distribution, lead / temperature, direction)
    chance_kept = min(max(model.roulette_factor * interest, model.least_chance), 1.0)
    if draw(key, ROULETTE_DRAW, who) >= chance_kept:
        return False

    # If a record counts in every run, its weight is the density. If it counts only in the runs in
    # which it fails, that is divided by the chance of failing, which gives the hazard.
    rate = density if model.is_two_sided else hazard
    weight = rate / temperature / chance_kept
    _fill(term, kind=LEAD, direction=direction, who=who, step=now + 1, weight=weight)
    term.lead = lead
    return True


@inner
def _odds_of_record(distribution: int, lead: float, direction: int) -> tuple[float, float, float]:
    """At scale 1: how much a record is worth following, and the hazard and density at its lead."""
    if distribution == EXPONENTIAL:  # its hazard is constant, so all failed records count alike
        fails = math.exp(-lead)
        return (1.0 if direction == EARLIER else fails), 1.0, fails
    # EARLIER is +1, which gives the chance of succeeding, F(lead). LATER is -1, which gives
    # F(-lead). That is the chance of failing, since the other distributions are symmetric.
    other_outcome, hazard = cdf_and_hazard(distribution, direction * lead)
    return other_outcome, hazard, hazard * (1 - other_outcome)


@inner
def _list_near_misses(model: Model, run: BaseRun, now: int, listing: TermList, count: int) -> int:
    """Append those who had their likelier outcome at this step, but came near to the other.

    Let p be the chance of the other outcome. Near means that they would have had it at k + 1 times
    its odds, which is a roulette that needs no draw of its own: it keeps k p / (1 + k p) of them.
    So that a rare event is seen too, everyone is also kept at their `drawn_step`.
    """
    threshold = model.threshold[row_at(model.threshold, now)]
    reach = math.log1p(model.roulette_factor)
    chance_drawn = model.least_chance / model.steps
    for who in range(len(threshold)):
        temperature = model.temperature[who]
        lead = run.heard[who] / WEIGHT_SCALE - threshold[who]
        is_near = abs(run.offset[who] - lead) < reach * temperature
        is_kept = is_near | (listing.drawn_step[who] == now)
        decides = (run.adoption_step[who] > now) & (run.unprompted_step[who] > now + 1)
        adopts = run.adoption_step[who] == now + 1
        if is_kept & decides & (adopts == (lead > 0)):
            other_outcome = 1 / (1 + math.exp(abs(lead) / temperature))
            chance_far = 1 / (1 + model.roulette_factor * other_outcome)
            chance_kept = 1 - chance_far * (1 - chance_drawn)
            direction = LATER if adopts else EARLIER
            weight = direction * other_outcome / temperature / chance_kept
            term = listing.terms[count]
            _fill(term, kind=NEAR_MISS, direction=direction, who=who, step=now + 1, weight=weight)
            term.lead = lead
            count += 1
    return count


@inner
def _list_failed_records(
    model: Model, key: np.ndarray, run: BaseRun, now: int, listing: TermList, count: int
) -> int:
    """Append those of the step just taken, and return the new count."""
    slack = run.slack[now]
    threshold = model.threshold[row_at(model.threshold, now)]
    for who in range(len(slack)):
        hears_adopter = run.heard[who] >= model.least_heard[who]
        is_record = (slack[who] < listing.record_slack[who]) & hears_adopter
        holds_out = run.adoption_step[who] > now + 1
        if is_record & holds_out:  # `and` would add branches that are hard to predict
            listing.record_slack[who] = slack[who]
            lead = run.heard[who] / WEIGHT_SCALE - threshold[who]
            if play_roulette(model, key, who, now, lead, EARLIER, listing.terms[count]):
                count += 1
    return count


@inner
def _list_spontaneous_steps(
    log_wait: np.ndarray, key: np.ndarray, run: BaseRun, terms: np.ndarray, count: int
) -> int:
    """Append a systematic sample of the steps at which each person held out."""
    for who in range(len(run.adoption_step)):
        steps_held_out = run.adoption_step[who] - 1
        stride = max(math.ceil(steps_held_out / _MAX_SPONTANEOUS_TERMS), 1)
        first = int(draw(key, STRIDE_DRAW, who) * stride)
        for now in range(first, steps_held_out, stride):
            weight = stride * math.exp(-log_wait[row_at(log_wait, now), who])
            term = terms[count]
            _fill(term, kind=SPONTANEOUS, direction=EARLIER, who=who, step=now + 1, weight=weight)
            count += 1
    return count


@inner
def _list_seeds(run: BaseRun, terms: np.ndarray, count: int) -> int:
    """Append a term for everyone. The derivative is f with them as a seed, less f without."""
    for who in range(len(run.adoption_step)):
        is_seed = run.adoption_step[who] == 0
        direction = LATER if is_seed else EARLIER
        weight = -1.0 if is_seed else 1.0
        _fill(terms[count], kind=SEED, direction=direction, who=who, step=0, weight=weight)
        count += 1
    return count


@inner
def _fill(term: Term, kind: int, direction: int, who: int, step: int, weight: float) -> None:
    term.kind = kind
    term.direction = direction
    term.who = who
    term.step = step
    term.weight = weight
