"""Whom to pay, whom to seed, and whom to have believed as they deserve."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from epijax.base.checks import check_steps, whole_number
from epijax.engine.draws import RandomSeed
from epijax.errors import InputError
from epijax.model.fitted import Fitted
from epijax.model.money import Money
from epijax.model.policies import Schedule
from epijax.model.rules import Rule
from epijax.model.scenario import Scenario, named_people
from epijax.planning.goal import find_goal
from epijax.planning.models import read_model
from epijax.planning.problem import Problem
from epijax.planning.quotas import seed_quotas
from epijax.planning.result import Plan
from epijax.planning.solving import MissedTargetError, Solver
from epijax.planning.uncertainty import Robust


def plan(
    scenario: Scenario | Fitted,
    *,
    budget: float | None = None,
    target: float | Mapping[str, float] | None = None,
    objective: str | float = "maximin",
    steps: int = 20,
    price: Any = 1.0,
    person_cap: Any = None,
    step_cap: Any = None,
    rule: Rule | Fitted | None = None,
    robust: Robust = False,
    method: str = "auto",
    effort: float = 1.0,
    random_seed: RandomSeed = 0,
    progress: bool = True,
) -> Plan:
    """The payments that buy the most welfare within a budget, or meet a target for the least.

    Resistivity never recovers, so with known thresholds a plan picks a step t >= 1 for some people
    and pays (resistivity - share(t)) / -responsiveness by step t - 1. They adopt at step t + 1.
    It adds 0.01% of their resistivity, so a limit that exactly equals the lack is not enough.

    The search is simulated annealing under the threshold model. Under any other model its plans are
    then improved by a local search, and the result has a caution that says so. Under `Hazard`, a
    plain budget is shared out by gradient ascent on that model itself.

    Args:
        scenario: The people; or a fit, to plan for its rule and over the draws of its numbers.
        budget: The most to spend, in money: input times `price`.
        target: In place of a budget, the final adoption that every group must reach, or a
            mapping from some groups to theirs.
        objective: The welfare of the groups' final adoption rates, for a budget. "utilitarian" is
            overall adoption, and "maximin" that of the worst group. A number e > 0 is isoelastic
            welfare, (sum of size * rate^(1 - e) / sum of size)^(1 / (1 - e)); "isoelastic" is 1.
        steps: The number of steps after which adoption counts.
        price: Money per unit of input: a number, a (people,) array or a label -> value mapping.
        person_cap: The most that one person may get in all, given likewise.
        step_cap: The most that may be spent in one step: a number, or a (steps,) array.
        rule: The model, from which every figure comes: any exact or random rule. By default it is
            the one that the scenario remembers, or else `Exact`. A plan for a random rule is
            robust, and its figures are means over the rule's draws.
        robust: True or an `Uncertainty`, to plan for drawn thresholds and bias factors. A plain
            plan pays just enough, and so breaks under a small error. A robust target is for the
            mean, or the tail's mean, of the smallest lead over it; single draws can fall short.
            A rule or a fit that is given here counts as `rule`.
        method: "auto" takes the best of its search and the baselines, which are "equal",
            "degree", "lqr" and "greedy". "search" and "descent" run alone, and "optimum" calls an
            integer solver, which suits the threshold model with about 30 people.
        effort: Scales the work of the search, and the solver's time limit of two minutes.
        random_seed: Seeds the search and the draws: an integer or a JAX key.
        progress: Whether long work shows a bar.

    Returns:
        The `Plan`, with its baselines and how it fares under error.

    >>> import epijax as ej
    >>> chain = ej.Scenario.from_edges([0, 1], [1, 2], people=3, seeds=[], resistivity=0.5)
    >>> best = ej.plan(chain, target=1.0, steps=4, price=100, effort=0.01)
    >>> best.table.round(1)
      person  step  amount
    0      0     0    50.0
    >>> ej.simulate(chain, policy=best.policy, steps=4).final_adoption.tolist()
    [1.0, 1.0, 1.0]
    """
    model = read_model(scenario, rule, robust, random_seed)
    scenario = model.scenario
    if (budget is None) == (target is None):
        raise InputError("Give either budget, the most to spend, or target, the adoption to reach.")
    steps = check_steps(steps, 1)
    money = Money.for_planning(
        scenario, steps, budget=budget, price=price, person_cap=person_cap, step_cap=step_cap
    )
    goal = find_goal(scenario, objective, target)
    problem = Problem(scenario=scenario, steps=steps, goal=goal, money=money)
    solver = Solver.checked(model, effort=effort, random_seed=random_seed, progress=progress)
    return solver.solve(problem, method)


def choose_seeds(
    scenario: Scenario | Fitted,
    count: int | Mapping[Any, int],
    *,
    communities: Any = None,
    objective: str | float = "maximin",
    steps: int = 20,
    rule: Rule | Fitted | None = None,
    robust: Robust = False,
    method: str = "auto",
    effort: float = 1.0,
    random_seed: RandomSeed = 0,
    progress: bool = True,
) -> Plan:
    """The people to add to the seeds for the most welfare, without payments.

    Args:
        scenario: The people, or a fit.
        count: The number of seeds to add. With `communities` it is the number in each of them, or a
            mapping from some of them to their numbers.
        communities: A label for each person, such as their village: a mapping by person, or an
            array in node order.
        objective: "maximin", "utilitarian", "isoelastic" or an aversion, as for `plan`.
        steps: The number of steps after which adoption counts.
        rule: The model, as for `plan`.
        robust: True or an `Uncertainty`, to choose for drawn thresholds and bias factors.
        method: "auto", "search", or one of the baselines "greedy" and "degree".
        effort: Scales the work of the search.
        random_seed: Seeds the search and the draws.
        progress: Whether long work shows a bar.

    Returns:
        A `Plan` with the `seeds`, and the `scenario` that has them.

    >>> import epijax as ej
    >>> chain = ej.Scenario.from_edges([0, 1], [1, 2], people=3, seeds=[], resistivity=0.5)
    >>> seeded = ej.choose_seeds(chain, 1, steps=4, effort=0.01)
    >>> seeded.seeds, seeded.adoption
    ([0], 1.0)
    >>> villages = ["north", "south", "south"]
    >>> ej.choose_seeds(chain, {"south": 1}, communities=villages, effort=0.01).seeds
    [1]
    """
    model = read_model(scenario, rule, robust, random_seed)
    scenario = model.scenario
    steps = check_steps(steps, 1)
    people = named_people(scenario)
    quotas = seed_quotas(people, np.asarray(scenario.seeds) == 1, count, communities)
    problem = Problem(
        scenario=scenario,
        steps=steps,
        goal=find_goal(scenario, objective),
        money=Money.for_planning(scenario, steps, budget=0),
        lever="seeds",
        marks=int(quotas.marks.sum()),
        by_community=quotas,
    )
    solver = Solver.checked(model, effort=effort, random_seed=random_seed, progress=progress)
    return solver.solve(problem, method)


def choose_repairs(
    scenario: Scenario | Fitted,
    count: int,
    *,
    target: float | Mapping[str, float] | None = None,
    objective: str | float = "maximin",
    steps: int = 20,
    price: Any = 1.0,
    rule: Rule | Fitted | None = None,
    robust: Robust = False,
    method: str = "auto",
    effort: float = 1.0,
    random_seed: RandomSeed = 0,
    progress: bool = True,
) -> Plan:
    """Speakers to be believed as much as they are reliable, and what that saves.

    Without a target, the repairs alone raise the welfare, and `saving` is what payments alone would
    cost to give each group as much. With one, repairs and payments meet it together, and `saving`
    is the fall in the spend. For a robust choice, only a target gives a `saving`.

    Args:
        scenario: The people, or a fit.
        count: The most speakers to repair. A repair that adds nothing is left out.
        target: The final adoption that every group must reach, or a mapping from groups to theirs.
        objective: Without a target: "maximin", "utilitarian", "isoelastic" or an aversion.
        steps: The number of steps after which adoption counts.
        price: Money per unit of input: one number, or one per person.
        rule: The model, as for `plan`.
        robust: True or an `Uncertainty`, to choose for drawn thresholds and bias factors.
        method: "auto", "search", or one of the baselines "greedy" and "degree".
        effort: Scales the work of the search.
        random_seed: Seeds the search and the draws.
        progress: Whether long work shows a bar.

    Returns:
        A `Plan` with the `repaired` speakers, the `scenario` after that, and the `saving`.

    >>> import epijax as ej
    >>> trio = ej.Scenario.from_edges(
    ...     [0, 1], [2, 2], people=3, seeds=[0], resistivity=0.5, groups={"doubted": [0]}
    ... )
    >>> mended = ej.choose_repairs(trio, 1, steps=4, price=60, effort=0.01)
    >>> mended.repaired, round(mended.saving)
    ([0], 10)
    """
    model = read_model(scenario, rule, robust, random_seed)
    scenario = model.scenario
    steps = check_steps(steps, 2)
    count = whole_number("count", count, 0)
    budget = 0 if target is None else None
    problem = Problem(
        scenario=scenario,
        steps=steps,
        goal=find_goal(scenario, objective, target),
        money=Money.for_planning(scenario, steps, budget=budget, price=price),
        lever="repairs",
    )
    if not problem.markable.any():
        raise InputError(
            "Everyone is believed as much as they are reliable, so there is nothing to repair. "
            "Give the scenario groups and a bias."
        )
    problem = replace(problem, marks=min(count, int(problem.markable.sum())))
    solver = Solver.checked(model, effort=effort, random_seed=random_seed, progress=progress)
    if problem.has_target:
        return _repairs_beside_payments(solver, problem, method)
    return _repairs_alone(solver, problem, method)


def _repairs_alone(solver: Solver, problem: Problem, method: str) -> Plan:
    """With the cost of the payments that would give each group as much."""
    repairing = solver.solve(problem, method)
    if not repairing.repaired:
        return replace(repairing, saving=0.0)
    if solver.model.is_robust or not solver.model.setup.takes_payments:
        return repairing
    goal = problem.goal
    as_much = goal._replace(
        aversion=math.inf,
        weights=goal.sizes / goal.sizes.sum(),
        target=np.array([*repairing.group_adoption.values(), repairing.adoption]),
    )
    unlimited = replace(problem.money, budget=math.inf)
    paying = _payments_alone(solver, replace(problem, goal=as_much, money=unlimited), method)
    return replace(repairing, saving=math.inf if paying is None else paying.spend)


def _repairs_beside_payments(solver: Solver, problem: Problem, method: str) -> Plan:
    """Each search also starts from the other's plan, so that chance does not pass for a saving."""
    solver.check_method(problem, method)
    first = _payments_alone(solver, problem, method)
    repairing = solver.solve(problem, method, None if first is None else first.policy)
    second = _payments_alone(solver, problem, method, repairing.policy)
    unrepaired = [paying for paying in (first, second) if paying is not None]
    if not unrepaired:
        return replace(repairing, saving=math.inf if repairing.repaired else 0.0)
    cheapest = min(unrepaired, key=lambda paying: paying.spend)
    if repairing.repaired and repairing.spend < cheapest.spend:
        return replace(repairing, saving=cheapest.spend - repairing.spend)
    return replace(cheapest, saving=0.0)


def _payments_alone(
    solver: Solver, problem: Problem, method: str, hint: Schedule | None = None
) -> Plan | None:
    """The plan for a problem's target without its repairs, or None if none is found."""
    try:
        return solver.solve(replace(problem, lever=None, marks=0), method, hint)
    except MissedTargetError:
        return None
