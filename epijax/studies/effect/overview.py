"""Everything that `epijax run` reports about one scenario, in figures and in words."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from epijax import theory
from epijax.engine.draws import run_keys
from epijax.engine.expected import Expected
from epijax.model.noise import Sampled
from epijax.model.policies import Policy
from epijax.model.scenario import Scenario, has_prejudice_model, occupied_groups
from epijax.model.setup import make_setup
from epijax.model.simulate import Run, simulate
from epijax.studies.effect.twins import Slope, compare_twins, factor_slope

OVERALL = ("adoption", "cost", "wasted_cost", "completion_time", "waiting_time", "waiting_gap")
PER_GROUP = ("adoption", "waiting_time", "mean_cost", "voice")
NO_POLICY, WITH_POLICY = "no_policy", "with_policy"
_DRAWS = 256


@dataclass(frozen=True, eq=False)
class Overview:
    """Exact results for each arm (`NO_POLICY`, then `WITH_POLICY` if there is one)."""

    scenario: Scenario
    steps: int
    shuffles: int
    groups: dict[str, np.ndarray]  # the members of the groups that are not empty
    unreachable: np.ndarray
    blocked: np.ndarray
    blocked_if_fair: np.ndarray
    effects: dict[str, pd.DataFrame]  # per arm, from `effect_of_bias`
    runs: dict[str, list[Run]]  # per arm: biased, and fair
    slope: Slope | None
    draws: int = 0  # of a fitted rule, over which all figures and runs are means

    @property
    def as_written(self) -> pd.DataFrame:
        """The effects in the arm that the study asks for."""
        return self.effects.get(WITH_POLICY, self.effects[NO_POLICY])


def overview(
    scenario: Scenario,
    policy: Policy | None,
    rule: Sampled | None = None,
    *,
    steps: int,
    shuffles: int,
    random_seed: Any,
    progress: bool,
) -> Overview:
    """Run the scenario and its fair twin, without and with the policy, under any fitted rule."""
    groups = occupied_groups(scenario)
    metrics = [*OVERALL, *(f"{metric}[{name}]" for name in groups for metric in PER_GROUP)]
    arms = {NO_POLICY: None} | ({} if policy is None else {WITH_POLICY: policy})
    twins, setups = (
        (scenario, scenario.fair()),
        [make_setup(scenario, arm, rule) for arm in arms.values()],
    )
    mean = None if rule is None else Expected(rule, runs=_DRAWS, random_seed=random_seed)
    runs = {
        name: [simulate(one, policy=arms[name], rule=mean, steps=steps) for one in twins]
        for name in arms
    }
    # A fit's levels go with its own groups, and its interval is the yardstick.
    varies = has_prejudice_model(scenario) and rule is None
    keys = run_keys(setups[0], _DRAWS, random_seed)
    tables = compare_twins(setups, metrics, steps, keys, shuffles * varies, random_seed, progress)
    headline = "adoption" if policy is None else "cost"
    has_slope = varies and not setups[-1].needs_whole_adoption
    return Overview(
        scenario=scenario,
        steps=steps,
        shuffles=shuffles if varies else 0,
        groups=groups,
        unreachable=~np.asarray(theory.reachable(scenario, spontaneous=rule and rule.spontaneous)),
        blocked=np.asarray(theory.blocked(scenario)) & (rule is None),
        blocked_if_fair=np.asarray(theory.blocked(scenario.fair())) & (rule is None),
        effects=dict(zip(runs, tables, strict=True)),
        runs=runs,
        slope=factor_slope(scenario, headline, policy, steps) if has_slope else None,
        draws=0 if rule is None else _DRAWS,
    )


ARMS = {NO_POLICY: "No policy", WITH_POLICY: "With policy"}
_OVERALL = {
    "adoption": "adoption %",
    "cost": "cost",
    "wasted_cost": "wasted cost",
    "completion_time": "complete at",
    "waiting_gap": "waiting gap",
}
_PER_GROUP = {
    "adoption": "adoption %",
    "waiting_time": "waiting",
    "mean_cost": "spend each",
    "voice": "voice %",
}
_SPENDING = ("cost", "wasted_cost", "mean_cost")
# The scale and the decimals of each metric.
_FORMATS = {"adoption": (100, 1), "voice": (100, 1), "mean_cost": (1, 3), "completion_time": (1, 0)}


def population(found: Overview) -> Iterator[str]:
    """Who was studied, in up to three lines."""
    scenario = found.scenario
    yield (
        f"{scenario.people:,} people, {scenario.ties:,} directed ties, "
        f"{np.count_nonzero(scenario.seeds):,} seeds, {found.steps} steps. {_prejudice(found)}"
    )
    sizes = [f"{name} {members.sum():,}" for name, members in found.groups.items()]
    if unknown := np.count_nonzero(scenario.unknown):
        sizes.append(f"{unknown:,} unknown")
    if scenario.groups:
        yield f"Groups: {', '.join(sizes)}."
    if found.draws:
        return
    yield (
        f"{found.unreachable.sum():,} unreachable from any seed; {found.blocked.sum():,} blocked, "
        f"who never adopt without a policy ({found.blocked_if_fair.sum():,} if fair)."
    )


def _prejudice(found: Overview) -> str:
    scenario = found.scenario
    if scenario.credibility is not None:
        return "Credibility is given per tie."
    if not scenario.groups:
        return "No groups, so no bias."
    factor, source = scenario.bias.factor, "Fitted" if found.draws else "Assumed"
    if isinstance(factor, dict):
        listed = ", ".join(f"{name} {factor[name]:.4g}" for name in scenario.groups)
        return f"{source} bias factors: {listed}."
    return f"{source} bias factor: {factor:.4g}."


def rows(found: Overview, arms: list[str]) -> Iterator[tuple[str, str, list[str]]]:
    """The group (blank where it repeats), the metric, and each arm's cells."""
    sections = [("all", {metric: (metric, label) for metric, label in _OVERALL.items()})]
    for group in found.groups if found.scenario.groups else ():
        named = {f"{metric}[{group}]": (metric, label) for metric, label in _PER_GROUP.items()}
        sections.append((group, named))
    for group, named in sections:
        for index, (name, (metric, label)) in enumerate(named.items()):
            cells = [cell for arm in arms for cell in _cells(found, arm, name, metric)]
            if any(cells):
                yield "" if index else group, label, cells


def _cells(found: Overview, arm: str, name: str, metric: str) -> list[str]:
    count = 4 if found.shuffles else 3
    if arm == NO_POLICY and metric in _SPENDING:
        return [""] * count
    row: pd.Series = found.effects[arm].loc[name]
    low, high = row["shuffled_low"], row["shuffled_high"]
    effect, lowest, highest = (_number(metric, value, "+") for value in (row["effect"], low, high))
    # Compared as printed, so that rounding noise earns no star.
    is_outside = (row["effect"] < low and effect != lowest) or (
        row["effect"] > high and effect != highest
    )
    return [
        _number(metric, row["biased"]),
        _number(metric, row["fair"]),
        effect + ("*" if is_outside else " "),
        "-" if "-" in (lowest, highest) else f"{lowest} to {highest}",
    ][:count]


def _number(metric: str, value: float, sign: str = "") -> str:
    if math.isinf(value) and not sign:
        return "not\nreached"
    if not math.isfinite(value):
        return "-"
    scale, decimals = _FORMATS.get(metric, (1, 2))
    shown = round(value * scale, decimals)
    return f"{shown:{sign},.{decimals}f}" if shown else f"{0:.{decimals}f}"


def key(found: Overview) -> str:
    """How to read the rows."""
    shuffled = (
        f"Shuffled: the middle 95% of effects over {found.shuffles:,} shuffles of the group "
        "labels; * is outside it. "
    )
    model = f"Means over {found.draws} exact runs of the fit" if found.draws else "Exact model"
    return (
        f"{model}. Effect: biased minus fair. {shuffled if found.shuffles else ''}"
        "Wasted: paid to the unreachable. Waiting: in steps. Voice: share of attention."
    )


def slope_in_words(slope: Slope) -> str:
    """The smooth derivative beside the exact difference."""
    verdict = "They agree." if slope.agrees else "They disagree: do not trust the smooth figure."
    return (
        f"Change in {slope.metric} per unit of bias factor: {slope.smooth:+.4g} (smooth "
        f"derivative), {slope.exact:+.4g} (exact, over ±{slope.half_width:g}). {verdict}"
    )
