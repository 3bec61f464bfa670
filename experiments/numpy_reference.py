"""The exact model under threshold noise, in NumPy and SciPy, sharing no code with epijax."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

CHUNK = 128


def mean_and_error(chunks: list) -> np.ndarray:
    return np.array([np.mean(chunks, axis=0), np.std(chunks, axis=0, ddof=1) / len(chunks) ** 0.5])


@dataclass
class Case:
    """People who are doubted by `factor`, except by each other, and what to measure."""

    speakers: np.ndarray
    listeners: np.ndarray
    thresholds: np.ndarray
    seeds: np.ndarray
    doubted: np.ndarray
    steps: int
    noise: float
    controlled: bool
    metric: str

    def matrix(self, factor: float) -> sparse.csr_array:
        people = len(self.seeds)
        belief = np.where(self.doubted[self.speakers] & ~self.doubted[self.listeners], factor, 1)
        share = belief / np.bincount(self.listeners, belief, people)[self.listeners]
        entries = share.astype(np.float32), (self.listeners, self.speakers)
        return sparse.csr_array(entries, shape=(people, people))

    def outcomes(
        self, matrix: sparse.csr_array, thresholds: np.ndarray, draws: np.ndarray
    ) -> np.ndarray:
        """(people, runs) each person's part of the metric, under standard logistic draws."""
        adopted = np.repeat(self.seeds[:, None], draws.shape[1], axis=1)
        resistivity, offsets = thresholds.astype(np.float32)[:, None], self.noise * draws
        target = np.maximum(matrix @ self.seeds.astype(np.float32) - 0.005, 0)[:, None]
        spend = np.zeros_like(draws)
        for _ in range(self.steps):
            share = matrix @ adopted.astype(np.float32)
            joining = (share > 0) & (share >= resistivity + offsets) & ~adopted
            if self.controlled:
                # Until someone adopts, their resistivity is the same in every run.
                offer = np.maximum(0.618034 * (resistivity - target), 0)
                spend += offer * ~adopted
                resistivity = resistivity - offer
            elif not joining.any():
                break
            adopted |= joining
        return spend if self.metric == "cost" else adopted / np.float32(len(self.seeds))

    def draws(self, runs: int, random_seed: int):
        generator = np.random.default_rng(random_seed)
        for _ in range(-(-runs // CHUNK)):
            yield generator.logistic(size=(len(self.seeds), CHUNK)).astype(np.float32)

    def threshold_gradient(self, runs: int) -> np.ndarray:
        """Without a policy: mean((f - mean f) tanh(z / 2)) / noise, within each component.

        The second row holds the standard errors, here and in the other estimates.
        """
        matrix = self.matrix(0.5)
        _, component = sparse.csgraph.connected_components(matrix, directed=False)
        gather = sparse.csr_array((np.ones(len(component)), (component, np.arange(len(component)))))
        chunks = []
        for draws in self.draws(runs, 1):
            local = (gather @ self.outcomes(matrix, self.thresholds, draws))[component]
            centred = local - local.mean(axis=1, keepdims=True)
            chunks.append((centred * np.tanh(draws / 2)).sum(axis=1) / (CHUNK - 1))
        return mean_and_error(chunks) / self.noise

    def difference(self, ends: list[tuple[float, np.ndarray]], runs: int) -> np.ndarray:
        """The second (factor, thresholds) minus the first, on common draws."""
        (low, high), chunks = [(self.matrix(factor), rho) for factor, rho in ends], []
        for draws in self.draws(runs // 2, 2):
            change = self.outcomes(*high, draws) - self.outcomes(*low, draws)
            chunks.append(change.sum(dtype=float) / CHUNK)
        return mean_and_error(chunks)

    def slope_along(self, direction: np.ndarray, runs: int) -> np.ndarray:
        step = self.noise / 5
        ends = [(0.5, self.thresholds + sign * step * direction) for sign in (-1, 1)]
        return self.difference(ends, runs) / (2 * step)

    def factor_slope(self, runs: int) -> np.ndarray:
        step = self.noise / 2
        ends = [(0.5 + sign * step, self.thresholds) for sign in (-1, 1)]
        return self.difference(ends, runs) / (2 * step)
