"""Adoption times, curves and other columns of a survey, in which a cell may be missing."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from epijax.base.checks import NON_NEGATIVE, UNIT, Domain, check_steps, one_number
from epijax.errors import InputError, warn
from epijax.model.people import People

_TIMES = "adoption_step"
# Times that are all at least this are calendar years.
EARLIEST_YEAR = 1000
# A curve that ends further than this from its community's final status counts other people.
_CURVE_SLACK = 0.05


def check_times(
    people: People, given: Any, is_seed: np.ndarray, steps: int | None, start: Any, code: Any
) -> tuple[np.ndarray, float]:
    """(people,) the step of adoption, or infinity for never; and the time of step 0.

    The seeds, and nobody else, must adopt at step 0.
    """
    times = _Times.read(people, given, code)
    start = _origin(start, times.seen, bool(is_seed.any()))
    adopted_at = times.steps_from(start)
    is_late = is_seed.any() and times.seen.size and (adopted_at[is_seed] == adopted_at.min()).all()
    remedy = f"give start={times.values[is_seed][0]:g}" if is_late else "correct the seeds"
    fault = f"is a seed's, and seeds adopt at {start:g}. Correct it, or {remedy}"
    times.refuse(is_seed & (adopted_at != 0), fault)
    fault = "is the start. Make them a seed, or give NaN for never"
    times.refuse(~is_seed & (adopted_at == 0), fault)
    times.check_end(start, steps)
    return adopted_at, start


def read_times(
    people: People, given: Any, has_seeds: bool, steps: int | None, start: Any, code: Any
) -> tuple[np.ndarray, float]:
    """The same whoever the seeds are, and the time of step 0."""
    times = _Times.read(people, given, code)
    if start is None and has_seeds and times.seen.size:
        start = times.seen.min()
    start = _origin(start, times.seen, has_seeds)
    adopted_at = times.steps_from(start)
    times.check_end(start, steps)
    return adopted_at, start


class _Times(NamedTuple):
    """When each person adopted, as the survey counts time."""

    people: People
    values: np.ndarray  # (people,) with NaN for never

    @classmethod
    def read(cls, people: People, given: Any, code: Any) -> "_Times":
        """`code` is what stands for never, besides a missing value."""
        cells = people.column(_TIMES, given)
        if isinstance(cells[0], bool | np.bool_):
            raise InputError(
                f"{_TIMES} holds booleans. For final status alone, give TakeUp(adopted)."
            )
        never = pd.isna(cells)
        if code is not None:
            is_coded = ~never & (np.where(never, np.nan, cells) == code)
            if not is_coded.any():
                raise InputError(f"never is {code!r}, which {_TIMES} holds for nobody. Correct it.")
            never |= is_coded
        values = people.exact_values(_TIMES, np.where(never, 0, cells), Domain())
        return cls(people, np.where(never, np.nan, values))

    @property
    def seen(self) -> np.ndarray:
        """The adopters' times."""
        return self.values[~np.isnan(self.values)]

    def refuse(self, faulty: np.ndarray, fault: str) -> None:
        self.people.refuse(faulty, self.values, _TIMES, fault)

    def steps_from(self, start: float) -> np.ndarray:
        """(people,) whole steps, or infinity for never."""
        steps = self.values - start
        self.refuse(steps < 0, f"is before the start, {start:g}. Correct it, or give NaN for never")
        self.refuse(steps % 1 > 0, "is between two steps. Round it up")
        return np.where(np.isnan(steps), np.inf, steps)

    def check_end(self, start: float, steps: int | None) -> None:
        """A late time may be a code for never."""
        seen, counts = np.unique(np.append(self.seen - start, 0), return_counts=True)
        if steps is not None:
            self.refuse(
                self.values - start > steps,
                f"is past the last step, {start + steps:g}. Raise steps, or if it is a code, give "
                "never",
            )
        elif (after := _after_a_gap(seen)) is not None:
            self.refuse(
                self.values - start == after,
                "follows a long gap. If it is a code, give never. If it is real, give steps",
            )
        everyone_adopts = len(self.seen) == self.people.count
        if everyone_adopts and len(seen) > 2 and counts[-1] > 2 * counts[-2] + 3:
            warn(
                f"Everyone adopts, {counts[-1]:,} of them at the last time, {start + seen[-1]:g}. "
                "If that is a code for never, say so with never or --never."
            )


def _origin(start: Any, times: np.ndarray, begins_at_zero: bool) -> float:
    if start is not None:
        return one_number("start", start, Domain())
    is_calendar = times.size and times.min() >= EARLIEST_YEAR
    return float(times.min() - (not begins_at_zero)) if is_calendar else 0.0


def _after_a_gap(seen: np.ndarray) -> float | None:
    """The first of some sorted steps to follow a gap that is longer than all the others."""
    gaps = np.diff(seen)
    is_long = gaps.size and 2 * gaps.max() > gaps.sum() + 3
    return float(seen[gaps.argmax() + 1]) if is_long else None


def check_offers(people: People, given: Any, arms: Any) -> np.ndarray | None:
    """(people,) amounts, from those or from the labels of the arms, which `arms` maps to them."""
    if given is None:
        if arms is not None:
            raise InputError("arms gives the amount of each arm. Give each person's arm as offers.")
        return None
    cells = people.column("offers", given)
    people.refuse(pd.isna(cells), cells, "offers", "is missing. Give 0 for no offer")
    if arms is None:
        is_text = np.array([isinstance(cell, str) for cell in cells])
        people.refuse(is_text, cells, "offers", "is no amount. Give each label's amount in arms")
        return np.array(people.exact_values("offers", cells.astype(float), NON_NEGATIVE))
    if not isinstance(arms, Mapping):
        raise InputError("arms must map labels to amounts, as in {'control': 0, 'voucher': 5}.")
    amounts = {arm: one_number(f"arms[{arm!r}]", arms[arm], NON_NEGATIVE) for arm in arms}
    is_unknown = np.array([cell not in amounts for cell in cells])
    people.refuse(is_unknown, cells, "offers", "has no amount. Give it one in arms")
    return np.array([amounts[cell] for cell in cells])


def check_curves(
    given: Mapping[int, Any], names: list[Hashable], steps: int | None, start: Any
) -> tuple[np.ndarray, float]:
    """(communities, steps + 1) rates or NaN, from the curve at each place; and the start."""
    rows = [
        (
            place,
            one_number(f"A step of curves[{names[place]!r}]", time, Domain()),
            one_number(f"curves[{names[place]!r}] at step {time}", rate, UNIT),
        )
        for place, curve in given.items()
        for time, rate in (curve.items() if hasattr(curve, "items") else enumerate(np.ravel(curve)))
        if not pd.isna(rate)
    ]
    places, times, rates = np.reshape(rows, (-1, 3)).T
    start = _origin(start, times, True)
    if (faulty := (times < start) | ((times - start) % 1 != 0)).any():
        raise InputError(
            f"curves[{names[int(places[faulty][0])]!r}] has the step {times[faulty][0]:g}. Give "
            f"whole numbers from {start:g} on."
        )
    at = (times - start).astype(int)
    last = int(at.max(initial=0))
    if steps is None and (last == 0 or _after_a_gap(np.union1d(at, 0)) is not None):
        lack = "a gap in the curves" if last else "no curves"
        raise InputError(f"With {lack}, give steps: how many passed before the survey.")
    if steps is not None and last > steps:
        raise InputError(f"The curves run to step {last}, past steps={steps}. Raise steps.")
    curves = np.full((len(names), (steps or check_steps(last, 1)) + 1), np.nan)
    curves[places.astype(int), at] = rates
    return curves, start


def compare_ends(curves: np.ndarray, names: list[Hashable], final: np.ndarray) -> None:
    """Each curve must rise to its community's (communities,) final rate."""
    for name, curve, rate in zip(names, curves, final, strict=True):
        seen = curve[np.isfinite(curve)]
        if seen.size and np.isnan(curve[1:]).all():
            raise InputError(f"curves[{name!r}] ends at step 0. Give later steps, or no curve.")
        if (np.maximum.accumulate(seen) - seen > _CURVE_SLACK).any():
            raise InputError(f"curves[{name!r}] falls. Give the part who had adopted by each step.")
        if seen.size and abs(seen[-1] - rate) > _CURVE_SLACK:
            warn(
                f"curves[{name!r}] ends at {seen[-1]:.3g}, but {rate:.3g} of that community "
                "adopted. The fit takes both to be of the same people at the same step."
            )
