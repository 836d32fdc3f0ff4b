"""D4RL's file layout, as HDF5 or .npz, and its published files."""

import csv
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from fastfocus import memory
from fastfocus.datasets.dataset import Dataset, empty_rows
from fastfocus.errors import InputError
from fastfocus.files import ENVS, file_hash
from fastfocus.sim.tasks import D4RL_LOCOMOTION, MazeTask, Task
from fastfocus.transitions import stored_rows

REQUIRED = ("observations", "actions", "rewards", "terminals", "timeouts")
_VECTORS = ("observations", "actions", "next_observations")
_BLOCK = 65536
_UNREADABLE = (OSError, EOFError, zipfile.BadZipFile, zlib.error)
Columns = dict[str, np.ndarray]


def _published() -> list[dict[str, str]]:
    return list(csv.DictReader((ENVS / "d4rl_files.tsv").read_text().splitlines(), delimiter="\t"))


def usual_folder() -> Path:
    return Path(os.environ.get("D4RL_DATASET_DIR") or "~/.d4rl/datasets").expanduser()


def usual_path(task_name: str) -> Path | None:
    """Where D4RL keeps a task's file, whether or not it is there."""
    name = task_name.removesuffix("-v2")
    if D4RL_LOCOMOTION.fullmatch(name):
        return usual_folder() / f"{name.replace('-', '_')}-v2.hdf5"
    files = {entry["task"]: usual_folder() / entry["file"] for entry in _published()}
    return files.get(f"{name}-v2")


def published_task(path: Path) -> str | None:
    """The task of a file that is, byte for byte, one of D4RL's AntMaze v2 files."""
    for entry in _published():
        if int(entry["bytes"]) == path.stat().st_size and entry["sha256"] == file_hash(path):
            return entry["task"]
    return None


def read_notes(path: Path) -> dict[str, Any]:
    """The attributes that `data generate` leaves on a file."""
    try:
        with h5py.File(path, locking=False) as file:
            return dict(file.attrs) if "generated_by" in file.attrs else {}
    except OSError:
        return {}


def read_columns(path: Path) -> Columns:
    """The file's columns as float32, checked for presence, shape, length and finiteness."""
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty. Download or copy it again.")
    try:
        if path.suffix.lower() == ".npz":
            with path.open("rb") as raw, np.lib.npyio.NpzFile(raw, allow_pickle=False) as file:
                columns = _columns(path, file)
        else:
            with h5py.File(path, locking=False) as file:
                columns = _columns(path, file)
    except _UNREADABLE as error:
        raise InputError(
            f"{path} is cut off, damaged, or neither HDF5 nor .npz ({error}). "
            "Download or copy it again."
        ) from None
    lengths = {key: len(column) for key, column in columns.items()}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{key} {length:,}" for key, length in lengths.items())
        raise InputError(f"{path} has columns of unequal length ({listed}). Export it again.")
    if (
        columns.get("next_observations", columns["observations"]).shape
        != columns["observations"].shape
    ):
        raise InputError(f"{path}: next_observations and observations differ in width.")
    for key in ("terminals", "timeouts"):
        if not np.isin(columns[key], (0, 1)).all():
            raise InputError(f"{path}: '{key}' must hold only 0 and 1, or false and true.")
    return columns


def _columns(path: Path, file: Mapping[str, Any]) -> Columns:
    if missing := [key for key in REQUIRED if key not in file]:
        if "episode_0" in file:
            raise InputError(
                f"{path} is part of a Minari dataset. Give it as minari:ID. Minari's ant is "
                "another robot, so it cannot be used in the antmaze tasks."
            )
        raise InputError(
            f"{path} is missing the key '{missing[0]}'. A D4RL file holds {', '.join(REQUIRED)}."
        )
    if isinstance(file, h5py.File):
        # The file's columns and the paired rows are in memory together.
        needed = 12 * sum(getattr(file[key], "size", None) or 0 for key in REQUIRED)
        memory.require(f"Reading {path}", needed, memory.host_bytes(), "Use fewer rows.")
    columns = {}
    for key in (*REQUIRED, *(["next_observations"] if "next_observations" in file else [])):
        try:
            column = np.asarray(file[key]).astype(np.float32, casting="same_kind", copy=False)
        except (ValueError, TypeError, KeyError):
            raise InputError(f"{path}: '{key}' is not an array of numbers.") from None
        if key not in _VECTORS and column.shape[1:] == (1,):
            column = column[:, 0]
        if column.ndim != (2 if key in _VECTORS else 1):
            wanted = "(rows, size)" if key in _VECTORS else "(rows,) or (rows, 1)"
            raise InputError(f"{path}: '{key}' has shape {column.shape}, not {wanted}.")
        require_finite(path, key, column)
        columns[key] = column
    return columns


def require_finite(source: object, key: str, column: np.ndarray) -> None:
    if not np.isfinite(column).all():
        row = np.argwhere(~np.isfinite(column))[0, 0]
        raise InputError(
            f"{source}: '{key}' holds NaN or infinity, first at row {row:,}. "
            "Remove the episodes that do."
        )


def pair_rows(path: Path, columns: Columns, task: Task, origin: str) -> Dataset:
    """Row t pairs with row t + 1. Time-out rows and the last row have no successor and are dropped.

    In a maze a terminal does not end the trajectory: the ant stays, so terminals come in runs.
    """
    kept = np.flatnonzero(columns["timeouts"][:-1] == 0)
    if not len(kept):
        raise InputError(f"{path} is empty: it holds no transitions.")
    observations, actions = columns["observations"], columns["actions"]
    following = columns.get("next_observations", observations[1:])
    rows = empty_rows(len(kept), observations.shape[1], actions.shape[1])
    for start in range(0, len(kept), _BLOCK):
        at = kept[start : start + _BLOCK]
        rewards, masks = columns["rewards"][at], 1 - columns["terminals"][at]
        block = stored_rows(observations[at], actions[at], following[at], rewards, masks)
        rows[start : start + _BLOCK] = block
    last = np.diff(kept, append=-1) != 1
    if not isinstance(task, MazeTask):
        last |= columns["terminals"][kept] > 0
    return Dataset(rows, observations.shape[1], last, task, origin)
