"""What a stored sweep's results depend on."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from epijax.io.study import Study
from epijax.model.scenario import PER_PERSON, PER_TIE, names_of
from epijax.studies.sweeps.job import Job

# They do not act on a sweep, or act only through the data.
_IDLE_KEYS = ("title", "shuffles", "plan", "network", "version")


def identity_of(
    studies: Mapping[str, Study], options: Mapping[str, Any], job: Job
) -> dict[str, Any]:
    """The options and each study's settings, with digests of the values and tables behind them."""
    points = job.graphs[0].points
    # Another NumPy or SciPy may make other draws from the same seed.
    entropy = () if points.replicates is None else points.replicates.entropy
    return {
        "options": dict(options),
        "draws": digest_of([*points.axes.values(), entropy]).hexdigest(),
        "studies": {name: _one(one) for name, one in studies.items()},
    }


def digest_of(arrays: Iterable[Any]) -> Any:
    """A SHA-256 of the numbers, which more may be added to."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.asarray(array, "<f8").tobytes())
    return digest


def data_digest(study: Study) -> str:
    """Of the people, ties and policy as they were read."""
    scenario = study.scenario
    names = "speakers", "listeners", "seeds", "membership", "unknown", *PER_PERSON, *PER_TIE
    fields = [getattr(scenario, name) for name in names]
    digest = digest_of(jax.tree.leaves([fields, study.policy]))
    digest.update(repr(list(names_of(scenario))).encode())
    return digest.hexdigest()


def _one(study: Study) -> dict[str, Any]:
    settings = {key: value for key, value in study.settings.items() if key not in _IDLE_KEYS}
    precision = str(study.scenario.resistivity.dtype)
    return settings | {"data": data_digest(study), "precision": precision}
