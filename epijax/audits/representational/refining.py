"""The last digits of a correction. Adam only circles the kink where the gap is zero."""

from functools import lru_cache

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from epijax.audits.representational.objective import Correction, Objective, product

_ITERATIONS = 40


def refine(objective: Objective, rough: Correction) -> Correction:
    """Prune, and then minimise the loss over the weights that are left."""
    best = rough.pruned(objective.design)
    while len(best.signs):
        start = best
        best = min(start, _solve(objective, start).pruned(objective.design), key=objective.loss)
        # A vanishing node has a steep penalty, which stalls the solver, so go again without it.
        if np.count_nonzero(best.slopes) == np.count_nonzero(start.slopes):
            break
    return best


def _solve(objective: Objective, start: Correction) -> Correction:
    """SLSQP on the weights' sizes and on a bound t >= |gap|, which leaves no absolute values."""
    used = start.slopes.any(axis=0)
    design, slopes = np.ascontiguousarray(objective.design[:, used].T), start.slopes[:, used]
    places = np.nonzero(slopes)
    nodes, directions = places[0], np.sign(slopes[places])
    exchange = (1 - objective.sparsity) / objective.sparsity

    def slopes_at(sizes: np.ndarray) -> np.ndarray:
        moved = np.zeros_like(slopes)
        moved[places] = directions * sizes
        return moved

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        roots = np.sqrt(np.bincount(nodes, np.abs(point[:-1])) + 1e-10)
        return 2 * roots.sum() + point[-1], np.append(1 / roots[nodes], 1)

    @lru_cache(1)  # SLSQP asks for the value and the gradient in separate calls
    def gap(sizes: bytes) -> tuple[float, np.ndarray]:
        sums = product(slopes_at(np.frombuffer(sizes)), design)
        desired = expit(objective.logits + product(start.signs, np.maximum(sums, 0)))
        pull = objective.leverage * desired * (1 - desired)
        gradient = product((sums > 0) * pull, design.T)[places] * start.signs[nodes] * directions
        value = objective.offset + (objective.leverage * desired).sum()
        return exchange * value, exchange * gradient

    sides = np.array([1, -1])
    bound = {
        "type": "ineq",
        "fun": lambda point: point[-1] + sides * gap(point[:-1].tobytes())[0],
        "jac": lambda point: np.c_[np.outer(sides, gap(point[:-1].tobytes())[1]), np.ones(2)],
    }
    sizes = np.abs(slopes[places])
    found = minimize(
        loss,
        np.append(sizes, abs(gap(sizes.tobytes())[0])),
        jac=True,
        method="SLSQP",
        bounds=[(0, None)] * (len(sizes) + 1),
        constraints=bound,
        options={"maxiter": _ITERATIONS, "ftol": 1e-7},
    )
    refined = np.zeros_like(start.slopes)
    refined[:, used] = slopes_at(found.x[:-1])
    return Correction(start.signs, refined)
