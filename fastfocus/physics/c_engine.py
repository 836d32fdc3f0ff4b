"""MuJoCo's C engine, stepping every vmapped robot in one batched callback."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco.batch import Batch

from fastfocus.physics.callbacks import on_host
from fastfocus.physics.robot import NEAR_WALLS, Robot, add_wall

# By engine. Not thread-local: XLA's threads lose their Python state after each callback.
_idle: dict["CEngine", list[Batch]] = collections.defaultdict(list)


@functools.cache
def movable_wall_model(robot: Robot) -> mujoco.MjModel:
    spec = robot.spec()
    for _ in range(NEAR_WALLS):
        add_wall(spec, spec.worldbody.add_body(mocap=True))
    return spec.compile()


@contextlib.contextmanager
def _borrow(engine: "CEngine", size: int) -> Iterator[Batch]:
    """A Batch serves one caller at a time, and several devices call back at once."""
    try:
        batch = _idle[engine].pop()
    except IndexError:
        batch = None
    if batch is None or batch.nsim < size:
        batch = Batch(movable_wall_model(engine.robot), size, engine.threads)
    yield batch
    _idle[engine].append(batch)


@dataclasses.dataclass(frozen=True)
class CEngine:
    robot: Robot
    # 0 means every core.
    threads: int = 0

    def __call__(
        self,
        observation: jax.Array,
        warmstart: jax.Array,
        action: jax.Array,
        walls: jax.Array,
        active: jax.Array,
    ) -> tuple[jax.Array, jax.Array]:
        state = jnp.concatenate([observation, warmstart])
        inputs = jnp.concatenate([state, action, walls.ravel(), active[None]])
        state = on_host(self._step, inputs, jax.ShapeDtypeStruct(state.shape, state.dtype))
        return state[: observation.size], state[observation.size :]

    def _step(self, inputs: np.ndarray) -> np.ndarray:
        """Keeps nothing between calls. A robot that is inactive or not finite comes back as NaN."""
        live = (inputs[..., -1] > 0) & np.isfinite(inputs).all(-1)
        model = movable_wall_model(self.robot)
        bounds = np.cumsum([model.nq, model.nv, model.nv, model.nu])
        result = np.full((*live.shape, bounds[2]), np.nan, inputs.dtype)
        count, values = int(live.sum()), np.hsplit(inputs[live][:, :-1], bounds)
        if count:
            with _borrow(self, count) as batch:
                state = (batch.qpos[:count], batch.qvel[:count], batch.qacc_warmstart[:count])
                fields = (*state, batch.ctrl[:count], batch.mocap_pos[:count])
                for field, value in zip(fields, values, strict=True):
                    field[...] = value.reshape(field.shape)
                batch.step(np.arange(count), nstep=self.robot.substeps)
                result[live] = np.hstack(state)
        return result
