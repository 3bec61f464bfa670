"""What a study needs of a fit, to carry its uncertainty on."""

from collections.abc import Iterator
from typing import Any, Protocol, TypeGuard

from epijax.model.noise import Sampled
from epijax.model.scenario import Scenario


class Fitted(Protocol):
    """A model, and others that its data allow."""

    @property
    def scenario(self) -> Scenario: ...

    @property
    def rule(self) -> Sampled: ...

    def drawn_models(self) -> Iterator[tuple[Scenario, Sampled]]: ...


def is_fitted(given: Any) -> TypeGuard[Fitted]:
    """Whether this is a fit, such as a `Calibration`."""
    return hasattr(type(given), "drawn_models")
