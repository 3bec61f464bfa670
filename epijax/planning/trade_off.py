"""What money buys, what fairness costs, and what is lost by overlooking the bias."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from epijax.base.checks import NON_NEGATIVE, check_steps, checked
from epijax.base.progress import progress_bar
from epijax.base.result import Result, Section
from epijax.errors import InputError
from epijax.model.policies import Schedule
from epijax.model.scenario import Scenario
from epijax.model.setup import make_setup
from epijax.planning.evaluation import Judge
from epijax.planning.goal import find_goal
from epijax.planning.problem import Choice, Problem, check_money
from epijax.planning.result import adoption_figures, shown
from epijax.planning.solving import PAYING_BASELINES, Solver
from epijax.planning.uncertainty import Robust, check_uncertainty, without_bias

Key = tuple[float, str]


@dataclass(frozen=True, eq=False, repr=False)
class TradeOff(Result):
    """The result of `trade_off`, on the exact model; if robust, as means over fresh draws.

    Attributes:
        table: A row per budget and objective: the plan's `spend`, `welfare`, `adoption`,
            `worst_adoption` and `adoption_gap`, and
            `on_front`: no other row is as good in spend, adoption and gap, and better in one;
            `price_of_fairness`: the part of the utilitarian plan's adoption that it gives up;
            `blind_welfare`: that of the plan made as if there were no bias;
            `blind_loss`: `welfare` less that.
        policies: Each row's payments, by (budget, objective).
    """

    table: pd.DataFrame
    policies: dict[Key, Schedule]

    cautions = ()

    def _sections(self) -> list[Section]:
        key = (
            "Blind loss: the welfare lost by planning as if there were no bias. Price of fairness: "
            "the part of the utilitarian adoption that is given up. On front: unbeaten in spend, "
            "adoption and gap together."
        )
        table = shown(self.table, "worst_adoption", "blind_welfare")
        return [Section("What each budget buys, on the exact model", table, [key])]


def trade_off(
    scenario: Scenario,
    budgets: Any,
    *,
    objectives: Sequence[str | float] = ("isoelastic", "maximin"),
    steps: int = 20,
    price: Any = 1.0,
    person_cap: Any = None,
    step_cap: Any = None,
    robust: Robust = False,
    effort: float = 0.25,
    random_seed: Any = 0,
    progress: bool = True,
) -> TradeOff:
    """Plan for each budget and objective, with the bias and as if there were none.

    "utilitarian" is always among the objectives. Each row takes the best of all the plans that its
    budget can pay for, so that a weak search does not pass for a price of fairness. A plain plan
    breaks under any error, the bias included; with `robust`, `blind_loss` is less of a knife edge.

    The other arguments are those of `plan`.

    Args:
        budgets: The amounts to plan for.
        objectives: One or several, each as for `plan`.

    >>> import epijax as ej
    >>> apart = ej.Scenario.from_edges(
    ...     [], [], people=4, seeds=[], resistivity=[0.3, 0.3, 0.3, 0.6], groups={"poor": [3]}
    ... )
    >>> found = ej.trade_off(apart, [1.0], objectives=["maximin"], steps=2, effort=0.01)
    >>> found.table[["objective", "adoption", "price_of_fairness"]].round(2)
         objective  adoption  price_of_fairness
    0  utilitarian      0.75               0.00
    1      maximin      0.50               0.33
    """
    make_setup(scenario)
    steps, amounts = check_steps(steps, 1), checked("budgets", budgets, NON_NEGATIVE)
    if amounts.ndim != 1 or amounts.size == 0:
        raise InputError(f"budgets has shape {amounts.shape}. Give a row of amounts.")
    listed = [objectives] if np.ndim(objectives) == 0 else objectives
    goals = {str(name): find_goal(scenario, name) for name in ("utilitarian", *listed)}
    money = check_money(
        scenario, steps, budget=0, price=price, person_cap=person_cap, step_cap=step_cap
    )
    problems = {
        (budget, name): Problem(scenario, steps, goal, money._replace(budget=budget))
        for budget in np.unique(amounts).tolist()
        for name, goal in goals.items()
    }
    unaware = {key: replace(one, scenario=scenario.fair()) for key, one in problems.items()}
    solver = Solver.checked(check_uncertainty(robust, scenario), effort, random_seed, False)
    drawn = solver.uncertainty
    sure = replace(solver, uncertainty=drawn and without_bias(drawn))
    with progress_bar(2 * len(problems), "plans", progress) as bar:
        blind = _best_of_all(sure, unaware, [], bar)
        aware = _best_of_all(solver, problems, list(blind.values()), bar)

    fresh, rows = Judge(next(iter(problems.values())), drawn, solver.generator), []
    for key, problem in problems.items():
        judge, rates = fresh.for_goal(problem.goal), fresh.rates(aware[key])
        rows.append(
            {
                "budget": key[0],
                "objective": key[1],
                "spend": float(aware[key].inputs.sum(axis=0) @ money.price),
                **adoption_figures(problem.goal, rates),
                "welfare": judge.value(rates),
                "blind_welfare": judge.value(fresh.rates(blind[key])),
            }
        )
    policies = {key: Schedule(choice.inputs) for key, choice in aware.items()}
    return TradeOff(_with_verdicts(pd.DataFrame(rows)), policies)


def _best_of_all(
    solver: Solver, problems: dict[Key, Problem], pool: list[Choice], bar: Any
) -> dict[Key, Choice]:
    for problem in problems.values():
        methods = solver.methods(problem)
        pool += [methods.choose(name) for name in (*solver.own_methods(problem), *PAYING_BASELINES)]
        bar.update()
    judge = Judge(next(iter(problems.values())), solver.uncertainty, solver.generator)
    tried = [(choice, judge.rates(choice)) for choice in pool]

    def best(problem: Problem) -> Choice:
        affordable = (pair for pair in tried if problem.money.allows(pair[0].inputs))
        return max(affordable, key=lambda pair: judge.for_goal(problem.goal).rank(*pair))[0]

    return {key: best(problem) for key, problem in problems.items()}


def _with_verdicts(table: pd.DataFrame) -> pd.DataFrame:
    costs = table[["spend", "adoption", "adoption_gap"]].to_numpy() * [1, -1, 1]
    costs = (costs / np.maximum(np.abs(costs).max(axis=0), 1e-300)).round(9)
    beats = (costs[:, None] <= costs).all(axis=2) & (costs[:, None] < costs).any(axis=2)
    most = table.groupby("budget")["adoption"].transform("first")
    return table.assign(
        blind_loss=table["welfare"] - table["blind_welfare"],
        price_of_fairness=(1 - table["adoption"] / most).fillna(0),
        on_front=~beats.any(axis=0),
    )
