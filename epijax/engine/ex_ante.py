"""Metrics ex ante, which compare the groups' means over all the runs, and so belong to no run.

Each run is measured group by group. The means then show which groups lead and trail, and a run's
*sample* of the metric is the difference between those two groups in that run. The mean of these
samples is the metric, and their spread gives its standard error, as for any other metric.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple, Self

import jax
import numpy as np

from epijax import metrics
from epijax.engine.estimate import Estimate
from epijax.engine.named_metrics import InGroup, Lead, Metric
from epijax.model.people import REST
from epijax.model.scenario import Scenario

# Each metric ex post, with the one ex ante that it equals in a model without chance.
EX_ANTE_OF: dict[Metric, Metric] = {
    metrics.adoption_gap: metrics.ex_ante_adoption_gap,
    metrics.waiting_gap: metrics.ex_ante_waiting_gap,
    metrics.worst_adoption: metrics.ex_ante_worst_adoption,
}
_OF_A_GROUP: dict[Metric, Callable[..., jax.Array]] = {
    metrics.ex_ante_adoption_gap: metrics.adoption,
    metrics.ex_ante_waiting_gap: metrics.waiting_time,
    metrics.ex_ante_worst_adoption: metrics.adoption,
}
_TAIL = 0.025  # on each side of an interval


def is_ex_ante(function: Metric) -> bool:
    """Whether what `find_metric` gave is one of the metrics ex ante."""
    return any(function is ours for ours in _OF_A_GROUP)


class Source(NamedTuple):
    """The figures from which one metric comes: the lowest of them, or the highest less that."""

    rows: list[int]
    is_gap: bool


@dataclass(frozen=True)
class Pooling:
    """How some metrics follow from the figures of each run.

    Attributes:
        figures: What to measure in each run.
        sources: For each metric, where it is among those. An ordinary metric has one row.
    """

    figures: tuple[Metric, ...]
    sources: list[Source]

    @classmethod
    def of(cls, scenario: Scenario, functions: Sequence[Metric]) -> Self:
        """For metrics as `find_metrics` gives them."""
        figures: list[Metric] = []
        sources = []
        for function in functions:
            own: list[Metric] = [function]
            if is_ex_ante(function):
                own = [InGroup(_OF_A_GROUP[function], name) for name in (*scenario.groups, REST)]
            is_gap = is_ex_ante(function) and function is not metrics.ex_ante_worst_adoption
            sources.append(Source(list(range(len(figures), len(figures) + len(own))), is_gap))
            figures += own
        return cls(figures=tuple(figures), sources=sources)

    def samples(self, table: np.ndarray) -> np.ndarray:
        """(metrics, ..., runs) from a (figures, ..., runs) table."""
        return np.stack([pooled(table[source.rows], source.is_gap) for source in self.sources])

    def weights(self, table: np.ndarray) -> np.ndarray:
        """(metrics, figures, ...) each metric's derivative in each figure's mean."""
        weights = np.zeros((len(self.sources), *table.shape[:-1]))
        for own, (rows, is_gap) in zip(weights, self.sources, strict=True):
            highest, lowest = _leaders(table[rows])
            place = np.arange(len(rows)).reshape(-1, *[1] * highest.ndim)
            own[rows] = 1.0 * (place == highest) - (place == lowest) if is_gap else place == lowest
        return weights

    def linearised(self, table: np.ndarray) -> tuple[Metric, ...]:
        """Metrics of single runs with the same derivatives, at a (figures, runs) table."""
        functions = []
        for rows, is_gap in self.sources:
            highest, lowest = (self.figures[rows[place]] for place in _leaders(table[rows]))
            functions.append(Lead(highest, lowest) if is_gap else lowest)
        return tuple(functions)

    def is_contested(self, table: np.ndarray) -> list[bool]:
        """For each metric, whether a (figures, runs) table leaves in doubt which groups make it."""
        verdicts = []
        for rows, is_gap in self.sources:
            groups = _defined(table[rows])
            ranked = groups[np.argsort(groups.mean(axis=-1))]
            leads = Estimate.of(np.diff(ranked, axis=0))
            is_close = leads.mean < 2 * leads.standard_error
            verdicts.append(bool(is_close[:1].any() or (is_gap and is_close[-1:].any())))
        return verdicts

    def intervals(self, table: np.ndarray) -> np.ndarray:
        """(2, metrics) the ends of a 95% interval, from a (figures, runs) table.

        Noise pushes the highest group's mean up and the lowest down, so a gap's estimate is too
        high near 0. Its interval holds even there, as it covers all pairs of groups at once.
        """
        ends = []
        for rows, is_gap in self.sources:
            groups = _defined(table[rows])
            compared = Estimate.of(groups[:, None] - groups[None] if is_gap else groups)
            count = len(groups) * (len(groups) - 1) // 2 if is_gap else len(groups)
            reach = NormalDist().inv_cdf(1 - _TAIL / max(count, 1)) * compared.standard_error
            extreme = np.max if is_gap else np.min
            ends.append([extreme(compared.mean - reach), extreme(compared.mean + reach)])
        return np.transpose(ends)


def pooled(groups: np.ndarray, is_gap: bool) -> np.ndarray:
    """(..., runs) the samples of one metric, from those of its (groups, ..., runs) figures."""
    if len(groups) == 1 and not is_gap:
        return groups[0]
    highest, lowest = (
        np.take_along_axis(groups, place[None, ..., None], axis=0)[0] for place in _leaders(groups)
    )
    return highest - lowest if is_gap else lowest


def _leaders(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of the highest and the lowest mean.

    A group without a figure in any run is passed over. One that lacks it in only some runs has a
    mean of NaN, which counts as both, so that the metric is NaN too.
    """
    is_absent = np.isnan(groups).all(axis=-1)
    with np.errstate(invalid="ignore"):
        means = groups.mean(axis=-1, dtype=float)
    highest = np.where(is_absent, -np.inf, means).argmax(axis=0)
    lowest = np.where(is_absent, np.inf, means).argmin(axis=0)
    return highest, lowest


def _defined(groups: np.ndarray) -> np.ndarray:
    """Those of (groups, runs) that have a figure, unless none has."""
    is_absent = np.isnan(groups).all(axis=-1)
    return groups if is_absent.all() else groups[~is_absent]
