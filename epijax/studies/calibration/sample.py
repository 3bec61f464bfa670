"""A user's sample of a fit's numbers, such as a posterior, as vectors of the fit."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from epijax.base.checks import Domain, checked
from epijax.errors import InputError, suggest
from epijax.studies.calibration.kinds import Unknown
from epijax.studies.calibration.parameters import Unknowns

Sample: TypeAlias = Mapping[str, Any] | pd.DataFrame

REFITS, GIVEN_SAMPLE = "refits", "given sample"  # the two sources of a fit's draws
_FEWEST_DRAWS = 2


class _Target(NamedTuple):
    """What a name in a sample sets."""

    places: range  # in the fit's vector
    shape: tuple[int, ...] = ()  # of one draw
    unknown: Unknown | None = None  # None for levels, which the vector holds as they are


def vectors_of_sample(
    sample: Sample, unknowns: Unknowns, estimate: np.ndarray, level_names: list[str]
) -> np.ndarray:
    """(draws, places) the estimate's vector, with the sample's numbers in their places.

    Args:
        sample: Arrays by name, with the draws first.
        unknowns: The numbers that were fitted.
        estimate: (places,) their fitted values, on the scale of the fit.
        level_names: The name of each single level, in the vector's order.
    """
    if not isinstance(sample, Mapping | pd.DataFrame):
        raise InputError(
            f"sample is a {type(sample).__name__}. Give a mapping from names to arrays of draws, "
            "as NumPyro's get_samples() does, or a DataFrame with a row for each draw."
        )
    targets = _targets(unknowns, level_names)
    arrays: dict[str, np.ndarray] = {}
    name_at: dict[int, str] = {}
    for name, values in sample.items():
        if name not in targets:
            raise InputError(
                f"The sample holds {name!r}, which is no parameter of the fit. Leave it out, or "
                f"rename it. {suggest(name, targets)}"
            )
        for place in targets[name].places:
            if place in name_at:
                raise InputError(
                    f"The sample gives one number twice, as {name_at[place]!r} and as {name!r}. "
                    "Leave one out."
                )
            name_at[place] = name
        arrays[name] = _checked_draws(name, values, targets[name])

    vectors = np.tile(estimate, (_count_draws(arrays), 1))
    for name, draws in arrays.items():
        target = targets[name]
        linked = draws if target.unknown is None else [*map(target.unknown.linked, draws)]
        vectors[:, target.places] = np.reshape(linked, (len(vectors), -1))
    return vectors


def _targets(unknowns: Unknowns, level_names: list[str]) -> dict[Any, _Target]:
    """The names of `Calibration.parameters`, and those of the columns of `Calibration.draws`."""
    targets = {
        unknown.name: _Target(places=range(place, place + 1), unknown=unknown)
        for place, unknown in enumerate(unknowns.all)
    }
    for kind, block in unknowns.blocks.items():
        places = range(block.start, block.stop)
        targets[f"levels.{kind}"] = _Target(places=places, shape=(len(places),))
    for place, name in enumerate(level_names, start=len(unknowns.all)):
        targets[name] = _Target(places=range(place, place + 1))
    return targets


def _checked_draws(name: str, values: Any, target: _Target) -> np.ndarray:
    label = f"The sample's {name}"
    domain = Domain() if target.unknown is None else target.unknown.kind.domain
    try:
        shape = np.shape(values)
    except ValueError:
        raise InputError(f"{label} has rows of unequal length. Give one array.") from None
    if not shape or shape[1:] != target.shape:
        wanted = f"(draws, {target.shape[0]})" if target.shape else "(draws,)"
        has_chains = len(shape) == len(target.shape) + 2 and shape[2:] == target.shape
        advice = " Join the chains, as get_samples(group_by_chain=False) does." * has_chains
        raise InputError(f"{label} has shape {shape}. Give {wanted}.{advice}")
    return checked(label, values, domain, lambda at: f"in draw {at // len(target.places)}")


def _count_draws(arrays: Mapping[str, np.ndarray]) -> int:
    if not arrays:
        raise InputError("The sample is empty. Give draws of at least one of the fit's parameters.")
    first, *others = arrays
    count = len(arrays[first])
    for name in others:
        if len(arrays[name]) != count:
            raise InputError(
                f"The sample has {count:,} draws of {first}, but {len(arrays[name]):,} of {name}. "
                "Give as many of each."
            )
    if count < _FEWEST_DRAWS:
        raise InputError(
            f"The sample has {count} draw(s) of {first}. Give at least {_FEWEST_DRAWS}."
        )
    return count
