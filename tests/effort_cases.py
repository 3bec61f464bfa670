"""Inputs for the effort audit, and its definitions written out densely in float64."""

import numpy as np
import pandas as pd
from scipy.special import expit

import epijax as ej

ALPHA = 0.6577
WORKED = {
    "history": [
        [20, 30, 40, 50],
        [50, 40, 30, 20],
        [40, 40, 40, 40],
        [30, 45, 50, 60],
        [80, 70, 60, 50],
        [60, 90, 30, 60],
    ],
    "scores": [0.3, 0.7, 0.5, 0.2, 0.35, 0.25],
    "groups": list("aaabbb"),
    "inertia": [1, 1, 1, 0.5, 0.5, 0.5],
    "unit": 10,
    "aggregate_unit": 200,
    "bins": 5,
    "min_count": 1,
}


def audit(case, **changes):
    return ej.audits.effort(**{"permutations": 0, "bootstrap": 0, **case, **changes})


def random_case(people, seed=0):
    generator = np.random.default_rng(seed)
    groups = generator.permutation(people) % 2
    return {
        "history": generator.normal(3, 1, (people, 4)),
        "scores": generator.random(people),
        "groups": groups,
        "inertia": np.where(groups, 1, 0.6),
        "unit": 0.7,
        "aggregate_unit": 8,
    }


def dense_effort(case):
    acceleration = np.diff(np.cumsum(case["history"], axis=1), 2, axis=1).mean(axis=1)
    return np.asarray(case["inertia"]) * expit(acceleration / case["unit"])


def dense_violations(case, alpha=ALPHA):
    effort, scores = dense_effort(case), np.asarray(case["scores"])
    aggregate = 2 * expit(np.sum(case["history"], axis=1) / case["aggregate_unit"]) - 1
    gaps = [np.subtract.outer(one, one) for one in (effort, aggregate, scores)]
    distance = np.sqrt(alpha * gaps[0] ** 2 + (1 - alpha) * gaps[1] ** 2)
    return np.maximum(np.abs(gaps[2]) - distance, 0)


def dense_fairness(case, alpha=ALPHA):
    violations = dense_violations(case, alpha)
    return 1 - violations[np.triu_indices(len(violations), 1)].mean()


def grouped_parity(case, bins=10, min_count=10):
    """Pooled parity and coverage, by pandas."""
    place = np.minimum((dense_effort(case) * bins + 1e-9).astype(int), bins - 1)
    cells = pd.Series(case["scores"]).groupby([place, case["groups"]]).agg(["mean", "size"])
    in_bins = cells[cells["size"] >= min_count].groupby(level=0)
    defined = in_bins.size() >= 2
    weights = in_bins["size"].sum()[defined]
    if not defined.any():
        return np.nan, 0
    ratios = (in_bins["mean"].min() / in_bins["mean"].max()).fillna(1)[defined]
    return np.average(ratios, weights=weights), weights.sum() / len(place)
