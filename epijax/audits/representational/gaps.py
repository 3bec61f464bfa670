"""The gap in outcomes that a rule for deciding leaves: group 1's mean minus group 0's."""

import numpy as np


def contrast(in_one: np.ndarray) -> np.ndarray:
    """Weights whose product with any column is the gap between the groups' means."""
    return np.where(in_one, 1 / in_one.sum(), -1 / (~in_one).sum())


def expected(outcomes: np.ndarray, rule: np.ndarray) -> np.ndarray:
    """Each row's outcome when it gets decision 1 with probability `rule`."""
    return outcomes[0] + rule * (outcomes[1] - outcomes[0])


def floor(in_one: np.ndarray, least: np.ndarray, most: np.ndarray) -> float:
    """The smallest absolute gap, when each row's outcome can lie between two bounds."""
    low = least[in_one].mean() - most[~in_one].mean()
    high = most[in_one].mean() - least[~in_one].mean()
    return float(max(low, -high)) if max(low, -high) > 1e-9 else 0.0


def estimate(in_one: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """The gap between the groups' means, and its standard error."""
    variance = sum(values[g].var() / max(g.sum() - 1, 1) for g in (in_one, ~in_one))
    return float(contrast(in_one) @ values), float(np.sqrt(variance))


def checked(
    outcomes: np.ndarray,
    observed: np.ndarray,
    rule: np.ndarray,
    decision: np.ndarray,
    outcome: np.ndarray,
) -> np.ndarray:
    """Like `expected`, but doubly robust: its mean is right if either of the two models is.

    The outcome model's errors are added back, each weighted by how much likelier the rule makes
    the decision that was taken.
    """
    weights = np.where(decision == 1, rule / observed, (1 - rule) / (1 - observed))
    return expected(outcomes, rule) + weights * (outcome - expected(outcomes, decision))


def within_group_variance(in_one: np.ndarray, values: np.ndarray) -> float:
    """The two groups' variances, weighted by their sizes."""
    return float(sum(members.mean() * values[members].var() for members in (in_one, ~in_one)))
