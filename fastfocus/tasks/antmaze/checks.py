"""Refuses data that was not recorded with this ant in this maze, and names the cause."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np

from fastfocus.config.settings import TaskSettings
from fastfocus.datasets.dataset import Dataset
from fastfocus.physics.callbacks import finished
from fastfocus.tasks.antmaze.ant import ACTION_SECONDS
from fastfocus.tasks.antmaze.env import overturned
from fastfocus.tasks.antmaze.maze import CELL, LONGEST_STRIDE, Maze
from fastfocus.tasks.antmaze.task import MazeTask
from fastfocus.tasks.interface import Task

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


@functools.lru_cache(maxsize=1)
def _stepper(task: Task) -> Callable[[np.ndarray, np.ndarray], jax.Array]:
    env = task.build_env(TaskSettings(), "mujoco")

    def step(observation: jax.Array, action: jax.Array) -> jax.Array:
        return env.step(env.state_from(observation, jax.random.key(0)), action).observation  # type: ignore[attr-defined]

    return jax.jit(jax.vmap(step))


def _sampled(data: Dataset) -> np.ndarray:
    return np.linspace(0, len(data) - 1, _ERROR_ROWS).astype(int)


def one_step_errors(data: Dataset, actions: np.ndarray | None = None) -> np.ndarray:
    """For evenly spaced rows, the scaled RMS gap between our simulator and the stored next row.

    `actions` are for those rows, in place of their own.
    """
    at = _sampled(data)
    actions = data.actions[at] if actions is None else actions
    ours = np.asarray(finished(_stepper(data.task)(data.observations[at], actions)))
    errors = np.sqrt(np.square((ours - data.next_observations[at]) / STEP_SCALE).mean(1))
    return np.nan_to_num(errors, nan=np.inf)


def _in_walls(maze: Maze, xy: np.ndarray) -> np.ndarray:
    return maze.walls[tuple(maze.cell_at(xy).T)]


def _simulator_fault(data: Dataset) -> str | None:
    errors, at, actions = one_step_errors(data), _sampled(data), data.actions
    rows = dataclasses.replace(data, file_rows=data.file_rows[at])
    # A mistake is known by its remedy, under which the data agrees with the simulator far better.
    remedies = {
        "stored one row late": actions.take(at + 1, axis=0, mode="clip"),
        "stored one row early": actions.take(at - 1, axis=0, mode="clip"),
        "scaled": actions[at] / (np.abs(actions[at]).max() or 1),
    }
    for mistake, mended in remedies.items():
        if np.median(lower := one_step_errors(data, mended)) < np.median(errors) / 2:
            return (
                f"its actions are {mistake} ({rows.first_of(lower < errors / 2)}, of those tried). "
                "Store each as the ant took it, in the row of the observation that it was taken in."
            )
    if (error := np.median(errors)) > ERROR_LIMIT:
        return (
            f"it disagrees with our simulator (median one-step error {error:.2f}, limit "
            f"{ERROR_LIMIT}; {rows.first_of(errors > ERROR_LIMIT)}, of those tried), so it comes "
            "from another robot, such as Minari's ant, or is mirrored. Use data recorded with "
            f"{data.task.publisher}'s ant."
        )
    return None


def maze_fault(data: Dataset, task: MazeTask) -> str | None:
    maze, xy, next_xy = task.maze, data.observations[:, :2], data.next_observations[:, :2]
    strides = np.linalg.norm(next_xy - xy, axis=1)
    if (jumps := strides > LONGEST_STRIDE).any():
        return (
            f"the ant jumps up to {strides.max():.1f} m in one step ({jumps.sum():,} times, "
            f"{data.first_of(jumps)}), so its time-outs are out of step with its resets, as in "
            "D4RL's v0 files. Use the v2 file, or set 'timeouts' on the last row of each episode."
        )
    hits = data.rewards - task.maze_reward
    if (odd := ~np.isin(hits, (0, 1))).any():
        return (
            f"its rewards run from {data.rewards.min():g} to {data.rewards.max():g} "
            f"({data.first_of(odd)}), so they are already shifted or scaled. Store them as 0 and "
            "1; --task.reward-scale and --task.reward-bias do the rest."
        )
    if (walled := _in_walls(maze, xy)).mean() > IN_WALLS_LIMIT:
        for name, mirror in _MIRRORS.items():
            if _in_walls(maze, mirror(xy)).mean() <= IN_WALLS_LIMIT:
                return (
                    f"it comes from a mirrored maze: it fits {task.name} only if {name}. "
                    "Use data recorded in this maze."
                )
        return (
            f"{walled.mean():.1%} of its rows lie inside the walls of {task.name} "
            f"({data.first_of(walled)}), so it comes from another maze or has another origin. Name "
            "its own maze with --env."
        )
    if not hits.any():
        advice = (
            "The ant never came to the goal, so generate more rows."
            if data.origin == "generated"
            else "The ant never comes within 0.5 m of the goal. Use more data, or another task."
            if task.relabels
            else "Use more data, or relabel it with 1 where the ant is within 0.5 m of the goal."
        )
        return f"it has no rewarded row, so nothing can be learned from it. {advice}"
    rewarded = np.median(next_xy[hits > 0], axis=0)
    if np.abs(rewarded - (goal := maze.centre(maze.goal))).max() > CELL * 0.75:
        return (
            f"it is rewarded near ({rewarded[0]:.1f}, {rewarded[1]:.1f}), but the goal of "
            f"{task.name} is near ({goal[0]:g}, {goal[1]:g}), so it comes from another maze or a "
            "mirrored one. Name its own maze with --env."
        )
    if (wrong := data.masks == hits).any():
        cause = (
            "'terminals' is inverted"
            if wrong.mean() > 0.5
            else "'terminals' differs from 'rewards'"
        )
        cause = "no row is terminal" if data.masks.all() else cause
        return (
            f"{cause} ({data.first_of(wrong)}). The task ends exactly where it is rewarded: set "
            "'terminals' on those rows, as D4RL does, and mark other ends with 'timeouts'."
        )
    return _simulator_fault(data)


def facts(data: Dataset) -> tuple[dict[str, str], np.ndarray]:
    """See `Task.data_facts`."""
    errors, moves = one_step_errors(data), data.next_observations[:, :2] - data.observations[:, :2]
    median, high = np.quantile(errors, (0.5, 0.95), method="nearest")
    lines = {
        "Overturned rows": f"{overturned(data.observations).mean():.1%}",
        "Mean speed": f"{np.linalg.norm(moves, axis=1).mean() / ACTION_SECONDS:.2f} m/s",
        "One-step error": f"median {median:.4f}, p95 {high:.4f} against our simulator",
    }
    return lines, errors
