"""Without `steps`, every study of a fit covers the period of its survey."""

import inspect

import jax
import pytest

import epijax as ej
from epijax.base import limits
from epijax.model.deciders import FitId
from epijax.model.fitted import tied_together
from tests import released

PATHS = ["bias.factor"]
ARGUMENTS = {
    ej.attribute: {"metric": "adoption"},
    ej.choose_repairs: {"count": 1, "objective": "adoption"},
    ej.choose_seeds: {"count": 1},
    ej.choose_ties: {"count": 1},
    ej.compare: {"policies": {"nobody is paid": None}},
    ej.effect_of_bias: {},
    ej.flat_offers: {"budget": 1},
    ej.global_sensitivity: {"metric": "adoption", "ranges": {"bias.factor": (0.2, 1)}},
    ej.pareto_front: {"paths": PATHS},
    ej.plan: {"budget": 1},
    ej.sensitivity: {"metric": "adoption", "wrt": PATHS},
    ej.simulate: {},
    ej.sweep: {"grid": {"bias.factor": [0.5]}},
    ej.trade_off: {"budgets": [1, 2]},
    ej.tune: {"paths": PATHS, "objective": "cost"},
}


class Reached(Exception):
    """Ends a study once it has settled on its steps."""


@pytest.fixture(scope="module")
def fit():
    return released.fitted()


@pytest.mark.parametrize("study", ARGUMENTS, ids=lambda study: study.__name__)
def test_each_study_takes_the_steps_of_the_fit(monkeypatch, fit, cars, study):
    def stop(_limit, steps, name):
        if name == "steps":
            raise Reached(steps)

    def steps_taken(given, **options):
        with pytest.raises(Reached) as reached:
            study(given, **ARGUMENTS[study], **options)
        return reached.value.args[0]

    people = fit.scenario
    monkeypatch.setattr(type(limits.STEPS), "check", stop)
    assert steps_taken(fit) == steps_taken(people) == fit.steps != 20
    assert steps_taken(fit, steps=30) == 30
    assert steps_taken(cars) == 20


def test_power_takes_the_steps_of_a_fits_scenario(monkeypatch, fit):
    def stop(steps, _least):
        raise Reached(steps)

    monkeypatch.setattr(inspect.getmodule(ej.power), "check_steps", stop)
    with pytest.raises(Reached, match=f"^{fit.steps}$"):
        ej.power(fit.scenario)


def test_no_study_has_a_length_of_its_own():
    functions = filter(inspect.isfunction, (getattr(ej, name) for name in ej.__all__))
    lengths = [inspect.signature(function).parameters.get("steps") for function in functions]
    assert {steps.default for steps in lengths if steps} == {None, inspect.Parameter.empty}


def test_the_steps_stay_with_the_fitted_rule(fit):
    def length(scenario, **options):
        return len(jax.eval_shape(lambda one: ej.simulate(one, **options), scenario).inputs)

    assert length(fit.scenario.fair(), rule=fit.rule.smooth()) == fit.steps
    assert length(ej.set_parameters(fit.scenario, {"rule.temperature": 0.1})[0]) == fit.steps
    assert length(fit.scenario.replace(rule=None)) == 20


def test_fits_of_unlike_periods_need_steps(cars):
    fits = [tied_together(cars, ej.Sampled(), FitId("a fit", steps))[0] for steps in (3, 5)]
    with pytest.raises(ej.InputError, match="The fits cover 3, 5 steps"):
        ej.sweep(fits, {"bias.factor": [0.5]}, runs=2)
