"""What was observed, checked against the scenario."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from epijax.errors import InputError, suggest, warn
from epijax.model.domains import UNIT, Domain, check_steps, one_number, whole_number
from epijax.model.network import components
from epijax.model.people import People
from epijax.model.scenario import Scenario, names_of

# Times that are all at least this are calendar years.
_EARLIEST_YEAR = 1000
# A curve that ends further than this from its community's final status counts other people.
_CURVE_SLACK = 0.05


@dataclass(frozen=True, eq=False)
class TakeUp:
    """What `calibrate` takes in place of adoption times, if a survey lacks them.

    Args:
        adopted: Who had adopted in the end: labels, a boolean mask, or a label -> 0/1 mapping.
        curves: For each community, the part of its people who had adopted by each step: a row
            from step 0 on, or a step -> rate mapping. A DataFrame with a column per community is
            such a mapping. NaN is unobserved. `adopted` dates from a curve's last step.

    >>> TakeUp(["ann", "bo"], curves={"north": [0.1, 0.3, 0.4]}).adopted
    ['ann', 'bo']
    """

    adopted: Any
    curves: Any = field(default=None, kw_only=True)


@dataclass(frozen=True, eq=False)
class Survey:
    """Checked observations. Exactly one of `times` and `curves` is None."""

    scenario: Scenario
    steps: int
    adopted: np.ndarray  # (people,) of bool
    times: np.ndarray | None  # (people,) the step of adoption; infinite for never
    curves: np.ndarray | None  # (communities, steps + 1); NaN where unobserved
    community: np.ndarray  # (people,) a place in `communities`
    communities: list[Hashable]
    held_out: np.ndarray  # (communities,) of bool
    covariates: dict[str, np.ndarray]

    @property
    def is_seed(self) -> np.ndarray:
        return np.asarray(self.scenario.seeds) == 1

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.community)

    @property
    def counted(self) -> np.ndarray:
        """(people,) whose fate the fit explains."""
        return ~self.is_seed & ~self.held_out[self.community]

    @property
    def horizons(self) -> np.ndarray:
        """(communities,) the step from which `adopted` dates."""
        if self.curves is None:
            return np.full(len(self.communities), self.steps)
        # For a community without a curve, `argmax` gives 0.
        return self.steps - np.isfinite(self.curves[:, ::-1]).argmax(axis=1)


def check_survey(
    scenario: Scenario,
    observed: Any,
    *,
    steps: Any,
    start: Any,
    covariates: Any,
    communities: Any,
    held_out: Any,
) -> Survey:
    """Read the arguments of `calibrate` that hold data."""
    people, seeds = People(scenario.people, names_of(scenario)), np.asarray(scenario.seeds)
    _refuse(people, seeds % 1 != 0, seeds, "seeds", "is not whole. Give 0 or 1")
    is_seed = seeds == 1
    steps = None if steps is None else check_steps(steps, 1)
    community, names = _communities(scenario, people, communities)
    times = curves = None
    if isinstance(observed, TakeUp):
        if start is not None:
            raise InputError("start concerns adoption times. Number the curves from step 0.")
        if observed.curves is not None and communities is None:
            raise InputError("The curves are by community. Give communities, a label per person.")
        adopted = people.members("adopted", observed.adopted)
        _refuse(people, is_seed & ~adopted, adopted, "adopted", "is a seed's. Seed only adopters")
        curves = _curves(observed.curves, names, steps)
        _compare_ends(curves, names, np.bincount(community, adopted) / np.bincount(community))
        steps = curves.shape[1] - 1
    else:
        times = _times(people, observed, is_seed, steps, start)
        adopted = np.isfinite(times)
        steps = steps or check_steps(int(max(times[adopted].max(initial=0), 1)), 1)
    hidden = _held_out(held_out, names)
    known = _covariates(people, covariates)
    survey = Survey(scenario, steps, adopted, times, curves, community, names, hidden, known)
    if not adopted[survey.counted].any():
        raise InputError(
            "Nobody but the seeds adopts in the communities that are fitted, so there is nothing "
            "to fit. Check the data, the seeds and held_out."
        )
    return survey


def _times(
    people: People, given: Any, is_seed: np.ndarray, steps: int | None, start: Any
) -> np.ndarray:
    name, cells = "adoption_step", _per_person(people, "adoption_step", given)
    if isinstance(cells[0], bool | np.bool_):
        raise InputError(f"{name} holds booleans. For final status alone, give TakeUp(adopted).")
    never = pd.isna(cells)
    values = people.exact_values(name, np.where(never, 0, cells), Domain())
    if start is None:
        is_calendar = (~never).any() and values[~never].min() >= _EARLIEST_YEAR
        # Without seeds, the earliest adopters are at step 1.
        start = values[~never].min() - (not is_seed.any()) if is_calendar else 0
    start = one_number("start", start, Domain())
    times = np.where(never, np.inf, values - start)

    def refuse(faulty: np.ndarray, fault: str) -> None:
        _refuse(people, faulty, np.where(never, np.nan, values), name, fault)

    refuse(times < 0, f"is before the start, {start:g}. Correct it, or give NaN for never")
    refuse(~never & ((values - start) % 1 != 0), "is between two steps. Round it up")
    shared = np.unique(values[is_seed])
    is_late = len(shared) == 1 and not never[is_seed].any()
    remedy = f"give start={shared[0]:g}" if is_late else "correct the seeds"
    refuse(
        is_seed & (times != 0),
        f"is a seed's, and seeds adopt at {start:g}. Correct it, or {remedy}",
    )
    refuse(~is_seed & (times == 0), "is the start. Make them a seed, or give NaN for never")
    if steps is not None:
        fault = f"is past the last step, {start + steps:g}. Raise steps, or give NaN for never"
        refuse(~never & (times > steps), fault)
    return times


def _curves(given: Any, names: list[Hashable], steps: int | None) -> np.ndarray:
    if given is not None and not hasattr(given, "items"):
        raise InputError("curves must map each community to its rates, as in {'north': [0, 0.2]}.")
    points: dict[tuple[int, int], float] = {}
    for name, curve in () if given is None else given.items():
        place = _place(name, names, "curves")
        pairs = curve.items() if hasattr(curve, "items") else enumerate(np.atleast_1d(curve))
        rates = {
            whole_number(f"A step of curves[{name!r}]", step, 0): one_number(
                f"curves[{name!r}] at step {step}", rate, UNIT
            )
            for step, rate in pairs
            if not pd.isna(rate)
        }
        if rates and max(rates) == 0:
            raise InputError(f"curves[{name!r}] ends at step 0. Give later steps, or no curve.")
        points |= {(place, step): rate for step, rate in rates.items()}
    last = max((step for _, step in points), default=0)
    if steps is None and last == 0:
        raise InputError("Without curves, give steps: how many passed before the survey.")
    if steps is not None and last > steps:
        raise InputError(f"The curves run to step {last}, past steps={steps}. Raise steps.")
    curves = np.full((len(names), (steps or check_steps(last, 1)) + 1), np.nan)
    for place, rate in points.items():
        curves[place] = rate
    return curves


def _compare_ends(curves: np.ndarray, names: list[Hashable], final: np.ndarray) -> None:
    for name, curve, rate in zip(names, curves, final, strict=True):
        seen = curve[np.isfinite(curve)]
        if (np.maximum.accumulate(seen) - seen > _CURVE_SLACK).any():
            raise InputError(f"curves[{name!r}] falls. Give the part who had adopted by each step.")
        if seen.size and abs(seen[-1] - rate) > _CURVE_SLACK:
            warn(
                f"curves[{name!r}] ends at {seen[-1]:.3g}, but {rate:.3g} of that community "
                "adopted. The fit takes both to be of the same people at the same step."
            )


def _communities(
    scenario: Scenario, people: People, given: Any
) -> tuple[np.ndarray, list[Hashable]]:
    if given is None:
        ends = np.asarray(scenario.speakers), np.asarray(scenario.listeners)
        labels = components(*ends, scenario.people, "weak")
        return labels, list(range(labels.max() + 1))
    cells = _per_person(people, "communities", given)
    _refuse(people, pd.isna(cells), cells, "communities", "is missing. Give everyone a label")
    places, names = pd.factorize(cells)
    return places, [name.item() if isinstance(name, np.generic) else name for name in names]


def _held_out(given: Any, names: list[Hashable]) -> np.ndarray:
    hidden = np.zeros(len(names), bool)
    listed = [given] if isinstance(given, str) or not np.iterable(given) else given
    hidden[[_place(name, names, "held_out") for name in listed]] = True
    return hidden


def _place(name: Hashable, names: list[Hashable], argument: str) -> int:
    if name not in names:
        raise InputError(f"{argument} names {name!r}, not a community. {suggest(name, names)}")
    return names.index(name)


def _covariates(people: People, given: Any) -> dict[str, np.ndarray]:
    if given is not None and not isinstance(given, Mapping | pd.DataFrame):
        raise InputError("covariates must map names to a number per person, as in {'age': ages}.")
    found = {}
    for name, column in () if given is None else given.items():
        key = f"covariates[{name!r}]"
        cells = _per_person(people, key, column)
        _refuse(people, pd.isna(cells), cells, key, "is missing. Fill it in, or leave them out")
        is_text = np.array([isinstance(cell, str) for cell in cells])
        _refuse(people, is_text, cells, key, "is text. Give a 0/1 covariate for each category")
        if str(name) in found:
            raise InputError(f"covariates has {name!r} twice. Rename one.")
        found[str(name)] = np.array(people.exact_values(key, cells, Domain()))
    return found


def _per_person(people: People, name: str, given: Any) -> np.ndarray:
    """(people,) objects, from a mapping by label or a sequence in node order."""
    ordered: Sequence[Any] = people.in_node_order(name, given) if hasattr(given, "items") else given
    if isinstance(ordered, str) or not np.iterable(ordered) or len(ordered) != people.count:
        raise InputError(
            f"{name} must have a value for each of the {people.count:,} people: a mapping by "
            "label, or an array in node order."
        )
    cells = np.asarray(ordered).tolist() if hasattr(ordered, "shape") else ordered
    return np.fromiter(cells, object, people.count)


def _refuse(people: People, faulty: np.ndarray, values: np.ndarray, name: str, fault: str) -> None:
    if faulty.any():
        first, others = int(faulty.argmax()), int(faulty.sum()) - 1
        value = values[first]
        shown = repr(value) if isinstance(value, str) or value is None else f"{value:g}"
        more = f" ({others:,} more like it)" if others else ""
        raise InputError(
            f"{name} is {shown} for person {(people.labels or ())[first]!r}{more}, which {fault}."
        )
