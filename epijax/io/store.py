"""A folder in which a sweep's finished parts outlive the process that made them.

store.json   the version, the parts, and the settings and data that they belong to
frame.nc     the result's coordinates
parts/N.nc   the results of one part, along the dimension `scenario`
sweep.nc     the whole result, once every part is there
"""

import json
import os
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from epijax.errors import InputError, listing, warn
from epijax.studies.sweeps.job import Columns, Part
from epijax.studies.sweeps.results import assemble

FORMAT_VERSION = 1
RESULT = "sweep.nc"

_MANIFEST, _FRAME, _ENGINE = "store.json", "frame.nc", "h5netcdf"


class Store:
    """Several processes may fill one store, as every file appears whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self._manifest = json.loads((folder / _MANIFEST).read_bytes())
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
        self._frame = _read(folder / _FRAME, "Sweep again into a new folder.")

    @classmethod
    def open(
        cls, folder: Path, identity: Mapping[str, Any], frame: xr.Dataset, parts: Sequence[Part]
    ) -> "Store":
        """Create a store, or take up one whose `identity` is the same."""
        identity = json.loads(json.dumps(identity))
        names = [*json.loads(frame.attrs["layout"])["variables"], *map(str, frame.coords)]
        if unfit := [name for name in names if "/" in name]:
            raise InputError(f"netCDF cannot store the name {unfit[0]!r}. Rename it without '/'.")
        if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
            manifest = {"format_version": FORMAT_VERSION, "identity": identity, "parts": parts}
            _create(folder, manifest | {"token": uuid.uuid4().hex}, frame)
        store = cls(folder)
        if changed := _differences(store._manifest["identity"], identity):
            raise InputError(
                f"{folder} holds a sweep that differs in {listing(changed)}. Repeat its settings "
                f"(see its {_MANIFEST}) to resume, or give --out another folder."
            )
        return store

    def missing(self) -> list[Part]:
        """The parts that are not there yet."""
        present = set((self.folder / "parts").glob("*.nc"))
        return [part for part in self.parts if self._path(part) not in present]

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
        found = self.load()
        _write(self.folder / RESULT, found)
        return found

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
        return f"{self.number(part)} of {self._manifest['token']}"


def load_sweep(path: str | os.PathLike[str], *, partial: bool = False) -> xr.Dataset:
    """The result in a folder that `epijax sweep` has filled, as `sweep` would return it.

    Missing parts are named in an error. With `partial`, they are NaN and give a warning.
    """
    return Store(Path(path)).load(partial)


def _create(folder: Path, manifest: Mapping[str, Any], frame: xr.Dataset) -> None:
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            staged = Path(scratch, "staged")
            (staged / "parts").mkdir(parents=True)
            _write(staged / _FRAME, frame)
            _replace(staged / _MANIFEST, json.dumps(manifest).encode())
            # This fails if another shard was first, and then its store serves.
            staged.rename(folder)
    except OSError as error:
        if not (folder / _MANIFEST).exists():
            raise InputError(
                f"Cannot create {folder}: {error.strerror}. Name a new folder."
            ) from None


def _write(path: Path, dataset: xr.Dataset) -> None:
    try:
        # Encoded in memory, because HDF5 does not recover from a full disk.
        _replace(path, bytes(dataset.to_netcdf(engine=_ENGINE)))  # type: ignore[call-overload]
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. The finished parts are kept; put that right, "
            "and run the sweep again to resume."
        ) from None


def _replace(path: Path, content: bytes) -> None:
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
    try:
        # From memory, as HDF5's file locks fail on many cluster file systems.
        return xr.load_dataset(path.read_bytes(), engine=_ENGINE)
    except (OSError, ValueError):
        raise InputError(f"{path} is damaged or cannot be read. {remedy}") from None


def _differences(old: Any, new: Any, prefix: str = "") -> list[str]:
    """The dotted keys at which two nested mappings differ."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [prefix.removesuffix(".")]
    pairs = ((key, old.get(key), new.get(key)) for key in old | new)
    return [name for key, one, two in pairs for name in _differences(one, two, f"{prefix}{key}.")]
