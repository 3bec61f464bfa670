"""From a planning problem and its uncertainty to the plain arrays that the search reads."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from epijax.model.noise import in_world
from epijax.model.parameters import ParameterPath, write
from epijax.model.rules import TIE_TOLERANCE
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup, make_setup
from epijax.planning.problem import Problem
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
from epijax.planning.uncertainty import Uncertainty, Worlds, draw_worlds

# A large population leaves little work for each draw, so it gets fewer.
_USUAL_DRAWS = 48
_MANY_PEOPLE = 1000
_DRAWS_AMONG_MANY = 16
_LEAST_PART_IN_TAIL = 1 / 6  # of those draws


def search(
    problem: Problem,
    uncertainty: Uncertainty | None,
    starts: Sequence[np.ndarray],
    generator: np.random.Generator,
    effort: float,
    progress: bool,
) -> list[np.ndarray]:
    """Each chain's best plan, as fixed payments. The chains take the starts in turn."""
    if not (problem.deepest_cut.any() or (problem.marks and problem.markable.any())):
        return list(starts)

    def make_state(draws: int, own_generator: np.random.Generator) -> SearchState:
        if uncertainty is None:
            return search_state(problem)
        worlds = draw_worlds(problem.scenario, uncertainty, draws, own_generator, for_search=True)
        return search_state(problem, worlds, uncertainty.counted(draws))

    draws = None
    if uncertainty is not None:
        usual = _USUAL_DRAWS if problem.scenario.people <= _MANY_PEOPLE else _DRAWS_AMONG_MANY
        draws = max(usual, round(usual * _LEAST_PART_IN_TAIL / uncertainty.tail))
    return search_payments(
        make_state, starts, generator, draws=draws, effort=effort, progress=progress
    )


def search_state(
    problem: Problem, worlds: Worlds | None = None, counted_draws: int | None = None
) -> SearchState:
    """A state of shortfall offers at the given thresholds, or of fixed payments in `worlds`."""
    resistivity = problem.resistivity[:, None]
    if worlds is None:
        # Half the tolerance, so that whoever adopts in the search also does so in float32.
        draws = DrawnThresholds(thresholds=resistivity * (1 - TIE_TOLERANCE / 2))
    else:
        offsets, spontaneous_steps = jax.device_get(_drawn_offsets(worlds, problem.scenario))
        draws = DrawnThresholds(resistivity + offsets, spontaneous_steps)
    money = problem.neutral_money
    # The search dates a payment by the decision on which it acts, which is one step later.
    step_cap = np.r_[0.0, money.step_cap][: problem.steps]
    return SearchState(
        kind=OfferKind.SHORTFALL if worlds is None else OfferKind.FIXED,
        goal=problem.goal,
        ties=_weighted_ties(problem, worlds),
        population=Population(
            resistivity=problem.resistivity,
            has_adopted=problem.is_seed,
            rate=problem.rate,
            deepest_cut=problem.deepest_cut,
        ),
        draws=draws,
        limits=SpendLimits(budget=money.budget, step_cap=step_cap),
        marks=Marks(
            limit=problem.marks,
            is_eligible=problem.markable,
            are_repairs=problem.lever == "repairs",
        ),
        counted_draws=counted_draws,
    )


@jax.jit
@partial(jax.vmap, in_axes=(Worlds(None, -1, -1, -1), None), out_axes=-1)  # type: ignore[arg-type]
def _drawn_offsets(worlds: Worlds, scenario: Scenario) -> tuple[jax.Array, jax.Array | float]:
    """What is added to each threshold, and each spontaneous step, with the draws last."""
    rule = write(Setup(scenario, None, worlds.rule), worlds.values).rule
    sampled, offsets, spontaneous_steps = in_world(rule, scenario, worlds.draws)
    return offsets + sampled.shift, jnp.inf if spontaneous_steps is None else spontaneous_steps


def _weighted_ties(problem: Problem, worlds: Worlds | None) -> WeightedTies:
    """With a row of weights for each draw, if the draws differ in their bias."""
    scenario = problem.scenario
    drawn_values = {} if worlds is None else worlds.values
    bias = {path: values for path, values in drawn_values.items() if not path.is_own}
    believed = _credibility_at(make_setup(scenario), bias) if bias else scenario.tie_credibility()
    tie_weight = np.asarray(scenario.weight, float)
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


@jax.jit
@partial(jax.vmap, in_axes=(None, 1))
def _credibility_at(setup: Setup, bias: dict[ParameterPath, jax.Array]) -> jax.Array:
    """(draws, ties) the credibility under each draw of the bias."""
    return write(setup, bias).scenario.tie_credibility()
