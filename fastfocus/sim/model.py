"""The ant's MuJoCo model, and the few walls it can touch."""

from typing import Protocol

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from fastfocus.files import ENVS
from fastfocus.sim.maze import CELL, WALL_HEIGHT, Maze

POSITIONS, VELOCITIES, ACTIONS = 15, 14, 8
SUBSTEPS = 5
ACTION_SECONDS = 0.1
WALL_HALF_SIZE = np.array([CELL / 2, CELL / 2, WALL_HEIGHT / 2])
NEAR_WALLS = 3
_OUT_OF_REACH = 100.0


class Engine(Protocol):
    def __call__(
        self,
        observation: jax.Array,
        warmstart: jax.Array,
        action: jax.Array,
        walls: jax.Array,
        active: jax.Array,
    ) -> tuple[jax.Array, jax.Array]:
        """One action's physics: the next observation and the solver's next warm start.

        Where `active` is false the result means nothing, and an engine may skip the work.
        """


def ant_spec() -> mujoco.MjSpec:
    """The ant on an open floor."""
    return mujoco.MjSpec.from_string((ENVS / "ant.xml").read_text())


def add_wall(spec: mujoco.MjSpec, body: mujoco.MjsBody, xy: np.ndarray | None = None) -> None:
    wall = body.add_geom(spec.find_default("scenery"), type=mujoco.mjtGeom.mjGEOM_BOX)
    wall.size = WALL_HALF_SIZE
    if xy is not None:
        wall.pos = [*xy, WALL_HEIGHT / 2]


def whole_maze(maze: Maze) -> mujoco.MjSpec:
    """The ant among all of a maze's walls, for display. Stepping uses `near_walls`."""
    spec = ant_spec()
    for cell in maze.cells("#"):
        add_wall(spec, spec.worldbody, maze.centre(cell))
    return spec


def near_walls(maze: Maze, xy: jax.Array) -> jax.Array:
    """The centres, (3, 3), of the three cells that meet the ant's own at its nearest corner.

    The ant reaches 1.2 m and a cell is 4 m wide, so it can touch no other wall, and a step costs
    the same in any maze. The diagonal cell is last. A cell that is no wall is lifted out of reach.
    """
    cell = maze.cell_at(xy)
    towards = jnp.where(xy >= maze.centre(cell), 1, -1)[::-1]
    cells = cell + towards * jnp.array([[0, 1], [1, 0], [1, 1]])
    is_wall = jnp.asarray(maze.walls).at[cells[:, 0], cells[:, 1]].get(mode="clip")
    height = jnp.where(is_wall, WALL_HEIGHT / 2, _OUT_OF_REACH)
    return jnp.column_stack([maze.centre(cells), height])
