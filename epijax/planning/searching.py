"""From a planning problem and a threshold model to the plain arrays that the search reads."""

from collections.abc import Sequence

import jax
import numpy as np

from epijax.dynamics.protocol import ADOPT
from epijax.engine.cases import Values
from epijax.model.credibility import tie_weights
from epijax.model.fitted import least_resistivity
from epijax.model.parameters import write
from epijax.model.random_rules import drawn_rule
from epijax.model.rules import TIE_TOLERANCE
from epijax.model.scenario import averaged
from epijax.model.setup import Setup
from epijax.planning.choices import SearchPlan
from epijax.planning.models import Model
from epijax.planning.problem import Problem
from epijax.planning.samples import Sample, search_sample
from epijax.planning.search.inputs import (
    DrawnThresholds,
    Marks,
    OfferKind,
    Population,
    SpendLimits,
    WeightedTies,
    weigh_ties,
)
from epijax.planning.search.payments import search_payments
from epijax.planning.search.state import SearchState

# A large population leaves little work for each draw, so it gets fewer.
_USUAL_DRAWS = 48
_DRAWS_AMONG_MANY = 16
_LEAST_PART_IN_TAIL = 1 / 6  # of those draws


def search(
    problem: Problem,
    model: Model,
    starts: Sequence[SearchPlan],
    generator: np.random.Generator,
    *,
    effort: float,
    progress: bool,
) -> list[SearchPlan]:
    """Each chain's best plan under a threshold model, as fixed payments.

    The chains take the `starts` in turn.
    """
    can_mark = problem.marks > 0 and problem.markable.any()
    if not (problem.can_pay or can_mark):
        return list(starts)

    def make_state(draws: int, chain_generator: np.random.Generator) -> SearchState:
        if not model.is_robust:
            return search_state(problem)
        sample = search_sample(model, draws, chain_generator)
        return search_state(problem, sample, model.uncertainty.counted(sample.size))

    draws = None
    if model.is_robust:
        usual = _DRAWS_AMONG_MANY if problem.has_many_people else _USUAL_DRAWS
        draws = max(usual, round(usual * _LEAST_PART_IN_TAIL / model.uncertainty.tail))
    return search_payments(
        make_state, starts, generator, draws=draws, effort=effort, progress=progress
    )


def search_state(
    problem: Problem, sample: Sample | None = None, counted_draws: int | None = None
) -> SearchState:
    """A state of shortfall offers at the given thresholds, or of fixed payments in a `sample`."""
    money = problem.neutral_money
    # The search dates a payment by the decision on which it acts, which is one step later.
    step_cap = np.r_[0.0, money.step_cap][: problem.steps]
    keeps_a_trace = sample is not None and least_resistivity(problem.scenario, sample.rule) > 0
    return SearchState(
        kind=OfferKind.SHORTFALL if sample is None else OfferKind.FIXED,
        goal=problem.goal,
        ties=_weighted_ties(problem, sample),
        population=Population(
            resistivity=problem.resistivity,
            has_adopted=problem.is_seed,
            rate=problem.rate,
            deepest_cut=problem.deepest_cut,
            is_immovable=keeps_a_trace & (problem.resistivity > 0),
        ),
        draws=_drawn_thresholds(problem, sample),
        limits=SpendLimits(budget=money.budget, step_cap=step_cap),
        marks=Marks(
            quotas=problem.quotas,
            is_eligible=problem.markable,
            are_repairs=problem.lever == "repairs",
        ),
        counted_draws=counted_draws,
    )


def _drawn_thresholds(problem: Problem, sample: Sample | None) -> DrawnThresholds:
    resistivity = problem.resistivity[:, None]
    if sample is None or sample.keys is None:
        # Half the tolerance, so that whoever adopts in the search also does so in float32.
        thresholds = resistivity * (1 - TIE_TOLERANCE / 2)
        return DrawnThresholds(np.tile(thresholds, 1 if sample is None else sample.size))
    setup = Setup(problem.scenario, None, sample.rule)
    offsets, spontaneous_steps = jax.device_get(_drawn_offsets(setup, sample.values, sample.keys))
    return DrawnThresholds(thresholds=resistivity + offsets, spontaneous_steps=spontaneous_steps)


@jax.jit
def _drawn_offsets(setup: Setup, values: Values, keys: jax.Array) -> tuple[jax.Array, jax.Array]:
    """(people, draws) what is added to each threshold, and likewise each spontaneous step."""

    def in_one_draw(own_values: Values, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        rule = drawn_rule(write(setup, own_values).rule, setup.scenario, key)
        drawn = rule.draws_for(setup.scenario)
        return drawn.offsets[ADOPT] + rule.shift, drawn.spontaneous_step

    return jax.vmap(in_one_draw, in_axes=-1, out_axes=-1)(values, keys)


def _weighted_ties(problem: Problem, sample: Sample | None) -> WeightedTies:
    """With a row of weights for each draw, if the draws differ in their bias.

    The search only proposes where ties change, and then takes each at its mean weight.
    """
    scenario = problem.scenario
    believed = scenario.tie_credibility() if sample is None else sample.tie_credibility(scenario)
    tie_weight = np.asarray(tie_weights(averaged(scenario, 0, problem.steps - 1)), float)
    repaired_attention = None
    if problem.lever == "repairs":
        repaired_attention = tie_weight * np.asarray(scenario.fair().tie_credibility(), float)
    return weigh_ties(
        speakers=np.asarray(scenario.speakers),
        listeners=np.asarray(scenario.listeners),
        attention=tie_weight * np.asarray(believed, float),
        people=scenario.people,
        repaired_attention=repaired_attention,
    )
