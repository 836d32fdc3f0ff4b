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

# D4RL's episodes run this long whatever happens.
EPISODE_ROWS = 1001
NAVIGATE_ROWS = 501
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


def moves_on(task: MazeTask) -> bool:
    """Whether an ant that has arrived goes on to another place.

    In a large maze it does not: the routes to all of its places would not fit in memory.
    """
    return not guides(task) and len(_places(task, task.data_goals)) > 1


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
    # The cell that it starts in, and which of the `_Destinations` it first heads for.
    start: jax.Array
    first: jax.Array


class _Destinations(NamedTuple):
    """The cells that a block of episodes heads for, and the `next_cells` towards each."""

    cells: jax.Array
    routes: jax.Array


def episode_rows(task: MazeTask) -> int:
    return NAVIGATE_ROWS if task.navigate else EPISODE_ROWS


def _waypoint(task: MazeTask, key: jax.Array, cell: jax.Array) -> jax.Array:
    """Where an ant aims to get to this cell. It is the same throughout an episode."""
    if task.navigate:
        return task.maze.centre(cell)
    key = jax.random.fold_in(key, cell[0] * task.maze.walls.shape[1] + cell[1])
    return task.maze.centre(cell) + task.waypoint_spread * jax.random.uniform(key, (2,), minval=-1)


def _maze_episode(
    env: AntMaze,
    task: MazeTask,
    act: Act,
    linger: int,
    file_goal: jax.Array,
    keys: _Keys,
    journey: _Journey,
    destinations: _Destinations,
) -> dict[str, jax.Array]:
    """One episode. Rewards are for `file_goal`, not for where the ant heads.

    The ant heads for a new place `task.stay` steps after each arrival. To navigate, it does so at
    once, and heads for cells' exact centres. The episode ends `linger` steps after the first
    arrival, and the column "kept" marks the rows up to then.
    """
    maze, state = task.maze, env.reset(keys.reset)
    if task.data_starts != "S":
        shift = jax.random.uniform(keys.shift, (2,), minval=-1 if task.navigate else 0)
        xy = maze.centre(journey.start) + shift
        state = state.replace(observation=state.observation.at[:2].set(xy))
    state = state.replace(hidden=state.hidden.replace(goal=file_goal))
    (cells, routes), drawn = destinations, env.draw_goal(keys.goal)
    rows, stay = episode_rows(task), 1 if task.navigate else task.stay
    never = jnp.asarray(rows + 1)

    # The state; the rows left in the episode; which of `cells` the ant heads for, and for how long.
    Carry = tuple[EnvState, jax.Array, jax.Array, jax.Array]

    def step(carry: Carry, key: jax.Array) -> tuple[Carry, dict[str, jax.Array]]:
        state, left, pick, wait = carry
        way_key, action_key = jax.random.split(key)
        xy, goal = state.observation[:2], drawn + maze.centre(cells[pick]) - maze.centre(maze.goal)
        ahead = routes[pick, *maze.cell_at(xy)]
        waypoint = jnp.where((ahead == cells[pick]).all(), goal, _waypoint(task, keys.shift, ahead))
        action = act(action_key, state.observation, waypoint - xy)
        arrived = jnp.linalg.norm(goal - xy) <= GOAL_RADIUS
        left = jnp.where(arrived, left.clip(max=linger), left)
        if moves_on(task):
            wait = jnp.where(arrived, wait.clip(max=stay), wait) - 1
            another = jax.random.randint(way_key, (), 0, len(cells)), never
            pick, wait = select(wait == 0, another, (pick, wait))
        after = env.step(state, action, left > 0)
        marks = {"infos/goal": goal, "timeouts": left == 1, "kept": left > 0}
        return (after, left - 1, pick, wait), row_of(state, action, after) | marks

    start = state, jnp.where(journey.active, rows, 0), journey.first, never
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
    @functools.partial(jax.vmap, in_axes=(0, 0, None))
    def block(number: jax.Array, journey: _Journey, to: _Destinations) -> dict[str, jax.Array]:
        file_goal, keys = (
            env.draw_goal(key_for(data.seed, Stream.DATA)),
            _Keys.of(data.seed, number),
        )
        return _maze_episode(env, task, act, linger, file_goal, keys, journey, to)

    first = rows = 0
    while rows < data.rows:
        numbers = np.arange(first, first + size)
        cells, picks = jax.device_get(ends(numbers))
        if moves_on(task):
            needed = np.arange(len(goals))
        else:
            needed, picks = picks, np.arange(size)
        to = _Destinations(goals[needed], np.array([route(pick) for pick in needed.tolist()]))  # type: ignore[arg-type]
        columns = jax.device_get(block(numbers, _Journey(numbers < episodes, cells, picks), to))  # type: ignore[arg-type]
        kept = columns.pop("kept")
        yield {name: column[kept] for name, column in columns.items()}
        first, rows = first + size, rows + kept.sum()
