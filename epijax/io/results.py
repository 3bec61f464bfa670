"""The summary and the per-person table of a study, and the folder that holds them."""

import json
import math
import platform
import tempfile
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from epijax._version import __version__
from epijax.errors import InputError
from epijax.io.study import Study
from epijax.io.tables import as_numbers
from epijax.studies.overview import WITH_POLICY, Overview
from epijax.studies.tune import Tuned

FORMAT_VERSION = 1


def summary_json(study: Study, found: Overview, tuned: Tuned | None) -> str:
    """The figures, settings and versions. What is undefined or not reached is null."""
    scenario = found.scenario
    summary = {
        "format_version": FORMAT_VERSION,
        "people": scenario.people,
        "ties": scenario.ties,
        "seeds": np.count_nonzero(scenario.seeds),
        "groups": {name: members.sum() for name, members in found.groups.items()},
        "unknown_group": np.count_nonzero(scenario.unknown),
        "left_out": study.left_out,
        "unreachable": found.unreachable.sum(),
        "blocked": found.blocked.sum(),
        "blocked_if_fair": found.blocked_if_fair.sum(),
        **found.as_written.loc[["adoption", "cost", "completion_time"], "biased"].to_dict(),
        **{arm: table.to_dict("index") for arm, table in found.effects.items()},
        "factor_slope": found.slope and found.slope._asdict() | {"agrees": found.slope.agrees},
        "tuning": tuned and {key: getattr(tuned, key) for key in ("parameters", "before", "after")},
        "settings": study.settings,
        "precision": str(scenario.resistivity.dtype),
        "device": jax.devices()[0].device_kind,
        "versions": {
            "epijax": __version__,
            "python": platform.python_version(),
            **{package: version(package) for package in ("jax", "jaxlib", "numpy", "scipy")},
        },
    }
    return json.dumps(_plain(summary), indent=2, allow_nan=False) + "\n"


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def people_csv(found: Overview) -> str:
    """A row per person. An empty adoption step means that they did not adopt."""
    scenario = found.scenario
    flags = {
        "seed": np.asarray(scenario.seeds) > 0,
        **{f"group:{name}": members for name, members in found.groups.items()},
        "unknown_group": np.asarray(scenario.unknown),
        "reachable": ~found.unreachable,
        "blocked": found.blocked,
    }
    ids = np.array([str(label) for label in scenario.labels or range(scenario.people)], object)
    table = pd.DataFrame({"id": _as_text(ids), **{k: v.astype(int) for k, v in flags.items()}})
    for name in "resistivity", "reliability", "responsiveness":
        table[name] = np.asarray(getattr(scenario, name))
    for arm, runs in found.runs.items():
        for network, run in zip(("biased", "fair"), runs, strict=True):
            step = pd.Series(np.asarray(run.waiting)).where(np.asarray(run.final_adoption) == 1)
            table[f"adoption_step_{arm}_{network}"] = step.round().astype("Int64")
            if arm == WITH_POLICY:
                table[f"spend_{network}"] = np.asarray(run.spend)
    return table.to_csv(index=False, lineterminator="\n")


def _as_text(cells: np.ndarray) -> list[str]:
    """Put an apostrophe before anything that a spreadsheet would run as a formula."""
    return [
        f"'{cell}" if cell.startswith(("=", "+", "-", "@")) and np.isnan(number) else cell
        for cell, number in zip(cells, as_numbers(cells), strict=True)
    ]


def check_folder(folder: Path, names: Iterable[str], overwrite: bool) -> None:
    """Refuse a folder that cannot take these files, before any work is done."""
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file. Give --out a folder.")
    for name in names:
        if (folder / name).is_dir():
            raise InputError(f"{folder / name} is a folder. Give --out another place.")
        if (folder / name).exists() and not overwrite:
            raise InputError(
                f"{folder / name} exists. Give --out another folder, or add --overwrite."
            )


def save(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write all the files aside first, so that a failure leaves none of them behind."""
    is_new = not folder.exists()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent if is_new else folder) as scratch:
            staged = Path(scratch, "staged")
            staged.mkdir()
            for name, content in files.items():
                (staged / name).write_bytes(content)
            if is_new:
                staged.rename(folder)
            else:
                for name in files:
                    (staged / name).replace(folder / name)
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Give --out another folder."
        ) from None
