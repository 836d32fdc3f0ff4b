"""MuJoCo's C engine, stepping every vmapped robot in one batched callback."""

import collections
import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco.batch import Batch

from fastfocus.physics.callbacks import on_host
from fastfocus.physics.robot import Robot, add_wall

# By engine. A Batch serves one caller at a time, and several devices call back at once. They are
# not thread-local: XLA's threads lose their Python state after each callback.
_idle: dict["CEngine", list["_Simulations"]] = collections.defaultdict(list)


@functools.cache
def movable_wall_model(robot: Robot) -> mujoco.MjModel:
    spec = robot.spec()
    for _ in range(robot.walls):
        add_wall(spec, spec.worldbody.add_body(mocap=True))
    return spec.compile()


class _Simulations:
    """A Batch, and where its arrays lie in a row of inputs.

    A small robot's step is so short that working these out each time would be a sixth of it.
    """

    def __init__(self, engine: "CEngine", size: int) -> None:
        self.batch = batch = Batch(movable_wall_model(engine.robot), size, engine.threads)
        arrays = [batch.qpos, batch.qvel, batch.qacc_warmstart, batch.ctrl]
        arrays += [batch.mocap_pos[:, wall] for wall in range(engine.robot.walls)]
        edges = itertools.pairwise(itertools.accumulate((x.shape[1] for x in arrays), initial=0))
        self.fields = [(x, slice(*ends)) for x, ends in zip(arrays, edges, strict=True)]

    def step(self, rows: np.ndarray, substeps: int) -> None:
        """Replaces each row's qpos, qvel and warm start."""
        count = len(rows)
        for array, columns in self.fields:
            array[:count] = rows[:, columns]
        self.batch.step(None if count == self.batch.nsim else np.arange(count), nstep=substeps)
        for array, columns in self.fields[:3]:
            rows[:, columns] = array[:count]


@dataclasses.dataclass(frozen=True)
class CEngine:
    robot: Robot
    # 0 means every core.
    threads: int = 0

    def __call__(
        self,
        state: jax.Array,
        warmstart: jax.Array,
        action: jax.Array,
        walls: jax.Array,
        active: jax.Array,
    ) -> tuple[jax.Array, jax.Array]:
        both = jnp.concatenate([state, warmstart])
        inputs = jnp.concatenate([both, action, walls.ravel(), active[None]])
        both = on_host(self._step, inputs, jax.ShapeDtypeStruct(both.shape, both.dtype))
        return both[: state.size], both[state.size :]

    def _step(self, inputs: np.ndarray) -> np.ndarray:
        """Keeps nothing between calls. A robot that is inactive or not finite comes back as NaN."""
        robot, live = self.robot, (inputs[..., -1] > 0) & np.isfinite(inputs).all(-1)
        width, rows = robot.positions + 2 * robot.velocities, inputs[live]
        result = np.full((*live.shape, width), np.nan, inputs.dtype)
        if len(rows):
            idle = _idle[self]
            try:
                simulations = idle.pop()
            except IndexError:
                simulations = None
            if simulations is None or simulations.batch.nsim < len(rows):
                simulations = _Simulations(self, len(rows))
            simulations.step(rows, robot.substeps)
            idle.append(simulations)
            result[live] = rows[:, :width]
        return result
