"""One decision of a controller: from what it has seen, the rising offers for the steps left.

A decision has three parts. The annealer improves the last decision's offers, on draws of the
thresholds that agree with every refusal so far. Rollouts on fresh draws then choose between the
old offers and the new. The first instalments of the winner are paid, and the rest is handed on.

This module computes with NumPy and Numba alone, because JAX calls it from inside a run.
"""

import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from epijax.model import laws
from epijax.model.money import RESERVE
from epijax.planning.goal import goal_among
from epijax.planning.search.cooling import CoolingSchedule, Wave
from epijax.planning.search.inputs import (
    OFFER,
    DrawnThresholds,
    OfferKind,
    Population,
    SpendGap,
    SpendLimits,
    full_cut,
    weigh_ties,
)

if TYPE_CHECKING:  # `MPC` can be made without Numba, which is slow to import
    from epijax.planning.search.state import RolledOut, SearchState

# The columns of the (people, 4) offers that one decision hands to the next.
OFFER_COLUMNS = "cut", "first_lead", "rise", "start"


class _Search(NamedTuple):
    """A use of the annealer."""

    waves: tuple[Wave, ...]
    work: float  # of each chain, as a multiple of that of an ordinary decision
    chains: int = 1


# From no offers at all. Few draws make the moves cheap while the walk is hot.
_OPENING = _Search(
    waves=(
        Wave(draws=4, overspend=1.0, hottest=0.6, coolest=0.15),
        Wave(draws=8, overspend=0.5, hottest=0.3, coolest=0.08),
        Wave(draws=16, overspend=0.2, hottest=0.12, coolest=0.04),
        Wave(draws=48, overspend=0.0, hottest=0.04, coolest=0.01),
    ),
    work=4,
    chains=2,
)
# From the last decision's offers.
_REVISING = _Search(
    waves=(
        Wave(draws=12, overspend=0.15, hottest=0.1, coolest=0.03),
        Wave(draws=48, overspend=0.0, hottest=0.03, coolest=0.008),
    ),
    work=1,
)
# The same two with the thresholds known, where draws differ only in their spontaneous steps.
_INFORMED_OPENING = _Search(
    waves=(
        Wave(draws=4, overspend=1.0, hottest=0.7, coolest=0.2),
        Wave(draws=8, overspend=0.6, hottest=0.4, coolest=0.1),
        Wave(draws=16, overspend=0.3, hottest=0.2, coolest=0.05),
    ),
    work=1,
)
_INFORMED_REVISING = _REVISING._replace(work=0.25)
# Among few people, a budget that holds on average is far from one that always holds.
_POLISHING = _Search(
    waves=(Wave(draws=128, overspend=0.0, hottest=0.05, coolest=0.002, by_rollouts=True),),
    work=4,
)
_POLISHING_ROUNDS = 2
_FEW_PEOPLE = 30
_MANY_PEOPLE = 2000  # above which a wave takes a third of its draws

_WORK_PER_PERSON = 1.1e5  # in an ordinary decision, at an effort of 1
_WORK_RANGE = 4e6, 2.7e8
_STAGES_PER_WAVE = 8
_ADAPTATION_TIMES_PEOPLE = 0.3
_LEAST_ADAPTATION = 3e-4  # since a decision on a large network has few moves for each person

_PEOPLE_TIMES_JUDGING_DRAWS = 40_000
_JUDGING_DRAWS_RANGE = 48, 2048
_USABLE_PART = 1 - 3 * RESERVE  # of each limit, so that JAX's own rationing finds nothing to cut
_IMPOSSIBLE_LEAD = 1e3  # `highest_lead` is above it for someone who refused their full cut
_LEAST_CUT = 1e-5  # as a part of the resistivity; less is the trace of an offer that was given up


class Situation(NamedTuple):
    """All that a decision rests on. Arrays are (people,) unless noted, and amounts are money.

    Its arrays are JAX's while a run is traced, and NumPy's by the time a `Replanner` gets them.
    """

    # The scenario.
    speakers: Any  # (ties,)
    listeners: Any  # (ties,)
    tie_share: Any  # (ties,) each tie's part of its listener's attention
    members: Any  # (groups + 1, people) the named groups and the rest
    seeds: Any
    initial_resistivity: Any

    # The rule that the controller assumes.
    shift: Any
    noise: Any
    spontaneous_chances: Any  # (steps or fewer, people or 1); the last row holds from then on

    # Prices and limits.
    rate: Any  # money per unit of resistivity
    budget: Any  # () of the whole run
    person_cap: Any
    step_cap: Any  # (steps,)
    spend_gap: Any  # ()

    # What has happened.
    step: Any  # () of the payments to make now
    adoption: Any  # the latest that was seen
    resistivity: Any
    highest_lead: Any  # at which they have held out
    paid: Any
    offers: Any  # (people, 4) what the last decision handed on


# The axes of each field. Under `vmap`, any further ones are those of the batch.
SITUATION_NDIMS = Situation(
    speakers=1,
    listeners=1,
    tie_share=1,
    members=2,
    seeds=1,
    initial_resistivity=1,
    shift=1,
    noise=1,
    spontaneous_chances=2,
    rate=1,
    budget=0,
    person_cap=1,
    step_cap=1,
    spend_gap=0,
    step=0,
    adoption=1,
    resistivity=1,
    highest_lead=1,
    paid=1,
    offers=2,
)


class ControllerSettings(NamedTuple):
    """All of a controller that is no array."""

    aversion: float  # to inequality between the groups
    distribution: str  # of the thresholds' offsets
    can_pay_off: bool  # whether paying all of a resistivity converts anyone
    effort: float
    random_seed: int


class Replanner:
    """The search of one decision. Its step 0 is that of the latest adoption that was seen.

    Args:
        situation: What is known.
        settings: How to search.
        has_lag: Whether adoption was seen only up to the step of the payments, as in the field.
            Inside a run it is seen one step further.
        known_offsets: (people,) each threshold less its mean, for a controller that knows them.
    """

    def __init__(
        self,
        situation: Situation,
        settings: ControllerSettings,
        *,
        has_lag: bool = False,
        known_offsets: np.ndarray | None = None,
    ) -> None:
        self._situation = situation
        self._settings = settings
        self._has_lag = has_lag
        self._known_offsets = known_offsets
        self._people = len(situation.adoption)
        self._seen_step = int(situation.step) + (0 if has_lag else 1)
        self._generator = np.random.default_rng([settings.random_seed, int(situation.step) + 1])
        self.horizon = len(situation.step_cap) - self._seen_step

        groups = situation.members[situation.members.any(axis=1)] > 0
        self.goal = goal_among(groups, settings.aversion)
        unit = float(np.median(situation.rate))  # of money, so that no currency shows in the search
        self._limits = _limits_left(situation, groups, self.horizon, unit)
        self._population = _population(situation, settings, known_offsets, unit)
        self._ties = weigh_ties(
            situation.speakers, situation.listeners, situation.tie_share, self._people
        )
        self._plan = _as_plan(situation.offers, self._population.deepest_cut)

    @property
    def can_pay(self) -> bool:
        """Whether there is time, money and anyone to pay."""
        has_time = self.horizon > int(self._has_lag)
        return has_time and self._limits.budget > 0 and bool(self._population.deepest_cut.any())

    @property
    def plan(self) -> np.ndarray:
        """The present rising offers, as an array of `OFFER`."""
        return self._plan

    def opening_offers(self) -> np.ndarray:
        """(people, 4) offers from a long search, as they will stand at the next step."""
        if self.can_pay:
            self._plan = self._best(self._anneal(_OPENING, self._plan))
        return self._handed_on(np.zeros(self._people))

    def decide(self, *, afresh: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The (people,) cuts to pay for now, and the (people, 4) offers for the next step.

        Args:
            afresh: Whether to begin with a long search, since there are no offers to revise.
        """
        if not self.can_pay:
            no_cuts = np.zeros(self._people)
            return no_cuts, self._handed_on(no_cuts)
        if afresh:
            self._plan = self._best(self._anneal(_OPENING, self._plan))
        self._improve(_REVISING, _POLISHING_ROUNDS)
        # The first instalments are the same in every draw.
        cuts = self._state_on_fresh_draws(1, self._generator).roll_out(self._plan).instalments[0]
        cuts[cuts < _LEAST_CUT * self._situation.resistivity] = 0
        return cuts, self._handed_on(cuts)

    def outlook(self, draws: int, response: float = 1) -> np.ndarray:
        """(2, draws, groups) final adoption rates: under the present offers, and without pay.

        Under a `response` below 1 each cut costs more, and the money runs out sooner.
        """
        dearer = copy.copy(self)
        dearer._population = self._population._replace(rate=self._population.rate / response)
        state = dearer.search_state(self._draw(draws, self._generator, stratified=False))
        adopters = [state.roll_out(plan).adopters for plan in (self._plan, state.empty_plan())]
        return np.array(adopters) / self.goal.sizes

    def search_state(self, draws: DrawnThresholds) -> "SearchState":
        """A state of rising offers in this situation."""
        from epijax.planning.search.state import SearchState

        return SearchState(
            kind=OfferKind.RISING,
            goal=self.goal,
            ties=self._ties,
            population=self._population,
            draws=draws,
            limits=self._limits,
            has_lag=self._has_lag,
        )

    def _improve(self, search: _Search, polishing_rounds: int) -> None:
        """Search from the present offers, and go on with the best that are then known."""
        plans = self._anneal(search, self._plan)
        if self._people <= _FEW_PEOPLE:
            start = self._best(plans)
            for _ in range(polishing_rounds):
                plans += self._anneal(_POLISHING, start)
        self._plan = self._best(plans)

    def _anneal(self, search: _Search, start: np.ndarray) -> list[np.ndarray]:
        """Each chain's plan after each wave."""
        from epijax.planning.search.chains import Chain, run_chains

        waves = search.waves
        if self._people > _MANY_PEOPLE:
            waves = tuple(wave._replace(draws=max(wave.draws // 3, 2)) for wave in waves)
        usual_work = float(np.clip(_WORK_PER_PERSON * self._people, *_WORK_RANGE))
        schedule = CoolingSchedule(
            waves=waves,
            stages_per_wave=_STAGES_PER_WAVE,
            work=self._settings.effort * search.work * usual_work,
            adaptation=max(_ADAPTATION_TIMES_PEOPLE / self._people, _LEAST_ADAPTATION),
        )
        chains = [Chain(start, generator) for generator in self._generator.spawn(search.chains)]
        run_chains(chains, schedule, self._state_on_fresh_draws)
        return [plan for chain in chains for plan in chain.plans[1:]]

    def _best(self, plans: list[np.ndarray]) -> np.ndarray:
        """By rollouts on common fresh draws. The present offers stay, unless others are better."""
        draws = int(np.clip(_PEOPLE_TIMES_JUDGING_DRAWS // self._people, *_JUDGING_DRAWS_RANGE))
        state = self._state_on_fresh_draws(draws, self._generator)
        return max([self._plan, *plans], key=lambda plan: state.roll_out(plan).score.progress)

    def _handed_on(self, cuts: np.ndarray) -> np.ndarray:
        """(people, 4) the offers as they stand one step later, once these cuts are paid."""
        later = self._plan.copy()
        later["cut"] = np.maximum(later["cut"] - cuts, 0)
        later["start"] -= 1
        return np.stack([later[column] for column in OFFER_COLUMNS], axis=1)

    def _state_on_fresh_draws(self, count: int, generator: np.random.Generator) -> "SearchState":
        return self.search_state(self._draw(count, generator))

    def _draw(
        self, count: int, generator: np.random.Generator, *, stratified: bool = True
    ) -> DrawnThresholds:
        """Draws from the controller's belief. If nothing is uncertain, there is only one."""
        mean_thresholds = self._mean_thresholds[:, None]
        is_informed = self._known_offsets is not None
        if is_informed and not self._situation.spontaneous_chances.any():
            return DrawnThresholds(mean_thresholds)
        uniforms = 1 - generator.random((2, self._people, count))  # in (0, 1]
        if stratified:  # one from each of a person's equally likely intervals
            uniforms = generator.permuted(uniforms + np.arange(count), axis=2) / count
        offsets = np.zeros_like(uniforms[0]) if is_informed else self._offsets_at(uniforms[0])
        return DrawnThresholds(
            thresholds=mean_thresholds + offsets,
            spontaneous_steps=self._spontaneous_steps_at(uniforms[1]),
        )

    def _offsets_at(self, uniforms: np.ndarray) -> np.ndarray:
        """(people, draws) offsets above each person's highest lead, by inverse transform."""
        highest_lead = np.array(self._situation.highest_lead, float)[:, None]
        distribution = self._offset_distribution
        offsets = distribution.isf(distribution.sf(highest_lead) * uniforms)
        # Where the distribution has no mass left above the lead, an exponential tail stands in.
        noise = np.array(self._situation.noise, float)[:, None]
        in_tail = highest_lead - noise * np.log(uniforms) + 1e-6
        return np.where(np.isfinite(offsets) & (offsets > highest_lead), offsets, in_tail)

    def _spontaneous_steps_at(self, uniforms: np.ndarray) -> np.ndarray:
        """(people, draws) the first step at which the chance of still waiting is below these."""
        chances = self._situation.spontaneous_chances
        rows = np.minimum(self._seen_step + np.arange(self.horizon), len(chances) - 1)
        steps = np.ones(uniforms.shape, int)
        for waiting_chance in np.cumprod(1 - chances[rows], axis=0):
            steps += waiting_chance[:, None] >= uniforms
        return steps

    @property
    def _mean_thresholds(self) -> np.ndarray:
        return self._population.resistivity + self._population.shift

    @cached_property
    def _offset_distribution(self) -> Any:
        noise = np.array(self._situation.noise, float)[:, None]
        resistivity = np.array(self._situation.initial_resistivity, float)[:, None]
        return laws.offset_law(self._settings.distribution, noise, resistivity)

    def _informed_run(self, search: _Search, spontaneous_steps: np.ndarray) -> "RolledOut":
        """Search with the offsets known, and roll the offers out under these spontaneous steps."""
        if self.can_pay:
            self._improve(search, polishing_rounds=1)
        truth = DrawnThresholds(self._mean_thresholds[:, None], spontaneous_steps[:, None])
        return self.search_state(truth).roll_out(self._plan)


def informed_cuts(
    situation: Situation,
    settings: ControllerSettings,
    offsets: np.ndarray,
    spontaneous_steps: np.ndarray,
) -> np.ndarray:
    """(horizon, people) the cuts of a controller that knows each threshold.

    It sees spontaneous adoption only as it comes, since no survey could tell it. If there can be
    any, it therefore plans again at every step.

    Args:
        situation: At the first step.
        settings: How to search.
        offsets: (people,) each threshold less its mean.
        spontaneous_steps: (people,) the step at which each would adopt by themselves.
    """
    planner = Replanner(situation, settings, known_offsets=offsets)
    run = planner._informed_run(_INFORMED_OPENING, spontaneous_steps)
    cuts = run.instalments
    if not situation.spontaneous_chances.any():
        return cuts
    for step in range(1, len(cuts)):
        last_cuts = cuts[step - 1]
        situation = situation._replace(
            step=situation.step + 1,
            adoption=1.0 * (run.adoption_steps <= 1),
            resistivity=np.maximum(situation.resistivity - last_cuts, 0),
            paid=situation.paid + last_cuts * situation.rate,
            offers=planner._handed_on(last_cuts),
        )
        planner = Replanner(situation, settings, known_offsets=offsets)
        run = planner._informed_run(_INFORMED_REVISING, spontaneous_steps - step)
        cuts[step] = run.instalments[0]
    return cuts


def _limits_left(
    situation: Situation, groups: np.ndarray, horizon: int, unit: float
) -> SpendLimits:
    """The limits from now on, in the search's unit of money. `groups` is (groups, people)."""
    paid = np.asarray(situation.paid, float)
    # The opening is searched at step -1, at which nothing can be paid.
    step_cap = np.r_[0.0, situation.step_cap][int(situation.step) + 1 :][:horizon]
    limits = SpendLimits(
        budget=max(float(situation.budget) * _USABLE_PART - paid.sum(), 0) / unit,
        step_cap=step_cap * _USABLE_PART / unit,
    )
    if np.isinf(situation.spend_gap):
        return limits
    is_counted = groups & (situation.seeds == 0)[None]
    gap = SpendGap(
        width=float(situation.spend_gap) * _USABLE_PART / unit,
        heads=is_counted.sum(axis=1),
        spent=is_counted @ paid / unit,
    )
    return limits._replace(gap=gap)


def _population(
    situation: Situation,
    settings: ControllerSettings,
    known_offsets: np.ndarray | None,
    unit: float,
) -> Population:
    has_adopted = situation.adoption > 0
    rate = np.asarray(situation.rate, float)
    room = (situation.person_cap * _USABLE_PART - situation.paid) / rate
    keeps_a_trace = (situation.resistivity > 0) & (not settings.can_pay_off)
    population = Population(
        resistivity=np.asarray(situation.resistivity, float),
        has_adopted=has_adopted,
        rate=rate / unit,
        deepest_cut=np.where(has_adopted, 0, np.clip(room, 0, full_cut(situation.resistivity))),
        shift=situation.shift,
        noise_scale=situation.noise * laws.WIDTHS[settings.distribution],
        highest_lead=situation.highest_lead,
        is_immovable=(situation.highest_lead > _IMPOSSIBLE_LEAD) | keeps_a_trace,
    )
    if known_offsets is None:
        return population
    return population._replace(shift=situation.shift + known_offsets, noise_scale=0.0)


def _as_plan(offers: np.ndarray, deepest_cut: np.ndarray) -> np.ndarray:
    """An array of `OFFER`, from the (people, 4) offers that were handed on."""
    plan = np.zeros(len(offers), OFFER)
    plan["person"] = np.arange(len(offers))
    for place, column in enumerate(OFFER_COLUMNS):
        plan[column] = offers[:, place]
    plan["cut"] = np.minimum(plan["cut"], deepest_cut)
    return plan
