"""Writes collected data in D4RL's layout, marked as generated, and caches it."""

import dataclasses
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import h5py
import jax
import mujoco

from fastfocus.config import settings
from fastfocus.datasets import walker
from fastfocus.datasets.collecting import Collector, Columns, gym_blocks, maze_blocks
from fastfocus.files import ENVS, cache_folder, file_hash, replacing, short_hash, writable_folder
from fastfocus.sim.antmaze import AntMaze, resolve_physics
from fastfocus.sim.interface import Env
from fastfocus.sim.tasks import GymTask, MazeTask, Task, build_env, describe

# Raise it when the same recipe would give other rows, so that cached files are not reused.
RECIPE_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Source:
    """A policy to collect with. `name` changes whenever its actions would."""

    name: str
    # (key, observation, direction) -> action, before any noise is added.
    act: Collector


def walker_source(path: Path = walker.SHIPPED) -> Source:
    actor = walker.load(path)

    def act(key: jax.Array, observation: jax.Array, direction: jax.Array | None) -> jax.Array:
        assert direction is not None
        return walker.act(key, actor, walker.features(observation, direction))

    return Source(f"walker {file_hash(path)[:16]}", act)


def random_source(action_size: int) -> Source:
    return Source("random", lambda key, *_: jax.random.uniform(key, (action_size,), minval=-1))


@dataclasses.dataclass(frozen=True)
class Recipe:
    task: Task
    data: settings.Data
    # Where the maze's goal is drawn.
    goal: str
    source: Source

    def description(self) -> dict[str, Any]:
        """All that makes the rows."""
        given = dataclasses.asdict(self.data).items()
        return {name: value for name, value in given if value is not None} | {
            "physics": resolve_physics(self.data.physics),
            "task": describe(self.task),
            "goal": self.goal,
            "policy": self.source.name,
            "robot": file_hash(ENVS / "ant.xml")[:16],
            "versions": {
                "recipe": RECIPE_VERSION,
                "mujoco": mujoco.__version__,
                "jax": jax.__version__,
            },
        }

    def cache_path(self) -> Path:
        name = self.task.name.replace("/", "_")
        return cache_folder() / "data" / f"{name}-{short_hash(self.description(), 16)}.hdf5"

    def blocks(self) -> Iterator[Columns]:
        def collector(key: jax.Array, observation: jax.Array, way: jax.Array | None) -> jax.Array:
            policy_key, noise_key = jax.random.split(key)
            action = self.source.act(policy_key, observation, way)
            return walker.add_noise(noise_key, action, self.data.noise)

        rules = settings.Task(goal=self.goal)  # type: ignore[arg-type]
        env: Env = build_env(self.task, rules, self.data.physics)
        if isinstance(self.task, MazeTask):
            assert isinstance(env, AntMaze)
            return maze_blocks(env, self.task, collector, self.data)
        return gym_blocks(env, collector, self.data.rows, self.data.seed)  # type: ignore[arg-type]


def write(recipe: Recipe, path: Path, report: Callable[[int], None]) -> None:
    """Reports the rows written so far. The file appears whole or not at all."""
    rows, done = recipe.data.rows, 0
    report(done)
    with replacing(path) as scratch, h5py.File(scratch, "w", locking=False) as file:
        file.attrs["generated_by"] = "fastfocus: generated data, not a D4RL dataset"
        file.attrs["task"] = recipe.task.name
        file.attrs["recipe"] = json.dumps(recipe.description())
        if isinstance(recipe.task, GymTask):
            file.attrs.update(gymnasium_id=recipe.task.id, options=recipe.task.options)
        for block in recipe.blocks():
            count = min(len(block["rewards"]), rows - done)
            for name, column in block.items():
                stored = file.require_dataset(name, (rows, *column.shape[1:]), column.dtype)
                stored[done : done + count] = column[:count]
            done += count
            report(done)
        file["timeouts"][-1] = True


def cached(recipe: Recipe, report: Callable[[int], None]) -> Path:
    path = recipe.cache_path()
    while not path.exists():
        # The jobs of an array wait for the first to write it, and can be stopped meanwhile.
        lock = filelock.FileLock(writable_folder(path.parent) / f"{path.stem}.lock", timeout=1)
        try:
            with lock:
                if not path.exists():
                    write(recipe, path, report)
        except filelock.Timeout:
            report(0)
    return path
