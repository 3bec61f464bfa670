"""Two fixed examples of synthetic people."""

from typing import TYPE_CHECKING, Any

import numpy as np

from epijax.base.randomness import numpy_generator
from epijax.model.noise import Sampled
from epijax.model.scenario import Scenario
from epijax.model.simulate import simulate

if TYPE_CHECKING:
    import pandas as pd

_PEOPLE, _SEEDS, _FRIENDS = 168, 17, 4
_VILLAGES, _VILLAGERS, _ADVISERS = 40, 40, 5


def electric_cars(*, random_seed: Any = 0) -> Scenario:
    """168 synthetic people who decide on an electric car, after section 7 of Villa et al. (2025).

    The groups `women`, `low_income` and `older` overlap. Reliability is drawn around one of three
    levels of education, and resistivity rises with low income and age. Everyone befriends four
    others, and prefers those who are like them.

    The 17 seeds are drawn from the people in two or more groups. Bias is costly when the first
    adopters are the ones who are doubted; with random seeds, its effect on cost has either sign.

    Args:
        random_seed: Seeds the draws of the people and their ties: an integer or a JAX key.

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


def village_survey(*, random_seed: Any = 0) -> tuple[Scenario, "pd.DataFrame"]:
    """1,600 synthetic people in 40 villages, and when each adopted, to try `calibrate` on.

    Each hears five neighbours. The group `landless` has a bias factor of 0.5. Adoption ran for 9
    steps under `Sampled(0.1, spontaneous=0.03)`, with resistivities of 0.55 + 0.004 * (age - 45).

    Args:
        random_seed: Seeds the draws of the people, their ties and their adoption: an integer or a
            JAX key.

    Returns:
        A pair of the `Scenario` and a DataFrame. That has a row per person, with the columns
        `village`, `age` and `adoption_step`, which is NaN for those who never adopt.

    >>> village_survey()[1].shape
    (1600, 3)
    """
    import pandas as pd  # slow to import

    generator, people = numpy_generator(random_seed), _VILLAGES * _VILLAGERS
    village, place = np.divmod(np.arange(people), _VILLAGERS)
    ahead = 1 + generator.random((people, _VILLAGERS - 1)).argsort(axis=1)[:, :_ADVISERS]
    advisers = _VILLAGERS * village[:, None] + (place[:, None] + ahead) % _VILLAGERS
    age = generator.integers(20, 71, people)
    scenario = Scenario.from_edges(
        advisers.ravel(),
        np.repeat(np.arange(people), _ADVISERS),
        people=people,
        seeds=place < 3,
        resistivity=0.55 + 0.004 * (age - 45),
        groups={"landless": generator.random(people) < 0.4},
    )
    rule = Sampled(0.1, spontaneous=0.03, random_seed=int(generator.integers(2**32)))
    run = simulate(scenario, rule=rule, steps=9)
    step = np.where(run.final_adoption, run.waiting, np.nan)
    return scenario, pd.DataFrame({"village": village, "age": age, "adoption_step": step})
