"""Rolls out a collector and returns D4RL's columns, a block of episodes at a time."""

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from fastfocus.config.settings import Data
from fastfocus.randomness import Stream, key_for
from fastfocus.sim.antmaze import AntMaze
from fastfocus.sim.c_engine import CEngine
from fastfocus.sim.interface import State, restart_if_done
from fastfocus.sim.maze import GOAL_RADIUS, NEIGHBOURS, Maze
from fastfocus.sim.tasks import MazeTask

if TYPE_CHECKING:
    from fastfocus.sim.gym_env import GymEnv

# (key, observation, direction of the next waypoint or None) -> action
Collector = Callable[[jax.Array, jax.Array, jax.Array | None], jax.Array]
Columns = dict[str, np.ndarray]
# D4RL's episodes run this long whatever happens, so ants loiter and lie on their backs.
EPISODE_ROWS = 1001
NAVIGATE_ROWS = 501
_GYM_ROWS = 5000


def next_cells(maze: Maze, goals: np.ndarray) -> np.ndarray:
    """(goals, rows, columns, 2): the next cell on a shortest way to each goal, or the goal."""
    moves = np.array([(0, 0), *NEIGHBOURS])
    here = np.moveaxis(np.indices(maze.walls.shape), 0, -1)
    tables = []
    for goal in goals:
        distance = maze.distances(goal)
        beside = [np.roll(distance, -move, axis=(0, 1)) for move in moves]
        tables.append(here + moves[np.argmin(beside, axis=0)])
    return np.array(tables)


def episode_rows(task: MazeTask) -> int:
    return NAVIGATE_ROWS if task.navigate else EPISODE_ROWS


def maze_episode(
    env: AntMaze,
    task: MazeTask,
    collector: Collector,
    linger: int,
    file_goal: jax.Array,
    key: jax.Array,
    active: jax.Array,
) -> dict[str, jax.Array]:
    """One episode. Rewards are for `file_goal`, not for where the ant heads.

    In D4RL's recipe the ant heads for one place. To navigate, it heads for cells' exact centres,
    and for a new one on each arrival. The episode ends `linger` steps after the first arrival, and
    the column "kept" marks the rows up to then.
    """
    maze = task.maze
    # A maze may hold closed-off cells, which no episode starts in or heads for.
    connected = np.isfinite(maze.distances(maze.start))
    starts, goals = (
        cells[connected[tuple(cells.T)]]
        for cells in map(maze.cells, (task.data_starts, task.data_goals))
    )
    reset_key, start_key, shift_key, pick_key, goal_key, steps_key = jax.random.split(key, 6)
    state = env.reset(reset_key)
    if task.data_starts != "S":
        shift = jax.random.uniform(shift_key, (2,), minval=-1 if task.navigate else 0)
        xy = maze.centre(jax.random.choice(start_key, starts)) + shift
        state = state.replace(observation=state.observation.at[:2].set(xy))
    state = state.replace(hidden=state.hidden.replace(goal=file_goal))
    cells, routes = jnp.asarray(goals), jnp.asarray(next_cells(maze, goals))
    drawn = env.draw_goal(goal_key)

    # The state, how many rows the episode has left, and which of `cells` the ant heads for.
    Carry = tuple[State, jax.Array, jax.Array]

    def step(carry: Carry, key: jax.Array) -> tuple[Carry, dict[str, jax.Array]]:
        state, left, pick = carry
        way_key, action_key = jax.random.split(key)
        xy, goal = state.observation[:2], drawn + maze.centre(cells[pick]) - maze.centre(maze.goal)
        ahead = routes[pick, *maze.cell_at(xy)]
        waypoint = maze.centre(ahead) + (0 if task.navigate else jax.random.uniform(way_key, (2,)))
        waypoint = jnp.where((ahead == cells[pick]).all(), goal, waypoint)
        action = collector(action_key, state.observation, waypoint - xy)
        arrived = jnp.linalg.norm(goal - xy) <= GOAL_RADIUS
        left = jnp.where(arrived, left.clip(max=linger), left)
        if task.navigate:
            pick = jnp.where(arrived, jax.random.randint(way_key, (), 0, len(cells)), pick)
        after = env.step(state, action, left > 0)
        marks = {"infos/goal": goal, "timeouts": left == 1, "kept": left > 0}
        return (after, left - 1, pick), _row(state, action, after) | marks

    rows, first = episode_rows(task), jax.random.randint(pick_key, (), 0, len(cells))
    start = state, jnp.where(active, rows, 0), first
    return jax.lax.scan(step, start, jax.random.split(steps_key, rows))[1]


def _row(state: State, action: jax.Array, after: State) -> dict[str, jax.Array]:
    return {
        "observations": state.observation,
        "actions": action,
        "rewards": after.reward,
        "terminals": after.terminated,
    }


def maze_blocks(
    env: AntMaze, task: MazeTask, collector: Collector, data: Data
) -> Iterator[Columns]:
    linger = min(data.linger or episode_rows(task), episode_rows(task))
    # No episode is shorter than `linger`, so these are enough.
    episodes = -(-data.rows // linger)
    # On the C engine the size is fixed, so that a file's rows do not depend on its length.
    size = 100 if isinstance(env.engine, CEngine) else min(episodes, 2000)

    @jax.jit
    @jax.vmap
    def block(number: jax.Array) -> dict[str, jax.Array]:
        file_goal = env.draw_goal(key_for(data.seed, Stream.DATA))
        key = key_for(data.seed, Stream.DATA, number + 1)
        return maze_episode(env, task, collector, linger, file_goal, key, number < episodes)

    first = rows = 0
    while rows < data.rows:
        columns = jax.device_get(block(np.arange(first, first + size)))
        kept = columns.pop("kept")
        yield {name: column[kept] for name, column in columns.items()}
        first, rows = first + size, rows + kept.sum()


def gym_blocks(env: "GymEnv", collector: Collector, rows: int, seed: int) -> Iterator[Columns]:
    """One episode after another, with the environment's own actions and `next_observations`."""

    def step(state: State, number: jax.Array) -> tuple[State, dict[str, jax.Array]]:
        action_key, reset_key = jax.random.split(key_for(seed, Stream.DATA, number + 1))
        action = collector(action_key, state.observation, None)
        after = env.step(state, action)
        row = _row(state, env.centre + env.radius * action, after)
        row |= {"next_observations": after.observation, "timeouts": after.truncated}
        return restart_if_done(env, after, reset_key), row

    block = jax.jit(functools.partial(jax.lax.scan, step))
    state = env.reset(key_for(seed, Stream.DATA))
    for first in range(0, rows, _GYM_ROWS):
        state, columns = block(state, np.arange(first, min(first + _GYM_ROWS, rows)))
        yield jax.device_get(columns)
