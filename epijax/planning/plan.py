"""Whom to pay, whom to seed, and whom to have believed as they deserve."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from epijax.base.checks import check_steps, whole_number
from epijax.engine.draws import RandomSeed
from epijax.errors import InputError
from epijax.model.fitted import Fitted, steps_or_default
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
    steps: int | None = None,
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

    A payment lowers a person's resistivity for good. So with known thresholds, a plan picks a step
    t >= 1 for some people, and pays each (resistivity - share(t)) / -responsiveness by step t - 1.
    They then adopt at step t + 1. The plan also pays off a further 0.01% of their resistivity, so a
    budget or cap that exactly equals what they lack is not enough.

    The search is simulated annealing under the threshold model. Under any other model its plans are
    then improved by a local search, and the result has a caution that says so. Under `Hazard`, a
    plain budget is shared out by gradient ascent on that model itself.

    Args:
        scenario: The people, as a `Scenario`, or a fit from `calibrate`. With a fit, the plan is
            made for its rule, and allows for the uncertainty of its estimates.
        budget: The most money to spend. Money is input times `price`. Give either this or `target`.
        target: In place of a budget, the final adoption, from 0 to 1, that every group must reach.
            Or a mapping from some groups to their targets.
        objective: The welfare that a budget should raise, as a function of the groups' final
            adoption rates. "utilitarian" is overall adoption, and "maximin" is that of the group
            that adopts least. A number e > 0 is an aversion to inequality, which gives the
            isoelastic welfare (sum of size * rate^(1 - e) / sum of size)^(1 / (1 - e)).
            "isoelastic" stands for e = 1. Leave it out with a target.
        steps: The number of steps to run, after which adoption is counted. By default it is 20, or
            for a fit as many as its data cover.
        price: The money that one unit of input costs: one number, a (people,) array, or a mapping
            by label.
        person_cap: The most money that one person may get over all steps, given like `price`. By
            default there is no limit.
        step_cap: The most money that may be spent in one step: one number, or a (steps,) array. By
            default there is no limit.
        rule: The model from which every figure comes: any exact or random rule. By default it is
            the rule that the scenario or the fit remembers, or else `Exact()`. A plan for a random
            rule is always robust, and its figures are means over the rule's draws.
        robust: True or an `Uncertainty` plans for thresholds, and perhaps bias factors, that are
            drawn at random. With False, the plan pays just enough, and so breaks under a small
            error. To meet a robust target, the smallest margin of any group over its target must be
            at least 0 on average, over all draws or over the `tail` of the `Uncertainty`. Single
            draws can still fall short. A rule or a fit that is given here counts as `rule`.
        method: "auto" takes the best of its search and of the baselines "equal", "degree", "lqr"
            and "greedy". "search", "descent" or the name of a baseline runs that alone. "optimum"
            calls an integer solver, which suits the threshold model with about 30 people.
        effort: Multiplies the work of the search, and the integer solver's time limit of two
            minutes.
        random_seed: Seeds the search and the draws: an integer or a JAX key.
        progress: Whether to show a progress bar during long work.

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
    steps = check_steps(steps_or_default(steps, scenario), 1)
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
    steps: int | None = None,
    rule: Rule | Fitted | None = None,
    robust: Robust = False,
    method: str = "auto",
    effort: float = 1.0,
    random_seed: RandomSeed = 0,
    progress: bool = True,
) -> Plan:
    """The people to add to the seeds for the most welfare, without payments.

    Args:
        scenario: The people, as a `Scenario`, or a fit from `calibrate`.
        count: The number of seeds to add. With `communities` it is the number in each of them, or a
            mapping from some of them to their numbers.
        communities: A label for each person, such as their village: a mapping by person, or an
            array in node order. By default the seeds may be anywhere.
        objective: The welfare to raise. "maximin" is the final adoption of the group that adopts
            least, and "utilitarian" is that of all people. "isoelastic" or a number lies between
            the two, as `plan` explains.
        steps: The number of steps to run, after which adoption is counted. By default it is 20, or
            for a fit as many as its data cover.
        rule: The exact or random rule under which the choice is judged, as for `plan`. By default
            it is the rule that the scenario or the fit remembers, or else `Exact()`.
        robust: True or an `Uncertainty` makes the choice for thresholds, and perhaps bias factors,
            that are drawn at random. False takes those of an exact rule as known.
        method: "auto" takes the best of its search and of the baselines "greedy" and "degree".
            "search" or the name of a baseline runs that alone.
        effort: Multiplies the work of the search. More takes longer, and may find a better choice.
        random_seed: Seeds the search and the draws: an integer or a JAX key.
        progress: Whether to show a progress bar during long work.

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
    steps = check_steps(steps_or_default(steps, scenario), 1)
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
    steps: int | None = None,
    price: Any = 1.0,
    rule: Rule | Fitted | None = None,
    robust: Robust = False,
    method: str = "auto",
    effort: float = 1.0,
    random_seed: RandomSeed = 0,
    progress: bool = True,
) -> Plan:
    """The speakers whose credibility is most worth repairing, and what that saves.

    A repaired speaker is believed as much as they are reliable, despite the bias.

    Without a target, the repairs alone raise the welfare. `saving` is then what it would cost to
    give each group as much adoption by payments alone. With a target, repairs and payments meet it
    together, and `saving` is how much less is spent than without the repairs. A robust choice has a
    `saving` only with a target.

    Args:
        scenario: The people, as a `Scenario`, or a fit from `calibrate`.
        count: The most speakers to repair. A repair that adds nothing is left out.
        target: The final adoption, from 0 to 1, that every group must reach, or a mapping from some
            groups to their targets. By default there is none, and nobody is paid.
        objective: The welfare to raise if there is no target. "maximin" is the final adoption of
            the group that adopts least, and "utilitarian" is that of all people. "isoelastic" or a
            number lies between the two, as `plan` explains.
        steps: The number of steps to run, after which adoption is counted. By default it is 20, or
            for a fit as many as its data cover.
        price: The money that one unit of input costs: one number, a (people,) array, or a mapping
            by label.
        rule: The exact or random rule under which the choice is judged, as for `plan`. By default
            it is the rule that the scenario or the fit remembers, or else `Exact()`.
        robust: True or an `Uncertainty` makes the choice for thresholds, and perhaps bias factors,
            that are drawn at random. False takes those of an exact rule as known.
        method: "auto" takes the best of its search and of the baselines "greedy" and "degree".
            "search" or the name of a baseline runs that alone.
        effort: Multiplies the work of the search. More takes longer, and may find a better choice.
        random_seed: Seeds the search and the draws: an integer or a JAX key.
        progress: Whether to show a progress bar during long work.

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
    steps = check_steps(steps_or_default(steps, scenario), 2)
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
