"""A plan with its figures, and the words that the planners' results share."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from epijax.base.result import Result, Section
from epijax.base.text import figure, headcount
from epijax.errors import listing
from epijax.io.output import with_index
from epijax.model.policies import Schedule
from epijax.model.scenario import Scenario
from epijax.planning.models import EXACT_MODEL
from epijax.planning.responses import response_sections
from epijax.planning.uncertainty import Uncertainty

LEAD = "Lead: how far the first row is ahead under noise, with its paired standard error."
_MOST_PAYMENTS = 8  # that the text shows
_MONEY_COLUMNS = ("budget", "spend", "deadweight")


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Result):
    """The result of `plan`, `choose_seeds`, `choose_repairs` or `load_plan`.

    Amounts of money are in the units of your budget and prices. Under a random rule, the figures
    that are said to be for the thresholds as given are means over its draws, and `spend` is all
    that is offered.

    Attributes:
        table: A row per payment: `person`, `step` and `amount`.
        policy: Those payments as a `Schedule`, to give to `simulate` with `scenario` and `steps`.
        scenario: The people, after any seeding or repair.
        steps: The number of steps that the plan was made for.
        seeds: The labels of the people who were chosen as seeds.
        repaired: The labels of the speakers who were chosen for repair.
        spend: What is paid with the thresholds as given. It is at most the total of `table`.
        adoption: The final rate of adoption among all people.
        group_adoption: The final rate of each group, by name.
        welfare: The objective's value. For a target, it is the lowest adoption among the groups
            that have one.
        noisy_welfare: The mean welfare over fresh draws of `uncertainty`, or over the worst `tail`
            of them.
        method: The method that found the plan.
        proven: Whether the integer solver proved that no plan has more welfare, or meets the target
            for less.
        saving: For `choose_repairs`, how much more the same adoption costs without the repairs. It
            is infinite if no payments alone were found that reach it.
        comparison: A row for this plan and for each baseline. All columns but `noisy_welfare` are
            for the thresholds as given. `lead` is this plan's `noisy_welfare` less the row's, and
            `lead_error` is its paired standard error.
        under_error: This plan on fresh draws at several scales of threshold noise: the mean
            `welfare` with its standard error, that of the `worst_tenth`, and mean adoption.
        uncertainty: The `Uncertainty` that a robust plan was made for, or else the default one.
        price: (people,) the money per unit of input.
        model_name: The name of the model from which every figure comes, as the printed result gives
            it.
        approximate: Whether part of the search ran under the threshold model, in place of the model
            that was given.
        by_response: For a fit that leaves the response to payments in doubt, the plan's mean `gain`
            in welfare over no payments, with its standard error. It has rows for people who respond
            a quarter, half, once and twice as strongly as assumed. Otherwise it is None.
    """

    table: pd.DataFrame
    policy: Schedule
    scenario: Scenario
    steps: int
    seeds: list[Hashable]
    repaired: list[Hashable]
    spend: float
    adoption: float
    group_adoption: dict[str, float]
    welfare: float
    noisy_welfare: float
    method: str
    proven: bool
    saving: float | None
    comparison: pd.DataFrame
    under_error: pd.DataFrame
    uncertainty: Uncertainty
    price: np.ndarray
    model_name: str = EXACT_MODEL
    approximate: bool = False
    by_response: pd.DataFrame | None = None

    @property
    def cautions(self) -> tuple[str, ...]:
        """For a plain plan that noise undoes, a missed target, and an approximate search."""
        cautions = []
        has_robust_search = "plain" in self.comparison.index
        if not has_robust_search and self._is_fragile():
            cautions.append(
                "FRAGILE: under the largest noise, over half of this plan's gain is lost. Unless "
                "the thresholds are known, make a robust plan."
            )
        misses_target = not self.comparison.loc["plan"].get("meets_target", True)
        if not has_robust_search and misses_target:
            cautions.append("The target is NOT MET by this baseline. Leave out the method.")
        if self.approximate:
            cautions.append(approximate_caution(self.model_name))
        return tuple(cautions)

    def _is_fragile(self) -> bool:
        nothing = self.comparison.loc["none"]
        gain = self.welfare - nothing["welfare"]
        noisy_gain = self.under_error["welfare"].iloc[-1] - nothing["noisy_welfare"]
        return self.uncertainty.rule is None and gain > 0 and noisy_gain < gain / 2

    def _sections(self) -> list[Section]:
        proof = ", proven optimal" if self.proven else ""
        heading = f"{self._headline()} ({self.method}{proof})"
        largest = self.table.sort_values("amount", ascending=False)[:_MOST_PAYMENTS]
        basis = "Thresholds as given, but for noisy welfare"
        if self.uncertainty.rule is not None:
            basis = "Means under the rule. Noisy welfare"
        key = f"{basis}: {in_words(self.uncertainty)}. {LEAD}"
        sections = [
            Section(heading, largest, self._notes()),
            Section("Beside the baselines", shown(self.comparison, "worst_adoption"), [key]),
        ]
        sections += response_sections(self.by_response)
        if self.varies_noise:
            sections.append(Section("If the thresholds are off", shown(self.under_error)))
        return sections

    def _headline(self) -> str:
        actions = [f"seed {headcount(len(self.seeds))}"] if self.seeds else []
        if self.repaired:
            actions.append(f"repair the credibility of {headcount(len(self.repaired))}")
        if len(self.table):
            paid = headcount(self.table["person"].nunique())
            actions.append(f"spend {figure(self.spend)} on {paid}")
        return (", and ".join(actions) or "pay nobody").capitalize()

    @property
    def varies_noise(self) -> bool:
        """Whether the model has a threshold noise, of which `under_error` tries several scales."""
        return bool(self.under_error.index.notna().any())

    def _notes(self) -> list[str]:
        notes = []
        if len(self.table) > _MOST_PAYMENTS:
            notes.append(f"The largest {_MOST_PAYMENTS} of {len(self.table):,} payments are shown.")
        if self.seeds:
            notes.append(f"Seed {listing(self.seeds)}.")
        if self.repaired:
            notes.append(f"Repair the credibility of {listing(self.repaired)}.")
        if self.saving is not None:
            notes.append(self._saving_in_words(self.saving))
        basis = basis_in_words(self.model_name, self.uncertainty)
        rates = rates_in_words(self.adoption, self.group_adoption)
        notes.append(f"Adoption after {self.steps} steps, {basis}: {rates}.")
        return notes

    def _saving_in_words(self, saving: float) -> str:
        if not self.repaired:
            return "No repair was found that helps."
        if math.isinf(saving):
            return "Without the repairs, no payments were found that reach this adoption."
        return f"Without the repairs, this adoption costs {figure(saving)} more."


def approximate_caution(model_name: str) -> str:
    """For a search that began under the threshold model, in place of the user's."""
    return (
        f"APPROXIMATE: every figure is that of {model_name}, but the search was partly under the "
        "threshold model, so a better choice may exist. Raise the effort to search further."
    )


def basis_in_words(model_name: str, uncertainty: Uncertainty) -> str:
    """Where a figure comes from that is not said to be noisy."""
    return f"on {model_name}" if uncertainty.rule is None else "as a mean under the rule"


def rates_in_words(adoption: float, group_adoption: dict[str, float]) -> str:
    """The overall rate, and in brackets that of each group."""
    groups = ", ".join(f"{name} {rate:.1%}" for name, rate in group_adoption.items())
    return f"{adoption:.1%} ({groups})"


def in_words(uncertainty: Uncertainty) -> str:
    """What a noisy figure is a mean of."""
    part = "mean" if uncertainty.tail == 1 else f"mean of the worst {uncertainty.tail:.0%}"
    if uncertainty.refits is not None:
        drawn = "of the fitted model and of its parameters"
    elif uncertainty.rule is not None:
        drawn = "of the rule"
    else:
        drawn = f"with threshold noise {uncertainty.noise:.3g}"
    if uncertainty.factor is not None:
        low, high = uncertainty.factor
        drawn += f" and bias factors from {low:g} to {high:g}"
    return f"the {part} over fresh draws {drawn}"


def shown(table: pd.DataFrame, *hidden: str) -> pd.DataFrame:
    """A table without the `hidden` columns, and with rates to four decimals."""
    rates = [name for name in table if name not in _MONEY_COLUMNS]
    return with_index(table.round(dict.fromkeys(rates, 4)).drop(columns=list(hidden)))
