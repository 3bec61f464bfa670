"""The choice among the three ways to run cascades."""

from functools import cached_property
from typing import Literal

import numpy as np

from epijax.engine.kernels.events import shared, single
from epijax.engine.kernels.events.thresholds import Population
from epijax.engine.kernels.noise import UNIFORM

Way = Literal["lazy", "eager", "shared"]

_PILOT_SCENARIOS = 4
# Below so many visits per person, drawing everyone's threshold is the larger cost.
_LAZY_BELOW = 0.45
_LAZY_BELOW_IF_UNIFORM = 0.2  # whose draws take no logarithm
# Above this part of the ties visited in a step, sharing is faster.
_SHARED_ABOVE = 0.04


class Counter:
    """Counts the adopters in any scenarios of one population. Several threads may share it."""

    def __init__(self, population: Population, kinds: int) -> None:
        self._population = population
        self._people = len(population.kind)
        self._kinds = kinds

    def __call__(self, keys: np.ndarray, seeds: np.ndarray) -> np.ndarray | None:
        """(kinds, scenarios) how many have adopted by the last step.

        Args:
            keys: (2, scenarios) the words from which each draws its thresholds, for whole blocks of
                `LANES` scenarios; or (4, scenarios) if they are redrawn.
            seeds: (scenarios or 1, seeds) lists of people. A shorter list is filled with repeats.

        Returns:
            The counts, or None if a resistivity in those rows of the table is 0 or out of range.
        """
        population = self._population
        thresholds = population.thresholds
        adopters = np.zeros((self._kinds, keys.shape[1]), np.int32)
        way = "eager" if thresholds.is_redrawn else self.fastest_way(keys, seeds)
        if way == "shared":
            block = shared.allocate_block(self._people)
            is_valid = shared.side_by_side(population, self._inward, keys, seeds, block, adopters)
        else:
            is_lazy = way == "lazy" and not any(
                map(len, thresholds.table)
            )  # which is checked whole
            is_valid = self._one_at_a_time(keys, seeds, adopters, is_lazy=is_lazy).is_valid
        return adopters if is_valid else None

    def fastest_way(self, keys: np.ndarray, seeds: np.ndarray) -> Way:
        """By the size and the pace of the first few of these cascades."""
        population = self._population
        adopters = np.zeros((self._kinds, _PILOT_SCENARIOS), np.int32)
        work = self._one_at_a_time(keys, seeds, adopters, is_lazy=False)
        if (
            work.visits
            > _SHARED_ABOVE * (len(population.ties.listener) + self._people) * work.steps
        ):
            return "shared"
        is_uniform = population.thresholds.distribution == UNIFORM
        lazy_below = _LAZY_BELOW_IF_UNIFORM if is_uniform else _LAZY_BELOW
        return "lazy" if work.visits < lazy_below * self._people * _PILOT_SCENARIOS else "eager"

    def _one_at_a_time(
        self, keys: np.ndarray, seeds: np.ndarray, adopters: np.ndarray, *, is_lazy: bool
    ) -> single.Work:
        cascade = single.allocate_cascade(self._population.ties)
        fields = single.one_at_a_time(self._population, keys, seeds, is_lazy, cascade, adopters)
        return single.Work(*fields)

    @cached_property
    def _inward(self) -> shared.TiesByListener:
        return shared.by_listener(self._population.ties)
