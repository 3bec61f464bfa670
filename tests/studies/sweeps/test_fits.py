"""A sweep of a fit, or of a scenario that remembers its rule, runs under that rule."""

import numpy as np
import pytest
import xarray as xr

import epijax as ej
from epijax.engine.draws import Draws
from epijax.model.deciders import FitId
from epijax.model.fitted import tied_together

RULE = ej.Sampled(0.1, spontaneous=0.05)
GRID = {"bias.factor": [0.5]}
OPTIONS = {"steps": 3, "metrics": "adoption", "runs": 8}


class FitWithoutDraws:
    resamples = 0

    def __init__(self, scenario):
        self.scenario, self.rule = tied_together(scenario, RULE, FitId("a fit", steps=3))

    def drawn_models(self):
        raise ej.InputError("This fit has no draws.")


@pytest.mark.slow
def test_the_fitted_rule_applies_without_being_named(cars):
    fit = FitWithoutDraws(cars)
    at_point = ej.set_parameters(cars, {"bias.factor": 0.5})[0]
    rules = [ej.Sampled(0.1, spontaneous=0.05, random_seed=key) for key in Draws(0).take(8).T]
    runs = [ej.simulate(at_point, rule=rule, steps=3).final_adoption.mean() for rule in rules]

    remembered = ej.sweep(fit.scenario, GRID, **OPTIONS)
    assert remembered["adoption"].item() == pytest.approx(np.mean(runs))
    xr.testing.assert_equal(ej.sweep(fit, GRID, **OPTIONS), remembered)
    several = ej.sweep({"fit": fit, "scenario": fit.scenario}, GRID, **OPTIONS)
    np.testing.assert_allclose(several["adoption"], np.mean(runs), rtol=1e-6)


def test_runs_need_a_random_rule_on_every_graph(cars):
    with pytest.raises(ej.InputError, match="runs needs a random rule"):
        ej.sweep([FitWithoutDraws(cars).scenario, cars], GRID, **OPTIONS)
