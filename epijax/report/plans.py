"""A plan as a page shows it: by group, and without the names of those who are paid."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from epijax.base.plotting import BLUE, caption, name_rows
from epijax.base.result import Section
from epijax.base.text import figure
from epijax.model.scenario import names_of, occupied_groups
from epijax.planning.result import Plan, in_words
from epijax.report.wording import percent, points

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CAPTION = (
    "How far the plan raises the worst group's adoption above that of other ways to spend the "
    "budget. Whiskers are 95% intervals for the error of simulation."
)
_WAYS = {
    "plan": "this plan",
    "plain": "plan for known thresholds",
    "greedy": "best gain per cost first",
    "degree": "best connected first",
    "lqr": "pay towards each threshold (LQR)",
    "equal": "equal amounts",
    "none": "no payments",
}
_ERRORS_IN_INTERVAL = 1.96


def plan_sections(plan: Plan) -> dict[str, Section]:
    """The payments, the plan beside the baselines, and the plan under other noises."""
    sections = {"payments": _payments(plan), "plan": _beside_the_baselines(plan)}
    if plan.by_response is not None:
        sections["response"] = _by_response(plan.by_response)
    return sections | ({"noise": _under_error(plan)} if plan.varies_noise else {})


def _payments(plan: Plan) -> Section:
    scenario = plan.scenario
    totals = plan.table.groupby("person")["amount"].sum()
    amounts = totals.reindex(list(names_of(scenario)), fill_value=0.0).to_numpy()
    groups = {"everyone": np.ones(scenario.people, bool)}
    groups |= occupied_groups(scenario) if scenario.groups else {}
    rates = {"everyone": plan.adoption} | plan.group_adoption
    rows = [
        {
            "group": name,
            "people paid": np.count_nonzero(amounts[members]),
            "amount": amounts[members].sum(),
            "adoption under the plan": percent(rates.get(name, np.nan)),
        }
        for name, members in groups.items()
    ]
    return Section("Who is paid", pd.DataFrame(rows))


def _compared(plan: Plan) -> pd.DataFrame:
    """Without the stages of the search, which are no alternatives."""
    return plan.comparison[plan.comparison.index.isin(_WAYS)].rename(index=_WAYS)


def _beside_the_baselines(plan: Plan) -> Section:
    rows = _compared(plan)
    columns = {
        "way to spend": rows.index,
        "spend": rows["spend"],
        "everyone's adoption": rows["adoption"].map(percent),
        "worst group's adoption": rows["welfare"].map(percent),
    }
    if plan.uncertainty.rule is None:
        columns["the same under noise"] = rows["noisy_welfare"].map(percent)
    leads = _with_intervals(rows["lead"], rows["lead_error"])
    columns["the plan's lead, in points"] = ["", *leads[1:]]
    note = (
        f"The lead is in the worst group's adoption, as {in_words(plan.uncertainty)}. The brackets "
        "hold the error of simulating that mean, and not the uncertainty of the model."
    )
    return Section("Beside other ways to spend it", pd.DataFrame(columns), [note])


def _by_response(gains: pd.DataFrame) -> Section:
    columns = {
        "response, as a multiple of the one above": [*map(figure, gains.index)],
        "gain in the worst group, in points": _with_intervals(gains["gain"], gains["gain_error"]),
    }
    note = "The same payments, beside none. The brackets hold only the error of simulation."
    return Section("If people respond less or more", pd.DataFrame(columns), [note])


def _with_intervals(means: pd.Series, errors: pd.Series) -> list[str]:
    return [
        f"{points(mean)} ({points(mean - margin)} to {points(mean + margin)})"
        for mean, margin in zip(means, _ERRORS_IN_INTERVAL * errors, strict=True)
    ]


def _under_error(plan: Plan) -> Section:
    rows = plan.under_error
    columns = {
        "spread of the thresholds": [*map(figure, rows.index)],
        "everyone's adoption": rows["adoption"].map(percent),
        "worst group's adoption": rows["welfare"].map(percent),
        "the same in the worst tenth of the runs": rows["worst_tenth"].map(percent),
    }
    return Section("The plan if the thresholds are more or less certain", pd.DataFrame(columns))


def plot_leads(plan: Plan, *, ax: "Axes") -> None:
    """The figure that `CAPTION` explains."""
    rows = _compared(plan).drop(index=_WAYS["plan"])
    whiskers = 100 * _ERRORS_IN_INTERVAL * rows["lead_error"]
    ax.barh(range(len(rows)), 100 * rows["lead"], xerr=whiskers, color=BLUE, capsize=3)
    name_rows(ax, list(rows.index))
    caption(ax, "The plan's lead over each alternative", "percentage points")
