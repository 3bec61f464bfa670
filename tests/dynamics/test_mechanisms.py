"""What each mechanism takes and refuses, and what metrics mean under it."""

from typing import ClassVar

import jax
import networkx as nx
import numpy as np
import pytest

import epijax as ej
from epijax.dynamics import Awareness, Cascade, GivingUp, Hazard, Rival, Threshold
from tests.mechanisms import Rumour

PATH = ej.Scenario.from_networkx(nx.path_graph("abcde"), seeds=["a"], resistivity=0.5)
COUNT = ej.Exact(Threshold("count"))


def run_of(dynamics, scenario=PATH, **options):
    return ej.simulate(scenario, rule=ej.Sampled(1e-6, shift=-0.01, dynamics=dynamics), **options)


class Bounded(Rumour):
    ranges: ClassVar = {"lapse": (0, 1)}


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: Cascade(1.2), r"chance of Cascade is 1.2.*\[0, 1\]"),
        (lambda: GivingUp(Threshold(), -0.1), "chance of GivingUp is -0.1"),
        (lambda: Awareness(0.3, 0.1, join=2), "join of Awareness is 2"),
        (lambda: Hazard(-3, -1), "slope of Hazard is -1"),
        (lambda: Hazard(-3, 1, exposure="counts"), "Did you mean 'count'"),
        (lambda: GivingUp(ej.Sampled(), 0.1), "inner is Sampled"),
        (lambda: Rival(Rival(Threshold(), ["b"]), ["c"]), "holds another Rival"),
        (lambda: ej.Sampled(dynamics=Bounded(lapse=3)), "lapse of Bounded is 3"),
        (lambda: run_of(Rival(Threshold(), ["z"])), "seeds of Rival names 'z'"),
        (lambda: run_of(Hazard([0, 1], 1)), r"level of Hazard has shape \(2,\)"),
        (lambda: run_of(Cascade(0.1), policy=ej.LQR()), "Cascade has no .* policy such as LQR"),
        (
            lambda: run_of(GivingUp(Awareness(1, 1, 1), 0.1), policy=ej.Schedule(np.ones((1, 5)))),
            r"GivingUp\(Awareness\) has no resistivity",
        ),
        (lambda: ej.simulate(PATH, rule=ej.Exact(Hazard(0, 1))), "Hazard leaves 'adopt' to chance"),
        (lambda: ej.theory.blocked(PATH, rule=ej.Sampled(dynamics=Cascade(1))), "hold for Cascade"),
        (
            lambda: ej.theory.final_adopters(
                PATH.replace(rule=ej.Exact(Rival(Threshold(), ["e"])))
            ),
            r"hold for Rival\(Threshold\)",
        ),
        (lambda: ej.theory.bias_balance(PATH, rule=COUNT), "not Threshold by count"),
        (
            lambda: ej.tipping_points(
                PATH, "bias.factor", (0.1, 1), rule=ej.Sampled(dynamics=Hazard(0, 1))
            ),
            "Hazard under Sampled is random",
        ),
        (
            lambda: ej.sweep(
                PATH,
                {"dynamics.inner.chance": [0.5, 1.5]},
                rule=ej.Sampled(dynamics=GivingUp(Cascade(0.5), 0.1)),
            ),
            "dynamics.inner.chance is 1.5",
        ),
        (lambda: ej.metrics.informed(PATH, ej.simulate(PATH)), "needs the dynamics Awareness"),
        (lambda: ej.metrics.rival_adoption(PATH, ej.simulate(PATH)), "needs a second product"),
    ],
)
def test_a_refusal_names_its_cause(attempt, words):
    with pytest.raises(ej.InputError, match=words):
        attempt()


def test_only_a_count_may_exceed_1():
    high = PATH.replace(resistivity=[0.5, 7, 0.5, 0.5, 0.5])
    with pytest.raises(ej.InputError, match=r"resistivity is 7 for person 'b'.*count"):
        ej.simulate(high)
    for attempt in (
        lambda: jax.jit(ej.simulate)(high),
        lambda: ej.theory.blocked(high),
        lambda: ej.sweep(PATH, {"resistivity": [0.5, 2]}),
        lambda: ej.sweep(PATH, {}, replicates=ej.Replicates(2, resistivity=(0.5, 2))),
    ):
        with pytest.raises(ej.InputError, match="resistivity"):
            attempt()
    paying = ej.Schedule([[0, 3, 0, 0, 0]] * 2)
    run = ej.simulate(high, policy=paying, rule=COUNT, steps=3)
    assert run.resistivity[:, 1].tolist() == [7, 4, 1, 1]
    assert run.adoption[:, 1].tolist() == [0, 0, 0, 1]


def test_the_theory_holds_for_counts(cars):
    cars = cars.replace(resistivity=2.8 * cars.resistivity)
    final = ej.simulate(cars, rule=COUNT, steps=60).final_adoption
    assert cars.seeds.sum() < final.sum() < cars.people
    np.testing.assert_array_equal(ej.theory.final_adopters(cars, rule=COUNT), final)
    assert ej.theory.is_fixed_point(cars, final > 0, rule=COUNT)


def test_who_is_reachable_depends_on_the_mechanism():
    apart = ej.Scenario.from_edges([0, 2], [1, 3], people=5, seeds=[0], resistivity=[1, 1, 1, 1, 0])
    for dynamics, wanted in [
        (Threshold(), [0, 1, 4]),
        (Cascade(0.5), [0, 1]),
        (Awareness(1, 1, 1, informed=[2]), [0, 1, 2, 3]),
        (GivingUp(Hazard(-3, 1), 0.1), [0, 1, 2, 3, 4]),
    ]:
        is_reachable = ej.theory.reachable(apart, rule=ej.Sampled(dynamics=dynamics))
        assert np.flatnonzero(is_reachable).tolist() == wanted


def test_metrics_and_persuaders_where_adoption_falls():
    chain = ej.Scenario.from_edges([0, 1], [1, 2], people=3, seeds=[0], resistivity=0.5)
    run = run_of(GivingUp(Threshold(), [0, 1, 0]), chain, steps=4)
    assert run.adoption[:, 1].tolist() == [0, 1, 0, 1, 0]
    assert ej.metrics.completion_time(chain, run) == 3
    assert ej.metrics.ever_adopted(chain, run) == 1
    assert ej.metrics.adoption(chain, run) == pytest.approx(2 / 3)
    assert ej.people_table(chain, run)["adoption_step"].tolist() == [0, 1, 2]
    assert ej.persuaders(chain, run).table["adopter"].tolist() == [1, 2, 1]

    fickle_seed = run_of(GivingUp(Threshold(), [1, 0, 0]), chain, steps=4)
    assert ej.metrics.waiting_time(chain, fickle_seed) == 1.5  # the seed's three steps do not count
    assert ej.metrics.completion_time(chain, fickle_seed) == np.inf


def test_in_a_cascade_only_new_adopters_persuade():
    fork = ej.Scenario.from_edges(
        [0, 0, 1], [1, 2, 2], people=3, seeds=[0], resistivity=0.5, weight=[1, 1e-9, 1]
    )
    table = ej.persuaders(fork, run_of(Cascade(1), fork, steps=2)).table
    assert table[["speaker", "adopter"]].to_numpy().tolist() == [[0, 1], [1, 2]]


def test_a_rival_takes_people_whom_no_policy_then_pays():
    rule = ej.Exact(Rival(Threshold(), ["e"], wins_ties=True))
    offers = ej.Schedule(np.full((4, 5), 0.001))
    run = ej.simulate(PATH, policy=offers, rule=rule, steps=4)
    assert run.rival[-1].tolist() == [0, 0, 1, 1, 1]
    np.testing.assert_allclose(run.spend, [0, 0.001, 0.002, 0.001, 0])
    assert ej.metrics.rival_adoption(PATH, run) == pytest.approx(0.6)
    assert ej.people_table(PATH, run)["rival"].sum() == 3

    # A budget is shared among those who can be paid.
    rationed = ej.simulate(PATH, policy=ej.Budgeted(offers, 0.0015), rule=rule, steps=4)
    assert rationed.inputs[0].sum() == pytest.approx(0.0015, rel=1e-4)

    begun = ej.simulate(PATH, policy=offers, rule=rule, steps=1)
    resumed = ej.simulate(PATH, policy=offers, rule=rule, steps=3, resume=begun)
    np.testing.assert_array_equal(resumed.rival, run.rival)


def test_a_level_may_differ_by_step():
    level = np.array([[-40], [-40], [40]])
    assert run_of(Hazard(level, 0), steps=4).adoption.sum(axis=1).tolist() == [1, 1, 1, 5, 5]


@pytest.mark.slow
@pytest.mark.parametrize(
    "dynamics",
    [
        Hazard(-3.0, 2.0, "count"),
        Cascade(0.3),
        Awareness(0.4, 0.1, 0.5),
        GivingUp(Hazard(-3.0, 3.0), 0.2),
        Rival(Cascade(0.3), seeds=range(0, 168, 12)),
    ],
    ids=lambda dynamics: type(dynamics).__name__,
)
def test_the_smooth_form_is_near_the_mean_and_has_a_gradient(cars, dynamics):
    rule = ej.Sampled(dynamics=dynamics)
    mean = ej.sweep(cars, {"bias.factor": [0.4, 0.5, 0.6]}, rule=rule, runs=2048, steps=4)
    smooth = ej.sweep(cars, {"bias.factor": [0.5]}, rule=rule.smooth(), gradients=True, steps=4)
    assert smooth["adoption"].item() == pytest.approx(mean["adoption"][1].item(), rel=0.1)
    difference = (mean["adoption"][2] - mean["adoption"][0]).item() / 0.2
    assert smooth["d_adoption_d_bias.factor"].item() == pytest.approx(difference, rel=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("dynamics", [Threshold("count"), Hazard(-3.0, 2.0), Cascade(0.3)])
def test_the_counterfactual_kernel_makes_the_runs_of_sampled(cars, dynamics):
    cars = cars.replace(resistivity=2 * cars.resistivity) if dynamics == COUNT.dynamics else cars
    policy = None if isinstance(dynamics, Cascade) else ej.LQR(input_weight=30)
    rule = ej.Sampled(dynamics=dynamics, spontaneous=0.01, random_seed=3)
    one, mean = (
        ej.simulate(cars, policy=policy, rule=each, steps=5)
        for each in (rule, ej.Expected(rule, runs=1))
    )
    assert len(np.unique(one.adoption.sum(axis=1))) > 3
    np.testing.assert_array_equal(one.adoption, mean.adoption)
    np.testing.assert_allclose(one.spend, mean.spend, atol=1e-5)


@pytest.mark.parametrize("wins_ties", [False, True])
def test_whoever_the_rival_kept_from_adopting_has_not_ever_adopted(wins_ties):
    ours, theirs = GivingUp(Hazard(-1.0, 3.0), 0.3), Hazard(-1.0, 3.0)
    contest = Rival(ours, seeds=["c"], rival=theirs, wins_ties=wins_ties)
    run = run_of(contest, steps=8)
    ever = run.adoption.max(axis=0)
    assert ej.metrics.ever_adopted(PATH, run) == pytest.approx(ever.mean())
    assert ever.mean() < 1


@pytest.mark.slow
def test_a_flat_offer_is_paid_to_those_who_give_up_later():
    apart = ej.Scenario.from_edges([], [], people=20, seeds=[], resistivity=0.4)
    rule = ej.Sampled(dynamics=GivingUp(Threshold(), 0.3))
    offers = ej.flat_offers(apart, budget=9, steps=6, rule=rule)
    assert offers.adoption < 0.9
    assert offers.spend == pytest.approx(20 * offers.single)


@pytest.mark.slow
def test_threshold_noise_is_not_offered_where_there_is_no_threshold():
    rule = ej.Sampled(dynamics=Cascade(0.5))
    seeded = ej.choose_seeds(PATH, 1, steps=3, rule=rule)
    assert len(seeded.under_error) == 1
    assert "thresholds are off" not in str(seeded)
    with pytest.warns(ej.InputWarning, match="Cascade has no thresholds"):
        ej.sweep(PATH, {}, rule=rule, replicates=ej.Replicates(4, noise=0.1))


@pytest.mark.slow
def test_an_exact_model_is_swept_beside_a_random_one():
    models = {"exact": PATH, "cascade": PATH.replace(rule=ej.Sampled(dynamics=Cascade(0.5)))}
    adoption = ej.sweep(models, {}, replicates=ej.Replicates(16), metrics="adoption")["adoption"]
    exact, cascade = adoption.transpose(..., "replicate").to_numpy()
    assert (exact == 1).all()
    assert cascade.std() > 0
