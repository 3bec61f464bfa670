"""Every study under every rule and policy, against a plain loop over `simulate`."""

import functools
import itertools
import os
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import optax
import pytest

import epijax as ej
from epijax.dynamics import Awareness, Cascade, GivingUp, Hazard, Rival, Threshold
from tests.mechanisms import NeedsTwo, NeedsTwoWithSmoothForm, Picky, Rumour

pytestmark = pytest.mark.filterwarnings("ignore::epijax.InputWarning")
STEPS, RUNS = 3, 16
SHORT = {"steps": STEPS, "progress": False}
PEOPLE = ej.Scenario.from_networkx(
    nx.karate_club_graph(),
    seeds=[0, 33],
    resistivity=np.random.default_rng(0).uniform(0.1, 0.6, 34),
    groups={"a": [0, 3, 9, 14, 20], "b": [1, 3, 5, 24, 33]},
)


class Distracted(NamedTuple):
    """At each step, each person notices their friends only by chance."""

    key: Any
    notices: float = 0.7

    def init(self, scenario):
        return None

    def step(self, state, view):
        luck = jax.random.uniform(jax.random.fold_in(self.key, view.step), view.share.shape, "f4")
        chance = self.notices * jax.nn.sigmoid((view.share - view.resistivity) / 0.1)
        return jnp.where(luck < chance, 1, view.adoption), state


class Learned(NamedTuple):
    """Pays by a small model of what it sees, everyone else's adoption included."""

    params: dict

    def init(self, scenario):
        return None

    def step(self, state, view):
        left = 1 - view.step / view.steps
        seen = jnp.stack([view.share, view.spend, view.scenario.members("a") * left])
        score = self.params["layer"]["w"] @ seen + self.params["b"] * view.adoption.mean()
        return 0.1 * jax.nn.sigmoid(score), state


class Jittered(NamedTuple):
    """`NeedsTwo` under the threshold noise that `sensitivity` gives an exact rule."""

    key: Any

    def init(self, scenario):
        return 0.05 * jax.random.logistic(self.key, (scenario.people,))

    def step(self, errors, view):
        seen = jnp.where(view.resistivity > 0, view.resistivity + errors, 0)
        return NeedsTwo().step(None, view._replace(resistivity=seen))[0], errors


@functools.cache
def fit():
    """Its thresholds are far from those of PEOPLE, and partly in the rule's shift."""
    rule = ej.Sampled(0.1, spontaneous=0.1, random_seed=1)
    run = ej.simulate(PEOPLE, rule=rule, steps=STEPS)
    times = np.where(run.final_adoption, run.waiting, np.nan)
    fixed = {"threshold[a]": 1.2, "threshold[b]": 0.6, "threshold[rest]": 0.4, "noise": 0.12}
    options = {"fixed": fixed, "levels": (), "placebos": 0, "resamples": 0, "starts": 1}
    return ej.calibrate(PEOPLE, times, [], **options, **SHORT)


class Model(NamedTuple):
    """What a study is given, and for a random model, the rule of one run for `simulate`."""

    rule: Any
    drawn: Any = None  # from a key
    is_fit: bool = False
    is_smooth: bool = False
    with_noise: Any = None  # for an exact model: from a key, the rule that `sensitivity` means
    scenario: Any = PEOPLE

    @property
    def given(self):
        return fit() if self.is_fit else self.scenario

    @property
    def people(self):
        """Without any rule of its own, so that the loop runs only what it is told to."""
        return fit().scenario.replace(rule=None) if self.is_fit else self.scenario

    def at(self, factor):
        return self.people.replace(bias=ej.Bias(np.broadcast_to(factor, 2)))


def fitted_rule(key):
    rule = fit().rule
    numbers = {"spontaneous": rule.spontaneous, "shift": rule.shift}
    return ej.Sampled(rule.temperature, **numbers, random_seed=key)


MODELS = {
    "exact": Model(ej.Exact(), with_noise=lambda key: ej.Sampled(random_seed=key)),
    "smooth": Model(ej.Sigmoid(0.05), is_smooth=True),
    "sampled": Model(
        ej.Sampled(0.08, spontaneous=0.02),
        drawn=lambda key: ej.Sampled(0.08, spontaneous=0.02, random_seed=key),
    ),
    "own random rule": Model(
        Distracted(jax.random.key(0)), drawn=lambda key: Distracted(jax.random.wrap_key_data(key))
    ),
    "own exact rule": Model(NeedsTwo(), with_noise=Jittered),
    "own exact dynamics": Model(
        ej.Exact(Picky()), with_noise=lambda key: ej.Sampled(dynamics=Picky(), random_seed=key)
    ),
    "own random dynamics": Model(
        ej.Sampled(0.08, dynamics=Rumour()),
        drawn=lambda key: ej.Sampled(0.08, dynamics=Rumour(), random_seed=key),
    ),
    "fit": Model(None, drawn=fitted_rule, is_fit=True),
}
POLICIES = {
    "none": None,
    "lqr": ej.LQR(),
    "own": Learned({"layer": {"w": jnp.array([0.5, -1.0, 0.3])}, "b": 0.2}),
}


def outcome(scenario, run):
    return ej.metrics.adoption(scenario, run) - 0.02 * ej.metrics.cost(scenario, run)


@jax.jit
def _one_run(scenario, policy, rule):
    return outcome(scenario, ej.simulate(scenario, policy=policy, rule=rule, steps=STEPS))


def loop(scenario, model, policy, runs=RUNS, random_seed=0):
    """(runs,) one call of `simulate` for each of the draws that `Replicates` makes."""
    if model.drawn is None:
        return np.array([_one_run(scenario, policy, model.rule)], float)
    keys = ej.Replicates(runs, random_seed=random_seed).keys(np.arange(runs))[:2].T
    if runs > RUNS:
        return np.asarray(jax.vmap(lambda key: _one_run(scenario, policy, model.drawn(key)))(keys))
    return np.array([_one_run(scenario, policy, model.drawn(key)) for key in keys], float)


def error(values):
    return float(values.std(ddof=1)) / len(values) ** 0.5 if len(values) > 1 else 0


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=2e-6)


def effect(model, policy, options):
    row = ej.effect_of_bias(model.given, outcome, shuffles=2, runs=RUNS, **options).iloc[0]
    biased, fair = loop(model.at(0.5), model, policy), loop(model.at(1), model, policy)
    close(row[["biased", "fair"]], [biased.mean(), fair.mean()])
    close(row.get("standard_error", 0), error(biased - fair))


def attribution(model, policy, options):
    found = ej.attribute(model.given, outcome, runs=RUNS, **options)
    both, only_a, only_b, fair = (
        loop(model.at(factors), model, policy) for factors in itertools.product((0.5, 1), repeat=2)
    )
    part = (only_a - fair + both - only_b) / 2
    close(found.table.loc["a"], [part.mean(), error(part)])
    close([found.effect, found.standard_error], [(both - fair).mean(), error(both - fair)])


def indices(model, policy, options):
    from SALib.analyze import morris
    from SALib.sample.morris import sample

    ranges = {"bias.factor[a]": (0.1, 1), "bias.factor[b]": (0.1, 1)}
    found = ej.global_sensitivity(
        model.given, outcome, ranges, method="morris", samples=4, runs=RUNS, **options
    )
    problem = {"num_vars": 2, "names": list(ranges), "bounds": [[0.1, 1]] * 2}
    seed = np.random.default_rng((0, 0)).integers(1, 2**31, 2).tolist()[0]
    design = sample(problem, 4, num_levels=8, seed=seed)
    means = np.array([loop(model.at(row), model, policy).mean() for row in design])
    close(found.table["mean"], morris.analyze(problem, design, means, num_levels=8)["mu"])
    assert ("mean_error" in found.table) == bool(model.drawn)


def sweep(model, policy, options):
    runs = RUNS if model.drawn else None
    found = ej.sweep(model.given, {"bias.factor": [0.3, 1]}, metrics=outcome, runs=runs, **options)
    wanted = [loop(model.at(factor), model, policy) for factor in (0.3, 1)]
    close(found["outcome"], [one.mean() for one in wanted])
    close(found.get("standard_error_outcome", 0), [error(one) for one in wanted])


def sensitivity(model, policy, options, path="resistivity[rest]"):
    found = ej.sensitivity(model.given, outcome, path, runs=20_000, **options)
    slope, own_error = found.table.iloc[0][["derivative", "standard_error"]]
    own_error *= not model.is_smooth  # whose error is that of the exact runs which check it
    width = 0.002 if model.is_smooth else 0.04

    def runs_at(multiplier):
        people, _, rule = ej.set_parameters(model.people, {path: multiplier}, rule=model.rule)
        noisy = Model(None, drawn=model.with_noise) if model.with_noise else model
        if path.startswith("dynamics."):
            noisy = mechanism(rule.dynamics, people)
        return loop(people, noisy, policy, 8000, random_seed=1)

    low, high = runs_at(1 - width), runs_at(1 + width)
    wanted = (high - low) / (2 * width)
    allowed = 4 * np.hypot(own_error, error(wanted)) + 0.01 * abs(slope)
    assert abs(slope - wanted.mean()) <= allowed < 0.25 * abs(slope)


def tuning(model, policy, options, path=None):
    paths = {
        type(None): "resistivity[rest]",
        ej.LQR: "policy.input_weight",
        Learned: "policy.params",
    }
    found = ej.tune(
        model.given,
        path or paths[type(policy)],
        objective=lambda *both: -outcome(*both),
        starts=1,
        iterations=4,
        runs=RUNS,
        **options,
    )
    model = MODELS["exact"] if model.is_smooth else model
    close(-found.before["objective"], loop(model.people, model, policy).mean())
    close(-found.after["objective"], loop(found.scenario, model, found.policy).mean())
    assert found.improved
    assert found.approximated is None  # a few numbers need no gradient
    if model.drawn:
        fresh = loop(found.scenario, model, found.policy, 5 * RUNS)[RUNS:]
        close(-found.held_out["after"]["objective"], fresh.mean())


def tipping(model, policy, options):
    line = model.given, "bias.factor", (0.05, 3)
    if not model.with_noise:
        with pytest.raises(ej.InputError, match="no tipping points: sweep the path"):
            ej.tipping_points(*line, **options)
        return
    jump = ej.tipping_points(*line, metric=outcome, **options).largest(1).iloc[0]
    sides = [loop(model.at(jump["at"] + side * 2e-5), model, policy)[0] for side in (-1, 1)]
    np.testing.assert_allclose([jump["before"], jump["after"]], sides, rtol=1e-3)


STUDIES = effect, attribution, indices, sweep, sensitivity, tuning, tipping


def cells():
    """Each study meets each model under one policy, and our own models under every policy."""
    places = itertools.product(enumerate(STUDIES), enumerate(MODELS), enumerate(POLICIES))
    for (s, study), (m, model), (p, policy) in places:
        is_its_turn = (s + m - p) % 3 == 0
        if is_its_turn or model in ("exact", "smooth", "sampled"):
            is_quick = is_its_turn and (s + m) % 2 == 0 and model != "fit"
            yield pytest.param(study, model, policy, marks=[] if is_quick else [pytest.mark.slow])


@pytest.mark.parametrize(("study", "model", "policy"), list(cells()))
def test_a_cell(study, model, policy):
    model, policy = MODELS[model], POLICIES[policy]
    study(model, policy, {"rule": model.rule, "policy": policy, **SHORT})


def related(**timing):
    """`PEOPLE` with two relations."""
    kinds = np.random.default_rng(1).choice(["advice", "kin", "advice;kin"], PEOPLE.ties)
    return ej.Scenario.from_edges(
        PEOPLE.speakers,
        PEOPLE.listeners,
        people=34,
        seeds=[0, 33],
        resistivity=PEOPLE.resistivity,
        groups=dict(zip(PEOPLE.groups, PEOPLE.membership, strict=True)),
        relations=kinds,
        **timing,
    ).replace(relation_weights={"kin": 0.5})


RELATED = related()
CHANGING = related(first_step=np.arange(PEOPLE.ties) % 4 // 3, last_step=1 + np.arange(156) % 5)


def mechanism(dynamics, scenario, is_random=True):
    def drawn(key):
        return ej.Sampled(dynamics=dynamics, random_seed=key)

    if is_random:
        return Model(drawn(0), drawn=drawn, scenario=scenario)
    return Model(ej.Exact(dynamics), with_noise=drawn, scenario=scenario)


MECHANISMS = {
    "changing ties": mechanism(Threshold(), CHANGING, is_random=False),
    "count": mechanism(
        Threshold("count"), RELATED.replace(resistivity=3 * PEOPLE.resistivity), is_random=False
    ),
    "hazard": mechanism(Hazard(-2.5, 3.0), RELATED),
    "cascade": mechanism(Cascade(0.3), RELATED),
    "awareness": mechanism(Awareness(0.4, 0.1, 0.6, informed=np.arange(34) == 5), CHANGING),
    "giving up": mechanism(GivingUp(Threshold(), 0.2), CHANGING),
    "rival": mechanism(
        Rival(Threshold(), seeds=np.isin(np.arange(34), [2, 31])), RELATED, is_random=False
    ),
}
WITHOUT_RESISTIVITY = "cascade", "awareness"


def in_turn(first, second, period):
    """Pairs in which each of the first meets some of the second, and all of those are met."""
    if os.environ.get("EPIJAX_EVERY_PAIR"):
        return list(itertools.product(first, second))
    places = itertools.product(enumerate(first), enumerate(second))
    return [(left, right) for (i, left), (j, right) in places if (i - j) % period == 0]


@pytest.mark.slow
@pytest.mark.parametrize(("study", "name"), in_turn(STUDIES, MECHANISMS, 3))
def test_a_study_of_a_mechanism(study, name):
    model = MECHANISMS[name]
    policy = None if name in WITHOUT_RESISTIVITY else ej.LQR()
    options = {"rule": model.rule, "policy": policy, **SHORT}
    if name in WITHOUT_RESISTIVITY and study in (sensitivity, tuning):
        study(model, policy, options, path="weight[advice]")
    elif name == "hazard" and study is sensitivity:
        study(model, policy, options, path="dynamics.slope[rest]")
    else:
        study(model, policy, options)


def test_an_opaque_rule_is_never_differentiated():
    options = {"rule": NeedsTwo(), **SHORT}
    with pytest.raises(ej.InputError, match="34 numbers of resistivity are too many"):
        ej.sweep(PEOPLE, {"bias.factor": [0.5]}, gradients="resistivity", **options)
    with pytest.raises(ej.InputError, match='use method="shapley"'):
        ej.attribute(PEOPLE, "adoption", method="gradients", **options)
    with pytest.raises(ej.InputError, match="does not suit this rule"):
        ej.sensitivity(PEOPLE, "adoption", "bias.factor", method="sigmoid", **options)
    with pytest.raises(ej.InputError, match="has a hidden stage"):
        ej.power(PEOPLE, 0.5, rule=ej.Sampled(dynamics=Picky()), trials=1)


@pytest.mark.slow
def test_an_opaque_rule_keeps_its_paths_and_its_jumps_are_not_trusted():
    rule = NeedsTwoWithSmoothForm(count=1.5)
    found = ej.sensitivity(PEOPLE, "adoption", "rule.count", rule=rule, runs=2048, **SHORT)
    close(found.exact_value, ej.simulate(PEOPLE, rule=rule, steps=STEPS).final_adoption.mean())
    assert found.gradient["rule.count"] == 0
    assert "may move in jumps" in found.cautions[0]
    parts = ej.attribute(PEOPLE, "adoption", by="speaker", rule=NeedsTwo(), **SHORT)
    assert parts.method == "shapley"
    search = {"objective": "waiting_time", "starts": 1, "iterations": 3}
    tuned = ej.tune(PEOPLE, "resistivity", rule=NeedsTwo(), **search, **SHORT)
    assert "NeedsTwo has no smooth form" in tuned.cautions[0]


class Hiding:
    """A plain object, in which JAX cannot see the random rule."""

    def __init__(self):
        self.inner = ej.Sampled()
        self.init, self.step = self.inner.init, self.inner.step


def test_one_draw_never_passes_for_a_mean():
    with pytest.raises(ej.InputError, match="Make it a NamedTuple"):
        ej.effect_of_bias(PEOPLE, rule=Hiding(), **SHORT)


@pytest.mark.slow
def test_a_fit_cannot_be_parted_by_accident():
    whole = ej.simulate(fit(), steps=STEPS).final_adoption
    close(whole, ej.simulate(MODELS["fit"].people, rule=fitted_rule(0), steps=STEPS).final_adoption)
    changed = ej.set_parameters(fit().scenario.fair(), {"bias.factor": 0.5})[0]
    close(jax.jit(lambda people: ej.simulate(people, steps=STEPS))(changed).final_adoption, whole)
    rescaled = ej.set_parameters(fit(), {"rule.temperature": 0.3})
    assert rescaled[0].rule.temperature == pytest.approx(0.3)
    forms = fit(), fit().rule, fit().rule.smooth(), ej.Expected(fit()), Wrapped(fit().rule)
    for rule in *forms, rescaled[2]:
        with pytest.raises(ej.InputError, match=r"Give the fit, or fitted\.scenario"):
            ej.simulate(PEOPLE, rule=rule)
        ej.get_parameter(fit(), "bias.factor", rule=rule)
    for rule in ej.Exact(), ej.Sigmoid(), ej.Expected(0.05), NeedsTwo():
        with pytest.raises(ej.InputError, match="rule lacks the fitted noise and shift"):
            ej.simulate(fit().scenario, rule=rule)


def planned(result):
    return result.scenario, result.policy, result.adoption


def introduced(result):
    return result.scenario, None, result.adoption


def offered(given, **options):
    offers = ej.flat_offers(given, budget=1, **options)
    return None, offers.policy, offers.adoption


def traded(given, objective, **options):
    fronts = ej.trade_off(given, [0.4], objectives=[objective], effort=0.01, **options)
    return None, fronts.policies[0.4, objective], fronts.table["adoption"][0]


def compared(given, **options):
    comparison = ej.compare(given, ["lqr"], budget=0.4, runs=1024, effort=0.001, **options)
    return None, ej.Budgeted(ej.LQR(), 0.4), comparison.table["adoption"]["lqr"]


# Each gives the scenario (None if it is unchanged), the policy, and the adoption that it reports.
PLANNERS = {
    "plan": lambda given, **options: planned(ej.plan(given, budget=0.4, effort=0.01, **options)),
    "seeds": lambda given, **options: planned(ej.choose_seeds(given, 1, effort=0.01, **options)),
    "repairs": lambda given, **options: planned(
        ej.choose_repairs(given, 2, effort=0.01, **options)
    ),
    "ties": lambda given, **options: introduced(ej.choose_ties(given, 1, effort=0.01, **options)),
    "offers": offered,
    "trade-off": traded,
    "compare": compared,
}
# The planners share their judge, so one meets every model, and the others one of each kind.
PLANNER_CELLS = [
    (planner, model)
    for planner, model in itertools.product(PLANNERS, MODELS)
    if planner == "plan" or model in ("smooth", "own exact rule", "own random dynamics", "fit")
]


@pytest.mark.slow
@pytest.mark.parametrize(("planner", "name"), PLANNER_CELLS + in_turn(PLANNERS, MECHANISMS, 4))
def test_a_planner_reports_on_the_model(planner, name):
    model = (MODELS | MECHANISMS)[name]
    options = {"rule": model.rule, "objective": "utilitarian", **SHORT}
    if name in WITHOUT_RESISTIVITY and planner not in ("seeds", "repairs", "ties"):
        with pytest.raises(ej.InputError, match=f"{name.title()} has no resistivity for payments"):
            PLANNERS[planner](model.given, **options)
        return
    if model.is_smooth:
        with pytest.raises(ej.InputError, match="Sampled"):
            PLANNERS[planner](model.given, **options)
        return
    scenario, policy, reported = PLANNERS[planner](model.given, **options)

    def adoption(rule):
        run = ej.simulate(scenario or model.people, policy=policy, rule=rule, steps=STEPS)
        return run.final_adoption.mean()

    if model.drawn is None:
        close(reported, adoption(model.rule))
        return
    keys = np.random.default_rng(1).integers(2**32, size=(4000, 2), dtype=np.uint32)
    rates = np.asarray(jax.vmap(lambda key: adoption(model.drawn(key)))(keys))
    assert reported == pytest.approx(rates.mean(), abs=9 * error(rates))


class Wrapped(NamedTuple):
    inner: Any

    def init(self, scenario):
        return self.inner.init(scenario)

    def step(self, state, view):
        return self.inner.step(state, view)


def test_a_rule_that_wraps_sampled_is_drawn_afresh_and_has_nested_paths():
    wrapped, plain = (
        ej.sweep(PEOPLE, {path: [0.03, 0.2]}, rule=rule, runs=RUNS, **SHORT)["adoption"]
        for path, rule in (
            ("rule.inner.temperature", Wrapped(ej.Sampled())),
            ("rule.temperature", ej.Sampled()),
        )
    )
    close(wrapped, plain)
    with pytest.raises(ej.InputError, match="out of range"):
        ej.set_parameters(PEOPLE, {"rule.inner.temperature": -1}, rule=Wrapped(ej.Sampled()))
    with pytest.raises(ej.InputError, match="34 numbers of resistivity are too many"):
        ej.sensitivity(PEOPLE, "adoption", "resistivity", rule=Wrapped(ej.Sampled()), **SHORT)


class Coins(NamedTuple):
    """Each person adopts at the first step with their own chance. It declares its worlds."""

    chance: Any
    luck: Any = 0.5

    def draw(self, uniforms, scenario):
        return self._replace(luck=uniforms[0])

    def log_prob(self, state, run):
        return jnp.log(jnp.where(self.luck < self.chance, self.chance, 1 - self.chance))

    def init(self, scenario):
        return None

    def step(self, state, view):
        return jnp.where(self.luck < self.chance, 1, view.adoption), state


def test_a_users_log_prob_gives_gradients_in_whole_arrays():
    rule = Coins(jnp.full(34, 0.3))
    found = ej.sensitivity(PEOPLE, "adoption", "rule.chance", rule=rule, **SHORT)
    wanted = (1 - np.asarray(PEOPLE.seeds)) / 34
    assert (abs(found.table["derivative"] - wanted) < 4.5 * found.table["standard_error"]).all()
    assert found.trusted


def test_a_subtree_is_read_and_written_by_its_leaves():
    policy = POLICIES["own"]
    values = ej.get_parameter(PEOPLE, "policy.params", policy=policy)
    assert list(values) == ["policy.params.b", "policy.params.layer.w"]
    changed = ej.set_parameters(PEOPLE, {"policy.params": {"layer": {"w": 2.0}}}, policy=policy)[1]
    assert changed.params["layer"]["w"].tolist() == [2, 2, 2]
    with pytest.raises(ej.InputError, match=r"leaves, such as 'policy.params.b'"):
        ej.sweep(PEOPLE, {"policy.params": [1, 2]}, policy=policy)


@pytest.mark.slow
def test_several_metrics_equal_each_alone():
    options = {"policy": ej.LQR(), "runs": 512, **SHORT}
    found = ej.sensitivity(PEOPLE, ["cost", "adoption"], "bias.factor", **options)
    alone = ej.sensitivity(PEOPLE, "adoption", "bias.factor", **options)
    assert found["adoption"].gradient == alone.gradient
    assert found.table["metric"].tolist() == ["cost", "adoption"]
    assert "Derivatives of cost" in repr(found)


def test_bias_takes_the_array_that_get_parameter_gives():
    people = PEOPLE.replace(bias=ej.Bias({"b": 0.7, "a": 0.2}))
    again = PEOPLE.replace(bias=ej.Bias(ej.get_parameter(people, "bias.factor")))
    close(again.tie_credibility(), people.tie_credibility())
    with pytest.raises(ej.InputError, match="one for each group: 'a', 'b'"):
        PEOPLE.replace(bias=ej.Bias([0.2, 0.3, 0.4]))


@pytest.mark.slow
def test_lbfgs_finds_a_known_minimum():
    def miss(scenario, run):
        return 1 + ((run.policy.params["layer"]["w"] - jnp.array([1.0, 2.0, -3.0])) ** 2).sum()

    options = {"objective": miss, "optimizer": optax.lbfgs(), "starts": 2, "iterations": 8}
    found = ej.tune(PEOPLE, "policy.params", policy=POLICIES["own"], **options, **SHORT)
    np.testing.assert_allclose(found.policy.params["layer"]["w"], [1, 2, -3], atol=1e-3)


@pytest.mark.slow
def test_a_sweeps_gradients_under_sampled_are_those_of_the_mean():
    options = {"rule": ej.Sampled(0.08), "metrics": ["adoption", "adoption_gap"], **SHORT}
    path = "resistivity[rest]"
    found = ej.sweep(PEOPLE, {path: [1.0]}, gradients=True, runs=1000, **options)
    ends = ej.sweep(PEOPLE, {path: [0.96, 1.04]}, runs=50_000, **options)
    for name in options["metrics"]:
        slope = f"d_{name}_d_{path}"
        allowed = 4 * found[f"standard_error_{slope}"].item() + 0.003
        wanted = np.diff(ends[name]).item() / 0.08
        assert abs(found[slope].item() - wanted) < allowed < abs(wanted)
    each = {"replicates": ej.Replicates(9), "metrics": outcome}
    with pytest.raises(ej.InputError, match="Give runs in place of replicates"):
        ej.sweep(PEOPLE, {path: [1.0]}, gradients=True, **options | each)


@pytest.mark.slow
def test_expected_drops_in_for_a_smooth_rule():
    rule, path = ej.Expected(0.08, runs=1024), "policy.input_weight"

    def cost(weight):
        run = ej.simulate(PEOPLE, policy=ej.LQR(input_weight=weight), rule=rule, steps=STEPS)
        return run.spend.sum()

    options = {"policy": ej.LQR(), "rule": rule, **SHORT}
    found = ej.sweep(PEOPLE, {path: [0.5, 2]}, gradients=True, **options)
    wanted = jax.vmap(jax.value_and_grad(cost))(jnp.array([0.5, 2]))
    np.testing.assert_allclose([found["cost"], found[f"d_cost_d_{path}"]], wanted, rtol=0.03)
    assert ej.sensitivity(PEOPLE, "cost", path, runs=512, **options).method == "expected"


@pytest.mark.slow
def test_sampled_integrated_gradients_add_up_to_the_effect():
    options = {"rule": ej.Sampled(0.08), "runs": 2048, **SHORT}
    parts, shapley = (
        ej.attribute(PEOPLE, "adoption", method=method, **options)
        for method in ("gradients", "shapley")
    )
    assert parts.trusted
    assert abs(parts.effect) > 8 * parts.table["standard_error"].max() > 0
    np.testing.assert_allclose(
        parts.table["part"], shapley.table["part"], atol=0.2 * abs(parts.effect)
    )


@pytest.mark.slow
def test_the_smooth_form_of_a_fit_is_the_fitted_process():
    from tests.released import fitted

    fit = fitted()
    smooth, mean = (
        ej.simulate(fit.scenario, rule=rule, steps=fit.steps).final_adoption.mean()
        for rule in (fit.rule.smooth(), ej.Expected(fit.rule, runs=2048))
    )
    assert abs(smooth - mean) < 0.05
