"""JSON, CSV and the folder that holds them, as every command writes them."""

import hashlib
import json
import math
import os
import platform
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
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
from epijax.model.deciders import dynamics_in
from epijax.model.scenario import PER_PERSON, PER_TIE, names_of

_PRIVATE = ".private."  # in the name of a file with rows about people


def as_json(summary: dict[str, Any], study: Study | None = None) -> str:
    """A summary with any study's settings and the versions. What is not finite is null."""
    provenance = {
        **({} if study is None else {"settings": study.settings}),
        "precision": str(jax.numpy.result_type(float)),
        "device": jax.devices()[0].device_kind,
        "versions": {
            "epijax": __version__,
            "python": platform.python_version(),
            **{package: version(package) for package in ("jax", "jaxlib", "numpy", "scipy")},
        },
    }
    return json.dumps(_plain(summary | provenance), indent=2, allow_nan=False) + "\n"


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        value = with_index(value).to_dict("records")
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def with_index(table: pd.DataFrame) -> pd.DataFrame:
    """The levels of a named index as the first columns."""
    return table.reset_index(drop=not any(table.index.names))


def as_text(cell: Any) -> Any:
    """A cell, with an apostrophe before any text that a spreadsheet would run as a formula."""
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula and np.isnan(as_numbers(np.array([cell]))[0]) else cell


def as_csv(table: pd.DataFrame) -> str:
    """A table whose text stays text."""
    texts = {name: table[name].map(as_text) for name in table.select_dtypes(exclude="number")}
    return table.assign(**texts).to_csv(index=False, lineterminator="\n")


def check_folder(folder: Path, names: Iterable[str], overwrite: bool) -> None:
    """Refuse a folder that cannot take these files, before any work is done."""
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file. Give --out a folder.")
    for name in names:
        if (folder / name).is_dir():
            raise InputError(f"{folder / name} is a folder. Give --out another place.")
        if os.path.lexists(folder / name) and not overwrite:
            raise InputError(
                f"{folder / name} exists. Give --out another folder, or add --overwrite."
            )


def save_files(texts: Mapping[Path, str], overwrite: bool) -> None:
    """Write some files of one folder: all of them whole, or none."""
    for path in texts:
        if path.is_dir() or (os.path.lexists(path) and not overwrite):
            raise InputError(f"{path} exists. Give another path, or overwrite=True for a file.")
    save(next(iter(texts)).parent, {path.name: text.encode() for path, text in texts.items()})


def save(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write all the files aside first, so that a failure leaves none of them behind.

    Only its owner can read a file that has ".private." in its name.
    """
    is_new = not folder.exists()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _staging(folder.parent if is_new else folder) as staged:
            for name, content in files.items():
                (staged / name).touch(0o600 if _PRIVATE in name else 0o666)
                (staged / name).write_bytes(content)
            if is_new:
                staged.rename(folder)
            else:
                for name in files:
                    (staged / name).replace(folder / name)
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Choose another folder."
        ) from None


@contextmanager
def _staging(parent: Path) -> Iterator[Path]:
    """A folder with its parent's permissions. On Windows, tempfile's would keep files private."""
    staged = parent / f".epijax-{uuid.uuid4().hex}"
    staged.mkdir()
    try:
        yield staged
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def digest_of(arrays: Iterable[Any]) -> Any:
    """A SHA-256 of the numbers, which more may be added to."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.asarray(array, "<f8").tobytes())
    return digest


def data_digest(study: Study) -> str:
    """Of the people, ties, dynamics and policy as they were read."""
    scenario = study.scenario
    names = "speakers", "listeners", "seeds", "membership", "unknown", *PER_PERSON, *PER_TIE
    fields = [getattr(scenario, name) for name in names]
    of_relations = scenario.spells, scenario.relation_weights
    dynamics = dynamics_in(scenario.rule)  # whose numbers and people may come from columns
    digest = digest_of(jax.tree.leaves([fields, study.policy, of_relations, dynamics]))
    digest.update(repr([*names_of(scenario), *scenario.relations]).encode())
    return digest.hexdigest()
