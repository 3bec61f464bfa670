"""A user's dynamics under each rule, against a sum over every history in plain Python."""

import itertools
import math
from collections import defaultdict
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import epijax as ej
from epijax.dynamics import Chance, Margin
from epijax.model.setup import make_setup
from tests.mechanisms import Picky, Rumour

STEPS = 4
RESISTIVITY = (0.5, 0.6, 0.7)
HEARS = ((1,), (0, 2), (0, 1))  # person 0 is the seed, and is doubted
NUMBERS = {
    "dynamics.notice": 0.7,
    "dynamics.scale": 0.6,
    "dynamics.lapse": 0.2,
    "bias.factor": 0.5,
    "rule.temperature": 0.15,
    "rule.spontaneous": 0.05,
}
TRIO = ej.Scenario.from_edges(
    [speaker for speakers in HEARS for speaker in speakers],
    [listener for listener, speakers in enumerate(HEARS) for _ in speakers],
    people=3,
    seeds=[0],
    resistivity=RESISTIVITY,
    groups={"doubted": [0]},
)


def moves(numbers, person, own, adopted):
    """One person's next states with their chances. Their offset's quantile lies in (low, high]."""
    has_adopted, aware, low, high = own
    weights = {y: numbers["bias.factor"] if y == 0 else 1.0 for y in HEARS[person]}
    share = sum(weight * adopted[y] for y, weight in weights.items()) / sum(weights.values())
    notices = numbers["dynamics.notice"] * (share > 0)
    awareness = [(1, 1.0)] if aware else [(1, notices), (0, 1 - notices)]
    lead = share - numbers["dynamics.scale"] * RESISTIVITY[person]
    cut = min(max(1 / (1 + math.exp(-lead / numbers["rule.temperature"])), low), high)
    if has_adopted:
        lapse = numbers["dynamics.lapse"]
        adoption = [(0, low, high, lapse), (1, low, high, 1 - lapse)]
    else:
        passes = (cut - low) / (high - low) if aware else 0.0
        unprompted, above = numbers["rule.spontaneous"], cut if aware else low
        adoption = [
            (1, low, cut, passes),
            (1, above, high, (1 - passes) * unprompted),
            (0, above, high, (1 - passes) * (1 - unprompted)),
        ]
    for (knows, first), (has, *bracket, second) in itertools.product(awareness, adoption):
        if first * second > 0:
            yield (has, knows, *bracket), first * second


def true_means(numbers):
    """The final adoption and awareness of `Rumour`."""
    states = {((1, 1, 0.0, 1.0), (0, 0, 0.0, 1.0), (0, 0, 0.0, 1.0)): 1.0}
    for _ in range(STEPS):
        later = defaultdict(float)
        for state, chance in states.items():
            adopted = [own[0] for own in state]
            each = [list(moves(numbers, x, own, adopted)) for x, own in enumerate(state)]
            for outcome in itertools.product(*each):
                owns, chances = zip(*outcome, strict=True)
                later[owns] += chance * math.prod(chances)
        states = later
    return sum(chance * np.mean(state, axis=0)[:2] for state, chance in states.items())


def true_derivative(path):
    above, below = (true_means(NUMBERS | {path: NUMBERS[path] + h})[0] for h in (1e-6, -1e-6))
    return (above - below) / 2e-6


@pytest.mark.slow
def test_the_mean_and_its_gradient_are_those_of_the_sum_over_histories():
    def means(numbers, seed):
        rule = ej.Expected(dynamics=Rumour(), runs=8192, random_seed=seed)
        people, _, rule = ej.set_parameters(TRIO, numbers, rule=rule)
        run = ej.simulate(people, rule=rule, steps=STEPS)
        return run.final_adoption.mean(), run.dynamics_state.mean()

    estimate = jax.jit(jax.value_and_grad(means, has_aux=True))
    values, gradients = zip(*(estimate(NUMBERS, seed) for seed in range(24)), strict=True)
    np.testing.assert_allclose(np.mean(values, axis=0), true_means(NUMBERS), atol=0.003)
    for path in NUMBERS:
        samples, wanted = (
            np.array([gradient[path] for gradient in gradients]),
            true_derivative(path),
        )
        allowed = 4 * samples.std(ddof=1) / len(samples) ** 0.5
        assert abs(samples.mean() - wanted) < allowed < 0.35 * abs(wanted), path


@pytest.mark.slow
def test_sensitivity_in_the_numbers_of_a_dynamics():
    people, _, rule = ej.set_parameters(TRIO, NUMBERS, rule=ej.Sampled(dynamics=Rumour()))
    paths = ["dynamics.lapse", "dynamics.scale", "resistivity"]
    result = ej.sensitivity(people, "adoption", paths, rule=rule, steps=STEPS, progress=False)
    for path in paths[:2]:
        assert result.gradient[path] == pytest.approx(true_derivative(path), rel=0.1)
    # Only scale times resistivity acts.
    by_resistivity = result.gradient["resistivity"] @ np.array(RESISTIVITY)
    assert by_resistivity == pytest.approx(0.6 * true_derivative("dynamics.scale"), rel=0.35)
    assert np.isnan(result.exact_value)


class Fickle(NamedTuple):
    """Adopters give up when too many others have it, and may come back. Nothing is drawn."""

    crowd: float = 0.83

    def init(self, scenario):
        return None

    def decisions(self, state, view):
        return {
            "adopt": Margin(view.share, view.resistivity, done=view.adoption),
            "leave": Margin(view.share, self.crowd, done=1 - view.adoption),
        }

    def update(self, state, taken, view):
        return view.adoption + taken["adopt"] - taken["leave"], state


@pytest.mark.parametrize("dynamics", [Picky(), Fickle()])
def test_the_smooth_and_the_sampled_form_tend_to_the_exact_one(cars, dynamics):
    cars = cars.replace(resistivity=0.53 * cars.resistivity)
    exact = ej.simulate(cars, rule=ej.Exact(dynamics), steps=8)
    assert len(np.unique(exact.adoption.sum(axis=1))) > 3
    for kind in ej.Sigmoid, ej.Sampled:
        cold = ej.simulate(cars, rule=kind(1e-6, dynamics=dynamics), steps=8)
        np.testing.assert_allclose(cold.adoption, exact.adoption, atol=1e-4)


def test_the_smooth_form_of_a_chance_is_its_mean_where_people_are_independent():
    pair = ej.Scenario.from_edges([0], [1], people=2, seeds=[0], resistivity=0.5)
    smooth = ej.Sampled(0.01, dynamics=Rumour(notice=0.3, lapse=0.0)).smooth()
    run = ej.simulate(pair, rule=smooth, steps=4)
    np.testing.assert_allclose(run.adoption[1:, 1], 1 - 0.7 ** np.arange(4), atol=1e-6)


def test_each_margin_has_an_offset_of_its_own():
    star = ej.Scenario.from_edges(
        np.zeros(9999, int), np.arange(1, 10_000), people=10_000, seeds=[0], resistivity=1.0
    )
    run = ej.simulate(star, rule=ej.Sampled(dynamics=Picky(curiosity=1.0, scale=1.0)), steps=5)
    assert run.dynamics_state.mean() == pytest.approx(0.5, abs=0.02)
    assert run.final_adoption.mean() == pytest.approx(0.25, abs=0.02)


def test_a_large_sweep_does_not_run_another_dynamics_on_the_threshold_kernels(cars, monkeypatch):
    for back_end in "event_driven", "lanes":
        monkeypatch.setattr(f"epijax.engine.backends.{back_end}._LEAST_TIE_VISITS", 0)
    rule, rows = ej.Exact(Picky(curiosity=2.0)), np.full((32, cars.people), 0.1)
    swept = ej.sweep(cars, {"resistivity": rows}, rule=rule, steps=3, metrics="adoption")
    np.testing.assert_allclose(swept["adoption"], cars.seeds.mean())


def changed(**methods):
    """`Fickle`, with other methods."""
    return type("Mine", (Fickle,), methods)()


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (lambda: ej.Exact(Rumour()), r"leaves 'notice' to chance.*Sampled\(dynamics"),
        (lambda: ej.MessagePassing(dynamics=Picky()), "only Threshold, and not Picky. Use Sigmoid"),
        (Picky, r"is a dynamics.*Exact\(dynamics="),
        (lambda: ej.Exact(Picky), "methods init, decisions and update"),
        (lambda: ej.Sampled(0.1, temperature=0.2), "two names for one scale"),
        (
            lambda: ej.Exact(changed(decisions=lambda *_: Margin(1, 0))),
            "Margin or a Chance by name",
        ),
        (lambda: ej.Exact(changed(decisions=lambda *_: {"buy": Margin(1, 0)})), "adopt 'adopt'"),
        (
            lambda: ej.Sampled(
                dynamics=changed(decisions=lambda *_: {"adopt": Chance(jnp.ones(2))})
            ),
            r"In Mine, chance of the decision 'adopt' has shape \(2,\)",
        ),
        (lambda: ej.Exact(changed(update=lambda *_: jnp.ones(3))), "must return a pair"),
        (lambda: ej.Exact(changed(update=lambda *_: (0.0, jnp.ones(3)))), "init began with None"),
    ],
)
def test_a_mistake_is_named(rule, words):
    with pytest.raises(ej.InputError, match=words):
        ej.simulate(TRIO, rule=rule(), steps=1)


@pytest.mark.parametrize(
    "rule",
    [
        ej.Sampled(dynamics=Rumour(notice=1.5)),
        ej.Sigmoid(dynamics=Rumour(lapse=-0.5)),
        ej.Exact(changed(decisions=lambda *_: {"adopt": Margin(1, 0), "leave": Margin(0, 1)})),
        ej.Exact(Picky(curiosity=np.nan)),
    ],
)
def test_an_invalid_decision_gives_no_number(rule):
    with pytest.raises(ej.InputError, match="has no valid adoption at step 1"):
        ej.simulate(TRIO, rule=rule, steps=2)
    assert np.isnan(jax.jit(lambda: ej.simulate(TRIO, rule=rule, steps=2).final_adoption.sum())())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Do not trust the derivative")  # it is small, and so imprecise
@pytest.mark.parametrize(("path", "end"), [("dynamics.lapse", 0.0), ("dynamics.notice", 1.0)])
def test_at_a_sure_chance_the_derivative_is_one_sided(path, end):
    numbers, inwards = NUMBERS | {path: end}, 1e-6 if end == 0 else -1e-6
    wanted = (true_means(numbers | {path: end + inwards}) - true_means(numbers))[0] / inwards
    people, _, rule = ej.set_parameters(TRIO, numbers, rule=ej.Sampled(dynamics=Rumour()))
    result = ej.sensitivity(people, "adoption", path, rule=rule, steps=STEPS, progress=False)
    assert abs(result.gradient[path] - wanted) < 4 * result.table["standard_error"][0] + 0.01

    def adoption(dynamics):
        mean = ej.Expected(rule, dynamics=dynamics, runs=2**17)
        return ej.simulate(people, rule=mean, steps=STEPS).final_adoption.mean()

    gradient = jax.jit(jax.grad(adoption))(rule.dynamics)._asdict()
    assert gradient[path.removeprefix("dynamics.")] == pytest.approx(wanted, rel=0.1)


class InStock(Fickle):
    """Nobody gives up, but a decision to adopt comes to nothing four times in five."""

    is_permanent = True

    def decisions(self, state, view):
        return {"adopt": Margin(0, 9, done=view.adoption), "stock": Chance(0.2)}

    def update(self, state, taken, view):
        return view.adoption + taken["adopt"] * taken["stock"], state


class KeyForEachStep(NamedTuple):
    keys: jax.Array

    def init(self, scenario):
        return None

    def step(self, state, view):
        uniform = jax.random.uniform(self.keys[view.step], view.share.shape)
        return jnp.where(uniform < 0.04, 1, view.adoption), state


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule",
    [
        ej.Sampled(spontaneous=0.2, dynamics=InStock()),
        KeyForEachStep(jax.random.split(jax.random.key(0), 10)),
        KeyForEachStep(jax.random.split(jax.random.PRNGKey(0), 10)),
    ],
)
def test_a_chance_is_drawn_anew_at_each_step_of_a_studys_runs(rule):
    apart = ej.Scenario.from_edges([], [], people=500, seeds=[], resistivity=0.5)
    swept = ej.sweep(apart, {}, rule=rule, runs=32, steps=10, metrics="adoption")
    assert swept["adoption"] == pytest.approx(1 - 0.96**10, abs=0.015)
    assert swept["standard_error_adoption"] > 0.001


def test_only_what_is_noise_is_taken_away_and_a_smooth_form_knows_its_rule():
    assert make_setup(TRIO, rule=ej.Sigmoid(shift=0.9)).without_noise() is None
    assert make_setup(TRIO, rule=ej.Sigmoid()).unrelaxed().rule == ej.Exact()
    again = make_setup(TRIO, rule=ej.Sampled(0.2, law="normal").smooth()).unrelaxed().rule
    assert (type(again), again.law, float(again.temperature)) == (
        ej.Sampled,
        "normal",
        pytest.approx(0.2),
    )


def test_noise_is_the_name_of_the_scale_and_a_seed_is_carried_on():
    rule = ej.Sampled(noise=0.2, dynamics=Picky(), random_seed=7)
    mean = ej.Expected(rule, runs=1)
    assert ej.Expected(noise=0.2).temperature == ej.Sampled(temperature=0.2).temperature
    assert mean.dynamics == mean.sampled.dynamics == rule.smooth().dynamics == Picky()
    one, averaged = (ej.simulate(TRIO, rule=each, steps=3) for each in (rule, mean))
    np.testing.assert_array_equal(one.adoption, averaged.adoption)
    assert mean.random_seed.tolist() == [0, 7]


class OwnLoop(NamedTuple):
    init = step = None

    def run(self, setup, steps):
        return ej.simulate(setup.scenario, policy=setup.policy, steps=steps)


class ByTheEnd(NamedTuple):
    def init(self, scenario):
        return None

    def step(self, state, view):
        return 0.01 * view.steps, state


class LocalByTheEnd(ByTheEnd):
    is_local = True


@pytest.mark.parametrize(
    "policy", [LocalByTheEnd(), pytest.param(ByTheEnd(), marks=pytest.mark.slow)]
)
def test_until_reaches_the_policy_under_expected(policy):
    run = ej.simulate(TRIO, policy=policy, rule=ej.Expected(runs=4), steps=1, until=10)
    np.testing.assert_allclose(run.spend, [0, 0.1, 0.1], rtol=1e-6)
    with pytest.raises(ej.InputError, match="would ignore until"):
        ej.simulate(TRIO, policy=policy, rule=OwnLoop(), steps=1, until=10)
