"""What changes when inertia does."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from epijax.audits.effort_aware import draws
from epijax.audits.effort_aware.auditor import Figures
from epijax.errors import listing

LARGEST_SHIFT = 0.05
_UNDER = {
    "uniform": "With inertia 1 for everyone",
    "permuted": "With inertia permuted",
    "individual": "With individual inertia",
}


class Typical(NamedTuple):
    """A variant's means over its draws. A parity counts if at least half of them define it."""

    individual_fairness: np.ndarray  # (models,)
    parity: np.ndarray  # (models,)
    by_bin: np.ndarray  # (models, bins)


def typical(figures: Figures) -> Typical:
    """One figure of each kind for a variant."""

    def usual(values: np.ndarray) -> np.ndarray:
        return np.where(np.isfinite(values).mean(axis=0) >= 0.5, draws.mean(values), np.nan)

    return Typical(*map(usual, (figures.fairness, figures.parity.pooled, figures.parity.by_bin)))


def flags(variants: Mapping[str, Figures], models: Sequence[str]) -> pd.DataFrame:
    """A row for each way in which a variant departs from the given inertia."""
    given = typical(variants["given"])
    rows = [
        (name, kind, f"{_UNDER[name]}, {finding}.")
        for name, figures in variants.items()
        if name != "given"
        for kind, finding in _departures(given, typical(figures), models)
    ]
    return pd.DataFrame(rows, columns=["variant", "kind", "message"])


def order(values: np.ndarray, models: Sequence[str]) -> str:
    """As in "'a' > 'b' = 'c'"."""
    places = draws.ranks(values)
    return " > ".join(
        " = ".join(map(repr, itertools.compress(models, places == place)))
        for place in np.unique(places)
    )


def _departures(given: Typical, other: Typical, models: Sequence[str]) -> Iterator[tuple[str, str]]:
    for measure in "individual_fairness", "parity":
        before, after = getattr(given, measure), getattr(other, measure)
        if np.isfinite([before, after]).all() and any(draws.ranks(before) != draws.ranks(after)):
            change = f"{order(after, models)}, and not {order(before, models)}"
            yield f"{measure}_order", f"the order by {measure.replace('_', ' ')} is {change}"

    if moves := [
        f"from {before:.3f} to {after:.3f} for {model!r}"
        for model, before, after in zip(models, given.parity, other.parity, strict=True)
        if abs(after - before) > LARGEST_SHIFT
    ]:
        yield "pooled_shift", f"pooled parity moves {', '.join(moves)}"
    shifts = np.abs(other.by_bin - given.by_bin)
    if (moved := shifts > LARGEST_SHIFT).any():
        where = f"at effort {_ranges(moved.any(axis=0))}"
        names = listing(itertools.compress(models, moved.any(axis=1)))
        yield "bin_shift", f"parity moves by up to {shifts[moved].max():.3f} {where}, for {names}"

    was_defined, is_defined = np.isfinite(given.by_bin[0]), np.isfinite(other.by_bin[0])
    if (lost := was_defined & ~is_defined).any():
        yield "bins_lost", f"groups are no longer compared at effort {_ranges(lost)}"
    if (gained := is_defined & ~was_defined).any():
        yield "bins_gained", f"groups are also compared at effort {_ranges(gained)}"


def _ranges(chosen: np.ndarray) -> str:
    """Runs of neighbouring bins, as in "0.1-0.3, 0.5-0.6"."""
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)) / len(chosen)
    return ", ".join(f"{low:.3g}-{high:.3g}" for low, high in edges.reshape(-1, 2))
