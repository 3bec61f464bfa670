"""Simulated beside observed take-up."""

from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from epijax.engine.evaluate import run_cases
from epijax.model.scenario import Scenario, occupied_groups
from epijax.model.setup import Setup
from epijax.model.simulate import Run
from epijax.studies.calibration.survey import Survey

EVERYONE, GROUP, COMMUNITY = "everyone", "group", "community"
_FEW = 10  # people, for less than whom no curve is published
COLUMNS = "kind", "name", "held_out", "people", "step", "observed", "simulated", "low", "high"


def keys_from(generator: np.random.Generator, runs: int) -> np.ndarray:
    """(2, runs) keys from a fit's own generator, and not from `Draws`.

    A saved fit holds only that generator's seed, and must give the same refits when it is opened.
    """
    return generator.integers(2**32, size=(2, runs), dtype=np.uint32)


def simulated_times(setup: Setup, steps: int, keys: np.ndarray) -> np.ndarray:
    """(people, runs) the step of adoption in the runs of (2, runs) keys, or steps + 1 for never."""
    return run_cases(setup, adoption_times, steps, lambda runs: ({}, keys[:, runs]), keys.shape[1])


def adoption_times(_: Scenario, run: Run) -> jax.Array:
    """(people,) the step of adoption, or steps + 1 for never."""
    return (run.waiting + 1 - run.final_adoption).astype(jnp.int16)


def take_up_table(survey: Survey, times: np.ndarray) -> pd.DataFrame:
    """A row per set of people and step. `low` and `high` hold 95% of the (people, runs) times."""
    scenario = survey.scenario
    hidden = survey.held_out[survey.community]
    sets = [(EVERYONE, EVERYONE, np.ones(scenario.people, bool))]
    if scenario.groups:
        sets += [(GROUP, name, who) for name, who in occupied_groups(scenario).items()]
    # Each community's status dates from its own last step.
    pooled = np.where(times > survey.horizons[survey.community, None], survey.steps + 1, times)
    tables = [
        _rows(kind, name, is_held, pooled[who], _observed(survey, who))
        for is_held in (False, True)
        for kind, name, members in sets
        if (who := members & (hidden == is_held)).any()
    ]
    order = np.argsort(survey.community, kind="stable")
    for place, who in enumerate(np.split(order, np.cumsum(survey.sizes)[:-1])):
        observed, last = _observed(survey, who), survey.horizons[place]
        if survey.curves is not None:
            observed = np.append(survey.curves[place, :last], observed[-1])
        name, is_held = survey.communities[place], survey.held_out[place]
        tables.append(_rows(COMMUNITY, name, is_held, times[who], observed))
    return pd.DataFrame({key: np.concatenate([rows[key] for rows in tables]) for key in COLUMNS})


def final_rows(table: pd.DataFrame) -> pd.DataFrame:
    """The last step of each set of people."""
    return table.drop_duplicates(["kind", "name", "held_out"], keep="last")


def publishable(table: pd.DataFrame) -> pd.DataFrame:
    """Without the curves that would show when a few people adopted, even by subtraction.

    If any group is small, none is kept. Small communities go, and as many of the next smallest as
    it takes for their total to be large.
    """
    is_kept = (table["kind"] == EVERYONE) & (~table["held_out"] | (table["people"] >= _FEW))
    for _, rows in table.groupby("held_out"):
        groups = rows[rows["kind"] == GROUP]
        is_kept[groups.index] = (groups["people"] >= _FEW).all()
        communities = rows[rows["kind"] == COMMUNITY]
        by_size = final_rows(communities).sort_values("people", kind="stable")
        in_smaller_ones = by_size["people"].cumsum() - by_size["people"]
        is_withheld = by_size["people"] < _FEW
        if is_withheld.any():
            is_withheld |= in_smaller_ones < _FEW
        is_kept[communities.index] = ~communities["name"].isin(by_size["name"][is_withheld])
    return table[is_kept]


def publishable_exposure(table: pd.DataFrame | None) -> pd.DataFrame | None:
    """Without the bands of exposure in which only a few were at risk."""
    return None if table is None else table[table["at_risk"] >= _FEW]


def _observed(survey: Survey, who: np.ndarray) -> np.ndarray:
    if survey.times is None:
        counts = np.bincount(survey.community[who], minlength=len(survey.sizes))
        rates = np.full(survey.steps, np.nan)
        if ((counts == 0) | (counts == survey.sizes)).all():  # whole communities pool their curves
            final = np.bincount(survey.community, survey.adopted) / survey.sizes
            is_over = np.arange(survey.steps) >= survey.horizons[:, None]
            curves = np.where(is_over, final[:, None], cast(np.ndarray, survey.curves)[:, :-1])
            rates = counts[counts > 0] @ curves[counts > 0] / counts.sum()
        return np.append(rates, survey.adopted[who].mean())
    counts = np.bincount(np.minimum(survey.times[who], survey.steps + 1).astype(int))
    return np.cumsum(np.pad(counts, (0, survey.steps + 1)))[: survey.steps + 1] / counts.sum()


def _rows(
    kind: str, name: object, is_held: bool, times: np.ndarray, observed: np.ndarray
) -> dict[str, np.ndarray]:
    steps = np.arange(len(observed))
    rates = np.array([(times <= step).mean(axis=0) for step in steps])
    low, high = np.quantile(rates, [0.025, 0.975], axis=1, method="nearest")
    return {
        "kind": np.full(len(steps), kind, object),
        "name": np.fromiter([name] * len(steps), object),
        "held_out": np.full(len(steps), is_held),
        "people": np.full(len(steps), len(times)),
        "step": steps,
        "observed": observed,
        "simulated": rates.mean(axis=1),
        "low": low,
        "high": high,
    }
