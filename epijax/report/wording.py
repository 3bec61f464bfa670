"""Names and numbers as the reader of a page expects them."""

import math

import numpy as np

from epijax.model.parameters import split_group

_NAMES = {
    "bias.factor": "bias factor",
    "bias.solidarity": "solidarity",
    "threshold": "mean threshold",
    "slope": "rise in the log odds per unit of exposure",
    "weight": "weight of the relation",
    "response": "response to one unit of an offer",
    "spontaneous.log_degree": "change in the log odds of adopting unprompted with log(1 + ties)",
    "dynamics.by_adopters": "chance per step that an adopter passes the word on",
    "dynamics.by_others": "chance per step that a non-adopter passes the word on",
    "dynamics.join": "chance of adopting on hearing of it",
    "noise": "spread of the thresholds",
    "spontaneous": "chance per step of adopting unprompted",
    "spontaneous.log_step": "trend in the log odds of adopting unprompted",
    "adoption": "adoption",
    "voice": "share of attention",
    "cost": "cost",
    "waiting_gap": "gap in waiting time",
}
_SLOPES = {"threshold": "the threshold", "spontaneous": "the log odds of adopting unprompted"}
_SMALLEST = 0.001  # that is written out


def name_in_words(name: str) -> str:
    """That of a fitted number or of a metric, such as "bias factor (women)"."""
    owner, dot, covariate = name.partition(".")
    if dot and owner in _SLOPES and name not in _NAMES:
        column, is_category, category = covariate.partition("=")
        unit = f"where {column} is {category}" if is_category else f"per unit of {covariate}"
        return f"change in {_SLOPES[owner]} {unit}"
    field, group = split_group(name)
    words = _NAMES.get(field, field.removeprefix("dynamics.").replace("_", " "))
    return words if group is None else f"{words} ({group})"


def plain(number: float) -> str:
    """Three significant digits, and never an exponent."""
    if math.isnan(number):
        return "-"
    if abs(number) < _SMALLEST:
        return "about 0" if number else "0"
    if abs(number) >= 1000:
        return f"{number:,.0f}"
    return np.format_float_positional(number, 3, fractional=False, trim="-")


def span_in_words(low: float, high: float, least: float = -math.inf) -> str:
    """An interval of a number that cannot be below `least`. An end may be open."""
    if math.isnan(low):
        return "-"
    if math.isinf(high):
        return "any value" if low <= least else f"{plain(low)} or more"
    return f"{plain(high)} or less" if math.isinf(low) else f"{plain(low)} to {plain(high)}"


def points(part: float) -> str:
    """A change in a rate, in percentage points."""
    if math.isnan(part):
        return "-"
    rounded = round(100 * part, 2)
    return f"{rounded:+.2f}" if rounded else "0.00"


def percent(part: float) -> str:
    return "-" if math.isnan(part) else f"{part:.1%}"


def p_in_words(p_value: float) -> str:
    """For a cell of a table."""
    return f"under {_SMALLEST}" if p_value < _SMALLEST else plain(float(f"{p_value:.2g}"))
