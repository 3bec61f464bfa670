"""What `calibrate` asks of a mechanism."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from epijax.model.bias import Bias
from epijax.model.noise import Sampled
from epijax.model.scenario import Scenario, has_prejudice_model
from epijax.model.setup import Setup
from epijax.studies.calibration.covariates import Term
from epijax.studies.calibration.panel import Panel
from epijax.studies.calibration.process import Column, Process, odds_by_step

RESPONSE = "response"


class Traits(NamedTuple):
    """What a mechanism's numbers may differ by."""

    groups: dict[str, np.ndarray]  # by a suffix such as "[women]": (people,) weights on its level
    covariates: list[Term]  # those that never change


class Offers(NamedTuple):
    """What people were offered for adopting, as parts of a full offer."""

    parts: Any  # (people,) in [0, 1]
    full: float  # the largest offer


class Case(NamedTuple):
    """A point at which the likelihood is evaluated."""

    panel: Panel
    scenario: Scenario
    offers: Offers | None
    design: Process
    vector: np.ndarray
    process: Process  # at the vector
    log_odds: np.ndarray  # (rows,) of spontaneous adoption

    def of_listeners(self, part: str) -> np.ndarray:
        """(situations,) one of the mechanism's numbers that is given per person."""
        return self.process.own[part][self.panel.listener]

    def gradient_of(self, part: str) -> np.ndarray:
        """(named numbers, situations or 1) that of one of the mechanism's numbers."""
        matrix = self.design.own[part].matrix
        return matrix[:, None] if matrix.ndim == 1 else self.panel.of_listeners(matrix)

    def relief(self) -> Any:
        """(situations,) the response to each listener's offer, or 0 without offers."""
        if self.offers is None:
            return 0.0
        return self.process.own[RESPONSE] * self.offers.parts[self.panel.listener]

    def relief_gradient(self) -> Any:
        if self.offers is None:
            return 0.0
        return self.gradient_of(RESPONSE) * self.offers.parts[self.panel.listener]


class Chances(NamedTuple):
    """Each row's hazard, which is -log(1 - its chance of adopting), and the gradient of that:

    by_log_odds[row] * that of the log odds + by_influence[row] * influence()[:, its situation]
    """

    hazard: np.ndarray  # (rows,)
    by_log_odds: np.ndarray  # (rows,)
    by_influence: np.ndarray  # (rows,)
    influence: Callable[[], np.ndarray]  # (named numbers, situations), made only if it is needed


class Probe(NamedTuple):
    """One form of influence for which the test looks.

    Each further probe makes the others' gains less surprising. So the test's level goes mostly to
    the form that is hardest to see, and the rest start behind.
    """

    process: Process
    handicap: float  # what is taken off its gain in deviance


class Mechanism(Protocol):
    """A family of models. It is a pytree, so that `setup` can be compiled."""

    @property
    def name(self) -> str:
        """What the tables call it."""

    @property
    def dynamics(self) -> Any:
        """One member of the family."""

    def columns(self, traits: Traits, offers: Offers | None) -> Iterator[Column]:
        """Its own numbers, which come besides the bias, the weights and the spontaneous chance."""

    def setup(self, scenario: Scenario, process: Process, offers: Offers | None) -> Setup:
        """The model without any offer, though it responds to one as fitted. It may be traced."""

    def as_offered(self, setup: Setup, process: Process, offers: Offers) -> Setup:
        """That model with the offers standing from the start, as in the survey."""

    def chances(self, case: Case) -> Chances:
        """Those of the rows."""

    def probes(self, process: Process) -> Iterator[Probe]:
        """From a plain guess, the forms of influence for which the test looks."""


def unprompted(log_odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The hazard and the chance that go with some log odds."""
    odds = np.exp(np.minimum(log_odds, 500))
    return np.log1p(odds), odds / (1 + odds)


def with_network(scenario: Scenario, process: Process, **changes: Any) -> Scenario:
    """The people with the bias and the weights of a process, and any other changes."""
    if has_prejudice_model(scenario):
        factor = dict(zip(scenario.groups, jnp.exp(process.log_factor), strict=True))
        solidarity = dict(zip(scenario.groups, process.solidarity, strict=True))
        changes["bias"] = Bias(factor, solidarity=solidarity)
    if scenario.relations:
        changes["relation_weights"] = process.weight
    return scenario.replace(**changes)


def sampled(process: Process, noise: Any = None, **options: Any) -> Sampled:
    """The rule with the spontaneous chances of a process."""
    # Levels that add up can take the odds past what float32 tells from certainty.
    spontaneous = jax.nn.sigmoid(jnp.minimum(odds_by_step(process), 15))
    return Sampled(noise, spontaneous=spontaneous, **options)
