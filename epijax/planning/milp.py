"""The exact optimum on a small graph, as a mixed-integer program.

With a binary a(x, t) for "has adopted by step t" and the cut c(x, s) that is paid at step s:

    resistivity(x) * a(x, t+1) <= sum over y of share(y -> x) * a(y, t) + sum of c(x, s) for s < t
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from epijax.errors import InputError, warn
from epijax.model.policies import OVERPAYMENT
from epijax.planning.problem import Problem
from epijax.planning.search.score import Standing
from epijax.planning.search.state import Board

_MOST_PEOPLE = 200


def optimum(board: Board, seconds: float) -> bool:
    """Put the solver's plan on the board. Returns whether it is proven best, overpayment aside."""
    problem = board.problem
    if problem.scenario.people > _MOST_PEOPLE:
        raise InputError(
            f"method 'optimum' is for small graphs, and this has {problem.scenario.people:,} "
            f"people. Give at most {_MOST_PEOPLE}, or leave out method."
        )
    if 0 < problem.goal.aversion < math.inf:
        raise InputError(
            "method 'optimum' needs a linear objective. Give 'utilitarian', 'maximin' or a target."
        )
    board.load(board.empty())
    if not problem.deepest_cut.any():
        return True
    natural = board.state.outcomes["step"][:, 0].copy()
    found, is_proven = _affordable(board, problem, natural, seconds)
    if problem.goal.target is None:
        # Among the plans that are as good for every group, take a cheap one.
        goal, first = problem.goal, board.present()
        rates = board.state.adopters[0] / goal.sizes
        as_good = replace(problem, goal=goal._replace(weights=goal.sizes, target=rates))
        cheaper, _ = _affordable(board, as_good, natural, seconds / 4, quietly=True)
        if cheaper.value < found.value or cheaper.spend > found.spend:
            board.load(first)
    return is_proven


def _affordable(
    board: Board, problem: Problem, natural: np.ndarray, seconds: float, quietly: bool = False
) -> tuple[Standing, bool]:
    """The program overpays nobody. While doing so breaks a limit, it must leave more room."""
    reserve, values = 0.0, []
    while True:
        steps, is_proven = _solve(problem, natural, reserve, seconds)
        plan = board.empty()
        plan["cut"] = np.where(steps < natural, problem.deepest_cut, 0)
        plan["start"] = np.maximum(steps - 1, 1)
        found = board.load(plan)
        values.append(-found.spend if board.aim.has_target else found.value)
        if found.within_caps and found.spend <= board.aim.budget:
            break
        reserve = (
            2 * reserve + OVERPAYMENT * (problem.resistivity * problem.rate)[steps < natural].sum()
        )
    is_near_miss = values[-1] < values[0] - 1e-9
    if not quietly and not is_proven:
        warn(f"The solver proved no optimum in {seconds:g} s. Raise effort, or take fewer steps.")
    elif not quietly and is_near_miss:
        warn("A better plan costs exactly a limit, with no margin. Raise the limits by 0.1%.")
    return found, is_proven and not is_near_miss


def _solve(
    problem: Problem, natural: np.ndarray, reserve: float, seconds: float
) -> tuple[np.ndarray, bool]:
    """Each person's adoption step. The variables are a(., 1..T), c(., 0..T-2) and the welfare."""
    goal, money, steps = problem.goal, problem.neutral_money, problem.steps
    # The solver's tolerances are absolute, so the cheapest person sets the unit.
    people, unit = problem.scenario.people, problem.rate.min()
    rate = problem.rate / unit
    shortfall, shares = _beyond_the_seeds(problem)
    everyone, kron = sparse.eye_array(people), sparse.kron
    earlier, later = (sparse.eye_array(steps - 1, steps, k=shift) for shift in (0, 1))
    so_far, last = np.tri(steps - 1), np.eye(steps)[-1:]

    def at_most(high: Any, adopted: Any = None, cuts: Any = None, welfare: Any = None) -> Any:
        parts = adopted, cuts, welfare
        rows = next(np.shape(part)[0] for part in parts if part is not None)
        widths = steps * people, (steps - 1) * people, 1
        blocks = [
            sparse.csr_array((rows, width) if part is None else part)
            for part, width in zip(parts, widths, strict=True)
        ]
        return LinearConstraint(sparse.hstack(blocks), ub=high)

    counted = goal.weights > 0
    rates = kron(sparse.coo_array(last), goal.members[counted] / goal.sizes[counted, None])
    needed = kron(later, sparse.diags_array(shortfall)) - kron(earlier, shares)
    # A person's cap must hold their overpayment too.
    deepest = problem.deepest_cut
    is_capped = deepest < problem.resistivity * (1 + OVERPAYMENT)
    usable = np.maximum(deepest - 1.02 * OVERPAYMENT * problem.resistivity * is_capped, 0)
    limits = np.maximum(np.minimum(np.cumsum(money.step_cap)[:-1], money.budget) - reserve, 0)
    constraints = [
        at_most(0, needed, -kron(so_far, everyone)),
        at_most(0, kron(earlier - later, everyone)),
        at_most(usable, cuts=kron(so_far[-1:], everyone)),
        at_most(limits / unit, cuts=kron(sparse.coo_array(so_far), rate[None])),
    ]
    spend = np.tile(rate, steps - 1)
    if goal.target is None:
        constraints.append(at_most(0, -rates, welfare=np.ones((counted.sum(), 1))))
        costs = np.r_[np.zeros(steps * people + spend.size), -float(people)]
    else:
        constraints.append(at_most(1e-9 - goal.target[counted], -rates))
        costs = np.r_[np.zeros(steps * people), spend, 0]

    certain = np.arange(1, steps + 1)[:, None] >= natural[None]
    possible = np.vstack([certain[:1], np.ones((steps - 1, people))])
    # Without step caps, paying at once is never worse.
    payable = np.ones((steps - 1, people))
    payable[1:] = problem.has_step_cap
    found = milp(
        costs,
        constraints=constraints,
        integrality=np.arange(costs.size) < steps * people,
        bounds=Bounds(
            np.r_[certain.ravel(), 0 * spend, 0], np.r_[possible.ravel(), 2 * payable.ravel(), 1]
        ),
        options={"time_limit": seconds, "mip_rel_gap": 1e-6},
    )
    if found.x is None:
        return natural, found.status == 2  # proven infeasible
    adopted = found.x[: steps * people].reshape(steps, people) > 0.5
    return steps + 1 - adopted.sum(axis=0), found.status == 0


def _beyond_the_seeds(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """What each person lacks with only the seeds, and (listeners, speakers) the others' shares."""
    scenario, people = problem.scenario, problem.scenario.people
    weights = np.zeros((people, people))
    attention = np.asarray(scenario.weight, float) * np.asarray(scenario.tie_credibility(), float)
    weights[np.asarray(scenario.listeners), np.asarray(scenario.speakers)] = attention
    totals = weights.sum(axis=1, keepdims=True)
    shares = weights / np.where(totals > 0, totals, 1)
    # The slack lets ties adopt, which float32 may have put just out of reach.
    shortfall = problem.resistivity * (1 - 1e-6) - shares @ problem.is_seed
    shortfall = np.where(problem.is_seed, 0, np.maximum(shortfall, 0))
    # More than the shortfall is of no use, and saying so tightens the relaxation.
    return shortfall, np.minimum(shares * ~problem.is_seed, shortfall[:, None])
