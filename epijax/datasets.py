"""Synthetic populations. Nobody in them is real."""

from typing import Any

import numpy as np

from epijax.model.randomness import numpy_generator
from epijax.model.scenario import Scenario

__all__ = ["electric_cars"]

_PEOPLE, _SEEDS, _FRIENDS = 168, 17, 4


def electric_cars(*, random_seed: Any = 0) -> Scenario:
    """168 synthetic people who decide on an electric car, after section 7 of Villa et al. (2025).

    The groups `women`, `low_income` and `older` overlap. Reliability is drawn around one of three
    levels of education, and resistivity rises with low income and age. Everyone befriends four
    others, and prefers those who are like them.

    The 17 seeds are drawn from the people in two or more groups. Bias is costly when the first
    adopters are the ones who are doubted; with random seeds, its effect on cost has either sign.

    >>> electric_cars(random_seed=5).groups
    ('women', 'low_income', 'older')
    """
    generator = numpy_generator(random_seed)
    shares = {"women": 0.5, "low_income": 0.35, "older": 0.3}
    groups = {
        name: generator.permutation(_PEOPLE) < part * _PEOPLE for name, part in shares.items()
    }
    traits = np.column_stack(list(groups.values()))

    friendships = set()
    for person in range(_PEOPLE):
        affinity = 2.0 ** (traits == traits[person]).sum(axis=1)
        affinity[person] = 0
        friends = generator.choice(_PEOPLE, _FRIENDS, replace=False, p=affinity / affinity.sum())
        friendships |= {(min(person, friend), max(person, friend)) for friend in friends}

    education = generator.choice([0.3, 0.6, 0.8], _PEOPLE, p=[0.25, 0.45, 0.3])
    barriers = 0.15 * groups["low_income"] + 0.1 * groups["older"]
    return Scenario.from_edges(
        *np.array(sorted(friendships)).T,
        people=_PEOPLE,
        directed=False,
        seeds=generator.choice(np.flatnonzero(traits.sum(axis=1) >= 2), _SEEDS, replace=False),
        resistivity=generator.uniform(0.1, 0.7, _PEOPLE) + barriers,
        reliability=education + generator.uniform(-0.1, 0.1, _PEOPLE),
        groups=groups,
    )
