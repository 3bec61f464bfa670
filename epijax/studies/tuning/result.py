"""Tuned values: their evidence, files and plot."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from epijax.base.plotting import BLUE, GREY, Panels, legend_below
from epijax.base.result import Result, Section, fields_of
from epijax.base.text import element_name
from epijax.io.output import as_csv, as_json
from epijax.io.study import Study
from epijax.model.parameters import element_names
from epijax.model.scenario import Scenario

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False, repr=False)
class Tuned(Result):
    """The result of `tune`. Every figure comes from runs of the model that it was given.

    Attributes:
        parameters: The best value for each path.
        scenario: The scenario with those values, or the first of a batch; `policy` likewise.
        before: The objective's metrics without tuning, as means over a batch; `after` with it.
        improved: Whether any iterate beat the start. If none did, the start is returned.
        feasible: Whether the constraints hold. If no iterate met them, the nearest is returned.
        history: (iterations + 1, starts) the objective, infinite where it broke a limit. The first
            row is that without tuning.
        held_out: A row per metric over the held-out scenarios or fresh draws, or None: the means
            `before` and `after`, their `change`, and its paired `standard_error`.
        unconfirmed: The constraints that the held-out means break by over two standard errors.
        approximated: The name of a rule without a smooth form, for which descent followed the
            gradient of an approximation; or None.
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

    def to_pandas(self) -> pd.DataFrame:
        """A row per metric, `before` and `after`."""
        return pd.DataFrame({"before": self.before, "after": self.after}).rename_axis("metric")

    @property
    def cautions(self) -> tuple[str, ...]:
        """For missed constraints, a gain that is not confirmed, and an approximate descent."""
        cautions = [] if self.feasible else ["The constraints are NOT MET. Loosen them."]
        remedy = "Tune on more runs or scenarios."
        if self.held_out is not None and self.improved:
            change, error = self.held_out.iloc[0][["change", "standard_error"]]
            if not change < -2 * error:
                fault = "the objective falls by under two standard errors"
                cautions.append(f"NOT CONFIRMED: {fault}. {remedy}")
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

    def _sections(self) -> list[Section]:
        ends = np.min, np.median, np.max
        rows = [(path, *(float(end(one)) for end in ends)) for path, one in self.parameters.items()]
        values = pd.DataFrame(rows, columns=["parameter", "least", "median", "most"])
        if not any(map(np.ndim, self.parameters.values())):
            values = values[["parameter"]].assign(value=values["median"])
        notes = [] if self.improved else ["Nothing beat the present values within the limits."]
        tuned, seen = Section("Tuned values", values, notes), self.to_pandas().reset_index()
        if self.held_out is None:
            note = "They fit these thresholds. For uncertain ones, tune on draws."
            return [tuned, Section("On the exact model", seen, [note])]
        unseen = Section("On draws that tuning has not seen", self.held_out.reset_index())
        return [tuned, Section("On the exact model", seen), unseen]


def summary_and_table(study: Study, options: dict[str, Any], found: Tuned) -> tuple[str, str]:
    """JSON with the figures and all that it takes to repeat them, and CSV of the values."""
    figures = fields_of(found, "parameters before after improved feasible held_out")
    rows = [
        (path, element_name(element), number)
        for path, value in found.parameters.items()
        for element, number in zip(
            element_names(found.scenario, path, np.shape(value)), np.ravel(value), strict=True
        )
    ]
    summary = as_json({"format_version": FORMAT_VERSION, **figures, "options": options}, study)
    return summary, as_csv(pd.DataFrame(rows, columns=["parameter", "element", "value"]))


def _progress(ax: "Axes", found: Tuned) -> tuple[str, str]:
    history = np.where(np.isfinite(found.history), found.history, np.nan)
    ax.plot(history, ".", color=GREY, markersize=3)[0].set_label("each start, within the limits")
    ax.plot(np.fmin.accumulate(np.fmin.reduce(history, axis=1)), color=BLUE, label="best so far")
    ax.set(ylabel=next(iter(found.before)).replace("_", " "), xlim=(0, len(history) - 1))
    legend_below(ax)
    return "Tuning, on the exact model", "iteration"


PANELS: Panels = {Tuned: lambda _: [_progress]}
