"""The credibility-weighted linear threshold model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from epijax.base.pytree import pytree
from epijax.dynamics.protocol import ADOPT, Decisions, DynamicsView, Margin

if TYPE_CHECKING:
    from epijax.model.scenario import Scenario


@pytree
@dataclass(frozen=True)
class Threshold:
    """People adopt for good once adopters have enough of their attention. It is the default.

        a(x, t+1) = a(x, t) or share(x, t) >= resistivity(x, t)

    Someone who hears no adopter is not persuaded, whatever the noise. Someone at resistivity 0
    adopts for certain. The source is Villa et al. (2025), equations 5 and 18.

    >>> import epijax as ej
    >>> pair = ej.Scenario.from_edges([0], [1], people=2, seeds=[0], resistivity=1.0)
    >>> ej.simulate(pair, rule=ej.Exact(dynamics=ej.dynamics.Threshold())).final_adoption.tolist()
    [1.0, 1.0]
    """

    is_local = True
    is_permanent = True
    settles = True

    def init(self, scenario: "Scenario") -> None:
        return None

    def decisions(self, state: None, view: DynamicsView) -> Decisions:
        faces = jnp.where(view.resistivity <= 0, 0, view.hears_adopter)
        return {ADOPT: Margin(view.share, view.resistivity, faces=faces, done=view.adoption)}

    def update(
        self, state: None, taken: Mapping[str, jax.Array], view: DynamicsView
    ) -> tuple[jax.Array, None]:
        return jnp.where(view.resistivity <= 0, 1, view.adoption + taken[ADOPT]), state
