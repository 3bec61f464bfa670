"""Any other dynamics, a user's own included, beside a spontaneous chance."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.pytree import STATIC, pytree
from epijax.errors import InputError
from epijax.model.noise import Sampled
from epijax.model.parameters import ParameterPath, domain_of, dynamics_paths, read, write
from epijax.model.scenario import Scenario
from epijax.model.setup import Setup, make_setup
from epijax.studies.calibration import kinds
from epijax.studies.calibration.kinds import Unknown
from epijax.studies.calibration.mechanisms.protocol import (
    Case,
    Chances,
    Offers,
    Probe,
    Traits,
    sampled,
    unprompted,
    with_network,
)
from epijax.studies.calibration.process import Column, Process, influence_at
from epijax.studies.calibration.replay import replay

_NUDGE = 1e-6  # by which a number moves for a central difference


@pytree
@dataclass(frozen=True, eq=False)
class FittedDynamics:
    """A `Mechanism` that fits each single float of a dynamics, and the noise on any margin.

    Arrays, integers and infinities stay as they are, and so do the scenario's resistivities.
    """

    dynamics: Any
    name: str = field(metadata=STATIC)
    numbers: tuple[Unknown, ...] = field(metadata=STATIC)  # named by their paths
    by_group: tuple[str, ...] = field(metadata=STATIC)  # those paths that each group has apart
    has_noise: bool = field(metadata=STATIC)

    @classmethod
    def of(cls, dynamics: Any, name: str, scenario: Scenario) -> Self:
        setup = make_setup(scenario, rule=Sampled(dynamics=dynamics))
        rule: Any = setup.rule
        by_group = tuple(f"dynamics.{number}" for number in getattr(dynamics, "by_group", ()))
        numbers = tuple(
            Unknown.near(str(path), float(read(setup, path).mean()), domain_of(setup, path))
            for path in dynamics_paths(setup)
            if str(path) in by_group or not read(setup, path).ndim
            if np.isfinite(read(setup, path)).all()
        )
        return cls(
            dynamics=rule.dynamics,
            name=name,
            numbers=numbers,
            by_group=by_group,
            has_noise=rule.has_thresholds(scenario),
        )

    def unfitted(self) -> list[Any]:
        """The leaves of the dynamics that stay as they are."""
        fitted = {number.name.removeprefix("dynamics.") for number in self.numbers}
        return [
            leaf
            for place, leaf in jax.tree.leaves_with_path(self.dynamics)
            if jax.tree_util.keystr(place, simple=True, separator=".") not in fitted
        ]

    def columns(self, traits: Traits, offers: Offers | None) -> Iterator[Column]:
        if offers is not None:
            raise InputError(
                f"The response to offers is fitted for thresholds and hazards, and not for "
                f"{self.name}. Give the offers as a covariate, or leave out that dynamics."
            )
        for number in self.numbers:
            groups = traits.groups if number.name in self.by_group else {"": 1.0}
            for group, weights in groups.items():
                yield Column(number._replace(name=number.name + group), number.name, weights)
        if self.has_noise:
            yield Column(Unknown("noise", kinds.NOISE, guess=np.log(0.2)), "log_noise")

    def setup(self, scenario: Scenario, process: Process, offers: Offers | None) -> Setup:
        noise = jnp.exp(process.own["log_noise"]) if self.has_noise else None
        rule = sampled(process, noise, dynamics=self.dynamics)
        values = {
            ParameterPath(number.name, None): _value(number, process.own[number.name])
            for number in self.numbers
        }
        return write(Setup(with_network(scenario, process), None, rule), values)

    def as_offered(self, setup: Setup, process: Process, offers: Offers) -> Setup:
        return setup

    def chances(self, case: Case) -> Chances:
        """The gradient needs a panel in which each row is a situation."""
        panel, design = case.panel, case.design

        def prompted(process: Process) -> np.ndarray:
            with jax.enable_x64(True):
                hazards = _prompted(process, self, case.scenario, panel.times, panel.steps)
            return np.asarray(hazards)[panel.step, panel.person]

        def influence() -> np.ndarray:
            """By differences, as a plain power of a share has no derivative that JAX can take."""
            parts = design.log_factor, design.solidarity, design.weight, *design.own.values()
            named = design.log_odds.matrix.shape[1]
            acts = np.any([part.matrix.reshape(-1, named).any(axis=0) for part in parts], axis=0)
            gradient = np.zeros((named, len(panel.step)))
            for place in np.flatnonzero(acts):
                move = _NUDGE * (np.arange(len(case.vector)) == place)
                ahead = prompted(influence_at(design, case.vector + move))
                behind = prompted(influence_at(design, case.vector - move))
                gradient[place] = (ahead - behind) / (2 * _NUDGE)
            return np.nan_to_num(gradient)

        hazard, spontaneous = unprompted(case.log_odds)
        return Chances(
            hazard=hazard + prompted(case.process),
            by_log_odds=spontaneous,
            by_influence=np.ones(len(hazard)),
            influence=influence,
        )

    def probes(self, process: Process) -> Iterator[Probe]:
        yield Probe(process, handicap=0)


def _value(number: Unknown, linked: Any) -> jax.Array:
    if number.kind == kinds.CHANCE:
        return jax.nn.sigmoid(linked)
    value, domain = linked / number.scale, number.kind.domain
    # `where`, as `clip` would halve the gradient at an end of the range.
    return jnp.where(
        value < domain.low, domain.low, jnp.where(value > domain.high, domain.high, value)
    )


@partial(jax.jit, static_argnums=4)
def _prompted(
    process: Process, mechanism: FittedDynamics, scenario: Scenario, times: Any, steps: int
) -> jax.Array:
    """(steps, people) the hazard that the dynamics adds to the spontaneous one."""
    setup = mechanism.setup(scenario, process._replace(log_odds=0.0, trend=None), None)
    return replay(setup, times, steps).hazard
