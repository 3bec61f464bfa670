"""The values that a search may try: rounded, and such that the model stays valid."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from epijax.engine.cases import Values
from epijax.errors import InputError
from epijax.model.parameters import ParameterPath, domain_of, read
from epijax.model.setup import Setup

Range = tuple[float, float]

_LOG_RANGE = (0.01, 100.0)
_LEAST_MARGIN = 1e-4  # at 0, rounding would decide who adopts
_DIGITS = 4  # as many as a result prints, so that what users copy is what was judged
_MOST_ROUNDING = 5 * 10.0**-_DIGITS  # as a part of a value
_TINY = 1e-20  # well within float32
_ROUNDING = 1e-6  # by which a multiplier stays short of taking its field out of range


class Product:
    """Keeps a field within its range where several multipliers, or one and the field, all move."""

    def __init__(
        self,
        setup: Setup,
        whole: ParameterPath,
        ranges: Mapping[ParameterPath, Range],
        field_ranges: Mapping[ParameterPath, Range],
    ) -> None:
        self._whole = whole
        self._multipliers = [path for path in ranges if path.is_multiplier and path.whole == whole]
        members = np.array([setup.scenario.members(str(path.group)) for path in self._multipliers])
        sizes = _sizes(setup, whole)
        self._bounds = np.log(_range_of_sizes(setup, whole, field_ranges))
        # Where each multiplier changes the least.
        self._anchors = np.log([np.clip(1, *ranges[path]) for path in self._multipliers])[:, None]
        least_growth = np.exp(self._anchors.T @ members)
        largest = np.abs(ranges[whole]).max() if whole in ranges else sizes
        if ((least_growth > 1) & (largest * least_growth > np.exp(self._bounds[1]))).any():
            raise InputError(
                f"Within their ranges, the multipliers take {whole} out of its own. Give ranges "
                "that reach nearer to 1."
            )

        # Of those with the same multipliers, only the least and the greatest can break the range.
        _, kind = np.unique(members, axis=1, return_inverse=True)
        by_size = np.lexsort((sizes, kind))
        by_size = by_size[sizes[by_size] > 0]
        is_edge = np.diff(kind[by_size], prepend=-1, append=-1) != 0
        is_array = whole in ranges and np.ndim(read(setup, whole)) > 0
        self._watched = np.arange(len(sizes)) if is_array else by_size[is_edge[1:] | is_edge[:-1]]
        self._members = members[:, self._watched].T.astype(float)
        self._sizes = sizes[self._watched, None]

    def limited(self, values: Values) -> Values:
        """The multipliers, all taken back towards 1 by as much as the worst breach needs."""
        sizes = self._sizes
        if self._whole in values:
            whole = np.atleast_2d(np.abs(values[self._whole]))
            sizes = whole.reshape(-1, *whole.shape[-2:]).max(axis=0)  # (people or 1, points)
        logs = np.log(np.maximum([values[path] for path in self._multipliers], _TINY))
        moves = logs - self._anchors
        change = self._members @ moves
        with np.errstate(divide="ignore", invalid="ignore"):
            start = np.log(sizes) + self._members @ self._anchors
            room = np.where(change > 0, self._bounds[1], self._bounds[0]) - start
            is_breach = (sizes > 0) & (np.abs(change) > np.maximum(room * np.sign(change), 0))
            # They stop short by as much as rounding could add again.
            short = room - np.sign(change) * len(self._multipliers) * _MOST_ROUNDING
            kept = np.where(is_breach, np.maximum(short / change, 0), 1).min(axis=0, initial=1)
        limited = rounded(np.exp(self._anchors + kept * moves))
        return {
            path: np.where(kept < 1, own, values[path])
            for path, own in zip(self._multipliers, limited, strict=True)
        }


def is_scale(path: ParameterPath) -> bool:
    """Whether a path holds weights, factors or multipliers, which lie above 0."""
    return path.is_multiplier or path.domain.open_low


def usual_range(
    setups: Sequence[Setup], path: ParameterPath, ranges: Mapping[ParameterPath, Range]
) -> Range:
    """That of a path for which the user gave none. `ranges` are those of the fields."""
    if not is_scale(path):
        domain = domain_of(setups[0], path)
        low = _LEAST_MARGIN if path.field == "policy.margin" else domain.low
        return low, domain.high - 1e-3 * domain.open_high
    if not path.is_multiplier:
        return _LOG_RANGE
    least, most = _valid_multipliers(setups, path, ranges)
    return max(_LOG_RANGE[0], least), min(_LOG_RANGE[1], most)


def valid_part(setups: Sequence[Setup], path: ParameterPath, given: Range) -> Range:
    """The part of a user's range in which a multiplier leaves its field valid."""
    if not path.is_multiplier:
        return given
    _, most = _valid_multipliers(setups, path, {})
    most = max(most, 1)
    if given[0] > most:
        raise InputError(
            f"The range of {path} is {given}, but above {most:.4g} it takes {path.field} out of "
            "its own range. Give a lower one."
        )
    return given[0], min(given[1], most)


def _valid_multipliers(
    setups: Sequence[Setup], path: ParameterPath, ranges: Mapping[ParameterPath, Range]
) -> Range:
    """The least and the greatest that one multiplier may be by itself, rounded inwards."""
    low, high = 0.0, 1 / _TINY
    for setup in setups:
        sizes = _sizes(setup, path.whole)
        sizes = sizes[np.asarray(setup.scenario.members(str(path.group))) & (sizes > 0)]
        least, most = _range_of_sizes(setup, path.whole, ranges)
        low = max(low, (least / sizes).max(initial=0))
        high = min(high, (most / sizes).min(initial=np.inf))
    return float(rounded(np.array(low), np.ceil)), float(rounded(np.array(high), np.floor))


def _range_of_sizes(
    setup: Setup, whole: ParameterPath, ranges: Mapping[ParameterPath, Range]
) -> Range:
    """That of a field's absolute values."""
    domain = domain_of(setup, whole)
    low, high = ranges.get(whole, (domain.low, domain.high))
    least = 0.0 if low <= 0 <= high else min(abs(low), abs(high))
    if whole.field == "policy.margin":
        least = max(least, _LEAST_MARGIN)
    return max(least, _TINY), min(max(abs(low), abs(high)), 1 / _TINY) * (1 - _ROUNDING)


def _sizes(setup: Setup, whole: ParameterPath) -> np.ndarray:
    """(people,) the largest absolute value that each person has in a field."""
    field = np.abs(np.asarray(read(setup, whole), float))
    people = setup.scenario.people
    return np.broadcast_to(field, (*field.shape[:-1], people)).reshape(-1, people).max(axis=0)


def rounded(value: np.ndarray, to_whole: Callable[..., Any] = np.round) -> np.ndarray:
    """To as many significant digits as a result prints."""
    magnitude = np.floor(np.log10(np.maximum(np.abs(value), _TINY)))
    scale = 10.0 ** (_DIGITS - 1 - magnitude)
    return to_whole(value * scale) / scale
