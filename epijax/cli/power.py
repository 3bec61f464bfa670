"""`epijax power`."""

from collections.abc import Mapping
from typing import Annotated, Any, cast

from epijax.base.result import fields_of, sections_of
from epijax.cli import common
from epijax.cli.common import option
from epijax.errors import InputError
from epijax.io import output
from epijax.io.columns import Population
from epijax.io.study import Study
from epijax.studies.calibration.power import NOISE, SPONTANEOUS, Power, series_in_words
from epijax.studies.calibration.power import power as find_power


def power(
    study_file: common.StudyFile,
    factor: Annotated[float, option("--factor", "X", "The bias factor to detect.")] = 0.5,
    sizes: Annotated[
        str | None, option("--sizes", "A,B,C", "Numbers of communities. By default three.")
    ] = None,
    steps: Annotated[
        str | None,
        option("--steps", "A,B", "Numbers of steps. By default the study's or the fit's."),
    ] = None,
    community: Annotated[
        str | None, option("--community", "COLUMN", "By default the fit's, or the components.")
    ] = None,
    seeding: Annotated[
        list[str] | None,
        option(
            "--seeding", "A,B", "A design that seeds one of these groups in each arm. Repeatable."
        ),
    ] = None,
    noise: Annotated[
        float | None, option("--noise", "SCALE", f"Of the thresholds. Default {NOISE}.")
    ] = None,
    spontaneous: Annotated[
        float | None, option("--spontaneous", "CHANCE", f"Per step. Default {SPONTANEOUS}.")
    ] = None,
    trials: Annotated[int, option("--trials", "N", "Simulated surveys of each design.")] = 100,
    target: Annotated[float, option("--target", "X", "The power that is sought.")] = 0.8,
    fitted: common.Fitted = None,
    data: common.Data = None,
    assignments: common.Set = None,
    out: common.Out = None,
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """Say how many communities and steps, and which seeds, a survey needs to detect a bias."""
    with common.plain_messages():
        if fitted and (noise, spontaneous) != (None, None):
            raise InputError("--fitted has a rule of its own. Leave out --noise and --spontaneous.")
        common.check_out(out, common.file_names("power"), overwrite)
        overrides = common.parse_overrides(assignments)
        study, fit = common.load_fitted(study_file, data, overrides, fitted)
        people = cast(Population, study.people)
        law = NOISE if noise is None else noise, SPONTANEOUS if spontaneous is None else spontaneous
        options: dict[str, Any] = {
            "sizes": sizes and _whole_numbers("--sizes", sizes),
            "steps": _whole_numbers("--steps", steps) if steps else [study.steps],
            "trials": trials,
            "target": target,
        }
        if seeding:
            options["seeding"] = {text: [*map(str.strip, text.split(","))] for text in seeding}
        found = find_power(
            fit or study.scenario,
            factor,
            communities=people.nodes("--community").ids(community, "--community")
            if community
            else None,
            rule=None if fit else common.with_noise(study, law[0], spontaneous=law[1]),
            random_seed=study.settings["random_seed"],
            progress=common.shows_progress(),
            **options,
        )
        options |= {"community": community, "noise": noise, "spontaneous": spontaneous}
        texts = _texts(study, options, found)
        common.save_decision(out, "power", texts, found)
        common.show(study, study_file, texts[0] if as_json else sections_of(found))


def _whole_numbers(flag: str, text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"{flag} {text} is no list of whole numbers. Write it as 10,20.") from None


def _texts(study: Study, options: Mapping[str, Any], found: Power) -> tuple[str, str]:
    """The summary as JSON, and the table as CSV."""
    summary = {"format_version": 1} | fields_of(found, "factor target trials assumed table needed")
    summary["needed"] = {
        series_in_words(key) if isinstance(key, tuple) else int(key): count
        for key, count in found.needed.items()
    }
    return output.as_json(summary | {"options": dict(options)}, study), output.as_csv(found.table)
