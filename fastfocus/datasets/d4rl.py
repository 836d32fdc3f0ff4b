"""D4RL's published files: where they are kept, and how they are recognised."""

import csv
import functools
import os
from pathlib import Path

from fastfocus.files import ENVS, file_hash
from fastfocus.tasks.locomotion.task import LOCOMOTION_TASKS


def _published() -> list[dict[str, str]]:
    return list(csv.DictReader((ENVS / "d4rl_files.tsv").read_text().splitlines(), delimiter="\t"))


def usual_folder() -> Path:
    return Path(os.environ.get("D4RL_DATASET_DIR") or "~/.d4rl/datasets").expanduser()


def usual_path(task_name: str) -> Path | None:
    """Where D4RL keeps a task's file, whether or not it is there."""
    name = task_name.removesuffix("-v2")
    if f"{name}-v2" in LOCOMOTION_TASKS:
        return usual_folder() / f"{name.replace('-', '_')}-v2.hdf5"
    files = {entry["task"]: usual_folder() / entry["file"] for entry in _published()}
    return files.get(f"{name}-v2")


def locomotion_task(path: Path) -> str | None:
    """The task of a file that has the name of one of D4RL's locomotion files."""
    name = path.stem.replace("_", "-")
    return name if name in LOCOMOTION_TASKS else None


@functools.lru_cache(maxsize=8)
def _hash(path: Path, version: tuple[int, ...]) -> str:
    return file_hash(path)


def published_task(path: Path) -> str | None:
    """The task of a file that is, byte for byte, one of D4RL's AntMaze v2 files."""
    status = path.stat()
    version = status.st_ino, status.st_mtime_ns, status.st_ctime_ns
    for entry in _published():
        if int(entry["bytes"]) == status.st_size and entry["sha256"] == _hash(path, version):
            return entry["task"]
    return None
