"""Each mechanism's mean and gradients against a sum over all histories."""

from typing import Any, NamedTuple

import jax
import numpy as np
import pytest

import epijax as ej
from epijax.dynamics import Awareness, Cascade, GivingUp, Hazard, Rival, Threshold
from tests import mechanism_sums as sums

OF_THE_NETWORK = {"bias.factor": 0.5, "weight[advice]": 0.9, "weight[kin]": 0.6}
NOISE = {"rule.temperature": 0.15}


class Case(NamedTuple):
    dynamics: Any
    summed: Any
    numbers: dict
    payment: float = 0.0


CASES = {
    "share": Case(Threshold(), sums.Threshold("share"), NOISE),
    "count": Case(Threshold("count"), sums.Threshold("count"), NOISE, payment=0.05),
    "hazard": Case(
        Hazard(0.0, 0.0, response=0.0),
        sums.Hazard("share"),
        {"dynamics.level": -2.5, "dynamics.slope": 3.0, "dynamics.response": 2.0},
        payment=0.2,
    ),
    "hazard by count": Case(
        Hazard(0.0, 0.0, "count"),
        sums.Hazard("count"),
        {"dynamics.level": -2.0, "dynamics.slope": 2.0},
    ),
    "cascade": Case(Cascade(0.0), sums.Cascade(), {"dynamics.chance": 0.7}),
    "awareness": Case(
        Awareness(0.0, 0.0, 0.0, informed=[sums.INFORMED]),
        sums.Awareness(),
        {"dynamics.by_adopters": 0.7, "dynamics.by_others": 0.3, "dynamics.join": 0.6},
    ),
    "giving up": Case(
        GivingUp(Threshold(), 0.0),
        sums.GivingUp(sums.Threshold("share")),
        NOISE | {"dynamics.chance": 0.2},
    ),
    "giving up a cascade": Case(
        GivingUp(Cascade(0.0), 0.0),
        sums.GivingUp(sums.Cascade("dynamics.inner")),
        {"dynamics.chance": 0.3, "dynamics.inner.chance": 0.8},
    ),
    "rival": Case(
        Rival(Hazard(0.0, 0.0), seeds=[sums.RIVAL_SEED]),
        sums.Rival(sums.Hazard("share", "dynamics.inner")),
        {"dynamics.inner.level": -2.5, "dynamics.inner.slope": 3.0},
        payment=0.2,
    ),
    "rival thresholds": Case(
        Rival(Threshold(), seeds=[sums.RIVAL_SEED]), sums.Rival(sums.Threshold("share")), NOISE
    ),
}
WITH_KERNELS = "share", "count", "hazard", "hazard by count", "cascade"
QUICK = ("cascade", False), ("hazard", False)


def five_people(ties_change):
    speakers, listeners, relations, weight, first_step, last_step = zip(*sums.ROWS, strict=True)
    return ej.Scenario.from_edges(
        speakers,
        listeners,
        people=sums.PEOPLE,
        seeds=[sums.SEED],
        resistivity=sums.RESISTIVITY,
        reliability=sums.RELIABILITY,
        groups={"doubted": sums.DOUBTED},
        weight=weight,
        relations=relations,
        **({"first_step": first_step, "last_step": last_step} if ties_change else {}),
    )


def policy_of(case):
    return ej.Schedule(np.full((1, sums.PEOPLE), case.payment)) if case.payment else None


def assert_unbiased(case, numbers, ties_change, paths):
    scenario, policy = five_people(ties_change), policy_of(case)
    options = {"ties_change": ties_change, "payment": case.payment}

    def adoption(values, seed):
        rule = ej.Expected(dynamics=case.dynamics, runs=8192, random_seed=seed)
        people, _, rule = ej.set_parameters(scenario, values, rule=rule)
        return ej.simulate(people, policy=policy, rule=rule, steps=sums.STEPS).final_adoption.mean()

    estimate = jax.jit(jax.value_and_grad(adoption))
    values, gradients = zip(*(estimate(numbers, seed) for seed in range(16)), strict=True)
    assert np.mean(values) == pytest.approx(sums.mean(case.summed, numbers, **options), abs=0.003)
    for path in paths:
        samples = np.array([gradient[path] for gradient in gradients])
        wanted = sums.derivative(case.summed, numbers, path, **options)
        allowed = 4 * samples.std(ddof=1) / len(samples) ** 0.5 + 1e-6
        assert abs(samples.mean() - wanted) < allowed < max(0.25 * abs(wanted), 0.008), path


@pytest.mark.parametrize(
    ("name", "ties_change"),
    [
        pytest.param(*case, marks=() if case in QUICK else pytest.mark.slow)
        for case in [*((name, True) for name in CASES), *((name, False) for name in WITH_KERNELS)]
    ],
)
def test_the_mean_and_its_gradient(name, ties_change):
    """Ties that change take the score function, and the others counterfactuals."""
    numbers = OF_THE_NETWORK | CASES[name].numbers
    assert_unbiased(CASES[name], numbers, ties_change, paths=numbers)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["count", "cascade"])
def test_the_estimator_of_large_networks(name, monkeypatch):
    monkeypatch.setattr("epijax.engine.backends.counterfactual._FEW_PEOPLE", 0)
    numbers = OF_THE_NETWORK | CASES[name].numbers
    assert_unbiased(CASES[name], numbers, False, paths=numbers)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("cascade", "dynamics.chance"),
        ("cascade", "weight[kin]"),
        ("hazard", "dynamics.slope"),
        ("awareness", "dynamics.by_adopters"),
    ],
)
def test_at_0_the_derivative_points_inwards(name, path):
    numbers = OF_THE_NETWORK | CASES[name].numbers | {path: 0.0}
    assert_unbiased(CASES[name], numbers, False, paths=[path])


@pytest.mark.slow
def test_a_payment_of_0_acts_on_those_who_may_give_up_again():
    case = CASES["giving up"]
    numbers = OF_THE_NETWORK | case.numbers
    means = [sums.mean(case.summed, numbers, ties_change=False, payment=paid) for paid in (0, 1e-6)]

    def adoption(payment):
        rule = ej.Expected(dynamics=case.dynamics, runs=2**17)
        people, _, rule = ej.set_parameters(five_people(False), numbers, rule=rule)
        policy = ej.Schedule(payment * np.ones((1, sums.PEOPLE)))
        return ej.simulate(people, policy=policy, rule=rule, steps=sums.STEPS).final_adoption.mean()

    assert jax.grad(adoption)(0.0) == pytest.approx(np.diff(means).item() / 1e-6, rel=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["count", "hazard", "cascade"])
def test_forward_mode_is_the_transpose_of_reverse_mode(name):
    case, scenario = CASES[name], five_people(False)

    def waiting(values):
        rule = ej.Expected(dynamics=case.dynamics, runs=64)
        people, _, rule = ej.set_parameters(scenario, values, rule=rule)
        return ej.simulate(people, policy=policy_of(case), rule=rule, steps=3).waiting.sum()

    numbers = OF_THE_NETWORK | case.numbers
    forward, backward = (jax.jit(mode(waiting))(numbers) for mode in (jax.jacfwd, jax.grad))
    np.testing.assert_allclose(jax.tree.leaves(forward), jax.tree.leaves(backward), rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "metric", "of"),
    [
        ("awareness", "informed", lambda state: state[1]),
        ("rival", "rival_adoption", lambda state: state[2][0]),
    ],
)
def test_the_metrics_of_a_second_state(name, metric, of):
    case = CASES[name]
    numbers = OF_THE_NETWORK | case.numbers
    rule = ej.Sampled(dynamics=case.dynamics)
    people, _, rule = ej.set_parameters(five_people(True), numbers, rule=rule)
    swept = ej.sweep(people, {}, rule=rule, runs=20_000, steps=sums.STEPS, metrics=metric)
    wanted = sums.mean(case.summed, numbers, ties_change=True, of=of)
    assert abs(swept[metric] - wanted) < 4 * swept[f"standard_error_{metric}"] < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("ties_change", [False, True])
def test_sensitivity_in_the_bias_the_slope_and_a_relation(ties_change):
    case = CASES["hazard by count"]
    numbers = OF_THE_NETWORK | case.numbers
    rule = ej.Sampled(dynamics=case.dynamics)
    people, _, rule = ej.set_parameters(five_people(ties_change), numbers, rule=rule)
    paths = ["bias.factor", "dynamics.slope", "weight[advice]"]
    result = ej.sensitivity(people, "adoption", paths, rule=rule, steps=sums.STEPS, progress=False)
    assert result.method == ("sampled" if ties_change else "expected")
    for path in paths:
        wanted = sums.derivative(case.summed, numbers, path, ties_change=ties_change)
        assert result.gradient[path] == pytest.approx(wanted, rel=0.12)
