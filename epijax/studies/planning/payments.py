"""Whom to pay, how much and when."""

from typing import Any

from epijax.errors import InputError
from epijax.model.domains import check_steps
from epijax.model.scenario import Scenario
from epijax.model.setup import make_setup
from epijax.studies.planning.goal import find_goal
from epijax.studies.planning.problem import Problem, check_money
from epijax.studies.planning.result import Plan
from epijax.studies.planning.solving import Solver
from epijax.studies.planning.worlds import Robust, check_uncertainty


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
            A `Sampled` rule, such as a fitted one, plans and reports for its draws.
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
