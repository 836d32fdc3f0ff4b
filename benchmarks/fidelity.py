"""How close the simulator is to D4RL's, and how often the walker arrives."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from measuring import Result, markdown

import fastfocus
from fastfocus.config.settings import Data
from fastfocus.datasets.collecting import EPISODE_ROWS
from fastfocus.datasets.generating import Recipe, walker_source
from fastfocus.sim.tasks import MazeTask, find_task

MAZES = {"umaze": "antmaze-umaze", "medium": "antmaze-medium-play", "large": "antmaze-large-play"}
KINDS = ("on the floor", "at a wall", "on its back")


def one_step_errors(physics: str, maze: str) -> Result:
    recorded = np.load(Path(__file__).parents[1] / "tests/data/physics/transitions.npz")
    env = fastfocus.make_env(MAZES[maze], physics)

    def step(observation: jax.Array, action: jax.Array) -> jax.Array:
        return env.step(env.state_from(observation, jax.random.key(0)), action).observation

    ours = jax.jit(jax.vmap(step))(recorded[f"{maze}/observations"], recorded[f"{maze}/actions"])
    errors = np.sqrt(
        np.square((ours - recorded[f"{maze}/next_observations"]) / recorded["scale"]).mean(1)
    )
    row = {"engine": physics, "maze": maze}
    for kind, name in enumerate(KINDS):
        median, high = np.quantile(errors[recorded[f"{maze}/kind"] == kind], (0.5, 0.95))
        row[name] = f"{median:.5f}, {high:.5f}"
    return row


def arrivals() -> Iterator[Result]:
    for maze, name in MAZES.items():
        task = find_task(name)
        assert isinstance(task, MazeTask)
        task = dataclasses.replace(task, data_starts="S", data_goals="G")
        (block,) = Recipe(task, Data(rows=100 * EPISODE_ROWS), "d4rl", walker_source()).blocks()
        rewards = block["rewards"].reshape(100, -1)[:, : task.episode_steps]
        last = block["observations"].reshape(100, EPISODE_ROWS, -1)[:, -1]
        yield {
            "maze": maze,
            "arrives": f"{rewards.any(1).mean():.0%}",
            "median steps": int(np.median(rewards.argmax(1)[rewards.any(1)])),
            "ends on its back": f"{(np.square(last[:, 4:6]).sum(1) > 0.5).mean():.0%}",
        }


if __name__ == "__main__":
    print(
        markdown(
            [one_step_errors(physics, maze) for physics in ("mujoco", "mjx") for maze in MAZES]
        )
    )
    print(markdown(list(arrivals())))
