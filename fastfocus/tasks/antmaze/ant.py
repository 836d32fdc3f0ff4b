"""D4RL's ant and OGBench's, and the few walls of a maze that they can touch."""

import dataclasses

import jax
import jax.numpy as jnp
import mujoco

from fastfocus.files import ENVS
from fastfocus.physics.robot import NEAR_WALLS, WALL_HALF_SIZE, Robot, add_wall
from fastfocus.tasks.antmaze.maze import Maze

ACTION_SECONDS = 0.1
_OUT_OF_REACH = 100.0


def _weigh_capsules(spec: mujoco.MjSpec) -> None:
    """As MuJoCo does today, in place of the cylinders of ant.xml."""
    density = spec.geom("torso").density
    for geom in spec.geoms:
        geom.density = 0 if geom.type == mujoco.mjtGeom.mjGEOM_CYLINDER else density


ANT = Robot(
    ENVS / "ant.xml",
    positions=15,
    velocities=14,
    actions=8,
    substeps=5,
    walls=NEAR_WALLS,
    contacts=8,
)
OGBENCH_ANT = dataclasses.replace(ANT, edit=_weigh_capsules)


def whole_maze(maze: Maze) -> mujoco.MjSpec:
    """The ant among all of a maze's walls, for display. Stepping uses `near_walls`."""
    spec = ANT.spec()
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
    height = jnp.where(is_wall, float(WALL_HALF_SIZE[2]), _OUT_OF_REACH)
    return jnp.column_stack([maze.centre(cells), height])
