"""Exact cascades without a policy, in which only new adopters do any work.

Each person has a slack: the weight of adopters that they can hear without adopting. Weights are
whole numbers, so the kernels give the same result whatever their order of adding. They take `keys`
of shape (2, scenarios) and `seeds` of shape (scenarios or 1, seeds), and count the adopters of each
kind into `adopters`, of shape (kinds, scenarios).
"""

from typing import Any, NamedTuple

import numpy as np

from epijax.base.randomness import LEAST_RESISTIVITY
from epijax.engine.kernels.compile import inner, kernel
from epijax.engine.kernels.noise import logistic_quantile, uniform
from epijax.engine.kernels.vectors import ADOPTED, LANES, aligned, decide, subtract
from epijax.model.rules import TIE_TOLERANCE

WEIGHT_SCALE = 2.0**29
FIXED, UNIFORM, NOISY, GIVEN = range(4)

_SLACK_SCALE = np.float32(WEIGHT_SCALE * (1 - TIE_TOLERANCE))
_PILOT = 4
# Below so many visits to a tie per person, drawing everyone's threshold is the larger cost.
_LAZY_BELOW = 0.2
# Above this part of the ties visited in a step, scenarios share enough visits.
_SHARED_ABOVE = 0.03


class Population(NamedTuple):
    """One point of a design. Indices are uint32, which Numba need not check for wrapping."""

    first_tie: np.ndarray  # (people + 1,): ties are sorted by speaker
    listener: np.ndarray  # (ties,)
    weight: np.ndarray  # (ties,) of int32: about WEIGHT_SCALE for each listener in all
    resistivity: np.ndarray  # (people,) before any draw
    multiplier: np.ndarray  # (people,) applied after it
    kind: np.ndarray  # (people,): which groups they are in
    unprompted: np.ndarray  # who has resistivity 0
    given: np.ndarray  # (rows, people) resistivities, of which a scenario's first key picks one
    draw: int  # FIXED, UNIFORM, NOISY or GIVEN
    low: np.float32
    spread: np.float32  # the width of the range, or the scale of the noise
    steps: int


@kernel
def one_by_one(
    people: Population,
    keys: np.ndarray,
    seeds: np.ndarray,
    adopters: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
    is_lazy: bool,
) -> tuple[int, int]:
    """If `is_lazy`, a threshold is drawn only when its holder first hears an adopter.

    `scratch` has three arrays with a place per person, and one more; the second starts below 0.
    Returns the number of ties visited, and of steps taken.
    """
    first_tie, listener, weight = people.first_tie, people.listener, people.weight
    (slack, met_in, queue), visited, steps = scratch, 0, 0
    for scenario in range(adopters.shape[1]):
        first, second, head, tail = keys[0, scenario], keys[1, scenario], 0, 0
        if not is_lazy and people.draw == UNIFORM:
            for someone in range(len(people.kind)):
                slack[someone] = _uniform_slack(people, someone, first, second)
        elif not is_lazy and people.draw == GIVEN:
            for someone in range(len(people.kind)):
                slack[someone] = _given_slack(people, someone, first)
        elif not is_lazy:
            for someone in range(len(people.kind)):
                slack[someone] = _slack(people, np.uint32(someone), first, second)
        for who in seeds[min(scenario, len(seeds) - 1)]:
            if met_in[who] != scenario:  # a short list is filled with repeats
                met_in[who], slack[who], queue[tail] = scenario, ADOPTED, who
                tail += 1
        for step in range(people.steps):
            speaking = tail
            for who in people.unprompted[: len(people.unprompted) * (step == 0)]:
                if met_in[who] != scenario:
                    met_in[who], slack[who], queue[tail] = scenario, ADOPTED, who
                    tail += 1
            for speaker in queue[head:speaking]:
                start, stop = first_tie[speaker], first_tie[speaker + 1]
                visited += int(stop) - int(start)
                for tie in range(start, stop if is_lazy else start):
                    who = listener[tie]
                    if met_in[who] != scenario:
                        met_in[who], slack[who] = scenario, _slack(people, who, first, second)
                for tie in range(start, stop):
                    who = listener[tie]
                    left = slack[who] - weight[tie]
                    # No branch, which could not be foreseen: clearing the sign marks an adopter.
                    slack[who], queue[np.uint64(tail)] = left & ADOPTED, who
                    tail += left < 0
            head, steps = speaking, steps + 1
            if head == tail:
                break
        for who in queue[:tail]:
            adopters[people.kind[who], scenario] += 1
    return visited, steps


@kernel
def side_by_side(
    people: Population,
    keys: np.ndarray,
    seeds: np.ndarray,
    adopters: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """For cascades that are large and fast: `LANES` scenarios share each visit to a tie.

    The scenarios must fill whole blocks. `scratch` is the (people, LANES) slack, a bit for each
    lane in which a person has just adopted, and whether they have heard news. Those start at 0.
    """
    slack, fresh, has_heard = scratch
    for block in range(0, adopters.shape[1], LANES):
        firsts, seconds = keys[0, block : block + LANES], keys[1, block : block + LANES]
        for who in range(len(fresh)):
            row = slack[who]
            if people.draw == UNIFORM:
                for lane in range(LANES):
                    row[lane] = _uniform_slack(people, who, firsts[lane], seconds[lane])
            else:
                for lane in range(LANES):
                    row[lane] = _slack(people, np.uint32(who), firsts[lane], seconds[lane])
        for lane in range(LANES):
            for seed in seeds[min(block + lane, len(seeds) - 1)]:
                slack[seed, lane] = ADOPTED
                fresh[seed] |= 1 << lane
        for step in range(people.steps):
            for eager in people.unprompted[: len(people.unprompted) * (step == 0)]:
                has_heard[eager] = True
                subtract(slack, eager, ~fresh[eager], np.int32(WEIGHT_SCALE))
            for speaker in range(len(fresh)):
                lanes = fresh[speaker]
                if lanes:
                    fresh[speaker] = 0
                    for tie in range(people.first_tie[speaker], people.first_tie[speaker + 1]):
                        has_heard[people.listener[tie]] = True
                        subtract(slack, people.listener[tie], lanes, people.weight[tie])
            changed = False
            for who in range(len(fresh)):
                if has_heard[who]:
                    has_heard[who] = False
                    fresh[who] = decide(slack, who)
                    changed |= fresh[who] != 0
            if not changed:
                break
        for who in range(len(fresh)):
            fresh[who], counts = 0, adopters[people.kind[who], block : block + LANES]
            for lane in range(LANES):
                counts[lane] += slack[who, lane] > ADOPTED // 2


@inner
def _slack(people: Population, who: np.uint32, first: np.uint32, second: np.uint32) -> np.int32:
    """The draw of `Replicates`, for one person."""
    if people.draw == UNIFORM:
        return _uniform_slack(people, who, first, second)
    if people.draw == GIVEN:
        return _given_slack(people, who, first)
    resistivity: Any = people.resistivity[who]
    if people.draw == NOISY and resistivity > 0:
        moved = resistivity + people.spread * logistic_quantile(uniform(who, first, second))
        resistivity = np.float32(min(max(moved, LEAST_RESISTIVITY), 1.0))
    return np.int32(resistivity * people.multiplier[who] * _SLACK_SCALE)


@inner
def _uniform_slack(people: Population, who: Any, first: np.uint32, second: np.uint32) -> np.int32:
    """It has no branch, so a loop of its own over this becomes vector instructions."""
    resistivity = people.low + people.spread * uniform(np.uint32(who), first, second)
    return np.int32(resistivity * people.multiplier[who] * _SLACK_SCALE)


@inner
def _given_slack(people: Population, who: Any, row: np.uint32) -> np.int32:
    return np.int32(np.float32(people.given[row, who]) * people.multiplier[who] * _SLACK_SCALE)


def count_adopters(
    people: Population, keys: np.ndarray, seeds: np.ndarray, kinds: int, way: str | None = None
) -> np.ndarray:
    """(kinds, scenarios), for whole blocks of `LANES`. `way` is "lazy", "eager" or "shared"."""
    size, adopters = len(people.kind), np.zeros((kinds, keys.shape[1]), np.int32)

    def in_turn(adopters: np.ndarray, is_lazy: bool) -> tuple[int, int]:
        slack, met_in = np.zeros(size, np.int32), np.full(size, -1, np.int32)
        scratch = slack, met_in, np.empty(size + 1, np.uint32)
        return one_by_one(people, keys, seeds, adopters, scratch, is_lazy)

    if way is None:
        visited, steps = in_turn(adopters[:, :_PILOT].copy(), False)
        way = "lazy" if visited < _LAZY_BELOW * size * _PILOT else "eager"
        way = "shared" if visited > _SHARED_ABOVE * (len(people.listener) + size) * steps else way
    if way == "shared":
        scratch = aligned(size, np.int32), np.zeros(size, np.uint32), np.zeros(size, bool)
        side_by_side(people, keys, seeds, adopters, scratch)
    else:
        in_turn(adopters, way == "lazy")
    return adopters


def whole_weights(share: np.ndarray, listener: np.ndarray) -> np.ndarray:
    """Each tie's part of WEIGHT_SCALE. The shares are summed again, as float32 drifts at a hub."""
    totals = np.bincount(listener, share)
    return np.ceil(share * (WEIGHT_SCALE / np.where(totals > 0, totals, 1))[listener]).astype(
        np.int32
    )
