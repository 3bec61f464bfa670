from dataclasses import replace
from fractions import Fraction
from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given, settings

import epijax as ej
from tests.reference import PEOPLE, adoption_steps, societies, worked_example

LOW, HIGH = Fraction(101, 1000), Fraction(997, 1000)


def subsets(people):
    return (set(some) for size in range(len(people) + 1) for some in combinations(people, size))


def along_resistivity(society):
    """A common threshold can only tip where it equals some share."""
    places = {
        society.share(x, some) for x in range(PEOPLE) for some in subsets(society.attention(x))
    }
    return "resistivity", places, lambda at: replace(society, resistivity=[at] * PEOPLE)


def along_a_factor(society):
    """With solidarity 1, heard - threshold * total is linear in the factor, so has one root."""

    def with_factor(at):
        return replace(society, factor=society.factor | {"a": Fraction(at)})

    places = set()
    for x, threshold in enumerate(society.resistivity):
        ends = [with_factor(at).attention(x) for at in (1, 2)]
        for some in subsets(ends[0]):
            start, end = (sum(w[y] for y in some) - threshold * sum(w.values()) for w in ends)
            if start != end:
                places.add(1 + start / (start - end))
    return "bias.factor[a]", places, with_factor


@pytest.mark.slow
@pytest.mark.parametrize("line", [along_resistivity, along_a_factor])
@settings(max_examples=25)
@given(society=societies())
def test_equal_to_enumeration(line, society):
    society = replace(society, solidarity=dict.fromkeys(society.groups, 1))
    path, places, varied = line(society)
    edges = [LOW, *sorted(place for place in places if LOW < place < HIGH), HIGH]
    finals = [varied((a + b) / 2).run(PEOPLE)[0][-1] for a, b in pairwise(edges)]
    expected = [
        (float(at), sorted(after - before), sorted(before - after))
        for at, (before, after) in zip(edges[1:], pairwise(finals), strict=False)
        if before != after
    ]
    table = ej.tipping_points(
        society.scenario(), path, (float(LOW), float(HIGH)), steps=PEOPLE
    ).table
    assert table[["gained", "lost"]].to_numpy().tolist() == [list(one[1:]) for one in expected]
    np.testing.assert_allclose(table["at"].astype(float), [one[0] for one in expected], atol=1e-3)


def test_under_a_policy_the_cost_jumps_where_someone_adopts_earlier():
    scenario, options = worked_example(), {"policy": ej.LQR(), "steps": 10}
    assert ej.tipping_points(scenario, "bias.factor", (0.5, 1), **options).table.empty
    table = ej.tipping_points(scenario, "bias.factor", (0.5, 1), metric="cost", **options).table
    (jump,) = table.itertuples()
    before, after = (
        adoption_steps(ej.simulate(scenario.replace(bias=ej.Bias(jump.at + side)), **options))
        for side in (-1e-5, 1e-5)
    )
    assert (before, after, jump.gained) == ([0, 6, 6, 7], [0, 6, 5, 6], [3, 4])
    assert jump.after < jump.before


@pytest.mark.parametrize(
    ("between", "message"), [((1, 0.5), "low < high"), ((0, 1), "is 0 at one")]
)
def test_bad_ranges_are_named(between, message):
    with pytest.raises(ValueError, match=message):
        ej.tipping_points(worked_example(), "bias.factor", between)
