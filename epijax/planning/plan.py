"""Whom to pay, whom to seed, and whom to have believed as they deserve."""

from dataclasses import replace
from typing import Any

import numpy as np

from epijax.base.checks import check_steps, whole_number
from epijax.errors import InputError
from epijax.model.scenario import Scenario
from epijax.model.setup import make_setup
from epijax.planning.goal import find_goal
from epijax.planning.problem import Problem, check_money
from epijax.planning.result import Plan
from epijax.planning.solving import Solver
from epijax.planning.uncertainty import Robust, check_uncertainty


def plan(
    scenario: Scenario,
    *,
    budget: float | None = None,
    target: Any = None,
    objective: str | float = "maximin",
    steps: int = 20,
    price: Any = 1.0,
    person_cap: Any = None,
    step_cap: Any = None,
    robust: Robust = False,
    method: str = "auto",
    effort: float = 1.0,
    random_seed: Any = 0,
    progress: bool = True,
) -> Plan:
    """The payments that buy the most welfare within a budget, or meet a target for the least.

    Resistivity never recovers, so with known thresholds a plan picks a step t >= 1 for some people
    and pays (resistivity - share(t)) / -responsiveness by step t - 1. They adopt at step t + 1.

    It adds 0.01% of their resistivity, so a limit that exactly equals the lack is not enough.

    Args:
        budget: The most to spend, in money: input times `price`.
        target: In place of a budget, the final adoption that every group must reach, or a
            mapping from some groups to theirs.
        objective: The welfare of the groups' final adoption rates, for a budget. "utilitarian" is
            overall adoption, and "maximin" that of the worst group. A number e > 0 is isoelastic
            welfare, (sum of size * rate^(1 - e) / sum of size)^(1 / (1 - e)); "isoelastic" is 1.
        price: Money per unit of input: a number, a (people,) array or a label -> value mapping.
        person_cap: The most that one person may get in all, given likewise.
        step_cap: The most that may be spent in one step: a number, or a (steps,) array.
        robust: True or an `Uncertainty`, to plan for drawn thresholds and bias factors. A plain
            plan pays just enough, and so breaks under a small error. A robust target is for the
            mean, or the tail's mean, of the smallest lead over it; single draws can fall short.
            A random rule, such as a fitted one, plans and reports for its draws.
        method: "auto" takes the best of its search and the baselines, which are "equal",
            "degree", "lqr" and "greedy". "search" and "descent" run alone, and "optimum" calls an
            integer solver, which suits about 30 people.
        effort: Scales the work of the search, and the solver's time limit of two minutes.

    >>> import epijax as ej
    >>> chain = ej.Scenario.from_edges([0, 1], [1, 2], people=3, seeds=[], resistivity=0.5)
    >>> found = ej.plan(chain, target=1.0, steps=4, price=100, effort=0.01)
    >>> found.table.round(1)
      person  step  amount
    0      0     0    50.0
    >>> ej.simulate(chain, policy=found.policy, steps=4).final_adoption.tolist()
    [1.0, 1.0, 1.0]
    """
    make_setup(scenario)
    if (budget is None) == (target is None):
        raise InputError("Give either budget, the most to spend, or target, the adoption to reach.")
    steps = check_steps(steps, 1)
    money = check_money(
        scenario, steps, budget=budget, price=price, person_cap=person_cap, step_cap=step_cap
    )
    problem = Problem(scenario, steps, find_goal(scenario, objective, target), money)
    uncertainty = check_uncertainty(robust, scenario)
    return Solver.checked(uncertainty, effort, random_seed, progress).solve(problem, method)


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
    robust: Robust = False,
    method: str = "auto",
    effort: float = 1.0,
    random_seed: Any = 0,
    progress: bool = True,
) -> Plan:
    """Up to `count` speakers to be believed as much as they are reliable, and what that saves.

    Without a target, the repairs alone raise the welfare, and `saving` is what payments alone would
    cost to give each group as much. With one, repairs and payments meet it together, and `saving`
    is the fall in the spend. A repair that adds nothing is left out. With `robust`, only a target
    gives a `saving`.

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
    solver = Solver.checked(check_uncertainty(robust, scenario), effort, random_seed, progress)
    if target is not None:
        return _beside_payments(solver, problem, method)
    found = solver.solve(problem, method)
    if not found.repaired:
        return replace(found, saving=0.0)
    if solver.uncertainty is not None:
        return found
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
