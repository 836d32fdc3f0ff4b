"""Local Minari datasets, read by the minari library without running anything that they name."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from fastfocus.datasets.d4rl import require_finite
from fastfocus.datasets.dataset import Dataset, empty_rows
from fastfocus.errors import InputError, needs_extra
from fastfocus.files import read_text
from fastfocus.sim.tasks import GymTask, Task
from fastfocus.transitions import stored_rows

with needs_extra("gym", "Minari datasets"):
    import gymnasium
    import minari
    from minari.storage.datasets_root_dir import get_dataset_path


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


def _spec(folder: Path) -> dict[str, Any]:
    try:
        metadata = json.loads(read_text(folder / "data" / "metadata.json"))
        # Without its spaces, minari would find them by running the file's entry point.
        for key in ("observation_space", "action_space"):
            metadata[key]
        spec = json.loads(metadata["env_spec"])
        return {"id": str(spec["id"]), "kwargs": {}, "max_episode_steps": None} | spec
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(f"{folder}: metadata.json is damaged or lacks a key: {error}") from None


def named_id(folder: Path) -> str:
    return _spec(folder)["id"]


def named_task(folder: Path) -> GymTask:
    """The registered environment with the spec's id. Its entry point and wrappers are not used."""
    spec = _spec(folder)
    options = {key: value for key, value in spec["kwargs"].items() if key != "render_mode"}
    if refused := [key for key, value in options.items() if not _plain(value)]:
        raise InputError(
            f"{folder}: the environment option '{refused[0]}' names a file or a module, which a "
            "dataset may not do. Register that environment yourself and give its id with --env."
        )
    options_text = json.dumps(options, sort_keys=True)
    return GymTask(spec["id"], spec["id"], options_text, spec["max_episode_steps"])


def _flatten(space: gymnasium.Space[Any], values: Any) -> np.ndarray:
    """gymnasium.spaces.flatten, for a whole episode at once."""
    if isinstance(space, gymnasium.spaces.Dict):
        return np.hstack([_flatten(part, values[key]) for key, part in space.items()])
    if isinstance(space, gymnasium.spaces.Tuple):
        return np.hstack([_flatten(*pair) for pair in zip(space, values, strict=True)])
    if isinstance(space, gymnasium.spaces.Box):
        return np.reshape(values, (len(values), -1))
    return np.array([gymnasium.spaces.flatten(space, value) for value in values])


def read(folder: Path, task: Task) -> Dataset:
    wrapped = bool(_spec(folder).get("additional_wrappers"))
    try:
        source = minari.MinariDataset(folder / "data")
        spaces = source.observation_space, source.action_space
        observation_size, action_size = map(gymnasium.spaces.flatdim, spaces)
        rows = empty_rows(source.total_steps, observation_size, action_size)
        last, end = np.zeros(len(rows), bool), 0
        for episode in source.iterate_episodes():
            seen, actions = map(_flatten, spaces, (episode.observations, episode.actions))
            masks = 1.0 - episode.terminations
            block = stored_rows(seen[:-1], actions, seen[1:], episode.rewards, masks)
            end += len(actions)
            rows[end - len(actions) : end], last[end - 1] = block, True
    except (OSError, ValueError, KeyError, AssertionError) as error:
        raise InputError(f"{folder} is not a whole Minari dataset: {error}") from None
    require_finite(folder, "an episode", rows)
    warnings = ("The dataset's spec lists wrappers. They are not applied.",) if wrapped else ()
    return Dataset(rows[:end], observation_size, last[:end], task, "Minari", warnings)
