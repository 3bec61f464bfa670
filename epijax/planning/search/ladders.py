"""Offers that rise until they are taken, followed through many worlds.

Step 0 is the latest adoption that has been seen. A payment at step s acts on the decision that
shows at s + 1; or with a lag, on the next one. An edit revisits only those whom it reaches.
"""

from typing import Any, NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner, kernel

WEIGHT_SCALE = 2.0**30
_SLACK = 1e-7  # the part of a payment by which rounding may pass the gap
CHANGED, WORK = range(2)  # the places of `Outlook.tally`
PERSON = np.dtype(
    [
        ("level", "f8"),  # the mean threshold, as it stands
        ("in_full", "f8"),  # the cut that takes the resistivity to 0
        ("deepest", "f8"),  # the cut that their cap allows
        ("rate", "f8"),  # money per unit of cut
        ("low", "f8"),  # the highest lead at which they have held out
        ("scale", "f8"),  # of their offset
        ("has_adopted", "?"),
        ("queued", "?"),
    ],
    align=True,
)
# From step `start`, once a lead of `first` takes a cut of at most `cap`, pay for that lead; and at
# each step at which they hold out, for `rise` more, up to the cap.
LADDER = np.dtype([("cap", "f8"), ("first", "f8"), ("rise", "f8"), ("start", "f8")])
OUTCOME = np.dtype(
    [
        ("offset", "f4"),
        ("cost", "f4"),
        ("latest", "i2"),  # the step at which they would adopt by themselves
        ("step", "i2"),  # of adoption; the horizon + 1 for never
        ("paid_at", "i2"),  # the step of their last instalment
        ("is_logged", "i2"),
    ]
)
CHANGE = np.dtype(
    [("who", "i4"), ("world", "i4"), ("cost", "f4"), ("step", "i2"), ("paid_at", "i2")]
)


class Outlook(NamedTuple):
    """One ladder per person, in several worlds."""

    horizon: int
    earliest: int  # the first step at which anything can be paid
    lag: bool
    first_tie: np.ndarray  # (people + 1,): ties are sorted by speaker
    listener: np.ndarray  # (ties,)
    weight: np.ndarray  # (ties,) of int32: about WEIGHT_SCALE for each listener in all
    heard: np.ndarray  # (people,) the weight of those who have adopted
    members: np.ndarray  # (people, rows)
    people: np.ndarray  # (people,) of PERSON
    ladders: np.ndarray  # (people,) of LADDER
    outcomes: np.ndarray  # (people, worlds) of OUTCOME
    arrivals: np.ndarray  # (people, worlds, horizon + 2): the weight that adopts at each step
    adopters: np.ndarray  # (worlds, rows)
    due: np.ndarray  # (rows, horizon): the mean spend
    queue: np.ndarray  # (people + 1,)
    changes: np.ndarray  # (people * worlds,) of CHANGE
    tally: np.ndarray


@inner
def offered(person: Any, ladder: Any, now: int, share: float, cut: float, low: float) -> float:
    """The whole cut after this step's instalment."""
    if now < ladder.start or ladder.cap <= cut:
        return cut
    lack = person.level - share if share > 0 else 1e9
    if min(ladder.first + lack, person.in_full) > ladder.cap:
        return cut
    return max(cut, min(max(ladder.first, low + ladder.rise) + lack, ladder.cap))


@inner
def _climb(state: Outlook, who: int, world: int) -> tuple[int, float, int]:
    """The step of adoption, the cut paid for, and the step of the last instalment."""
    person, ladder, outcome = state.people[who], state.ladders[who], state.outcomes[who, world]
    heard, cut, low, paid_at = 0, 0.0, person.low, 0
    if ladder.cap == 0 and person.in_full > 0:
        needed = max((person.level + outcome.offset) * WEIGHT_SCALE, 1.0)
        for now in range(outcome.latest - 1):
            heard += state.arrivals[who, world, now]
            if heard >= needed:
                return now + 1, cut, paid_at
        return int(outcome.latest), cut, paid_at
    for now in range(min(outcome.latest, state.horizon)):
        heard += state.arrivals[who, world, now]
        share, acting = heard / WEIGHT_SCALE, cut
        if state.lag and heard > 0:
            low = max(low, share - person.level + cut)
        if state.earliest <= now < state.horizon - state.lag:
            cut = offered(person, ladder, now, share, cut, low)
        paid_at, acting = now if cut > acting else paid_at, acting if state.lag else cut
        lead = share - person.level + acting if heard > 0 else -np.inf
        if acting >= person.in_full or lead >= outcome.offset:
            return now + 1, cut, paid_at
        low = max(low, lead)
    return int(outcome.latest), cut, paid_at


@inner
def settle(state: Outlook, first: int, world: int) -> None:
    """Revisit someone in one world, and whomever that affects."""
    state.queue[0], state.people[first].queued = first, True
    head, tail, capacity = 0, 1, len(state.queue)
    while head != tail:
        who = state.queue[head]
        head = head + 1 if head + 1 < capacity else 0
        state.people[who].queued = False
        outcome, (step, cut, paid_at) = state.outcomes[who, world], _climb(state, who, world)
        before, cost = outcome.step, np.float32(cut * state.people[who].rate)
        state.tally[WORK] += 4 + step
        if step == before and cost == outcome.cost and paid_at == outcome.paid_at:
            continue
        if not outcome.is_logged:
            change, outcome.is_logged = state.changes[state.tally[CHANGED]], 1
            change.who, change.world, change.step = who, world, before
            change.cost, change.paid_at = outcome.cost, outcome.paid_at
            state.tally[CHANGED] += 1
        _set(state, who, world, step, cost, paid_at)
        for tie in range(state.first_tie[who], state.first_tie[who + (step != before)]):
            listener = state.listener[tie]
            deaf_from = min(state.outcomes[listener, world].step, state.horizon)
            if min(step, before) < deaf_from and not state.people[listener].queued:
                state.people[listener].queued, state.queue[tail] = True, listener
                tail = tail + 1 if tail + 1 < capacity else 0


@inner
def finish(state: Outlook, keep: bool) -> None:
    """Keep or undo all that `settle` has changed since the last call."""
    for index in range(state.tally[CHANGED]):
        old = state.changes[index]
        if not keep:
            _set(state, old.who, old.world, old.step, old.cost, old.paid_at)
        state.outcomes[old.who, old.world].is_logged = 0
    state.tally[CHANGED] = 0


@inner
def _set(state: Outlook, who: int, world: int, step: int, cost: Any, paid_at: int) -> None:
    outcome, worlds = state.outcomes[who, world], len(state.adopters)
    gained = int(step <= state.horizon) - int(outcome.step <= state.horizon)
    for row in range(state.members.shape[1]):
        if state.members[who, row]:
            state.adopters[world, row] += gained
            state.due[row, outcome.paid_at] -= np.float64(outcome.cost) / worlds
            state.due[row, paid_at] += np.float64(cost) / worlds
    if step != outcome.step:
        for tie in range(state.first_tie[who], state.first_tie[who + 1]):
            state.arrivals[state.listener[tie], world, outcome.step] -= state.weight[tie]
            state.arrivals[state.listener[tie], world, step] += state.weight[tie]
        state.tally[WORK] += state.first_tie[who + 1] - state.first_tie[who]
    outcome.step, outcome.cost, outcome.paid_at = step, cost, paid_at


@kernel
def load(state: Outlook) -> None:
    """Follow the ladders from a state in which nobody more adopts."""
    for world in range(len(state.adopters)):
        for who in range(len(state.people)):
            if not state.people[who].has_adopted:
                settle(state, who, world)
        finish(state, True)


class Rollout(NamedTuple):
    """Whole runs in which every limit really holds."""

    budget: float
    step_cap: np.ndarray  # (horizon,)
    gap: float  # the most by which the groups' spend per head may differ
    heads: np.ndarray  # (rows,): a group's members who are no seeds; 0 if the gap ignores it
    spent: np.ndarray  # (rows,) on them so far
    waiting: np.ndarray  # those who have not adopted, in the order in which they are paid
    work: np.ndarray  # (5, people): the weight heard, cut, highest lead, step and next cut
    each: np.ndarray  # (3, rows): the spend per head so far and now, and the part that is allowed
    adopters: np.ndarray  # (worlds, rows)
    due: np.ndarray  # (rows, horizon): the mean spend
    cuts: np.ndarray  # (horizon, people): the instalments of the last world


@inner
def roll(state: Outlook, run: Rollout) -> None:
    """Fill `run` under the present ladders. Only the draws of `outcomes` are read."""
    heard, cuts, lows, steps = run.work[0], run.work[1], run.work[2], run.work[3]
    worlds, after = len(run.adopters), run.work[4]
    run.due[:], run.adopters[:] = 0, 0
    for world in range(worlds):
        for who in range(len(state.people)):
            heard[who], cuts[who], lows[who] = state.heard[who], 0, state.people[who].low
            steps[who], after[who] = 0 if state.people[who].has_adopted else np.inf, 0
        for row in range(len(run.heads)):
            run.each[0, row] = run.spent[row] / max(run.heads[row], 1)
        left = run.budget
        for now in range(state.horizon):
            room = min(left, run.step_cap[now]) if now + state.lag < state.horizon else 0.0
            for who in run.waiting:
                if steps[who] > now and state.ladders[who].cap > cuts[who] and room > 0:
                    person, share = state.people[who], heard[who] / WEIGHT_SCALE
                    if state.lag and share > 0:
                        lows[who] = max(lows[who], share - person.level + cuts[who])
                    wanted = offered(person, state.ladders[who], now, share, cuts[who], lows[who])
                    after[who] = min(wanted, cuts[who] + room / person.rate)
                    room -= (after[who] - cuts[who]) * person.rate
            if run.gap < np.inf:
                _even(state, run)
            for who in run.waiting:
                run.cuts[now, who] = more = after[who] - cuts[who]
                if steps[who] > now:
                    person, outcome = state.people[who], state.outcomes[who, world]
                    share, acting = (
                        heard[who] / WEIGHT_SCALE,
                        cuts[who] if state.lag else after[who],
                    )
                    cuts[who], left = after[who], left - more * person.rate
                    for row in range(len(run.due) if more > 0 else 0):
                        run.due[row, now] += more * person.rate * state.members[who, row] / worlds
                    lead = share - person.level + acting if share > 0 else -np.inf
                    lows[who] = max(lows[who], lead)
                    if (
                        acting >= person.in_full
                        or lead >= outcome.offset
                        or outcome.latest <= now + 1
                    ):
                        steps[who] = now + 1
            for who in run.waiting:
                for tie in range(
                    state.first_tie[who], state.first_tie[who + (steps[who] == now + 1)]
                ):
                    heard[state.listener[tie]] += state.weight[tie]
        for who in range(len(state.people)):
            for row in range(len(run.due) if steps[who] < np.inf else 0):
                run.adopters[world, row] += state.members[who, row]
    state.tally[WORK] += worlds * len(state.people) * (state.horizon + 2)


@inner
def _even(state: Outlook, run: Rollout) -> None:
    """Cut this step's instalments to keep the gap, as `budget._evened` does."""
    before, more, parts, rows = run.each[0], run.each[1], run.each[2], len(run.heads)
    parts[:] = 1
    _shrink(state, run, 1.0)
    least = np.inf
    for row in range(rows):
        least = min(least, before[row] + more[row]) if run.heads[row] > 0 else least
    for row in range(rows):
        if more[row] > 0:
            parts[row] = min(max(least + run.gap - before[row], 0.0) / more[row], 1.0)
    _shrink(state, run, 1.0)
    part, parts[:] = 1.0, 1
    for row in range(rows):
        for other in range(rows):
            room = max(run.gap - before[row] + before[other], 0.0) + _SLACK * more[row]
            if run.heads[other] > 0 and more[row] - more[other] > room:
                part = min(part, room / (more[row] - more[other]))
    _shrink(state, run, part)
    for row in range(rows):
        before[row] += more[row]


@inner
def _shrink(state: Outlook, run: Rollout, most: float) -> None:
    """Leave of each instalment the least of its groups' parts, and add up the rest per head."""
    cuts, after, more, parts = run.work[1], run.work[4], run.each[1], run.each[2]
    more[:] = 0
    for who in run.waiting:
        if after[who] > cuts[who]:
            part = most
            for row in range(len(parts)):
                part = min(part, parts[row]) if state.members[who, row] else part
            if part < 1 - _SLACK:
                after[who] = cuts[who] + part * (after[who] - cuts[who])
            for row in range(len(parts)):
                if state.members[who, row] and run.heads[row] > 0:
                    more[row] += (after[who] - cuts[who]) * state.people[who].rate / run.heads[row]
