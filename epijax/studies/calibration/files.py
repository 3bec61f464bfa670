"""A calibration as JSON files."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from epijax.base.checks import Domain, checked, whole_number
from epijax.base.result import fields_of
from epijax.errors import InputError
from epijax.io import output
from epijax.io.formats.files import decode, read_bytes
from epijax.io.output import digest_of
from epijax.io.privacy import anonymous
from epijax.io.study import Study
from epijax.model.bias import Bias
from epijax.model.scenario import Scenario, names_of
from epijax.model.setup import scenario_of
from epijax.studies.calibration.checks import check_table
from epijax.studies.calibration.inference import FIXED
from epijax.studies.calibration.mechanisms.choosing import bare, read_mechanisms
from epijax.studies.calibration.mechanisms.general import FittedDynamics
from epijax.studies.calibration.mechanisms.protocol import Mechanism
from epijax.studies.calibration.parameters import Unknowns
from epijax.studies.calibration.replay import replay
from epijax.studies.calibration.result import Calibration
from epijax.studies.calibration.sample import GIVEN_SAMPLE
from epijax.studies.calibration.survey import Survey, TakeUp, check_survey
from epijax.studies.calibration.take_up import COLUMNS, publishable, publishable_exposure

FORMAT_VERSION = 3  # the first to keep the rows about people in a file of their own
# The tables that version 1 lacks, with their indexes.
_TABLES = {
    "mechanisms": "mechanism",
    "nested": "spontaneous chance",
    "checks": "check",
    "exposure": None,
    "levels": None,
    "placebos": None,
}


def save_calibration(
    calibration: Calibration, path: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Write a fit as two JSON files, such as `fit.json` and `fit.private.json`.

    The first holds the estimates and says nothing about any person, so it can be published. Only
    its owner can read the second. That holds each person's adoption, community and covariates, the
    communities' levels, and any `draws` that were given or made. `load_calibration` needs both.

    Args:
        calibration: The result of `calibrate`.
        path: The first file. The second goes beside it.
        overwrite: Whether to replace either, if it exists.
    """
    if not isinstance(calibration, Calibration):
        raise InputError(
            f"calibration is a {type(calibration).__name__}. Give the fit first, and then the path."
        )
    path = Path(path)
    public, private = as_texts(calibration)
    output.save_files({path: public, private_path(path): private}, overwrite)


def private_path(path: Path) -> Path:
    """The file with the rows about people, which goes with this one."""
    return path.with_name(f"{path.stem}.private.json")


def summary_of(found: Calibration) -> dict[str, Any]:
    """The figures, without the people."""
    keys = "method mechanism steps start table mechanisms models p_value converged nested checks"
    return (
        {"format_version": FORMAT_VERSION}
        | fields_of(found, keys)
        | {"exposure": publishable_exposure(found.exposure)}
    )


def as_texts(found: Calibration, study: Study | None = None, **extras: Any) -> tuple[str, str]:
    """The public file and the private one."""
    unknowns, survey = found._unknowns, found._unknowns.survey
    bias = {name: _floats(value) for name, value in vars(survey.scenario.bias).items()}
    labels = [_label(name) for name in survey.communities]
    if len(set(labels)) < len(labels):
        raise InputError("Two communities have the same label as text. Relabel one, and refit.")
    take_up = found.take_up.assign(name=pd.Series(map(_label, found.take_up["name"]), dtype=object))
    inputs = {
        "people": _digest(survey.scenario),
        "parts": _part_digests(survey.scenario),
        "command": found._command,
        "bias": bias,
        "prompting": _prompting(found),
        "dynamics": _dynamics_digest(unknowns.mechanism, survey.scenario),
        "paths": [str(path) for path in unknowns.paths],
        "by_group": unknowns.by_group,
        "levels": unknowns.levels,
        "resamples": found.resamples,
        "seed": found._seed,
        "communities": labels,
        "held_out": survey.held_out,
        "community": survey.community,
        "adopted": survey.adopted.astype(int),
        "times": survey.times,
        "curves": survey.curves,
        "covariates": survey.covariates,
        "offers": survey.offers,
    }
    columns = {name: column.tolist() for name, column in take_up.items()}
    levels = found.levels
    if levels is not None:
        levels = levels.assign(name=pd.Series(map(_label, levels["name"]), dtype=object))
    # Refits by moments take minutes, so they are saved only once made.
    draws = found.draws.to_dict("list") if has_draws(found) else None
    published = publishable(take_up).to_dict("list")
    public = summary_of(found) | extras | {"placebos": found.placebos, "take_up": published}
    private = {
        "format_version": FORMAT_VERSION,
        "estimates": found.table["estimate"].tolist(),  # which tie it to the public file
        "levels": levels,
        "exposure": found.exposure,
        "drawn_from": found.drawn_from,
        "draws": draws,
        "take_up": columns,
        "inputs": inputs,
    }
    return output.as_json(public, study and anonymous(study)), output.as_json(private)


def load_calibration(
    path: str | os.PathLike[str], scenario: Scenario, *, dynamics: Any = None
) -> Calibration:
    """Read a fit, for the scenario that it was made on. Nothing is fitted again.

    The people, ties, reliabilities, seeds and groups must be the same. The bias and the
    resistivities come from the file.

    Args:
        path: The JSON file that `save_calibration` wrote. Its private file must be beside it.
        scenario: The `Scenario` on which the fit was made.
        dynamics: The dynamics that was fitted, as it was given to `calibrate`. A file holds its
            fitted numbers, but never its code. You may leave it out for a threshold or a hazard, or
            if the scenario remembers it.

    Returns:
        The `Calibration`, as it was saved.
    """
    scenario = scenario_of(scenario)
    with _saved(Path(path)) as saved:
        return _restored(saved, bare(scenario), _mechanism(saved, scenario, dynamics))


def _mechanism(saved: Mapping[str, Any], scenario: Scenario, dynamics: Any) -> Mechanism:
    name = saved.get("mechanism", "threshold by share")  # the only one before version 3
    remedy = f"It is a fit of {name}. Give that as dynamics, as it was given to calibrate."
    kind = name.partition(" #")[0]
    try:
        (mechanism,) = read_mechanisms(
            kind if dynamics is None else [dynamics], scenario, saved["steps"]
        )
    except InputError:
        if dynamics is not None:
            raise
        raise InputError(remedy) from None
    is_same = _dynamics_digest(mechanism, scenario) == saved["inputs"].get("dynamics")
    if mechanism.name != kind or not is_same:
        raise InputError(remedy)
    return replace(mechanism, name=name) if isinstance(mechanism, FittedDynamics) else mechanism


def _prompting(fit: Calibration) -> float:
    """A sum of the chances that a dynamics gives, which tells it from another of the same name."""
    unknowns, survey = fit._unknowns, fit._unknowns.survey
    if not isinstance(unknowns.mechanism, FittedDynamics):
        return 0.0
    times = (
        np.where(survey.adopted, ~survey.is_seed, np.inf) if survey.times is None else survey.times
    )
    return float(replay(unknowns.as_surveyed(fit._vector), times, survey.steps).hazard.sum())


def _dynamics_digest(mechanism: Mechanism, scenario: Scenario) -> str | None:
    """Of what a dynamics reads and the fit left as it was: its arrays, and the resistivities."""
    if not isinstance(mechanism, FittedDynamics):
        return None
    arrays = [scenario.resistivity, *mechanism.unfitted()]
    return digest_of(np.float32(np.asarray(array)) for array in arrays).hexdigest()


def command_of(path: Path) -> str:
    """The command that made a saved fit, if one did."""
    with _saved(path) as saved:
        return str(saved["inputs"].get("command", ""))


@contextmanager
def _saved(path: Path) -> Iterator[dict[str, Any]]:
    """All that a fit's files hold. Whatever goes wrong in using that is put down to them."""
    text = decode(read_bytes(path, "Give the path of a saved calibration."), path)
    try:
        saved = json.loads(text)
        if saved["format_version"] not in (1, 2, FORMAT_VERSION):
            raise InputError(f"It has version {saved['format_version']!r}. Upgrade epijax.")
        if saved["format_version"] == FORMAT_VERSION:
            if "table" not in saved:
                raise InputError("It is a fit's private file. Give the one that it goes with.")
            remedy = (
                "It holds the fit's rows about people. Keep it beside the fit, and named alike."
            )
            other = private_path(path)
            saved |= json.loads(decode(read_bytes(other, remedy), other))
        yield saved
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is not a whole calibration ({type(error).__name__}: {error}). Give the "
            "file that save_calibration or `epijax calibrate --out` wrote."
        ) from None


def _restored(saved: Mapping[str, Any], scenario: Scenario, mechanism: Mechanism) -> Calibration:
    inputs = saved["inputs"]
    if inputs["people"] != _digest(scenario):
        raise _other_inputs(inputs, scenario)
    if scenario.credibility is None:
        scenario = scenario.replace(bias=Bias(**inputs["bias"]))
    table = _indexed(saved["table"], "parameter").astype({"low": float, "high": float})
    fixed = table["estimate"][table["status"] == FIXED].to_dict()
    # Versions 1 and 2 know the start only if a command was given it.
    start = saved.get("start", saved.get("options", {}).get("start"))
    survey = replace(_survey(scenario, inputs, saved["steps"]), start=float(start or 0))
    unknowns = Unknowns(
        survey,
        mechanism,
        paths=inputs["paths"],
        fixed=fixed,
        by_group=inputs["by_group"],
        levels=inputs.get("levels", ()),
    )
    # JSON has no infinity.
    ends = {"low": -math.inf, "high": math.inf}
    table = table.where(table["status"].eq(FIXED), table.fillna(ends), axis=0)
    estimates = checked("An estimate", table["estimate"], Domain())
    if (stray := table.index[(estimates < table["low"]) | (estimates > table["high"])]).size:
        raise InputError(f"{stray[0]} lies outside its own interval. Fit again.")
    tables = {name: _optional(saved.get(name), index) for name, index in _TABLES.items()}
    if (mechanisms := tables["mechanisms"]) is not None:
        numbers = mechanisms.columns.drop(["parameters", "fails"])
        tables["mechanisms"] = mechanisms.astype(dict.fromkeys(numbers, float)).fillna(ends)
    if tables["checks"] is not None:  # version 2 passed a survey that did not beat its placebos
        tables["checks"] = check_table(tables["checks"]["p_value"])
    take_up = pd.DataFrame(
        saved["take_up"] | {"name": pd.Series(saved["take_up"]["name"], dtype=object)}
    )
    found = Calibration(
        method=saved["method"],
        table=table,
        models=_indexed(saved["models"], "model").astype({"p_value": float}),
        p_value=math.nan if saved["p_value"] is None else float(saved["p_value"]),
        take_up=take_up[list(COLUMNS)].astype({"observed": float}),
        converged=bool(saved["converged"]),
        cautions=tuple(map(str, saved["cautions"])),
        **tables,
        resamples=whole_number("resamples", inputs.get("resamples", 200), 0),
        _unknowns=unknowns,
        _seed=inputs.get("seed", 0),
        _command=str(inputs.get("command", "")),
    )
    if list(table.index) != [unknown.name for unknown in unknowns.all]:
        raise ValueError("its numbers are not those of its mechanism")
    for unknown, estimate in zip(unknowns.all, estimates, strict=True):
        checked(unknown.name, estimate, unknown.kind.domain)
    if len(found._vector) != len(unknowns.fitted.free):
        raise ValueError("its levels are not those of its steps and communities")
    if saved.get("estimates", estimates.tolist()) != estimates.tolist():
        raise InputError("The private file beside it is that of another fit. Give it its own.")
    if not math.isclose(_prompting(found), inputs.get("prompting", 0), rel_tol=1e-3):
        raise InputError(
            f"It is a fit of {mechanism.name}, and this one gives other chances. Give the dynamics "
            "as it was given to calibrate."
        )
    if saved.get("drawn_from") == GIVEN_SAMPLE:
        found = _with_saved_sample(found, saved["draws"])
    elif (draws := saved.get("draws")) is not None:
        columns = [[*map(one.linked, draws.pop(one.name))] for one in unknowns.all]
        vectors = np.array([*columns, *draws.values()], float).T.reshape(
            found.resamples, len(found._vector)
        )
        found._refitted[found.resamples] = checked("A draw", vectors, Domain())
    return found


def _with_saved_sample(fit: Calibration, columns: Mapping[str, Any]) -> Calibration:
    """A saved sample has every column, so one that is missing must not pass for an estimate."""
    restored = fit.with_draws(columns)
    if restored.resamples != fit.resamples or len(columns) != len(fit._vector):
        raise ValueError("some of its draws are missing")
    return restored


def _other_inputs(inputs: Mapping[str, Any], scenario: Scenario) -> InputError:
    saved, here = inputs.get("parts", {}), _part_digests(scenario)
    changed = [name for name in here if saved.get(name) != here[name]] or list(here)
    # With other people, all else differs too.
    what = (
        "people" if saved and "people" in changed else (" and " if saved else " or ").join(changed)
    )
    command = f" It was made by: {inputs['command']}" if inputs.get("command") else ""
    return InputError(
        f"It was fitted on other {what}. Give the scenario that it was made on, with any settings "
        f"that were changed for the fit, or fit again.{command}"
    )


def _survey(scenario: Scenario, inputs: Mapping[str, Any], steps: int) -> Survey:
    labels, observed = inputs["communities"], inputs["times"]
    if observed is None:
        curves = dict(zip(labels, inputs["curves"], strict=True))
        observed = TakeUp(np.array(inputs["adopted"], bool), curves=curves)
    return check_survey(
        scenario,
        observed,
        steps=steps,
        start=None if inputs["times"] is None else 0,
        covariates=inputs["covariates"],
        offers=inputs.get("offers"),
        communities=[labels[place] for place in inputs["community"]],
        held_out=[
            name for name, is_held in zip(labels, inputs["held_out"], strict=True) if is_held
        ],
    )


def _indexed(records: Any, name: str) -> pd.DataFrame:
    return pd.DataFrame(records).set_index(name)


def _optional(records: Any, index: str | None) -> Any:
    if records is None:
        return None
    table = pd.DataFrame(records, dtype=object)
    labels = [name for name in ("kind", "name") if name in table]
    table = pd.DataFrame(records).fillna(np.nan).infer_objects().assign(**table[labels])
    return table if index is None else table.set_index(index)


def _floats(value: Any) -> Any:
    return (
        {key: float(one) for key, one in value.items()} if isinstance(value, dict) else float(value)
    )


def _label(name: Any) -> Any:
    return name if isinstance(name, int | float | str) else str(name)


def _digest(scenario: Scenario) -> str:
    """Of all that the fit read from the scenario, alike in either precision."""
    names = "speakers", "listeners", "seeds", "membership"
    exact = [getattr(scenario, name) for name in (*names, "repaired")]
    rounded = [scenario.reliability, *_weights(scenario), scenario.credibility]
    arrays = [*exact, *(np.float32(np.asarray(one)) for one in rounded if one is not None)]
    digest = digest_of(one for one in arrays if one is not None)
    digest.update(
        json.dumps([[str(name) for name in names_of(scenario)], scenario.groups]).encode()
    )
    return digest.hexdigest()


def _weights(scenario: Scenario) -> list[Any]:
    """Those of the ties, with their relations and steps. The relations' own weights are fitted."""
    return [scenario.weight, *(() if scenario.spells is None else scenario.spells.rows())]


def _part_digests(scenario: Scenario) -> dict[str, str]:
    """The same inputs apart, only to say which of them changed."""
    texts = {"people": [*map(str, names_of(scenario))], "groups": scenario.groups}
    parts: dict[str, list[Any]] = {
        "people": [],
        "ties": [
            scenario.speakers,
            scenario.listeners,
            scenario.repaired,
            *_weights(scenario),
            scenario.credibility,
        ],
        "reliabilities": [scenario.reliability],
        "seeds": [scenario.seeds],
        "groups": [scenario.membership],
    }
    digests = {}
    for name, arrays in parts.items():
        digest = digest_of(np.float32(np.asarray(one)) for one in arrays if one is not None)
        digest.update(json.dumps(texts.get(name)).encode())
        digests[name] = digest.hexdigest()[:16]
    return digests


def has_draws(fit: Calibration) -> bool:
    """Whether its draws are at hand: a given sample, or refits that have been made."""
    return fit.drawn_from == GIVEN_SAMPLE or (fit.resamples > 0 and fit.resamples in fit._refitted)
