"""The controller in the field: from what was seen and paid, the next round's payments."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from epijax.base.checks import check_steps, whole_number
from epijax.base.progress import progress_bar
from epijax.base.result import Result, Section
from epijax.base.text import figure, headcount
from epijax.engine.estimate import Estimate
from epijax.errors import InputError, listing, warn
from epijax.model.fitted import Fitted, least_resistivity
from epijax.model.laws import offset_law
from epijax.model.noise import FAR, Sampled
from epijax.model.policies import PolicyView, paid_down
from epijax.model.rationing import rationed
from epijax.model.scenario import Scenario, names_of, occupied_groups
from epijax.model.setup import make_setup
from epijax.planning import responses
from epijax.planning.belief import highest_lead_after
from epijax.planning.callback import with_rule_seed
from epijax.planning.mpc import MPC, first_situation, settings_of
from epijax.planning.records import Adopters, read_adoption, read_payments
from epijax.planning.replanning import Replanner

_MOST_PAYMENTS = 8  # that are printed
_OUTLOOK_DRAWS = 512
_MANY_PEOPLE = 2000  # above which the outlook takes a quarter of its draws
_UNHEARD_OF = 1e-6  # the chance of one person's history, below which it counts as impossible


@dataclass(frozen=True, eq=False, repr=False)
class Round(Result):
    """The result of `next_round`.

    Amounts of money are in the units of your budget and prices.

    Attributes:
        table: A row per payment to make now: `person`, `step` and `amount`.
        step: The step of these payments.
        steps: The step at which the programme ends.
        spent: What was paid before this round.
        spend: This round's total.
        left: What is then left of the budget.
        outlook: A row per group, and one for everyone. `now` is the adoption so far. `expected` is
            the mean adoption at the end under the present plan, with its `standard_error`, and 90%
            of the draws lie between `low` and `high`. `unaided` is the mean with no more payments.
            Planning again in later rounds tends to do better than `expected`.
        cautions: What the model calls impossible, or had to be assumed.
        by_response: Under a fit, the present plan's `gain` in welfare if people respond less, so
            that the money runs out sooner. Otherwise it is None.
    """

    table: pd.DataFrame
    step: int
    steps: int
    spent: float
    spend: float
    left: float
    outlook: pd.DataFrame
    cautions: tuple[str, ...]
    by_response: pd.DataFrame | None = None

    def _sections(self) -> list[Section]:
        notes = [f"{figure(self.spent)} was paid before, and {figure(self.left)} is then left."]
        if len(self.table) > _MOST_PAYMENTS:
            notes.append(f"The largest {_MOST_PAYMENTS} of {len(self.table):,} payments are shown.")
        if not self.spend and (self.outlook["expected"] > self.outlook["unaided"]).any():
            notes.append("Waiting is better for now: the plan pays in later rounds.")
        paid = f"{figure(self.spend)} to {headcount(len(self.table))}"
        heading = f"Step {self.step}: pay {paid if len(self.table) else 'nobody'}"
        key = "Low and high hold 90% of the draws. Unaided: with no more payments."
        return [
            Section(heading, self.table.nlargest(_MOST_PAYMENTS, "amount"), notes),
            Section(
                f"The outlook for step {self.steps}", self.outlook.round(4).reset_index(), [key]
            ),
            *responses.response_sections(self.by_response),
        ]


def next_round(
    scenario: Scenario | Fitted,
    policy: MPC,
    *,
    step: int,
    steps: int,
    observed: Any = None,
    paid: Any = None,
    progress: bool = True,
) -> Round:
    """The payments of one round, from who has adopted and what has been paid.

    A payment at step t shows in adoption at step t + 2. Adoption is taken as known up to `step`. If
    `observed` has an adoption at `step + 1`, it is taken as known up to then, which is what `MPC`
    sees inside `simulate`.

    Args:
        scenario: The people as they were at step 0, or a fit.
        policy: The `MPC`, whose budget is that of the whole programme. The payments and the outlook
            rest on the rule that it assumes, which by default is the fit's. Its `random_seed` seeds
            the search.
        step: The step of the payments to make now, from 0.
        steps: The step at which the programme ends.
        observed: The adopters so far: a table or a file with the columns `person` and `step`, or a
            mapping from labels to steps. Seeds may be left out, and a blank step means not yet. By
            default only the seeds have adopted.
        paid: The earlier payments, in money: a table or a file with `person`, `step` and `amount`,
            or a list of those, such as each earlier round's `table`. By default nothing was paid.
        progress: Whether to show a progress bar during long work.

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
    setup = make_setup(scenario, policy)
    scenario = setup.scenario
    policy.init(scenario)  # which refuses what does not suit these people
    rule = policy.assumed_rule(scenario)
    steps = check_steps(steps, 2)
    step = whole_number("step", step, 0)
    if step > steps - 2:
        raise InputError(
            f"step is {step}, but a payment takes 2 steps to show, and the programme ends at "
            f"{steps}. Give a step up to {steps - 2}, or more steps."
        )

    adopters = read_adoption(observed, scenario, step)
    amounts = read_payments(paid, scenario, step)
    history = _replayed(scenario, policy, adopters, amounts)
    planner = _replanner(scenario, policy, history, steps)
    with progress_bar(1, "searches", progress):
        cuts, _ = planner.decide(afresh=True)
    payments = _payments_for(cuts, scenario, policy, history, steps)
    spent = float(history.paid.sum())

    cautions = [*adopters.cautions, *_surprises(scenario, rule, adopters, history)]
    if paid is None and step > 0:
        cautions.append(
            "No earlier payments were given, so the whole budget counts as unspent. Give them as "
            "paid, even if the table is empty."
        )
    if spent > policy.budget * (1 + 1e-6):
        cautions.append("More than the budget has been paid. It is that of all rounds: raise it.")
    if not setup.is_threshold_model:
        cautions.append(
            "The payments and the outlook assume thresholds with noise on ties that stay, and "
            f"not {setup.name}. Use compare to judge the controller under that model."
        )
    for caution in cautions:
        warn(caution)

    is_in_doubt = responses.is_in_doubt(setup, planner.plan["cut"])
    labels = names_of(scenario)
    payees = np.flatnonzero(payments > 0)
    people = pd.Series([labels[person] for person in payees.tolist()], dtype=object)
    return Round(
        table=pd.DataFrame({"person": people, "step": step, "amount": payments[payees]}),
        step=step,
        steps=steps,
        spent=spent,
        spend=float(payments.sum()),
        left=max(float(policy.budget - spent - payments.sum()), 0.0),
        outlook=_outlook(scenario, planner, history.adoption),
        cautions=tuple(cautions),
        by_response=_by_response(planner) if is_in_doubt else None,
    )


class _History(NamedTuple):
    """The run so far, as the controller would have seen it. Arrays are (people,) unless noted."""

    step: int  # of the payments to make now
    seen_step: int  # up to which adoption is known: that step, or the next
    adoption: np.ndarray  # at the seen step
    shares: np.ndarray  # (seen_step + 1, people)
    resistivities: np.ndarray  # (step + 1, people)
    highest_lead: np.ndarray
    paid: np.ndarray  # in money


def _replayed(scenario: Scenario, policy: MPC, adopters: Adopters, amounts: np.ndarray) -> _History:
    """From the adopters, and the (step, people) money of the earlier rounds."""
    step = len(amounts)
    seen_step = max(step, adopters.latest)
    paid_before = np.pad(amounts.cumsum(axis=0), ((1, 0), (0, 0)))
    money_per_cut = np.asarray(policy.price / -scenario.responsiveness)
    cuts = paid_before / money_per_cut[None]
    rule = policy.assumed_rule(scenario)
    least = least_resistivity(scenario, rule)
    resistivities = np.asarray(paid_down(scenario.resistivity[None], -cuts, np.inf, least))
    seen_steps = range(seen_step + 1)
    shares = np.array([scenario.at_step(past).share(adopters.by(past)) for past in seen_steps])

    highest_lead = np.full(scenario.people, -FAR, shares.dtype)
    for past in range(seen_step):
        highest_lead = np.asarray(
            highest_lead_after(
                highest_lead,
                rule,
                share=shares[past],
                resistivity=resistivities[past],
                next_adoption=adopters.by(past + 1),
            )
        )
    return _History(
        step=step,
        seen_step=seen_step,
        adoption=adopters.by(seen_step).astype(float),
        shares=shares,
        resistivities=resistivities,
        highest_lead=highest_lead,
        paid=paid_before[-1],
    )


def _replanner(scenario: Scenario, policy: MPC, history: _History, steps: int) -> Replanner:
    situation = jax.device_get(
        first_situation(policy, scenario.at_step(history.seen_step), steps)
    )._replace(
        step=np.array(history.step),
        adoption=history.adoption,
        resistivity=history.resistivities[-1],
        highest_lead=history.highest_lead,
        paid=history.paid,
    )
    rule_seed = policy.assumed_rule(scenario).random_seed
    settings = with_rule_seed(settings_of(policy, scenario), rule_seed)
    return Replanner(situation, settings, has_lag=history.seen_step == history.step)


def _payments_for(
    cuts: np.ndarray, scenario: Scenario, policy: MPC, history: _History, steps: int
) -> np.ndarray:
    """(people,) the money for these cuts, rationed as it would be inside a run."""
    price = np.broadcast_to(policy.price, scenario.people)
    seen: dict[str, Any] = {
        "step": history.step,
        "adoption": history.adoption,
        "resistivity": history.resistivities[-1],
        "share": history.shares[-1],
        "next_adoption": history.adoption,
        "next_share": history.shares[-1],
    }
    view = PolicyView(**seen, spend=history.paid / price, steps=steps, scenario=scenario)
    inputs = rationed(policy, cuts / -scenario.responsiveness, view)
    return np.asarray(inputs, float) * price


def _outlook(scenario: Scenario, planner: Replanner, adoption: np.ndarray) -> pd.DataFrame:
    draws = _OUTLOOK_DRAWS if scenario.people <= _MANY_PEOPLE else _OUTLOOK_DRAWS // 4
    planned, unaided = planner.outlook(draws)
    expected = Estimate.of(planned.T)
    low, high = np.quantile(planned, [0.05, 0.95], axis=0)
    columns = {
        "now": planner.goal.rates(adoption),
        "expected": expected.mean,
        "standard_error": expected.standard_error,
        "low": low,
        "high": high,
        "unaided": unaided.mean(axis=0),
    }
    table = pd.DataFrame(columns, pd.Index([*occupied_groups(scenario), "everyone"], name="group"))
    return table if scenario.groups else table.tail(1)


def _by_response(planner: Replanner) -> pd.DataFrame:
    def gains_at(response: float) -> np.ndarray:
        planned, unaided = planner.outlook(_OUTLOOK_DRAWS // 4, response)
        return planner.goal.welfare(planned) - planner.goal.welfare(unaided)

    return responses.gain_table(gains_at, [one for one in responses.RESPONSES if one <= 1])


def _surprises(
    scenario: Scenario, rule: Sampled, adopters: Adopters, history: _History
) -> Iterator[str]:
    """Cautions about the people whose history the assumed rule gives next to no chance."""
    labels = np.array(list(names_of(scenario)), object)
    offsets = offset_law(rule.law, np.asarray(rule.temperature), np.asarray(scenario.resistivity))

    is_too_early = np.zeros(scenario.people, bool)
    for step in range(history.seen_step if adopters.has_steps else 0):
        share = history.shares[step]
        resistivity = history.resistivities[step]
        lead = share - resistivity - np.asarray(rule.shift)
        persuaded = np.where(share > 0, offsets.cdf(lead), 0)
        most_chance = persuaded + (resistivity <= 0) + np.asarray(rule.chance_at(step))
        is_too_early |= (adopters.steps == step + 1) & (most_chance < _UNHEARD_OF)
    if is_too_early.any():
        yield (
            f"The model calls it impossible that {listing(labels[is_too_early], 5)} adopted when "
            "they did. They count as adopters. Check the records, or give the model a spontaneous "
            "chance."
        )

    is_too_late = offsets.sf(history.highest_lead.astype(float)) < _UNHEARD_OF
    if is_too_late.any():
        yield (
            f"The model calls it impossible that {listing(labels[is_too_late], 5)} held out so "
            "long. Whoever did so when paid in full gets no more. Check the records, and the price."
        )
