"""How strong an unmeasured confounder would have to be to undo a correction.

A correction gives some people the decision that they did not get. Their outcome is predicted from
others who did get it, and a confounder can bias that prediction by at most the factor

    B = R * R / (2 * R - 1),

if its risk ratios with the decision and with the outcome are both at most R (Ding and VanderWeele,
Epidemiology 27, 2016). The E-value is the R whose B leaves the gap where it was (VanderWeele and
Ding, Annals of Internal Medicine 167, 2017).
"""

import numpy as np
from scipy.optimize import brentq

from epijax.audits.representational.objective import contrast

_LARGEST_BIAS = 1e6


def e_value(
    in_one: np.ndarray,
    outcomes: np.ndarray,
    observed: np.ndarray,
    desired: np.ndarray,
    assured: float = 1.0,
) -> float:
    """The least R that could undo the change in the gap; NaN if there is no change.

    Args:
        in_one: (rows,) who is in group 1.
        outcomes: (2, rows) the predicted outcome after decisions 0 and 1.
        observed: (rows,) the probability of decision 1 now.
        desired: (rows,) that after the correction.
        assured: The part of the change that is beyond sampling error, and so is left to undo.

    A decision that doubles the outcome's rate has the E-value 2 + sqrt(2):

    >>> outcomes = np.array([[0.2, 0.2], [0.4, 0.4]])
    >>> round(e_value(np.array([False, True]), outcomes, np.full(2, 0.5), np.array([0.5, 0.7])), 3)
    3.414
    """
    is_raised = desired > observed
    old = np.where(is_raised, outcomes[0], outcomes[1])
    new = np.where(is_raised, outcomes[1], outcomes[0])
    weights = contrast(in_one) * np.abs(desired - observed)
    change = weights @ (new - old)
    if change == 0:
        return np.nan
    weights = weights * np.sign(change)

    def left_under(bias: float) -> float:
        least_favourable = np.where(weights > 0, new / bias, np.minimum(new * bias, 1))
        return weights @ (least_favourable - old) - (1 - assured) * abs(change)

    if assured <= 0:
        return 1.0
    if left_under(_LARGEST_BIAS) > 0:
        return np.inf
    bias = brentq(left_under, 1, _LARGEST_BIAS)
    return float(bias + np.sqrt(bias * (bias - 1)))


def in_words(value: float, lowest: float) -> str:
    """The E-value and that of the nearer 95% limit, for a reader who knows neither term."""
    if np.isinf(value):
        return "No confounder could undo the whole change in the gap."
    limit = "" if np.isnan(lowest) else f" At {lowest:.2f}, the change would be within its error."
    return (
        f"The E-value is {value:.2f}: to undo the whole change, an unrecorded trait must be that "
        f"many times as common under one decision, and make the outcome that much likelier.{limit}"
    )
