"""How often each model is right about each group, where the true labels are known."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from epijax.audits.effort_aware.inputs import Sample

ERROR_RATES = "false_positive_rate", "false_negative_rate"
_ROUNDING = 1e-7  # float32 holds 0.7 as a little less
_Z = ndtri(0.975)


def by_group(
    sample: Sample, is_positive: np.ndarray, effort: np.ndarray, threshold: float
) -> pd.DataFrame:
    """A row for each model and group, in which a score from `threshold` on predicts 1."""
    everyone = np.ones(len(sample), bool)

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(sample.group, values, len(sample.groups))

    def rate(name: str, hits: np.ndarray, among: np.ndarray) -> dict[str, np.ndarray]:
        share, low, high = _wilson(total(hits & among), total(among))
        return {name: share, f"{name}_low": low, f"{name}_high": high}

    tables = {}
    for model, scores in zip(sample.models, sample.scores, strict=True):
        is_selected = scores >= threshold - _ROUNDING
        columns: dict[str, Any] = {
            "count": total(everyone).astype(int),
            "mean_effort": total(effort) / total(everyone),
            "base_rate": total(is_positive) / total(everyone),
            **rate("selection_rate", is_selected, everyone),
            **rate("accuracy", is_selected == is_positive, everyone),
            **rate("false_positive_rate", is_selected, ~is_positive),
            **rate("false_negative_rate", ~is_selected, is_positive),
        }
        tables[model] = pd.DataFrame(columns, index=pd.Index(sample.groups, tupleize_cols=False))
    return pd.concat(tables, names=["model", "group"])


def by_model(groups: pd.DataFrame) -> pd.DataFrame:
    """Accuracy over everyone, and the widest gap between two groups in either error rate."""
    models = groups.groupby("model", sort=False)
    correct = (groups["accuracy"] * groups["count"]).groupby("model", sort=False).sum()
    rates = models[list(ERROR_RATES)]
    gaps = (rates.max() - rates.min()).where(rates.count() > 1)
    return pd.DataFrame(
        {
            "accuracy": correct / models["count"].sum(),
            "equalized_odds_difference": gaps.max(axis="columns", skipna=False),
        }
    )


def _wilson(hits: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A share with its 95% score interval, all NaN where there is no trial."""
    trials = np.where(trials > 0, trials, np.nan)
    share = hits / trials
    centre = (hits + _Z**2 / 2) / (trials + _Z**2)
    half_width = _Z * np.sqrt(hits * (1 - share) + _Z**2 / 4) / (trials + _Z**2)
    return share, centre - half_width, centre + half_width
