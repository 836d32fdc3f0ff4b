"""A robot, the walls that it can touch, and what an engine does with them."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import jax
import mujoco
import numpy as np

# A wall is an upright box that stands on the floor. An engine is given the few that are in reach.
WALL_HALF_SIZE = np.array([2.0, 2.0, 1.0])
NEAR_WALLS = 3


@dataclasses.dataclass(frozen=True)
class Robot:
    """A MuJoCo model whose joints are hinges and slides, after at most one free joint.

    One that meets walls has a geom called `floor` and a default class `scenery`, and on MJX must be
    a sphere called `torso` with capsules for limbs.
    """

    xml: Path
    # The sizes of qpos, qvel and ctrl.
    positions: int
    velocities: int
    actions: int
    # Steps of the model for each action.
    substeps: int
    # How many walls an engine is given: `NEAR_WALLS`, or none.
    walls: int = 0
    # Among walls, how many of the deepest contacts MJX keeps.
    contacts: int = 0
    # Of MJX's constraint solver, in each evaluation of the dynamics.
    newton_steps: int = 4
    # Changes the model in place, before it is compiled.
    edit: Callable[[mujoco.MjSpec], None] | None = None

    def spec(self) -> mujoco.MjSpec:
        """The robot on an open floor."""
        spec = mujoco.MjSpec.from_string(self.xml.read_text())
        if self.edit:
            self.edit(spec)
        return spec


class Engine(Protocol):
    def __call__(
        self,
        state: jax.Array,
        warmstart: jax.Array,
        action: jax.Array,
        walls: jax.Array,
        active: jax.Array,
    ) -> tuple[jax.Array, jax.Array]:
        """One action's physics: the next qpos and qvel, joined, and the solver's next warm start.

        Where `active` is false the result means nothing, and an engine may skip the work.
        """


def add_wall(spec: mujoco.MjSpec, body: mujoco.MjsBody, xy: np.ndarray | None = None) -> None:
    wall = body.add_geom(spec.find_default("scenery"), type=mujoco.mjtGeom.mjGEOM_BOX)
    wall.size = WALL_HALF_SIZE
    if xy is not None:
        wall.pos = [*xy, WALL_HALF_SIZE[2]]
