"""`epijax run`."""

from epijax.cli import common
from epijax.cli.overview import FILES, show_overview
from epijax.io.study import load_study


def run(
    study_file: common.StudyFile,
    data: common.Data = None,
    assignments: common.Set = None,
    out: common.Out = None,
    overwrite: common.Overwrite = False,
    as_json: common.Json = False,
) -> None:
    """Report who adopts, what the policy spends, and what prejudice changes."""
    with common.plain_messages():
        common.check_out(out, FILES, overwrite)
        study = load_study(study_file, data=data, overrides=common.parse_overrides(assignments))
        notes = [study.settings.get("title", study_file.name)]
        if study.left_out:
            notes.append(f"people.where leaves out {study.left_out:,} people and their ties.")
        show_overview(study, notes, out=out, as_json=as_json)
