"""The gradient and the Fisher information of a panel's likelihood, and Newton steps from them."""

import copy
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import lsq_linear
from scipy.sparse import csc_array
from threadpoolctl import threadpool_limits

from epijax.studies.calibration.mechanisms.protocol import Chances
from epijax.studies.calibration.panel import Panel
from epijax.studies.calibration.parameters import Unknowns


def on_one_blas_thread() -> AbstractContextManager[Any]:
    """A fit makes many small products. On a busy machine, threads slow those severalfold."""
    return threadpool_limits(1, "blas")


class Information(NamedTuple):
    """A symmetric matrix over the vector's places. Its block for the communities is diagonal.

    There may be thousands of them, so they are solved for apart, by the Schur complement.
    """

    dense: np.ndarray  # (head, head) of the named numbers and the steps' levels
    across: np.ndarray  # (communities, head)
    diagonal: np.ndarray  # (communities,)

    def plus(self, diagonal: np.ndarray) -> "Information":
        head = len(self.dense)
        return self._replace(
            dense=self.dense + np.diag(diagonal[:head]), diagonal=self.diagonal + diagonal[head:]
        )

    def times(self, move: np.ndarray) -> np.ndarray:
        head, tail = move[: len(self.dense)], move[len(self.dense) :]
        of_head = self.dense @ head + tail @ self.across
        return np.concatenate([of_head, self.across @ head + self.diagonal * tail])

    def solve(
        self, right: np.ndarray, free: np.ndarray, room: np.ndarray | None = None
    ) -> np.ndarray:
        """The moves of the free places at which `times` gives the right side, as far as it can.

        The levels of the communities keep their sum.

        Args:
            right: (places, sides).
            free: (places,) of bool.
            room: (2, places) the least and the greatest move, if there is one side.
        """
        size = len(self.dense)
        moving = np.flatnonzero(free[:size])
        across = self.across[:, moving]
        inverse = (free[size:] / np.where(free[size:], self.diagonal, 1))[:, None]

        def of_communities(sides: np.ndarray) -> np.ndarray:
            moves = inverse * sides
            return moves - inverse * moves.sum(axis=0) / (inverse.sum() or 1)

        reduced = self.dense[np.ix_(moving, moving)] - across.T @ of_communities(across)
        sides = right[moving] - across.T @ of_communities(right[size:])
        head = np.linalg.solve(reduced, sides)
        if room is not None:
            head = _within(head[:, 0], reduced, *room[:, moving])[:, None]
        moves = np.zeros(right.shape)
        moves[moving] = head
        moves[size:] = of_communities(right[size:] - across @ head)
        return moves


def _within(
    move: np.ndarray, matrix: np.ndarray, least: np.ndarray, most: np.ndarray
) -> np.ndarray:
    """The move within the bounds that is nearest to this one, as the matrix measures."""
    if (move >= least).all() and (move <= most).all():
        return move
    root = np.linalg.cholesky(matrix).T
    return lsq_linear(root, root @ move, bounds=(least, most), method="bvls").x


class Layout:
    """How the spontaneous log odds of a panel's rows depend on the vector."""

    def __init__(self, unknowns: Unknowns, panel: Panel) -> None:
        design, trend = unknowns.fitted.design, unknowns.fitted.design.trend
        self.panel, self.of_influence = panel, unknowns.of_influence
        self._named = slice(unknowns.of_influence.stop, len(unknowns.all))
        self._steps = 0 if trend is None else len(trend.steps)
        self._communities = 0 if trend is None else len(trend.communities)
        self._community = unknowns.survey.community[panel.listener]
        traits = panel.of_listeners(design.log_odds.matrix)
        if trend is not None and len(trend.slopes):  # then each row is a situation
            whose = panel.person % trend.varying.shape[1]
            traits[trend.slopes] = trend.varying[panel.step, whose].T
        self._traits = traits[self._named]
        row_starts = np.append(panel.first_row, len(panel.step))
        shape = panel.steps, len(panel.first_row)
        self._cells = csc_array((np.zeros(len(panel.step)), panel.step, row_starts), shape=shape)
        self._is_lower = np.tri(self._named.stop + self._steps, dtype=bool)
        self._cell = self._community[panel.situation] * panel.steps + panel.step

    def log_odds(self, vector: np.ndarray) -> np.ndarray:
        """(rows,) with the levels as they are, whatever their mean."""
        by_situation = vector[self._named] @ self._traits
        if self._communities:
            by_situation += vector[-self._communities :][self._community]
        log_odds = by_situation[self.panel.situation]
        if self._steps:
            log_odds += vector[self._named.stop :][self.panel.step]
        return log_odds

    def gradient(self, chances: Chances, influence: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(places,) that of the sum of the rows' hazards, each times its weight."""
        of_log_odds = weights * chances.by_log_odds
        by_situation = self._by_situation(of_log_odds)
        parts = [
            influence @ self._by_situation(weights * chances.by_influence),
            self._traits @ by_situation,
            np.bincount(self.panel.step, of_log_odds, self._steps)[: self._steps],
            np.bincount(self._community, by_situation, self._communities)[: self._communities],
        ]
        return np.concatenate(parts)

    def information(
        self, chances: Chances, influence: np.ndarray, weights: np.ndarray
    ) -> Information:
        """The weighted sum, over the rows, of the outer products of their hazards' gradients."""
        traits, named = self._traits, self._named.stop
        weighted = weights * chances.by_log_odds
        of_odds = weighted * chances.by_log_odds
        of_both = weighted * chances.by_influence
        of_influence = weights * chances.by_influence**2

        # What each named number has in common with the log odds of each situation.
        odds_by_situation = self._by_situation(of_odds)
        with_odds = np.vstack([influence * self._by_situation(of_both), traits * odds_by_situation])
        dense = np.zeros((named + self._steps,) * 2)
        own = self.of_influence
        dense[own, own] = (influence * self._by_situation(of_influence)) @ influence.T
        dense[self._named, :named] = traits @ with_odds.T
        if self._steps:
            dense[named:, own] = self._by_step(of_both) @ influence.T
            dense[named:, self._named] = self._by_step(of_odds) @ traits.T
            dense[named:, named:] = np.diag(np.bincount(self.panel.step, of_odds, self._steps))
        dense = np.where(self._is_lower, dense, dense.T)
        if not (count := self._communities):
            return Information(dense, across=np.zeros((0, len(dense))), diagonal=np.zeros(0))

        with_named = [np.bincount(self._community, row, count) for row in with_odds]
        with_steps = np.bincount(self._cell, of_odds, count * self.panel.steps).reshape(count, -1)
        return Information(
            dense=dense,
            across=np.column_stack([*with_named, with_steps[:, : self._steps]]),
            diagonal=np.bincount(self._community, odds_by_situation, count),
        )

    def _by_situation(self, by_row: np.ndarray) -> np.ndarray:
        return np.add.reduceat(by_row, self.panel.first_row)

    def _by_step(self, by_row: np.ndarray) -> csc_array:
        """(steps, situations) with each row's value in its place."""
        cells = copy.copy(self._cells)  # as a new one would check its indices again
        cells.data = by_row
        return cells
