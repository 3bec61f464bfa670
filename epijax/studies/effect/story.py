"""The findings of `epijax run` in a few sentences, and one small table."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from epijax.base.text import figure, headcount
from epijax.model.people import REST
from epijax.studies.effect.overview import FEWEST_SHUFFLES, NO_POLICY, WITH_POLICY, Overview

_VISIBLE = 0.0005  # the least change in a rate that one decimal of a percentage shows


def findings(overview: Overview) -> Iterator[str]:
    """A paragraph for each arm of the study."""
    yield " ".join(_without_policy(overview))
    if WITH_POLICY in overview.effects:
        yield " ".join(_with_policy(overview))


def by_group(overview: Overview) -> pd.DataFrame:
    """Each group's final adoption, and what is spent on a member, as text."""
    unaided, aided = overview.effects[NO_POLICY], overview.effects.get(WITH_POLICY)
    rows = []
    for group, members in overview.groups.items():
        adoption = unaided.loc[f"adoption[{group}]"]
        row = {"group": group, "people": f"{members.sum():,}", "adopt": f"{adoption.biased:.1%}"}
        if _states_effects(overview):
            row["if fair"] = f"{adoption.fair:.1%}"
        if aided is not None:
            row["with policy"] = f"{aided.loc[f'adoption[{group}]', 'biased']:.1%}"
            spend = aided.loc[f"mean_cost[{group}]", "biased"]  # NaN for a group of seeds alone
            row["spend each"] = "-" if math.isnan(spend) else f"{spend:,.3f}"
        rows.append(row)
    return pd.DataFrame(rows)


def _states_effects(overview: Overview) -> bool:
    """Whether there is a prejudice, and it is assumed or the data identify it."""
    scenario = overview.scenario
    has_bias = bool(scenario.groups) or scenario.credibility is not None
    return has_bias and not math.isnan(overview.effects[NO_POLICY].loc["adoption", "effect"])


def _without_policy(overview: Overview) -> Iterator[str]:
    effects = overview.effects[NO_POLICY]
    adoption = effects.loc["adoption"]
    yield (
        f"Without a policy, {adoption.biased:.1%} of the {headcount(overview.scenario.people)} "
        f"have adopted after {overview.steps} steps."
    )
    if not _states_effects(overview):
        return
    if abs(adoption.effect) < _VISIBLE:
        yield "The same share would if everyone were believed as they deserve."
    else:
        verb = "lowers" if adoption.effect < 0 else "raises"
        yield (
            f"If everyone were believed as they deserve, {adoption.fair:.1%} would: the prejudice "
            f"{verb} adoption by {_points(adoption)}."
        )
    losses = {group: -effects.loc[f"adoption[{group}]", "effect"] for group in overview.groups}
    most, *others = sorted(losses, key=losses.__getitem__, reverse=True)
    if others and losses[most] >= max(losses[others[0]], 0) + _VISIBLE:
        loss = _points(effects.loc[f"adoption[{most}]"])
        who = "Those in no group" if most == REST else f"The members of “{most}”"
        yield f"{who} lose most, at {loss}."
    if overview.shuffles >= FEWEST_SHUFFLES and abs(adoption.effect) >= _VISIBLE:
        yield _against_shuffles(adoption)


def _points(row: pd.Series) -> str:
    error = row.get("standard_error", 0)
    margin = f" (standard error {100 * error:.2g})" if error > 0 else ""
    return f"{100 * abs(row.effect):.1f} points{margin}"


def _against_shuffles(adoption: pd.Series) -> str:
    low, high, effect = np.round(100 * adoption[["shuffled_low", "shuffled_high", "effect"]], 1) + 0
    verdict = "makes no clear difference" if low <= effect <= high else "matters"
    return (
        f"The same prejudice against people picked at random would change adoption by {low:+.1f} "
        f"to {high:+.1f} points, so who is in the groups {verdict}."
    )


def _with_policy(overview: Overview) -> Iterator[str]:
    effects = overview.effects[WITH_POLICY]
    adoption, cost, completion = (
        effects.loc[name] for name in ("adoption", "cost", "completion_time")
    )
    outcome = f"{adoption.biased:.1%} adopt"
    # That time leaves out the unreachable, who may adopt later.
    if math.isfinite(completion.biased) and not (overview.draws or overview.unreachable.any()):
        outcome += f" by step {completion.biased:.0f}"
    yield f"With the policy, {outcome}, at a cost of {figure(cost.biased)}."
    if (wasted := effects.loc["wasted_cost", "biased"]) > 0:
        yield f"It pays {figure(wasted)} to people whom no seed can reach."
    if not _states_effects(overview):
        return
    if abs(adoption.effect) >= _VISIBLE:
        yield f"Without the prejudice, {adoption.fair:.1%} would, for {figure(cost.fair)}."
    elif figure(cost.fair) == figure(cost.biased):
        yield "Without the prejudice, it would cost the same."
    elif cost.fair > 0 and cost.biased >= 0:
        change = f"{'adds' if cost.effect > 0 else 'saves'} {abs(cost.effect) / cost.fair:.1%}"
        yield f"Without the prejudice it would cost {figure(cost.fair)}, so the prejudice {change}."
    else:
        yield f"Without the prejudice, it would cost {figure(cost.fair)}."
