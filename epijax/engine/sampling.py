"""Sequential Monte Carlo: batches of fresh runs, until an estimate is precise enough."""

from collections.abc import Callable, Sequence

import numpy as np

from epijax.base.progress import progress_bar
from epijax.engine.chunks import fitting_chunk
from epijax.engine.draws import Draws
from epijax.engine.estimate import Estimate, RunningMean
from epijax.errors import InputError
from epijax.model.scenario import Scenario

# Standard errors come from the spread between batches, which needs enough of them.
LEAST_BATCHES = 32
_WIDEST_BATCH = 256

# From (2, runs) keys to some quantities, with independent samples of each on a last axis. Those
# are the runs, or just one mean over them all.
BatchSamples = Callable[[np.ndarray], Sequence[np.ndarray]]
IsEnough = Callable[[list[Estimate]], bool]


class NotFiniteError(InputError):
    """Some run gave no number."""


class Sampling:
    """A supply of fresh runs, of which each estimate may take up to `most_runs`.

    A batch in JAX holds at most `widest` of them, or by default what suits the device.

    Attributes:
        draws: The keys, none of which is used twice.
        most_runs: The limit for one estimate.
        used: The runs that all estimates so far have taken.
    """

    def __init__(
        self, draws: Draws, most_runs: int, progress: bool, widest: int | None = None
    ) -> None:
        self.draws = draws
        self.most_runs = most_runs
        self.used = 0
        self._progress = progress
        self._widest = widest

    @property
    def likely_runs(self) -> int:
        """The work for which to choose a back end. Most estimates stop well before their limit."""
        return self.most_runs // 8

    def batch_size(self, scenario: Scenario, parts: int) -> int:
        """The runs in a batch that suits the device, and of which `most_runs` holds so many."""
        fitting = self._widest or fitting_chunk(scenario)
        size = max(min(fitting, _WIDEST_BATCH, self.most_runs // parts), 2)
        if fitting < _WIDEST_BATCH:
            # On a large network, a width that is no power of two can double the time.
            return 2 ** size.bit_length() // 2
        return size

    def estimate(
        self,
        batch_samples: BatchSamples,
        size: int,
        is_enough: IsEnough,
        least_batches: int = LEAST_BATCHES,
        *,
        runs_per_key: int = 1,
    ) -> list[Estimate]:
        """The mean of each quantity, from as many batches as it takes.

        Args:
            batch_samples: Gives the quantities for one batch.
            size: The keys in a batch.
            is_enough: Whether the estimates so far will do.
            least_batches: The batches before which `is_enough` is not asked.
            runs_per_key: The runs that one key costs, such as the points of a difference.
        """
        runs_per_batch = size * runs_per_key
        most_batches = max(self.most_runs // runs_per_batch, 1)
        means: list[RunningMean] = []
        with progress_bar(most_batches * runs_per_batch, "runs", self._progress) as bar:
            for count in range(1, most_batches + 1):
                batch = batch_samples(self.draws.take(size))
                check_finite(batch)
                means = means or [RunningMean() for _ in batch]
                for running, samples in zip(means, batch, strict=True):
                    running.add(samples)
                self.used += runs_per_batch
                bar.update(runs_per_batch)
                if count >= least_batches and is_enough([running.estimate for running in means]):
                    break
        return [running.estimate for running in means]


def check_finite(batch: Sequence[np.ndarray]) -> None:
    """Refuse samples of which any is not a number."""
    if not all(np.isfinite(samples).all() for samples in batch):
        raise NotFiniteError(
            "The metric or its gradient is not finite in some runs. Choose a metric that always "
            "has a value, such as waiting_time in place of completion_time. Under a dynamics "
            "of your own, keep each chance within [0, 1]."
        )
