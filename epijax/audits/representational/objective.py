"""A correction, and its loss a * A + b * B, in float64."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from epijax.audits.representational.gaps import contrast
from epijax.audits.representational.models import GROUP

SMALLEST_WEIGHT = 1e-3


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right`. On a busy machine, waking BLAS's threads costs more than these thin sums."""
    return np.einsum("...k,kn->...n", left, right)


@dataclass(frozen=True, eq=False)
class Correction:
    """RD = sum over nodes of sign * relu(slopes . design).

    A node w * relu(v . design) is the same function for any split of its scale between w and v,
    and B is least when |w| = |v|_1. So only the products |w| * v are kept.
    """

    signs: np.ndarray  # (nodes,)
    slopes: np.ndarray  # (nodes, columns of the design)

    @property
    def outer(self) -> np.ndarray:
        """Each node's w."""
        return self.signs * np.sqrt(np.abs(self.slopes).sum(axis=1))

    @property
    def size(self) -> float:
        """B."""
        return float(2 * np.abs(self.outer).sum())

    def activations(self, design: np.ndarray) -> np.ndarray:
        """Of shape (nodes, rows)."""
        used = self.slopes.any(axis=0)
        return np.maximum(product(self.slopes[:, used], design[:, used].T), 0)

    def shift(self, design: np.ndarray) -> np.ndarray:
        """RD for each row."""
        return product(self.signs, self.activations(design))

    def pruned(self, design: np.ndarray) -> "Correction":
        """Without tiny weights, or nodes that move nobody; the largest node first."""
        outer = np.abs(self.outer)
        slopes = self.slopes * (np.abs(self.slopes) >= SMALLEST_WEIGHT * outer[:, None])
        is_active = (outer >= SMALLEST_WEIGHT) & Correction(self.signs, slopes).activations(
            design
        ).any(axis=1)
        order = np.argsort(-outer, kind="stable")
        kept = order[is_active[order]]
        return Correction(self.signs[kept], slopes[kept])


@dataclass(frozen=True, eq=False)
class Objective:
    """The signed gap is `offset + leverage . sigmoid(logits + RD)`."""

    design: np.ndarray
    logits: np.ndarray
    leverage: np.ndarray
    offset: float
    sparsity: float  # b; and a is 1 - b

    @classmethod
    def of(
        cls, design: np.ndarray, logits: np.ndarray, outcomes: np.ndarray, sparsity: float
    ) -> "Objective":
        weights = contrast(design[:, GROUP] == 1)
        leverage = weights * (outcomes[1] - outcomes[0])
        return cls(design, logits, leverage, weights @ outcomes[0], sparsity)

    def gap(self, shift: np.ndarray | float) -> float:
        return float(self.offset + (self.leverage * expit(self.logits + shift)).sum())

    def loss(self, correction: Correction) -> float:
        gap = self.gap(correction.shift(self.design))
        return (1 - self.sparsity) * abs(gap) + self.sparsity * correction.size

    def sample(self, count: int, generator: np.random.Generator) -> "Objective":
        """At most `count` rows, half from each group if it has them, with the same observed gap.

        Only the change that a correction makes is then subject to sampling error.
        """
        if len(self.design) <= count:
            return self
        small, large = sorted((np.flatnonzero(self.design[:, GROUP] == s) for s in (0, 1)), key=len)
        sizes = [min(len(small), count // 2), count - min(len(small), count // 2)]
        drawn = np.concatenate(
            [
                generator.choice(g, n, replace=False)
                for g, n in zip((small, large), sizes, strict=True)
            ]
        )
        leverage = self.leverage[drawn] * np.repeat(
            np.divide([len(small), len(large)], sizes), sizes
        )
        part = replace(
            self, design=self.design[drawn], logits=self.logits[drawn], leverage=leverage
        )
        return replace(part, offset=self.offset + self.gap(0) - part.gap(0))
