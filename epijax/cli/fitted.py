"""The option that runs a command on a fitted model."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from epijax.errors import InputError, warn
from epijax.io.calibrations import load_calibration
from epijax.io.study import Study, load_study
from epijax.model.sampled import Sampled

Fitted = Annotated[
    Path | None,
    typer.Option(metavar="JSON", help="Take the bias, thresholds and noise from this calibration."),
]


def load_fitted(
    study_file: Path, data: Path | None, overrides: Mapping[str, Any], fitted: Path | None
) -> tuple[Study, Sampled | None]:
    """A study, with a calibration's scenario and rule if there is one."""
    study = load_study(study_file, data=data, overrides=overrides)
    if fitted is None:
        return study, None
    for key in overrides:
        if key.startswith(("bias.", "resistivity", "people.resistivity")):
            raise InputError(f"--fitted sets {key} too. Leave out --set {key}.")
    found = load_calibration(fitted, study.scenario)
    if not found.trusted:
        warn(f"{fitted} has {len(found.cautions)} caution(s). The first: {found.cautions[0]}")
    if study.steps != found.steps:
        warn(
            f"The study runs for {study.steps} steps, and the fit covers {found.steps}. Add "
            f"--set steps={found.steps} to stay within the data."
        )
    settings = study.settings | {"fitted": found.estimate}
    return replace(study, scenario=found.scenario, settings=settings), found.rule
