"""What money buys, what fairness costs, and what is lost by overlooking the bias."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from epijax.base.checks import NON_NEGATIVE, check_steps, checked
from epijax.base.progress import progress_bar
from epijax.base.result import Result, Section
from epijax.engine.draws import RandomSeed
from epijax.errors import InputError
from epijax.model.fitted import Fitted, steps_or_default
from epijax.model.money import Money
from epijax.model.policies import Schedule
from epijax.model.rules import Rule
from epijax.model.scenario import Scenario
from epijax.planning.choices import Choice
from epijax.planning.evaluation import Judge
from epijax.planning.figures import adoption_figures
from epijax.planning.goal import find_goal
from epijax.planning.models import EXACT_MODEL, read_model
from epijax.planning.problem import Problem
from epijax.planning.result import approximate_caution, shown
from epijax.planning.solving import PAYING_BASELINES, Solver
from epijax.planning.uncertainty import Robust

Key = tuple[float, str]  # a budget and an objective


@dataclass(frozen=True, eq=False, repr=False)
class TradeOff(Result):
    """The result of `trade_off`. If it is robust, its figures are means over fresh draws.

    Attributes:
        table: A row per budget and objective, with the plan's `spend`, `welfare`, `adoption`,
            `worst_adoption` and `adoption_gap`. `on_front` says that no other row is as good in
            spend, adoption and gap, and better in one of them. `price_of_fairness` is the part of
            the utilitarian plan's adoption that this plan gives up. `blind_welfare` is the welfare
            of the plan made as if there were no bias, and `blind_loss` is `welfare` less that.
        policies: Each row's payments, by (budget, objective).
        model_name: The name of the model from which every figure comes, as the printed result gives
            it.
        cautions: There is one if part of the search ran under the threshold model, in place of the
            model that was given.
    """

    table: pd.DataFrame
    policies: dict[Key, Schedule]
    model_name: str = EXACT_MODEL
    cautions: tuple[str, ...] = ()

    def _sections(self) -> list[Section]:
        key = (
            "Blind loss: the welfare lost by planning as if there were no bias. Price of fairness: "
            "the part of the utilitarian adoption that is given up. On front: unbeaten in spend, "
            "adoption and gap together."
        )
        table = shown(self.table, "worst_adoption", "blind_welfare")
        return [Section(f"What each budget buys, on {self.model_name}", table, [key])]


def trade_off(
    scenario: Scenario | Fitted,
    budgets: ArrayLike,
    *,
    objectives: Sequence[str | float] = ("isoelastic", "maximin"),
    steps: int | None = None,
    price: Any = 1.0,
    person_cap: Any = None,
    step_cap: Any = None,
    rule: Rule | Fitted | None = None,
    robust: Robust = False,
    effort: float = 0.25,
    random_seed: RandomSeed = 0,
    progress: bool = True,
) -> TradeOff:
    """Plan for each budget and objective, with the bias and as if there were none.

    Each row takes the best of all the plans that its budget can pay for, so that a weak search is
    not mistaken for a price of fairness. A plan that is not robust breaks under any error,
    including an error about the bias. With `robust`, `blind_loss` depends less on such near misses.

    Args:
        scenario: The people, as a `Scenario`, or a fit from `calibrate`.
        budgets: A list of the amounts of money to plan for.
        objectives: One or several kinds of welfare, each given like the `objective` of `plan`.
            "utilitarian" is always added.
        steps: The number of steps to run, after which adoption is counted. By default it is 20, or
            for a fit as many as its data cover.
        price: The money that one unit of input costs: one number, a (people,) array, or a mapping
            by label.
        person_cap: The most money that one person may get over all steps, given like `price`. By
            default there is no limit.
        step_cap: The most money that may be spent in one step: one number, or a (steps,) array. By
            default there is no limit.
        rule: The exact or random rule under which the plans are judged, as for `plan`. By default
            it is the rule that the scenario or the fit remembers, or else `Exact()`.
        robust: True or an `Uncertainty` plans for thresholds, and perhaps bias factors, that are
            drawn at random. False takes those of an exact rule as known.
        effort: Multiplies the work of each search. The default is a quarter of that of `plan`.
        random_seed: Seeds the searches and the draws: an integer or a JAX key.
        progress: Whether to show a progress bar during long work.

    Returns:
        The `TradeOff`, with a row and a policy for each budget and objective.

    >>> import epijax as ej
    >>> apart = ej.Scenario.from_edges(
    ...     [], [], people=4, seeds=[], resistivity=[0.3, 0.3, 0.3, 0.6], groups={"poor": [3]}
    ... )
    >>> fronts = ej.trade_off(apart, [1.0], objectives=["maximin"], steps=2, effort=0.01)
    >>> fronts.table[["objective", "adoption", "price_of_fairness"]].round(2)
         objective  adoption  price_of_fairness
    0  utilitarian      0.75               0.00
    1      maximin      0.50               0.33
    """
    model = read_model(scenario, rule, robust, random_seed)
    scenario = model.scenario
    steps = check_steps(steps_or_default(steps, scenario), 1)
    amounts = checked("budgets", budgets, NON_NEGATIVE)
    if amounts.ndim != 1 or amounts.size == 0:
        raise InputError(f"budgets has shape {amounts.shape}. Give a row of amounts.")
    listed = [objectives] if np.ndim(objectives) == 0 else objectives
    goals = {str(name): find_goal(scenario, name) for name in ("utilitarian", *listed)}
    money = Money.for_planning(
        scenario, steps, budget=0, price=price, person_cap=person_cap, step_cap=step_cap
    )
    problems = {
        (budget, name): Problem(
            scenario=scenario, steps=steps, goal=goal, money=replace(money, budget=budget)
        )
        for budget in np.unique(amounts).tolist()
        for name, goal in goals.items()
    }
    solver = Solver.checked(model, effort=effort, random_seed=random_seed, progress=False)
    blind_solver = replace(solver, model=model.without_bias())
    blind_problems = {
        key: replace(problem, scenario=blind_solver.model.scenario)
        for key, problem in problems.items()
    }
    with progress_bar(2 * len(problems), "plans", progress) as bar:
        blind = _best_of_all(blind_solver, blind_problems, [], bar.update)
        aware = _best_of_all(solver, problems, list(blind.values()), bar.update)

    fresh_judge = Judge(next(iter(problems.values())), model)
    rows = []
    for (budget, name), problem in problems.items():
        judge = fresh_judge.for_goal(problem.goal)
        choice = aware[budget, name]
        rows.append(
            {
                "budget": budget,
                "objective": name,
                "spend": float(choice.inputs.sum(axis=0) @ money.price),
                **adoption_figures(problem.goal, judge.rates(choice)),
                "welfare": judge.value(judge.rates(choice)),
                "blind_welfare": judge.value(judge.rates(blind[budget, name])),
            }
        )
    return TradeOff(
        table=_with_verdicts(pd.DataFrame(rows)),
        policies={key: Schedule(choice.inputs) for key, choice in aware.items()},
        model_name=model.name,
        cautions=() if model.setup.is_threshold_model else (approximate_caution(model.name),),
    )


def _best_of_all(
    solver: Solver,
    problems: Mapping[Key, Problem],
    other_choices: Sequence[Choice],
    advance: Callable[[], object],
) -> dict[Key, Choice]:
    """For each problem, the best choice that it can afford among those made for any."""
    judge = Judge(next(iter(problems.values())), solver.model)
    pool = [judge.without_late_payments(choice) for choice in other_choices]
    for problem in problems.values():
        methods = solver.methods(problem)
        pool += [methods.choose(name) for name in (*solver.searches(problem), *PAYING_BASELINES)]
        advance()

    def best_for(problem: Problem) -> Choice:
        affordable = [choice for choice in pool if problem.money.allows(choice.inputs)]
        return max(affordable, key=judge.for_goal(problem.goal).rank)

    return {key: best_for(problem) for key, problem in problems.items()}


def _with_verdicts(table: pd.DataFrame) -> pd.DataFrame:
    """Add the columns that compare rows."""
    losses = np.c_[table["spend"], -table["adoption"], table["adoption_gap"]]
    scales = np.maximum(np.abs(losses).max(axis=0), np.finfo(float).tiny)
    losses = (losses / scales).round(9)  # so that rounding beats nothing
    is_no_worse = (losses[:, None] <= losses).all(axis=2)
    is_ever_better = (losses[:, None] < losses).any(axis=2)
    utilitarian_adoption = table.groupby("budget")["adoption"].transform("first")
    return table.assign(
        blind_loss=table["welfare"] - table["blind_welfare"],
        price_of_fairness=(1 - table["adoption"] / utilitarian_adoption).fillna(0),
        on_front=~(is_no_worse & is_ever_better).any(axis=0),
    )
