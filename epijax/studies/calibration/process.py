"""The process that a vector of fitted numbers stands for."""

from typing import Any, NamedTuple

import numpy as np

from epijax.studies.calibration.kinds import Unknown


class Column(NamedTuple):
    """A fitted number, the part of the process that it moves, and by how much."""

    unknown: Unknown
    part: str
    values: Any = 1.0  # in the shape of that part


class Affine(NamedTuple):
    """offset + matrix @ the start of the vector."""

    offset: Any
    matrix: Any

    def at(self, vector: Any) -> Any:
        return self.offset + self.matrix @ vector[: self.matrix.shape[-1]]


class Levels(NamedTuple):
    """What moves the spontaneous log odds besides. The vector ends with the two sets of levels."""

    steps: Any  # (steps or 0,) weights, under which the levels' mean is taken out
    communities: Any  # (communities or 0,) likewise; one with no weight has no level
    community: Any  # (people,)
    varying: Any  # (steps, people or 1, covariates) those that change over time
    slopes: Any  # (covariates,) their places in the vector

    def of(self, vector: Any) -> tuple[Any, Any]:
        """The levels of the steps, and of the communities."""
        middle = len(vector) - len(self.communities)
        steps, communities = vector[middle - len(self.steps) : middle], vector[middle:]
        centred = communities - self.communities @ communities
        return steps - self.steps @ steps, centred * (self.communities > 0)


class Process(NamedTuple):
    """The numbers of the model; in a design, the `Affine` or `Levels` that gives each."""

    log_factor: Any  # (groups,)
    solidarity: Any  # (groups,)
    weight: Any  # (relations,)
    own: Any  # the mechanism's numbers by name, each () or (people,)
    log_odds: Any  # (people,) of spontaneous adoption
    trend: Any = None  # (steps, people or 1) added to those


class Hypothesis(NamedTuple):
    """A design, with the places of the vector that may move."""

    design: Process
    free: np.ndarray


def influence_at(design: Process, vector: Any) -> Process:
    """All but the spontaneous log odds, in NumPy or JAX."""
    return Process(
        log_factor=design.log_factor.at(vector),
        solidarity=design.solidarity.at(vector),
        weight=design.weight.at(vector),
        own={name: part.at(vector) for name, part in design.own.items()},
        log_odds=None,
    )


def process_at(design: Process, vector: Any) -> Process:
    """Apply a design, in NumPy or JAX."""
    log_odds, levels, trends = design.log_odds.at(vector), design.trend, []
    if levels is not None:
        steps, communities = levels.of(vector)
        if len(communities):
            log_odds = log_odds + communities[levels.community]
        if len(steps):
            trends.append(steps[:, None])
        if len(levels.slopes):
            trends.append(levels.varying @ vector[levels.slopes])
    trend = sum(trends) if trends else None
    return influence_at(design, vector)._replace(log_odds=log_odds, trend=trend)


def odds_by_step(process: Process) -> Any:
    """(steps, people) the spontaneous log odds; (people,) if they never change."""
    return process.log_odds if process.trend is None else process.log_odds[None] + process.trend
