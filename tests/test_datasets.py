import jax
import numpy as np

import epijax as ej


def test_a_seed_fixes_the_population_and_leaves_numpy_alone():
    def contents(random_seed):
        scenario = ej.datasets.electric_cars(random_seed=random_seed)
        return [leaf.tolist() for leaf in jax.tree.leaves(scenario)]

    before = repr(np.random.get_state())  # noqa: NPY002
    assert contents(5) == contents(5) == contents(jax.random.key(5)) != contents(6)
    assert repr(np.random.get_state()) == before  # noqa: NPY002


def test_the_seeds_are_doubted_twice_and_everyone_is_reachable(cars):
    assert (cars.people, cars.seeds.sum()) == (168, 17)
    assert cars.membership.sum(axis=0)[cars.seeds == 1].min() == 2
    assert ej.theory.reachable(cars).all()
