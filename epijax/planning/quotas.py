"""How many people may be seeded or repaired in each community."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from epijax.base.categories import categories_of
from epijax.base.checks import whole_number
from epijax.errors import InputError, suggest
from epijax.model.people import People


class Quotas(NamedTuple):
    """The marks that each community gets. Without communities, everyone is in the same one."""

    community: np.ndarray  # (people,) a place in `marks`
    marks: np.ndarray  # (communities,)

    @classmethod
    def among_all(cls, people: int, marks: int) -> "Quotas":
        return cls(community=np.zeros(people, np.int64), marks=np.array([marks], np.int64))

    def left(self, is_marked: np.ndarray) -> np.ndarray:
        """(communities,) the marks that are not used yet."""
        return self.marks - np.bincount(self.community[is_marked], minlength=len(self.marks))

    def has_room(self, is_marked: np.ndarray) -> np.ndarray:
        """(people,) who is not marked, and could be."""
        return ~is_marked & (self.left(is_marked) > 0)[self.community]

    def those_who_fit(self, in_order: np.ndarray, is_marked: np.ndarray) -> np.ndarray:
        """Of some people who are not marked, the first of each community, while its marks last."""
        return in_order[self.ahead_of(in_order) < self.left(is_marked)[self.community[in_order]]]

    def ahead_of(self, in_order: np.ndarray) -> np.ndarray:
        """For each of some people, how many of their own community come before them."""
        communities = self.community[in_order]
        return pd.Series(communities).groupby(communities).cumcount().to_numpy()


def seed_quotas(people: People, is_seed: np.ndarray, count: Any, communities: Any) -> Quotas:
    """Check the `count` and the `communities` of `choose_seeds`."""
    if isinstance(count, pd.Series):
        count = count.to_dict()
    if communities is None:
        if isinstance(count, Mapping):
            raise InputError("count is by community. Give communities, a label for each person.")
        quotas = Quotas.among_all(people.count, whole_number("count", count, 0))
        places = [""]
    else:
        community, names = categories_of(people, "communities", communities)
        quotas = Quotas(community=community, marks=_by_community(count, names))
        places = [f" in the community {name!r}" for name in names]

    sizes = np.bincount(quotas.community)
    free = np.bincount(quotas.community[~is_seed], minlength=len(sizes))
    for index in np.flatnonzero(quotas.marks > free):
        raise InputError(
            f"count is {quotas.marks[index]:,}, but only {free[index]:,} of the {sizes[index]:,} "
            f"people{places[index]} are not seeds yet. Give at most {free[index]:,}."
        )
    return quotas


def _by_community(count: Any, names: list[Any]) -> np.ndarray:
    if not isinstance(count, Mapping):
        return np.full(len(names), whole_number("count", count, 0), np.int64)
    for name in (name for name in count if name not in names):
        raise InputError(f"count names {name!r}, which is no community. {suggest(name, names)}")
    marks = [whole_number(f"count[{name!r}]", count.get(name, 0), 0) for name in names]
    return np.array(marks, np.int64)
