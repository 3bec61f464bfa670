"""Synthetic people on a network with a chosen homophily and clustering.

Each community is a small world (Watts and Strogatz 1998): people sit on a ring, are tied to their
neighbours there, and some ties are rewired at random. Two dials shape it. *Sorting* seats a group's
members together and keeps rewired ties within a group, which raises homophily. *Rewiring* lowers
clustering. Both are turned, on fixed draws, until the network itself measures as asked.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.sparse import csr_array

from epijax.base import limits
from epijax.base.checks import NON_NEGATIVE, UNIT, one_number, span, whole_number
from epijax.base.randomness import numpy_generator
from epijax.errors import InputError
from epijax.model.bias import Bias
from epijax.model.scenario import Scenario

_ROUNDS = 2  # of turning each dial in turn, as each also moves the other's measure a little
_DIAL_PRECISION = 2e-3
_TOLERANCE = 0.05  # by which a measure may miss


def population(
    people: int = 1000,
    *,
    minority: float = 0.3,
    homophily: float = 0.3,
    clustering: float = 0.3,
    communities: int = 1,
    bridges: float = 0.0,
    degree: int = 8,
    seeds: float = 0.05,
    resistivity: tuple[float, float] = (0.15, 0.75),
    bias: Bias | None = None,
    random_seed: Any = 0,
) -> Scenario:
    """Synthetic people with mutual ties, of whom some are in the group `minority`.

    The network's homophily and clustering come within 0.05 of those asked for, or it is refused. On
    a thousand people they mostly come within 0.01. Under one `random_seed`, each person's group,
    resistivity and being a seed are the same whatever the ties, so networks compare fairly.

    Args:
        people: The number of people.
        minority: The part of each community that is in the minority.
        homophily: The assortativity by group (Newman 2003): 0 if ties ignore the groups, and 1 if
            none crosses them.
        clustering: The transitivity: among all pairs of people with a friend in common, the part
            who are friends themselves. At a degree of 8, it can be up to 0.64.
        communities: The number of communities. Person i is in number i * communities // people.
        bridges: The part of the ties that may go to anyone in the population, and not only to the
            same community. At 0 the communities are separate.
        degree: The mean number of friends, which must be even. It comes out a little lower where
            two ties coincide.
        seeds: The part of the people, from 0 to 1, who are drawn at random as first adopters.
        resistivity: The (low, high) within which each person's threshold is drawn uniformly.
        bias: The prejudice against the minority. By default it is `Bias(factor=0.5)`.
        random_seed: Seeds every draw: an integer or a JAX key.

    >>> import epijax as ej
    >>> networks = {level: population(300, homophily=level) for level in (0.0, 0.4, 0.8)}
    >>> dict(ej.sweep(networks, {"bias.factor": [0.5, 1.0]}).sizes)
    {'graph': 3, 'bias.factor': 2}
    """
    people = whole_number("people", people, 3)
    communities = whole_number("communities", communities, 1)
    degree = whole_number("degree", degree, 2)
    limits.PEOPLE.check(people, "people")
    limits.TIES.check(people * degree, "people times degree")
    if degree % 2 or degree >= people // communities:
        raise InputError(
            f"degree is {degree}. Give an even number below the {people // communities:,} people "
            "of a community."
        )
    seed_count = round(one_number("seeds", seeds, UNIT) * people)
    low, high = span("resistivity", resistivity, NON_NEGATIVE, may_be_point=True)

    generator = numpy_generator(random_seed)
    community = np.arange(people) * communities // people
    is_minority = _minority(community, one_number("minority", minority, UNIT), generator)
    is_seed = generator.permutation(people) < seed_count
    thresholds = generator.uniform(low, high, people)
    rings = _Rings(community, is_minority, degree, one_number("bridges", bridges, UNIT), generator)
    friends = rings.tuned(
        homophily=one_number("homophily", homophily, UNIT),
        clustering=one_number("clustering", clustering, UNIT),
    )
    return Scenario.from_edges(
        *friends.T,
        people=people,
        directed=False,
        seeds=is_seed,
        resistivity=thresholds,
        groups={"minority": is_minority},
        bias=bias,
    )


def _minority(community: np.ndarray, part: float, generator: np.random.Generator) -> np.ndarray:
    """(people,) the right number in all, spread evenly over the communities."""
    so_far = np.round(part * np.arange(len(community) + 1))
    shuffled_within = np.lexsort((generator.random(len(community)), community))
    return (np.diff(so_far) > 0)[shuffled_within]


class _Rings:
    """The draws behind a network, from which any setting of the two dials gives its ties."""

    def __init__(
        self,
        community: np.ndarray,
        is_minority: np.ndarray,
        degree: int,
        bridges: float,
        generator: np.random.Generator,
    ) -> None:
        people = len(community)
        self._community = community
        self._is_minority = is_minority
        self._seat_draw = generator.random(people)
        # Each seat owns the ties to the next few, around its community's ring.
        self._seat = np.repeat(np.arange(people), degree // 2)
        distance = np.tile(np.arange(1, degree // 2 + 1), people)
        self._first, self._size = _blocks(community, community[self._seat])
        self._next_seat = self._first + (self._seat - self._first + distance) % self._size
        draws = generator.random((4, len(self._seat)))
        self._rewiring_draw, self._sorting_draw, self._partner_draw, bridge_draw = draws
        self._is_bridge = bridge_draw < bridges

    def tuned(self, homophily: float, clustering: float) -> np.ndarray:
        """(ties, 2) the pairs of friends in the network that measures as asked."""
        has_two_groups = 0 < self._is_minority.mean() < 1
        sorting = homophily if has_two_groups else 0.0
        rewiring = 0.0

        def lack_of_homophily(tried: float) -> float:
            return homophily - self._homophily(self._ties(tried, rewiring))

        def excess_of_clustering(tried: float) -> float:
            return self._clustering(self._ties(sorting, tried)) - clustering

        for _ in range(_ROUNDS):
            rewiring = _turned(excess_of_clustering)
            if has_two_groups:
                sorting = _turned(lack_of_homophily)
        rewiring = _turned(excess_of_clustering)

        ties = self._ties(sorting, rewiring)
        _check_met("clustering", clustering, self._clustering(ties))
        if has_two_groups:
            _check_met("homophily", homophily, self._homophily(ties))
        return ties

    def _ties(self, sorting: float, rewiring: float) -> np.ndarray:
        community, is_minority = self._community, self._is_minority
        seated = np.lexsort((self._seat_draw + sorting * is_minority, community))
        owner = seated[self._seat]

        # A rewired tie goes to someone of the owner's community, and perhaps of their group.
        kind = 2 * community + is_minority
        by_kind = np.argsort(kind, kind="stable")
        first_alike, alike = _blocks(kind[by_kind], kind[owner])
        stays_in_group = self._sorting_draw < sorting
        first = np.where(stays_in_group, first_alike, self._first)
        size = np.where(stays_in_group, alike, self._size)
        stranger = by_kind[first + (self._partner_draw * size).astype(int)]

        partner = np.where(self._rewiring_draw < rewiring, stranger, seated[self._next_seat])
        anyone = (self._partner_draw * len(community)).astype(int)
        partner = np.where(self._is_bridge, anyone, partner)
        pair = np.minimum(owner, partner) * len(community) + np.maximum(owner, partner)
        return np.column_stack(np.divmod(np.unique(pair[owner != partner]), len(community)))

    def _homophily(self, ties: np.ndarray) -> float:
        """1 less the ties that cross the groups, as a part of those that would by chance."""
        ends = self._is_minority[ties]
        by_chance = 2 * ends.mean() * (1 - ends.mean())
        return 1 - (ends[:, 0] != ends[:, 1]).mean() / by_chance if by_chance else 1.0

    def _clustering(self, ties: np.ndarray) -> float:
        people = len(self._community)
        upwards = csr_array((np.ones(len(ties)), ties.T), (people, people))
        triangles = (upwards @ upwards).multiply(upwards).sum()
        degrees = np.bincount(ties.ravel())
        return 6 * triangles / max((degrees * (degrees - 1)).sum(), 1)


def _blocks(ordered: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each value's block begins in a sorted array, and its length."""
    first = np.searchsorted(ordered, values)
    return first, np.searchsorted(ordered, values, "right") - first


def _turned(miss: Callable[[float], float]) -> float:
    """The setting in [0, 1] at which a falling function is 0, or else the nearer end."""
    if miss(0.0) <= 0:
        return 0.0
    return 1.0 if miss(1.0) >= 0 else brentq(miss, 0, 1, xtol=_DIAL_PRECISION)


def _check_met(name: str, asked: float, measured: float) -> None:
    if abs(measured - asked) > _TOLERANCE:
        raise InputError(
            f"{name} is {asked:g}, but the nearest that these people can have is {measured:.2f}. "
            "Ask for that, or change the degree, the bridges or the size of the communities."
        )
