"""Summaries over random draws, some of which may be undefined (NaN)."""

import numpy as np

# Scores that differ by less are tied: float32 pairs cannot tell them apart.
TIE = 1e-7


def mean(draws: np.ndarray) -> np.ndarray:
    """Over the first axis, where defined."""
    defined = np.isfinite(draws).sum(axis=0)
    return np.nansum(draws, axis=0) / np.where(defined > 0, defined, np.nan)


def interval(draws: np.ndarray) -> np.ndarray:
    """(2, ...) the middle 95% over the first axis, where defined."""
    if not draws.size:
        return np.full((2, *draws.shape[1:]), np.nan)
    never = np.isnan(draws).all(axis=0)
    return np.where(never, np.nan, np.nanpercentile(np.where(never, 0, draws), [2.5, 97.5], axis=0))


def ranks(values: np.ndarray) -> np.ndarray:
    """(..., models) 1 for the highest. Tied models share the better rank."""
    above = (values[..., None, :] > values[..., None] + TIE).sum(axis=-1)
    return np.where(np.isnan(values), np.nan, 1 + above)


def first_places(draws: np.ndarray) -> np.ndarray:
    """(models,) each one's share of the draws that it leads. A tie is split."""
    leads = ranks(draws) == 1
    leaders = leads.sum(axis=-1, keepdims=True)
    return mean(leads / np.where(leaders > 0, leaders, np.nan))
