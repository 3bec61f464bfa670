"""A survey as an event history: a row for each step at which someone had yet to adopt."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from epijax.model.scenario import Scenario, spell_rows
from epijax.studies.calibration.process import Process


class Voices(NamedTuple):
    """The kinds of tie. All ties of one kind are moved alike by the bias and the weights."""

    doubted: np.ndarray  # (voices, groups) 1 where a group's factor acts on the speaker
    shared: np.ndarray  # (voices, groups) 1 where the listener is in that group too
    relation: np.ndarray  # (voices, relations) 1 for its own; all 0 for a tie in none

    def attention(self, process: Process) -> np.ndarray:
        """(voices,) what multiplies the attention that a tie gets in a fair network."""
        return self._belief(process) * self._weight(process)

    def gradient(self, process: Process, design: Process) -> np.ndarray:
        """(voices, named numbers) that of `attention`."""
        of_log_belief = self._powers(process) @ design.log_factor.matrix
        of_log_belief -= (self.shared * process.log_factor) @ design.solidarity.matrix
        of_weight = self.relation @ design.weight.matrix
        relative = self._weight(process)[:, None] * of_log_belief + of_weight
        return self._belief(process)[:, None] * relative

    def _powers(self, process: Process) -> np.ndarray:
        return self.doubted - process.solidarity * self.shared

    def _belief(self, process: Process) -> np.ndarray:
        return np.exp(np.clip(self._powers(process) @ process.log_factor, -200, 200))

    def _weight(self, process: Process) -> np.ndarray:
        return 1 + self.relation @ (process.weight - 1)


@dataclass(frozen=True, eq=False)
class Panel:
    """The rows, by person and then by step.

    A *situation* is a run of one person's rows in which nothing that they hear changes. Exposure is
    computed once for each, which is far less work than once for each row.
    """

    times: np.ndarray  # (people,) the step of adoption; infinite for never
    steps: int
    person: np.ndarray  # (rows,)
    step: np.ndarray  # (rows,) t, where the row is about adopting at t + 1
    adopts: np.ndarray  # (rows,) of bool
    situation: np.ndarray  # (rows,)
    first_row: np.ndarray  # (situations,)
    voices: Voices
    heard: csr_array  # (situations, voices) the attention that adopters get in a fair network
    total: csr_array  # the same for all speakers

    @cached_property
    def listener(self) -> np.ndarray:
        """(situations,) the person in each."""
        return self.person[self.first_row]

    def exposure(self, process: Process, kind: str) -> np.ndarray:
        """(situations,) the "share" or the "count"."""
        attention = self.voices.attention(process)
        count = self.heard @ attention
        return count if kind == "count" else count / _or_one(self.total @ attention)

    def exposure_gradient(self, process: Process, design: Process, kind: str) -> np.ndarray:
        """(named numbers, situations) that of `exposure`."""
        of_attention = self.voices.gradient(process, design)
        gradient = np.zeros((of_attention.shape[1], len(self.first_row)))
        acts = of_attention.any(axis=0)
        both = np.column_stack([self.voices.attention(process), of_attention[:, acts]])
        heard = (self.heard @ both).T
        if kind == "count":
            gradient[acts] = heard[1:]
            return gradient
        total = (self.total @ both).T
        denominator = _or_one(total[0])
        gradient[acts] = (heard[1:] - heard[0] / denominator * total[1:]) / denominator
        return gradient

    def of_listeners(self, values: np.ndarray) -> np.ndarray:
        """(named numbers, situations) from a design's (people, named numbers) matrix."""
        return values.T.take(self.listener, axis=1)

    def highest_so_far(self, values: np.ndarray) -> np.ndarray:
        """(situations,) for each, which of its person's so far had the highest of these values."""
        ranks = values + self.listener * (np.ptp(values) + 1)  # so that one maximum serves all
        is_record = ranks == np.maximum.accumulate(ranks)
        return np.maximum.accumulate(np.where(is_record, np.arange(len(ranks)), 0))

    def rise(self, values: np.ndarray) -> np.ndarray:
        """(..., situations) each less that of the person's situation before, or less 0."""
        rises = values.copy()
        rises[..., 1:] -= values[..., :-1] * self._has_earlier
        return rises

    @cached_property
    def _has_earlier(self) -> np.ndarray:
        return 1.0 * (self.listener[1:] == self.listener[:-1])

    @cached_property
    def is_news(self) -> np.ndarray:
        """(rows,) 1 for the first row of each situation, and else 0."""
        return 1.0 * (np.diff(self.situation, prepend=-1) > 0)


def _or_one(total: np.ndarray) -> np.ndarray:
    return np.where(total > 0, total, 1)


class _Hearings(NamedTuple):
    """Each is some attention that a listener gives to a voice, from a step until before another."""

    listener: np.ndarray
    voice: np.ndarray
    attention: np.ndarray
    begin: np.ndarray
    end: np.ndarray

    def within(self, waits: np.ndarray) -> "_Hearings":
        """Cut to the (people,) steps for which each listener is at risk."""
        cut = self._replace(end=np.minimum(self.end, waits[self.listener]))
        kept = np.flatnonzero(cut.begin < cut.end)
        return _Hearings(*(field[kept] for field in cut))


class Listening:
    """Who hears whom and when, from which come the panels of any adoption times."""

    def __init__(self, scenario: Scenario, steps: int) -> None:
        spells = spell_rows(scenario)
        speaker = np.asarray(scenario.speakers)[spells.tie]
        listener = np.asarray(scenario.listeners)[spells.tie]
        voice, self._voices = _voices(scenario, speaker, listener, spells.relation)
        unbiased = scenario if scenario.credibility is not None else scenario.fair()
        attention = np.asarray(unbiased.tie_credibility(), float) * np.asarray(scenario.weight)
        self._steps, self._speaker = steps, speaker
        self._each = _Hearings(
            listener=listener,
            voice=voice,
            attention=attention[spells.tie] * spells.strength,
            begin=spells.first_step,
            end=np.minimum(spells.last_step + 1, steps),
        )
        self._pooled = _pooled(self._each)

    def panel(self, times: np.ndarray, counted: np.ndarray, *, every_step: bool = False) -> Panel:
        """The rows of the `counted` people. With `every_step`, each is a situation of its own."""
        adopted_at = np.minimum(times, self._steps).astype(int)
        waits = adopted_at * counted
        own_first_row = np.cumsum(waits) - waits
        person = np.repeat(np.arange(len(waits)), waits)
        step = np.arange(len(person)) - own_first_row[person]

        since_adoption = np.maximum(self._each.begin, adopted_at[self._speaker])
        of_adopters = self._each._replace(begin=since_adoption).within(waits)
        of_everyone = self._pooled.within(waits)
        is_news = np.append((step == 0) | every_step, True)
        for hearings in of_adopters, of_everyone:
            is_news[own_first_row[hearings.listener] + hearings.begin] = True
            is_news[own_first_row[hearings.listener] + hearings.end] = True
        situation = np.cumsum(is_news) - 1

        def by_situation(hearings: _Hearings) -> csr_array:
            first = situation[own_first_row[hearings.listener] + hearings.begin]
            lengths = situation[own_first_row[hearings.listener] + hearings.end] - first
            offsets = np.repeat(first - (np.cumsum(lengths) - lengths), lengths)
            cells = offsets + np.arange(len(offsets)), np.repeat(hearings.voice, lengths)
            shape = situation[-1], len(self._voices.doubted)
            return csr_array((np.repeat(hearings.attention, lengths), cells), shape=shape)

        return Panel(
            times=times,
            steps=self._steps,
            person=person,
            step=step,
            adopts=times[person] == step + 1,
            situation=situation[:-1],
            first_row=np.flatnonzero(is_news[:-1]),
            voices=self._voices,
            heard=by_situation(of_adopters),
            total=by_situation(of_everyone),
        )


def _voices(
    scenario: Scenario, speaker: np.ndarray, listener: np.ndarray, relation: np.ndarray
) -> tuple[np.ndarray, Voices]:
    """The voice of each spell, and all the voices."""
    membership = np.asarray(scenario.membership)
    is_spared = False if scenario.repaired is None else np.asarray(scenario.repaired)
    is_doubted = membership & ~np.array(is_spared | (scenario.credibility is not None))
    doubted = is_doubted[:, speaker]
    shared = doubted & membership[:, listener]
    example, voice = _alike(*np.packbits(doubted, axis=0), *np.packbits(shared, axis=0), relation)
    return voice, Voices(
        doubted=1.0 * doubted[:, example].T,
        shared=1.0 * shared[:, example].T,
        relation=1.0 * (relation[example, None] == np.arange(len(scenario.relations))),
    )


def _pooled(hearings: _Hearings) -> _Hearings:
    """With those added up that differ only in their speaker."""
    example, pool = _alike(hearings.listener, hearings.voice, hearings.begin, hearings.end)
    pooled = _Hearings(*(field[example] for field in hearings))
    return pooled._replace(attention=np.bincount(pool, hearings.attention, len(example)))


def _alike(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One example of each distinct row, and each row's place among those."""
    order = np.lexsort(columns)
    is_new = np.diff(np.array(columns, np.int64)[:, order], prepend=-1).any(axis=0)
    place = np.empty(len(order), int)
    place[order] = np.cumsum(is_new) - 1
    return order[is_new], place
