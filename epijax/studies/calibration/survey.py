"""What was observed, checked against the scenario."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from epijax.base.categories import categories_of
from epijax.base.checks import check_steps
from epijax.errors import InputError, suggest
from epijax.model.network import components
from epijax.model.people import People
from epijax.model.scenario import Scenario, named_people
from epijax.studies.calibration.covariates import check_covariates
from epijax.studies.calibration.observations import (
    EARLIEST_YEAR,
    check_curves,
    check_offers,
    check_times,
    compare_ends,
)


@dataclass(frozen=True, eq=False)
class TakeUp:
    """What `calibrate` takes in place of adoption times, if a survey lacks them.

    Args:
        adopted: Who had adopted in the end: labels, a boolean mask, or a label -> 0/1 mapping.
        curves: For each community, the part of its people who had adopted by each step: a row from
            step 0 on, or a mapping from steps or years to rates. A DataFrame with a column per
            community will do. NaN means not observed. `adopted` is taken to describe the last step
            of a community's curve. By default there are no curves.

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
    start: float = 0.0  # the time of step 0, as the survey counts it
    offers: np.ndarray | None = None  # (people,) what each was offered for adopting

    @property
    def time_unit(self) -> str:
        """What to call the survey's own times."""
        return "year" if self.start >= EARLIEST_YEAR else "time" if self.start else "step"

    @property
    def is_seed(self) -> np.ndarray:
        return np.asarray(self.scenario.seeds) == 1

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.community)

    @property
    def degrees(self) -> np.ndarray:
        """(people,) how many speakers each ever hears."""
        is_heard = np.asarray(self.scenario.weight) > 0
        return np.bincount(np.asarray(self.scenario.listeners), is_heard, self.scenario.people)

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

    def with_times(self, times: np.ndarray) -> "Survey":
        """What this survey would have seen of other (people,) steps of adoption."""
        adopted = times <= self.horizons[self.community]
        if self.curves is None:
            return replace(self, adopted=adopted, times=np.where(adopted, times, np.inf))
        curves = np.where(np.isfinite(self.curves), self._curves_of(times), np.nan)
        return replace(self, adopted=adopted, curves=curves)

    def as_take_up(self) -> "Survey":
        """With each community's curve in place of any adoption times."""
        if self.times is None:
            return self
        return replace(self, times=None, curves=self._curves_of(self.times))

    def _curves_of(self, times: np.ndarray) -> np.ndarray:
        adopters = [np.bincount(self.community, times <= step) for step in range(self.steps + 1)]
        return (adopters / self.sizes).T


def check_survey(
    scenario: Scenario,
    observed: Any,
    *,
    steps: Any,
    start: Any,
    covariates: Any,
    communities: Any,
    held_out: Any,
    never: Any = None,
    offers: Any = None,
    arms: Any = None,
) -> Survey:
    """Read the arguments of `calibrate` that hold data."""
    people, seeds = named_people(scenario), np.asarray(scenario.seeds)
    people.refuse(seeds % 1 != 0, seeds, "seeds", "is not whole. Give 0 or 1")
    is_seed = seeds == 1
    steps = None if steps is None else check_steps(steps, 1)
    community, names = check_communities(scenario, people, communities)
    times = curves = None
    if isinstance(observed, TakeUp):
        if observed.curves is not None and communities is None:
            raise InputError("The curves are by community. Give communities, a label per person.")
        if never is not None:
            raise InputError("never is a code among adoption times. Leave it out with a TakeUp.")
        adopted = _final_status(people, observed.adopted)
        people.refuse(is_seed & ~adopted, adopted, "adopted", "is a seed's. Seed only adopters")
        curves, start = check_curves(_by_place(observed.curves, names), names, steps, start)
        compare_ends(curves, names, np.bincount(community, adopted) / np.bincount(community))
        steps = curves.shape[1] - 1
    else:
        times, start = check_times(people, observed, is_seed, steps, start, never)
        adopted = np.isfinite(times)
        steps = steps or check_steps(int(max(times[adopted].max(initial=0), 1)), 1)
    hidden = _held_out(held_out, names)
    known = check_covariates(people, covariates, steps)
    survey = Survey(
        scenario=scenario,
        steps=steps,
        adopted=adopted,
        times=times,
        curves=curves,
        community=community,
        communities=names,
        held_out=hidden,
        covariates=known,
        start=start,
        offers=check_offers(people, offers, arms),
    )
    if not adopted[survey.counted].any():
        raise InputError(
            "Nobody but the seeds adopts in the communities that are fitted, so there is nothing "
            "to fit. Check the data, the seeds and held_out."
        )
    if survey.offers is not None and np.ptp(survey.offers[survey.counted]) == 0:
        raise InputError(
            "offers is the same for everyone who is fitted, so it shows no response. Leave it out."
        )
    return survey


def _final_status(people: People, given: Any) -> np.ndarray:
    """Unlike in a selection, a Series of 0 and 1 with a row for everyone can only be a mask."""
    is_column = isinstance(given, pd.Series) and len(given) == people.count > 2
    is_mask = is_column and given.isin([0, 1]).all()
    return people.members("adopted", given.astype(bool) if is_mask else given)


def _by_place(curves: Any, names: list[Hashable]) -> dict[int, Any]:
    if curves is not None and not hasattr(curves, "items"):
        raise InputError("curves must map each community to its rates, as in {'north': [0, 0.2]}.")
    pairs = () if curves is None else curves.items()
    return {_place(name, names, "curves"): curve for name, curve in pairs}


def check_communities(
    scenario: Scenario, people: People, given: Any
) -> tuple[np.ndarray, list[Hashable]]:
    """Each person's place among the labels, and those. By default the connected components."""
    if given is None:
        ends = np.asarray(scenario.speakers), np.asarray(scenario.listeners)
        labels = components(*ends, scenario.people, "weak")
        return labels, list(range(labels.max() + 1))
    return categories_of(people, "communities", given)


def _held_out(given: Any, names: list[Hashable]) -> np.ndarray:
    hidden = np.zeros(len(names), bool)
    is_one = isinstance(given, str) or not np.iterable(given)
    listed = [] if given is None else [given] if is_one else list(given)
    if any(isinstance(name, bool | np.bool_) for name in listed) and not isinstance(names[0], bool):
        raise InputError("held_out holds booleans. Give the communities' labels, as in ['north'].")
    hidden[[_place(name, names, "held_out") for name in listed]] = True
    return hidden


def _place(name: Hashable, names: list[Hashable], argument: str) -> int:
    if name not in names:
        raise InputError(f"{argument} names {name!r}, not a community. {suggest(name, names)}")
    return names.index(name)
