"""Local Minari datasets, read by the minari library without running anything that they name."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from fastfocus.datasets.columns import Columns, require_finite, require_room
from fastfocus.datasets.dataset import Dataset
from fastfocus.errors import InputError, needs_extra
from fastfocus.files import read_text
from fastfocus.tasks.gym import starting
from fastfocus.tasks.gym.task import ADROIT, GymTask
from fastfocus.tasks.interface import Task

with needs_extra("gym", "Minari datasets"):
    import gymnasium
    import minari
    from minari.storage.datasets_root_dir import get_dataset_path

# Gymnasium's own wrappers that change nothing that a learner sees, and those that can be rebuilt.
_HARMLESS = {
    *("ClipAction", "HumanRendering", "OrderEnforcing", "PassiveEnvChecker"),
    *("RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "TimeLimit"),
}
_REBUILT = {
    *("ClipReward", "DelayObservation", "FilterObservation", "FlattenObservation"),
    *("FrameStackObservation", "RescaleAction", "RescaleObservation", "TimeAwareObservation"),
}
_IN_WALLS_LIMIT = 0.005


def find(dataset_id: str) -> Path:
    folder = get_dataset_path(dataset_id)
    if not (folder / "data" / "metadata.json").is_file():
        raise InputError(
            f"No Minari dataset at {folder}. Fetch it with: minari download {dataset_id}"
        )
    return folder


def _plain(value: Any) -> bool:
    """Numbers, words and collections of them: nothing that could name a file or a module."""
    if isinstance(value, dict | list):
        return all(map(_plain, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, str) or bool(re.fullmatch(r"[\w -]*", value))


def _specs(folder: Path) -> list[dict[str, Any]]:
    """Those that it has, of the environment for evaluation and then the one that collected it."""
    try:
        metadata = json.loads(read_text(folder / "data" / "metadata.json"))
        # Without its spaces, minari would find them by running the file's entry point.
        for key in ("observation_space", "action_space"):
            metadata[key]
        texts = filter(None, map(metadata.get, ("eval_env_spec", "env_spec")))
        blank: dict[str, Any] = {"kwargs": {}, "max_episode_steps": None, "additional_wrappers": []}
        return [blank | spec | {"id": str(spec["id"])} for spec in map(json.loads, texts)]
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(f"{folder}: metadata.json is damaged or lacks a key: {error}") from None


def _wrappers(spec: dict[str, Any], env: Any) -> tuple[list[tuple[str, Any]], list[str]]:
    """Of those that `env` lacks: each that can be rebuilt, with its arguments, and the others."""
    rebuilt, others = [], []
    present = [each.name for each in env.spec.additional_wrappers]
    for each in spec["additional_wrappers"]:
        name, arguments = str(each.get("name")), each.get("kwargs")
        theirs = str(each.get("entry_point")).startswith("gymnasium.wrappers")
        if name in present:
            present.remove(name)
        elif theirs and name in _REBUILT and arguments is not None and _plain(arguments):
            rebuilt.append((name, arguments))
        elif not (theirs and name in _HARMLESS):
            others.append(name)
    return rebuilt, others


def _reference_scores(folder: Path) -> tuple[float, float] | None:
    metadata = json.loads(read_text(folder / "data" / "metadata.json"))
    low, high = (metadata.get(f"ref_{end}_score") for end in ("min", "max"))
    numbers = isinstance(low, int | float) and isinstance(high, int | float)
    return (float(low), float(high)) if numbers and low < high else None


def named_task(folder: Path, chosen: Task | None) -> Task:
    """The registered environment that the dataset is to be scored in, unless another is `chosen`.

    The spec's entry points are never used.
    """
    specs = [spec for spec in _specs(folder) if chosen is None or spec["id"] == chosen.gymnasium_id]
    if not specs:
        if chosen is None:
            raise InputError(f"{folder} does not name its environment. Give it with --env.")
        return chosen
    spec = specs[0]
    registered = starting.spec_of(spec["id"]).kwargs
    options = {key: value for key, value in spec["kwargs"].items() if key != "render_mode"}
    if refused := [
        key for key, x in options.items() if not (_plain(x) or x == registered.get(key))
    ]:
        raise InputError(
            f"{folder}: the environment option '{refused[0]}' names a file or a module, which a "
            "dataset may not do. Register that environment yourself and give its id with --env."
        )
    limit = spec["max_episode_steps"]
    limit = int(limit) if limit and limit > 0 else None
    task = GymTask(spec["id"], spec["id"], json.dumps(options, sort_keys=True), limit)
    wrappers, _ = _wrappers(spec, starting.make(task))
    scores = _reference_scores(folder) if task.family in ADROIT else None
    return dataclasses.replace(task, wrappers=json.dumps(wrappers), scores=scores)


def _flatten(space: gymnasium.Space[Any], values: Any, like: Any) -> np.ndarray:
    """gymnasium.spaces.flatten for a whole episode at once, with keys in the order of `like`."""
    if isinstance(space, gymnasium.spaces.Dict):
        alike = isinstance(like, gymnasium.spaces.Dict) and set(like) == set(space)
        parts = (like if alike else space).items()
        return np.hstack([_flatten(space[key], values[key], part) for key, part in parts])
    if isinstance(space, gymnasium.spaces.Tuple):
        parts = (
            like if isinstance(like, gymnasium.spaces.Tuple) and len(like) == len(space) else space
        )
        return np.hstack([_flatten(*each) for each in zip(space, values, parts, strict=True)])
    if isinstance(space, gymnasium.spaces.Box):
        return np.reshape(values, (len(values), -1))
    return np.array([gymnasium.spaces.flatten(space, value) for value in values])


def _open(folder: Path) -> minari.MinariDataset:
    _specs(folder)
    return minari.MinariDataset(folder / "data")


def read_columns(folder: Path, env: Any = None) -> Columns:
    """In D4RL's layout, flattened as `env` flattens, with `timeouts` at every episode's end."""
    try:
        source = _open(folder)
        spaces, steps = (source.observation_space, source.action_space), source.total_steps
        width, action_width = (starting.observation_size(folder, each) for each in spaces)
        require_room(folder, steps * (width + action_width))
        widths = {"observations": width, "next_observations": width, "actions": action_width}
        columns = {key: np.zeros((steps, size), np.float32) for key, size in widths.items()}
        columns["rewards"] = np.zeros(steps, np.float32)
        columns |= {key: np.zeros(steps, bool) for key in ("terminals", "timeouts")}
        end = 0
        for episode in filter(len, source.iterate_episodes()):
            at = slice(end, end := end + len(episode))
            seen = _flatten(spaces[0], episode.observations, env and env.observation_space)
            columns["observations"][at], columns["next_observations"][at] = seen[:-1], seen[1:]
            columns["actions"][at] = _flatten(spaces[1], episode.actions, env and env.action_space)
            columns["rewards"][at] = np.ravel(episode.rewards)
            columns["terminals"][at] = np.ravel(episode.terminations)
            columns["timeouts"][end - 1] = True
    except InputError:
        raise
    except ImportError as error:
        raise InputError(f"{folder} cannot be read: {error}") from None
    except (OSError, ValueError, KeyError, IndexError, AssertionError) as error:
        raise InputError(f"{folder} is not a whole Minari dataset: {error}") from None
    for key, column in columns.items():
        require_finite(folder, key, column)
    return {key: column[:end] for key, column in columns.items()}


def _obstacle(folder: Path, task: Task, env: Any) -> str:
    advice = "Register an environment that matches the data, and give its id with --env."
    for spec in _specs(folder):
        if spec["id"] == task.gymnasium_id and (others := _wrappers(spec, env)[1]):
            return (
                f"{folder} was made with the wrapper {others[0]}, which cannot be rebuilt. {advice}"
            )
    space = _open(folder).action_space
    stored, own = (starting.action_bounds(folder, x) for x in (space, env.action_space))
    both = np.isfinite(stored) & np.isfinite(own)
    if not np.allclose(stored[both], own[both]):
        return (
            f"{folder} has actions in {space}, and {task.name} takes them in {env.action_space}, "
            f"so it is not known what a stored action did. {advice}"
        )
    return ""


def _share_in_walls(data: Dataset, env: Any) -> float:
    """In one of Gymnasium-Robotics' mazes."""
    maze: Any = getattr(env.unwrapped, "maze", None)
    space = env.observation_space
    if (
        not hasattr(maze, "cell_xy_to_rowcol")
        or next(iter(getattr(space, "spaces", [""]))) != "achieved_goal"
    ):
        return 0
    walls = np.array([[cell == 1 for cell in row] for row in maze.maze_map])
    places = data.observations[:: max(len(data) // 5000, 1), :2]
    cells = np.array(list(map(maze.cell_xy_to_rowcol, places))).clip(0, np.array(walls.shape) - 1)
    return float(walls[tuple(cells.T)].mean())


def examined(folder: Path, data: Dataset, env: Any) -> Dataset:
    """With what stands between the dataset and the environment of its task."""
    obstacle = _obstacle(folder, data.task, env)
    warnings = [obstacle] if obstacle else []
    if (share := _share_in_walls(data, env)) > _IN_WALLS_LIMIT:
        warnings.append(
            f"{share:.0%} of the dataset lies inside the walls of the maze that it names for "
            "evaluation, whose map is mirrored or another. To be scored in the maze that it was "
            "collected in, register that and give its id with --env."
        )
    return dataclasses.replace(data, obstacle=obstacle, warnings=(*data.warnings, *warnings))
