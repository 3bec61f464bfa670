"""A chance of adopting at each step, which rises with exposure: the event-history logit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp

from epijax.base.checks import check_per_step
from epijax.base.pytree import STATIC, pytree
from epijax.dynamics.arguments import (
    ANY,
    AT_LEAST_0,
    Exposure,
    check_exposure,
    check_shapes,
    exposure_in,
    take_numbers,
)
from epijax.dynamics.protocol import ADOPT, Chance, Decisions, DynamicsView

if TYPE_CHECKING:
    from epijax.model.scenario import Scenario


@pytree
@dataclass(frozen=True, eq=False)
class Hazard:
    """At each step people adopt for good with a chance, which rises with the adopters they hear.

        P(x adopts at t+1) = sigmoid(level + slope * exposure(x, t) + response * relief(x, t))

    The relief is what payments have taken off the person's resistivity, which has no other part
    here. It is the discrete-time event-history model of Allison (1982), as Strang and Tuma (1993)
    and Valente (1995) apply such models to networks.

    Args:
        level: The log odds of adopting for someone who hears no adopter: one number, or one per
            person. As (steps, people) or (steps, 1), row t is for adopting at step t + 1, and the
            last row holds for all later steps.
        slope: The rise in the log odds per unit of exposure, at least 0. One number, or one per
            person.
        exposure: "share" measures exposure as the part of a person's attention that goes to
            adopters. "count" is the sum of weight times credibility over the adopters whom they
            hear.
        response: The rise in the log odds per unit of relief, given like the slope. By default it
            equals the slope, so that a unit of relief acts like a unit of exposure.

    >>> import epijax as ej
    >>> pair = ej.Scenario.from_edges([0], [1], people=2, seeds=[0], resistivity=0.5)
    >>> mean = ej.Sigmoid(dynamics=Hazard(level=-3.0, slope=3.0))
    >>> ej.simulate(pair, rule=mean, steps=2).adoption[:, 1].tolist()
    [0.0, 0.5, 0.75]
    """

    level: Any
    slope: Any
    exposure: Exposure = field(default="share", metadata=STATIC)
    response: Any = None

    ranges: ClassVar = {"level": ANY, "slope": AT_LEAST_0, "response": AT_LEAST_0}
    is_local = True
    is_permanent = True

    def __post_init__(self) -> None:
        check_exposure(self.exposure)
        take_numbers(self)

    def init(self, scenario: "Scenario") -> None:
        check_per_step("level of Hazard", self.level, scenario.people)
        check_shapes(self, ("slope", "response"), scenario.people)

    def sources(self, scenario: "Scenario") -> jax.Array:
        return jnp.ones(scenario.people, bool)

    def unexposed_log_odds(self, step: Any, relief: jax.Array) -> jax.Array:
        """(people,) the log odds at a step of those who hear no adopter, after this relief."""
        level = self.level
        if jnp.ndim(level) == 2:
            level = level[jnp.minimum(step, len(level) - 1)]
        response = self.slope if self.response is None else self.response
        return level + response * relief

    def decisions(self, state: None, view: DynamicsView) -> Decisions:
        relief = view.scenario.resistivity - view.resistivity
        log_odds = self.unexposed_log_odds(view.step, relief)
        log_odds += self.slope * exposure_in(view, self.exposure)
        return {ADOPT: Chance(jax.nn.sigmoid(log_odds), done=view.adoption)}

    def update(
        self, state: None, taken: Mapping[str, jax.Array], view: DynamicsView
    ) -> tuple[jax.Array, None]:
        return view.adoption + taken[ADOPT], state
