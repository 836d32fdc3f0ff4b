"""From what a user calls a dataset to checked transitions."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fastfocus.datasets import checks, d4rl, generating
from fastfocus.datasets.columns import given_columns, read_columns
from fastfocus.datasets.dataset import Dataset
from fastfocus.datasets.episodes import find_episodes
from fastfocus.errors import InputError
from fastfocus.files import replacing
from fastfocus.tasks.antmaze import ogbench
from fastfocus.tasks.interface import Task
from fastfocus.tasks.locomotion.task import SCORES
from fastfocus.tasks.registry import find_task

Arrays = Mapping[str, Any]
_ARRAYS = "The dataset"


def _in_usual_folder(name: str, task_name: Any) -> Path | None:
    """Where D4RL or OGBench keeps the file that `name` stands for, whether or not it is there."""
    own = task_name if isinstance(task_name, str) else ""
    if usual := ogbench.usual_path(own if name == "ogbench" else name):
        return usual
    if name == "ogbench":
        raise InputError("--dataset ogbench needs one of OGBench's tasks in --env.")
    if name == "d4rl":
        if (usual := d4rl.usual_path(own)) is None:
            raise InputError("--dataset d4rl needs one of D4RL's tasks in --env.")
        return usual
    in_folder = d4rl.usual_folder() / name
    return in_folder if in_folder.is_file() else d4rl.usual_path(name)


def locate(name: str | os.PathLike[str], task_name: Any = None) -> Path:
    """A path; minari:ID; `d4rl` or `ogbench`; or the name of one of their tasks or files."""
    name = os.fspath(name)
    if name.startswith("minari:"):
        from fastfocus.datasets import minari_data

        return minari_data.find(name.removeprefix("minari:"))
    path = Path(name).expanduser()
    if not (path.is_file() if name in ("d4rl", "ogbench") else path.exists()):
        path = _in_usual_folder(name, task_name) or path
    if not path.exists():
        hints = {
            d4rl.usual_folder(): (
                " Download D4RL's file to there, or set D4RL_DATASET_DIR to the folder that has it."
            ),
            ogbench.usual_folder(): (
                " Download OGBench's file to there, or leave out --dataset to generate data."
            ),
        }
        raise InputError(f"There is no dataset at {path}.{hints.get(path.parent, '')}")
    if path.name == "data" and (path / "metadata.json").is_file():
        return path.resolve().parent
    if path.is_dir() and not (path / "data" / "metadata.json").is_file():
        raise InputError(f"{path} is a folder, and not a Minari dataset. Name the file itself.")
    return path


def choose_task(path: Path | Arrays, name: Any, default: str | None = None) -> Task:
    """The task called `name`; else the one that the dataset names; else `default`."""
    task = find_task(name) if name else None
    if isinstance(path, Mapping):
        if task is None and default is None:
            raise InputError("Arrays do not name their task. Give it as `env`.")
        return task or find_task(default)
    if path.is_dir():
        from fastfocus.datasets import minari_data

        if refusal := task and task.refusal_of("Minari"):
            raise InputError(f"{path} is a Minari dataset. {refusal}")
        return minari_data.named_task(path, task)
    if published := d4rl.published_task(path):
        if task is not None and f"{task.name}-v2" != published:
            raise InputError(f"{path} is D4RL's {published}, not {task.name}. Leave out --env.")
        return find_task(published)
    if named := d4rl.locomotion_task(path):
        own = find_task(named)
        # HalfCheetah and Walker2d have the same sizes, so no check would tell them apart.
        if task and task.score_range() in set(SCORES.values()) - {own.score_range()}:
            raise InputError(f"{path} is named for {own.name}, not {task.name}. Leave out --env.")
        return task or own
    if stem := ogbench.dataset_name(path.name):
        if task and ogbench.dataset_name(task.name) not in (None, stem):
            raise InputError(
                f"{path} is named for another maze or kind of data than {task.name}. Give "
                f"--env {stem}-singletask-taskN-v0, with N from 1 to 5."
            )
        return task or find_task(f"{stem}-singletask-v0")
    if task := task or generating.task_of(path):
        return task
    if default is None:
        raise InputError(f"{path} does not name its task. Give it with --env.")
    return find_task(default)


def origin_of(path: Path) -> str:
    if path.is_dir():
        return "Minari"
    if d4rl.published_task(path):
        return "D4RL"
    return "generated" if generating.recipe_of(path) else "user's file"


def read_dataset(path: Path | Arrays, task: Task, check: bool = True) -> Dataset:
    spaces, source = task.spaces(), _ARRAYS if isinstance(path, Mapping) else path
    if isinstance(path, Mapping):
        origin, columns = "user's arrays", given_columns(_ARRAYS, path, not task.relabels)
    elif (origin := origin_of(path)) == "Minari":
        from fastfocus.datasets import minari_data

        columns = minari_data.read_columns(path, spaces.gymnasium_env)
    else:
        columns = read_columns(path, not task.relabels)
    checks.check_sizes(source, columns, task, spaces)
    columns = task.relabelled(source, columns)
    episodes = find_episodes(
        source, columns, task.longest_stride, spaces.time_limit, whole=origin == "Minari"
    )
    if not episodes.kept.any():
        raise InputError(f"{source} is empty: it holds no transitions.")
    data = Dataset.of(columns, episodes, task, origin)
    del columns
    if not data.rewards.any():
        data = dataclasses.replace(data, warnings=("The dataset holds no reward.",))
    if origin == "Minari" and spaces.gymnasium_env:
        data = minari_data.examined(Path(str(source)), data, spaces.gymnasium_env)
    data = checks.with_action_limit(data, spaces)
    if check:
        checks.check_rows(source, data, spaces)
    return data


def save_arrays(arrays: Arrays, path: Path) -> None:
    """As a file that `read_dataset` gives the same transitions from."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **given_columns(_ARRAYS, arrays, False))  # type: ignore[arg-type]


def load_dataset(path: str | os.PathLike[str] | Arrays, env: Any = None) -> Dataset:
    """Reads a file, a Minari dataset or a dict of arrays, and checks that it fits `env`.

    `env` may be left out when the dataset names its own task.
    """
    found = path if isinstance(path, Mapping) else locate(path, env)
    return read_dataset(found, choose_task(found, env))
