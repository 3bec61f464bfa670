"""Simulated annealing on ladders, with the budget held on average or in every world."""

import math
from typing import Any, NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner, kernel
from epijax.planning.search.ladders import (
    WEIGHT_SCALE,
    WORK,
    Outlook,
    Rollout,
    finish,
    roll,
    settle,
)
from epijax.planning.search.score import Aim, assess

DRAWS_PER_MOVE = 10
_GIVE = 10.0  # in people: a cascade is hard to give up, so a linear penalty would not hold
_EXCESS = 3.0  # what money past a cap or the gap costs, relative to other money


class Walk(NamedTuple):
    """The settings of a search, and its memory."""

    payees: np.ndarray
    pool: np.ndarray  # (people,): starts with those who have a ladder
    saved: np.ndarray  # (2,) of LADDER
    worth: np.ndarray  # (1,): the people that a unit of money must buy
    agility: float  # the part by which the worth changes at each move


@kernel
def judge(state: Outlook, run: Rollout, aim: Aim, walk: Walk) -> float:
    """How good the ladders are when the money really ends, in people."""
    return _merit(state, run, aim, walk)


@inner
def _merit(state: Outlook, run: Rollout, aim: Aim, walk: Walk) -> float:
    roll(state, run)
    found = assess(run.adopters, run.due[-1], aim)
    # A little for money left, so that of two equal plans the one that pays less or later wins.
    waste = 0.002 * (found.spend + run.due[-1, 0]) + _EXCESS * _excess(run.due, aim, run)
    return 0.8 * found.value * aim.heads + 0.2 * found.progress - walk.worth[0] * waste


@inner
def _excess(due: np.ndarray, aim: Aim, run: Rollout) -> float:
    """The most money by which the mean spend breaks the step caps or the gap, at any step."""
    excess, total = 0.0, 0.0
    for now in range(due.shape[1]):
        total += due[-1, now]
        excess, least = max(excess, total - aim.payable[now]), math.inf
        for turn in range(2 * len(due) if run.gap < math.inf else 0):
            row = turn % len(due)
            if run.heads[row] > 0:
                spent = run.spent[row]
                for earlier in range(now + 1):
                    spent += due[row, earlier]
                least = min(least, spent / run.heads[row])
                excess = max(excess, spent - (least + run.gap) * run.heads[row])
    return excess


@kernel
def anneal(
    state: Outlook,
    run: Rollout,
    aim: Aim,
    walk: Walk,
    draws: np.ndarray,
    temperature: float,
    limit: float,
    work: int,
) -> None:
    """Move until the draws or the work run out. A negative limit judges by whole runs."""
    ladders, pooled, by_runs = state.ladders, 0, limit < 0
    for who in walk.payees:
        walk.pool[pooled] = who
        pooled += ladders[who].cap > 0
    state.tally[WORK] = 0
    merit, spend = -math.inf, 0.0
    for move in range(len(draws)):
        if state.tally[WORK] >= work:
            return
        state.tally[WORK] += 40 + 8 * len(state.adopters)
        uniform, place = draws[move], int(draws[move, 0] * pooled)
        dropped, changed = _choose(state, walk, walk.pool[place] if pooled else -1, uniform)
        if move == 0:  # which only measures
            dropped = changed = -1
        is_new = changed >= 0 and ladders[changed].cap == 0
        for turn, who in enumerate((dropped, changed)):
            if who >= 0:
                _copy(ladders[who], walk.saved[turn])
                if turn == 0:
                    ladders[who].cap = 0
                else:
                    _vary(state, who, uniform)
                for world in range(0 if by_runs else len(state.adopters)):
                    settle(state, who, world)
        if by_runs:
            then, cost, gain = _merit(state, run, aim, walk), 0.0, 0.0
        else:
            found = assess(state.adopters, state.due[-1], aim)
            then, cost = found.progress, found.spend + _EXCESS * _excess(state.due, aim, run)
            gain = _price(spend, limit, walk.worth[0]) - _price(cost, limit, walk.worth[0])
        keep = then - merit + gain > temperature * math.log(uniform[1])
        finish(state, keep)
        if keep:
            merit, spend = then, cost
            if dropped >= 0:
                pooled -= 1
                walk.pool[place] = walk.pool[pooled]
            if is_new:
                walk.pool[pooled] = changed
                pooled += 1
        for turn, who in enumerate((dropped, changed)):
            if who >= 0 and not keep:
                _copy(walk.saved[turn], ladders[who])
        if not by_runs:
            change = 1 / (1 + walk.agility) if spend <= limit else 1 + walk.agility
            walk.worth[0] = min(max(walk.worth[0] * change, 1e-2), 1e6)


@inner
def _price(spend: float, limit: float, worth: float) -> float:
    beyond = max(spend - limit, 0.0) * worth
    return worth * spend + beyond + beyond**2 / _GIVE


@inner
def _choose(state: Outlook, walk: Walk, payee: int, uniform: np.ndarray) -> tuple[int, int]:
    """Whose ladder to drop, and whose to make or change; -1 for nobody."""
    kind, other = uniform[2], walk.payees[int(uniform[3] * len(walk.payees))]
    if payee < 0 or kind < 0.25:
        return -1, other
    if kind < 0.35:
        return payee, -1
    if kind > 0.6:
        return -1, payee
    audience = state.first_tie[payee + 1] - state.first_tie[payee]
    if kind < 0.5 and audience:
        near = state.listener[state.first_tie[payee] + int(uniform[3] * audience)]
        other = near if state.people[near].deepest > 0 else other
    return payee if kind > 0.42 and other != payee else -1, other


@inner
def _vary(state: Outlook, who: int, uniform: np.ndarray) -> None:
    person, ladder, kind = state.people[who], state.ladders[who], uniform[4]
    scale, move, last = person.scale, 2 * uniform[5] - 1, state.horizon - 1 - state.lag
    if ladder.cap > 0 and kind < 0.8:
        if kind < 0.25:
            ladder.cap += 2 * max(scale, 0.02) * move
        elif kind < 0.5:
            ladder.first = max(ladder.first, person.low) + 1.5 * scale * move
        elif kind < 0.62:
            ladder.rise *= math.exp(move)
        else:
            ladder.start = min(max(ladder.start + math.ceil(3 * move - 0.5), 0), last)
    else:
        # For what they lack at some step of some world; or paid off in full.
        world, heard = int(uniform[5] * len(state.adopters)), 0
        now = int(uniform[6] ** 1.5 * (min(state.outcomes[who, world].step - 1, last) + 1))
        for earlier in range(now + 1):
            heard += state.arrivals[who, world, earlier]
        ladder.first = max(scale * (4 * uniform[7] - 2), person.low + 0.5 * scale) + 1e-4
        ladder.rise, ladder.start = scale * (0.5 + 2 * uniform[8]), now * (uniform[9] < 0.4)
        ladder.cap = person.level - heard / WEIGHT_SCALE + ladder.first + 1e-6
        ladder.cap += 5 * scale * (uniform[9] * 64 % 1)
        if heard == 0 or uniform[4] * 64 % 1 < 0.15:
            ladder.cap = person.deepest
    ladder.cap = min(max(ladder.cap, 1e-9), person.deepest)


@inner
def _copy(source: Any, target: Any) -> None:
    target.cap, target.first = source.cap, source.first
    target.rise, target.start = source.rise, source.start
