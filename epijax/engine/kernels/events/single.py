"""One scenario at a time: a breadth-first search from the seeds.

A new adopter *visits* each listener, and takes the tie's weight off their slack. A tie is thus
visited at most once in a scenario.

A loop over one speaker's few ties ends when the processor does not expect it, which costs more than
the visits do. So the ties of many speakers are first copied into one list, and a long loop without
any branch then makes the visits.
"""

from typing import NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner, int64, kernel
from epijax.engine.kernels.events.thresholds import (
    OUT_OF_REACH,
    TILE,
    Key,
    Population,
    Thresholds,
    draw_noise,
    draw_tile,
    slack_of,
)
from epijax.engine.kernels.noise import logistic_quantile, uniform, words_of_step
from epijax.engine.kernels.ties import SPARE_TIES, TiesBySpeaker
from epijax.engine.kernels.vectors import copy_stretch

# The slack of someone who has adopted. No sum of weights brings it down to half of this.
ADOPTED = 2**31 - 1
_LONG_LIST = 256  # visits, at which a list is worked off while it is still in the fastest cache
_VECTOR = 8  # a loop over a multiple of so many draws has no slow remainder


class Visits(NamedTuple):
    """The list. Each array has an entry for each visit."""

    listener: np.ndarray  # of uint32
    weight: np.ndarray  # of int32
    noise: np.ndarray  # of float32: room for draws


class Cascade(NamedTuple):
    """Room for one scenario at a time."""

    slack: np.ndarray  # (people,) of int32
    drawn_in: np.ndarray  # (people,) of int32: the scenario to which that slack belongs, from 1
    queue: np.ndarray  # (people + 1,) the adopters, in the order in which they adopted
    adopts: np.ndarray  # (people,) of bool: who does so at this step, if thresholds are redrawn
    visits: Visits


class Work(NamedTuple):
    """What some scenarios took in all."""

    visits: int
    steps: int
    is_valid: bool  # as for `draw_tile`


def allocate_cascade(ties: TiesBySpeaker) -> Cascade:
    """Pages that no scenario touches take neither memory nor time."""
    people = len(ties.first_tie) - 1
    longest_list = _LONG_LIST + people + SPARE_TIES
    return Cascade(
        slack=np.empty(people, np.int32),
        drawn_in=np.zeros(people, np.int32),
        queue=np.empty(people + 1, np.uint32),
        adopts=np.empty(people, bool),
        visits=Visits(
            listener=np.zeros(longest_list, np.uint32),
            weight=np.empty(longest_list, np.int32),
            noise=np.empty(longest_list, np.float32),
        ),
    )


@kernel
def one_at_a_time(
    population: Population,
    keys: np.ndarray,
    seeds: np.ndarray,
    is_lazy: bool,
    cascade: Cascade,
    adopters: np.ndarray,
) -> tuple[int, int, bool]:
    """Run a scenario for each column of `adopters`. If it `is_lazy`, the cascade must be fresh."""
    thresholds = population.thresholds
    queue = cascade.queue
    visits_made = 0
    steps_taken = 0
    is_valid = True
    for scenario in range(adopters.shape[1]):
        key = keys[0, scenario], keys[1, scenario]
        mark = np.int32(scenario + 1)
        if not is_lazy:
            is_valid &= _draw_for_everyone(population, key, cascade)
        have_spoken = int64(0)  # how far into the queue
        have_adopted = _enqueue(seeds[min(scenario, len(seeds) - 1)], mark, cascade, int64(0))

        for step in range(population.steps):
            last_speaker = have_adopted
            if step == 0:
                have_adopted = _enqueue(population.unprompted, mark, cascade, have_adopted)
            while have_spoken < last_speaker:
                listed = int64(0)
                while have_spoken < last_speaker and listed < _LONG_LIST:
                    speaker = queue[np.uint64(have_spoken)]
                    listed = _append_ties(population.ties, speaker, cascade.visits, listed)
                    have_spoken += 1
                if is_lazy:
                    _draw_for_listeners(thresholds, key, mark, cascade, listed)
                have_adopted = _make_visits(cascade, listed, have_adopted)
                visits_made += listed
            steps_taken += 1
            if thresholds.is_redrawn:
                words = words_of_step(keys[:, scenario], step)
                have_adopted = _decide_anew(thresholds, words, step, cascade, have_adopted)
            elif have_spoken == have_adopted:
                break
        _count(population.kind, queue[:have_adopted], adopters[:, scenario])
    return visits_made, steps_taken, is_valid  # the fields of `Work`


@inner
def _enqueue(people: np.ndarray, mark: np.int32, cascade: Cascade, length: int) -> int:
    """Let these people adopt, once each, before anyone speaks. Returns the queue's length."""
    for who in people:
        if cascade.drawn_in[who] != mark:
            cascade.drawn_in[who] = mark
            cascade.slack[who] = ADOPTED
            cascade.queue[length] = who
            length += 1
    return length


@inner
def _append_ties(ties: TiesBySpeaker, speaker: np.uint32, visits: Visits, length: int) -> int:
    """Copy a speaker's ties to the end of the list, and return its new length.

    Most audiences fit in one stretch. What that copies too much is overwritten by the next.
    """
    first_tie = int64(ties.first_tie[speaker])
    audience = int64(ties.first_tie[np.uint64(speaker + 1)]) - first_tie
    copied = 0
    while True:
        copy_stretch(ties.listener, first_tie + copied, visits.listener, length + copied)
        copy_stretch(ties.weight, first_tie + copied, visits.weight, length + copied)
        copied += SPARE_TIES
        if copied >= audience:
            return length + audience


@inner
def _draw_for_everyone(population: Population, key: Key, cascade: Cascade) -> bool:
    slack = cascade.slack
    is_valid = True
    if population.thresholds.is_redrawn:
        for who in range(len(slack)):
            slack[who] = OUT_OF_REACH
        return is_valid
    for first in range(0, len(slack), TILE):
        tile = slack[first : first + TILE]
        is_valid &= draw_tile(population, key, first, cascade.visits.noise[: len(tile)], tile)
    return is_valid


@inner
def _draw_for_listeners(
    thresholds: Thresholds, key: Key, mark: np.int32, cascade: Cascade, listed: int
) -> None:
    """Give their slack to those who have none yet. To draw for all is faster than to ask first."""
    visits = cascade.visits
    draw_noise(thresholds, key, visits.listener, visits.noise[: listed + -listed % _VECTOR])
    for index in range(listed):
        who = np.uint64(visits.listener[index])
        change = slack_of(thresholds, who, visits.noise[index]) - cascade.slack[who]
        if_new = (cascade.drawn_in[who] - mark) >> 31  # all ones or 0, which spares a branch
        cascade.slack[who] += change & if_new
        cascade.drawn_in[who] = mark


@inner
def _make_visits(cascade: Cascade, listed: int, length: int) -> int:
    """Let the listed people hear and decide. Returns the queue's length.

    Who adopts cannot be predicted, so this loop has no branch. Clearing the sign bit turns a
    negative slack into one near ADOPTED, and leaves any other as it is. Every listener is written
    to the end of the queue, which grows only for an adopter.
    """
    for index in range(listed):
        who = cascade.visits.listener[index]
        left = cascade.slack[who] - cascade.visits.weight[index]
        cascade.slack[who] = left & ADOPTED
        cascade.queue[np.uint64(length)] = who
        length += left < 0
    return length


@inner
def _decide_anew(
    thresholds: Thresholds, words: Key, step: int, cascade: Cascade, length: int
) -> int:
    """Let everyone who holds out try a new threshold. Returns the queue's length.

    Their slack started out of reach, and so only tells what they have heard.
    """
    base = thresholds.base[min(step, len(thresholds.base) - 1)]
    slack = cascade.slack
    for who in range(len(slack)):
        offset = logistic_quantile(uniform(np.uint32(who), words[0], words[1]))
        heard = np.int32(np.int32(OUT_OF_REACH) - slack[who])  # negative for an adopter
        is_persuaded = np.float32(heard) >= thresholds.unit[who] * (base[who] + offset)
        cascade.adopts[who] = is_persuaded & (heard >= 0)
    for who in range(len(slack)):
        if cascade.adopts[who]:
            slack[who] = ADOPTED
            cascade.queue[length] = who
            length += 1
    return length


@inner
def _count(kind: np.ndarray, people: np.ndarray, by_kind: np.ndarray) -> None:
    if len(by_kind) == 1:
        by_kind[0] = len(people)
        return
    for who in people:
        by_kind[kind[who]] += 1
