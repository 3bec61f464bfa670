"""What the two methods of fitting have in common."""

from typing import NamedTuple, Protocol

import numpy as np

from epijax.studies.calibration.survey import Survey
from epijax.studies.calibration.unknowns import Hypothesis


class Fit(NamedTuple):
    """A minimum. Differences in `deviance` between nested hypotheses are chi-squared."""

    vector: np.ndarray
    deviance: float
    converged: bool


class Fitter(Protocol):
    """Minimises a deviance on one survey."""

    tolerance: float  # deviances that differ by less are the same

    def search(self, starts: np.ndarray) -> list[Fit]:
        """The fitted hypothesis from several starts. It ends by settling at the best."""

    def settle(self, vector: np.ndarray) -> None:
        """Prepare for refits near this vector."""

    def refit(self, hypothesis: Hypothesis, start: np.ndarray, *, is_near: bool = True) -> Fit:
        """From one start, whose values stay wherever the hypothesis is not free."""

    def errors(self) -> np.ndarray:
        """(unknowns,) a guess at the standard errors."""

    def on(self, survey: Survey, counts: np.ndarray) -> "Fitter":
        """The same for other outcomes, with each community counted so many times."""
