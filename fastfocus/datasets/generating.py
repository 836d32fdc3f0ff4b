"""Writes collected data in D4RL's layout, marked as generated, and caches it."""

import dataclasses
import json
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

import h5py
import jax
import mujoco

from fastfocus import memory
from fastfocus.config import settings
from fastfocus.datasets.columns import Columns, open_hdf5
from fastfocus.errors import InputError
from fastfocus.files import ENVS, cache_folder, file_hash, one_writer, replacing, short_hash
from fastfocus.physics.engines import resolve_physics
from fastfocus.tasks.environment import Env
from fastfocus.tasks.interface import Collector, Task
from fastfocus.tasks.registry import from_description
from fastfocus.tasks.rollouts import add_noise

# Raise it when the same recipe would give other rows, so that cached files are not reused.
RECIPE_VERSION = 1


class Rows(Protocol):
    """What a generated file is written from."""

    @property
    def task(self) -> Task: ...

    @property
    def rows(self) -> int: ...

    @property
    def row_bytes(self) -> int: ...

    def description(self) -> dict[str, Any]:
        """All that makes the rows."""

    def blocks(self) -> Iterator[Columns]: ...


@dataclasses.dataclass(frozen=True)
class Recipe:
    task: Task
    data: settings.Data
    # Where the maze's goal is drawn.
    goal: str
    collector: Collector
    # A time limit for a task that has none of its own.
    episode_steps: int | None = None

    @property
    def rows(self) -> int:
        return self.data.rows

    @property
    def row_bytes(self) -> int:
        env = self.env()
        copies = 1 if self.task.longest_stride else 2  # The mazes store no next_observations.
        return 4 * (copies * env.observation_size + env.action_size + 4)

    def description(self) -> dict[str, Any]:
        given = dataclasses.asdict(self.data).items()
        fields = {name: value for name, value in given if value is not None}
        if self.episode_steps:
            fields["episode_steps"] = self.episode_steps
        return (
            fields
            | self.task.recipe_facts()
            | {
                "physics": resolve_physics(self.data.physics),
                "task": self.task.describe(),
                "goal": self.goal,
                "policy": self.collector.name,
                "robot": file_hash(ENVS / "ant.xml")[:16],
                "versions": {
                    "recipe": RECIPE_VERSION,
                    "mujoco": mujoco.__version__,
                    "jax": jax.__version__,
                },
            }
        )

    def env(self) -> Env:
        rules = settings.TaskSettings(goal=self.goal, episode_steps=self.episode_steps)  # type: ignore[arg-type]
        return self.task.build_env(rules, self.data.physics)

    def blocks(self) -> Iterator[Columns]:
        def act(key: jax.Array, observation: jax.Array, way: jax.Array | None) -> jax.Array:
            policy_key, noise_key = jax.random.split(key)
            action = self.collector.act(policy_key, observation, way)
            return add_noise(noise_key, action, self.data.noise)

        return self.task.collect(self.env(), act, self.data)


def cache_path(recipe: Rows) -> Path:
    name = re.sub(r"[^\w-]", "_", recipe.task.name)[:100]
    return cache_folder() / "data" / f"{name}-{short_hash(recipe.description(), 16)}.hdf5"


def _write(recipe: Rows, path: Path, report: Callable[[int], None]) -> None:
    """Reports the rows written so far. The file appears whole or not at all."""
    rows, done = recipe.rows, 0
    needed, free = rows * recipe.row_bytes, shutil.disk_usage(path.parent).free
    memory.require(f"Writing {rows:,} rows", needed, free, "Free some disk, or use fewer rows.")
    report(done)
    with replacing(path) as scratch, h5py.File(scratch, "w", locking=False) as file:
        file.attrs["generated_by"] = "fastfocus: generated data, not D4RL's or OGBench's"
        file.attrs["task"] = recipe.task.name
        file.attrs["recipe"] = json.dumps(recipe.description())
        for block in recipe.blocks():
            count = min(len(block["rewards"]), rows - done)
            for name, column in block.items():
                stored = file.require_dataset(name, (rows, *column.shape[1:]), column.dtype)
                stored[done : done + count] = column[:count]
            done += count
            report(done)
        file["timeouts"][-1] = True


def recipe_of(path: Path) -> dict[str, Any] | None:
    """The description of what made a file, if it was generated and is whole."""
    try:
        with open_hdf5(path) as file:
            return json.loads(file.attrs["recipe"]) if "generated_by" in file.attrs else None
    except (OSError, KeyError, ValueError):
        return None


def task_of(path: Path) -> Task | None:
    """The task that a file was generated for."""
    if (recipe := recipe_of(path)) is None:
        return None
    try:
        return from_description(recipe["task"])
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} has a damaged recipe ({error!r}). Give --env.") from None


def generate(recipe: Rows, path: Path, report: Callable[[int], None], ours: bool) -> Path:
    """Writes the file unless it is there. If it is `ours`, anything else there is replaced.

    Jobs that ask for one file wait for the first to write it, and can be stopped meanwhile.
    """

    def whole() -> bool:
        return json.dumps(recipe_of(path)) == json.dumps(recipe.description())

    if not whole():
        with one_writer(path, waiting=lambda: report(0)):
            if not whole():
                if path.exists() and not ours:
                    raise InputError(
                        f"{path} exists and holds something else. Remove it, or use another --out."
                    )
                _write(recipe, path, report)
    return path
