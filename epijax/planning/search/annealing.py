"""Simulated annealing: the Metropolis loop, with a Lagrange multiplier on money.

Each turn of the loop proposes a random move, follows it through the cascade, and compares energies:

    energy = multiplier * cost - progress + penalty

Energies and temperatures are in people. A move that lowers the energy is kept. One that raises it
by d is kept with the chance exp(-d / temperature), and otherwise undone. So a hot walk gives up
good payments to find better ones, and a cool one settles.

Refusing every plan over the budget would trap the walk, since it could never buy before it sells.
So money has a price, the *multiplier*: the people that a unit of it has to bring. After each move
the multiplier rises a little if the plan is past its limit, and otherwise falls a little. The walk
then hovers about the limit. Under a target it hovers about a wanted *surplus* over that target, and
money gets cheaper while the plan falls short. The *penalty* keeps it from straying far past either.

Most moves are plainly bad, and those that destroy a cascade take longest to follow. So a move of
fixed payments is judged after 1, 2, 4 and more draws, and given up if even a hopeful guess would
refuse it.

A stage may instead judge plans by `rollouts`, which are runs that enforce every limit, and so need
no multiplier or penalty. The energy is then minus the plan's *merit*: mostly its exact value, in
people, with a little for progress and for thrift. The score carries it in its field `progress`.
"""

import math
from typing import NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner, kernel
from epijax.planning.search.cascade import Cascade, edit, finish, follow_edits
from epijax.planning.search.inputs import OfferKind, SpendLimits
from epijax.planning.search.moves import Marker, Mover, propose_mark, propose_offer
from epijax.planning.search.rollouts import Rollouts, roll_out
from epijax.planning.search.sampling import below, set_membership, uniform
from epijax.planning.search.score import PlanScore, SearchGoal, score_plan

CAP_TOLERANCE = 1e-12  # the excess over the step caps that is only rounding
_DRIFT = 1e-9  # of sums that are added to and taken from millions of times
_LEAST_MULTIPLIER = 1e-3
_MOST_MULTIPLIER = 1e9
_EXCESS_COST = 3.0  # of money past a step cap or the gap, as a multiple of other money
# The penalty is overshoot + overshoot**2 / _PENALTY_SCALE, in people. A cascade is hard to give up
# once it is bought, so a linear penalty would not hold the limit.
_PENALTY_SCALE = 10.0
_WORK_PER_MOVE = 30
_HOPE = 0.5  # the part by which the other draws may be better than a single one


class Stage(NamedTuple):
    """A stretch of the walk at one temperature."""

    temperature: float
    cost_limit: float  # the money at which the walk is held, if there is no target
    wanted_surplus: float  # the surplus at which it is held, if there is one
    most_adoption: float  # that money can buy. There the multiplier rises, to save money.
    adaptation: float  # the part by which the multiplier changes at each move
    work: int  # after which the stage ends
    by_rollouts: bool  # whether plans are judged by their merit, which needs no multiplier


class Position(NamedTuple):
    """What a walk carries from one stage to the next, besides its plan."""

    score: PlanScore  # of that plan
    multiplier: float  # people per unit of money


class BestPlan(NamedTuple):
    """The best plan within all limits that a walk has met."""

    offers: np.ndarray  # (people,) of OFFER
    rank: np.ndarray  # (3,) figures, of which the first that differs decides


@kernel
def anneal(
    cascade: Cascade,
    goal: SearchGoal,
    limits: SpendLimits,
    stage: Stage,
    start: Position,
    mover: Mover,
    marker: Marker | None,
    best: BestPlan | None,
    rollouts: Rollouts | None,
) -> tuple[tuple[float, ...], float]:
    """Walk from the cascade's plan for one stage, and return the fields of the last `Position`.

    The last three arguments are for searches that place marks, that keep their best plan, and that
    may judge by rollouts. Numba compiles no code for one that is None.
    """
    score, multiplier = start
    if best is not None:
        _remember_if_best(cascade.offers, score, goal, limits, best)

    cascade.counts.work = 0
    while cascade.counts.work < stage.work:
        cascade.counts.work += _WORK_PER_MOVE + len(cascade.adopters)

        # Propose a move.
        if marker is not None and uniform(mover.stream) < marker.chance:
            edit_count = propose_mark(cascade, mover, marker)
        else:
            edit_count = propose_offer(cascade, mover, mover.noise_scales)
        if edit_count == 0:
            continue

        # Make it, and see what it brings. Metropolis: it may raise the energy by a random amount.
        for index in range(edit_count):
            edit(cascade, mover.edits[index])
        tolerance = -stage.temperature * math.log(1 - uniform(mover.stream))
        most_energy = _energy(score, goal, stage, multiplier) + tolerance
        if rollouts is not None and stage.by_rollouts:
            new_score = roll_out(cascade, cascade.offers, goal, limits, rollouts)
        else:
            position = Position(score=score, multiplier=multiplier)
            if not _follow(cascade, goal, limits, stage, position, most_energy, mover.stream):
                finish(cascade, False)
                multiplier = _adapted(multiplier, score, goal, stage)
                continue
            new_score = score_plan(cascade.adopters, cascade.spend, goal, limits)
        if best is not None:
            _remember_if_best(cascade.offers, new_score, goal, limits, best)

        # Keep it or undo it.
        # Rising offers are rationed when they are paid. Any other plan has to keep the step caps.
        is_allowed = cascade.terms.kind == OfferKind.RISING or new_score.excess <= CAP_TOLERANCE
        is_accepted = is_allowed and _energy(new_score, goal, stage, multiplier) <= most_energy
        finish(cascade, is_accepted)
        if is_accepted:
            score = new_score
            for index in range(edit_count):
                offer = mover.edits[index]
                set_membership(mover.holders, offer.person, offer.cut > 0)
                if marker is not None:
                    set_membership(marker.holders, offer.person, offer.marked)
        multiplier = _adapted(multiplier, score, goal, stage)
    return score[:], multiplier


@kernel
def try_edits(
    cascade: Cascade,
    goal: SearchGoal,
    limits: SpendLimits,
    edits: np.ndarray,
    keeps: bool,
    scores: np.ndarray,
) -> None:
    """Make each edit in turn, write the `PlanScore` into a row of `scores`, and keep or undo it."""
    for index in range(len(edits)):
        edit(cascade, edits[index])
        for draw in range(len(cascade.adopters)):
            follow_edits(cascade, draw)
        score = score_plan(cascade.adopters, cascade.spend, goal, limits)
        for place, figure in enumerate(score):
            scores[index, place] = figure
        finish(cascade, keeps)


@kernel
def try_rollouts(
    cascade: Cascade, offers: np.ndarray, goal: SearchGoal, limits: SpendLimits, rollouts: Rollouts
) -> tuple[float, ...]:
    """The fields of the score from `roll_out`, for Python to call."""
    return roll_out(cascade, offers, goal, limits, rollouts)[:]


@inner
def _follow(
    cascade: Cascade,
    goal: SearchGoal,
    limits: SpendLimits,
    stage: Stage,
    before: Position,
    most_energy: float,
    stream: np.ndarray,
) -> bool:
    """Follow a move through the draws; or return False, as soon as a few show it to be hopeless."""
    draws = len(cascade.adopters)
    may_give_up = cascade.terms.kind == OfferKind.FIXED and goal.counted_draws == draws
    first = below(stream, draws)
    next_look = 1
    for followed in range(1, draws + 1):
        follow_edits(cascade, (first + followed) % draws)
        if may_give_up and followed == next_look and 2 * followed <= draws:
            so_far = score_plan(cascade.adopters, cascade.spend, goal, limits)
            hoped = PlanScore(
                value=_hoped_for(before.score.value, so_far.value, followed, draws),
                progress=_hoped_for(before.score.progress, so_far.progress, followed, draws),
                adoption=so_far.adoption,
                spend=so_far.spend,
                excess=so_far.excess,
            )
            if _energy(hoped, goal, stage, before.multiplier) > most_energy:
                return False
            next_look *= 2
    return True


@inner
def _hoped_for(before: float, so_far: float, followed: int, draws: int) -> float:
    """A mean over the draws, if those to come turn out somewhat better than those so far."""
    change = so_far - before
    better = change + abs(change) * _HOPE / math.sqrt(followed)
    return so_far + better * (draws - followed) / followed


@inner
def _cost(score: PlanScore) -> float:
    return score.spend + _EXCESS_COST * score.excess


@inner
def _energy(score: PlanScore, goal: SearchGoal, stage: Stage, multiplier: float) -> float:
    if stage.by_rollouts:
        merit = score.progress
        return -merit
    if goal.has_target:
        overshoot = max(stage.wanted_surplus - score.value, 0.0) * goal.people_per_value
    else:
        overshoot = max(_cost(score) - stage.cost_limit, 0.0) * multiplier
    penalty = overshoot + overshoot**2 / _PENALTY_SCALE
    return multiplier * _cost(score) - score.progress + penalty


@inner
def _adapted(multiplier: float, score: PlanScore, goal: SearchGoal, stage: Stage) -> float:
    """The multiplier after a move: lower if the plan should spend more, and otherwise higher."""
    if goal.has_target:
        should_spend_more = score.value < stage.wanted_surplus
    else:
        can_gain = score.adoption < stage.most_adoption - _DRIFT
        should_spend_more = can_gain and _cost(score) <= stage.cost_limit
    if should_spend_more:
        return max(multiplier / (1 + stage.adaptation), _LEAST_MULTIPLIER)
    return min(multiplier * (1 + stage.adaptation), _MOST_MULTIPLIER)


@inner
def _remember_if_best(
    offers: np.ndarray, score: PlanScore, goal: SearchGoal, limits: SpendLimits, best: BestPlan
) -> None:
    if score.excess > CAP_TOLERANCE or score.spend > limits.budget:
        return
    if goal.has_target:
        rank = min(score.value, 0.0), -score.spend, score.adoption
    else:
        rank = score.value, score.adoption, -score.spend
    for place in range(len(rank)):
        if rank[place] < best.rank[place] - _DRIFT:
            return
        if rank[place] > best.rank[place] + _DRIFT:
            best.rank[0], best.rank[1], best.rank[2] = rank
            for person in range(len(offers)):
                best.offers[person] = offers[person]
            return
