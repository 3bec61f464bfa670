"""What a dynamics around another takes over from it."""

from typing import TYPE_CHECKING

import jax

from epijax.dynamics.protocol import Dynamics

if TYPE_CHECKING:
    from epijax.model.scenario import Scenario


def sources_of(dynamics: Dynamics | None, scenario: "Scenario") -> jax.Array:
    """(people,) besides the seeds, from whom it can start: by default, those at resistivity 0."""
    sources = getattr(dynamics, "sources", None)
    return scenario.resistivity <= 0 if sources is None else sources(scenario)


class Wrapper:
    """People adopt as under `inner`, so what that declares about adopting holds here too."""

    inner: Dynamics

    @property
    def is_local(self) -> bool:
        return getattr(self.inner, "is_local", False)

    @property
    def takes_payments(self) -> bool:
        return getattr(self.inner, "takes_payments", True)

    @property
    def resistivity_is_count(self) -> bool:
        return getattr(self.inner, "resistivity_is_count", False)

    def sources(self, scenario: "Scenario") -> jax.Array:
        return sources_of(self.inner, scenario)
