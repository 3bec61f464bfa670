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

    Here x is a person's history, A its acceleration, E their effort, Z their aggregate and p their
    score. The distance d says how unlike two people are.

    Args:
        history: (people, periods) one feature at three or more equally spaced times, oldest first.
            If it is a DataFrame, the other pandas arguments are matched to its index.
        scores: (people,) a model's scores, in [0, 1]. For several models, give a mapping from their
            names to scores, or a DataFrame with a column for each.
        groups: (people,) each person's group. The columns of a DataFrame are intersected, which
            gives names such as "f & 30". With None, only individual fairness is measured.
        inertia: The disadvantage that a person has to overcome, in [0, 1]: one number, a (people,)
            array or a mapping by group. Give either this or `rates`.
        rates: In place of `inertia`, a rate of disadvantage for each group, as a mapping. The rates
            are divided by the largest to give the inertia.
        unit: The acceleration that counts as large, in the feature's own units.
        aggregate_unit: The total of the feature over all periods that counts as large, in the
            feature's own units.
        y_true: (people,) what the scores predict, as 0 or 1. The result then has `accuracy`, with
            the accuracy and the error rates of each group.
        threshold: The score from which a model counts as predicting 1. It is used only with
            `y_true`.
        undesirable: Whether effort makes the feature fall, as with arrests.
        include_first: Whether to measure the acceleration from the first period, which otherwise
            drops out of it.
        alpha: The weight of effort against the aggregate in the distance, in [0, 1]. The default
            comes from people's ratings of incomes.
        bins: The number of equal bins into which effort on [0, 1] is cut for parity.
        min_count: The fewest members with which a group counts in a bin.
        individual_inertia: (people,) each person's own inertia. If it is given, the checks also try
            it in place of `inertia`.
        checks: Whether to vary inertia and alpha, and to bootstrap. Inertia that is set by group
            can make a group-blind score look unfair, and only the checks reveal that.
        permutations: How many times the checks shuffle inertia across all people. With 0 they do
            not.
        bootstrap: The number of resamples of people behind the intervals. With 0 there are none.
        sample_above: With more people than this, the permutations, the bootstrap and the other
            values of alpha use a sample of the pairs of people, and not all pairs.
        random_seed: Seeds the permutations, the bootstrap and any sample of pairs: an integer or a
            JAX key.
        progress: Whether to show a progress bar during long work.

    Returns:
        An `EffortAudit`, with both measures for each model and the outcome of the checks.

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
