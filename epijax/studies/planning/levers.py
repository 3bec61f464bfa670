"""Two levers besides money: whom to seed, and whom to have believed as they deserve."""

from dataclasses import replace
from typing import Any

import numpy as np

from epijax.errors import InputError
from epijax.model.domains import check_steps, whole_number
from epijax.model.scenario import Scenario
from epijax.model.setup import make_setup
from epijax.studies.planning.goal import find_goal
from epijax.studies.planning.problem import Problem, check_money
from epijax.studies.planning.result import Plan
from epijax.studies.planning.solving import Solver
from epijax.studies.planning.worlds import Robust, check_uncertainty


def choose_seeds(
    scenario: Scenario,
    count: int,
    *,
    objective: str | float = "maximin",
    steps: int = 20,
    robust: Robust = False,
    method: str = "auto",
    effort: float = 1.0,
    random_seed: Any = 0,
    progress: bool = True,
) -> Plan:
    """The `count` people to add to the seeds for the most welfare, without payments.

    The arguments are those of `plan`, and the methods "auto", "search", "greedy" and "degree".

    >>> import epijax as ej
    >>> chain = ej.Scenario.from_edges([0, 1], [1, 2], people=3, seeds=[], resistivity=0.5)
    >>> found = ej.choose_seeds(chain, 1, steps=4, effort=0.01)
    >>> found.seeds, found.adoption
    ([0], 1.0)
    """
    make_setup(scenario)
    steps, count = check_steps(steps, 1), whole_number("count", count, 0)
    money = check_money(scenario, steps, budget=0)
    problem = Problem(scenario, steps, find_goal(scenario, objective), money, "seeds", count)
    if count > (most := int(problem.markable.sum())):
        raise InputError(
            f"count is {count:,}, but only {most:,} of the {scenario.people:,} people are not "
            f"seeds yet. Give at most {most:,}."
        )
    uncertainty = check_uncertainty(robust, scenario)
    return Solver.checked(uncertainty, effort, random_seed, progress).solve(problem, method)


def choose_repairs(
    scenario: Scenario,
    count: int,
    *,
    target: Any = None,
    objective: str | float = "maximin",
    steps: int = 20,
    price: Any = 1.0,
    method: str = "auto",
    effort: float = 1.0,
    random_seed: Any = 0,
    progress: bool = True,
) -> Plan:
    """Up to `count` speakers to be believed as much as they are reliable, and what that saves.

    Without a target, the repairs alone raise the welfare, and `saving` is what payments alone would
    cost to give each group as much. With one, repairs and payments meet it together, and `saving`
    is the fall in the spend. A repair that adds nothing is left out.

    The arguments are those of `plan`, and the methods "auto", "search", "greedy" and "degree".

    >>> import epijax as ej
    >>> trio = ej.Scenario.from_edges(
    ...     [0, 1], [2, 2], people=3, seeds=[0], resistivity=0.5, groups={"doubted": [0]}
    ... )
    >>> found = ej.choose_repairs(trio, 1, steps=4, price=60, effort=0.01)
    >>> found.repaired, round(found.saving)
    ([0], 10)
    """
    make_setup(scenario)
    steps, count = check_steps(steps, 2), whole_number("count", count, 0)
    money = check_money(scenario, steps, budget=0 if target is None else None, price=price)
    goal = find_goal(scenario, objective, target)
    problem = Problem(scenario, steps, goal, money, "repairs", count)
    if not problem.markable.any():
        raise InputError(
            "Everyone is believed as much as they are reliable, so there is nothing to repair. "
            "Give the scenario groups and a bias."
        )
    problem = replace(problem, marks=min(count, int(problem.markable.sum())))
    solver = Solver.checked(None, effort, random_seed, progress)
    if target is not None:
        return _beside_payments(solver, problem, method)
    found = solver.solve(problem, method)
    if not found.repaired:
        return replace(found, saving=0.0)
    rates = np.array([*found.group_adoption.values(), found.adoption])
    as_much = goal._replace(aversion=np.inf, weights=goal.sizes / goal.sizes.sum(), target=rates)
    paying = Problem(scenario, steps, as_much, money._replace(budget=np.inf))
    return replace(found, saving=solver.solve(paying, method).spend)


def _beside_payments(solver: Solver, problem: Problem, method: str) -> Plan:
    """Each search also starts from the other's plan, so that luck does not pass for a saving."""
    solver.check_method(problem, method)
    unrepaired = replace(problem, lever=None, marks=0)
    first = solver.solve(unrepaired, method)
    found = solver.solve(problem, method, first.policy)
    paying = min(first, solver.solve(unrepaired, method, found.policy), key=lambda one: one.spend)
    if found.repaired and found.spend < paying.spend:
        return replace(found, saving=paying.spend - found.spend)
    return replace(paying, saving=0.0)
