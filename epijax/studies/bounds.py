"""Checks of whole ranges of parameter values."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from epijax.errors import InputError
from epijax.model.domains import span
from epijax.model.paths import Path, parse, write
from epijax.model.setup import Setup


def check_corners(setup: Setup, axes: Mapping[Path, np.ndarray]) -> None:
    """Multipliers can take a valid value out of range, which no traced run would notice."""
    for for_values, for_multipliers in itertools.product((np.min, np.max), repeat=2):
        corner = {
            path: (for_multipliers if path.is_multiplier else for_values)(axis, axis=0)
            for path, axis in axes.items()
        }
        try:
            write(setup, corner)
        except InputError as error:
            raise InputError(f"With these multipliers, {error}") from None


def checked_ranges(setup: Setup, given: Mapping[str, Any]) -> dict[Path, np.ndarray]:
    """A valid (low, high) for each of some paths."""
    ranges = {}
    for text, ends in given.items():
        path = parse(setup, text)
        ranges[path] = np.array(span(f"The range of {path}", ends, path.domain))
    check_corners(setup, ranges)
    return ranges
