"""What `disparities` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from epijax.audits.representational import confounding, inputs
from epijax.audits.representational.cautions import NEGLIGIBLE_GAP
from epijax.audits.representational.lfr import fit_lfr
from epijax.audits.representational.models import (
    Reader,
    Rule,
    log_odds,
    observed_logits,
    potential_outcomes,
)
from epijax.audits.representational.objective import (
    Correction,
    contrast,
    doubly_robust,
    estimate,
    expected,
    within_group_variance,
)
from epijax.base.categories import binary
from epijax.base.checks import NON_NEGATIVE, one_number, whole_number
from epijax.base.randomness import numpy_generator
from epijax.base.result import Result, Section
from epijax.errors import InputError

_MEANINGS = {
    "observed_gap": "with decisions as they are",
    "equal_treatment_gap": "if group 1 were decided on as group 0 is",
    "residual_gap": "after the correction, as the models predict",
    "checked_gap": "the same, adjusted by the recorded outcomes",
    "standard_error": "of the checked gap",
    "floor": "the least that any rule could leave",
    "one_group_floor": "the least if only group 1's decisions change",
}


@dataclass(frozen=True, eq=False)
class Parts:
    """What a fit needs in order to decide on new rows, and to train the baseline."""

    reader: Reader
    observed_model: Any
    outcome_model: Any
    correction: Correction
    design: np.ndarray
    decision: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Disparities(Result):
    """The result of `disparities`. A gap is group 1's mean outcome minus group 0's.

    Attributes:
        observed_gap: The gap that the models predict for the observed decision.
        residual_gap: The gap that they predict for the desired decision. The correction was fitted
            to make it small, so it is optimistic.
        checked_gap: The residual gap again, adjusted by the recorded outcomes. It is NaN if there
            were none.
        standard_error: The standard error of `checked_gap`. It is NaN without recorded outcomes.
        equal_treatment_gap: The gap if group 1 were decided on as group 0 is.
        floor: The smallest absolute gap that any rule for deciding could leave.
        one_group_floor: The same, if group 0's decisions stay as they are.
        groups: For groups 0 and 1: `people`, the `mean_shift` in log-odds, and the rates of the
            decision and the outcome before and after.
        nodes: For each active node: its `weight` w, the share of people in its `reach`, and what it
            does in `words`.
        weights: For each node and `term`: the standardised `weight`, and the `coefficient` in the
            feature's own units. The node adds sign(w) * max(0, sum of coefficient * term).
        size: The sum of the correction's absolute weights.
        loss: What the search minimised: (1 - sparsity) * abs(residual_gap) + sparsity * size.
        start_losses: Each random start's final loss, on the rows that the search used.
        agreeing_starts: The number of starts that came within 2% of the best loss.
        searched_rows: The number of rows that the search used.
        cautions: The reasons to doubt the fit, each with a remedy.
        e_value: The least risk ratio that an unrecorded trait would need, with both the decision
            and the outcome, to undo the whole change in the gap. NaN if nothing changes.
        e_value_low: The same for the nearer end of that change's 95% interval; 1 if the interval
            holds 0, and NaN without recorded outcomes.
    """

    observed_gap: float
    residual_gap: float
    checked_gap: float
    standard_error: float
    equal_treatment_gap: float
    floor: float
    one_group_floor: float
    groups: pd.DataFrame
    nodes: pd.DataFrame
    weights: pd.DataFrame
    size: float
    loss: float
    start_losses: np.ndarray
    agreeing_starts: int
    searched_rows: int
    cautions: tuple[str, ...]
    _parts: Parts
    e_value: float = np.nan
    e_value_low: float = np.nan

    @property
    def no_change(self) -> bool:
        """Whether leaving the decision alone has the lowest loss."""
        return self.nodes.empty

    @property
    def infeasible(self) -> bool:
        """Whether no rule for deciding can close the gap."""
        return self.floor > 0

    @property
    def one_group_suffices(self) -> bool:
        """Whether changing only group 1's decisions can close the gap."""
        return self.one_group_floor == 0

    @property
    def table(self) -> pd.DataFrame:
        """The gaps, a row each."""
        values = pd.Series({name: getattr(self, name) for name in _MEANINGS}, name="value")
        return values.dropna().rename_axis("figure").to_frame()

    @property
    def description(self) -> str:
        """The correction and what it achieves, a sentence or two per line."""
        zero, one = self.groups.index
        lines = list(self.nodes["words"]) or ["The lowest loss comes from changing nothing."]
        change = f"goes from {self.observed_gap:+.3f} to {round(self.residual_gap, 3) + 0:+.3f}"
        if self.no_change:
            change = f"stays at {self.observed_gap:+.3f}"
        lines.append(f"The predicted gap in outcomes, [{one}] minus [{zero}], {change}.")
        if not self.no_change:
            rates = [
                f"from {row.outcome_before:.3f} to {row.outcome_after:.3f} for {row.Index}"
                for row in self.groups.itertuples()
            ]
            lines.append(f"The outcome's rate goes {rates[0]}, and {rates[1]}.")
        if not np.isnan(self.e_value):
            lines.append(confounding.in_words(self.e_value, self.e_value_low))
        if self.infeasible:
            lines.append(f"Zero disparity is infeasible: no rule leaves under {self.floor:.3g}.")
        elif not self.one_group_suffices:
            lines.append(f"Changing only the decisions on {one} cannot close it.")
        if abs(self.residual_gap) > self.floor + NEGLIGIBLE_GAP:
            lines.append("A larger correction could narrow it further: lower the sparsity.")
        return "\n".join(lines)

    def observed(self, features: Any, group: Any) -> np.ndarray:
        """Each row's probability of decision 1 as it is now taken, of shape (rows,).

        Args:
            features: Rows with the columns on which the audit was fitted: a DataFrame, or an array
                of shape (rows, features).
            group: Each row's group, with the labels that were given to `disparities`.
        """
        rows = self._parts.reader(features, group)
        return expit(observed_logits(self._parts.observed_model, rows))

    def desired(self, features: Any, group: Any) -> np.ndarray:
        """Each row's probability of decision 1 after the correction, of shape (rows,).

        Args:
            features: Rows with the columns on which the audit was fitted: a DataFrame, or an array
                of shape (rows, features).
            group: Each row's group, with the labels that were given to `disparities`.
        """
        rows = self._parts.reader(features, group)
        logits = observed_logits(self._parts.observed_model, rows)
        return expit(logits + self._parts.correction.shift(rows.design))

    def shift(self, features: Any, group: Any) -> np.ndarray:
        """What the correction adds to each row's log-odds, of shape (rows,).

        Args:
            features: Rows with the columns on which the audit was fitted: a DataFrame, or an array
                of shape (rows, features).
            group: Each row's group, with the labels that were given to `disparities`.
        """
        return self._parts.correction.shift(self._parts.reader(features, group).design)

    def lfr(self, *, prototypes: int = 5, parity: float = 1.0, random_seed: Any = 0) -> Rule:
        """Train Learning Fair Representations on the same rows, as a baseline for `evaluate`.

        That method makes the groups' decisions alike, and never sees the outcome.

        Args:
            prototypes: The number of prototypes, at least 2. Each row is represented by how near it
                lies to each of them.
            parity: The weight on making the groups alike, against predicting the decision. It is at
                least 0.
            random_seed: Seeds the starting points of the training: an integer or a JAX key.

        Returns:
            A function of (features, group) that gives each row's probability of decision 1, as
            `desired` does.
        """
        parts = self._parts
        options = (
            whole_number("prototypes", prototypes, 2),
            one_number("parity", parity, NON_NEGATIVE),
            numpy_generator(random_seed),
        )
        return fit_lfr(parts.reader, parts.design, parts.decision, *options)

    def evaluate(
        self,
        features: Any,
        group: Any,
        decision: Any,
        outcome: Any = None,
        *,
        outcome_model: Any = None,
        rules: Mapping[str, Rule] | None = None,
    ) -> pd.DataFrame:
        """Score the observed decision, the desired one and any other rules on some rows.

        It is best to give rows on which the audit was not fitted.

        Args:
            features: Rows with the columns on which the audit was fitted: a DataFrame, or an array
                of shape (rows, features).
            group: Each row's group, with the labels that were given to `disparities`. Both groups
                must be present.
            decision: The decision that was taken about each row, as 0 or 1.
            outcome: Each row's recorded outcome: 0, 1 or a probability. If it is given, the table
                also has a `checked_gap` and its `standard_error`.
            outcome_model: `f(features, group, decision)`, each row's expected outcome, by which the
                gap is scored. Give the true model if you know it. By default it is the fit's own.
            rules: A mapping from names to other rules for deciding. Each is a function of
                (features, group), as `desired` is.

        Returns:
            A DataFrame with a row per rule. It has the signed `gap`, and its absolute value, the
            `disparity`. `accuracy` is how often a probability above 0.5 matches the decision.
            `consistency` is the variance within groups of the rule's change to the observed log
            odds, and lower is better.
        """
        parts, rules = self._parts, rules or {}
        if not isinstance(rules, Mapping) or {"observed", "desired"} & set(rules):
            raise InputError(
                "rules must map names other than 'observed' and 'desired' to functions. Give it "
                "as in {'lfr': fit.lfr()}."
            )
        people = inputs.alignment_of(features, group=group, decision=decision, outcome=outcome)
        rows = parts.reader(features, group, people)
        in_one = rows.in_one
        if in_one.all() or not in_one.any():
            raise InputError("group is the same in every row. Give rows of both groups.")
        decision = binary(people, "decision", decision)
        if outcome is not None:
            outcome = inputs.shares(people, "outcome", outcome)
        model = parts.outcome_model if outcome_model is None else outcome_model
        outcomes = potential_outcomes(model, rows)
        logits = observed_logits(parts.observed_model, rows)
        shifts = {"observed": np.zeros(len(rows)), "desired": parts.correction.shift(rows.design)}
        for name, rule in rules.items():
            shifts[name] = log_odds(rows.ask(f"rules[{name!r}]", rule)) - logits
        scores = {}
        for name, shift in shifts.items():
            chance = expit(logits + shift)
            gap = contrast(in_one) @ expected(outcomes, chance)
            scores[name] = {
                "gap": gap,
                "disparity": abs(gap),
                "accuracy": np.mean((logits + shift > 0) == decision),
                "consistency": within_group_variance(in_one, shift),
            }
            if outcome is not None:
                checked = doubly_robust(outcomes, expit(logits), chance, decision, outcome)
                found = estimate(in_one, checked)
                scores[name] |= zip(("checked_gap", "standard_error"), found, strict=True)
        return pd.DataFrame.from_dict(scores, orient="index").rename_axis("rule")

    def _sections(self) -> list[Section]:
        (zero, one), gaps = self.groups.index, rounded(self.table)
        gaps["meaning"] = gaps["figure"].map(_MEANINGS)
        gaps["figure"] = gaps["figure"].str.replace("_", " ")
        checks = [
            f"{self.agreeing_starts} of {len(self.start_losses)} starts came within 2% of the best "
            f"loss, searching on {self.searched_rows:,} rows.",
            "" if self.cautions else "No check failed.",
            "No check can show that nothing unrecorded drives both the decision and the outcome.",
        ]
        return [
            Section("The correction", notes=self.description.split("\n")),
            Section(f"Gaps in outcomes: group 1 [{one}] minus group 0 [{zero}]", gaps),
            Section("By group", rounded(self.groups), ["The shift is in log-odds."]),
            Section("Checks", notes=checks),
        ]


def rounded(table: pd.DataFrame) -> pd.DataFrame:
    """For a section, in which a gap of -1e-12 shows as 0."""
    return (table.round(4) + 0).reset_index()
