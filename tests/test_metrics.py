import jax
import networkx as nx
import numpy as np
import pytest

import epijax as ej
from epijax import metrics


@pytest.fixture
def chain():
    """0 -> 1 -> 2 -> 3 adopt in turn, 4 is unreachable, and 5 is too, of unknown group."""
    return ej.Scenario.from_edges(
        [0, 1, 2],
        [1, 2, 3],
        people=6,
        seeds=[0],
        resistivity=0.9,
        groups={"early": [0, 1], "empty": []},
        unknown=[5],
    )


def test_each_metric_by_hand(chain):
    run = ej.simulate(chain, policy=ej.Schedule([[0.1, 0.2, 0.3, 0.1, 0.4, 0.5]]), steps=5)
    expected = [
        (metrics.adoption, {}, 4 / 6),
        (metrics.adoption, {"group": "rest"}, 2 / 3),
        (metrics.cost, {}, 1.5),
        (metrics.cost, {"group": "rest"}, 0.8),
        (metrics.mean_cost, {}, 1.5 / 5),
        (metrics.mean_cost, {"group": "early"}, 0.2),
        (metrics.wasted_cost, {}, 0.9),
        (metrics.completion_time, {}, 3),
        (metrics.waiting_time, {}, 2),
        (metrics.waiting_time, {"group": "rest"}, 2.5),
        (metrics.voice, {"group": "early"}, 2 / 3),
        (metrics.adoption_gap, {}, 1 / 3),
        (metrics.waiting_gap, {}, 1.5),
        (metrics.worst_adoption, {}, 2 / 3),
    ]
    for metric, options, value in expected:
        assert metric(chain, run, **options) == pytest.approx(value), metric
    assert np.isnan(metrics.adoption(chain, run, group="empty"))
    with pytest.raises(ValueError, match="LQR"):
        metrics.lqr_objective(chain, run)


@pytest.mark.parametrize(("steps", "expected"), [(2, np.inf), (3, 3)])
def test_completion_at_the_last_step_counts(chain, steps, expected):
    assert metrics.completion_time(chain, ej.simulate(chain, steps=steps)) == expected


@pytest.mark.parametrize("gap", [metrics.adoption_gap, metrics.waiting_gap])
def test_equal_groups_have_no_gap_and_a_finite_gradient(gap):
    twins = ej.Scenario.from_networkx(
        nx.Graph([(0, 1), (2, 3)]), seeds=[0, 2], resistivity=0.98, groups={"a": [0, 1], "b": []}
    )

    def penalty(resistivity):
        varied = twins.replace(resistivity=resistivity)
        return gap(varied, ej.simulate(varied, rule=ej.Sigmoid(), steps=3))

    value, gradient = jax.value_and_grad(penalty)(twins.resistivity)
    assert value == 0
    assert np.isfinite(gradient).all()


def test_known_figures_of_the_korean_survey(korea):
    scenario = korea.scenario.replace(resistivity=0.6)
    names = ["cost", "wasted_cost", "voice[unschooled]"]
    table = ej.effect_of_bias(scenario, names, policy=ej.LQR(), shuffles=0)
    np.testing.assert_allclose(table.loc["cost", ["biased", "fair"]], [513.7, 513.5], atol=0.06)
    np.testing.assert_allclose(table.loc[names[2], ["biased", "fair"]], [0.199, 0.25], atol=5e-4)
    assert table.loc["wasted_cost", "biased"] == pytest.approx(182 * 0.6, rel=1e-5)


@pytest.mark.parametrize("metric", [metrics.adoption, metrics.cost, metrics.completion_time])
def test_a_batch_of_runs_is_refused(path_of_3, metric):
    runs = jax.vmap(lambda rho: ej.simulate(path_of_3.replace(resistivity=rho)))(np.ones(2))
    with pytest.raises(ValueError, match="vmap the metric"):
        metric(path_of_3, runs)
