"""From what a user calls a dataset to checked transitions."""

import dataclasses
import os
from pathlib import Path

from fastfocus.datasets import d4rl
from fastfocus.datasets.checks import check_maze_data, check_sizes
from fastfocus.datasets.dataset import Dataset
from fastfocus.errors import InputError
from fastfocus.sim.tasks import MAZE_TASKS, GymTask, MazeTask, Task, find_task


def locate(name: str | os.PathLike[str], task_name: str | None = None) -> Path:
    """A path; minari:ID; or `d4rl`, a D4RL task or a D4RL file's name, in D4RL's own folder."""
    name = os.fspath(name)
    if name.startswith("minari:"):
        from fastfocus.datasets import minari_data

        return minari_data.find(name.removeprefix("minari:"))
    path = Path(name).expanduser()
    if name == "d4rl" and not path.is_file():
        if task_name is None or (usual := d4rl.usual_path(task_name)) is None:
            raise InputError("--dataset d4rl needs one of D4RL's tasks in --env.")
        path = usual
    elif not path.exists():
        in_folder = d4rl.usual_folder() / name
        path = in_folder if in_folder.is_file() else d4rl.usual_path(name) or path
    if not path.exists():
        hint = " Download D4RL's file to there, or set D4RL_DATASET_DIR to the folder that has it."
        raise InputError(
            f"There is no dataset at {path}.{hint * (path.parent == d4rl.usual_folder())}"
        )
    if path.is_dir() and not (path / "data" / "metadata.json").is_file():
        raise InputError(f"{path} is a folder, and not a Minari dataset. Name the file itself.")
    return path


def choose_task(path: Path, name: str | None, default: str | None = None) -> Task:
    """The task called `name`; else the one that the dataset names; else `default`."""
    task = find_task(name) if name else None
    if path.is_dir():
        from fastfocus.datasets import minari_data

        if isinstance(task, MazeTask):
            raise InputError(
                f"{path} is a Minari dataset. Minari's ant is another robot (other torques, time "
                f"step and axes), so it cannot be used in {task.name}. Leave out --env to train "
                "in the dataset's own environment."
            )
        if task is None or task.id == minari_data.named_id(path):
            return minari_data.named_task(path)
        return task
    if published := d4rl.published_task(path):
        if task is not None and f"{task.name}-v2" != published:
            raise InputError(f"{path} is D4RL's {published}, not {task.name}. Leave out --env.")
        return find_task(published)
    if task is not None:
        return task
    notes = d4rl.read_notes(path)
    if "gymnasium_id" in notes:
        return GymTask(str(notes["task"]), str(notes["gymnasium_id"]), str(notes["options"]))
    if notes.get("task") in MAZE_TASKS:
        return find_task(notes["task"])
    if default is None:
        raise InputError(f"{path} does not name its task. Give it with --env.")
    return find_task(default)


def read_dataset(path: Path, task: Task, check: bool = True) -> Dataset:
    if path.is_dir():
        from fastfocus.datasets import minari_data

        data = minari_data.read(path, task)
    else:
        origin = "generated" if d4rl.read_notes(path) else "user's file"
        origin = "D4RL" if d4rl.published_task(path) else origin
        data = d4rl.pair_rows(path, d4rl.read_columns(path), task, origin)
    check_sizes(path, data)
    if check and data.origin != "D4RL":
        check_maze_data(path, data)
    if not data.rewards.any():
        data = dataclasses.replace(data, warnings=(*data.warnings, "The dataset holds no reward."))
    return data


def load_dataset(path: str | os.PathLike[str], env: str | None = None) -> Dataset:
    """Reads a D4RL file or a Minari dataset, and checks that it belongs to the task `env`.

    `env` may be left out when the dataset names its own task.
    """
    found = locate(path, env)
    return read_dataset(found, choose_task(found, env))
