"""A plan as a CSV file, and the summaries of `epijax plan`."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from epijax.base.checks import POSITIVE, check_steps
from epijax.base.randomness import numpy_generator
from epijax.base.result import fields_of
from epijax.errors import InputError, suggest, warn
from epijax.io import output
from epijax.io.study import Study
from epijax.io.tables import Table, read_table
from epijax.model.scenario import Scenario, names_of
from epijax.model.setup import make_setup
from epijax.planning.compare import Comparison
from epijax.planning.goal import find_goal
from epijax.planning.offers import Offers
from epijax.planning.problem import Choice, Problem, check_money
from epijax.planning.records import (
    numbers_in,
    people_in,
    positions_by_text,
    refuse,
    whole_steps,
)
from epijax.planning.result import Plan, describe
from epijax.planning.rounds import Round
from epijax.planning.ties import Introductions
from epijax.planning.trade_off import TradeOff
from epijax.planning.uncertainty import Robust, check_uncertainty

FORMAT_VERSION = 1

_LEVERS: dict[str, Any] = {"seed": "seeds", "repair": "repairs"}
_KEYS: dict[type, str] = {
    Plan: "table steps seeds repaired spend adoption group_adoption welfare noisy_welfare method "
    "proven saving comparison under_error uncertainty",
    Offers: "amounts single adoption spend comparison uncertainty",
    TradeOff: "table",
    Introductions: "table mutual adoption group_adoption welfare gain comparison uncertainty",
    Round: "table step steps spent spend left outlook",
    Comparison: "table groups value_of_knowledge",
}


def summary_and_table(study: Study, options: dict[str, Any], found: Any) -> tuple[str, str]:
    """JSON with a result's figures and all that it takes to repeat it, and CSV of the decision."""
    summary: dict[str, Any] = {"format_version": FORMAT_VERSION} | fields_of(
        found, _KEYS[type(found)]
    )
    summary["options"] = options = dict(options)
    for holder, key in (summary, "uncertainty"), (options, "robust"):
        if drawn := holder.get(key):
            holder[key] = {"noise": drawn.noise, "factor": drawn.factor, "tail": drawn.tail}
            holder[key]["rule"] = drawn.rule and type(drawn.rule).__name__
            holder[key] |= {"over_draws": True} if drawn.refits else {}
    rows = output.with_index(found.table) if isinstance(found, Comparison) else found.to_pandas()
    if isinstance(found, Round):  # so that it is read back as a plan
        rows = rows.assign(format_version=FORMAT_VERSION)
    table = plan_csv(found) if isinstance(found, Plan) else output.as_csv(rows)
    return output.as_json(summary, study), table


def save_plan(plan: Plan, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write a plan as CSV, with a row per payment, seed and repair.

    The columns are `person`, `step`, `amount`, `price`, `action` and `format_version`.

    Args:
        plan: The result of a planner.
        path: The file to write.
    """
    if not isinstance(plan, Plan):
        raise InputError(
            f"plan is a {type(plan).__name__}. Give the plan first, and then the path."
        )
    output.save_file(Path(path), plan_csv(plan), overwrite)


def plan_csv(plan: Plan) -> str:
    """What `save_plan` writes."""
    positions_by_text(plan.scenario)
    price = dict(zip(names_of(plan.scenario), plan.price, strict=True))
    rows = [
        *((who, 0, 0.0, "seed") for who in plan.seeds),
        *((who, 0, 0.0, "repair") for who in plan.repaired),
        *((*payment, "pay") for payment in plan.table.itertuples(index=False)),
    ]
    records = [
        (str(who), step, amount, price[who], action, FORMAT_VERSION)
        for who, step, amount, action in rows
    ]
    columns = ["person", "step", "amount", "price", "action", "format_version"]
    return output.as_csv(pd.DataFrame(records, columns=columns))


def load_plan(
    path: str | os.PathLike[str],
    scenario: Scenario,
    *,
    steps: int,
    objective: str | float = "maximin",
    price: Any = None,
    robust: Robust = False,
    random_seed: Any = 0,
) -> Plan:
    """Read a plan, and run it on a scenario for `steps` steps.

    The file needs the columns `person`, `step` and `amount`, so it may also be your own. `price`
    applies only where it has no such column. The figures are computed anew, for `objective`, and
    under the uncertainty that `robust` gives.

    Args:
        path: The table, in any format that epijax reads.
    """
    make_setup(scenario)
    steps = check_steps(steps, 1)
    money = check_money(scenario, steps, budget=None, price=1.0 if price is None else price)
    table = read_table(Path(path), "Give the path of a saved plan.")
    if table.has("format_version"):
        versions = numbers_in(table, "format_version", POSITIVE)
        if (versions != FORMAT_VERSION).any():
            raise InputError(
                f"{path} has version {versions.max():g}, newer than epijax. Upgrade it."
            )
    people, when, amounts = (
        people_in(table, scenario),
        whole_steps(table, steps, "Correct it, or run more steps"),
        numbers_in(table, "amount"),
    )
    actions = _actions(table)
    for column, values in ("step", when), ("amount", amounts):
        refuse(table, (actions != "pay") & (values > 0), column, "is for a seed or repair. Give 0")
    repeats = pd.MultiIndex.from_arrays([people, when, actions]).duplicated()
    refuse(table, repeats, "person", "repeats an earlier row's person and step. Add them up")

    prices = np.array(money.price)
    if table.has("price"):
        prices[people] = given = numbers_in(table, "price", POSITIVE)
        refuse(table, prices[people] != given, "price", "differs from a later row. Give them one")
        if price is not None and (prices != money.price).any():
            warn(f"{path} has prices of its own, which hold in place of the one given.")
    inputs, marks, pays = (
        np.zeros((steps, len(prices))),
        np.zeros(len(prices), bool),
        actions == "pay",
    )
    inputs[when[pays], people[pays]] = amounts[pays] / prices[people[pays]]
    marks[people[~pays]] = True
    lever = _LEVERS[actions[~pays][0]] if marks.any() else None
    goal = find_goal(scenario, objective)
    problem = Problem(scenario, steps, goal, money._replace(price=prices), lever, marks.sum())
    nothing = {"none": Choice(0 * inputs, marks & False)}
    generator = numpy_generator(random_seed)
    return describe(
        problem,
        Choice(inputs, marks),
        "loaded",
        nothing,
        check_uncertainty(robust, scenario),
        generator,
    )


def _actions(table: Table) -> np.ndarray:
    if not table.has("action"):
        return np.full(len(table), "pay")
    actions, known = table.column("action", "a plan"), ["pay", *_LEVERS]
    for action in set(actions) - set(known):
        refuse(table, actions == action, "action", f"is unknown. {suggest(action, known)[:-1]}")
    mixed = (actions == "repair") & (actions == "seed").any()
    refuse(table, mixed, "action", "stands beside seeds. Keep seeds and repairs in separate plans")
    return actions
