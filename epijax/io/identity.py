"""What a stored sweep's results depend on."""

import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from epijax.io.study import Study
from epijax.model.scenario import PER_PERSON, PER_TIE, names_of

# They do not act on a sweep, or act only through the data.
_IDLE_KEYS = ("title", "shuffles", "plan", "network", "version")


def identity_of(studies: Mapping[str, Study], options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, and each study's settings with a digest of what its tables held."""
    return {"options": dict(options), "studies": {name: _one(one) for name, one in studies.items()}}


def _one(study: Study) -> dict[str, Any]:
    scenario, digest = study.scenario, hashlib.sha256()
    names = "speakers", "listeners", "seeds", "membership", "unknown", *PER_PERSON, *PER_TIE
    fields = [getattr(scenario, name) for name in names]
    for array in jax.tree.leaves([fields, study.policy]):
        digest.update(np.asarray(array, "<f8").tobytes())
    digest.update(repr(list(names_of(scenario))).encode())
    settings = {key: value for key, value in study.settings.items() if key not in _IDLE_KEYS}
    precision = str(scenario.resistivity.dtype)
    return settings | {"data": digest.hexdigest(), "precision": precision}
