"""How innovations spread when some people are believed less than they deserve."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from epijax import _moved  # noqa: F401
from epijax._version import __version__

if TYPE_CHECKING:
    from epijax import audits, datasets, metrics, theory
    from epijax.base.result import Result
    from epijax.engine.expected import Expected
    from epijax.engine.replicates import Replicates
    from epijax.errors import GradientWarning, InputError, InputWarning
    from epijax.io.study import Study
    from epijax.model.bias import Bias
    from epijax.model.budget import Budgeted
    from epijax.model.messages import MessagePassing
    from epijax.model.neural import NeuralPolicy
    from epijax.model.noise import Sampled
    from epijax.model.parameters import get_parameter, set_parameters
    from epijax.model.policies import LQR, Policy, PolicyView, Schedule
    from epijax.model.rules import Exact, Rule, RuleView, Sigmoid
    from epijax.model.scenario import Scenario
    from epijax.model.simulate import Run, simulate
    from epijax.planning.compare import Comparison, compare
    from epijax.planning.files import load_plan, save_plan
    from epijax.planning.mpc import MPC
    from epijax.planning.offers import Offers, flat_offers
    from epijax.planning.plan import choose_repairs, choose_seeds, plan
    from epijax.planning.result import Plan
    from epijax.planning.rounds import Round, next_round
    from epijax.planning.ties import Introductions, choose_ties
    from epijax.planning.trade_off import TradeOff, trade_off
    from epijax.planning.uncertainty import Uncertainty
    from epijax.report.plot import plot
    from epijax.report.scenario_plots import plot_adoption, plot_deficits, plot_network
    from epijax.studies.calibration.calibrate import calibrate
    from epijax.studies.calibration.files import load_calibration, save_calibration
    from epijax.studies.calibration.power import Power, power
    from epijax.studies.calibration.result import Calibration
    from epijax.studies.calibration.survey import TakeUp
    from epijax.studies.effect.files import people_table
    from epijax.studies.effect.persuasion import Persuasion, persuaders
    from epijax.studies.effect.twins import effect_of_bias
    from epijax.studies.sensitivity.attribution import Attribution, attribute
    from epijax.studies.sensitivity.derivatives import Sensitivities, Sensitivity, sensitivity
    from epijax.studies.sensitivity.global_indices import GlobalSensitivity, global_sensitivity
    from epijax.studies.sensitivity.tipping import Tipping, tipping_points
    from epijax.studies.sweeps.designs import Paired
    from epijax.studies.sweeps.files import load_sweep
    from epijax.studies.sweeps.sweep import sweep
    from epijax.studies.tuning.result import Tuned
    from epijax.studies.tuning.tune import tune
    from epijax.study_file import load_study

__all__ = [
    "LQR",
    "MPC",
    "Attribution",
    "Bias",
    "Budgeted",
    "Calibration",
    "Comparison",
    "Exact",
    "Expected",
    "GlobalSensitivity",
    "GradientWarning",
    "InputError",
    "InputWarning",
    "Introductions",
    "MessagePassing",
    "NeuralPolicy",
    "Offers",
    "Paired",
    "Persuasion",
    "Plan",
    "Policy",
    "PolicyView",
    "Power",
    "Replicates",
    "Result",
    "Round",
    "Rule",
    "RuleView",
    "Run",
    "Sampled",
    "Scenario",
    "Schedule",
    "Sensitivities",
    "Sensitivity",
    "Sigmoid",
    "Study",
    "TakeUp",
    "Tipping",
    "TradeOff",
    "Tuned",
    "Uncertainty",
    "__version__",
    "attribute",
    "audits",
    "calibrate",
    "choose_repairs",
    "choose_seeds",
    "choose_ties",
    "compare",
    "datasets",
    "effect_of_bias",
    "flat_offers",
    "get_parameter",
    "global_sensitivity",
    "load_calibration",
    "load_plan",
    "load_study",
    "load_sweep",
    "metrics",
    "next_round",
    "people_table",
    "persuaders",
    "plan",
    "plot",
    "plot_adoption",
    "plot_deficits",
    "plot_network",
    "power",
    "save_calibration",
    "save_plan",
    "sensitivity",
    "set_parameters",
    "simulate",
    "sweep",
    "theory",
    "tipping_points",
    "trade_off",
    "tune",
]

# A name is imported when it is first used, and with it pandas, xarray or pydantic.
_MODULES = "audits", "datasets", "metrics", "theory"
_HOMES = {
    "base.result": "Result",
    "engine.expected": "Expected",
    "planning.mpc": "MPC",
    "engine.replicates": "Replicates",
    "errors": "GradientWarning InputError InputWarning",
    "io.study": "Study",
    "study_file": "load_study",
    "model.bias": "Bias",
    "model.budget": "Budgeted",
    "model.messages": "MessagePassing",
    "model.neural": "NeuralPolicy",
    "model.noise": "Sampled",
    "model.parameters": "get_parameter set_parameters",
    "model.policies": "LQR Policy PolicyView Schedule",
    "model.rules": "Exact Rule RuleView Sigmoid",
    "model.scenario": "Scenario",
    "model.simulate": "Run simulate",
    "report.plot": "plot",
    "report.scenario_plots": "plot_adoption plot_deficits plot_network",
    "studies.calibration.calibrate": "calibrate",
    "studies.calibration.files": "load_calibration save_calibration",
    "studies.calibration.power": "Power power",
    "studies.calibration.result": "Calibration",
    "studies.calibration.survey": "TakeUp",
    "studies.effect.files": "people_table",
    "studies.effect.persuasion": "Persuasion persuaders",
    "studies.effect.twins": "effect_of_bias",
    "planning.compare": "Comparison compare",
    "planning.files": "load_plan save_plan",
    "planning.offers": "Offers flat_offers",
    "planning.plan": "choose_repairs choose_seeds plan",
    "planning.result": "Plan",
    "planning.rounds": "Round next_round",
    "planning.ties": "Introductions choose_ties",
    "planning.trade_off": "TradeOff trade_off",
    "planning.uncertainty": "Uncertainty",
    "studies.sensitivity.attribution": "Attribution attribute",
    "studies.sensitivity.derivatives": "Sensitivities Sensitivity sensitivity",
    "studies.sensitivity.global_indices": "GlobalSensitivity global_sensitivity",
    "studies.sensitivity.tipping": "Tipping tipping_points",
    "studies.sweeps.designs": "Paired",
    "studies.sweeps.files": "load_sweep",
    "studies.sweeps.sweep": "sweep",
    "studies.tuning.result": "Tuned",
    "studies.tuning.tune": "tune",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"epijax.{name}")
    for home, names in _HOMES.items():
        if name in names.split():
            return globals().setdefault(name, getattr(import_module(f"epijax.{home}"), name))
    raise AttributeError(f"module 'epijax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
