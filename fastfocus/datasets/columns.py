"""Reads the arrays of a file in D4RL's layout, as HDF5 or .npz."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from fastfocus import memory
from fastfocus.errors import InputError

Columns = dict[str, np.ndarray]

# Each column's names, in order of preference.
_NAMES = {
    "observations": ("observations", "obs"),
    "actions": ("actions",),
    "rewards": ("rewards",),
    "next_observations": ("next_observations", "next_obs"),
    "terminals": ("terminals", "terminations", "terminated"),
    "timeouts": ("timeouts", "truncations", "truncated"),
    "masks": ("masks",),
    "dones": ("dones", "dones_float"),
}
_VECTORS = ("observations", "actions", "next_observations")
_FLAGS = ("terminals", "timeouts", "masks", "dones")
_UNREADABLE = (OSError, EOFError, zipfile.BadZipFile, zlib.error)


def open_hdf5(path: Path) -> h5py.File:
    """Without a lock, which many clusters' file systems lack, unless this process holds one."""
    try:
        return h5py.File(path, locking=False)
    except OSError as error:
        if "locking" not in str(error):
            raise
        return h5py.File(path)


def require_room(source: object, numbers: int) -> None:
    # The file's columns and the paired rows are in memory together.
    memory.require(f"Reading {source}", 12 * numbers, memory.host_bytes(), "Use fewer rows.")


def require_finite(source: object, key: str, column: np.ndarray) -> None:
    if not np.isfinite(column).all():
        row = np.argwhere(~np.isfinite(column))[0, 0]
        raise InputError(
            f"{source}: '{key}' holds NaN or infinity, first at row {row:,}. "
            "Remove the episodes that do."
        )


def _keys(path: object, file: Mapping[str, Any], rewarded: bool) -> dict[str, str]:
    """The file's key for each column that it has."""
    if "episode_0" in file:
        raise InputError(
            f"{path} is part of a Minari dataset. Give it as minari:ID. Minari's ant is "
            "another robot, so it cannot be used in the antmaze tasks."
        )
    keys = {name: key for name, names in _NAMES.items() for key in names[::-1] if key in file}
    if "terminals" in keys:  # Then these say nothing more, whatever they hold.
        keys = {name: key for name, key in keys.items() if name != "masks"}
        keys = {
            name: key for name, key in keys.items() if name != "dones" or "timeouts" not in keys
        }
    if rewarded and "rewards" not in keys and "qpos" in file:
        raise InputError(
            f"{path} has OGBench's layout, with no rewards. Name its task with --env, as in "
            "antmaze-large-navigate-singletask-task1-v0."
        )
    ways = (
        ["observations"],
        ["actions"],
        *[["rewards"]] * rewarded,
        ["terminals", "masks", "dones"],
    )
    for names in ways:
        if not keys.keys() & names:
            raise InputError(
                f"{path} is missing the key '{names[0]}'. A D4RL file holds observations, actions, "
                "rewards, terminals, and timeouts or next_observations."
            )
    return keys


def _column(path: object, name: str, key: str, file: Mapping[str, Any]) -> np.ndarray:
    try:
        column = np.asarray(file[key]).astype(np.float32, casting="same_kind", copy=False)
    except (ValueError, TypeError, KeyError):
        raise InputError(f"{path}: '{key}' is not an array of numbers.") from None
    if not (column.ndim == 1 or (column.ndim == 2 and (name in _VECTORS or column.shape[1] == 1))):
        wanted = "(rows, size)" if name in _VECTORS else "(rows,) or (rows, 1)"
        raise InputError(f"{path}: '{key}' has shape {column.shape}, not {wanted}.")
    require_finite(path, key, column)
    if name in _VECTORS:
        return column[:, None] if column.ndim == 1 else column
    column = column.ravel()
    if name in _FLAGS and (odd := ~np.isin(column, (0, 1))).any():
        raise InputError(
            f"{path}: '{key}' must hold only 0 and 1, or false and true, but row "
            f"{odd.argmax():,} has {column[odd.argmax()]:g}."
        )
    return column > 0 if name in _FLAGS else column


def _read(path: Path, rewarded: bool) -> Columns:
    if path.suffix.lower() == ".npz":
        with path.open("rb") as raw, np.lib.npyio.NpzFile(raw, allow_pickle=False) as file:
            keys = _keys(path, file, rewarded)
            sizes = {Path(x.filename).stem: x.file_size for x in zipfile.ZipFile(raw).infolist()}
            require_room(path, sum(sizes[key] for key in keys.values()) // 6)
            return {name: _column(path, name, key, file) for name, key in keys.items()}
    with open_hdf5(path) as file:
        keys = _keys(path, file, rewarded)
        require_room(path, sum(getattr(file[key], "size", None) or 0 for key in keys.values()))
        return {name: _column(path, name, key, file) for name, key in keys.items()}


def read_columns(path: Path, rewarded: bool = True) -> Columns:
    """Numbers as float32 and flags as bool, checked for presence, shape, length and finiteness.

    Unless it must be `rewarded`, the file may lack rewards.
    """
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty. Download or copy it again.")
    try:
        columns = _read(path, rewarded)
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: permission is denied.") from error
    except _UNREADABLE as error:
        raise InputError(
            f"{path} is cut off, damaged, or neither HDF5 nor .npz ({error}). "
            "Download or copy it again."
        ) from None
    return _of_one_length(path, columns)


def given_columns(source: str, arrays: Mapping[str, Any], rewarded: bool) -> Columns:
    """`read_columns`, for arrays that are in memory."""
    keys = _keys(source, arrays, rewarded)
    columns = {name: _column(source, name, key, arrays) for name, key in keys.items()}
    return _of_one_length(source, columns)


def _of_one_length(path: object, columns: Columns) -> Columns:
    lengths = {key: len(column) for key, column in columns.items()}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{key} {length:,}" for key, length in lengths.items())
        raise InputError(f"{path} has columns of unequal length ({listed}). Export it again.")
    observations = columns["observations"]
    if columns.get("next_observations", observations).shape != observations.shape:
        raise InputError(f"{path}: next_observations and observations differ in width.")
    return columns
