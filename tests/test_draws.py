"""The seeded draws, and the smooth rules' runs, are those of the second release."""

import jax
import numpy as np
import pytest

from tests.draws import CASES, PRECISIONS
from tests.released import SAMPLES

TOLERANCES = {"float32": 2e-5, "float64": 1e-10}
# The kernels sum in float32, whatever JAX's precision.
KERNEL_TOLERANCE = 2e-4
PEOPLE = 34
QUICK = {
    "Sampled, logistic",
    "Sampled, beta",
    "Sampled, shared chance",
    "Sampled, chance per step and person",
    "Sigmoid, fractional seeds and chance",
    "MessagePassing, fractional seeds and chance",
    "Replicates, resistivity",
}


def case(name, precision):
    is_quick = name in QUICK and precision == "float32"
    return pytest.param(name, precision, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.filterwarnings("ignore::epijax.GradientWarning")
@pytest.mark.parametrize(
    ("name", "dtype"), [case(name, precision) for precision in PRECISIONS for name in CASES]
)
def test_a_seeded_run_is_as_it_was_released(name, dtype):
    with np.load(SAMPLES / "v2/draws.npz") as released:
        expected = released[f"{name}, {dtype}"]
    with jax.enable_x64(dtype == "float64"):
        actual = np.asarray(CASES[name]())
    if name.startswith("Expected") and len(actual) > PEOPLE:
        # The runs are the same, but the gradient follows more of their unlikely counterfactuals.
        new, old = actual[PEOPLE:], expected[PEOPLE:]
        assert np.linalg.norm(new - old) < 0.25 * np.linalg.norm(old)
        actual, expected = actual[:PEOPLE], expected[:PEOPLE]
    tolerance = KERNEL_TOLERANCE if name.startswith("Expected") else TOLERANCES[dtype]
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True)
