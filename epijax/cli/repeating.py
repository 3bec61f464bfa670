"""What a page says about how to make it again. It names no folder, and no person."""

import json
import shlex
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import typer

from epijax.cli.common import command_line, parse_overrides
from epijax.io import output
from epijax.io.formats.files import decode, read_bytes
from epijax.io.privacy import LEFT_OUT, anonymous, without_ids
from epijax.io.study import Study
from epijax.studies.calibration.result import Calibration

_FOLDER = "repeated"  # for the new results, so that the commands work beside the old ones too


def how_to_repeat(
    context: typer.Context, study: Study, study_file: Path, fit: Calibration | None
) -> dict[str, str]:
    """Texts by their headings."""
    commands = [shlex.split(command_line(context))]
    if fit is not None and fit._command:
        refitted = f"--fitted={_FOLDER}/calibration.json"
        report = [refitted if word.startswith("--fitted=") else word for word in commands[0]]
        commands = [shlex.split(fit._command), report]
    lines = [shlex.join([*_public(words, study), f"--out={_FOLDER}"]) for words in commands]

    digest = {"data_sha256": output.data_digest(study)}
    record = json.loads(output.as_json(digest, anonymous(study)))
    texts = {"In a folder that holds the study file and its tables, run": "\n".join(lines)}
    text = decode(read_bytes(study_file, "Keep it in place."), study_file).strip()
    if not _lists_people(tomllib.loads(text), study):
        texts["The study file"] = text
    texts["Every setting, defaults included"] = json.dumps(
        record.pop("settings"), ensure_ascii=False
    )
    provenance = record.pop("versions") | record
    texts["Versions and data"] = "\n".join(f"{name}: {value}" for name, value in provenance.items())
    return texts


def _lists_people(settings: dict[str, Any], study: Study) -> bool:
    return without_ids(settings, study) != settings


def _public(words: Iterable[str], study: Study) -> list[str]:
    """A command without its folder of data, and without any people whom `--set` lists."""
    kept = []
    for word in words:
        if word.startswith("--set="):
            ((key, value),) = parse_overrides([word.removeprefix("--set=")]).items()
            for part in reversed(key.split(".")):
                value = {part: value}
            word = f"--set={key}={LEFT_OUT}" if _lists_people(value, study) else word
        if not word.startswith("--data="):
            kept.append(word)
    return kept
