"""The cooling schedule: how the temperature and the limit on money change during a search.

A search is a few *waves*, and a wave is a few *stages* of equal work. Within a wave the temperature
falls geometrically. A wave also starts with its limit loosened, and tightens it stage by stage. It
thus buys too much, and then sells what does least. That finds cascades that need several payments
at once, which a walk that is held at the limit cannot afford to try.
"""

from typing import NamedTuple

import numpy as np

_TIGHTENING_PART = 0.7  # of a wave, after which the limit is the real one


class Wave(NamedTuple):
    """Temperatures are in people."""

    draws: int  # of the thresholds, on which it walks
    overspend: float  # the part by which the budget is raised at first
    hottest: float
    coolest: float
    by_rollouts: bool = False  # whether it judges by whole runs in which every limit holds


class CoolingSchedule(NamedTuple):
    """All that a chain does."""

    waves: tuple[Wave, ...]
    stages_per_wave: int  # at least 2
    work: float  # of one chain over all waves, in units of about one tie
    adaptation: float  # the part by which the multiplier on money changes at each move

    @property
    def stage_count(self) -> int:
        return len(self.waves) * self.stages_per_wave

    def stages(self, wave: Wave) -> list[tuple[float, float]]:
        """The temperature and the overspend of each stage of a wave."""
        temperatures = np.geomspace(wave.hottest, wave.coolest, self.stages_per_wave)
        elapsed = np.linspace(0, 1, self.stages_per_wave)
        overspends = wave.overspend * np.maximum(1 - elapsed / _TIGHTENING_PART, 0)
        return list(zip(temperatures.tolist(), overspends.tolist(), strict=True))
