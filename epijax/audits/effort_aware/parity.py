"""Group fairness: the groups' mean scores, compared among people of similar effort."""

from typing import NamedTuple

import numpy as np

from epijax.audits.effort_aware.inputs import Sample
from epijax.audits.effort_aware.positions import Settings

# Without it, rounding would put an effort of 0.3 in the bin below 0.3.
_EDGE = 1e-9


class Parity(NamedTuple):
    """NaN marks what is undefined. Stacked over draws, each field gains a first axis."""

    by_bin: np.ndarray  # (models, bins)
    counted: np.ndarray  # (bins,) people who count, in the bins that are defined
    pooled: np.ndarray  # (models,)
    coverage: np.ndarray  # ()
    unconditional: np.ndarray  # (models,)


def bin_of(effort: np.ndarray, bins: int) -> np.ndarray:
    """(people,) equal bins on [0, 1], of which the last includes 1."""
    return np.minimum(np.floor(effort * bins + _EDGE), bins - 1).astype(int)


def cell_sums(
    sample: Sample, place: np.ndarray, bins: int, values: np.ndarray | None
) -> np.ndarray:
    """(bins, groups) sums of (people,) values, or headcounts for None."""
    groups = len(sample.groups)
    return np.bincount(place * groups + sample.group, values, bins * groups).reshape(bins, groups)


def parity(
    sample: Sample, place: np.ndarray, settings: Settings, counts: np.ndarray | None = None
) -> Parity:
    """Smallest group mean over largest, in each person's bin `place`; `counts` resample them."""
    sizes = cell_sums(sample, place, settings.bins, counts)
    weighted = sample.scores if counts is None else sample.scores * counts
    sums = np.array([cell_sums(sample, place, settings.bins, scores) for scores in weighted])
    counted = (sizes * compared(sizes, settings.min_count)).sum(axis=1)
    by_bin = _ratio(sums, sizes, settings.min_count)
    return Parity(
        by_bin=by_bin,
        counted=counted,
        pooled=np.nan_to_num(by_bin) @ counted / (counted.sum() or np.nan),
        coverage=counted.sum() / sizes.sum(),
        unconditional=_ratio(sums.sum(axis=1), sizes.sum(axis=0), 1),
    )


def compared(sizes: np.ndarray, min_count: int) -> np.ndarray:
    """Which of (..., groups) cells are large enough, and have another such cell beside them."""
    is_large = sizes >= min_count
    return is_large & (is_large.sum(axis=-1, keepdims=True) >= 2)


def stack(draws: list[Parity]) -> Parity:
    """The draws along a new first axis."""
    return Parity(*map(np.array, zip(*draws, strict=True)))


def _ratio(sums: np.ndarray, sizes: np.ndarray, min_count: int) -> np.ndarray:
    counts, means = compared(sizes, min_count), sums / np.maximum(sizes, 1)
    least, most = np.where(counts, means, 1).min(axis=-1), np.where(counts, means, 0).max(axis=-1)
    ratio = np.divide(least, most, out=np.ones_like(most), where=most > 0)
    return np.where(counts.any(axis=-1), ratio, np.nan)
