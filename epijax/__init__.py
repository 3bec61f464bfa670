"""How innovations spread when some people are believed less than they deserve."""

from epijax import datasets, metrics, theory
from epijax._version import __version__
from epijax.io.study import load_study
from epijax.model.bias import Bias
from epijax.model.paths import get_parameter, set_parameters
from epijax.model.policies import LQR, Schedule
from epijax.model.rules import Exact, Sigmoid
from epijax.model.scenario import Scenario
from epijax.model.simulate import Run, simulate
from epijax.studies.effect import effect_of_bias
from epijax.studies.sweep import sweep
from epijax.studies.tune import tune

__all__ = [
    "LQR",
    "Bias",
    "Exact",
    "Run",
    "Scenario",
    "Schedule",
    "Sigmoid",
    "__version__",
    "datasets",
    "effect_of_bias",
    "get_parameter",
    "load_study",
    "metrics",
    "set_parameters",
    "simulate",
    "sweep",
    "theory",
    "tune",
]
