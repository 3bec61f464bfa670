"""Seeds by lazy greedy gains under the real model, and then by exchanges.

Greedy adds whoever adds most. Under chance a gain is a noisy mean, and to measure everyone's well
after every choice would take far too long. So the seeds are chosen in a few *stages*:

1. A *survey* measures everyone on a few draws, the best of them on more, and the best of those,
   who are the *shortlist*, on many.
2. After each choice, only the leaders of the shortlist are looked at again, on a few of the
   survey's own draws. On the same draws a gain changes only if the new seed affects it, so that
   change is measured far better than the gain itself would be.

Gains are kept by group. What they are worth is worked out anew at each choice, since under a fair
objective that depends on who is behind.
"""

import math
from typing import NamedTuple

import numpy as np

from epijax.base.progress import progress_bar
from epijax.dynamics import Cascade
from epijax.engine.monotone import has_form
from epijax.model import laws
from epijax.model.noise import Sampled
from epijax.planning.goal import ADOPTION_WEIGHT
from epijax.planning.models import Model
from epijax.planning.problem import Problem
from epijax.planning.samples import Sample, search_sample
from epijax.planning.seed_gains import Gains, seed_gains

_STAGES = 4
_MOST_ROUNDS_PER_STAGE = 16  # a round takes several seeds if there are more, or work runs short
_WORK_OF_ROUNDS = 3e8  # of one stage, at an effort of 1
_LEADERS = 32
# At this disagreement between two halves, all the draws together lose about an eighth of it.
_DISAGREEMENT = 0.03
_CALLS_PER_CHECK = 6


class _Level(NamedTuple):
    """One part of a survey, at an effort of 1."""

    candidates: float
    most_draws: int
    work: float


_LEVELS = (
    _Level(candidates=math.inf, most_draws=32, work=8e7),
    _Level(candidates=1024, most_draws=64, work=8e7),
    _Level(candidates=192, most_draws=1024, work=6.4e8),
)
_LOOK_AT_HOLDERS = _Level(candidates=math.inf, most_draws=512, work=3e8)

# A fair objective is flat wherever two groups are behind, or one has no adopter. So gains are
# judged by a softer one, with half an adopter more in each group, and a little for adoption
# overall.
_MOST_AVERSION = 50.0
_PSEUDO_ADOPTERS = 0.5
_MOST_CELLS = 2**18  # draws times candidates times groups, in judging gains


def needs_only_greedy(problem: Problem, model: Model) -> bool:
    """Whether the problem is one of seeds that cannot help each other, among many people.

    Adoption is submodular if no further voice counts for more than the one before. Greedy is then
    nearly optimal, and the annealer's few draws could only mislead it.
    """
    setup = model.setup
    rule = setup.rule
    is_large = problem.lever == "seeds" and problem.has_many_people
    if not (is_large and isinstance(rule, Sampled) and has_form(setup)):
        return False
    if setup.has_monotone_thresholds and rule.law == laws.UNIFORM:
        return bool(np.all(setup.scenario.resistivity + rule.shift <= rule.temperature))
    return type(rule.dynamics) is Cascade


class _Survey(NamedTuple):
    """The last level of one."""

    shortlist: np.ndarray  # in ascending order
    samples: list[Sample]
    measured: list[Gains]  # of the shortlist, on each of the samples


class SeedSearch:
    """Chooses a problem's marks, as a (people,) mask.

    Args:
        problem: The goal and the quotas.
        model: The user's model.
        generator: The source of the draws.
        effort: Scales the work.
        progress: Whether long work shows a bar.
    """

    def __init__(
        self,
        problem: Problem,
        model: Model,
        generator: np.random.Generator,
        *,
        effort: float,
        progress: bool,
    ) -> None:
        self._problem = problem
        self._model = model
        self._generator = generator
        self._effort = effort
        self._progress = progress
        self._measure = seed_gains(problem, model)
        self._per_stage = math.ceil(problem.marks / _STAGES)

        goal, people = problem.goal, problem.scenario.people
        self._soft_goal = goal._replace(aversion=min(goal.aversion, _MOST_AVERSION))
        self._audience = np.bincount(np.asarray(problem.scenario.speakers), minlength=people)
        # What is known so far: the adopters in some draws, and everyone's latest gain.
        self._adopters = np.zeros((1, len(goal.members)))
        self._gains = np.zeros((people, len(goal.members)))
        self._is_measured = np.zeros(people, bool)
        self._work_per_candidate = dict.fromkeys(_LEVELS, self._measure.least_work_per_candidate)

    def greedy(self) -> np.ndarray:
        """The marks that additions alone choose."""
        return self._filled(np.zeros(self._problem.scenario.people, bool))

    def exchanged(self, marks: np.ndarray) -> np.ndarray:
        """Choose again in place of those who by now add least, as later seeds overlap with them."""
        holders = np.flatnonzero(marks)
        if len(holders) < 2:
            return marks
        self._measured(marks, holders, _LOOK_AT_HOLDERS)
        loss = -self._worth(-self._gains[holders])
        kept = marks.copy()
        kept[holders[np.argsort(loss, kind="stable")[: self._per_stage]]] = False
        return self._filled(kept)

    def _filled(self, marks: np.ndarray) -> np.ndarray:
        marks = marks.copy()
        with progress_bar(self._problem.marks - marks.sum(), "seeds", self._progress) as bar:
            while (left := self._problem.marks - marks.sum()) > 0:
                survey = self._survey(marks)
                bar.update(self._add_from(survey, marks, min(left, self._per_stage)))
        return marks

    def _is_open(self, marks: np.ndarray) -> np.ndarray:
        return self._problem.markable & self._problem.quotas.has_room(marks)

    def _survey(self, marks: np.ndarray) -> _Survey:
        """Measure ever fewer of the candidates ever better."""
        candidates = np.flatnonzero(self._is_open(marks))
        for level in _LEVELS:
            affordable = self._effort * level.work / self._work_per_candidate[level]
            count = max(int(min(level.candidates, affordable)), _LEADERS, 2 * self._per_stage)
            if level is _LEVELS[0] and not self._is_measured[candidates].all():
                # If not all can be measured, each survey goes on down the list of audiences.
                order = np.lexsort((-self._audience[candidates], self._is_measured[candidates]))
                chosen = candidates[order[:count]]
            else:
                chosen = self._in_order(candidates)[:count]
            survey = self._measured(marks, np.sort(chosen), level)
            self._work_per_candidate[level] = survey.measured[0].work / len(chosen)
        return survey

    def _measured(self, marks: np.ndarray, candidates: np.ndarray, level: _Level) -> _Survey:
        """On fresh draws, until the work is spent, or at the last level the best are clear."""
        survey = _Survey(shortlist=candidates, samples=[], measured=[])
        work_left = self._effort * level.work
        draws_left = self._effort * level.most_draws
        while True:
            sample = search_sample(self._model, self._measure.batch, self._generator)
            survey.samples.append(sample)
            survey.measured.append(self._measure(self._problem.is_seed | marks, candidates, sample))
            work_left -= survey.measured[-1].work
            draws_left -= sample.size
            self._adopters = np.concatenate([part.adopters for part in survey.measured])
            is_spent = work_left <= 0 or draws_left <= 0 or sample.size == 1
            if is_spent or (level is _LEVELS[-1] and self._is_settled(survey.measured)):
                break
        self._gains[candidates] = _mean_gains(survey.measured)
        self._is_measured[candidates] = True
        return survey

    def _is_settled(self, measured: list[Gains]) -> bool:
        """Whether each half of the draws finds the other's favourites nearly as good as its own."""
        if len(measured) % _CALLS_PER_CHECK:
            return False
        halves = [self._worth(_mean_gains(measured[first::2])) for first in (0, 1)]
        favourites = [np.argsort(-worth)[: self._per_stage] for worth in halves]
        own = sum(worth[best].sum() for worth, best in zip(halves, favourites, strict=True))
        others = sum(
            worth[best].sum() for worth, best in zip(halves, favourites[::-1], strict=True)
        )
        return bool(own - others < _DISAGREEMENT / self._effort * own)

    def _add_from(self, survey: _Survey, marks: np.ndarray, count: int) -> int:
        """Mark up to so many of the shortlist, and return how many."""
        rounds = min(count, _MOST_ROUNDS_PER_STAGE)
        paired = math.ceil(len(survey.samples) / rounds)
        work_left = self._effort * _WORK_OF_ROUNDS
        added = 0
        while added < count:
            still_open = survey.shortlist[self._is_open(marks)[survey.shortlist]]
            leaders = self._in_order(still_open)[: max(_LEADERS, 2 * count)]
            if len(leaders) == 0:
                break
            if added:
                work = self._look_again(survey, paired, marks, leaders)
                leaders = self._in_order(leaders)
                work_left -= work
                rounds = min(rounds - 1, 1 + max(int(work_left / work), 0))
            fitting = self._problem.quotas.those_who_fit(leaders, marks)
            chosen = fitting[: math.ceil((count - added) / max(rounds, 1))]
            marks[chosen] = True
            added += len(chosen)
            self._adopters = self._adopters + self._gains[chosen].sum(axis=0)
        return added

    def _look_again(
        self, survey: _Survey, samples: int, marks: np.ndarray, leaders: np.ndarray
    ) -> float:
        """Move their gains by the change on the survey's first few samples. Returns the work."""
        is_seed = self._problem.is_seed | marks
        again = [self._measure(is_seed, leaders, sample) for sample in survey.samples[:samples]]
        places = np.searchsorted(survey.shortlist, leaders)
        change = _mean_gains(again) - _mean_gains(survey.measured[:samples])[places]
        self._gains[leaders] = _mean_gains(survey.measured)[places] + change
        self._adopters = np.concatenate([part.adopters for part in again])
        return sum(part.work for part in again)

    def _in_order(self, candidates: np.ndarray) -> np.ndarray:
        """The best first, and under quotas the best of each community before any second best."""
        worth = np.where(
            self._is_measured[candidates], self._worth(self._gains[candidates]), -np.inf
        )
        by_worth = candidates[np.lexsort((-self._audience[candidates], -worth))]
        return by_worth[np.argsort(self._problem.quotas.ahead_of(by_worth), kind="stable")]

    def _worth(self, gains: np.ndarray) -> np.ndarray:
        """(candidates,) what their (candidates, rows) gains add to the objective."""
        goal = self._soft_goal
        sizes = goal.sizes
        for_adoption = ADOPTION_WEIGHT * gains[:, -1] / sizes[-1]
        if np.count_nonzero(goal.weights) == 1:
            return gains @ (goal.weights / sizes) + for_adoption
        adopters = self._adopters[: max(_MOST_CELLS // max(gains.size, 1), 1), None]

        def welfare(change: np.ndarray) -> np.ndarray:
            rates = (np.maximum(adopters + change, 0) + _PSEUDO_ADOPTERS) / sizes
            by_draw = np.sort(goal.welfare(rates), axis=0)
            return by_draw[: self._model.uncertainty.counted(len(by_draw))].mean(axis=0)

        return welfare(gains) - welfare(np.zeros(1)) + for_adoption


def _mean_gains(measured: list[Gains]) -> np.ndarray:
    return np.mean([part.gains for part in measured], axis=0)
