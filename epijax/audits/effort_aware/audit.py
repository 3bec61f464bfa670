"""Are people who made similar effort scored alike?"""

import dataclasses
from typing import Any

import numpy as np

from epijax.audits.effort_aware import accuracy, cautions, tables
from epijax.audits.effort_aware.auditor import Auditor
from epijax.audits.effort_aware.inputs import has_names, read_sample
from epijax.audits.effort_aware.parity import Settings
from epijax.audits.effort_aware.result import EffortAudit
from epijax.base.checks import UNIT, one_number, whole_number
from epijax.base.progress import progress_bar
from epijax.base.randomness import numpy_generator
from epijax.errors import InputError, warn

ALPHA = 0.6577
_MOST_BINS = 1000


def effort(
    history: Any,
    scores: Any,
    groups: Any,
    *,
    inertia: Any = None,
    rates: Any = None,
    unit: float,
    aggregate_unit: float,
    y_true: Any = None,
    threshold: float = 0.5,
    undesirable: bool = False,
    include_first: bool = False,
    alpha: float = ALPHA,
    bins: int = 10,
    min_count: int = 10,
    individual_inertia: Any = None,
    checks: bool = True,
    permutations: int = 200,
    bootstrap: int = 1000,
    sample_above: int = 10_000,
    random_seed: Any = 0,
    progress: bool = True,
) -> EffortAudit:
    """Audit scores for effort-aware fairness (arXiv 2505.19317), and rank several models.

        A = (x[last] - x[second]) / (periods - 2)       E = inertia * sigmoid(A / unit)
        Z = 2 * sigmoid(sum of x / aggregate_unit) - 1
        d_ij = sqrt(alpha * (E_i - E_j)^2 + (1 - alpha) * (Z_i - Z_j)^2)
        individual fairness = 1 - mean over i < j of max(0, |p_i - p_j| - d_ij)
        parity = smallest group mean of p / largest, in each bin of E

    Args:
        history: (people, periods) one feature at three or more equally spaced times, oldest first.
            If it is a DataFrame, the other pandas arguments are matched to its index.
        scores: (people,) in [0, 1], or a mapping or DataFrame of such by model.
        groups: (people,) labels; a DataFrame of such, for intersections named as "f & 30"; or None
            for individual fairness alone.
        inertia: The disadvantage to overcome, in [0, 1]: a number, (people,) or a mapping by group.
        rates: In place of `inertia`, a mapping by group that is divided by its largest value.
        unit: The acceleration that counts as large, in the feature's own units.
        aggregate_unit: Likewise for the feature's total over all periods.
        y_true: (people,) what the scores predict, as 0 or 1. The result then has `accuracy`, with
            the accuracy and the error rates of each group.
        threshold: The score from which a model counts as predicting 1.
        undesirable: Whether effort makes the feature fall, as with arrests.
        include_first: Measure A from the first period, which otherwise drops out.
        alpha: The weight on effort. The default comes from people's ratings of incomes.
        bins: Equal bins of effort on [0, 1].
        min_count: The fewest members with which a group counts in a bin.
        individual_inertia: (people,) each person's own inertia, for one more check.
        checks: Whether to vary inertia and alpha, and to bootstrap. Inertia that is set by group
            can make a group-blind score look unfair, and only the checks reveal that.
        permutations: How often inertia is permuted across all people; 0 for never.
        bootstrap: Resamples of people for the intervals; 0 for none.
        sample_above: Above this many people, the permutations, bootstrap and alphas sample pairs.

    >>> import epijax as ej
    >>> history = [[20, 30, 40, 50], [50, 40, 30, 20], [30, 45, 50, 60], [80, 70, 60, 50]]
    >>> audit = ej.audits.effort(
    ...     history, [0.3, 0.7, 0.2, 0.35], ["a", "a", "b", "b"], inertia={"a": 1, "b": 0.5},
    ...     unit=10, aggregate_unit=200, bins=5, min_count=1, permutations=20, bootstrap=20)
    >>> audit.effort.round(2).tolist(), round(audit.parity, 2), audit.stable
    ([0.73, 0.27, 0.34, 0.13], 0.29, False)
    """
    checks = _switch("checks", checks)
    settings = Settings(
        unit=one_number("unit", unit),
        aggregate_unit=one_number("aggregate_unit", aggregate_unit),
        undesirable=_switch("undesirable", undesirable),
        include_first=_switch("include_first", include_first),
        alpha=one_number("alpha", alpha, UNIT),
        bins=whole_number("bins", bins, 1),
        min_count=whole_number("min_count", min_count, 1),
        checks=checks,
        permutations=whole_number("permutations", permutations, 0) * checks,
        bootstrap=whole_number("bootstrap", bootstrap, 0) * checks,
        sample_above=whole_number("sample_above", sample_above, 0),
    )
    if settings.bins > _MOST_BINS:
        raise InputError(f"bins is {bins:,}. Give at most {_MOST_BINS:,}.")
    if individual_inertia is not None and not checks:
        raise InputError("individual_inertia serves only the checks. Leave it out, or run them.")
    threshold = one_number("threshold", threshold, UNIT)
    sample = read_sample(
        history,
        scores,
        groups,
        inertia=inertia,
        rates=rates,
        individual_inertia=individual_inertia,
        outcomes=y_true,
    )

    with progress_bar(settings.permutations + settings.bootstrap, "draws", progress) as bar:
        auditor = Auditor(sample, settings, numpy_generator(random_seed), bar.update)
        if message := cautions.saturation(auditor.positions, settings):
            warn(message)
        variants, alphas, resampled = auditor.variants(), auditor.alphas(), auditor.resampled()
        table = tables.models(auditor, resampled)
    differences = tables.differences(sample.models, auditor.given, resampled)
    options, errors = dataclasses.asdict(settings), None
    if sample.outcomes is not None:
        errors = accuracy.by_group(sample, sample.outcomes, auditor.effort, threshold)
        table = table.join(accuracy.by_model(errors))
        options["threshold"] = threshold

    def by_model(column: str) -> Any:
        return table[column].copy() if has_names(scores) else float(table[column].iloc[0])

    return EffortAudit(
        individual_fairness=by_model("individual_fairness"),
        parity=by_model("parity"),
        unconditional_parity=by_model("unconditional_parity"),
        coverage=float(table["coverage"].iloc[0]),
        table=table,
        differences=differences,
        variants=tables.variants(sample.models, variants),
        flags=cautions.flags(variants, sample.models),
        bins=tables.bins(sample.models, variants, resampled),
        composition=tables.composition(auditor),
        alphas=tables.alphas(sample.models, alphas),
        people=tables.people(auditor),
        notes=cautions.notes(auditor, resampled, table, differences, alphas),
        sampled_pairs=auditor.samples_pairs,
        settings=options,
        accuracy=errors,
    )


def _switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} is {value!r}. Give True or False.")
    return bool(value)
