"""The planners under models other than the threshold model, against `simulate` and brute force."""

import math
from itertools import combinations
from typing import NamedTuple

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from scipy.special import expit

import epijax as ej
from tests.mechanisms import NeedsTwo, Picky, Rumour
from tests.released import fitted_with_levels

STEPS = 5
QUICK = {"steps": STEPS, "effort": 0.02}
UTILITARIAN = {"objective": "utilitarian", **QUICK}
CLUB = ej.Scenario.from_networkx(
    nx.karate_club_graph(),
    seeds=[0, 33],
    resistivity=np.random.default_rng(0).uniform(0.3, 0.8, 34),
    groups={"a": [0, 3, 9, 14, 20, 31, 32]},
)


class Counting(NamedTuple):
    """Whoever hears two adopters adopts, whatever their resistivity."""

    def init(self, scenario):
        return None

    def step(self, state, view):
        return jnp.where(view.exposure >= 2, 1, view.adoption), state


class Stubborn:
    """A plain object, under which everyone needs twice the share."""

    def init(self, scenario):
        return None

    def step(self, state, view):
        return jnp.where(view.share >= 2 * view.resistivity, 1, view.adoption), state


class Unbribable(NamedTuple):
    """The threshold model, in which payments do nothing."""

    def init(self, scenario):
        return None

    def step(self, state, view):
        return jnp.where(view.share >= view.scenario.resistivity, 1, view.adoption), state


def adoption(scenario, rule, policy=None):
    run = ej.simulate(scenario, rule=rule, policy=policy, steps=STEPS)
    return float(run.final_adoption.mean())


def hesitant(resistivity=(0.7, 0.8)):
    """Two people give half their attention to a seed, and half to someone who never adopts."""
    return ej.Scenario.from_edges(
        [0, 1, 0, 1], [2, 2, 3, 3], people=4, seeds=[0], resistivity=[0, 1, *resistivity]
    )


@pytest.mark.slow
@pytest.mark.parametrize("graph_seed", range(3))
def test_seeds_under_a_count_threshold_are_the_best_of_all(graph_seed):
    graph = nx.gnm_random_graph(24, 40, seed=graph_seed)
    people = ej.Scenario.from_networkx(graph, seeds=[], resistivity=0.5)

    def spread(seeds):
        adopters = set(seeds)
        for _ in range(STEPS):
            adopters |= {person for person in graph if len(adopters & set(graph[person])) >= 2}
        return len(adopters) / len(graph)

    best = max(map(spread, combinations(graph, 3)))
    seeded = ej.choose_seeds(people, 3, rule=Counting(), steps=STEPS, effort=0.3)
    assert seeded.adoption == spread(seeded.seeds) == best
    assert seeded.comparison["adoption"]["none"] == 0
    assert any("APPROXIMATE" in caution and "Counting" in caution for caution in seeded.cautions)


@pytest.mark.slow
@pytest.mark.parametrize("rule", [NeedsTwo(), ej.Exact(Picky(scale=1.3)), Stubborn()], ids=type)
def test_a_plan_reports_what_simulate_gives_and_beats_its_baselines(rule):
    limits = {"budget": 1.5, "step_cap": 1.0, "person_cap": 0.7}
    best = ej.plan(CLUB, rule=rule, **limits, **UTILITARIAN)
    run = ej.simulate(CLUB, rule=rule, policy=best.policy, steps=STEPS)
    assert best.adoption == pytest.approx(float(run.final_adoption.mean()))
    assert best.spend == pytest.approx(float(run.spend.sum()))
    assert best.spend <= 1.5
    assert run.inputs.sum(axis=1).max() <= 1.0
    assert run.spend.max() <= 0.7
    rows = best.comparison["adoption"]
    assert rows["none"] == pytest.approx(adoption(CLUB, rule))
    assert rows["plan"] == rows.max() > rows["none"]
    assert "exact model" not in repr(best)


@pytest.mark.slow
def test_a_plan_under_chances_reports_the_mean_of_simulate():
    best = ej.plan(CLUB, rule=ej.Sampled(dynamics=Rumour()), budget=1.5, **UTILITARIAN)

    def rates(policy):
        def rate(seed):
            rule = ej.Sampled(dynamics=Rumour(), random_seed=seed)
            return ej.simulate(CLUB, rule=rule, policy=policy, steps=STEPS).final_adoption.mean()

        return np.asarray(jax.vmap(rate)(jnp.arange(2048)))

    paid, unpaid = rates(best.policy), rates(None)
    tolerance = 6 * float(paid.std()) / math.sqrt(len(paid))
    assert best.adoption == pytest.approx(paid.mean(), abs=tolerance)
    assert best.comparison["adoption"]["none"] == pytest.approx(unpaid.mean(), abs=tolerance)
    assert paid.mean() > unpaid.mean() + 0.1
    assert best.table["amount"].sum() <= 1.5


@pytest.mark.slow
def test_amounts_follow_the_model_and_so_does_the_noise_around_it():
    # Each needs a resistivity of 0.25, where the threshold model would stop at 0.5.
    best = ej.plan(hesitant(), target=0.75, rule=Stubborn(), person_cap=0.9, **QUICK)
    assert best.spend == pytest.approx(0.45 + 0.55, rel=0.02)
    left = np.array([0.7, 0.8]) - np.asarray(best.policy.inputs).sum(axis=0)[2:]
    for noise, row in best.under_error.iterrows():
        expected = (1 + expit((0.25 - left) / noise).sum()) / 4
        assert row["welfare"] == pytest.approx(expected, abs=4 * row["welfare_error"])


@pytest.mark.slow
def test_a_target_is_within_reach_or_not_as_the_model_has_it():
    with pytest.raises(ej.InputError, match="out of reach"):
        ej.plan(hesitant(), target=0.75, rule=Unbribable(), **QUICK)
    # Under the threshold model, no payment this small converts anyone.
    rule = ej.Sampled(0.01, spontaneous=0.5)
    assert ej.plan(hesitant(), target=0.75, person_cap=0.01, rule=rule, **QUICK).spend == 0


@pytest.mark.slow
def test_repairs_are_the_best_of_all_and_their_saving_is_the_models():
    rule = ej.Exact(Picky(scale=0.6))
    sets = [list(some) for some in combinations([0, 3, 9, 14, 20, 31, 32], 2)]
    best = max(adoption(CLUB.replace(repaired=some), rule) for some in sets)
    mended = ej.choose_repairs(CLUB.replace(rule=rule), 2, **UTILITARIAN)
    assert mended.adoption == pytest.approx(best)
    assert mended.adoption == pytest.approx(adoption(mended.scenario, None))
    assert best > adoption(CLUB, rule)

    trio = ej.Scenario.from_edges(
        [0, 1], [2, 2], people=3, seeds=[0], resistivity=[0, 1, 0.45], groups={"doubted": [0]}
    )
    for goal in {"objective": "utilitarian"}, {"target": 0.5}:
        priceless = ej.choose_repairs(trio, 1, rule=Unbribable(), **goal, **QUICK)
        assert (priceless.repaired, priceless.saving) == ([0], math.inf)
        assert "no payments were found" in repr(priceless)


@pytest.mark.slow
def test_every_other_planner_uses_the_rule_that_the_scenario_remembers(tmp_path):
    people = CLUB.replace(rule=NeedsTwo())
    seeded = ej.choose_seeds(people, 1, **UTILITARIAN)
    met = ej.choose_ties(people, 2, **UTILITARIAN)
    for result in seeded, met:
        assert result.scenario.rule == NeedsTwo()
        assert result.adoption == pytest.approx(adoption(result.scenario, NeedsTwo()))
        assert result.adoption != pytest.approx(adoption(result.scenario, ej.Exact()))

    offers = ej.flat_offers(people, budget=3, steps=STEPS, robust=False)
    assert offers.adoption == pytest.approx(adoption(CLUB, NeedsTwo(), offers.policy))
    fronts = ej.trade_off(people, [1.0], objectives=[], **QUICK)
    policy = fronts.policies[1.0, "utilitarian"]
    assert fronts.table["adoption"][0] == pytest.approx(adoption(CLUB, NeedsTwo(), policy))
    assert not fronts.trusted

    ej.save_plan(seeded, tmp_path / "plan.csv")
    assert ej.load_plan(tmp_path / "plan.csv", people, steps=STEPS).adoption == seeded.adoption


@pytest.fixture
def replay(tmp_path):
    """The figures of a plan that pays 0.25 to the person who lacks 0.2."""
    (tmp_path / "plan.csv").write_text("person,step,amount\n2,0,0.25\n")

    def load(scenario=None, **options):
        return ej.load_plan(tmp_path / "plan.csv", scenario or hesitant(), steps=2, **options)

    return load


@pytest.mark.slow
def test_every_spelling_of_a_random_rule_gives_its_mean(replay):
    rule = ej.Sampled(0.1)
    given = replay(rule=rule)
    assert given.adoption == pytest.approx((1 + expit(0.5) + expit(-3)) / 4, abs=0.012)
    for spelling in (
        {"robust": rule},
        {"robust": ej.Uncertainty(rule)},
        {"rule": rule, "robust": True},
        {"rule": rule, "robust": ej.Sampled(0.1)},
        {"rule": rule, "robust": ej.Uncertainty(0.1)},
        {"rule": ej.Expected(rule)},
        {"scenario": hesitant().replace(rule=rule)},
    ):
        assert replay(**spelling).adoption == given.adoption
    guarded = replay(rule=rule, robust=ej.Uncertainty(tail=0.2))
    assert (guarded.adoption, guarded.noisy_welfare) == (given.adoption, pytest.approx(0.25))


def test_a_seed_counts_whether_the_rule_holds_it_or_the_planner(replay):
    in_rule = replay(rule=ej.Sampled(random_seed=7)).adoption
    assert in_rule == replay(rule=ej.Sampled(), random_seed=7).adoption
    assert in_rule != replay(rule=ej.Sampled()).adoption


@pytest.mark.slow
def test_a_noise_for_each_person_is_kept_and_scaled(replay):
    noises = np.array([0.1, 0.1, 0.02, 0.3])
    table = replay(rule=ej.Sampled(noises)).under_error
    for scale, (_, row) in zip([0.5, 1, 2], table.iterrows(), strict=True):
        expected = (1 + expit(np.array([0.05, -0.3]) / (scale * noises[2:])).sum()) / 4
        assert row["welfare"] == pytest.approx(expected, abs=4 * row["welfare_error"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rule": NeedsTwo(), "robust": ej.Sampled()}, "rule and robust hold different rules"),
        ({"rule": ej.Sampled(0.1), "robust": ej.Uncertainty(ej.Sampled())}, "different rules"),
        ({"rule": ej.Sampled(0.1), "robust": ej.Uncertainty(0.05)}, "noise of its own"),
        ({"rule": ej.Sigmoid()}, "Sigmoid is smooth.*random rule such as Sampled"),
        ({"rule": NeedsTwo(), "method": "optimum"}, "not the model NeedsTwo"),
        ({"rule": ej.Sampled(), "method": "optimum"}, "known thresholds"),
        ({"rule": ej.LQR()}, "is a policy"),
    ],
)
def test_a_contradiction_is_refused(options, message):
    with pytest.raises(ej.InputError, match=message):
        ej.plan(hesitant(), budget=1, **options)


@pytest.mark.slow
def test_a_fit_is_planned_for_however_it_is_given(tmp_path):
    fit = fitted_with_levels()
    (tmp_path / "plan.csv").write_text("person,step,amount\n")

    def unpaid(scenario, **options):
        return ej.load_plan(tmp_path / "plan.csv", scenario, steps=STEPS, **options)

    def mean_of(scenario, rule):
        return adoption(scenario, ej.Expected(rule, runs=1024))

    over_draws = unpaid(fit)
    expected = np.mean([mean_of(*drawn) for drawn in fit.drawn_models()])
    assert over_draws.adoption == pytest.approx(expected, abs=0.005)
    assert "of its parameters" in repr(over_draws)
    for options in {"rule": fit}, {"robust": fit}, {"robust": ej.Uncertainty(fit)}:
        assert unpaid(fit.scenario, **options).adoption == over_draws.adoption
    assert unpaid(fit, rule=fit.rule, robust=True).adoption == over_draws.adoption

    at_the_estimate = unpaid(fit.scenario)
    assert at_the_estimate.adoption == pytest.approx(mean_of(fit.scenario, fit.rule), abs=0.005)
    assert at_the_estimate.uncertainty.refits is None
    with pytest.raises(ej.InputError, match="scenario and rule hold different rules"):
        unpaid(fit, rule=ej.Sampled())


@pytest.mark.slow
def test_repairs_under_drawn_factors_and_a_users_rule_help():
    guarded = ej.Uncertainty(0, factor=(0.2, 0.4), tail=0.5)
    rule = ej.Exact(Picky(scale=0.6))
    mended = ej.choose_repairs(CLUB, 2, rule=rule, robust=guarded, **UTILITARIAN)
    rates = [
        adoption(mended.scenario.replace(bias=ej.Bias(factor=factor)), rule)
        for factor in np.linspace(0.2, 0.4, 40)
    ]
    assert mended.noisy_welfare == pytest.approx(np.sort(rates)[:20].mean(), abs=0.01)
    assert mended.comparison["lead"]["none"] > 0
