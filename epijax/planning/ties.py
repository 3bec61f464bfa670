"""Whom to introduce to whom."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd

from epijax.base import limits
from epijax.base.checks import POSITIVE, check_steps, one_number, whole_number
from epijax.base.progress import progress_bar
from epijax.base.randomness import numpy_generator
from epijax.base.result import Result, Section
from epijax.engine.backends.dense import measure_batch
from epijax.engine.measure import Runner, mean_and_error
from epijax.errors import InputError
from epijax.model.laws import WIDTHS
from epijax.model.parameters import ParameterPath
from epijax.model.rules import Exact
from epijax.model.scenario import Scenario, names_of
from epijax.model.setup import Setup, make_setup
from epijax.model.simulate import Run
from epijax.planning.candidates import find_candidates, screened, with_ties
from epijax.planning.goal import Goal, find_goal
from epijax.planning.problem import check_whole_seeds
from epijax.planning.result import adoption_figures, in_words, shown
from epijax.planning.uncertainty import (
    Robust,
    Uncertainty,
    Worlds,
    check_uncertainty,
    draw_worlds,
    threshold_noise,
)

_WEIGHT = ParameterPath("weight", None)
_POOL, _SCREENINGS, _WORLDS = 384, 3, 24
_WORK, _MOST_SETS = 1e9, 40_000  # of all picks, in visits to a tie; and the sets tried for one


@dataclass(frozen=True, eq=False, repr=False)
class Introductions(Result):
    """The result of `choose_ties`. Every figure comes from the exact model.

    Attributes:
        table: A row per new tie: its `speaker` and its `listener`.
        mutual: Whether each also runs the other way.
        scenario: The people with these ties.
        adoption: The final rate among all people; `group_adoption` has that of each group.
        welfare: The objective's value, and `gain` its rise over that without the ties.
        comparison: A row for this choice, for as many ties to the seeds and to the best connected,
            and for none. `noisy_welfare` is the mean over fresh draws of `uncertainty`, and `lead`
            this choice's less the row's, with a paired `lead_error`.
        uncertainty: What a robust choice was made for; otherwise the default `Uncertainty()`.
        cautions: There is one if noise undoes most of the gain.

    With `robust`, all figures are means over fresh draws.
    """

    table: pd.DataFrame
    mutual: bool
    scenario: Scenario
    adoption: float
    group_adoption: dict[str, float]
    welfare: float
    gain: float
    comparison: pd.DataFrame
    uncertainty: Uncertainty
    cautions: tuple[str, ...]

    def _sections(self) -> list[Section]:
        groups = ", ".join(f"{name} {rate:.1%}" for name, rate in self.group_adoption.items())
        notes = [f"Adoption: {self.adoption:.1%} ({groups})."]
        notes += [] if len(self.table) else ["No tie was found that helps."]
        key = f"Noisy welfare: {in_words(self.uncertainty)}. Lead: how far the first row is ahead."
        kind = "both ways" if self.mutual else "in which the listener hears the speaker"
        return [
            Section(f"{len(self.table):,} new ties, {kind}", self.table.head(20), notes),
            Section("Beside the baselines", shown(self.comparison, "worst_adoption"), [key]),
        ]


def choose_ties(
    scenario: Scenario,
    count: int,
    *,
    candidates: Any = None,
    mutual: bool | None = None,
    objective: str | float = "maximin",
    steps: int = 20,
    robust: Robust = False,
    effort: float = 1.0,
    random_seed: Any = 0,
    progress: bool = True,
) -> Introductions:
    """Up to `count` introductions that bring the most welfare, without payments.

    A new tie also dilutes the adopters whom its listener hears, so it can do harm. Candidates are
    screened by their direct effect, and chosen by a beam search on exact runs. A new tie has the
    median weight, and one that adds nothing is left out.

    Args:
        scenario: The people.
        count: The most ties to add.
        candidates: Pairs of labels, or a table or file with the columns `speaker` and `listener`.
            By default all friends of friends.
        mutual: Whether both then hear each other. By default they do if all present ties are so.
        objective: The welfare, as for `plan`.
        steps: The number of steps.
        robust: True, an `Uncertainty`, a random rule or a fit, to choose for its draws.
        effort: Scales the number of choices that are tried.
        random_seed: Seeds the draws.
        progress: Whether to show a bar.

    Returns:
        The `Introductions`, with the scenario that has them.

    >>> import epijax as ej
    >>> chain = ej.Scenario.from_edges([0, 1], [1, 2], people=3, seeds=[0], resistivity=[1, 1, 0.4])
    >>> ej.choose_ties(chain, 1, steps=1).table
      speaker listener
    0       0        2
    """
    check_whole_seeds(make_setup(scenario).scenario)
    count, steps = whole_number("count", count, 0), check_steps(steps, 1)
    limits.EFFORT.check(effort := one_number("effort", effort, POSITIVE), "effort")
    if scenario.credibility is not None:
        raise InputError(
            "Credibility is given per tie, so a new tie has none. Use groups and a bias."
        )
    if mutual is None:
        mutual = bool(scenario.ties and (np.asarray(scenario.network.reverse) >= 0).all())
    pairs, generator = find_candidates(scenario, candidates, mutual), numpy_generator(random_seed)
    if not len(pairs):
        raise InputError("There is no pair to introduce. Give candidates who are not yet tied.")
    weights = np.asarray(scenario.weight)
    weight = float(np.median(weights[weights > 0])) if weights.any() else 1.0
    doubt, goal = check_uncertainty(robust, scenario), find_goal(scenario, objective)
    search = _Search(steps, goal, weight, mutual, doubt, generator)
    chosen, count = np.zeros(0, int), min(count, len(pairs))
    size = max(round(effort * _POOL), 4 * count)
    rounds = 1 if len(pairs) <= size else min(_SCREENINGS, count)
    with progress_bar(count, "ties", progress) as bar:
        for picks in np.array_split(np.arange(count), rounds) if count else ():
            now, left = (
                search.extended(scenario, pairs[chosen]),
                np.delete(np.arange(len(pairs)), chosen),
            )
            pool = left if len(left) <= size else left[search.screen(now, pairs[left], size)]
            found = search.beam(now, pairs[pool], len(picks), effort * _WORK / count, bar.update)
            chosen = np.r_[chosen, pool[found]]
    rivals = {
        "plan": chosen,
        **_baselines(scenario, pairs, count, mutual, generator),
        "none": chosen[:0],
    }
    return search.describe(scenario, pairs, rivals)


@dataclass(frozen=True)
class _Search:
    steps: int
    goal: Goal
    weight: float
    mutual: bool
    doubt: Uncertainty | None
    generator: np.random.Generator

    def extended(self, scenario: Scenario, pairs: np.ndarray) -> Scenario:
        return with_ties(scenario, pairs, self.weight, self.mutual) if len(pairs) else scenario

    def worlds(self, scenario: Scenario, doubt: Uncertainty | None, count: int) -> Worlds | None:
        return None if doubt is None else draw_worlds(scenario, doubt, count, self.generator)

    def screen(self, scenario: Scenario, pairs: np.ndarray, count: int) -> np.ndarray:
        doubt = self.doubt or Uncertainty(0)
        worlds = draw_worlds(scenario, doubt, 8 if self.doubt else 1, self.generator)
        setup, law = Setup(scenario, None, worlds.rule), threshold_noise(scenario, doubt)
        histories = jax.jit(measure_batch, static_argnums=(2, 3))(
            setup, worlds.values, self.steps, _history, draws=worlds.draws
        )[0]
        return screened(
            scenario,
            pairs,
            weight=self.weight,
            mutual=self.mutual,
            goal=self.goal,
            histories=np.asarray(histories),
            thresholds=np.asarray(scenario.resistivity + law.shift),
            noise=max(doubt.noise * WIDTHS[law.law], 0.02),
            count=count,
        )

    def rates(self, extended: Scenario, pool: int, sets: np.ndarray, worlds: Worlds | None) -> Any:
        """(sets, worlds, rows) with these (sets, size) of the last `pool` pairs; -1 is none."""
        width, ways = 1 if worlds is None else worlds.size, 1 + self.mutual
        own = np.asarray(extended.weight)[: extended.ties - ways * pool]
        setup = Setup(extended, None, Exact() if worlds is None else worlds.rule)
        values = {} if worlds is None else jax.device_get(worlds.values)

        def arguments(some: np.ndarray) -> tuple[Any, Any]:
            made = np.zeros((pool + 1, len(some)), own.dtype)
            made[sets[some // width].T, np.arange(len(some))] = self.weight
            weights = np.vstack([np.repeat(own[:, None], len(some), 1), *[made[:-1]] * ways])
            drawn = {path: value[..., some % width] for path, value in values.items()}
            return drawn | {_WEIGHT: weights}, worlds and worlds.draws[..., some % width]

        total = len(sets) * width
        padded = 1 << (total - 1).bit_length() if total < 4096 else total  # for fewer compilations
        runner = Runner.of(setup, _Counts(self.goal.groups), self.steps, 2**20)
        found = runner.over(setup, lambda some: arguments(some % total), padded)[:, :total]
        return (found.T / self.goal.sizes).reshape(len(sets), width, -1)

    def beam(
        self, scenario: Scenario, pairs: np.ndarray, count: int, work: float, tick: Any
    ) -> Any:
        """The places of the best pairs. Among equals, fewer win."""
        extended = with_ties(scenario, pairs, self.weight, self.mutual)
        worlds = self.worlds(scenario, self.doubt, _WORLDS)
        each = self.steps * (extended.ties + extended.people) * (worlds.size if worlds else 1)
        width = max(int(min(work / each, _MOST_SETS) // len(pairs)), 1)

        def merits(sets: np.ndarray) -> np.ndarray:
            rates = self.rates(extended, len(pairs), sets, worlds)
            welfare = np.sort(self.goal.welfare(rates), axis=1)
            counted = self.doubt.counted(welfare.shape[1]) if self.doubt else 1
            return welfare[:, :counted].mean(axis=1) + 1e-3 * rates[..., -1].mean(axis=1)

        sets, best = np.zeros((1, 0), int), np.zeros(0, int)
        highest = merits(np.full((1, 1), -1))[0]
        for _ in range(min(count, len(pairs))):
            grown = np.c_[np.repeat(sets, len(pairs), 0), np.tile(np.arange(len(pairs)), len(sets))]
            grown = np.unique(np.sort(grown, axis=1), axis=0)
            grown = grown[(np.diff(grown, axis=1) > 0).all(axis=1)]
            order = np.argsort(-(found := merits(grown)), kind="stable")
            sets = grown[order[:width]]
            if found[order[0]] > highest + 1e-12:
                best, highest = sets[0], found[order[0]]
            tick()
        return best

    def describe(
        self, scenario: Scenario, pairs: np.ndarray, rivals: dict[str, Any]
    ) -> Introductions:
        used, doubt = np.unique(np.concatenate([*rivals.values()])), self.doubt or Uncertainty()
        sets = np.full((len(rivals), max(len(used), 1)), -1)
        for row, some in zip(sets, rivals.values(), strict=True):
            row[: len(some)] = np.searchsorted(used, some)
        problem = self.extended(scenario, pairs[used]), len(used), sets
        noisy = self.rates(
            *problem, self.worlds(scenario, doubt, 1024 if scenario.people <= 2000 else 256)
        )
        given = noisy if self.doubt else self.rates(*problem, None)
        terms, rows = [doubt.in_tail(self.goal.welfare(one)) for one in noisy], {}
        for name, rates, own in zip(rivals, given, terms, strict=True):
            lead = dict(zip(("lead", "lead_error"), mean_and_error(terms[0] - own), strict=True))
            rows[name] = adoption_figures(self.goal, rates) | {"noisy_welfare": own.mean()} | lead
        gain, kept = rows["plan"]["welfare"] - rows["none"]["welfare"], rows["none"]["lead"]
        doubts = []
        if not self.doubt and gain > 0 and kept < gain / 2:
            doubts.append(
                "FRAGILE: under noise, over half of the gain is lost. Make a robust choice."
            )
        labels, chosen, rates = names_of(scenario), pairs[rivals["plan"]], given[0].mean(axis=0)
        named = [(labels[speaker], labels[listener]) for speaker, listener in chosen.tolist()]
        return Introductions(
            table=pd.DataFrame(named, columns=["speaker", "listener"], dtype=object),
            mutual=self.mutual,
            scenario=self.extended(scenario, chosen),
            adoption=float(rates[-1]),
            group_adoption=dict(zip(self.goal.groups, rates.tolist(), strict=False)),
            welfare=rows["plan"]["welfare"],
            gain=gain,
            comparison=pd.DataFrame.from_dict(rows, "index").rename_axis("method"),
            uncertainty=doubt,
            cautions=tuple(doubts),
        )


@dataclass(frozen=True)
class _Counts:
    """The adopters in each group, and in all."""

    groups: tuple[str, ...]

    def __call__(self, scenario: Scenario, run: Run) -> jax.Array:
        adopted = run.final_adoption == 1
        counts = [(adopted & scenario.members(name)).sum() for name in self.groups]
        return jax.numpy.stack([*counts, adopted.sum()])


def _history(_: Scenario, run: Run) -> jax.Array:
    return run.adoption


def _baselines(
    scenario: Scenario, pairs: np.ndarray, count: int, mutual: bool, generator: np.random.Generator
) -> dict[str, np.ndarray]:
    """Ties from seeds, and from those with the most listeners, to others taken at random."""
    is_seed = np.asarray(scenario.seeds) > 0
    audience = np.bincount(scenario.speakers, minlength=scenario.people)
    found = {}
    for name, standing in ("seeds", 1 * is_seed), ("degree", audience):
        ways = [pairs, pairs[:, ::-1]][: 1 + mutual]
        merit = np.max([standing[way[:, 0]] * ~is_seed[way[:, 1]] for way in ways], axis=0)
        found[name] = np.lexsort((generator.random(len(pairs)), -merit))[:count]
    return found
