"""Adoption steps under a plan, kept up to date through small edits that can be undone.

An edit revisits only the people whom it reaches. Every change of a step is caused by an earlier
one, so revisiting them in any order ends at the steps that `simulate` would give.
"""

from typing import Any, NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner

# Whole-number weights add and subtract exactly, so that no error builds up over the edits.
WEIGHT_SCALE = 2.0**48
# The places of `Cascade.tally`.
CHANGED, EDITS, WORK = range(3)

PERSON = np.dtype(
    [
        ("resistivity", "f8"),
        ("in_full", "f8"),  # the cut that takes it to 0
        ("deepest", "f8"),  # the cut that their cap allows
        ("rate", "f8"),  # money per unit of cut
        ("cut", "f8"),  # the most that is on offer
        ("start", "i8"),  # the first step at which the offer acts
        ("cost", "f8"),
        ("due", "i8"),  # the last step at which that can be paid
        ("is_seed", "?"),
        ("marked", "?"),
        ("queued", "?"),
        ("pooled", "?"),  # for the moves
    ],
    align=True,
)
OUTCOME = np.dtype(
    [
        ("threshold", "f8"),
        ("total", "f8"),  # all the attention that they give
        ("step", "i8"),  # of adoption; the horizon + 1 for never
        ("latest", "i4"),  # the step at which they would adopt by themselves
        ("step_before", "i4"),  # the edits, or -1 while they have not touched it
    ],
    align=True,
)
EDIT = np.dtype([("person", "i8"), ("cut", "f8"), ("start", "i8"), ("marked", "?")], align=True)
CHANGE = np.dtype([("person", "i8"), ("world", "i8")], align=True)


class Cascade(NamedTuple):
    """One plan in one or several worlds."""

    horizon: int
    pays_shortfall: bool  # an offer costs what the person lacks; otherwise, its whole cut
    repairs: bool  # a mark repairs the person's credibility; otherwise, it seeds them
    first_tie: np.ndarray  # (people + 1,): ties are sorted by speaker
    listener: np.ndarray  # (ties,)
    weight: np.ndarray  # (1 + 1 or worlds, ties): if repaired, and then as believed
    members: np.ndarray  # (people, rows)
    people: np.ndarray  # (people,) of PERSON
    outcomes: np.ndarray  # (people, worlds) of OUTCOME
    arrivals: np.ndarray  # (people, worlds, horizon + 2): the weight that adopts at each step
    adopters: np.ndarray  # (worlds, rows)
    due: np.ndarray  # (horizon,): the money that must be paid by each step, and not sooner
    queue: np.ndarray  # (people + 1,)
    edits: np.ndarray  # of EDIT
    changes: np.ndarray  # (people * worlds,) of CHANGE
    tally: np.ndarray


@inner
def edit(state: Cascade, wanted: Any) -> None:
    """Give one person the offer and mark of an `EDIT`, and follow that through every world."""
    who = wanted.person
    person, entry = state.people[who], state.edits[state.tally[EDITS]]
    entry.person, entry.cut, entry.start = who, person.cut, person.start
    entry.marked = person.marked
    state.tally[EDITS] += 1
    is_reweighted = state.repairs and wanted.marked != person.marked
    _decide(state, wanted)
    for world in range(state.outcomes.shape[1]):
        state.queue[0], person.queued = who, True
        waiting: Any = np.int64(1)  # a literal would compile `_settle` twice
        if is_reweighted:
            for tie in range(state.first_tie[who], state.first_tie[who + 1]):
                state.queue[waiting] = state.listener[tie]
                state.people[state.listener[tie]].queued = True
                waiting += 1
        _settle(state, world, waiting)
    _charge(state, who)


@inner
def _settle(state: Cascade, world: int, tail: int) -> None:
    """Revisit the queue up to `tail`, and whomever that affects."""
    head, capacity = 0, len(state.queue)
    while head != tail:
        who = state.queue[head]
        head = head + 1 if head + 1 < capacity else 0
        state.people[who].queued = False
        outcome, step = state.outcomes[who, world], _adoption_step(state, world, who)
        before = outcome.step
        state.tally[WORK] += 4 + step // 2
        if step == before and not (state.pays_shortfall and state.people[who].cut > 0):
            continue
        if outcome.step_before < 0:
            change = state.changes[state.tally[CHANGED]]
            change.person, change.world, outcome.step_before = who, world, before
            state.tally[CHANGED] += 1
        if step != before:
            _move(state, world, who, step)
            for tie in range(state.first_tie[who], state.first_tie[who + 1]):
                listener = state.listener[tie]
                # What arrives once they have adopted, or at the horizon, cannot matter to them.
                deaf_from = min(state.outcomes[listener, world].step, state.horizon)
                if min(step, before) < deaf_from and not state.people[listener].queued:
                    state.people[listener].queued, state.queue[tail] = True, listener
                    tail = tail + 1 if tail + 1 < capacity else 0
        if state.pays_shortfall:
            _charge(state, who)


@inner
def finish(state: Cascade, keep: bool) -> None:
    """Keep or undo the edits since the last call."""
    if not keep:
        for index in range(state.tally[EDITS] - 1, -1, -1):
            _decide(state, state.edits[index])
    for index in range(state.tally[CHANGED]):
        change = state.changes[index]
        outcome = state.outcomes[change.person, change.world]
        if not keep and outcome.step != outcome.step_before:
            _move(state, change.world, change.person, outcome.step_before)
        outcome.step_before = -1
    if not keep:
        for index in range(state.tally[CHANGED] if state.pays_shortfall else 0):
            _charge(state, state.changes[index].person)
        for index in range(state.tally[EDITS]):
            _charge(state, state.edits[index].person)
    state.tally[CHANGED] = state.tally[EDITS] = 0


@inner
def share_at(arrivals: np.ndarray, total: float, step: int) -> float:
    """The share of one listener's attention that goes to those who have adopted by a step."""
    heard = 0.0
    for earlier in range(step + 1):
        heard += arrivals[earlier]
    return heard / total if heard > 0 else 0.0


@inner
def _adoption_step(state: Cascade, world: int, who: int) -> int:
    person, outcome = state.people[who], state.outcomes[who, world]
    if person.is_seed or (person.marked and not state.repairs):
        return 0
    if person.resistivity <= 0:
        return 1
    # At least 1, as an adopter must be heard.
    heard, needed = 0.0, max(outcome.threshold * outcome.total, 1.0)
    start = person.start if person.cut > 0 else -1
    for step in range(outcome.latest - 1):
        if step == start:
            if person.cut >= person.in_full:
                return step + 1
            excess = person.in_full - (
                outcome.threshold if state.pays_shortfall else person.resistivity
            )
            lowered = outcome.threshold + excess - person.cut
            needed = min(needed, max(lowered * outcome.total, 1.0))
        heard += state.arrivals[who, world, step]
        if heard >= needed:
            return step + 1
    return int(outcome.latest)


@inner
def _charge(state: Cascade, who: int) -> None:
    """Bring what a person costs up to date."""
    person, outcome = state.people[who], state.outcomes[who, 0]
    cut, due = person.cut, person.start - 1
    if state.pays_shortfall and cut > 0:
        cut, due = 0.0, outcome.step - 2
        if 2 <= outcome.step <= state.horizon:
            share = share_at(state.arrivals[who, 0], outcome.total, outcome.step - 1)
            cut = person.in_full - share if share < outcome.threshold else 0.0
    state.due[person.due] -= person.cost
    person.cost, person.due = cut * person.rate, due if cut > 0 else 0
    state.due[person.due] += person.cost


@inner
def _weight_row(weight: np.ndarray, world: int, is_repaired: bool) -> int:
    return 0 if is_repaired else min(world + 1, len(weight) - 1)


@inner
def _move(state: Cascade, world: int, who: int, step: int) -> None:
    outcome = state.outcomes[who, world]
    before, outcome.step = outcome.step, step
    weights = state.weight[
        _weight_row(state.weight, world, state.repairs and state.people[who].marked)
    ]
    for tie in range(state.first_tie[who], state.first_tie[who + 1]):
        listener, weight = state.listener[tie], weights[tie]
        state.arrivals[listener, world, before] -= weight
        state.arrivals[listener, world, step] += weight
    state.tally[WORK] += state.first_tie[who + 1] - state.first_tie[who]
    gained = int(step <= state.horizon) - int(before <= state.horizon)
    if gained:
        for group in range(state.members.shape[1]):
            state.adopters[world, group] += gained * state.members[who, group]


@inner
def _decide(state: Cascade, wanted: Any) -> None:
    who, marked = wanted.person, wanted.marked
    person = state.people[who]
    if state.repairs and marked != person.marked:
        for world in range(state.outcomes.shape[1]):
            old = state.weight[_weight_row(state.weight, world, person.marked)]
            new = state.weight[_weight_row(state.weight, world, marked)]
            for tie in range(state.first_tie[who], state.first_tie[who + 1]):
                listener, more = state.listener[tie], new[tie] - old[tie]
                state.arrivals[listener, world, state.outcomes[who, world].step] += more
                state.outcomes[listener, world].total += more
    person.cut, person.start, person.marked = wanted.cut, wanted.start, marked
