"""The run folder: its manifest, and where its tables and checkpoints are."""

import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from fastfocus.config.loading import override
from fastfocus.config.settings import Config
from fastfocus.errors import InputError
from fastfocus.files import read_text, replacing, writable_folder
from fastfocus.runs import migration
from fastfocus.runs.lane import Lane
from fastfocus.runs.tables import COLUMNS, Table, as_arrays
from fastfocus.sim.tasks import Task, describe, from_description

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

FORMAT = 2
MANIFEST = "manifest.json"
GENERATED_DATA = "generated-data.hdf5"
CURVES = "curves.png"
DEPARTURES = "departures.txt"
_TABLES = tuple(f"{name}.csv" for name in COLUMNS)
OWN_NAMES = (GENERATED_DATA, CURVES, DEPARTURES, "checkpoints", *_TABLES)


@dataclasses.dataclass(frozen=True)
class DataRecord:
    # Relative to the run folder when the file belongs to the run, or to a run that holds this one.
    path: str
    origin: str
    transitions: int
    sha256: str


@dataclasses.dataclass(frozen=True)
class Manifest:
    config: Config
    task: Task
    # None until the data is in place.
    data: DataRecord | None = None
    # The key of the settings and data that it was pretrained with. A fork has its parent's.
    pretraining: str = ""
    # For a fork: hashes of what it was forked from, and where that is.
    sources: tuple[str, ...] = ()
    parents: tuple[str, ...] = ()
    # See runs/code.py.
    code: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    # The format that the run was begun in.
    first_format: int = FORMAT
    # The lanes of each wave, in the order of its checkpoints' leading axis.
    waves: dict[str, tuple[Lane, ...]] = dataclasses.field(default_factory=dict)
    finished: bool = False
    versions: dict[str, str] = dataclasses.field(default_factory=dict)
    device: str = ""
    precision: str = ""

    def to_json(self) -> str:
        fields = dataclasses.asdict(self) | {"task": describe(self.task)}
        return json.dumps({"format_version": FORMAT, **fields}, indent=1) + "\n"

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        try:
            fields: dict[str, Any] = json.loads(read_text(path))
            if (version := fields.pop("format_version")) > FORMAT:
                raise InputError(
                    f"{path} has format {version}; this fastfocus reads up to {FORMAT}. Upgrade it."
                )
            if version == 1:
                fields = migration.manifest_from_format_1(fields, path.parent)
            fields |= {
                "config": override(Config(), fields["config"]),
                "task": from_description(fields["task"]),
                "data": fields["data"] and DataRecord(**fields["data"]),
                "sources": tuple(fields["sources"]),
                "parents": tuple(fields["parents"]),
                "waves": {
                    name: tuple(map(Lane.of, rows)) for name, rows in fields["waves"].items()
                },
            }
            if not all(name.replace("-", "").isalnum() for name in fields["waves"]):
                raise TypeError("a wave's name is not a plain word")
            return cls(**fields)
        except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is not a fastfocus manifest: {error!r}.") from None


def _numbered(folder: Path) -> list[int]:
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdecimal())


class Run:
    """A run folder. Each of its tables is an attribute: a dict of arrays, by column."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()

    @property
    def exists(self) -> bool:
        return (self.path / MANIFEST).is_file()

    @functools.cached_property
    def manifest(self) -> Manifest:
        if not self.exists:
            raise InputError(f"{self.path} is not a run folder: there is no {MANIFEST} in it.")
        return Manifest.read(self.path / MANIFEST)

    @property
    def config(self) -> Config:
        return self.manifest.config

    @property
    def name(self) -> str:
        return self.path.resolve().name

    def write(self, manifest: Manifest) -> None:
        with replacing(self.path / MANIFEST) as scratch:
            scratch.write_text(manifest.to_json())

    def reference_to(self, path: str) -> str:
        """How the manifest names an absolute path, so that a run can be moved with its forks."""
        place, own = Path(path), self.path.resolve()
        holder = place.parent if place.name == GENERATED_DATA else place
        together = place.is_absolute() and own.is_relative_to(holder)
        return os.path.relpath(place, own) if together else path

    def table(self, name: str) -> Table:
        return Table(self.path, name)

    def __getattr__(self, name: str) -> dict[str, np.ndarray]:
        if name not in COLUMNS:
            raise AttributeError(name)
        return as_arrays(self.table(name).read(), COLUMNS[name])

    def kept(self, phase: str, step: int, wave: str) -> Path:
        """A checkpoint of the learners alone, which is never removed."""
        return self.path / "checkpoints" / phase / str(step) / wave

    def kept_steps(self, phase: str, wave: str) -> list[int]:
        steps = _numbered(self.path / "checkpoints" / phase)
        return [step for step in steps if self.kept(phase, step, wave).is_dir()]

    def has_pretrained(self, steps: int) -> bool:
        """Whether every seed has its checkpoint at this step."""
        waves = [name for name, lanes in self.manifest.waves.items() if lanes[0].phase == "offline"]
        return all(self.kept("offline", steps, wave).is_dir() for wave in waves)

    def resume_folder(self, wave: str) -> Path:
        return self.path / "checkpoints" / "resume" / wave

    def resume_points(self, wave: str) -> dict[int, Path]:
        folder = self.resume_folder(wave)
        return {step: folder / str(step) for step in _numbered(folder)}

    def forks(self) -> list["Run"]:
        return [Run(path.parent) for path in sorted(self.path.glob(f"forks/*/{MANIFEST}"))]

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Creates the folder and makes this the only process that writes to it."""
        path = writable_folder(self.path) / ".lock"
        lock = filelock.FileLock(path, blocking=False, thread_local=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another process is writing to {self.path}. Wait, or use --out."
            ) from None
        try:
            yield
        finally:
            lock.release()


def as_paths(paths: Paths) -> list[Path]:
    many = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not many:
        raise InputError("Name at least one run folder.")
    return [Path(path).expanduser() for path in many]


def side_folder(path: str | os.PathLike[str]) -> Path:
    """A folder for what is derived from runs. Its tables must not replace a run's own."""
    if (run := Run(path)).exists:
        raise InputError(
            f"{run.path} is a run folder, whose files would be replaced. Use another --out."
        )
    return writable_folder(run.path)
