"""Walks ants through a maze and returns D4RL's columns, a block of episodes at a time."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fastfocus import blocks
from fastfocus.blocks import select
from fastfocus.config.settings import Data
from fastfocus.datasets.columns import Columns
from fastfocus.physics.c_engine import CEngine
from fastfocus.randomness import Stream, key_for
from fastfocus.tasks.antmaze.env import AntMaze
from fastfocus.tasks.antmaze.maze import GOAL_RADIUS, NEIGHBOURS, Maze
from fastfocus.tasks.antmaze.task import MazeTask
from fastfocus.tasks.environment import EnvState
from fastfocus.tasks.interface import Act
from fastfocus.tasks.rollouts import row_of

# D4RL's episodes run this long whatever happens, so ants loiter and lie on their backs.
EPISODE_ROWS = 1001
NAVIGATE_ROWS = 501
# In D4RL's recipe, the most that a waypoint is off its cell's centre along each axis, in metres. A
# cell reaches 2, so some ants run into walls and some stay stuck, as those of D4RL's clumsier
# collector do. With no such rows, IQL's value rises towards any wall that has the goal behind it.
WAYPOINT_SPREAD = 2.5
_MOVES = np.array([(0, 0), *NEIGHBOURS])
# In cells of floor. D4RL's largest has 46.
_LARGE_MAZE = 100
# In all the routes of a block of episodes.
_ROUTE_CELLS = 20_000_000


def next_cells(maze: Maze, goal: np.ndarray) -> np.ndarray:
    """(rows, columns, 2): the next cell on a shortest way to the goal, or the goal."""
    distance, here = maze.distances(goal), np.moveaxis(np.indices(maze.walls.shape), 0, -1)
    beside = [np.roll(distance, -move, axis=(0, 1)) for move in _MOVES]
    return (here + _MOVES[np.argmin(beside, axis=0)]).astype(np.int32)


def guides(task: MazeTask) -> bool:
    """Whether every tenth ant starts near the goal and heads for it. In a large maze few would."""
    return bool((~task.maze.walls).sum() > _LARGE_MAZE)


def _places(task: MazeTask, marks: str) -> np.ndarray:
    """A maze may hold closed-off cells, which no episode starts in or heads for."""
    cells = task.maze.cells(marks)
    return cells[np.isfinite(task.maze.distances(task.maze.start))[tuple(cells.T)]]


class _Keys(NamedTuple):
    """An episode's random keys, by purpose."""

    reset: jax.Array
    start: jax.Array
    shift: jax.Array
    pick: jax.Array
    goal: jax.Array
    steps: jax.Array

    @classmethod
    def of(cls, seed: int, number: jax.Array) -> "_Keys":
        return cls(*jax.random.split(key_for(seed, Stream.DATA, number + 1), 6))


class _Journey(NamedTuple):
    active: jax.Array
    # The cell that it starts in, and which of the task's data goals it first heads for.
    start: jax.Array
    first: jax.Array
    # The `next_cells` towards each of those goals if it navigates, and otherwise only the first.
    routes: jax.Array


def episode_rows(task: MazeTask) -> int:
    return NAVIGATE_ROWS if task.navigate else EPISODE_ROWS


def _waypoint(task: MazeTask, key: jax.Array, cell: jax.Array) -> jax.Array:
    """Where an ant aims to get to this cell. It is the same throughout an episode."""
    if task.navigate:
        return task.maze.centre(cell)
    key = jax.random.fold_in(key, cell[0] * task.maze.walls.shape[1] + cell[1])
    return task.maze.centre(cell) + WAYPOINT_SPREAD * jax.random.uniform(key, (2,), minval=-1)


def _maze_episode(
    env: AntMaze,
    task: MazeTask,
    act: Act,
    linger: int,
    file_goal: jax.Array,
    keys: _Keys,
    journey: _Journey,
) -> dict[str, jax.Array]:
    """One episode. Rewards are for `file_goal`, not for where the ant heads.

    In D4RL's recipe the ant heads for one place. To navigate, it heads for cells' exact centres,
    and for a new one on each arrival. The episode ends `linger` steps after the first arrival, and
    the column "kept" marks the rows up to then.
    """
    maze, state = task.maze, env.reset(keys.reset)
    if task.data_starts != "S":
        shift = jax.random.uniform(keys.shift, (2,), minval=-1 if task.navigate else 0)
        xy = maze.centre(journey.start) + shift
        state = state.replace(observation=state.observation.at[:2].set(xy))
    state = state.replace(hidden=state.hidden.replace(goal=file_goal))
    cells, drawn = jnp.asarray(_places(task, task.data_goals)), env.draw_goal(keys.goal)

    # The state, how many rows the episode has left, and which of `cells` the ant heads for.
    Carry = tuple[EnvState, jax.Array, jax.Array]

    def step(carry: Carry, key: jax.Array) -> tuple[Carry, dict[str, jax.Array]]:
        state, left, pick = carry
        way_key, action_key = jax.random.split(key)
        xy, goal = state.observation[:2], drawn + maze.centre(cells[pick]) - maze.centre(maze.goal)
        ahead = journey.routes[pick if task.navigate else 0, *maze.cell_at(xy)]
        waypoint = jnp.where((ahead == cells[pick]).all(), goal, _waypoint(task, keys.shift, ahead))
        action = act(action_key, state.observation, waypoint - xy)
        arrived = jnp.linalg.norm(goal - xy) <= GOAL_RADIUS
        left = jnp.where(arrived, left.clip(max=linger), left)
        if task.navigate:
            pick = jnp.where(arrived, jax.random.randint(way_key, (), 0, len(cells)), pick)
        after = env.step(state, action, left > 0)
        marks = {"infos/goal": goal, "timeouts": left == 1, "kept": left > 0}
        return (after, left - 1, pick), row_of(state, action, after) | marks

    rows = episode_rows(task)
    start = state, jnp.where(journey.active, rows, 0), journey.first
    return jax.lax.scan(step, start, jax.random.split(keys.steps, rows))[1]


def maze_blocks(env: AntMaze, task: MazeTask, act: Act, data: Data) -> Iterator[Columns]:
    linger = min(data.linger or episode_rows(task), episode_rows(task))
    # No episode is shorter than `linger`, so these are enough.
    episodes = -(-data.rows // linger)
    # On the C engine the size is fixed, so that a file's rows do not depend on its length. A stop
    # is heard between blocks, so on a CPU the slower MJX has smaller ones.
    most = min(32 if blocks.on_cpu() else 2000, _ROUTE_CELLS // task.maze.walls.size)
    size = 100 if isinstance(env.engine, CEngine) else min(episodes, most)

    maze, starts, goals = task.maze, _places(task, task.data_starts), _places(task, task.data_goals)
    near = np.argwhere(maze.distances(maze.goal) <= 2)
    route = functools.lru_cache(size)(lambda pick: next_cells(maze, goals[pick]))

    @jax.jit
    @jax.vmap
    def ends(number: jax.Array) -> tuple[jax.Array, jax.Array]:
        keys, guided = _Keys.of(data.seed, number), guides(task) & (number % 10 == 0)
        drawn = (
            jax.random.choice(keys.start, starts),
            jax.random.randint(keys.pick, (), 0, len(goals)),
        )
        to_goal = jax.random.choice(keys.start, near), (goals == maze.goal).all(1).argmax()
        return select(guided, to_goal, drawn)

    @jax.jit
    @jax.vmap
    def block(number: jax.Array, journey: _Journey) -> dict[str, jax.Array]:
        file_goal, keys = (
            env.draw_goal(key_for(data.seed, Stream.DATA)),
            _Keys.of(data.seed, number),
        )
        return _maze_episode(env, task, act, linger, file_goal, keys, journey)

    first = rows = 0
    while rows < data.rows:
        numbers = np.arange(first, first + size)
        cells, picks = jax.device_get(ends(numbers))
        # Only the routes that these episodes need: all of a large maze's would not fit in memory.
        needed = [range(len(goals)) if task.navigate else [pick] for pick in picks.tolist()]
        routes = np.array([list(map(route, own)) for own in needed])
        columns = jax.device_get(block(numbers, _Journey(numbers < episodes, cells, picks, routes)))  # type: ignore[arg-type]
        kept = columns.pop("kept")
        yield {name: column[kept] for name, column in columns.items()}
        first, rows = first + size, rows + kept.sum()
