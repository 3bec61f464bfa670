"""What a survey shows before any model is fitted: the statistics of Valente (1995)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from epijax.base import limits
from epijax.base.categories import categories_of
from epijax.base.checks import check_steps, whole_number
from epijax.base.result import Result, Section
from epijax.errors import InputError
from epijax.model.people import People
from epijax.model.scenario import Scenario, named_people, names_of, occupied_groups
from epijax.model.setup import scenario_of
from epijax.studies.calibration.observations import read_times
from epijax.studies.calibration.survey import TakeUp
from epijax.studies.calibration.take_up import EVERYONE

ADOPTER_CLASSES = "early adopters", "early majority", "late majority", "laggards"
THRESHOLD_CLASSES = "very low", "low", "high", "very high"
UNKNOWN = "unknown"  # the class of those who adopt before their exposure is known

_MOST_TIMES_SHOWN = 30


@dataclass(frozen=True, eq=False, repr=False)
class Description(Result):
    """The result of `describe`. Times are the survey's own, and each table starts with everyone.

    Attributes:
        table: A row for each group and time. `at_risk` counts those who had not adopted before, and
            `hazard` is the part of them who are `new_adopters`. `adoption` is the part of the group
            who have adopted by then, and `exposure` the group's mean exposure.
        groups: A row per group, with its size, its adoption in the end, and its adopters' mean
            time and mean threshold.
        classes: A row for each group and class of adopter, and a column for each class of
            threshold. A cell is a part of the whole group, those who never adopt included.
            Adopters who have no class of threshold, if there are any, are under "unknown".
        people: A row per person: the number of `speakers` whom they hear as they adopt (or in the
            end), their `time` and `threshold`, and their two classes. Those four are missing for
            anyone who never adopts.
        exposure: Each person's exposure, with a column for each time.
        lag: The number of steps by which exposure looks back.
    """

    table: pd.DataFrame
    groups: pd.DataFrame
    classes: pd.DataFrame
    people: pd.DataFrame
    exposure: pd.DataFrame
    lag: int

    @property
    def cautions(self) -> tuple[str, ...]:
        """There is one if most adopters hear nobody, so that their thresholds say nothing."""
        adopters = self.people.dropna(subset="threshold")
        if not (adopters["speakers"] == 0).mean() > 0.5:
            return ()
        return (
            "Most adopters hear nobody, and so count with a threshold of 0. Check the ties and "
            "their direction.",
        )

    def _sections(self) -> list[Section]:
        over_time = self.table[self.table["group"] == EVERYONE].drop(columns="group")
        stride = -(-len(over_time) // _MOST_TIMES_SHOWN)
        hazard = "Hazard is the part of those at risk who adopt at that time."
        left_out = f"One time in {stride} is shown." if stride > 1 else ""
        classes = self.classes[self.classes["group"] == EVERYONE].drop(columns="group")
        cuts = (
            "Each cell is a part of all the people. Times and thresholds are cut at the adopters' "
            "mean, and one standard deviation to either side."
        )
        # As text, since a year takes no comma.
        groups = self.groups.assign(mean_time=self.groups["mean_time"].map("{:.1f}".format))
        groups = groups.replace({"mean_time": {"nan": "-"}}).reset_index()
        return [
            Section("Adoption by group", groups, self._notes_on_thresholds()),
            Section("Everyone, over time", over_time[::stride], [hazard, left_out]),
            Section("Classes of adopters, by their threshold", classes, [cuts]),
        ]

    def _notes_on_thresholds(self) -> list[str]:
        by_when = f"{self.lag} step(s) before" if self.lag else "by then"
        notes = [
            f"Exposure is the part of those whom a person hears who had adopted {by_when}. A "
            "threshold is the exposure at a person's own adoption.",
            "Late adopters have high thresholds even where nobody influences anyone. To test for "
            "influence, calibrate the model.",
        ]
        adopters = self.people.dropna(subset="threshold")
        if alone := (adopters["speakers"] == 0).sum():
            notes.append(f"{alone:,} adopter(s) hear nobody, and count with a threshold of 0.")
        return notes


def describe(
    scenario: Scenario,
    adoption_step: Any,
    *,
    steps: int | None = None,
    start: float | None = None,
    never: Any = None,
    by: Any = None,
    lag: int = 0,
) -> Description:
    """Adoption and hazard over time, exposure, observed thresholds and the classes of adopters.

        exposure(x, t) = the part of the people whom x hears at t who adopted by t - lag
        threshold(x)   = exposure(x, the time at which x adopted)

    No model plays a part: every tie counts the same, whatever its credibility or its weight above
    0. The definitions are those of Valente (1995), and the defaults those of the R package
    netdiffuseR.

    Args:
        scenario: The people, their ties and their groups.
        adoption_step: When each person adopted, with NaN for never: a mapping by label, or an array
            in node order. Times may be calendar years.
        steps: The number of steps observed after the start; by default up to the last adoption.
        start: The time of step 0, from which ties that change are counted. By default it is that of
            the earliest adoption if there are seeds. Otherwise it is 0, or the year before.
        never: A code that also stands for never, such as 99.
        by: A label for each person, such as their village, by which to split the tables. By default
            they are split by the scenario's groups.
        lag: The number of steps by which exposure looks back. With 0, two people who adopt at the
            same time count as exposed to each other. The models of epijax look back by 1.

    Returns:
        A `Description`, which prints as tables and which `plot` draws.

    >>> import epijax as ej
    >>> fork = ej.Scenario.from_edges([0, 2, 0], [1, 1, 2], people=3, seeds=[0], resistivity=0.5)
    >>> described = ej.describe(fork, [2001, 2002, None])
    >>> described.people["threshold"].tolist(), described.table["hazard"].round(2).tolist()
    ([0.0, 0.5, nan], [0.33, 0.5])
    """
    scenario = scenario_of(scenario)
    if isinstance(adoption_step, TakeUp):
        raise InputError("describe needs the time of each adoption, which a TakeUp lacks.")
    lag = whole_number("lag", lag, 0)
    people = named_people(scenario)
    has_seeds = bool(np.any(scenario.seeds))
    steps = None if steps is None else check_steps(steps, 1)
    adopted_at, start = read_times(people, adoption_step, has_seeds, steps, start, never)
    is_adopter = np.isfinite(adopted_at)
    if not is_adopter.any():
        raise InputError("Nobody adopts, so there is nothing to describe. Check adoption_step.")
    steps = steps or int(adopted_at[is_adopter].max())
    limits.DESCRIBED.check(scenario.people * (steps + 1), "The survey")
    times = start + np.arange(steps + 1)
    times = times.astype(int) if start % 1 == 0 else times

    exposure, speakers = _exposure(scenario, adopted_at, steps, lag)
    own_step = np.minimum(adopted_at, steps).astype(int)
    has_threshold = is_adopter & (own_step >= lag)
    thresholds = np.where(has_threshold, exposure[own_step, np.arange(scenario.people)], np.nan)
    own_times = np.where(is_adopter, start + adopted_at, np.nan)
    rows = pd.DataFrame(
        {
            "speakers": speakers,
            "time": own_times,
            "threshold": thresholds,
            "adopter_class": _classes(own_times, ADOPTER_CLASSES),
            "threshold_class": _classes(thresholds, THRESHOLD_CLASSES),
        },
        index=pd.Index(list(names_of(scenario)), name="person", tupleize_cols=False),
    )

    has_unclassed = bool((rows["adopter_class"].notna() & rows["threshold_class"].isna()).any())
    groups = _groups(scenario, people, by)
    over_time = {
        name: _over_time(adopted_at[members], exposure[:, members], times)
        for name, members in groups.items()
    }
    return Description(
        table=_stacked(over_time),
        groups=pd.DataFrame(
            [_in_all(rows[members]) for members in groups.values()],
            index=pd.Index(list(groups), name="group"),
        ),
        classes=_stacked(
            {name: _crossed(rows[members], has_unclassed) for name, members in groups.items()}
        ),
        people=rows,
        exposure=pd.DataFrame(exposure.T, index=rows.index, columns=pd.Index(times, name="time")),
        lag=lag,
    )


def _exposure(
    scenario: Scenario, adopted_at: np.ndarray, steps: int, lag: int
) -> tuple[np.ndarray, np.ndarray]:
    """(steps + 1, people) exposures, and (people,) how many each hears at their last step."""
    believed = scenario.fair().replace(reliability=1.0)
    if scenario.relations:
        believed = believed.replace(relation_weights=np.ones(len(scenario.relations)))
    tie_speakers, tie_listeners = np.asarray(scenario.speakers), np.asarray(scenario.listeners)
    exposure = np.full((steps + 1, scenario.people), np.nan)
    speakers = np.zeros(scenario.people, int)
    for step in range(steps + 1):
        if step == 0 or scenario.ties_change:
            holds = np.asarray(believed.at_step(step).tie_attention()) > 0
            heard = np.bincount(tie_listeners[holds], minlength=scenario.people)
        speakers = np.where(adopted_at >= step, heard, speakers)
        if step >= lag:  # the survey does not say who had adopted before its start
            from_adopter = holds & (adopted_at[tie_speakers] <= step - lag)
            adopters = np.bincount(tie_listeners[from_adopter], minlength=scenario.people)
            exposure[step] = adopters / np.maximum(heard, 1)
    return exposure, speakers


def _classes(values: np.ndarray, names: tuple[str, ...]) -> pd.Categorical:
    """Cut at the mean and one standard deviation to either side. A value on a cut goes above it."""
    series = pd.Series(values)
    cuts = series.mean() + series.std() * np.array([-1, 0, 1])
    # Where all the values are alike, nobody is earlier or lower than anyone else.
    is_classed = np.isfinite(values) & (series.nunique() > 1)
    codes = np.where(is_classed, np.digitize(values, np.nan_to_num(cuts)), -1)
    return pd.Categorical.from_codes(codes, names, ordered=True)


def _groups(scenario: Scenario, people: People, by: Any) -> dict[Any, np.ndarray]:
    """The (people,) members of everyone, and of each group or each label."""
    groups: dict[Any, np.ndarray] = occupied_groups(scenario) if scenario.groups else {}
    if by is not None:
        place, labels = categories_of(people, "by", by)
        limits.GROUPS.check(len(labels), "by")
        groups = {label: place == index for index, label in enumerate(labels)}
    if EVERYONE in groups:
        raise InputError(f"A group is called {EVERYONE!r}, as the whole survey is. Rename it.")
    return {EVERYONE: np.ones(scenario.people, bool)} | groups


def _over_time(adopted_at: np.ndarray, exposure: np.ndarray, times: np.ndarray) -> pd.DataFrame:
    new_adopters = np.bincount(adopted_at[np.isfinite(adopted_at)].astype(int), None, len(times))
    adopters = new_adopters.cumsum()
    at_risk = len(adopted_at) - adopters + new_adopters
    return pd.DataFrame(
        {
            "time": times,
            "at_risk": at_risk,
            "new_adopters": new_adopters,
            "hazard": new_adopters / np.where(at_risk > 0, at_risk, np.nan),
            "adoption": adopters / len(adopted_at),
            "exposure": exposure.mean(axis=1),
        }
    )


def _in_all(members: pd.DataFrame) -> dict[str, Any]:
    adopters = members["time"].count()
    return {
        "people": len(members),
        "adopters": adopters,
        "adoption": adopters / len(members),
        "mean_time": members["time"].mean(),
        "mean_threshold": members["threshold"].mean(),
    }


def _crossed(members: pd.DataFrame, has_unclassed: bool) -> pd.DataFrame:
    counts = members.groupby(["adopter_class", "threshold_class"], observed=False).size()
    parts = counts.unstack().set_axis(list(THRESHOLD_CLASSES), axis=1) / len(members)
    if has_unclassed:
        unclassed = members["adopter_class"][members["threshold_class"].isna()]
        parts[UNKNOWN] = unclassed.value_counts(sort=False) / len(members)
    return parts.reset_index()


def _stacked(tables: dict[Any, pd.DataFrame]) -> pd.DataFrame:
    """One table, with the group as its first column."""
    named = [table.assign(group=[name] * len(table)) for name, table in tables.items()]
    stacked = pd.concat(named, ignore_index=True)
    return stacked[["group", *stacked.columns[:-1]]]
