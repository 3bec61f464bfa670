"""Does the fitted model describe the survey: over time, by exposure, by group and by community?"""

from collections.abc import Mapping
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from scipy.special import bdtr, bdtrc

from epijax.model.scenario import occupied_groups
from epijax.model.setup import Setup
from epijax.studies.calibration.choice import Candidate
from epijax.studies.calibration.maximum import Likelihood
from epijax.studies.calibration.survey import Survey
from epijax.studies.calibration.take_up import simulated_times

LEVEL = 0.01  # at which a check of the fit fails
PLACEBO = "placebo"
_BANDS = ("0", "to 0.2", "to 0.4", "to 0.6", "to 0.8", "to 1")
_LEAST_SPREAD = 0.5  # in people, so that no event that the runs never show weighs without bound


def check_table(p_values: Mapping[str, float]) -> pd.DataFrame:
    """That of `Calibration.checks`. A check passes if it supports the fit.

    So the survey must be like the fit's own runs, and unlike its placebos.
    """
    rows = {
        name: (p_value, p_value < 0.05 if name == PLACEBO else p_value >= LEVEL)
        for name, p_value in p_values.items()
        if not np.isnan(p_value)
    }
    return pd.DataFrame.from_dict(rows, "index", columns=["p_value", "passed"]).rename_axis("check")


class Checked(NamedTuple):
    """How one mechanism's fit fares."""

    p_values: dict[str, float]
    exposure: pd.DataFrame
    times: np.ndarray  # (people, runs) steps of adoption under the fit

    @property
    def failures(self) -> str:
        """The names of the checks that it fails."""
        return ", ".join(name for name, p_value in self.p_values.items() if p_value < LEVEL)


def check_fit(candidate: Candidate, keys: np.ndarray) -> Checked:
    """Compare the survey with the fit's own runs, for which these are the (2, runs) keys."""
    survey, setup = candidate.unknowns.survey, candidate.unknowns.as_surveyed(candidate.fit.vector)
    simulated = simulated_times(setup, survey.steps, keys)
    fitted = ~survey.held_out[survey.community]
    is_seen = simulated <= survey.horizons[survey.community, None]
    times = np.where(is_seen, simulated, survey.steps + 1)
    groups = [who & fitted for who in occupied_groups(survey.scenario).values()]
    runs = _curves(times, survey.community, survey.steps)[~survey.held_out]
    if survey.times is None:
        observed = (cast(np.ndarray, survey.curves) * survey.sizes[:, None]).copy()
        observed[np.arange(len(observed)), survey.horizons] = np.bincount(
            survey.community, survey.adopted
        )
        both = np.concatenate([observed[~survey.held_out, :, None], runs], axis=-1)
        both = np.where(np.isnan(both[..., :1]), np.nan, both)[:, 1:]
        final = np.column_stack([survey.adopted, times <= survey.steps])
        by_group = np.array([final[who].sum(axis=0, keepdims=True) for who in groups])
        by_exposure, exposure = _by_seeds_heard(survey, setup, final)
        pooled = np.nansum(both, axis=0, keepdims=True)
    else:
        every = np.column_stack([np.minimum(survey.times, survey.steps + 1), times]).astype(int)
        both = _curves(every, survey.community, survey.steps)[~survey.held_out]
        by_group = np.array(
            [_curves(every, who.astype(int), survey.steps)[-1] for who in groups if who.any()]
        )
        by_exposure, exposure = _by_share(candidate)
        pooled = both.sum(axis=0, keepdims=True)
    p_values = {
        "time": _surprise(pooled),
        "exposure": by_exposure,
        "group": _surprise(by_group) if len(by_group) > 1 else np.nan,
        "community": _surprise(both) if len(both) > 1 else np.nan,
    }
    return Checked(p_values=p_values, exposure=exposure, times=simulated)


def _curves(times: np.ndarray, label: np.ndarray, steps: int) -> np.ndarray:
    """(labels, steps + 1, runs) how many have adopted."""
    shape = label.max() + 1, steps + 2, times.shape[1]
    cells = (label[:, None] * shape[1] + times) * shape[2] + np.arange(shape[2])
    return (
        np.bincount(cells.ravel(), minlength=np.prod(shape)).reshape(shape).cumsum(axis=1)[:, :-1]
    )


def _surprise(curves: np.ndarray) -> float:
    """The part of the runs whose worst count, or rise in one, lies as far out as the first's."""
    cells = np.concatenate([curves, np.diff(curves, axis=1)], axis=1).reshape(-1, curves.shape[-1])
    cells = cells[~np.isnan(cells).any(axis=1)]
    spread = np.maximum(cells.std(axis=1, keepdims=True), _LEAST_SPREAD)
    worst = (np.abs(cells - cells.mean(axis=1, keepdims=True)) / spread).max(axis=0, initial=0)
    return float(np.mean(worst >= worst[0]))


def _band(share: np.ndarray) -> np.ndarray:
    return np.where(share > 0, np.clip(np.ceil(5 * share - 1e-4), 1, 5), 0).astype(int)


def _by_share(candidate: Candidate) -> tuple[float, pd.DataFrame]:
    """Each step at risk, with the chance that the model gives it after the observed past."""
    fitter = cast(Likelihood, candidate.fitter)
    panel, point = fitter.panel, fitter.at(candidate.unknowns.fitted.design, candidate.fit.vector)
    share = panel.exposure(point.case.process, "share")
    columns = {
        "band": _band(share)[panel.situation],
        "rose": (panel.rise(share) > 1e-12)[panel.situation] & (panel.is_news > 0),
        "observed": panel.adopts,
        "expected": point.chance,
    }
    cells = pd.DataFrame(columns)
    table = cells.groupby(["rose", "band"]).mean()
    count, rate = cells.groupby(["rose", "band"]).size().to_numpy(), table["expected"].to_numpy()
    adopters = np.rint(count * table["observed"].to_numpy())
    tails = np.minimum(bdtr(adopters, count, rate), bdtrc(adopters - 1, count, rate))
    margin = 1.96 * np.sqrt(rate * (1 - rate) / count)
    table = table.assign(
        at_risk=count, low=(rate - margin).clip(0), high=(rate + margin).clip(max=1)
    )
    return min(2 * len(tails) * float(tails.min()), 1), _in_words(table.reset_index())


def _by_seeds_heard(survey: Survey, setup: Setup, final: np.ndarray) -> tuple[float, pd.DataFrame]:
    """Without times, final adoption by the share that the seeds have."""
    band = _band(np.asarray(setup.scenario.at_step(0).share(setup.scenario.seeds)))[survey.counted]
    counts = pd.DataFrame(final[survey.counted]).groupby(band).sum()
    sizes = np.bincount(band)[counts.index]
    rates = counts.to_numpy() / sizes[:, None]
    low, high = np.quantile(rates[:, 1:], [0.025, 0.975], axis=1)
    columns = {"rose": counts.index > 0, "band": counts.index, "observed": rates[:, 0]}
    columns |= {"expected": rates[:, 1:].mean(axis=1), "at_risk": sizes, "low": low, "high": high}
    return _surprise(counts.to_numpy(float)[:, None]), _in_words(pd.DataFrame(columns))


def _in_words(table: pd.DataFrame) -> pd.DataFrame:
    table = table.assign(share=[_BANDS[band] for band in table["band"]])
    return table[["share", "rose", "at_risk", "observed", "expected", "low", "high"]]
