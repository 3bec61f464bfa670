"""A folder in which a sweep's finished parts outlive the process that made them.

store.json   the version, the parts, and the settings and data that they belong to
frame.nc     the result's coordinates
parts/N.nc   the results of one part, along the dimension `scenario`
sweep.nc     the whole result, once every part is there

The frame and the parts end in a checksum.
"""

import hashlib
import json
import math
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from epijax.base.result import Section
from epijax.engine.cases import REPLICATE
from epijax.errors import InputError, listing, warn
from epijax.io.output import data_digest, digest_of
from epijax.io.study import Study
from epijax.studies.sweeps.job import Columns, Job, Part
from epijax.studies.sweeps.result import Frame, assemble

FORMAT_VERSION = 1
RESULT = "sweep.nc"

_MANIFEST, _FRAME = "store.json", "frame.nc"
_MARK, _TRAILER = "has_checksum", b"epijax sha256 "
_MOST_ROWS = 24
# They do not act on a sweep, or act only through the data.
_IDLE_KEYS = ("title", "shuffles", "plan", "network", "version")


class Store:
    """Several processes may fill one store, as every file appears whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            text = (folder / _MANIFEST).read_bytes()
            self._manifest = json.loads(text)
            self._token = hashlib.sha256(text).hexdigest()
            version = self._manifest["format_version"]
            if version > FORMAT_VERSION:
                raise InputError(f"{folder} has version {version}, newer than epijax. Upgrade it.")
            self.parts = [Part(*part) for part in self._manifest["parts"]]
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(
                f"{folder} is not the store of a sweep, as it has no readable {_MANIFEST}. Name a "
                "folder that epijax sweep made, or a new one."
            ) from None
        self._numbers = {part: number for number, part in enumerate(self.parts)}

    @cached_property
    def _frame(self) -> Frame:
        stored = _read(self.folder / _FRAME, "Delete it, and run the sweep again to resume.")
        return Frame(coords=stored.coords, attrs=stored.attrs)

    @classmethod
    def open(
        cls, folder: Path, identity: Mapping[str, Any], frame: Frame, parts: Sequence[Part]
    ) -> "Store":
        """Create a store, or take up one whose `identity` is the same."""
        identity = json.loads(json.dumps(identity))
        names = [*json.loads(frame.attrs["layout"])["variables"], *map(str, frame.coords)]
        if unfit := [name for name in names if "/" in name]:
            raise InputError(f"netCDF cannot store the name {unfit[0]!r}. Rename it without '/'.")
        text = json.dumps({"format_version": FORMAT_VERSION, "identity": identity, "parts": parts})
        with _writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            # Shards that start together write the same bytes, so it does not matter who is last.
            if all(entry.name.startswith(".") for entry in folder.iterdir()):
                _replace(folder / _MANIFEST, text.encode())
        store = cls(folder)
        changed = _differences(store._manifest["identity"], identity)
        if (
            "options.wrt_runs" in changed
            and "wrt_runs" not in store._manifest["identity"]["options"]
        ):
            raise InputError(
                f"{folder} holds derivatives of Sigmoid from an earlier release, which could have "
                "the wrong sign. load_sweep still reads them. Give --out another folder."
            )
        if changed:
            raise InputError(
                f"{folder} holds a sweep that differs in {listing(changed)}. Repeat its settings "
                f"(see its {_MANIFEST}) to resume, or give --out another folder."
            )
        if not (folder / _FRAME).exists():
            _write(folder / _FRAME, xr.Dataset(coords=frame.coords, attrs=frame.attrs))
        return store

    @classmethod
    def steps_in(cls, folder: Path) -> int | None:
        """Those of the sweep of one study that a folder holds, or None if it holds none."""
        if not (folder / _MANIFEST).is_file():
            return None
        studies = cls(folder)._manifest.get("identity", {}).get("studies", {})
        return studies.get("", {}).get("steps")

    def missing(self) -> list[Part]:
        """The parts that are not there yet."""
        present = set((self.folder / "parts").glob("*.nc"))
        return [part for part in self.parts if self._path(part) not in present]

    def discard_damaged(self, parts: Iterable[Part]) -> None:
        """Delete those of these parts that cannot be read, so that they are missing."""
        for path in filter(Path.exists, map(self._path, parts)):
            try:
                _read(path, "It is run again.")
            except InputError as error:
                warn(str(error))
                with _writing(path):
                    path.unlink()

    def number(self, part: Part) -> int:
        return self._numbers[part]

    def write(self, part: Part, columns: Columns) -> None:
        own = json.loads(self._frame.attrs["layout"])["variables"]
        variables = {name: (["scenario", *own[name]], column) for name, column in columns.items()}
        _write(self._path(part), xr.Dataset(variables, attrs={"part": self._stamp(part)}))

    def load(self, partial: bool = False) -> xr.Dataset:
        """The whole result."""
        if missing := self.missing():
            lack = (
                f"{self.folder} lacks {len(missing):,} of its {len(self.parts):,} parts: "
                f"{listing(map(self.number, missing))}."
            )
            if not partial:
                raise InputError(f"{lack} Run the sweep again to resume, or give partial=True.")
            warn(f"{lack} Their results are NaN.")
        return assemble(self._frame, self._finished(set(missing)))

    def finish(self) -> xr.Dataset:
        """Join the parts into one file."""
        result = self.load()
        _write(self.folder / RESULT, result, is_checked=False)
        return result

    def _finished(self, missing: set[Part]) -> Iterator[tuple[Part, Columns]]:
        remedy = "Delete it, and run the sweep again to resume."
        for part in (part for part in self.parts if part not in missing):
            stored = _read(self._path(part), remedy)
            if stored.attrs.get("part") != self._stamp(part):
                raise InputError(f"{self._path(part)} is from another sweep or part. {remedy}")
            yield part, {str(name): column.to_numpy() for name, column in stored.items()}

    def _path(self, part: Part) -> Path:
        return self.folder / "parts" / f"{self.number(part)}.nc"

    def _stamp(self, part: Part) -> str:
        return f"{self.number(part)} of {self._token}"


def load_sweep(path: str | os.PathLike[str], *, partial: bool = False) -> xr.Dataset:
    """The result in a folder that `epijax sweep` has filled, as `sweep` would return it.

    Args:
        path: The folder.
        partial: Whether to read a sweep that is not finished. Its missing parts are then NaN, with
            a warning. Otherwise an error names them.
    """
    return Store(Path(path)).load(partial)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Put that right, and run the sweep again; it "
            "keeps any finished parts."
        ) from None


def _write(path: Path, dataset: xr.Dataset, *, is_checked: bool = True) -> None:
    with _writing(path):
        path.parent.mkdir(exist_ok=True)
        # Encoded in memory, because HDF5 does not recover from a full disk.
        content = bytes(
            dataset.assign_attrs({_MARK: 1} if is_checked else {}).to_netcdf(engine="h5netcdf")
        )
        _replace(path, content + _checksum(content) if is_checked else content)


def _checksum(content: bytes) -> bytes:
    """HDF5 ignores what follows its own end."""
    return _TRAILER + hashlib.sha256(content).digest()


def _replace(path: Path, content: bytes | memoryview) -> None:
    aside = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with aside.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def _read(path: Path, remedy: str) -> xr.Dataset:
    """A file from the first release has neither a checksum nor the mark that promises one."""
    with suppress(Exception):  # HDF5 meets damage with errors of many kinds
        content = path.read_bytes()
        size = len(_checksum(b""))
        has_checksum = content[-size:].startswith(_TRAILER)
        if not has_checksum or content[-size:] == _checksum(content[:-size]):
            # From memory, as HDF5's file locks fail on many cluster file systems.
            dataset = xr.load_dataset(content, engine="h5netcdf")
            if bool(dataset.attrs.pop(_MARK, False)) == has_checksum:
                return dataset
    raise InputError(f"{path} is damaged or cannot be read. {remedy}")


def _differences(old: Any, new: Any, prefix: str = "") -> list[str]:
    """The dotted keys at which two nested mappings differ."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [prefix.removesuffix(".")]
    pairs = ((key, old.get(key), new.get(key)) for key in old | new)
    return [
        name
        for key, before, after in pairs
        for name in _differences(before, after, f"{prefix}{key}." if key else prefix)
    ]


def summarise(store: Store, result: xr.Dataset | None) -> dict[str, Any]:
    """How far the store is, and once it is whole, the range of each variable's finite values."""
    rows = {}
    for name, variable in () if result is None else result.items():
        values = variable.to_numpy().ravel()
        finite = values[np.isfinite(values)]
        figures = (
            (finite.min(), finite.mean(dtype=float), finite.max()) if finite.size else [np.nan] * 3
        )
        rows[name] = *map(float, figures), values.size - finite.size
    columns = ["least", "mean", "most", "not_finite"]
    return {
        "format_version": FORMAT_VERSION,
        "scenarios": sum(part.size for part in store.parts),
        "parts": len(store.parts),
        "missing_parts": [store.number(part) for part in store.missing()],
        "variables": pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis(
            "name"
        ),
    }


def sweep_sections(summary: dict[str, Any], result: xr.Dataset | None) -> list[Section]:
    """The range of each variable and a small sweep in full, or else the parts still missing."""
    heading = f"{summary['scenarios']:,} scenarios in {summary['parts']:,} part(s)"
    missing = summary["missing_parts"]
    note = (
        f"Parts still missing, numbered from 0: {listing(missing)}. The last shard joins them all."
    )
    sections = [Section(heading, summary["variables"].reset_index(), [note] if missing else [])]
    if result is not None:
        has_replicates = REPLICATE in result.dims
        points = result.mean(REPLICATE, skipna=False) if has_replicates else result
        if 1 < math.prod(points.sizes.values()) <= _MOST_ROWS:
            heading = "Means over the replicates" if has_replicates else "Each scenario"
            sections.append(Section(heading, points.to_dataframe().reset_index()))
    return sections


def identity_of(
    studies: Mapping[str, Study], options: Mapping[str, Any], job: Job
) -> dict[str, Any]:
    """The options and each study's settings, with digests of the values and tables behind them."""
    points = job.points
    # Another NumPy or SciPy may make other draws from the same seed.
    entropy = () if points.replicates is None else points.replicates.entropy
    return {
        "options": dict(options),
        "draws": digest_of([*points.axes.values(), entropy]).hexdigest(),
        "studies": {name: _identity_of_study(study) for name, study in studies.items()},
    }


def _identity_of_study(study: Study) -> dict[str, Any]:
    settings = {key: value for key, value in study.settings.items() if key not in _IDLE_KEYS}
    precision = str(study.scenario.resistivity.dtype)
    return settings | {"data": data_digest(study), "precision": precision}
