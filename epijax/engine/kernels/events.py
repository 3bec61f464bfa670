"""Exact cascades without a policy, in which only new adopters do any work.

Each person has a *slack*: the weight of adopters that they can still hear without adopting. A new
adopter takes each tie's weight off its listener's slack, and whoever falls below 0 adopts at the
next step. A tie is thus visited at most once in a scenario. There are three ways to do that:

    lazy     one scenario at a time, drawing a threshold only when its holder hears an adopter
    eager    one scenario at a time, drawing all thresholds first, in vector instructions
    shared   32 scenarios side by side, which share each visit to a tie

Weights are whole numbers, so all three give the same result. `count_adopters` runs a few scenarios,
and picks the way that will be fastest for cascades of their size and pace.

Every model comes in the form of `engine.monotone`. If its thresholds are drawn anew at each step,
the eager way keeps the slack out of reach, and compares what was heard with each new threshold.
"""

from typing import Literal, NamedTuple

import numpy as np

from epijax.base.randomness import LEAST_RESISTIVITY
from epijax.engine.kernels.compile import inner, int64, kernel
from epijax.engine.kernels.lane_layout import LANES
from epijax.engine.kernels.noise import (
    EXPONENTIAL,
    exponential_quantile,
    logistic_quantile,
    quantile,
    uniform,
    words_of_step,
)
from epijax.engine.kernels.ties import WEIGHT_SCALE, TiesBySpeaker
from epijax.engine.kernels.vectors import ADOPTED, adopt_where_negative, aligned, subtract_in_lanes
from epijax.model.rules import TIE_TOLERANCE

Way = Literal["lazy", "eager", "shared"]
_Key = tuple[np.uint32, np.uint32]
# Where a scenario's resistivities come from: the population's own, a uniform draw, the population's
# own plus logistic noise, or a row of a table. Or it has a random rule's thresholds, which are
# drawn once or at each step.
FIXED, UNIFORM, NOISY, GIVEN, SAMPLED, REDRAWN = range(6)

_SLACK_SCALE = np.float32(WEIGHT_SCALE * (1 - TIE_TOLERANCE))  # so that a tie adopts
_OUT_OF_REACH = np.float32(1.5 * WEIGHT_SCALE)  # the most slack, which is still far from ADOPTED
_HEARD_BY_ADOPTERS = -(2**30)  # stays negative, whatever is added to it
_VECTOR = 8  # a loop over a multiple of so many draws has no slow remainder
_PILOT_SCENARIOS = 4
# Below so many visits to a tie per person, drawing everyone's threshold is the larger cost.
_LAZY_BELOW = 0.2
_LAZY_BELOW_IF_SAMPLED = 1.0  # which takes a logarithm
# Above this part of the ties visited in a step, scenarios share enough visits.
_SHARED_ABOVE = 0.03

_ZERO = np.float32(0)
_UNUSED = np.zeros(0, np.float32)
_NO_TABLE = np.zeros((0, 0))


class Population(NamedTuple):
    """What the scenarios have in common. Arrays are (people,) unless noted."""

    ties: TiesBySpeaker
    kind: np.ndarray  # of uint32: adopters are counted by kind
    unprompted: np.ndarray  # of uint32: a list of those with resistivity 0, who adopt at step 1
    steps: int
    source: int  # one of those above

    # Under an exact rule.
    resistivity: np.ndarray = _UNUSED  # of float32, before any draw
    multiplier: np.ndarray = _UNUSED  # of float32, applied after it
    low: np.float32 = _ZERO  # of the UNIFORM range
    spread: np.float32 = _ZERO  # the width of that range, or the scale of the noise
    highest: np.float32 = _ZERO  # that a NOISY resistivity can be
    table: np.ndarray = _NO_TABLE  # (rows, people) the GIVEN resistivities

    # Under a random rule. The arrays are of float32, in whole weights.
    threshold: np.ndarray = _UNUSED[None]  # (rows, people). The last row holds from then on.
    scale: np.ndarray = _UNUSED
    distribution: int = 0


class _Cascade(NamedTuple):
    """Room for one scenario at a time, in the eager way."""

    slack: np.ndarray  # (people,) of int32
    queue: np.ndarray  # (people + 1,) the adopters, in the order in which they adopted
    adopts: np.ndarray  # (people,) of bool: who does so at this step, if thresholds are REDRAWN


class _Visits(NamedTuple):
    """The same in the lazy way. The last three have an entry for each tie, in the order visited."""

    heard: np.ndarray  # (people,) of int32: negative for an adopter, and 0 between scenarios
    queue: np.ndarray
    listener: np.ndarray
    weight: np.ndarray
    offset: np.ndarray  # of float32: the listener's draw, for the visits of one step


class _Block(NamedTuple):
    """Room for `LANES` scenarios at a time."""

    slack: np.ndarray  # (people, LANES) of int32
    speaks: np.ndarray  # (people,) masks of the lanes in which they have just adopted
    has_news: np.ndarray  # (people,) whether their slack has changed in this step


def count_adopters(
    population: Population, keys: np.ndarray, seeds: np.ndarray, kinds: int, way: Way | None = None
) -> np.ndarray:
    """(kinds, scenarios) how many have adopted by the last step.

    Args:
        population: What the scenarios have in common.
        keys: (2, scenarios) the words from which each draws its thresholds, for whole blocks of
            `LANES` scenarios; or (4, scenarios) if they are REDRAWN. Under GIVEN, the first word is
            a row of the table.
        seeds: (scenarios or 1, seeds) lists of people. A shorter list is filled with repeats.
        kinds: The number of kinds of people.
        way: By default, the one that a pilot suggests.
    """
    people = len(population.kind)
    adopters = np.zeros((kinds, keys.shape[1]), np.int32)
    if population.source == REDRAWN:
        way = "eager"
    elif way is None:
        way = _fastest_way(population, keys, seeds, kinds)
    if way == "shared":
        block = _Block(
            slack=aligned(people, np.int32),
            speaks=np.zeros(people, np.uint32),
            has_news=np.zeros(people, bool),
        )
        _side_by_side(population, keys, seeds, block, adopters)
    elif way == "eager":
        _eagerly(population, keys, seeds, _allocate_cascade(people), adopters)
    else:
        _lazily(population, keys, seeds, _allocate_visits(population), adopters)
    return adopters


def _fastest_way(population: Population, keys: np.ndarray, seeds: np.ndarray, kinds: int) -> Way:
    people = len(population.kind)
    adopters = np.zeros((kinds, _PILOT_SCENARIOS), np.int32)
    visits, steps = _eagerly(population, keys, seeds, _allocate_cascade(people), adopters)
    if visits > _SHARED_ABOVE * (len(population.ties.listener) + people) * steps:
        return "shared"
    lazy_below = _LAZY_BELOW_IF_SAMPLED if population.source == SAMPLED else _LAZY_BELOW
    return "lazy" if visits < lazy_below * people * _PILOT_SCENARIOS else "eager"


def _allocate_cascade(people: int) -> _Cascade:
    return _Cascade(
        slack=np.empty(people, np.int32),
        queue=np.empty(people + 1, np.uint32),
        adopts=np.empty(people, bool),
    )


def _allocate_visits(population: Population) -> _Visits:
    """Sized for the worst case, but pages that no scenario touches take no memory."""
    people = len(population.kind)
    most = len(population.ties.listener) + _VECTOR
    return _Visits(
        heard=np.zeros(people, np.int32),
        queue=np.empty(people, np.uint32),
        listener=np.empty(most, np.uint32),
        weight=np.empty(most, np.int32),
        offset=np.empty(most, np.float32),
    )


@kernel
def _eagerly(
    population: Population,
    keys: np.ndarray,
    seeds: np.ndarray,
    cascade: _Cascade,
    adopters: np.ndarray,
) -> tuple[int, int]:
    """A breadth-first search from the seeds, for each column of `adopters`.

    Returns the numbers of visits to a tie and of steps, over all the scenarios.
    """
    ties = population.ties
    slack = cascade.slack
    queue = cascade.queue
    visits = 0
    steps_taken = 0
    for scenario in range(adopters.shape[1]):
        _draw_everyone(population, (keys[0, scenario], keys[1, scenario]), slack)
        own_seeds = seeds[min(scenario, len(seeds) - 1)]
        have_spoken = 0  # how far into the queue
        have_adopted = _enqueue(own_seeds, slack, ADOPTED, queue, int64(0))

        for step in range(population.steps):
            speakers = queue[have_spoken:have_adopted]
            have_spoken = have_adopted
            if step == 0:
                have_adopted = _enqueue(population.unprompted, slack, ADOPTED, queue, have_adopted)
            for speaker in speakers:
                first_tie = ties.first_tie[speaker]
                end_tie = ties.first_tie[speaker + 1]
                visits += int64(end_tie) - int64(first_tie)
                # Who adopts cannot be predicted, so this loop has no branch. Clearing the sign bit
                # turns a negative slack into one near ADOPTED, and leaves any other as it is. Every
                # listener is written to the end of the queue, which grows only for an adopter.
                for tie in range(first_tie, end_tie):
                    who = ties.listener[tie]
                    left = slack[who] - ties.weight[tie]
                    slack[who] = left & ADOPTED
                    queue[np.uint64(have_adopted)] = who
                    have_adopted += left < 0
            steps_taken += 1
            if population.source == REDRAWN:
                words = words_of_step(keys[:, scenario], step)
                have_adopted = _decide_anew(population, words, step, cascade, have_adopted)
            elif have_spoken == have_adopted:
                break

        for who in queue[:have_adopted]:
            adopters[population.kind[who], scenario] += 1
    return visits, steps_taken


@kernel
def _lazily(
    population: Population,
    keys: np.ndarray,
    seeds: np.ndarray,
    visits: _Visits,
    adopters: np.ndarray,
) -> None:
    """The same search for small cascades, in which no work depends on the number of people."""
    heard = visits.heard
    queue = visits.queue
    for scenario in range(adopters.shape[1]):
        key = keys[0, scenario], keys[1, scenario]
        own_seeds = seeds[min(scenario, len(seeds) - 1)]
        visited = int64(0)
        have_spoken = 0
        have_adopted = _enqueue(own_seeds, heard, _HEARD_BY_ADOPTERS, queue, int64(0))

        for step in range(population.steps):
            before = visited
            visited = _list_visits(population.ties, queue[have_spoken:have_adopted], visits, before)
            have_spoken = have_adopted
            if step == 0:
                unprompted = population.unprompted
                have_adopted = _enqueue(unprompted, heard, _HEARD_BY_ADOPTERS, queue, have_adopted)
            have_adopted = _make_visits(population, key, visits, before, visited, have_adopted)
            if have_spoken == have_adopted:
                break

        for who in visits.listener[:visited]:
            heard[who] = 0
        for who in queue[:have_adopted]:
            heard[who] = 0
            adopters[population.kind[who], scenario] += 1


@inner
def _list_visits(ties: TiesBySpeaker, speakers: np.ndarray, visits: _Visits, length: int) -> int:
    """Append these speakers' ties, and return the new length."""
    end = np.uint64(length)
    for speaker in speakers:
        first_tie = np.uint64(ties.first_tie[speaker])
        audience = np.uint64(ties.first_tie[speaker + 1]) - first_tie
        for index in range(audience):
            visits.listener[end + index] = ties.listener[first_tie + index]
            visits.weight[end + index] = ties.weight[first_tie + index]
        end += audience
    return int64(end)


@inner
def _make_visits(
    population: Population, key: _Key, visits: _Visits, first: int, end: int, length: int
) -> int:
    """Let these listeners hear and decide. Returns the queue's length.

    A threshold is drawn again at each visit, as the same number. That is faster than to keep it.
    """
    listeners = visits.listener[first:]
    weights = visits.weight[first:]
    count = end - first
    is_exponential = _is_exponential(population)
    if is_exponential:
        for index in range(count + -count % _VECTOR):
            visits.offset[index] = exponential_quantile(uniform(listeners[index], key[0], key[1]))
    for index in range(count):
        who = listeners[index]
        heard = np.int32(visits.heard[who] + weights[index])
        visits.heard[who] = heard
        if is_exponential:
            slack = _drawn_slack(population, who, visits.offset[index])
        else:
            slack = _draw_slack(population, who, key)
        if heard > slack:  # which is rare in a small cascade, and so is well predicted
            visits.heard[who] = _HEARD_BY_ADOPTERS
            visits.queue[length] = who
            length += 1
    return length


@inner
def _enqueue(
    people: np.ndarray, marks: np.ndarray, adopted: int, queue: np.ndarray, length: int
) -> int:
    """Mark and append these people, once each, before anyone speaks. Returns the new length."""
    for who in people:
        if marks[who] != adopted:
            marks[who] = adopted
            queue[length] = who
            length += 1
    return length


@inner
def _decide_anew(
    population: Population, words: _Key, step: int, cascade: _Cascade, length: int
) -> int:
    """Let everyone who holds out try a new threshold. Returns the queue's length."""
    threshold = population.threshold[min(step, len(population.threshold) - 1)]
    slack = cascade.slack
    for who in range(len(slack)):
        offset = logistic_quantile(uniform(np.uint32(who), words[0], words[1]))
        heard = np.int32(np.int32(_OUT_OF_REACH) - slack[who])  # negative for an adopter
        is_persuaded = np.float32(heard) >= threshold[who] + population.scale[who] * offset
        cascade.adopts[who] = is_persuaded & (heard >= 0)
    for who in range(len(slack)):
        if cascade.adopts[who]:
            slack[who] = ADOPTED
            cascade.queue[length] = who
            length += 1
    return length


@kernel
def _side_by_side(
    population: Population, keys: np.ndarray, seeds: np.ndarray, block: _Block, adopters: np.ndarray
) -> None:
    """For large and fast cascades, in which a person often adopts at one step in several lanes."""
    ties = population.ties
    slack, speaks, has_news = block
    people = len(speaks)
    for first in range(0, adopters.shape[1], LANES):
        first_words = keys[0, first : first + LANES]
        second_words = keys[1, first : first + LANES]
        for who in range(people):
            row = slack[who]
            if population.source == UNIFORM:
                for lane in range(LANES):
                    key = first_words[lane], second_words[lane]
                    row[lane] = _uniform_slack(population, who, key)
            elif _is_exponential(population):
                for lane in range(LANES):
                    key = first_words[lane], second_words[lane]
                    row[lane] = _exponential_slack(population, who, key)
            else:
                for lane in range(LANES):
                    key = first_words[lane], second_words[lane]
                    row[lane] = _draw_slack(population, np.uint32(who), key)
        for lane in range(LANES):
            for seed in seeds[min(first + lane, len(seeds) - 1)]:
                slack[seed, lane] = ADOPTED
                speaks[seed] |= 1 << lane

        for step in range(population.steps):
            if step == 0:  # the unprompted hear a full share, where they are no seed
                for unprompted in population.unprompted:
                    subtract_in_lanes(slack, unprompted, ~speaks[unprompted], int64(WEIGHT_SCALE))
                    has_news[unprompted] = True
            for speaker in range(people):
                lanes = speaks[speaker]
                if lanes:
                    speaks[speaker] = 0
                    for tie in range(ties.first_tie[speaker], ties.first_tie[speaker + 1]):
                        listener = ties.listener[tie]
                        has_news[listener] = True
                        subtract_in_lanes(slack, listener, lanes, ties.weight[tie])
            anyone_adopts = False
            for who in range(people):
                if has_news[who]:
                    has_news[who] = False
                    speaks[who] = adopt_where_negative(slack, who)
                    anyone_adopts |= speaks[who] != 0
            if not anyone_adopts:
                break

        for who in range(people):
            speaks[who] = 0
            counts = adopters[population.kind[who], first : first + LANES]
            for lane in range(LANES):
                counts[lane] += slack[who, lane] > ADOPTED // 2


# The draws of `Replicates` and of a random rule, as slack. The last three functions have no branch,
# so a loop that calls only one of them becomes vector instructions.


@inner
def _draw_everyone(population: Population, key: _Key, slack: np.ndarray) -> None:
    if population.source == UNIFORM:
        for who in range(len(slack)):
            slack[who] = _uniform_slack(population, who, key)
    elif population.source == GIVEN:
        for who in range(len(slack)):
            slack[who] = _given_slack(population, who, key)
    elif _is_exponential(population):
        for who in range(len(slack)):
            slack[who] = _exponential_slack(population, who, key)
    else:
        for who in range(len(slack)):
            slack[who] = _draw_slack(population, np.uint32(who), key)


@inner
def _draw_slack(population: Population, who: np.uint32, key: _Key) -> np.int32:
    if population.source == UNIFORM:
        return _uniform_slack(population, int64(who), key)
    if population.source == GIVEN:
        return _given_slack(population, int64(who), key)
    if population.source == REDRAWN:
        return np.int32(_OUT_OF_REACH)
    if population.source == SAMPLED:
        offset = quantile(population.distribution, uniform(who, key[0], key[1]))
        return _drawn_slack(population, int64(who), np.float32(offset))
    resistivity = population.resistivity[who]
    if population.source == NOISY and resistivity > 0:
        noise = population.spread * logistic_quantile(uniform(who, key[0], key[1]))
        resistivity = np.float32(max(resistivity + noise, LEAST_RESISTIVITY))
        resistivity = min(resistivity, population.highest)
    return _exact_slack(population, int64(who), resistivity)


@inner
def _is_exponential(population: Population) -> bool:
    return population.source == SAMPLED and population.distribution == EXPONENTIAL


@inner
def _exact_slack(population: Population, who: int, resistivity: np.float32) -> np.int32:
    return np.int32(min(resistivity * population.multiplier[who] * _SLACK_SCALE, _OUT_OF_REACH))


@inner
def _drawn_slack(population: Population, who: int, offset: np.float32) -> np.int32:
    needed = population.threshold[0, who] + population.scale[who] * offset
    return np.int32(min(max(needed, _ZERO), _OUT_OF_REACH))


@inner
def _exponential_slack(population: Population, who: int, key: _Key) -> np.int32:
    offset = exponential_quantile(uniform(np.uint32(who), key[0], key[1]))
    return _drawn_slack(population, who, offset)


@inner
def _uniform_slack(population: Population, who: int, key: _Key) -> np.int32:
    resistivity = population.low + population.spread * uniform(np.uint32(who), key[0], key[1])
    return _exact_slack(population, who, resistivity)


@inner
def _given_slack(population: Population, who: int, key: _Key) -> np.int32:
    resistivity = np.float32(population.table[key[0], who])
    return _exact_slack(population, who, resistivity)
