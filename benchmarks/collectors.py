"""How generated data differs from that of the policy which collected D4RL's."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from measuring import Result, markdown

from fastfocus.config.settings import Data, TaskSettings
from fastfocus.datasets.generating import Recipe
from fastfocus.reporting.statistics import Estimate, mean, share
from fastfocus.tasks.antmaze import walker
from fastfocus.tasks.antmaze.ant import ACTION_SECONDS
from fastfocus.tasks.antmaze.collecting import EPISODE_ROWS, next_cells
from fastfocus.tasks.antmaze.env import overturned
from fastfocus.tasks.antmaze.maze import GOAL_RADIUS
from fastfocus.tasks.antmaze.task import SHIPPED_WALKER, MazeTask
from fastfocus.tasks.environment import EnvState
from fastfocus.tasks.interface import Collector
from fastfocus.tasks.registry import find_task
from fastfocus.tasks.rollouts import add_noise

LINGER = 50
# D4RL's waypoints lie in a square of 1 m, and its ants stay where they arrive.
D4RL_RECIPE: dict[str, Any] = {"waypoint_spread": 0.5, "stay": EPISODE_ROWS}
CROSSING_STEPS = 2000


def d4rl_collector(path: Path) -> Collector:
    """Two ReLU layers over all but the ant's place, and the way to go at length 10."""
    weights = dict(np.load(path))

    def act(key: jax.Array, observation: jax.Array, direction: jax.Array | None) -> jax.Array:
        assert direction is not None
        x = jnp.concatenate([observation[2:], 10 * direction / (jnp.linalg.norm(direction) + 1e-8)])
        for layer in "01":
            x = jax.nn.relu(x @ weights[f"w{layer}"] + weights[f"b{layer}"])
        centre, log_std = (x @ weights[f"w_{y}"] + weights[f"b_{y}"] for y in ("mean", "log_std"))
        return jnp.tanh(centre + jnp.exp(log_std.clip(-20, 2)) * jax.random.normal(key, (8,)))

    return Collector("D4RL's policy", act)


def ratio(sums: np.ndarray, counts: np.ndarray) -> Estimate:
    """Of two totals over episodes, with an interval by the delta method."""
    value = sums.sum() / counts.sum()
    return mean(value + (sums - value * counts) / counts.mean()).within(0, np.inf)


@dataclasses.dataclass(frozen=True)
class Episodes:
    """Arrays of (episodes, steps)."""

    observations: np.ndarray
    rewards: np.ndarray
    # Whether it has been at the place that it now heads for.
    arrived: np.ndarray
    # Whether the episode has this step. Shorter ones are padded with zeros.
    kept: np.ndarray

    @classmethod
    def of(
        cls, task: MazeTask, source: Collector, count: int, linger: int | None = None
    ) -> "Episodes":
        blocks = Recipe(
            task, Data(rows=count * EPISODE_ROWS, linger=linger), "d4rl", source
        ).blocks()
        episodes: list[np.ndarray] = []
        while len(episodes) < count:
            block = next(blocks)
            ones = np.ones(len(block["rewards"]))
            rows = np.c_[block["observations"], block["infos/goal"], block["rewards"], ones]
            episodes += np.split(rows, np.flatnonzero(block["timeouts"]) + 1)[:-1]
        padded = np.array(
            [np.pad(x, ((0, EPISODE_ROWS - len(x)), (0, 0))) for x in episodes[:count]]
        )
        observations, goals, kept = padded[..., :-4], padded[..., -4:-2], padded[..., -1] > 0
        there = kept & (np.linalg.norm(observations[..., :2] - goals, axis=-1) <= GOAL_RADIUS)
        journey = 1 + np.diff(goals, axis=1, prepend=goals[:, :1]).any(-1).cumsum(1)
        arrived = np.maximum.accumulate(there * journey, axis=1) == journey
        return cls(observations, padded[..., -2], arrived, kept)

    def summary(self) -> Result:
        kept, arrives, fallen = self.kept, self.arrived.max(1), overturned(self.observations)
        walking = (kept & ~self.arrived & ~fallen)[:, 1:]
        speeds = np.linalg.norm(np.diff(self.observations[..., :2], axis=1), axis=-1)
        shares = {"loitering": self.arrived, "overturned": fallen, "rewarded": self.rewards}
        return {
            "arrives, %": Estimate(*(100 * x for x in share([[each] for each in arrives]))).text(
                ".0f"
            ),
            "median steps": int(np.median(self.arrived[arrives].argmax(1))),
            "speed, m/s": ratio((speeds * walking).sum(1), ACTION_SECONDS * walking.sum(1)).text(),
        } | {
            f"{name} rows, %": ratio(100 * (rows * kept).sum(1), kept.sum(1)).text(".1f")
            for name, rows in shares.items()
        }


def crosses_giant(walker_file: Path, episodes: int) -> Result:
    """From start to goal in each of the five tasks, acting as in OGBench's recipe."""
    arrivals = []
    for number in range(1, 6):
        task: Any = find_task(f"antmaze-giant-navigate-singletask-task{number}-v0")
        keys = jax.random.split(jax.random.key(number), -(-episodes // 5))
        walk = functools.partial(_cross, task, task.collector_from(walker_file))
        arrivals += jax.jit(jax.vmap(walk))(keys).tolist()
    steps = [each for each in arrivals if each < CROSSING_STEPS]
    arrives = share([[each < CROSSING_STEPS] for each in arrivals])
    return {
        "arrives, %": Estimate(*(100 * x for x in arrives)).text(".0f"),
        "median steps": int(np.median(steps)) if steps else None,
    }


def _cross(task: MazeTask, source: Collector, key: jax.Array) -> jax.Array:
    """How many steps it took."""
    env, maze = task.build_env(TaskSettings(episode_steps=CROSSING_STEPS), "mujoco"), task.maze
    route = jnp.asarray(next_cells(maze, maze.goal))

    def step(state: EnvState, key: jax.Array) -> tuple[EnvState, None]:
        xy = state.observation[:2]
        action = source.act(key, state.observation, maze.centre(route[*maze.cell_at(xy)]) - xy)
        return env.step(state, add_noise(key, action, task.data_noise), ~state.done), None

    keys = jax.random.split(key, CROSSING_STEPS + 1)
    return jax.lax.scan(step, env.reset(keys[0]), keys[1:])[0].steps


def main(
    controller: Path | None = None,
    envs: tuple[str, ...] = ("antmaze-umaze", "antmaze-medium-diverse"),
    episodes: int = 300,
    walker_file: Path = SHIPPED_WALKER,
) -> None:
    """Collects episodes with each policy in the same simulator, D4RL's by its own recipe.

    Args:
        controller: An .npz of D4RL's policy: w0, b0, w1, b1, w_mean, b_mean, w_log_std, b_log_std.
        envs: The tasks.
        episodes: For each task and policy.
        walker_file: From `data train-walker`.
    """
    rows = []
    for name in envs:
        task = find_task(name)
        assert isinstance(task, MazeTask)
        found = {
            label: Episodes.of(task, walker.collector(walker_file), episodes, linger).summary()
            for label, linger in (("walker", None), (f"walker, linger {LINGER}", LINGER))
        }
        if controller:
            theirs = dataclasses.replace(task, **D4RL_RECIPE), d4rl_collector(controller)
            found["D4RL's policy"] = Episodes.of(*theirs, episodes).summary()
        rows += [{"task": name, "collector": label} | row for label, row in found.items()]
    giant = {"task": "across OGBench's giant", "collector": "walker"}
    print(markdown([*rows, giant | crosses_giant(walker_file, episodes)]))


if __name__ == "__main__":
    tyro.cli(main)
