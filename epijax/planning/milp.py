"""The exact optimum on a small graph, as a mixed-integer linear program.

With a binary a(x, t) for "has adopted by step t" and the cut c(x, s) that is paid at step s:

    resistivity(x) * a(x, t+1) <= sum over y of share(y -> x) * a(y, t) + sum of c(x, s) for s < t

The variables are a(., 1..T), then c(., 0..T-2), and last the welfare. Each block runs over the
steps, and within a step over the people, so a constraint for all steps is a Kronecker product.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from epijax.base.threads import left_behind_if_interrupted
from epijax.errors import InputError, warn
from epijax.model.policies import OVERPAYMENT
from epijax.planning.goal import Goal
from epijax.planning.search.inputs import full_cut
from epijax.planning.search.score import PlanScore
from epijax.planning.search.state import SearchState

_MOST_PEOPLE = 200
_THRIFT_TIME = 0.25  # the part of the time limit that the search for a cheaper plan gets
_TIE_SLACK = 1e-6  # lets ties adopt, which float32 may have put just out of reach
_ROUNDING = 1e-9
_RELATIVE_GAP = 1e-6  # between a solution and its bound, at which it counts as the best
_DEEPEST_CUT = 2.0  # a bound above any useful cut
_SOLVED = 0  # SciPy's status
_INFEASIBLE = 2


class _Solution(NamedTuple):
    plan: np.ndarray
    score: PlanScore
    is_solved: bool  # the solver finished in time
    is_near_miss: bool  # a better plan broke a limit only by its overpayment


def optimal_plan(state: SearchState, seconds: float) -> tuple[np.ndarray, bool]:
    """The solver's plan, and whether it is proven to be the best, overpayment aside.

    Args:
        state: Of shortfall offers, without marks.
        seconds: The solver's time limit.
    """
    goal = state.goal
    people = len(state.population.resistivity)
    if people > _MOST_PEOPLE:
        raise InputError(
            f"method 'optimum' is for small graphs, and this has {people:,} "
            f"people. Give at most {_MOST_PEOPLE}, or leave out method."
        )
    if 0 < goal.aversion < math.inf:
        raise InputError(
            "method 'optimum' needs a linear objective. Give 'utilitarian', 'maximin' or a target."
        )
    if not state.population.deepest_cut.any():
        return state.empty_plan(), True
    state.load(state.empty_plan())
    unpaid_steps = state.adoption_steps[:, 0]

    best = _affordable_solution(state, goal, unpaid_steps, seconds)
    if not best.is_solved:
        warn(f"The solver proved no optimum in {seconds:g} s. Raise effort, or take fewer steps.")
    elif best.is_near_miss:
        warn("A better plan costs exactly a limit, with no margin. Raise the limits by 0.1%.")
    is_proven = best.is_solved and not best.is_near_miss
    if goal.target is not None:
        return best.plan, is_proven

    # Among the plans that are as good for every group, take a cheap one.
    rates = goal.rates(state.adoption_steps[:, 0] <= state.terms.horizon)
    as_good = goal._replace(weights=goal.sizes, target=rates)
    cheap = _affordable_solution(state, as_good, unpaid_steps, _THRIFT_TIME * seconds)
    is_better = cheap.score.value >= best.score.value and cheap.score.spend <= best.score.spend
    return cheap.plan if is_better else best.plan, is_proven


def _affordable_solution(
    state: SearchState, goal: Goal, unpaid_steps: np.ndarray, seconds: float
) -> _Solution:
    """Solve, and leave the plan loaded.

    The program overpays nobody, but a real plan does. While that breaks a limit, the program is
    solved again with more money held in reserve.
    """
    population = state.population
    overpayments = OVERPAYMENT * population.resistivity * population.rate
    reserve = 0.0
    objectives = []
    while True:
        steps, is_solved = _solve(state, goal, unpaid_steps, reserve, seconds)
        is_paid = steps < unpaid_steps
        plan = state.empty_plan()
        plan["cut"] = np.where(is_paid, population.deepest_cut, 0)
        plan["start"] = np.maximum(steps - 1, 1)
        score = state.load(plan)
        objectives.append(score.value if state.goal.target is None else -score.spend)
        if state.is_affordable(score):
            return _Solution(
                plan=plan,
                score=score,
                is_solved=is_solved,
                is_near_miss=objectives[-1] < objectives[0] - _ROUNDING,
            )
        reserve = 2 * reserve + overpayments[is_paid].sum()


def _solve(
    state: SearchState, goal: Goal, unpaid_steps: np.ndarray, reserve: float, seconds: float
) -> tuple[np.ndarray, bool]:
    """(people,) adoption steps in the best solution, and whether the solver finished."""
    steps = state.terms.horizon
    people = len(unpaid_steps)
    adoption_count = steps * people
    cut_count = (steps - 1) * people
    # The solver's tolerances are absolute, so the cheapest person sets the unit of money.
    unit = state.population.rate.min()

    if goal.target is None:  # raise the welfare, in people
        costs = np.r_[np.zeros(adoption_count + cut_count), -float(people)]
    else:  # lower the spend
        costs = np.r_[np.zeros(adoption_count), np.tile(state.population.rate / unit, steps - 1), 0]

    adopts_unpaid = np.arange(1, steps + 1)[:, None] >= unpaid_steps[None]
    may_adopt = np.ones((steps, people))
    may_adopt[0] = adopts_unpaid[0]  # no payment shows by step 1
    deepest_cuts = np.full((steps - 1, people), _DEEPEST_CUT)
    if not state.has_step_cap:
        deepest_cuts[1:] = 0  # paying at once is never worse

    solve = partial(
        milp,
        costs,
        constraints=_constraints(state, goal, reserve, unit),
        integrality=np.arange(costs.size) < adoption_count,
        bounds=Bounds(
            lb=np.r_[adopts_unpaid.ravel(), np.zeros(cut_count), 0],
            ub=np.r_[may_adopt.ravel(), deepest_cuts.ravel(), 1],
        ),
        options={"time_limit": seconds, "mip_rel_gap": _RELATIVE_GAP},
    )
    result = left_behind_if_interrupted(solve)
    if result.x is None:
        return unpaid_steps, result.status == _INFEASIBLE
    has_adopted = result.x[:adoption_count].reshape(steps, people) > 0.5
    return steps + 1 - has_adopted.sum(axis=0), result.status == _SOLVED


def _constraints(
    state: SearchState, goal: Goal, reserve: float, unit: float
) -> list[LinearConstraint]:
    population = state.population
    steps = state.terms.horizon
    people = len(population.resistivity)

    def at_most(bound: Any, adoption: Any = None, cuts: Any = None, welfare: Any = None) -> Any:
        """A constraint from its matrices for each block of variables. Those left out are 0."""
        given = adoption, cuts, welfare
        widths = steps * people, (steps - 1) * people, 1
        rows = next(np.shape(block)[0] for block in given if block is not None)
        blocks = [
            sparse.csr_array((rows, width) if block is None else block)
            for block, width in zip(given, widths, strict=True)
        ]
        return LinearConstraint(sparse.hstack(blocks), ub=bound)

    # These act on the steps. Each has a row for every pair of a step and the next.
    this_step = sparse.eye_array(steps - 1, steps)
    next_step = sparse.eye_array(steps - 1, steps, k=1)
    paid_so_far = sparse.coo_array(np.tri(steps - 1))
    each_person = sparse.eye_array(people)

    shortfall, shares = _beyond_the_seeds(state)
    lack = sparse.kron(next_step, sparse.diags_array(shortfall)) - sparse.kron(this_step, shares)
    thresholds = at_most(0, adoption=lack, cuts=-sparse.kron(paid_so_far, each_person))
    nobody_gives_up = at_most(0, adoption=sparse.kron(this_step - next_step, each_person))

    # A person's cap must hold their overpayment too, and a little for rounding.
    is_capped = population.deepest_cut < full_cut(population.resistivity)
    held_back = 1.02 * OVERPAYMENT * population.resistivity * is_capped
    person_caps = at_most(
        np.maximum(population.deepest_cut - held_back, 0),
        cuts=sparse.kron(np.ones((1, steps - 1)), each_person),
    )

    # The search dates a payment one step later, by the decision on which it acts.
    payable = np.minimum(np.cumsum(state.limits.step_cap)[1:], state.limits.budget)
    money = at_most(
        np.maximum(payable - reserve, 0) / unit,
        cuts=sparse.kron(paid_so_far, population.rate[None] / unit),
    )

    is_counted = goal.weights > 0
    last_step = sparse.eye_array(1, steps, k=steps - 1)
    rates = sparse.kron(last_step, goal.members[is_counted] / goal.sizes[is_counted, None])
    if goal.target is None:  # the welfare is at most each counted group's rate
        aim = at_most(0, adoption=-rates, welfare=np.ones((is_counted.sum(), 1)))
    else:
        aim = at_most(_ROUNDING - goal.target[is_counted], adoption=-rates)
    return [thresholds, nobody_gives_up, person_caps, money, aim]


def _beyond_the_seeds(state: SearchState) -> tuple[np.ndarray, np.ndarray]:
    """What each person lacks with only the seeds, and (listeners, speakers) the others' shares."""
    ties = state.ties
    is_seed = state.population.has_adopted
    people = len(is_seed)
    speakers = np.repeat(np.arange(people), np.diff(ties.first_tie))
    weights = np.zeros((people, people))
    np.add.at(weights, (ties.listener, speakers), ties.weight[0])
    shares = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1)
    shortfall = state.population.resistivity * (1 - _TIE_SLACK) - shares @ is_seed
    shortfall = np.where(is_seed, 0, np.maximum(shortfall, 0))
    # More than the shortfall is of no use, and saying so tightens the relaxation.
    return shortfall, np.minimum(shares * ~is_seed, shortfall[:, None])
