"""Synthetic populations. Nobody in them is real."""

from epijax.datasets.examples import electric_cars, village_survey
from epijax.datasets.generator import population

__all__ = ["electric_cars", "population", "village_survey"]
