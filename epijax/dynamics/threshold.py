"""The credibility-weighted linear threshold model, by share or by count."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from epijax.base.pytree import STATIC, pytree
from epijax.dynamics.arguments import Exposure, check_exposure, exposure_in
from epijax.dynamics.protocol import ADOPT, Decisions, DynamicsView, Margin

if TYPE_CHECKING:
    from epijax.model.scenario import Scenario


@pytree
@dataclass(frozen=True)
class Threshold:
    """People adopt for good once they hear enough adopters. By share, it is the default.

        a(x, t+1) = a(x, t) or exposure(x, t) >= resistivity(x, t)

    Someone who hears no adopter is not persuaded, whatever the noise. Someone at resistivity 0
    adopts for certain. Payments lower the resistivity. The source is Villa et al. (2025), equations
    5 and 18. For counts, see Centola and Macy (2007) and Beaman et al. (2021).

    Args:
        exposure: "share" is the part of a person's attention that goes to adopters. "count" is the
            sum of weight times credibility over the adopters whom they hear. Resistivity is then a
            number of credible adopters, and may exceed 1.

    >>> import epijax as ej
    >>> fork = ej.Scenario.from_edges([0, 1, 1], [2, 2, 3], people=4, seeds=[0, 1], resistivity=2)
    >>> needs_two = ej.Exact(dynamics=Threshold(exposure="count"))
    >>> ej.simulate(fork, rule=needs_two).final_adoption.tolist()
    [1.0, 1.0, 1.0, 0.0]
    """

    exposure: Exposure = field(default="share", metadata=STATIC)

    is_local = True
    is_permanent = True
    settles = True

    def __post_init__(self) -> None:
        check_exposure(self.exposure)

    @property
    def resistivity_is_count(self) -> bool:
        """Whether resistivity may exceed 1."""
        return self.exposure == "count"

    def init(self, scenario: "Scenario") -> None:
        return None

    def decisions(self, state: None, view: DynamicsView) -> Decisions:
        exposure = exposure_in(view, self.exposure)
        faces = jnp.where(view.resistivity <= 0, 0, view.hears_adopter)
        return {ADOPT: Margin(exposure, view.resistivity, faces=faces, done=view.adoption)}

    def update(
        self, state: None, taken: Mapping[str, jax.Array], view: DynamicsView
    ) -> tuple[jax.Array, None]:
        return jnp.where(view.resistivity <= 0, 1, view.adoption + taken[ADOPT]), state
