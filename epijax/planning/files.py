"""A plan as a CSV file."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from epijax.base.checks import POSITIVE, check_steps
from epijax.engine.draws import RandomSeed
from epijax.errors import InputError, suggest, warn
from epijax.io import output
from epijax.io.tables import Table, read_table
from epijax.model.fitted import Fitted
from epijax.model.money import Money
from epijax.model.rules import Rule
from epijax.model.scenario import Scenario, names_of
from epijax.planning.choices import Choice
from epijax.planning.figures import describe
from epijax.planning.goal import find_goal
from epijax.planning.models import read_model
from epijax.planning.problem import Lever, Problem
from epijax.planning.records import (
    numbers_in,
    people_in,
    positions_by_text,
    refuse,
    whole_steps,
)
from epijax.planning.result import Plan
from epijax.planning.uncertainty import Robust

FORMAT_VERSION = 1

_COLUMNS = ["person", "step", "amount", "price", "action", "format_version"]
_PAY = "pay"
_LEVERS: dict[str, Lever] = {"seed": "seeds", "repair": "repairs"}  # by their action


def save_plan(plan: Plan, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write a plan as CSV, with a row per payment, seed and repair.

    The columns are `person`, `step`, `amount`, `price`, `action` and `format_version`.

    Args:
        plan: A `Plan`, such as the result of `plan`, `choose_seeds` or `choose_repairs`.
        path: The file to write.
        overwrite: Whether to replace a file that exists.
    """
    if not isinstance(plan, Plan):
        raise InputError(
            f"plan is a {type(plan).__name__}. Give the plan first, and then the path."
        )
    output.save_files({Path(path): plan_csv(plan)}, overwrite)


def plan_csv(plan: Plan) -> str:
    """What `save_plan` writes."""
    positions_by_text(plan.scenario)  # which refuses labels that would read alike
    prices = dict(zip(names_of(plan.scenario), plan.price, strict=True))
    decisions = [
        *((person, 0, 0.0, "seed") for person in plan.seeds),
        *((person, 0, 0.0, "repair") for person in plan.repaired),
        *((*payment, _PAY) for payment in plan.table.itertuples(index=False)),
    ]
    rows = [
        (str(person), step, amount, prices[person], action, FORMAT_VERSION)
        for person, step, amount, action in decisions
    ]
    return output.as_csv(pd.DataFrame(rows, columns=_COLUMNS))


def load_plan(
    path: str | os.PathLike[str],
    scenario: Scenario | Fitted,
    *,
    steps: int,
    objective: str | float = "maximin",
    price: Any = None,
    rule: Rule | Fitted | None = None,
    robust: Robust = False,
    random_seed: RandomSeed = 0,
) -> Plan:
    """Read a plan, and compute its figures anew for a scenario.

    Args:
        path: The table, in any format that epijax reads. It needs only the columns `person`, `step`
            and `amount`, so it may also be your own.
        scenario: The people, as a `Scenario`, or a fit from `calibrate`.
        steps: The number of steps to run. Adoption is counted after the last one.
        objective: The welfare to report. "maximin" is the final adoption of the group that adopts
            least, and "utilitarian" is that of all people. "isoelastic" or a number lies between
            the two, as `plan` explains.
        price: The money that one unit of input costs: one number, a (people,) array, or a mapping
            by label. A column `price` in the table comes first. By default it is 1.
        rule: The exact or random rule under which the plan is judged, as for `plan`. By default it
            is the rule that the scenario or the fit remembers, or else `Exact()`.
        robust: An `Uncertainty`, from which thresholds and bias factors are drawn for the figures
            under noise. By default it is `Uncertainty()`.
        random_seed: Seeds the draws: an integer or a JAX key.

    Returns:
        The `Plan`, whose `comparison` sets it beside doing nothing.
    """
    model = read_model(scenario, rule, robust, random_seed)
    scenario = model.scenario
    steps = check_steps(steps, 1)
    money = Money.for_planning(scenario, steps, budget=None, price=1.0 if price is None else price)
    table = read_table(Path(path), "Give the path of a saved plan.")
    _check_version(table, path)
    people = people_in(table, scenario)
    paid_at = whole_steps(table, steps, "Correct it, or run more steps")
    amounts = numbers_in(table, "amount")
    actions = _actions(table)
    pays = actions == _PAY
    for column, values in ("step", paid_at), ("amount", amounts):
        refuse(table, ~pays & (values > 0), column, "is for a seed or repair. Give 0")
    repeats = pd.MultiIndex.from_arrays([people, paid_at, actions]).duplicated()
    refuse(table, repeats, "person", "repeats an earlier row's person and step. Add them up")

    prices = _prices(table, people, money.price)
    if price is not None and (prices != money.price).any():
        warn(f"{path} has prices of its own, which hold in place of the one given.")
    inputs = np.zeros((steps, scenario.people))
    inputs[paid_at[pays], people[pays]] = amounts[pays] / prices[people[pays]]
    marks = np.zeros(scenario.people, bool)
    marks[people[~pays]] = True
    problem = Problem(
        scenario=scenario,
        steps=steps,
        goal=find_goal(scenario, objective),
        money=replace(money, price=prices),
        lever=_LEVERS[actions[~pays][0]] if marks.any() else None,
        marks=int(marks.sum()),
    )
    if inputs.any():
        model.setup.check_payments_act("plan with payments")
    rivals = {"none": Choice.paying(np.zeros_like(inputs))}
    return describe(problem, model, Choice(inputs=inputs, marks=marks), "loaded", rivals)


def _check_version(table: Table, path: str | os.PathLike[str]) -> None:
    if not table.has("format_version"):
        return
    versions = numbers_in(table, "format_version", POSITIVE)
    if (versions != FORMAT_VERSION).any():
        raise InputError(f"{path} has version {versions.max():g}, newer than epijax. Upgrade it.")


def _prices(table: Table, people: np.ndarray, defaults: np.ndarray) -> np.ndarray:
    """(people,) the table's price for each person in it, and else their default."""
    prices = np.array(defaults)
    if table.has("price"):
        listed = numbers_in(table, "price", POSITIVE)
        prices[people] = listed
        refuse(table, prices[people] != listed, "price", "differs from a later row. Give them one")
    return prices


def _actions(table: Table) -> np.ndarray:
    if not table.has("action"):
        return np.full(len(table), _PAY)
    actions = table.column("action", "a plan")
    known = [_PAY, *_LEVERS]
    for action in set(actions) - set(known):
        refuse(table, actions == action, "action", f"is unknown. {suggest(action, known)[:-1]}")
    mixed = (actions == "repair") & (actions == "seed").any()
    refuse(table, mixed, "action", "stands beside seeds. Keep seeds and repairs in separate plans")
    return actions
