"""Refuses data that does not belong to its task, and names the cause."""

from collections.abc import Callable

import jax
import numpy as np

from fastfocus.config import settings
from fastfocus.datasets.dataset import Dataset
from fastfocus.errors import InputError
from fastfocus.sim.maze import CELL, Maze
from fastfocus.sim.tasks import MazeTask, build_env

# An ant covers at most about 0.4 m in a step.
LONGEST_STRIDE = 1.5
IN_WALLS_LIMIT = 0.005
# Other MuJoCo versions reach 0.2.
ERROR_LIMIT = 0.35
_ERROR_ROWS = 512
# How much each coordinate of an observation typically changes in one step of walking.
STEP_SCALE = np.concatenate(
    [
        [0.09, 0.09, 0.07, 0.03, 0.05, 0.05, 0.05],
        np.tile([0.27, 0.18], 4),
        [0.55, 0.55, 0.96, 1.55, 1.55, 1.22],
        np.tile([2.9, 2.3], 4),
    ]
)
_MIRRORS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "x is negated": lambda xy: xy * [-1, 1],
    "y is negated": lambda xy: xy * [1, -1],
    "x and y are swapped": lambda xy: xy[:, ::-1],
}


def one_step_errors(data: Dataset) -> np.ndarray:
    """For evenly spaced rows, the scaled RMS gap between our simulator and the stored next row."""
    at = np.linspace(0, len(data) - 1, _ERROR_ROWS).astype(int)
    env = build_env(data.task, settings.Task(), "mujoco")

    def step(observation: jax.Array, action: jax.Array) -> jax.Array:
        return env.step(env.state_from(observation, jax.random.key(0)), action).observation  # type: ignore[attr-defined]

    ours = np.asarray(jax.jit(jax.vmap(step))(data.observations[at], data.actions[at]))
    errors = np.sqrt(np.square((ours - data.next_observations[at]) / STEP_SCALE).mean(1))
    return np.nan_to_num(errors, nan=np.inf)


def _share_in_walls(maze: Maze, xy: np.ndarray) -> float:
    return float(maze.walls[tuple(maze.cell_at(xy).T)].mean())


def _maze_fault(data: Dataset, task: MazeTask) -> str | None:
    maze, xy, next_xy = task.maze, data.observations[:, :2], data.next_observations[:, :2]
    strides = np.linalg.norm(next_xy - xy, axis=1)
    if jumps := int((strides > LONGEST_STRIDE).sum()):
        return (
            f"the ant jumps up to {strides.max():.1f} m in one step ({jumps:,} times), so its "
            "time-outs are out of step with its resets, as in D4RL's v0 files. Use the v2 file, "
            "or set 'timeouts' on the last row of each episode."
        )
    if not np.isin(data.rewards, (0, 1)).all():
        return (
            f"its rewards run from {data.rewards.min():g} to {data.rewards.max():g}, so they are "
            "already shifted or scaled. Store them as 0 and 1; --task.reward-scale and "
            "--task.reward-bias do the rest."
        )
    if (share := _share_in_walls(maze, xy)) > IN_WALLS_LIMIT:
        for name, mirror in _MIRRORS.items():
            if _share_in_walls(maze, mirror(xy)) <= IN_WALLS_LIMIT:
                return (
                    f"it comes from a mirrored maze: it fits {task.name} only if {name}. "
                    "Use data recorded in this maze."
                )
        return (
            f"{share:.1%} of its rows lie inside the walls of {task.name}, so it comes from "
            "another maze or has another origin. Name its own maze with --env."
        )
    if not data.rewards.any():
        return (
            "it has no rewarded row, so nothing can be learned from it. Use more data, or relabel "
            "it with 1 where the ant is within 0.5 m of the goal."
        )
    rewarded = np.median(next_xy[data.rewards > 0], axis=0)
    if np.abs(rewarded - (goal := maze.centre(maze.goal))).max() > CELL * 0.75:
        return (
            f"it is rewarded near ({rewarded[0]:.1f}, {rewarded[1]:.1f}), but the goal of "
            f"{task.name} is near ({goal[0]:g}, {goal[1]:g}), so it comes from another maze or a "
            "mirrored one. Name its own maze with --env."
        )
    if data.masks.all():
        return "no row is terminal. Set 'terminals' on the rewarded rows, as D4RL does."
    if (error := np.median(one_step_errors(data))) > ERROR_LIMIT:
        return (
            f"it disagrees with our simulator (median one-step error {error:.2f}, limit "
            f"{ERROR_LIMIT}), so it comes from another robot, such as Minari's ant, or is "
            "mirrored. Use data recorded with D4RL's ant."
        )
    return None


def check_sizes(source: object, data: Dataset) -> None:
    env = build_env(data.task, settings.Task(episode_steps=1), "mujoco")
    sizes = data.observation_size, data.actions.shape[1]
    if sizes != (env.observation_size, env.action_size):
        raise InputError(
            f"{source} has observations of {sizes[0]} numbers and actions of {sizes[1]}, but "
            f"{data.task.name} has {env.observation_size} and {env.action_size}, so it comes from "
            "another robot. Name its own environment with --env."
        )


def check_maze_data(source: object, data: Dataset) -> None:
    if isinstance(data.task, MazeTask) and (fault := _maze_fault(data, data.task)):
        raise InputError(f"{source} cannot be used: {fault}")
