"""The reasons to doubt a fit, each with its remedy."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from epijax.audits.representational.objective import estimate

NEGLIGIBLE_GAP = 0.005
_FEWEST_DECISIONS = 20
_RARE = 0.02
_BEYOND_BOTH_GROUPS = 0.2  # for a group's rate of decisions
_BEYOND_ANYONE = 0.1  # for one person's probability
_WEAK_CONFOUNDER = 1.5


def about_the_table(
    table: pd.DataFrame, columns: Mapping[str, np.ndarray], names: list[str]
) -> Iterator[str]:
    """`columns` holds the group, and the decision and outcome if a model was fitted to them."""
    for feature, values in table.items():
        codes, levels = pd.factorize(values, use_na_sentinel=False)
        if len(levels) > len(table) / 10:
            continue
        for role, column in columns.items():
            if (pd.Series(column).groupby(codes).nunique() == 1).all():
                yield (
                    f"Feature {feature!r} gives away the {role}, so the models cannot tell the "
                    "two apart. Leave it out."
                )
    if "decision" not in columns:
        return
    for s, name in enumerate(names):
        taken = columns["decision"][columns["group"] == s]
        for h in 0, 1:
            if (count := (taken == h).sum()) < _FEWEST_DECISIONS:
                yield (
                    f"Only {count} row(s) of {name} have decision {h}, too few to learn from. "
                    "Collect more rows."
                )


def about_overlap(observed: np.ndarray, desired: np.ndarray) -> Iterator[str]:
    """Whether the correction relies on outcomes of decisions that such people hardly ever get."""
    change = desired - observed
    is_rare = np.where(change > 0, observed, 1 - observed) < _RARE
    if np.abs(change[is_rare]).sum() > 0.2 * np.abs(change).sum():
        yield (
            f"{np.abs(change[is_rare]).sum() / np.abs(change).sum():.0%} of the changed decisions "
            f"are ones that such people now get under {_RARE:.0%} of the time, so their outcomes "
            "are extrapolated. Try the correction on a small scale, or supply an outcome model."
        )


def about_range(
    in_one: np.ndarray, observed: np.ndarray, desired: np.ndarray, names: list[str]
) -> Iterator[str]:
    """Whether the correction asks for rates of the decision that the table has nowhere."""
    groups = ~in_one, in_one
    rates = [observed[members].mean() for members in groups]
    low, high = np.quantile(observed, [_RARE, 1 - _RARE])
    is_unlike_anyone = (desired < low - _BEYOND_ANYONE) | (desired > high + _BEYOND_ANYONE)
    for name, members, before in zip(names, groups, rates, strict=True):
        after = desired[members].mean()
        beyond = max(after - max(rates), min(rates) - after)
        if beyond > _BEYOND_BOTH_GROUPS:
            reason = f"the groups have {rates[0]:.0%} and {rates[1]:.0%}"
        elif is_unlike_anyone[members].mean() > 0.5:
            reason = f"most of them get a chance far from everyone's {low:.0%} to {high:.0%}"
        else:
            continue
        yield (
            f"The correction takes the decision's rate for {name} from {before:.0%} to "
            f"{after:.0%}, and is outside the range of the data: {reason}. Its effect there is "
            "extrapolated. Try a part of it on a small scale, or look for other causes of the gap."
        )


def about_confounding(e_value: float) -> Iterator[str]:
    """Whether the decision is so weakly tied to the outcome that almost any trait could be why."""
    if e_value < _WEAK_CONFOUNDER:
        yield (
            f"Even a weak confounder could undo the correction, as its E-value is {e_value:.2f}. "
            "Add whatever else drives both the decision and the outcome as features."
        )


def about_certainty(observed: np.ndarray) -> Iterator[str]:
    """Whether the decision follows a fixed rule, which no small shift in log-odds can move."""
    if (share := np.mean(np.minimum(observed, 1 - observed) < _RARE)) > 0.8:
        yield (
            f"The decision is all but certain for {share:.0%} of the rows, so a small correction "
            "moves few of them. Leave out any feature that was recorded after the decision."
        )


def about_decisions(
    in_one: np.ndarray, observed: np.ndarray, decision: np.ndarray, names: list[str]
) -> Iterator[str]:
    """Whether the observed model reproduces each group's rate of decisions."""
    for name, members in zip(names, (~in_one, in_one), strict=True):
        modelled, seen = observed[members].mean(), decision[members].mean()
        error = np.sqrt(modelled * (1 - modelled) / members.sum())
        if abs(modelled - seen) > max(3 * error, 2 * NEGLIGIBLE_GAP):
            yield (
                f"The observed model gives {name} a decision rate of {modelled:.3f}, but the "
                f"table has {seen:.3f}. Supply a better model."
            )


def about_noise(what: str, in_one: np.ndarray, values: np.ndarray) -> Iterator[str]:
    """Whether there is evidence of a gap to correct, or that the correction moves it."""
    gap, error = estimate(in_one, values)
    if abs(gap) < 2 * error:
        yield (
            f"{what}, {gap:+.3f}, is within two standard errors ({error:.3f} each) of zero, so "
            "the correction may be fitting noise. Collect more rows."
        )


def about_prediction(predicted: float, checked: float, error: float) -> Iterator[str]:
    """Whether the recorded outcomes bear out the outcome model."""
    if abs(predicted - checked) > max(2 * error, 2 * NEGLIGIBLE_GAP):
        yield (
            f"The outcome model predicts a residual gap of {predicted:+.3f}, but the recorded "
            f"outcomes point to {checked:+.3f} (standard error {error:.3f}). Supply a better model."
        )


def about_search(agreeing: int, starts: int) -> Iterator[str]:
    """Whether the best loss was found more than once."""
    if agreeing < 2:
        yield (
            f"{agreeing} of {starts} start(s) came within 2% of the best loss, so a smaller "
            "correction may exist, and another seed may word it differently. Use more starts."
        )
