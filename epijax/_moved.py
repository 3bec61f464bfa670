"""Where the classes are now that earlier releases pickled under other names.

A pickle names each class by its module. To keep it opening, add a line to one of the two tables.
A module that is still there keeps the old name itself. All paths leave out the leading "epijax.".
"""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType

# Modules that are gone, each with the module that has its classes now.
MODULES = {
    "engine.mpc": "planning.mpc",
    "model.domains": "base.checks",
    "model.paths": "model.parameters",
    "model.sampled": "model.noise",
    "studies.calibration.likelihood": "studies.calibration.replay",
    "studies.calibration.unknowns": "studies.calibration.parameters",
    "studies.planning.compare": "planning.compare",
    "studies.planning.offers": "planning.offers",
    "studies.planning.result": "planning.result",
    "studies.planning.rounds": "planning.rounds",
    "studies.planning.ties": "planning.ties",
    "studies.planning.trade_off": "planning.trade_off",
    "studies.planning.uncertainty": "planning.uncertainty",
    "studies.planning.worlds": "planning.uncertainty",
    "studies.sensitivity.local": "studies.sensitivity.derivatives",
    "studies.sensitivity.ranges": "studies.sensitivity.global_indices",
    "studies.sweeps.replicates": "engine.replicates",
}

# Classes of those modules that have another name or home, as "old.module.Old": "new.module.New".
CLASSES = {
    "engine.mpc.Belief": "planning.belief.StoredBelief",
    "model.paths.Path": "model.parameters.ParameterPath",
    # A fit's cache, which nothing reads now. Any record of five fields can stand in for it.
    "studies.calibration.likelihood.Histories": "studies.calibration.process.Levels",
}


def find(module: str, name: str) -> object:
    """What a pickle means by this name in this module."""
    if new_path := CLASSES.get(f"{module}.{name}"):
        home, _, new_name = new_path.rpartition(".")
        return getattr(import_module(f"epijax.{home}"), new_name)
    if module in MODULES and not name.startswith("__"):
        return getattr(import_module(f"epijax.{MODULES[module]}"), name)
    raise AttributeError(f"module 'epijax.{module}' has no attribute {name!r}")


for _old in MODULES:
    _stand_in = sys.modules[f"epijax.{_old}"] = ModuleType(f"epijax.{_old}")
    vars(_stand_in)["__getattr__"] = partial(find, _old)
