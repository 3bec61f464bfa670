"""Everything that `epijax run` reports about one scenario, in figures and in words."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from epijax import theory
from epijax.base.pytree import parts_of
from epijax.base.text import headcount
from epijax.dynamics import Awareness, GivingUp, Rival
from epijax.engine.draws import run_keys
from epijax.engine.expected import Expected
from epijax.model.policies import Policy
from epijax.model.scenario import Scenario, has_prejudice_model, occupied_groups
from epijax.model.setup import make_setup
from epijax.model.simulate import Run, simulate
from epijax.studies.effect.twins import Slope, compare_twins, factor_slope

OVERALL = ("adoption", "cost", "wasted_cost", "completion_time", "waiting_time", "waiting_gap")
PER_GROUP = ("adoption", "waiting_time", "mean_cost", "voice")
NO_POLICY, WITH_POLICY = "no_policy", "with_policy"
FEWEST_SHUFFLES = 40  # for the ends of a 95% range to mean anything
DRAWS = 256  # of a random rule
_OF_DYNAMICS = {Awareness: "informed", GivingUp: "ever_adopted", Rival: "rival_adoption"}


@dataclass(frozen=True, eq=False)
class Overview:
    """Exact results for each arm (`NO_POLICY`, then `WITH_POLICY` if there is one)."""

    scenario: Scenario
    steps: int
    shuffles: int
    groups: dict[str, np.ndarray]  # the members of the groups that are not empty
    unreachable: np.ndarray
    blocked: np.ndarray | None  # both are None unless the model is one of exact thresholds
    blocked_if_fair: np.ndarray | None
    effects: dict[str, pd.DataFrame]  # per arm, from `effect_of_bias`
    runs: dict[str, list[Run]]  # per arm: biased, and fair
    slope: Slope | None
    draws: int = 0  # of a random rule, over which all figures and runs are means
    is_fitted: bool = False
    model_name: str | None = None  # None for the paper's

    @property
    def as_written(self) -> pd.DataFrame:
        """The effects in the arm that the study asks for."""
        return self.effects.get(WITH_POLICY, self.effects[NO_POLICY])


def overview(
    scenario: Scenario,
    policy: Policy | None,
    *,
    steps: int,
    shuffles: int,
    random_seed: Any,
    progress: bool,
) -> Overview:
    """Run the scenario and its fair twin under its own rule, without and with the policy."""
    model = make_setup(scenario)
    rule: Any = model.rule
    is_fitted = model.is_random and rule.fit_id is not None
    groups = occupied_groups(scenario)
    of_dynamics = [name for kind, name in _OF_DYNAMICS.items() if parts_of(rule, kind)]
    metrics = [*OVERALL, *of_dynamics]
    metrics += [f"{metric}[{name}]" for name in groups for metric in PER_GROUP]
    arms = {NO_POLICY: None} | ({} if policy is None else {WITH_POLICY: policy})
    setups = [make_setup(scenario, arm) for arm in arms.values()]
    twins = scenario, scenario.fair()
    mean = Expected(rule, runs=DRAWS, random_seed=random_seed) if model.is_random else None
    runs = {
        name: [simulate(twin, policy=arm, rule=mean, steps=steps) for twin in twins]
        for name, arm in arms.items()
    }
    # A fit's levels go with its own groups, and its interval is the yardstick.
    varies = has_prejudice_model(scenario) and not is_fitted
    keys = run_keys(model, DRAWS, random_seed)
    tables = compare_twins(setups, metrics, steps, keys, shuffles * varies, random_seed, progress)
    headline = "adoption" if policy is None else "cost"
    has_slope = varies and model.is_exact and not setups[-1].needs_whole_adoption
    has_theory = model.is_exact and model.has_monotone_thresholds
    blocked, blocked_if_fair = (
        np.asarray(theory.blocked(twin)) if has_theory else None for twin in twins
    )
    return Overview(
        scenario=scenario,
        steps=steps,
        shuffles=shuffles if varies else 0,
        groups=groups,
        unreachable=~np.asarray(theory.reachable(scenario, rule=rule)),
        blocked=blocked,
        blocked_if_fair=blocked_if_fair,
        effects=dict(zip(runs, tables, strict=True)),
        runs=runs,
        slope=factor_slope(scenario, headline, policy, steps, random_seed) if has_slope else None,
        draws=DRAWS if model.is_random else 0,
        is_fitted=is_fitted,
        model_name=None if model.is_threshold_model else model.name,
    )


ARMS = {NO_POLICY: "No policy", WITH_POLICY: "With policy"}
_OVERALL = {
    "adoption": "adoption %",
    "informed": "informed %",
    "ever_adopted": "ever adopted %",
    "rival_adoption": "rival %",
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
_FORMATS = dict.fromkeys(["adoption", "voice", *_OF_DYNAMICS.values()], (100, 1))
_FORMATS |= {"mean_cost": (1, 3), "completion_time": (1, 0)}


def population(found: Overview) -> Iterator[str]:
    """Who was studied, and under which model, in a few lines."""
    scenario = found.scenario
    yield (
        f"The network has {scenario.ties:,} directed ties, and the first adopters (seeds) are "
        f"{headcount(int(np.count_nonzero(scenario.seeds)))}. {_prejudice(found)}"
    )
    if unknown := int(np.count_nonzero(scenario.unknown)):
        yield f"The group of {headcount(unknown)} is unknown."
    if scenario.relations:
        weights = zip(scenario.relations, np.asarray(scenario.relation_weights), strict=True)
        yield f"Weights of relations: {', '.join(f'{name} {one:.4g}' for name, one in weights)}."
    if found.model_name is not None:
        yield f"It spreads by {found.model_name}."
    if found.blocked is not None and found.blocked_if_fair is not None:
        among = " whom a seed can reach" if found.unreachable.any() else ""
        yield (
            f"Without a policy, {headcount(found.blocked.sum())}{among} would never adopt, however "
            f"long it ran ({found.blocked_if_fair.sum():,} if fair)."
        )
    if unreachable := found.unreachable.sum():
        yield f"No chain of ties leads from a seed to {headcount(unreachable)}."


def _prejudice(found: Overview) -> str:
    scenario = found.scenario
    if scenario.credibility is not None:
        return "Credibility is given per tie."
    if not scenario.groups:
        return "There are no groups, and so no prejudice."
    factor, source = scenario.bias.factor, "Fitted" if found.is_fitted else "Assumed"
    if isinstance(factor, dict):
        listed = ", ".join(f"{name} {factor[name]:.4g}" for name in scenario.groups)
        return f"The {source.lower()} bias factors, where 1 is no prejudice, are {listed}."
    return f"The {source.lower()} bias factor is {factor:.4g}, where 1 is no prejudice."


def rows(found: Overview, arm: str) -> Iterator[tuple[str, str, list[str]]]:
    """The group (blank where it repeats), the metric, and its cells in one arm."""
    measured = found.as_written.index
    sections = [
        ("all", {name: (name, label) for name, label in _OVERALL.items() if name in measured})
    ]
    for group in found.groups if found.scenario.groups else ():
        named = {f"{metric}[{group}]": (metric, label) for metric, label in _PER_GROUP.items()}
        sections.append((group, named))
    for group, named in sections:
        for index, (name, (metric, label)) in enumerate(named.items()):
            cells = _cells(found, arm, name, metric)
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
    model = f"Means over {found.draws} runs" if found.draws else "Exact model"
    model += " of the fit" if found.is_fitted else ""
    return (
        f"{model}. Effect: biased minus fair. {shuffled if found.shuffles else ''}"
        "Wasted: paid to the unreachable. Waiting: in steps. Voice: share of attention."
    )


def slope_in_words(slope: Slope) -> str:
    """Both figures, and whether they agree."""
    verdict = (
        "They agree." if slope.agrees else "They disagree, so the outcome moves in jumps here."
    )
    return (
        f"Change in {slope.metric} per unit of bias factor: {slope.smooth:+.4g} ± "
        f"{slope.standard_error:.2g} (of the mean under threshold noise {slope.noise:g}), "
        f"{slope.exact:+.4g} (exact, over ±{slope.half_width:g}). {verdict}"
    )
