"""Reasons not to take an audit's figures at face value, in words."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from epijax.audits.effort_aware import draws
from epijax.audits.effort_aware.auditor import Auditor, Figures
from epijax.audits.effort_aware.parity import cell_sums, compared
from epijax.audits.effort_aware.positions import Positions, Settings
from epijax.audits.effort_aware.stability import LARGEST_SHIFT, order
from epijax.errors import listing

_SATURATED, _TOLERATED_SHARE = 5, 0.2
_FLAT = 0.01
_LOW_COVERAGE = 0.5
_FEW_RESAMPLES = 200


def saturation(positions: Positions, settings: Settings) -> str:
    """A warning if the unit is so small that effort is mostly 0 or the inertia."""
    sizes = np.abs(positions.acceleration)
    if (share := np.mean(sizes > _SATURATED * settings.unit)) <= _TOLERATED_SHARE:
        return ""
    return (
        f"Effort is saturated: {share:.0%} of people have an acceleration of over {_SATURATED} "
        f"units, so their effort is 0 or their inertia. Give a unit near {_usual(sizes)}."
    )


def notes(
    auditor: Auditor,
    resampled: Figures,
    table: pd.DataFrame,
    differences: pd.DataFrame,
    alphas: dict[float, np.ndarray],
) -> tuple[str, ...]:
    """Every caveat that applies."""
    return (
        *_scales(auditor),
        *_scores(table),
        *(_groups(auditor, table) if len(auditor.sample.groups) > 1 else ()),
        *_ranking(auditor, table, differences, alphas),
        *_method(auditor, resampled, table),
    )


def _usual(sizes: np.ndarray) -> str:
    return f"{float(f'{np.median(sizes[sizes > 0]):.2g}'):g}"


def _scales(auditor: Auditor) -> Iterator[str]:
    positions, settings = auditor.positions, auditor.settings
    if message := saturation(positions, settings):
        yield message
    elif np.ptp(positions.acceleration) == 0:
        yield "Everyone has the same acceleration, so effort differs only by inertia."
    elif np.abs(positions.drive - 0.5).max() < _FLAT:
        yield (
            "The unit is so large that effort differs only by inertia. Give a unit near "
            f"{_usual(np.abs(positions.acceleration))}."
        )
    sizes = np.abs(positions.total)
    share = np.mean(sizes > _SATURATED * settings.aggregate_unit)
    is_flat = sizes.any() and np.abs(positions.aggregate).max() < _FLAT
    if settings.alpha < 1 and (share > _TOLERATED_SHARE or is_flat):
        fault = "large that all totals" if is_flat else f"small that the totals of {share:.0%}"
        yield f"The aggregate unit is so {fault} look alike. Give one near {_usual(sizes)}."


def _scores(table: pd.DataFrame) -> Iterator[str]:
    if len(flat := table.index[table["score_spread"] < _FLAT]):
        yield (
            f"The scores of {listing(flat)} hardly vary, and a constant is perfectly fair by both "
            "measures. Judge accuracy too."
        )
    elif len(table) > 1:
        leaders = table.index[table["individual_fairness_rank"] == 1]
        spread = table["score_spread"]
        if (spread.drop(leaders[0]) > spread[leaders[0]] + draws.TIE).all():
            yield (
                f"{leaders[0]!r} leads on individual fairness, but its scores also vary least, "
                "which that measure rewards. Judge accuracy too."
            )


def _groups(auditor: Auditor, table: pd.DataFrame) -> Iterator[str]:
    sample, settings = auditor.sample, auditor.settings
    coverage = table["coverage"].iloc[0]
    if coverage == 0:
        yield (
            f"Parity is undefined, as no bin holds two groups of at least {settings.min_count}. "
            "Any verdict on the ranking concerns individual fairness alone. Try fewer bins or a "
            "lower minimum count."
        )
        return
    if coverage < _LOW_COVERAGE:
        yield f"Pooled parity speaks for only {coverage:.0%} of the people."
    sizes = cell_sums(sample, auditor.place, settings.bins, None)
    if (unseen := np.flatnonzero(~compared(sizes, settings.min_count).any(axis=0))).size:
        names = listing(sample.groups[index] for index in unseen)
        yield f"Pooled parity says nothing about {names}, which no bin compares with another group."
    if (chance := table["parity_by_chance"]).min() < 1 - LARGEST_SHIFT:
        yield (
            "A ratio of means is biased low in small bins: groups that are treated alike would "
            f"score about {chance.min():.2f} under {chance.idxmin()!r}. Compare parity with parity "
            "by chance, and not with 1."
        )


def _ranking(
    auditor: Auditor,
    table: pd.DataFrame,
    differences: pd.DataFrame,
    alphas: dict[float, np.ndarray],
) -> Iterator[str]:
    for measure in "individual_fairness", "parity":
        unclear = [
            f"{one!r} from {other!r}"
            for (kind, one, other), row in differences.iterrows()
            if kind == measure
            and row["difference_low"] <= draws.TIE
            and row["difference_high"] >= -draws.TIE
        ]
        if unclear:
            more = f", or {len(unclear) - 6} more pairs" if len(unclear) > 6 else ""
            yield (
                f"By {measure.replace('_', ' ')}, the bootstrap cannot tell "
                f"{', '.join(unclear[:6])}{more}."
            )
    names = list(table.index)
    given = order(alphas[auditor.settings.alpha], names)
    if others := [f"{alpha:g}" for alpha, row in alphas.items() if order(row, names) != given]:
        yield f"The order by individual fairness is different at alpha {', '.join(others)}."


def _method(auditor: Auditor, resampled: Figures, table: pd.DataFrame) -> Iterator[str]:
    settings, people = auditor.settings, len(auditor.sample)
    if not settings.checks:
        yield "The checks were not run, so inertia that is set by group may have made this result."
    if 0 < settings.bootstrap < _FEW_RESAMPLES:
        yield f"Intervals from only {settings.bootstrap} resamples are rough."
    if settings.bootstrap and table["parity"].notna().all():
        if (defined := np.isfinite(resampled.parity.pooled).mean()) < 0.95:
            yield f"Parity's intervals rest on the {defined:.0%} of resamples that define it."
        below = table["parity"] < table["parity_low"] - draws.TIE
        if (outside := below | (table["parity"] > table["parity_high"] + draws.TIE)).any():
            yield (
                f"The parity of {listing(table.index[outside])} lies outside its own interval, as "
                "resampling adds to the ratio's bias. Do not report that interval."
            )
    if auditor.samples_pairs:
        pairs = auditor.drawn_pairs.pairs()[0]
        yield (
            "Pairs were sampled: for individual fairness, the permutations, the bootstrap and the "
            f"other alphas use {pairs:,.0f} of the {people * (people - 1) // 2:,} pairs. Every "
            f"other figure is exact. To use all pairs, raise the limit for sampling to {people:,}."
        )
