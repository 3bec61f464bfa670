"""Thresholds that are drawn once from a logistic law, beside a spontaneous chance.

With F(t) = sigmoid((the highest exposure by step t - threshold) / noise), or 0 while no adopter was
heard, someone who has held out is persuaded with the chance (F(t) - F(t-1)) / (1 - F(t-1)).
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from epijax.dynamics import Threshold
from epijax.model.parameters import ParameterPath, write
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
from epijax.studies.calibration.process import Column, Process

# At resistivity 0 people adopt for certain, which no fitted threshold says.
_LEAST_RESISTIVITY = 0.01
_LEAST_RESPONSE = 1e-9  # as a responsiveness cannot be 0
# Thresholds, noises and handicaps. Those that few people reach are the hardest to see.
_PROBES = {"share": [(1.7, 0.3, 0), (0.5, 0.15, 1)], "count": [(0.5, 0.15, 2)]}


class FittedThreshold(NamedTuple):
    """A `Mechanism`. The vector holds its numbers as multiples of `unit`."""

    dynamics: Threshold
    unit: float = 1.0  # the exposure of a usual person, once all whom they hear have adopted

    @property
    def name(self) -> str:
        return f"threshold by {self.dynamics.exposure}"

    def columns(self, traits: Traits, offers: Offers | None) -> Iterator[Column]:
        scale = 1 / self.unit
        for group, weights in traits.groups.items():
            threshold = Unknown(f"threshold{group}", kinds.THRESHOLD, scale, guess=0.6)
            yield Column(threshold, "threshold", weights)
        for term in traits.covariates:
            slope = Unknown(f"threshold.{term.name}", kinds.THRESHOLD_SLOPE, term.scale * scale)
            yield Column(slope, "threshold", term.values)
        yield Column(Unknown("noise", kinds.NOISE, scale, guess=math.log(0.2)), "log_noise")
        if offers is not None:
            yield Column(Unknown(RESPONSE, kinds.THRESHOLD_RESPONSE, offers.full * scale), RESPONSE)

    def setup(self, scenario: Scenario, process: Process, offers: Offers | None) -> Setup:
        threshold = self.unit * process.own["threshold"]
        changes, least = {}, jnp.asarray(_LEAST_RESISTIVITY)
        if offers is not None:
            full_relief = self.unit * process.own[RESPONSE]
            changes["responsiveness"] = -jnp.clip(full_relief / offers.full, _LEAST_RESPONSE, 1)
            least = jnp.maximum(least, full_relief)  # so that a full offer can have its effect
        resistivity = jnp.clip(threshold, least, None if self.dynamics.resistivity_is_count else 1)
        noise = self.unit * jnp.exp(process.own["log_noise"])
        rule = sampled(process, noise, shift=threshold - resistivity, dynamics=self.dynamics)
        return Setup(
            with_network(scenario, process, resistivity=resistivity, **changes), None, rule
        )

    def as_offered(self, setup: Setup, process: Process, offers: Offers) -> Setup:
        rule: Any = setup.rule
        relief = self.unit * process.own[RESPONSE] * offers.parts
        return write(setup, {ParameterPath("rule.shift", None): rule.shift - relief})

    def chances(self, case: Case) -> Chances:
        panel = case.panel
        process = case.process
        kind = self.dynamics.exposure
        noise = math.exp(process.own["log_noise"])
        exposure = panel.exposure(process, kind) / self.unit
        highest = panel.highest_so_far(exposure)
        has_heard = exposure[highest] > 0
        lead = (exposure[highest] - case.of_listeners("threshold") + case.relief()) / noise
        # So far, the hazards of persuasion add up to -log(1 - F).
        persuaded = (np.maximum(lead, 0) + np.log1p(np.exp(-np.abs(lead)))) * has_heard

        def influence() -> np.ndarray:
            of_exposure = panel.exposure_gradient(process, case.design, kind).take(highest, axis=1)
            of_lead = of_exposure / self.unit - case.gradient_of("threshold")
            of_lead = (of_lead + case.relief_gradient()) / noise
            of_lead -= lead * case.gradient_of("log_noise")
            return panel.rise(-np.expm1(-persuaded) * of_lead)

        hazard, spontaneous = unprompted(case.log_odds)
        hazard[panel.first_row] += np.maximum(panel.rise(persuaded), 0)
        return Chances(
            hazard=hazard, by_log_odds=spontaneous, by_influence=panel.is_news, influence=influence
        )

    def probes(self, process: Process) -> Iterator[Probe]:
        everyone = np.ones_like(process.own["threshold"])
        for threshold, noise, handicap in _PROBES[self.dynamics.exposure]:
            numbers = {"threshold": threshold * everyone, "log_noise": math.log(noise)}
            yield Probe(process._replace(own=process.own | numbers), handicap)
