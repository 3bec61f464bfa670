import jax
import numpy as np
import pytest
from scipy.special import expit

import epijax as ej

LISTENERS = 20_000


@pytest.fixture(scope="module")
def crowd():
    """Everyone hears one seed and one person who never adopts."""
    listeners = np.repeat(np.arange(2, LISTENERS + 2), 2)
    return ej.Scenario.from_edges(
        np.tile([0, 1], LISTENERS), listeners, people=LISTENERS + 2, seeds=[0], resistivity=0.5
    )


def test_thresholds_are_drawn_once_and_chances_at_each_step(crowd):
    chance = np.r_[0, 0, np.full(LISTENERS, 0.2)]
    rule = ej.Sampled(0.1, spontaneous=chance, shift=0.1)
    rates = ej.simulate(crowd, rule=rule, steps=3).adoption[1:, 2:].mean(axis=1)
    np.testing.assert_allclose(rates, 1 - (1 - expit(-1)) * 0.8 ** np.arange(1, 4), atol=0.012)


def test_integers_and_keys_name_the_same_independent_draws(crowd):
    def adopted(random_seed):
        return ej.simulate(crowd, rule=ej.Sampled(random_seed=random_seed), steps=1).final_adoption

    runs = np.asarray(jax.vmap(adopted)(np.arange(6)))
    np.testing.assert_array_equal(adopted(jax.random.key(5)), runs[5])
    np.testing.assert_array_equal(adopted(5), runs[5])
    assert np.abs(np.corrcoef(runs) - np.eye(6)).max() < 4 / LISTENERS**0.5
    assert len(set(runs.sum(axis=1))) > 3  # not the same draws in another order


def test_replicates_redraw_the_rule_whatever_the_chunks(path_of_3):
    def swept(chunk_size):
        return ej.sweep(
            path_of_3.replace(seeds=[]),
            {"rule.spontaneous": [0, 0.3]},
            rule=ej.Sampled(),
            replicates=ej.Replicates(1024),
            steps=1,
            metrics="adoption",
            chunk_size=chunk_size,
        )["adoption"]

    np.testing.assert_array_equal(found := swept(512), swept(100))
    np.testing.assert_allclose(found.mean("replicate"), [0, 0.3], atol=0.03)


def test_sweeping_resistivities_under_a_shift_says_so(path_of_3):
    options = {"rule": ej.Sampled(shift=0.4), "replicates": ej.Replicates(2)}
    with pytest.raises(ej.InputWarning, match="shift is added"):
        ej.sweep(path_of_3, {"resistivity": [0.5]}, **options)


def test_a_sweep_without_replicates_says_that_it_is_one_draw(path_of_3):
    with pytest.warns(UserWarning, match="one draw"):
        ej.sweep(path_of_3, {"resistivity": [0.5]}, rule=ej.Sampled())


@pytest.mark.slow
def test_derivatives_in_the_rule_equal_the_closed_form():
    pair = ej.Scenario.from_edges([0], [1], people=2, seeds=[0], resistivity=0.9)
    rule = ej.Sampled(0.2, spontaneous=[0.1, 0.1], shift=[0.3, 0.3])
    paths = ["rule.spontaneous", "rule.shift", "rule.temperature"]
    found = ej.sensitivity(pair, "adoption", paths, rule=rule, steps=3, progress=False)
    # The listener holds out with chance (1 - e)^3 * sigmoid((0.9 + shift - 1) / temperature).
    holds, slope = expit(1), expit(1) * expit(-1) * 0.9**3 / 0.2
    assert found.value == pytest.approx(1 - 0.9**3 * holds / 2, abs=3 * found.value_error)
    assert found.value_error < 0.01
    assert found.gradient["rule.spontaneous"] == pytest.approx([0, 1.5 * 0.81 * holds], rel=0.05)
    assert found.gradient["rule.shift"] == pytest.approx([0, -slope / 2], rel=0.05)
    assert found.gradient["rule.temperature"] == pytest.approx(slope / 2, rel=0.1)


@pytest.mark.slow
@pytest.mark.optimised
def test_a_plan_does_not_pay_those_who_would_adopt_by_themselves():
    apart = ej.Scenario.from_edges([], [], people=2, seeds=[], resistivity=[0.4, 0.5])
    options = {"budget": 0.55, "steps": 4, "effort": 0.05, "objective": "utilitarian"}
    found = ej.plan(apart, robust=ej.Sampled(spontaneous=[0.6, 0.0]), **options)
    paid = found.table.groupby("person")["amount"].sum()
    assert paid[1] >= 0.5
    assert found.adoption == pytest.approx(found.noisy_welfare)
    assert found.adoption == pytest.approx(1 - 0.4**4 / 2, abs=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: ej.Sampled(spontaneous=1), r"rule.spontaneous is 1.*\[0, 1\)"),
        (lambda _: ej.Sampled(random_seed=jax.random.split(jax.random.key(0))), "several keys"),
        (lambda people: ej.simulate(people, rule=ej.Sampled(shift=[0, 0])), "each of the 3"),
        (lambda people: ej.simulate(people, policy=ej.Sampled()), "is a rule"),
        (lambda people: ej.get_parameter(people, "rule.random_seed", rule=ej.Sampled()), "replic"),
        (lambda people: ej.sensitivity(people, "cost", "seeds", rule=ej.Sigmoid(), noise=1), "own"),
        (lambda people: ej.sensitivity(people, "cost", "seeds", rule=ej.Sampled(), noise=1), "own"),
        (lambda people: ej.plan(people, budget=1, robust=ej.Sampled(shift=[0, 0])), "of the 3"),
        (lambda people: ej.simulate(people, steps=10**6), "limit of 10,000 steps"),
    ],
)
def test_bad_input(path_of_3, call, message):
    with pytest.raises(ValueError, match=message):
        call(path_of_3)


@pytest.mark.parametrize("rows", [[[0.1], [0.0], [0.5]], [[0.3], [0.2], [0.0]]])
def test_a_chance_for_each_step_holds_in_every_rule(rows):
    apart = ej.Scenario.from_edges([], [], people=4000, seeds=[], resistivity=0.5)
    exact = 1 - np.cumprod([1, *(1 - rows[min(step, 2)][0] for step in range(5))])
    law = ej.Sampled(spontaneous=rows)
    rules = law, ej.Expected(law, runs=1), ej.Sigmoid.like(law), law.smooth()
    drawn, kernel, *smooth = (ej.simulate(apart, rule=rule, steps=5).adoption for rule in rules)
    np.testing.assert_array_equal(drawn, kernel)
    np.testing.assert_allclose(drawn.mean(axis=1), exact, atol=0.025)
    for adoption in smooth:
        np.testing.assert_allclose(adoption[:, 0], exact, atol=1e-6)
    with pytest.raises(ValueError, match=r"shape \(3, 2\).*a row for each step"):
        ej.simulate(apart, rule=ej.Sampled(spontaneous=np.zeros((3, 2))))
