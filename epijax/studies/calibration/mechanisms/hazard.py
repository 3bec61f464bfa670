"""The event-history logit, and the model without influence that it becomes at a slope of 0."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from epijax.dynamics import Hazard, Threshold
from epijax.model.noise import Sampled
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup
from epijax.studies.calibration import kinds
from epijax.studies.calibration.kinds import Unknown
from epijax.studies.calibration.mechanisms.protocol import (
    RESPONSE,
    Case,
    Chances,
    Offers,
    Probe,
    Traits,
    sampled,
    unprompted,
    with_network,
)
from epijax.studies.calibration.process import Column, Process, odds_by_step

NO_INFLUENCE = "no influence"
_DEAF = 1000.0  # a threshold that no share and no noise reaches


class FittedHazard(NamedTuple):
    """A `Mechanism`, whose level is the log odds of spontaneous adoption."""

    dynamics: Hazard
    unit: float = 1.0  # the exposure of a usual person, once all whom they hear have adopted

    @property
    def name(self) -> str:
        return f"hazard by {self.dynamics.exposure}"

    def columns(self, traits: Traits, offers: Offers | None) -> Iterator[Column]:
        for group, weights in traits.groups.items():
            slope = Unknown(f"slope{group}", kinds.HAZARD_SLOPE, self.unit, guess=1.0)
            yield Column(slope, "slope", weights)
        yield from _response(offers)

    def setup(self, scenario: Scenario, process: Process, offers: Offers | None) -> Setup:
        # The differences of overlapping groups can add up to less than 0.
        slope = jnp.maximum(process.own["slope"], 0) / self.unit
        # Without offers, a full payment is assumed to act as if all whom one hears had adopted.
        changes: dict[str, Any] = {"resistivity": 1.0}
        response = slope.mean() * self.unit
        if offers is not None:  # the largest of which then pays the resistivity off
            resistivity = jnp.minimum(offers.full, 1)
            changes = {"resistivity": resistivity, "responsiveness": -resistivity / offers.full}
            response = process.own[RESPONSE] / resistivity
        dynamics = Hazard(odds_by_step(process), slope, self.dynamics.exposure, response)
        people = with_network(scenario, process, **changes)
        return Setup(people, None, Sampled(dynamics=dynamics))

    def as_offered(self, setup: Setup, process: Process, offers: Offers) -> Setup:
        rule: Any = setup.rule
        level = rule.dynamics.level + process.own[RESPONSE] * offers.parts
        dynamics = Hazard(level, rule.dynamics.slope, self.dynamics.exposure)
        return setup._replace(rule=Sampled(dynamics=dynamics))

    def chances(self, case: Case) -> Chances:
        panel = case.panel
        process = case.process
        kind = self.dynamics.exposure
        exposure = panel.exposure(process, kind) / self.unit
        slope = case.of_listeners("slope")
        acting_slope = np.maximum(slope, 0)

        def influence() -> np.ndarray:
            of_exposure = panel.exposure_gradient(process, case.design, kind) / self.unit
            of_slope = case.gradient_of("slope") * (exposure * (slope >= 0))
            return acting_slope * of_exposure + of_slope + case.relief_gradient()

        rise = acting_slope * exposure + case.relief()
        hazard, chance = unprompted(case.log_odds + rise[panel.situation])
        return Chances(hazard=hazard, by_log_odds=chance, by_influence=chance, influence=influence)

    def probes(self, process: Process) -> Iterator[Probe]:
        handicap = 1 if self.dynamics.exposure == "share" else 2
        yield Probe(process, handicap)
        if len(process.weight) > 1:  # influence may run through one relation alone
            for alone in np.eye(len(process.weight)):
                yield Probe(process._replace(weight=alone), handicap + 1)


class NoInfluence(NamedTuple):
    """A `Mechanism` in which everyone adopts unprompted, or for an offer."""

    dynamics: Threshold = Threshold()

    @property
    def name(self) -> str:
        return NO_INFLUENCE

    def columns(self, traits: Traits, offers: Offers | None) -> Iterator[Column]:
        yield from _response(offers)

    def setup(self, scenario: Scenario, process: Process, offers: Offers | None) -> Setup:
        """Nobody plans under this model, so it always holds the survey's offers."""
        relief = 0 if offers is None else process.own[RESPONSE] * offers.parts
        rule = sampled(process._replace(log_odds=process.log_odds + relief), shift=_DEAF)
        return Setup(scenario.replace(resistivity=1.0), None, rule)

    def as_offered(self, setup: Setup, process: Process, offers: Offers) -> Setup:
        return setup

    def chances(self, case: Case) -> Chances:
        situations = np.zeros(len(case.panel.first_row))

        def influence() -> np.ndarray:
            named = case.design.log_odds.matrix.shape[1]
            return np.zeros((named, len(situations))) + case.relief_gradient()

        rise = situations + case.relief()
        hazard, chance = unprompted(case.log_odds + rise[case.panel.situation])
        return Chances(hazard=hazard, by_log_odds=chance, by_influence=chance, influence=influence)

    def probes(self, process: Process) -> Iterator[Probe]:
        return iter(())


def _response(offers: Offers | None) -> Iterator[Column]:
    if offers is not None:
        yield Column(Unknown(RESPONSE, kinds.ODDS_RESPONSE, offers.full), RESPONSE)
