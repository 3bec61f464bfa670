"""The result of `compare`, and how it is made from each policy's runs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from epijax.base.result import Result, Section
from epijax.engine.estimate import Estimate
from epijax.model.money import Money
from epijax.planning.goal import Goal
from epijax.planning.responses import response_sections

NONE = "none"
KNOWING = "perfect knowledge"
_ROUNDING = 1e-5  # the part by which a limit may be passed
_EVERYONE = -1  # the last row of a `Goal`


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """The result of `compare`. Figures are means over draws that all policies share.

    Amounts of money are in the units of your budget and prices. Under an exact rule there is one
    run, and every error is 0.

    Attributes:
        table: A row per policy: `welfare`; its `gain` over no policy and how far it is `behind` the
            best, each with a paired standard error; `adoption`, `spend`, and the `spend_gap`
            between the groups' spend per head. The row "perfect knowledge" is a plan made for each
            draw's true thresholds, which no agency could follow. It does not foresee who adopts
            unprompted.
        groups: A row per policy and group: `adoption`, its `gain`, `waiting`, `spend`, and
            `spend_each`, the spend per member who is not a seed. Each has a standard error.
        runs: Each policy's welfare in each draw, for any other paired difference.
        value_of_knowledge: What perfect knowledge adds to the welfare of the best policy that kept
            the limits and added no seeds or repairs. It comes from a search, and so is a lower
            bound. That search needs a budget, and the threshold model under `Sampled`. Otherwise
            this is NaN, and the table has no such row.
        cautions: They name each policy that broke a limit or gave no number, and whatever else
            makes the comparison uneven.
        by_response: Under a fit, a row per policy and `response`: the `gain` from the payments that
            it made in each draw, if people respond so many times as strongly. Otherwise None.
    """

    table: pd.DataFrame
    groups: pd.DataFrame
    runs: pd.DataFrame
    value_of_knowledge: float
    cautions: tuple[str, ...]
    by_response: pd.DataFrame | None = None

    def _sections(self) -> list[Section]:
        notes = [
            "Gain: over no policy. Behind: the best policy. Errors are paired standard errors."
        ]
        if self.value_of_knowledge >= 0:
            notes.append(
                f"Knowing every threshold would add at least {self.value_of_knowledge:.3g}, up to "
                "sampling error."
            )
        groups = self.groups[[name for name in self.groups if not name.endswith("_error")]]
        basis = "one exact run" if len(self.runs) == 1 else f"{len(self.runs):,} common draws"
        return [
            Section(f"Policies on {basis}", self.table.round(4).reset_index(), notes),
            Section("By group", groups.round(4).reset_index()),
            *response_sections(self.by_response),
        ]


class PolicyRuns(NamedTuple):
    """What is kept of one policy's runs."""

    adoption: np.ndarray  # (people, draws) at the end
    inputs: np.ndarray  # (steps, people, draws); one step for all, unless a limit is per step
    waiting: np.ndarray  # (groups, draws)
    seeds: np.ndarray  # (people,)


class _Spending(NamedTuple):
    """One policy's money."""

    payments: np.ndarray  # (steps, people, draws)
    totals: np.ndarray  # (groups + 1, draws) of each group, and of everyone
    per_head: np.ndarray  # (steps, groups, draws) so far, per member who is no seed; NaN if none
    gaps: np.ndarray  # (steps, draws) between the highest and the lowest of those

    @classmethod
    def of(cls, runs: PolicyRuns, goal: Goal, money: Money) -> "_Spending":
        payments = runs.inputs * money.price[None, :, None]
        so_far = (goal.members @ payments).cumsum(axis=0)
        heads = goal.members[:_EVERYONE] @ (1 - runs.seeds)
        per_head = so_far[:, :_EVERYONE] / np.where(heads > 0, heads, np.nan)[None, :, None]
        gaps = np.zeros_like(so_far[:, _EVERYONE])
        if heads.any():
            gaps = np.ptp(per_head[:, heads > 0], axis=1)
        return cls(payments=payments, totals=so_far[-1], per_head=per_head, gaps=gaps)

    def fault(self, money: Money) -> str | None:
        """The end of a sentence that says what is wrong with it, if anything is."""
        if np.isnan(self.payments).any():
            return "is not a number, so its row means nothing. Check what it offers."
        payments = self.payments / (1 + _ROUNDING)
        gap_rounding = _ROUNDING * np.nanmax(self.per_head, axis=1, initial=0)
        is_broken = {
            "budget": payments.sum(axis=(0, 1)) > money.budget,
            "person_cap": payments.sum(axis=0) > money.person_cap[:, None],
            "step_cap": payments.sum(axis=1) > money.step_cap[:, None],
            "spend_gap": self.gaps - gap_rounding > money.spend_gap,
        }
        broken = " and ".join(limit for limit, where in is_broken.items() if where.any())
        if not broken:
            return None
        return f"broke {broken}, so the comparison is not even. Wrap it in Budgeted."


def comparison_of(
    runs_by_policy: Mapping[str, PolicyRuns],
    goal: Goal,
    money: Money,
    *,
    helped: Collection[str],
    cautions: Sequence[str],
) -> Comparison:
    """The tables of paired differences.

    Args:
        runs_by_policy: On the same draws, with `NONE` among them.
        goal: The groups and the welfare.
        money: The price at which inputs count, and the limits that all should keep.
        helped: The policies that had free seeds or repairs.
        cautions: Those that are known already.
    """
    rates = {name: goal.rates(runs.adoption) for name, runs in runs_by_policy.items()}
    welfare = pd.DataFrame({name: goal.welfare(own) for name, own in rates.items()})
    mean_welfare = welfare.drop(columns=KNOWING, errors="ignore").mean()
    best = mean_welfare.idxmax()

    cautions = list(cautions)
    uneven = set(helped)
    policy_rows = {}
    group_rows = {}
    for name, runs in runs_by_policy.items():
        spending = _Spending.of(runs, goal, money)
        if fault := spending.fault(money):
            uneven.add(name)
            cautions.append(f"In some draws, the spend of {name!r} {fault}")
        policy_rows[name] = {
            "welfare": welfare[name].mean(),
            **_estimates(gain=welfare[name] - welfare[NONE], behind=welfare[best] - welfare[name]),
            "adoption": rates[name][:, _EVERYONE].mean(),
            "spend": spending.totals[_EVERYONE].mean(),
            "spend_gap": spending.gaps[-1].mean(),
        }
        for row, group in enumerate(goal.groups):
            group_rows[name, group] = _estimates(
                adoption=rates[name][:, row],
                gain=rates[name][:, row] - rates[NONE][:, row],
                waiting=runs.waiting[row],
                spend=spending.totals[row],
                spend_each=spending.per_head[-1, row],
            )

    value_of_knowledge = np.nan
    if KNOWING in welfare:
        rival = mean_welfare.drop(list(uneven), errors="ignore").idxmax()
        lead = float(welfare[KNOWING].mean() - mean_welfare[rival])
        value_of_knowledge = max(lead, 0.0)
        if lead < -1e-9:
            cautions.append(
                f"The search with perfect knowledge fell {-lead:.3g} short of {rival!r}, so all "
                "that is known of the value of knowledge is that it is at least 0. Raise effort or "
                "runs."
            )
    return Comparison(
        table=pd.DataFrame.from_dict(policy_rows, "index").rename_axis("policy"),
        groups=pd.DataFrame.from_dict(group_rows, "index").rename_axis(["policy", "group"]),
        runs=welfare.rename_axis("draw"),
        value_of_knowledge=value_of_knowledge,
        cautions=tuple(cautions),
    )


def _estimates(**samples: ArrayLike) -> dict[str, float]:
    """The columns `name` and `name_error` for each row of samples."""
    columns = {}
    for name, values in samples.items():
        estimate = Estimate.of(np.asarray(values, float))
        columns[name] = float(estimate.mean)
        columns[f"{name}_error"] = float(estimate.standard_error)
    return columns
