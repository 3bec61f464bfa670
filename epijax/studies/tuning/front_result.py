"""A front: its points, their policies, and what bias costs at each."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from epijax.base.result import Result, Section
from epijax.base.text import figure
from epijax.model.parameters import set_parameters
from epijax.model.scenario import Scenario

_MOST_ROWS = 10
_MOST_COLUMNS = 4


@dataclass(frozen=True, eq=False, repr=False)
class ParetoFront(Result):
    """The result of `pareto_front`. Every figure comes from runs of the model that it was given.

    Attributes:
        table: A row for each point, from the best in the first objective on. It has a column for
            each objective, each path and each other metric. Where the figures come from fresh
            draws, `<metric>_low` and `<metric>_high` bound a 95% interval. Beside a `fair` front,
            `fair_<objective>` is the best first objective that the fair network reaches with the
            others no worse, and `effect_of_bias` is the point's own less that.
        objectives: The names of the objectives.
        maximised: The names of those that were raised. The others were lowered.
        parameters: For each path, its value at each point, with the points on the first axis.
        untuned: Each metric at the present values.
        feasible: Whether the constraints hold. If no values met them, the nearest is the one point.
        compared: The number of sets of values that the search ran on the exact model.
        steps: The number of steps in each run.
        unconfirmed: The constraints that some point clearly breaks on fresh draws.
        is_held_out: Whether the figures come from draws or scenarios that the search has not seen.
        refits: The number of a fit's draws whose spread the intervals cover.
        scenario: The scenario as it was given, or the first one if there were several.
        policy: The policy as it was given, or None.
        fair: The front of the network without bias, if that was asked for.
        is_bias_vague: Whether a fair front was found for a fit that does not identify its bias. It
            then holds only for the fit's estimate.
    """

    table: pd.DataFrame
    objectives: tuple[str, ...]
    maximised: tuple[str, ...]
    parameters: dict[str, np.ndarray]
    untuned: dict[str, float]
    feasible: bool
    compared: int
    steps: int
    unconfirmed: tuple[str, ...]
    is_held_out: bool
    refits: int
    scenario: Scenario
    policy: Any
    fair: "ParetoFront | None" = None
    is_bias_vague: bool = False

    @cached_property
    def _models(self) -> list[tuple[Scenario, Any, Any]]:
        return [
            set_parameters(self.scenario, self.values_at(point), policy=self.policy)
            for point in self.table.index
        ]

    @property
    def policies(self) -> list[Any]:
        """The policy of each point, to give to `simulate` or any study."""
        return [policy for _, policy, _ in self._models]

    @property
    def scenarios(self) -> list[Scenario]:
        """The scenario of each point. They differ only if a path belongs to the scenario."""
        return [scenario for scenario, _, _ in self._models]

    def values_at(self, point: int) -> dict[str, Any]:
        """The value of each path, as `set_parameters` takes them.

        Args:
            point: The number of a row of `table`, from 0.
        """
        return {path: values[point] for path, values in self.parameters.items()}

    @property
    def cautions(self) -> tuple[str, ...]:
        """For constraints that are missed, and for a bias that a fit leaves open."""
        cautions = [] if self.feasible else ["The constraints are NOT MET. Loosen them."]
        cautions += [
            f"NOT CONFIRMED: some points break the limit on {name} where they were not searched. "
            "Search on more runs or scenarios."
            for name in self.unconfirmed
        ]
        if self.fair is not None:
            cautions += [f"Without bias: {caution}" for caution in self.fair.cautions]
        if self.is_bias_vague:
            cautions.append(
                "The fit does not identify the bias, so the fair front holds for its estimate "
                "alone. Take the range from effect_of_bias."
            )
        return tuple(cautions)

    def _sections(self) -> list[Section]:
        rows = _evenly(len(self.table), _MOST_ROWS)
        shown = self.table.iloc[rows].reset_index()
        ends = [f"{name}_{end}" for name in self.untuned for end in ("low", "high")]
        of_bias = [] if self.fair is None else [f"fair_{self.objectives[0]}", "effect_of_bias"]
        paths = [name for name in self.table if name not in (*self.untuned, *ends, *of_bias)]
        has_intervals = ends[0] in self.table
        aims = (
            f"{'higher' if name in self.maximised else 'lower'} {name}" for name in self.objectives
        )
        notes = [
            f"Of {self.compared:,} sets of values, each run for {self.steps:,} steps on the exact "
            f"model, none beat a point of the front in the search, in all of: {', '.join(aims)}."
            if self.feasible
            else "This is the nearest miss.",
            f"The table shows {len(rows)} of its {len(self.table):,} points."
            if len(rows) < len(self.table)
            else "",
            self._source(has_intervals) if self.is_held_out else "",
        ]
        figures = shown[["point", *self.objectives, *of_bias]].copy()
        for name in self.objectives if has_intervals else ():
            triples = shown[[name, f"{name}_low", f"{name}_high"]].map(figure).to_numpy()
            figures[name] = [f"{mean} ({low} to {high})" for mean, low, high in triples]
        values = shown.set_index("point")[paths].T.rename(columns=lambda point: f"point {point}")
        some = values.iloc[:, _evenly(len(rows), _MOST_COLUMNS)]
        return [
            Section("The front", figures, notes),
            Section("The values at some points", some.rename_axis("parameter").reset_index()),
        ]

    def _source(self, has_intervals: bool) -> str:
        source = (
            "The figures come from draws or scenarios that the search has not seen, on which one "
            "point may beat another."
        )
        refits = f", which cover {self.refits} draws of the fit's numbers" if self.refits else ""
        return f"{source} In brackets are 95% intervals{refits}." if has_intervals else source


def _evenly(total: int, most: int) -> np.ndarray:
    """Places among so many, from the first to the last."""
    return np.unique(np.linspace(0, total - 1, most).round().astype(int))


def beside_fair(biased: ParetoFront, fair: ParetoFront, is_bias_vague: bool) -> ParetoFront:
    """The biased front, with the fair one and the columns that compare them."""
    signs = np.array([-1 if name in biased.maximised else 1 for name in biased.objectives])
    own, others = (
        front.table[list(biased.objectives)].to_numpy() * signs for front in (biased, fair)
    )
    is_as_good = (others[None, :, 1:] <= own[:, None, 1:]).all(axis=-1) & fair.feasible
    best = np.where(is_as_good, others[None, :, 0], np.inf).min(axis=1)
    reached = np.where(is_as_good.any(axis=1), signs[0] * best, np.nan)
    first = biased.objectives[0]
    columns = {f"fair_{first}": reached, "effect_of_bias": biased.table[first] - reached}
    table = biased.table.assign(**columns)
    return replace(biased, table=table, fair=fair, is_bias_vague=is_bias_vague)
