"""Where the classes are now that earlier releases pickled under other names.

A pickle names each class by its module. To keep it opening, add a line to one of the two tables.
All paths leave out the leading "epijax.".
"""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

# Modules that are gone, each with the module that has its classes now.
MODULES = {
    "engine.mpc": "planning.mpc",
    "model.domains": "base.checks",
    "model.paths": "model.parameters",
    "model.sampled": "model.noise",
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

# Single classes that were renamed or left their module, as "old.module.Old": "new.module.New".
# The old module is either in MODULES, or still there.
CLASSES = {
    "model.paths.Path": "model.parameters.ParameterPath",
}


def find(module: str, name: str) -> object:
    """What a pickle means by this name in this module."""
    if new_path := CLASSES.get(f"{module}.{name}"):
        home, _, new_name = new_path.rpartition(".")
        return getattr(import_module(f"epijax.{home}"), new_name)
    if module in MODULES and not name.startswith("__"):
        return getattr(import_module(f"epijax.{MODULES[module]}"), name)
    raise AttributeError(f"module 'epijax.{module}' has no attribute {name!r}")


def _forward_missing_names(module: ModuleType) -> ModuleType:
    vars(module)["__getattr__"] = partial(find, module.__name__.removeprefix("epijax."))
    return module


class _ForwardingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _forward_missing_names(module)


class _ForwardingFinder:
    """Lets a module that is still there answer for its old classes, without importing it early."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not any(name == f"epijax.{old.rpartition('.')[0]}" for old in CLASSES):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _ForwardingLoader(name, spec.loader.path)
        return spec


for _old in MODULES:
    sys.modules[f"epijax.{_old}"] = _forward_missing_names(ModuleType(f"epijax.{_old}"))
sys.meta_path.insert(0, _ForwardingFinder())
