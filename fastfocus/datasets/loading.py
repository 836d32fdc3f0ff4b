"""From what a user calls a dataset to checked transitions."""

import dataclasses
import os
from pathlib import Path

from fastfocus.datasets import checks, d4rl, generating
from fastfocus.datasets.columns import read_columns
from fastfocus.datasets.dataset import Dataset
from fastfocus.datasets.episodes import find_episodes
from fastfocus.errors import InputError
from fastfocus.sim.tasks import GymTask, MazeTask, Task, find_task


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
    if path.name == "data" and (path / "metadata.json").is_file():
        return path.resolve().parent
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
        return minari_data.named_task(path, task)
    if published := d4rl.published_task(path):
        if task is not None and f"{task.name}-v2" != published:
            raise InputError(f"{path} is D4RL's {published}, not {task.name}. Leave out --env.")
        return find_task(published)
    if named := d4rl.locomotion_task(path):
        own = find_task(named)
        # HalfCheetah and Walker2d have the same sizes, so no check would tell them apart.
        if isinstance(task, GymTask) and task.robot and task.robot != getattr(own, "robot", None):
            raise InputError(f"{path} is named for {own.name}, not {task.name}. Leave out --env.")
        return task or own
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


def read_dataset(path: Path, task: Task, check: bool = True) -> Dataset:
    env, origin = checks.own_environment(task), origin_of(path)
    if origin == "Minari":
        from fastfocus.datasets import minari_data

        columns = minari_data.read_columns(path, env)
    else:
        columns = read_columns(path)
    checks.check_sizes(path, columns, task, env)
    limit = env and env.spec.max_episode_steps
    episodes = find_episodes(path, columns, env is None, limit, whole=origin == "Minari")
    if not episodes.kept.any():
        raise InputError(f"{path} is empty: it holds no transitions.")
    data = Dataset.of(columns, episodes, task, origin)
    del columns
    if not data.rewards.any():
        data = dataclasses.replace(data, warnings=("The dataset holds no reward.",))
    if origin == "Minari":
        data = minari_data.examined(path, data, env)
    data = checks.with_action_limit(data, env)
    if check:
        checks.check_rows(path, data)
    return data


def load_dataset(path: str | os.PathLike[str], env: str | None = None) -> Dataset:
    """Reads a D4RL file or a Minari dataset, and checks that it belongs to the task `env`.

    `env` may be left out when the dataset names its own task.
    """
    found = locate(path, env)
    return read_dataset(found, choose_task(found, env))
