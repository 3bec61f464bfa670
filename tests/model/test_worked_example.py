import jax
import numpy as np
import pytest

import epijax as ej
from tests.reference import adoption_steps, worked_example

EXPECTED = {
    "biased": {
        "credibility": [0.8, 0.2, 0.15, 0.075, 0.3, 0.6],
        "share": [0, 0.571429, 0.258065, 0],
        "inputs": [0, 0.206158, 0.214418, 0.432624],
        "steps": [0, 6, 6, 7],
        "cost": 1.377563,
        "objective": 1.167624,
        "voice": [0.314900, 0.631336],
    },
    "fair": {
        "credibility": [0.8, 0.8, 0.3, 0.3, 0.6, 0.6],
        "share": [0, 0.571429, 0.5, 0],
        "inputs": [0, 0.206158, 0.064894, 0.432624],
        "steps": [0, 6, 5, 6],
        "cost": 1.134508,
        "objective": 0.990703,
        "voice": [0.398065, 0.654018],
    },
}


@pytest.mark.parametrize("network", EXPECTED)
def test_every_figure(precision, network):
    scenario = worked_example() if network == "biased" else worked_example().fair()
    run = ej.simulate(scenario, policy=ej.LQR(), steps=10)
    ties = zip(scenario.speakers.tolist(), scenario.listeners.tolist(), strict=True)
    gamma = dict(zip(ties, scenario.tie_credibility().tolist(), strict=True))
    found = {
        "credibility": [gamma[tie] for tie in sorted(gamma) if 3 not in tie],
        "share": scenario.share(scenario.seeds),
        "inputs": run.inputs[0],
        "steps": adoption_steps(run),
        "cost": ej.metrics.cost(scenario, run),
        "objective": ej.metrics.lqr_objective(scenario, run),
        "voice": [ej.metrics.voice(scenario, run, group=name) for name in ("gender", "age")],
    }
    for name, expected in EXPECTED[network].items():
        np.testing.assert_allclose(found[name], expected, atol=1e-6, err_msg=name)
    assert run.adoption.dtype == precision
    assert adoption_steps(ej.simulate(scenario, steps=10)) == [0, None, None, None]


def test_smooth_cost_and_its_derivative(precision):
    scenario = worked_example()

    def cost(factor):
        varied = scenario.replace(bias=ej.Bias(factor=factor))
        run = ej.simulate(varied, policy=ej.LQR(), rule=ej.Sigmoid(0.02), steps=10)
        return ej.metrics.cost(varied, run)

    np.testing.assert_allclose(jax.value_and_grad(cost)(0.5), [1.362470, -0.678474], atol=2e-6)
