"""`epijax describe`."""

from typing import Annotated, cast

from epijax.base.result import fields_of, sections_of
from epijax.cli import common
from epijax.cli.calibrate import in_flags
from epijax.cli.common import option
from epijax.errors import InputError
from epijax.io import output
from epijax.io.columns import Population
from epijax.io.privacy import anonymous
from epijax.report.plot import figure_of, png
from epijax.studies.calibration import description, survey_tables
from epijax.study_file import load_study

FORMAT_VERSION = 1
_FILES = "description.json", "description.csv", "description.png", "people.private.csv"


def describe(
    study_file: common.StudyFile,
    time: Annotated[str, option("--time", "COLUMN", "When each person adopted; blank for never.")],
    start: Annotated[
        float | None, option("--start", "TIME", "That of step 0. By default the seeds' time.")
    ] = None,
    never: common.Never = None,
    steps: common.ObservedSteps = None,
    by: Annotated[
        str | None, option("--by", "COLUMN", "Compare its values, in place of the study's groups.")
    ] = None,
    lag: Annotated[int, option("--lag", "N", "The steps by which exposure looks back.")] = 0,
    data: common.Data = None,
    assignments: common.Set = None,
    out: common.Out = None,
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """Show a survey's adoption, hazard, exposure and observed thresholds, without any model."""
    with common.plain_messages():
        common.check_out(out, _FILES, overwrite)
        study = load_study(study_file, data=data, overrides=common.parse_overrides(assignments))
        people = cast(Population, study.people).nodes("--time")
        times = survey_tables.read_times(people, time, never)
        labels = None if by is None else people.ids(by, "--by")
        try:
            described = description.describe(
                study.scenario, times, steps=steps, start=start, by=labels, lag=lag
            )
        except InputError as error:
            raise InputError(in_flags(str(error), f"{people.name}, column {time!r}")) from None

        options = {"time": time, "start": start, "never": never, "steps": steps, "by": by}
        figures = fields_of(described, "groups table classes lag")
        summary = output.as_json(
            {"format_version": FORMAT_VERSION, **figures, "options": options}, anonymous(study)
        )
        if out is not None:
            rows = described.people.join(described.exposure.add_prefix("exposure_"))
            contents = (
                summary.encode(),
                output.as_csv(described.table).encode(),
                png(figure_of(described)),
                output.as_csv(output.with_index(rows)).encode(),
            )
            common.save(out, dict(zip(_FILES, contents, strict=True)))
        common.show(study, study_file, summary if as_json else sections_of(described))
