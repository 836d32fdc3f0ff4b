"""Collects data by OGBench's three recipes. The ants' paths do not depend on the task's number."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fastfocus import blocks
from fastfocus.config.settings import Data
from fastfocus.datasets.columns import Columns
from fastfocus.physics.c_engine import CEngine
from fastfocus.randomness import Stream, key_for
from fastfocus.tasks.antmaze.collecting import next_cells
from fastfocus.tasks.antmaze.env import AntMaze
from fastfocus.tasks.antmaze.maze import GOAL_RADIUS, Maze
from fastfocus.tasks.antmaze.ogbench import OgbenchTask
from fastfocus.tasks.antmaze.task import ANYWHERE
from fastfocus.tasks.environment import EnvState
from fastfocus.tasks.interface import Act
from fastfocus.tasks.rollouts import row_of

_STITCH_CELLS = 4
_EXPLORE_STEPS = 10
# On a CPU, the rows between which a stop is heard.
_BLOCK_ROWS = 32_100


class _Places(NamedTuple):
    # The floor, as (cells, 2).
    cells: jax.Array
    # The `next_cells` towards each.
    routes: jax.Array
    # (cells, cells): whether an ant that starts in the first may head for the second.
    goals: jax.Array


def episode_rows(task: OgbenchTask) -> int:
    navigate = 2001 if "giant" in task.name else 1001
    return {"navigate": navigate, "stitch": 201, "explore": 501}[task.style]


def _places(maze: Maze, style: str) -> _Places:
    cells = maze.cells(ANYWHERE)
    if style == "stitch":
        goals = np.array([maze.distances(cell)[tuple(cells.T)] == _STITCH_CELLS for cell in cells])
    else:
        up, down, left, right = (
            maze.walls[tuple((cells + move).T)] for move in ((-1, 0), (1, 0), (0, -1), (0, 1))
        )
        corridor = (up == down) & (left == right) & (up != left)
        goals = np.tile(~corridor, (len(cells), 1))
    routes = np.array([next_cells(maze, cell) for cell in cells])
    return _Places(*map(jnp.asarray, (cells, routes, goals)))


def _episode(
    env: AntMaze, task: OgbenchTask, act: Act, places: _Places, key: jax.Array, active: jax.Array
) -> dict[str, jax.Array]:
    reset_key, start_key, shift_key, goal_key, turn_key, steps_key = jax.random.split(key, 6)
    maze, rows = task.maze, episode_rows(task)
    start = jax.random.randint(start_key, (), 0, len(places.cells))
    xy = maze.centre(places.cells[start]) + jax.random.uniform(shift_key, (2,), minval=-1)
    state = env.reset(reset_key)
    state = state.replace(observation=state.observation.at[:2].set(xy))

    def drawn(key: jax.Array) -> jax.Array:
        return jax.random.categorical(key, jnp.log(places.goals[start].astype(jnp.float32)))

    # The state, and which of the cells the ant heads for.
    Carry = tuple[EnvState, jax.Array]

    def step(carry: Carry, number: jax.Array) -> tuple[Carry, dict[str, jax.Array]]:
        state, pick = carry
        action_key, pick_key = jax.random.split(jax.random.fold_in(steps_key, number))
        xy, goal = state.observation[:2], maze.centre(places.cells[pick])
        way = maze.centre(places.routes[pick, *maze.cell_at(xy)]) - xy
        if task.style == "explore":
            way = jax.random.normal(jax.random.fold_in(turn_key, number // _EXPLORE_STEPS), (2,))
        action = act(action_key, state.observation, way)
        after = env.step(state, action, active)
        if task.style == "navigate":
            arrived = jnp.linalg.norm(after.observation[:2] - goal) <= GOAL_RADIUS
            pick = jnp.where(arrived, drawn(pick_key), pick)
        marks = {"infos/goal": goal, "timeouts": number == rows - 1}
        return (after, pick), row_of(state, action, after) | marks

    return jax.lax.scan(step, (state, drawn(goal_key)), jnp.arange(rows))[1]


def ogbench_blocks(env: AntMaze, task: OgbenchTask, act: Act, data: Data) -> Iterator[Columns]:
    episodes, size = -(-data.rows // episode_rows(task)), _BLOCK_ROWS // episode_rows(task)
    if not (blocks.on_cpu() or isinstance(env.engine, CEngine)):
        size = min(episodes, 2000)
    episode = functools.partial(_episode, env, task, act, _places(task.maze, task.style))

    @jax.jit
    @jax.vmap
    def block(number: jax.Array, active: jax.Array) -> dict[str, jax.Array]:
        return episode(key_for(data.seed, Stream.DATA, number + 1), active)

    for first in range(0, episodes, size):
        numbers = np.arange(first, first + size)
        columns = jax.device_get(block(numbers, numbers < episodes))
        yield {name: np.concatenate(x[: episodes - first]) for name, x in columns.items()}
