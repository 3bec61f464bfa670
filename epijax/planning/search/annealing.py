"""The search's compiled loops: simulated annealing, and trying edits one by one.

Annealing minimises worth * spend - progress, plus a penalty beyond the budget or short of the
target. The worth of money rises or falls a little at each move, which holds the plan at its limit.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner, kernel
from epijax.planning.search.incremental import WORK, Cascade, edit, finish, share_at
from epijax.planning.search.score import Aim, Standing, assess

DRAWS_PER_MOVE = 7
WORK_PER_MOVE = 30
# In people. A cascade is hard to give up once bought, so a linear penalty would not hold the limit.
_GIVE = 10.0
CHAIN = np.dtype(
    [
        ("temperature", "f8"),  # in people
        ("worth", "f8"),  # the people that a unit of money must buy
        ("agility", "f8"),  # the part by which the worth changes at each move
        ("limit", "f8"),  # the spend, or the lead over the target, at which the walk is held
        ("pooled", "i8"),  # the length of `Options.pool` in use
        ("rank", "f8", 3),  # of the best plan so far
    ]
)


class Options(NamedTuple):
    """Whom the moves choose from."""

    payees: np.ndarray
    markable: np.ndarray
    slots: np.ndarray  # (marks,): who holds each mark, or -1
    pool: np.ndarray  # (people,): starts with those who have an offer, and some who had one
    is_capped: bool  # whether paying later can help


@inner
def move_mark(state: Cascade, options: Options, draws: np.ndarray, edits: np.ndarray) -> int:
    """Pass the mark of the slot that `draws[1]` picks to someone else. A repair may also lapse."""
    people = state.people
    holder, heir = pick(options.slots, draws[1]), pick(options.markable, draws[2])
    if people[heir].marked:
        return 0
    count = 0
    for who in holder, -1 if state.repairs and draws[3] < 0.05 else heir:
        if who >= 0:
            _write(edits[count], people, who, people[who].cut, people[who].start)
            edits[count].marked = who == heir
            count += 1
    return count


@inner
def move_offer(
    state: Cascade, options: Options, payee: int, draws: np.ndarray, edits: np.ndarray
) -> int:
    """Add an offer; or drop that of `payee`, pass it on, or change it. `payee` is -1 for nobody."""
    people, kind = state.people, draws[1] if payee >= 0 else 1.0
    who, count = pick(options.payees, draws[2]), 0
    if kind < 0.5:
        _write(edits[0], people, payee, 0.0, people[payee].start)
        count = 1
        if kind < 0.15:
            return count
        if kind < 0.35:
            who = _listener_of(state.first_tie, state.listener, payee, draws[2])
        if kind < 0.22:
            who = _listener_of(state.first_tie, state.listener, who, _more(draws[2]))
    elif kind < (0.65 if state.pays_shortfall else 0.8):
        who = payee

    person, world = people[who], int(_more(draws[4]) * state.outcomes.shape[1])
    outcome, arrivals = state.outcomes[who, world], state.arrivals[who, world]
    latest = state.horizon - 1 if person.cut > 0 else min(state.horizon - 1, outcome.step - 2)
    if latest < 1 or person.deepest == 0:
        return count
    step = 1 + int(draws[4] * latest)
    if state.pays_shortfall:
        # At the same share, the earlier step costs the same and leaves more time.
        while draws[5] < 0.7 and step > 1 and arrivals[step] == 0:
            step -= 1
        cut = person.deepest
    else:
        # What they lack in one of the worlds; or everything; or a little more or less.
        excess = 1.001 * (person.in_full - person.resistivity)
        cut = outcome.threshold - share_at(arrivals, outcome.total, step) + excess
        if draws[5] < 0.15:
            cut = person.deepest
        elif person.cut > 0 and draws[5] < 0.8:
            cut = person.cut + 0.1 * (2 * _more(draws[5]) - 1)
        cut, step = min(max(cut, 0.0), person.deepest), step if options.is_capped else 1
    _write(edits[count], people, who, cut, step)
    return count + 1


@inner
def pick(among: np.ndarray, draw: float) -> int:
    return among[int(draw * len(among))]


@inner
def _more(draw: float) -> float:
    """Another draw, from the low digits of one."""
    return draw * 2**24 % 1


@inner
def _listener_of(first_tie: np.ndarray, listener: np.ndarray, who: int, draw: float) -> int:
    audience = first_tie[who + 1] - first_tie[who]
    return listener[first_tie[who] + int(draw * audience)] if audience else who


@inner
def _write(entry: Any, people: np.ndarray, who: int, cut: float, start: int) -> None:
    entry.person, entry.cut, entry.start, entry.marked = who, cut, start, people[who].marked


@kernel
def try_edits(state: Cascade, aim: Aim, edits: np.ndarray, keep: bool, found: np.ndarray) -> None:
    """Write the `Standing` after each edit into a row of `found`."""
    for index in range(len(edits)):
        edit(state, edits[index])
        row = found[index]
        row[0], row[1], row[2], row[3], row[4] = assess(state.adopters, state.due, aim)
        finish(state, keep)


@kernel
def anneal(
    state: Cascade,
    aim: Aim,
    options: Options,
    chain: Any,
    best: np.ndarray,
    draws: np.ndarray,
    work: int,
) -> None:
    """Move until the draws or the work run out. `best` holds the best plan, and two spare edits."""
    people, edits = state.people, best[len(state.people) :]
    now = assess(state.adopters, state.due, aim)
    _remember(people, aim, now, chain.rank, best)
    state.tally[WORK] = 0
    for move in range(len(draws)):
        if state.tally[WORK] >= work:
            return
        state.tally[WORK] += WORK_PER_MOVE + len(state.adopters)
        uniform = draws[move]
        is_mark = len(options.slots) > 0 and (len(options.payees) == 0 or uniform[0] < 0.25)
        if is_mark:
            count = move_mark(state, options, uniform, edits)
        else:
            payee = _draw_payee(people, options.pool, chain, uniform[3])
            count = move_offer(state, options, payee, uniform, edits)
        if count == 0:
            continue
        for index in range(count):
            edit(state, edits[index])
        then = assess(state.adopters, state.due, aim)
        _remember(people, aim, then, chain.rank, best)
        loss = _energy(then, aim, chain) - _energy(now, aim, chain)
        keep = then.within_caps and uniform[6] < math.exp(-loss / chain.temperature)
        finish(state, keep)
        if keep:
            now, last = then, edits[count - 1]
            if is_mark:
                options.slots[int(uniform[1] * len(options.slots))] = (
                    last.person if last.marked else -1
                )
            elif not people[last.person].pooled:
                people[last.person].pooled, options.pool[chain.pooled] = True, last.person
                chain.pooled += 1
        has_room = now.value < chain.limit if aim.has_target else now.spend <= chain.limit
        has_room &= aim.has_target or now.adoption < aim.ceiling - 1e-9
        change = 1 / (1 + chain.agility) if has_room else 1 + chain.agility
        chain.worth = min(max(chain.worth * change, 1e-3), 1e9)


@inner
def _draw_payee(people: np.ndarray, pool: np.ndarray, chain: Any, uniform: float) -> int:
    """Someone with an offer, or -1. Those found without one leave the pool."""
    while chain.pooled:
        place = int(uniform * chain.pooled)
        who = pool[place]
        if people[who].cut > 0:
            return who
        chain.pooled -= 1
        people[who].pooled, pool[place] = False, pool[chain.pooled]
    return -1


@inner
def _energy(found: Standing, aim: Aim, chain: Any) -> float:
    if aim.has_target:
        beyond = max(chain.limit - found.value, 0.0) * aim.heads
    else:
        beyond = max(found.spend - chain.limit, 0.0) * chain.worth
    return chain.worth * found.spend - found.progress + beyond + beyond**2 / _GIVE


@inner
def _remember(
    people: np.ndarray, aim: Aim, found: Standing, rank: np.ndarray, best: np.ndarray
) -> None:
    if not found.within_caps or found.spend > aim.budget:
        return
    figures = found.value, found.adoption, -found.spend
    if aim.has_target:
        figures = min(found.value, 0.0), -found.spend, found.adoption
    for place in range(3):
        # The sum of money drifts in its last digits.
        if figures[place] < rank[place] - 1e-9:
            return
        if figures[place] > rank[place] + 1e-9:
            rank[0], rank[1], rank[2] = figures
            for who in range(len(people)):
                person, entry = people[who], best[who]
                entry.cut, entry.start, entry.marked = person.cut, person.start, person.marked
            return
