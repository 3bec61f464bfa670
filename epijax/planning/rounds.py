"""The controller in the field: from what was seen and paid, the next round's payments."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd

from epijax.base.checks import check_steps, whole_number
from epijax.base.result import Result, Section
from epijax.base.text import figure, headcount
from epijax.engine.measure import mean_and_error
from epijax.errors import InputError, listing, warn
from epijax.model.laws import offset_law
from epijax.model.policies import PolicyView, paid_down
from epijax.model.rationing import rationed
from epijax.model.scenario import Scenario, names_of, occupied_groups
from epijax.model.setup import make_setup
from epijax.planning.mpc import MPC, held_out, settings_of, situation
from epijax.planning.records import Record, read_adoption, read_payments
from epijax.planning.replanning import Replanner

_MOST_PAYMENTS, _WORLDS = 8, 512
_UNHEARD_OF = 1e-6  # the chance of one person's history, below which it counts as impossible


@dataclass(frozen=True, eq=False, repr=False)
class Round(Result):
    """The result of `next_round`. Money is the user's.

    Attributes:
        table: A row per payment to make now: `person`, `step` and `amount`.
        step: The step of these payments.
        steps: The step at which the programme ends.
        spent: What was paid before this round.
        spend: This round's total.
        left: What is then left of the budget.
        outlook: A row per group, and one for everyone: the adoption `now`, the mean at the end
            under the present plan (`expected`, with its `standard_error`, and `low` and `high`
            around 90% of the draws), and that with no more payments (`unaided`). Planning again in
            later rounds tends to do better.
        cautions: What the model calls impossible, or had to be assumed.
    """

    table: pd.DataFrame
    step: int
    steps: int
    spent: float
    spend: float
    left: float
    outlook: pd.DataFrame
    cautions: tuple[str, ...]

    def _sections(self) -> list[Section]:
        notes = [f"{figure(self.spent)} was paid before, and {figure(self.left)} is then left."]
        if len(self.table) > _MOST_PAYMENTS:
            notes.append(f"The largest {_MOST_PAYMENTS} of {len(self.table):,} payments are shown.")
        if not self.spend and (self.outlook["expected"] > self.outlook["unaided"]).any():
            notes.append("Waiting is better for now: the plan pays in later rounds.")
        heading = f"Step {self.step}: pay {figure(self.spend)} to {headcount(len(self.table))}"
        key = "Low and high hold 90% of the draws. Unaided: with no more payments."
        return [
            Section(heading, self.table.nlargest(_MOST_PAYMENTS, "amount"), notes),
            Section(
                f"The outlook for step {self.steps}", self.outlook.round(4).reset_index(), [key]
            ),
        ]


def next_round(
    scenario: Scenario,
    policy: MPC,
    *,
    step: int,
    steps: int,
    observed: Any = None,
    paid: Any = None,
) -> Round:
    """The payments of one round, from who has adopted and what has been paid.

    A payment at step t shows in adoption at step t + 2. Adoption is taken as known up to `step`;
    or up to `step + 1` if someone adopted then, which is what `MPC` sees inside `simulate`.

    Args:
        scenario: The people as they were at step 0.
        policy: The `MPC`, whose budget is that of the whole programme.
        step: The step of the payments to make now, from 0.
        steps: The step at which the programme ends.
        observed: The adopters so far: a table or a file with the columns `person` and `step`, or a
            mapping from labels to steps. Seeds may be left out, and a blank step means not yet.
        paid: The earlier payments: a table or a file with `person`, `step` and `amount`, or a list
            of those, such as each earlier round's `table`.

    Returns:
        A `Round`, with the payments, the money left and the outlook.

    >>> import epijax as ej
    >>> chain = ej.Scenario.from_edges([0, 1], [1, 2], people=3, seeds=[], resistivity=0.5)
    >>> ej.next_round(chain, ej.MPC(51, price=100), step=0, steps=4).table.round()
      person  step  amount
    0      0     0    50.0
    """
    if not isinstance(policy, MPC):
        raise InputError(f"policy is a {type(policy).__name__}. Give an epijax.MPC.")
    policy.init(make_setup(scenario, policy).scenario)
    steps, step = check_steps(steps, 2), whole_number("step", step, 0)
    if step > steps - 2:
        raise InputError(
            f"step is {step}, but a payment takes 2 steps to show, and the programme ends at "
            f"{steps}. Give a step up to {steps - 2}, or more steps."
        )
    record, amounts = read_adoption(observed, scenario, step), read_payments(paid, scenario, step)
    seen, latest = situation(policy, scenario, steps), max(step, record.latest)
    price, low = np.broadcast_to(policy.price, scenario.people), seen.highest_lead
    cuts = np.pad(amounts.cumsum(axis=0), ((1, 0), (0, 0))) / np.asarray(seen.rate)[None]
    resistivity = np.asarray(paid_down(scenario.resistivity[None], -cuts))
    shares = [scenario.share(record.times <= at) for at in range(latest + 1)]
    for at in range(latest):
        low = held_out(low, policy.model, shares[at], resistivity[at], record.times <= at + 1)
    spend, adoption = amounts.sum(axis=0), 1.0 * (record.times <= latest)
    now = {
        "adoption": adoption,
        "resistivity": resistivity[step],
        "highest_lead": low,
        "paid": spend,
    }
    seen = jax.device_get(seen._replace(step=np.array(step), **now))
    planner = Replanner(seen, settings_of(policy), has_lag=latest == step)
    inputs = planner.decide(afresh=True)[0] / -np.asarray(scenario.responsiveness)
    state = step, adoption, resistivity[step], shares[-1], adoption, shares[-1], spend / price
    view = PolicyView._make([*state, steps, scenario])
    payments = np.asarray(rationed(policy, inputs, view), float) * price
    cautions = [*record.cautions, *_surprises(scenario, policy, record, shares, resistivity, low)]
    if paid is None and step > 0:
        cautions.append(
            "No earlier payments were given, so the whole budget counts as unspent. Give them as "
            "paid, even if the table is empty."
        )
    if spend.sum() > policy.budget * (1 + 1e-6):
        cautions.append("More than the budget has been paid. It is that of all rounds: raise it.")
    for caution in cautions:
        warn(caution)
    labels, payees = names_of(scenario), np.flatnonzero(payments > 0)
    people = pd.Series([labels[who] for who in payees.tolist()], dtype=object)
    return Round(
        table=pd.DataFrame({"person": people, "step": step, "amount": payments[payees]}),
        step=step,
        steps=steps,
        spent=float(spend.sum()),
        spend=float(payments.sum()),
        left=max(float(policy.budget - spend.sum() - payments.sum()), 0.0),
        outlook=_outlook(scenario, planner, adoption),
        cautions=tuple(cautions),
    )


def _outlook(scenario: Scenario, planner: Replanner, adoption: np.ndarray) -> pd.DataFrame:
    planned, unaided = planner.outlook(_WORLDS if scenario.people <= 2000 else _WORLDS // 4)
    mean, error = mean_and_error(planned.T)
    low, high = np.quantile(planned, [0.05, 0.95], axis=0)
    columns = {"now": planner.goal.rates(adoption), "expected": mean, "standard_error": error}
    columns |= {"low": low, "high": high, "unaided": unaided.mean(axis=0)}
    table = pd.DataFrame(columns, pd.Index([*occupied_groups(scenario), "everyone"], name="group"))
    return table if scenario.groups else table.tail(1)


def _surprises(
    scenario: Scenario, policy: MPC, record: Record, shares: list[Any], resistivity: Any, low: Any
) -> Iterator[str]:
    """The histories that the model gives next to no chance."""
    model, labels = policy.model, np.array(list(names_of(scenario)), object)
    law = offset_law(model.law, np.asarray(model.temperature), np.asarray(scenario.resistivity))
    early = np.zeros(scenario.people, bool)
    for at, share in enumerate(np.asarray(shares)[:-1] if record.has_times else ()):
        chance = np.where(share > 0, law.cdf(share - resistivity[at] - np.asarray(model.shift)), 0)
        chance = chance + (resistivity[at] <= 0) + np.asarray(model.chance_at(at))
        early |= (record.times == at + 1) & (chance < _UNHEARD_OF)
    if early.any():
        yield (
            f"The model calls it impossible that {listing(labels[early], 5)} adopted when they "
            "did. They count as adopters. Check the records, or give the model a spontaneous "
            "chance."
        )
    if (late := law.sf(np.asarray(low, float)) < _UNHEARD_OF).any():
        yield (
            f"The model calls it impossible that {listing(labels[late], 5)} held out so long. "
            "Whoever did so when paid in full gets no more. Check the records, and the price."
        )
