"""Tuned values, and the evidence for them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from epijax.base.result import Result, Section
from epijax.base.text import figure
from epijax.model.scenario import Scenario


@dataclass(frozen=True, eq=False, repr=False)
class Tuned(Result):
    """The result of `tune`. Every figure comes from runs of the model that it was given.

    Attributes:
        parameters: The best value for each path.
        scenario: The scenario with those values, or the first one if several were given.
        policy: The policy with those values, or None.
        before: The objective, the constrained metrics and a few others without tuning, by name.
            With several scenarios they are means.
        after: The same metrics with the tuned values.
        improved: Whether any values beat the present ones. If none did, those are returned.
        feasible: Whether the constraints hold. If no values met them, the nearest is returned.
        history: (iterations + 1, starts) the objective, infinite where it broke a limit. The first
            row is that without tuning. A search in several stages has the rows of each in turn.
        held_out: A row per metric over the held-out scenarios or fresh draws, or None: the means
            `before` and `after`, their `change`, and its paired `standard_error`. A 95% interval of
            `after` runs from `after_low` to `after_high`.
        unconfirmed: The constraints that the held-out means break by over two standard errors.
        approximated: The name of a rule without a smooth form, for which descent followed the
            gradient of an approximation; or None.
        aim: The name of the objective's metric.
        maximises: Whether that metric was raised, and not lowered.
        compared: The number of sets of values that ran on the exact model.
        stages: The searches that proposed them, in words.
        ranges: For each path, the least and the greatest value that was allowed.
        limits: For each constrained metric, the least and the most that it may be.
    """

    parameters: dict[str, Any]
    scenario: Scenario
    policy: Any
    before: dict[str, float]
    after: dict[str, float]
    improved: bool
    feasible: bool
    history: np.ndarray
    held_out: pd.DataFrame | None
    unconfirmed: tuple[str, ...] = ()
    approximated: str | None = None
    aim: str = "the objective"
    maximises: bool = False
    compared: int = 0
    stages: tuple[str, ...] = ()
    ranges: dict[str, tuple[float, float]] | None = None
    limits: dict[str, tuple[float, float]] | None = None

    def to_pandas(self) -> pd.DataFrame:
        """A row per metric, `before` and `after`."""
        return pd.DataFrame({"before": self.before, "after": self.after}).rename_axis("metric")

    @property
    def cautions(self) -> tuple[str, ...]:
        """For missed constraints, a gain that is not confirmed, and an approximate descent."""
        cautions = [] if self.feasible else ["The constraints are NOT MET. Loosen them."]
        remedy = "Tune on more runs or scenarios."
        if self.held_out is not None and self.improved:
            cautions += self._doubts_of_the_gain(self.held_out, remedy)
        cautions += [
            f"NOT CONFIRMED: {name} breaks its limit. {remedy}" for name in self.unconfirmed
        ]
        if self.approximated:
            cautions.append(
                f"{self.approximated} has no smooth form, so descent followed a sigmoid threshold "
                "in its place. The figures are your rule's own, but better values may exist. Write "
                "it as a Dynamics."
            )
        return tuple(cautions)

    def _doubts_of_the_gain(self, held_out: pd.DataFrame, remedy: str) -> list[str]:
        change, error = held_out.iloc[0][["change", "standard_error"]]
        gain = change if self.maximises else -change
        # To meet a limit that the present values break, the objective may have to get worse.
        if gain > 2 * error or not np.isfinite(self.history[0, 0]):
            return []
        movement = "rises" if change > 0 else "falls"
        size = f"{abs(change):.3g}" + (f" ± {error:.2g}" if np.isfinite(error) else "")
        verdict = "is no gain" if gain <= 0 else "may be chance"
        fault = f"{self.aim} {movement} by {size}, which {verdict}" if change else "nothing changes"
        return [f"NOT CONFIRMED: where it was not tuned, {fault}. {remedy}"]

    def _sections(self) -> list[Section]:
        ends = np.min, np.median, np.max
        rows = [(path, *(float(end(own)) for end in ends)) for path, own in self.parameters.items()]
        values = pd.DataFrame(rows, columns=["parameter", "least", "median", "most"])
        if not any(map(np.ndim, self.parameters.values())):
            values = values[["parameter"]].assign(value=values["median"])
        if self.ranges:
            values["range"] = [
                f"{figure(low)} to {figure(high)}" for low, high in self.ranges.values()
            ]
        tuned = Section("Tuned values", values, [self._outcome(), self._comparison()])
        seen = self.to_pandas().reset_index()
        if self.held_out is None:
            note = "They fit these thresholds. For uncertain ones, tune on draws."
            return [tuned, Section("On the exact model", seen, [note])]
        unseen = Section("On draws that tuning has not seen", self.held_out.reset_index())
        return [tuned, Section("On the exact model", seen), unseen]

    def _outcome(self) -> str:
        if not self.improved:
            return "Nothing beat the present values within the limits."
        before, after = (next(iter(figures.values())) for figures in (self.before, self.after))
        if after == before:
            return f"Tuning leaves {self.aim} at {figure(after)}."
        movement = "raises" if after > before else "lowers"
        outcome = f"Tuning {movement} {self.aim} from {figure(before)} to {figure(after)}"
        if (after > before) == self.maximises:
            return f"{outcome}."
        return f"{outcome}, as the present values are outside the limits or ranges."

    def _comparison(self) -> str:
        if not self.compared:
            return ""
        best = f"{'highest' if self.maximises else 'lowest'} {self.aim}"
        return (
            f"It looked for the {best} among {self.compared:,} sets of values, all run on the "
            f"exact model. They came from {', then '.join(self.stages)}."
        )
