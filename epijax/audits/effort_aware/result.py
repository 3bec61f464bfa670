"""What an effort audit returns."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd

from epijax.audits.effort_aware.individual import smooth_violation
from epijax.audits.effort_aware.parity import plane
from epijax.base.result import Result, Section

_MOST_CELLS = 30
_FEWEST_TRIALS = 30  # below which a rate's 95% interval can be over 0.3 wide


@dataclass(frozen=True, eq=False, repr=False)
class EffortAudit(Result):
    """The result of `effort`. For both measures 1 is best, and NaN is undefined or not computed.

    Attributes:
        individual_fairness: How far people of similar effort and aggregate get similar scores. It
            is a float, or a Series by model if the scores were named.
        parity: The smallest group's mean score over the largest, among people of similar effort,
            pooled over the bins. It too is a float or a Series.
        unconditional_parity: The same ratio when effort is ignored.
        coverage: The share of people on whom pooled parity rests.
        table: By model: both measures with 95% intervals, ranks and shares of first places, the
            share of violating pairs, the worst pair, and the parity that chance alone would give.
        differences: By measure and pair of models: the difference, with a paired interval.
        variants: By kind of inertia and model: both measures, their ranks, and coverage.
        flags: A row for each change that another inertia brings.
        bins: By kind of inertia, model and bin: parity, and how often it was defined.
        composition: By model, bin and group: count, share, mean acceleration, inertia and score.
        alphas: By alpha and model: individual fairness and its rank.
        people: By person: group, inertia, acceleration, effort, aggregate and bin.
        notes: Further reasons for care, in words.
        sampled_pairs: Whether the permutations, the bootstrap and `alphas` used a sample of pairs.
        settings: The options in force.
        accuracy: By model and group: count, mean effort, the base rate of `y_true`, and with 95%
            intervals the selection rate, the accuracy and both error rates. None without `y_true`,
            which also adds `accuracy` and `equalized_odds_difference` to `table`.
    """

    individual_fairness: Any
    parity: Any
    unconditional_parity: Any
    coverage: float
    table: pd.DataFrame
    differences: pd.DataFrame
    variants: pd.DataFrame
    flags: pd.DataFrame
    bins: pd.DataFrame
    composition: pd.DataFrame
    alphas: pd.DataFrame
    people: pd.DataFrame
    notes: tuple[str, ...]
    sampled_pairs: bool
    settings: dict[str, Any]
    accuracy: pd.DataFrame | None = None

    @property
    def effort(self) -> np.ndarray:
        """(people,) in the order of the history's rows."""
        return self.people["effort"].to_numpy(copy=True)

    @property
    def stable(self) -> bool | None:
        """Whether no other inertia raised a flag; None without the checks."""
        return self.flags.empty if self.settings["checks"] else None

    @property
    def ranking_stable(self) -> bool | None:
        """Whether no other inertia reorders the models; None for one model or without checks."""
        if len(self.table) < 2 or not self.settings["checks"]:
            return None
        return not any(kind.endswith("_order") for kind in self.flags["kind"])

    def loss(self, scores: Any, *, people: Any = None, temperature: float = 0.01) -> jax.Array:
        """A smooth 1 - individual fairness of new scores, for `jax.grad`, `jit` and `vmap`.

            mean over i < j of h(p_i - p_j - d_ij) + h(p_j - p_i - d_ij)
            h(x) = temperature * softplus(x / temperature)

        Args:
            scores: (people,) in [0, 1], in the order of the history's rows.
            people: (batch,) the rows of the history that `scores` belong to, if they are those of a
                batch. By default `scores` covers everyone.
            temperature: How much the loss is smoothed, in units of score. The loss exceeds the
                exact figure by at most 1.39 times this, and at 0 equals it.

        >>> import jax, numpy as np, epijax as ej
        >>> history, scores = [[1, 2, 3], [1, 2, 3], [3, 2, 1]], np.array([0.2, 0.5, 0.4])
        >>> audit = ej.audits.effort(
        ...     history, scores, None, inertia=1, unit=1, aggregate_unit=6, checks=False)
        >>> [round(3 * slope) for slope in jax.grad(audit.loss)(scores).tolist()]
        [-1, 1, 0]
        """
        places = plane(self.effort, self.people["aggregate"].to_numpy(), self.settings["alpha"])
        return smooth_violation(places, scores, people, temperature)

    @property
    def cautions(self) -> tuple[str, ...]:
        """The flags' messages, and the notes."""
        return (*(f"Flag: {message}" for message in self.flags["message"]), *self.notes)

    def _sections(self) -> list[Section]:
        has_groups = self.people["group"].nunique() > 1
        shown = [_individual(self), *([_parity(self), _composition(self)] if has_groups else [])]
        checks = [_alphas(self), _variants(self, has_groups)] if self.settings["checks"] else []
        errors = [] if self.accuracy is None else [_accuracy(self, self.accuracy)]
        return shown + errors + checks


def _ranked(found: EffortAudit, measure: str, others: dict[str, str]) -> pd.DataFrame:
    names = {
        measure: "value",
        f"{measure}_low": "low",
        f"{measure}_high": "high",
        **(
            {f"{measure}_rank": "rank", f"{measure}_first": "first"} if len(found.table) > 1 else {}
        ),
        **others,
    }
    rows = found.table.sort_values(measure, ascending=False, kind="stable")[list(names)]
    return rows.rename(columns=names).dropna(axis="columns", how="all").reset_index()


def _individual(found: EffortAudit) -> Section:
    others = {name: name for name in ("violating_share", "worst_violation", "worst_pair")}
    rows = _ranked(found, "individual_fairness", others)
    if "worst_pair" in rows:
        rows["worst_pair"] = [list(pair or "-") for pair in rows["worst_pair"]]
    notes = []
    if resamples := found.settings["bootstrap"]:
        notes.append(f"Low and high bound a 95% interval from {resamples:,} resamples of people.")
        notes.append("First: the share of them that the model leads." if len(rows) > 1 else "")
    heading = f"Individual fairness at alpha {found.settings['alpha']:g} (1 is best)"
    return Section(heading, rows, notes)


def _parity(found: EffortAudit) -> Section:
    others = {"parity_by_chance": "by chance", "unconditional_parity": "ignoring effort"}
    heading = f"Parity among people of similar effort (1 is best), covering {found.coverage:.1%}"
    return Section(heading, _ranked(found, "parity", others))


def _accuracy(found: EffortAudit, by_group: pd.DataFrame) -> Section:
    names = {
        "count": "count",
        "mean_effort": "effort",
        "selection_rate": "selected",
        "accuracy": "accuracy",
        "false_positive_rate": "false positives",
        "false_negative_rate": "false negatives",
    }
    rows = by_group[list(names)].rename(columns=names).round(3).reset_index()
    notes = [
        f"False positives are a share of those whose true label is 0, and false negatives of those "
        f"whose label is 1. A score of {found.settings['threshold']:g} or more is selected."
    ]
    if (smallest := _fewest_trials(by_group)) < _FEWEST_TRIALS:
        notes.append(f"One of these rates rests on {smallest} people. See accuracy for intervals.")
    return Section("Accuracy and errors by group", rows, notes)


def _fewest_trials(by_group: pd.DataFrame) -> int:
    rarer_label = np.minimum(by_group["base_rate"], 1 - by_group["base_rate"])
    return round((rarer_label * by_group["count"]).min())


def _composition(found: EffortAudit) -> Section:
    model, count = found.table.index[0], found.settings["bins"]
    cells = found.composition.loc[model].query("compared").reset_index()
    cells.insert(0, "effort", [f"{k / count:.3g}-{(k + 1) / count:.3g}" for k in cells["bin"]])
    columns = ["effort", "group", "count", "share", "mean_acceleration", "mean_inertia"]
    rows = cells[[*columns, "mean_score"] if len(found.table) == 1 else columns]
    note = (
        f"{len(rows) - _MOST_CELLS:,} more rows are not shown." if len(rows) > _MOST_CELLS else ""
    )
    return Section(
        "Who is compared with whom", rows[:_MOST_CELLS], [note if len(rows) else "Nobody."]
    )


def _alphas(found: EffortAudit) -> Section:
    rows = found.alphas["individual_fairness"].unstack("alpha").reindex(found.table.index)
    heading = "Individual fairness by alpha, the weight on effort"
    return Section(heading, rows.rename(columns="{:g}".format).reset_index())


def _variants(found: EffortAudit, has_groups: bool) -> Section:
    measures = ["individual_fairness", "parity"][: 1 + has_groups]
    suffixes = ["", "_rank"][: 1 + (len(found.table) > 1)]
    columns = [measure + suffix for measure in measures for suffix in suffixes]
    rows = (
        found.variants[[*columns, "coverage"] if has_groups else columns]
        .astype(float)
        .reset_index()
    )
    is_partial = has_groups and found.variants["parity"].isna().any()
    proviso = ", but parity is not always defined" if is_partial else ""
    verdicts = {
        True: f"The ranking survives these checks{proviso}.",
        False: "THE RANKING DOES NOT SURVIVE these checks.",
        None: "",
    }
    notes = [verdicts[found.ranking_stable], "Nothing is flagged." if found.stable else ""]
    return Section("Under other inertia", rows.rename(columns={"variant": "inertia"}), notes)
