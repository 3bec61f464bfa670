"""The modules in which earlier releases pickled their classes, and where those are now."""

import sys
from importlib import import_module
from types import ModuleType

_MODULES = {
    "model.domains": "base.checks",
    "model.paths": "model.parameters",
    "model.sampled": "model.noise",
    "studies.calibration.unknowns": "studies.calibration.parameters",
    "engine.mpc": "planning.mpc",
    "studies.planning.worlds": "planning.uncertainty",
    **{
        f"studies.planning.{name}": f"planning.{name}"
        for name in ("compare", "offers", "result", "rounds", "ties", "trade_off", "uncertainty")
    },
    "studies.sensitivity.local": "studies.sensitivity.derivatives",
    "studies.sensitivity.ranges": "studies.sensitivity.global_indices",
    "studies.sweeps.replicates": "engine.replicates",
}
_CLASSES = {"Path": "ParameterPath"}


class _Forward(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        home = import_module("epijax." + _MODULES[self.__name__.removeprefix("epijax.")])
        return getattr(home, _CLASSES.get(name, name))


sys.modules.update({f"epijax.{old}": _Forward(f"epijax.{old}") for old in _MODULES})
