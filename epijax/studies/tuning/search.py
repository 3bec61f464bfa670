"""What the stages of a search share: they score positions, and keep the best of them."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from epijax.studies.tuning.arguments import Task
from epijax.studies.tuning.goal import Goal, Scores
from epijax.studies.tuning.judge import Judge
from epijax.studies.tuning.space import Space

_LEAST_SPREAD = 0.01  # of a first sample around its centre, as a part of each number's range


class Candidates(NamedTuple):
    """Positions with their scores, on the same leading axes."""

    positions: np.ndarray
    scores: Scores

    def at(self, index: Any) -> "Candidates":
        return Candidates(self.positions[index], self.scores.at(index))

    def improved_by(self, rivals: "Candidates") -> "Candidates":
        """Each rival takes its place if it is no worse, so that a search can cross a plateau."""
        wins = rivals.scores.is_no_worse(self.scores)
        scores = Scores(
            breach=np.where(wins, rivals.scores.breach, self.scores.breach),
            objectives=np.where(wins[..., None], rivals.scores.objectives, self.scores.objectives),
        )
        return Candidates(np.where(wins[..., None], rivals.positions, self.positions), scores)

    def best(self, count: int = 1) -> "Candidates":
        """For one objective, the best so many of a flat list, in order."""
        return self.at(self.scores.order()[:count])


def joined(*parts: Candidates) -> Candidates:
    """One flat list."""
    return Candidates(
        positions=np.concatenate([part.positions for part in parts]),
        scores=Scores(*map(np.concatenate, zip(*(part.scores for part in parts), strict=True))),
    )


@dataclass
class Search:
    """A goal in a space, with the model that judges it.

    Attributes:
        history: For each iteration so far, the best score of each start, as `Scores.shown` has it.
    """

    space: Space
    goal: Goal
    judge: Judge
    generator: np.random.Generator
    history: list[np.ndarray] = field(default_factory=list)

    def scored(self, positions: np.ndarray) -> Candidates:
        """Judge (..., numbers) positions, once they are brought within bounds."""
        positions = self.space.clipped(positions)
        table = self.judge.table(self.space.values(positions.reshape(-1, self.space.size)))
        breach, objectives = self.goal.scores(self.judge.pooling.samples(table))
        shape = positions.shape[:-1]
        return Candidates(positions, Scores(breach.reshape(shape), objectives.reshape(*shape, -1)))

    def first_sample(self, count: int) -> np.ndarray:
        """(count, numbers) positions over the whole space, in order of their common level.

        A limit on a gap is met only where the groups' values are alike, which a uniform sample
        almost never hits. So all numbers first move together, by a part of their way to one end.
        They then scatter around that centre, some narrowly and some over their whole range.
        """
        low, high = self.space.reach()
        present = self.space.present
        level = 2 * (np.arange(count) + self.generator.random(count))[:, None] / count - 1
        part = np.sign(level) * np.abs(level) ** 1.5  # denser near the present values
        centres = present + part * np.where(level > 0, high - present, present - low)
        spread = _LEAST_SPREAD ** self.generator.random((count, 1))
        positions = centres + spread * (high - low) * (self.generator.random(centres.shape) - 0.5)
        positions[count // 2] = present
        return positions


def start_search(
    task: Task, goal: Goal, judge: Judge, before: np.ndarray, generator: np.random.Generator
) -> Search:
    """From the judge's (figures, samples) without tuning, against which the limits are set."""
    goal = goal.measured(judge.pooling.samples(before))
    if task.keys is not None:
        # At the very edge of a limit on these draws, fresh ones would break it half the time.
        goal = replace(goal, caution=1.0)
    space = Space(task.judged, task.paths, task.ranges)
    return Search(space=space, goal=goal, judge=judge, generator=generator)
