"""The run folder: its manifest, and where its tables and checkpoints are."""

import contextlib
import dataclasses
import functools
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from fastfocus.config.learners import kinds, learner_class, settings_for_stored
from fastfocus.config.loading import fields_with, flatten, override
from fastfocus.config.settings import Config
from fastfocus.errors import InputError, not_imported
from fastfocus.files import locked, read_text, replacing
from fastfocus.runs import migration
from fastfocus.runs.lane import Lane
from fastfocus.runs.tables import COLUMNS, Row, Table, as_arrays
from fastfocus.tasks.interface import Task
from fastfocus.tasks.registry import from_description

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

FORMAT = 6
MANIFEST = "manifest.json"
GENERATED_DATA = "generated-data.hdf5"
GIVEN_DATA = "given-data.npz"
CURVES = "curves.png"
DEPARTURES = "departures.txt"
_TABLES = tuple(f"{name}.csv" for name in COLUMNS)
OWN_NAMES = (GENERATED_DATA, GIVEN_DATA, CURVES, DEPARTURES, "checkpoints", *_TABLES)
_LENGTHS = [name for name, field in fields_with().items() if field.declared.extends]


def lengths(config: Config) -> dict[str, int]:
    """The settings that make a run longer."""
    values = flatten(config)
    return {name: values[name] for name in _LENGTHS}


@dataclasses.dataclass(frozen=True)
class DataRecord:
    # Relative to the run folder when the file belongs to the run, or to a run that holds this one.
    path: str
    origin: str
    transitions: int
    sha256: str


@dataclasses.dataclass(frozen=True)
class LearnerRecord:
    """What a report needs to know of a learner that is not imported."""

    # Only ever shown, as what to import.
    module: str | None = None
    has_ensemble: bool = True
    # Its own columns in training.csv.
    metrics: tuple[str, ...] = ()

    @classmethod
    def of(cls, config: Config) -> "LearnerRecord":
        learner = learner_class(config.agent.kind)
        return cls(learner.__module__, config.heads > 0, tuple(learner.extra_metrics))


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
    learner: LearnerRecord = LearnerRecord()
    # See runs/code.py.
    code: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    # The format that the run was begun in.
    first_format: int = FORMAT
    # The lanes of each wave, in the order of its checkpoints' leading axis.
    waves: dict[str, tuple[Lane, ...]] = dataclasses.field(default_factory=dict)
    finished: bool = False
    # Each of the `lengths` that it has been finished at. Their results are kept for good.
    finished_at: tuple[dict[str, int], ...] = ()
    # Where the folder was when this was written, so that what moved with it can be found.
    home: str = ""
    versions: dict[str, str] = dataclasses.field(default_factory=dict)
    device: str = ""
    precision: str = ""

    def require_learner(self) -> None:
        if (kind := self.config.agent.kind) not in kinds():
            raise not_imported("learner", kind, self.learner.module)

    def to_json(self) -> str:
        fields = dataclasses.asdict(self) | {"task": self.task.describe()}
        return json.dumps({"format_version": FORMAT, **fields}, indent=1) + "\n"

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        try:
            fields: dict[str, Any] = json.loads(read_text(path))
            if (version := fields.pop("format_version")) > FORMAT:
                raise InputError(
                    f"{path} has format {version}; this fastfocus reads up to {FORMAT}. Upgrade it."
                )
            fields = migration.upgrade_manifest(fields, version, path.parent)
            learner = LearnerRecord(**fields["learner"])
            agent = settings_for_stored(fields["config"]["agent"], learner.has_ensemble)
            fields |= {
                "config": override(Config(agent=agent), fields["config"]),
                "learner": dataclasses.replace(learner, metrics=tuple(learner.metrics)),
                "task": from_description(fields["task"]),
                "data": fields["data"] and DataRecord(**fields["data"]),
                "sources": tuple(fields["sources"]),
                "parents": tuple(fields["parents"]),
                "finished_at": tuple(fields["finished_at"]),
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
    named = (path for path in folder.glob("*") if re.fullmatch("0|[1-9][0-9]*", path.name))
    return sorted(int(path.name) for path in named if path.is_dir())


class Run:
    """A run folder. Each of its tables is an attribute: a dict of arrays, by column."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        # When it stands for the run as it was before it was made longer: the lanes that it had.
        self._lanes: set[Lane] | None = None

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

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

    @property
    def label(self) -> str:
        """A fork that has none goes by that of the run that it was forked from."""
        parents = (Run(self.locate(path)) for path in self.manifest.parents)
        others = (each for each in parents if each.exists and not each.manifest.sources)
        return self.config.label or next((each.config.label for each in others), "")

    def write(self, manifest: Manifest) -> None:
        with replacing(self.path / MANIFEST) as scratch:
            scratch.write_text(manifest.to_json())

    def as_it_was(self, config: Config) -> "Run":
        """The run with only the rows that it had when it was finished by these settings."""
        latest = config.offline.steps if config.online.steps else -1
        waves = {
            name: lanes
            for name, lanes in self.manifest.waves.items()
            if all(lane.checkpoint is None or lane.checkpoint <= latest for lane in lanes)
        }
        earlier = Run(self.path)
        earlier.manifest = dataclasses.replace(self.manifest, config=config, waves=waves)
        earlier._lanes = {lane for lanes in waves.values() for lane in lanes}
        return earlier

    def locate(self, stored: str) -> Path:
        """Where a path of the manifest leads, even if it was moved together with the run."""
        path, home = self.path / stored, self.exists and self.manifest.home
        if path.exists() or not home or not Path(stored).is_absolute():
            return path
        moved = Path(os.path.normpath(self.path.resolve() / os.path.relpath(stored, home)))
        return moved if moved.exists() else path

    def reference_to(self, path: str) -> str:
        """How the manifest names an absolute path, so that a run can be moved with its forks."""
        place, own = Path(path), self.path.resolve()
        holder = place.parent if place.name in (GENERATED_DATA, GIVEN_DATA) else place
        together = place.is_absolute() and own.is_relative_to(holder)
        return os.path.relpath(place, own) if together else path

    def table(self, name: str) -> Table:
        if not self.exists:
            return Table(self.path, name)
        extra = self.manifest.learner.metrics if name == "training" else ()
        return Table(self.path, name, self.manifest.finished, extra)

    def rows(self, name: str, unless: tuple[str, str] | None = None) -> list[Row]:
        rows = self.table(name).read(unless=unless)
        if self._lanes is None:
            return rows
        offline, online = self.config.offline.steps, self.config.online.steps
        return [
            row
            for row in rows
            if (
                Lane.of(row) in self._lanes and row["step"] <= online
                if row.get("phase") == "online"
                else row["step"] <= offline
            )
        ]

    def __getattr__(self, name: str) -> dict[str, np.ndarray]:
        if name not in COLUMNS:
            raise AttributeError(name)
        return as_arrays(self.rows(name), self.table(name).columns)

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

    def ways_on(self, wave: str) -> dict[int, Path]:
        """What a wave could be resumed from, by step. Offline, the learners are the whole state."""
        kept = {step: self.kept("offline", step, wave) for step in self.kept_steps("offline", wave)}
        return self.resume_points(wave) | kept

    def forks(self) -> list["Run"]:
        return [Run(path.parent) for path in sorted(self.path.glob(f"forks/*/{MANIFEST}"))]

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Creates the folder and makes this the only process that writes to it."""

        def refuse() -> None:
            raise InputError(f"Another process is writing to {self.path}. Wait, or use --out.")

        return locked(self.path / ".lock", waiting=refuse)


def as_paths(paths: Paths) -> list[Path]:
    many = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not many:
        raise InputError("Name at least one run folder.")
    return [Path(path).expanduser() for path in many]
