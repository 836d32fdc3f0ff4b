"""MJX, stepping one ant on the device.

MJX does the dynamics, the constraints and the solve. The Runge-Kutta loop is ours so that they
compile once and not four times, and the contacts come from `contacts.py`.
"""

import contextlib
import functools
import io
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from fastfocus.sim.contacts import nearest_contacts
from fastfocus.sim.model import POSITIONS, SUBSTEPS, ant_spec

with contextlib.redirect_stdout(io.StringIO()):  # It reports that Warp is not installed.
    from mujoco import mjx

CONTACTS = 8
# Classical RK4: each stage's weight, and how far along its slope the next stage is evaluated.
_WEIGHTS = np.array([1, 2, 2, 1], np.float32) / 6
_REACH = np.array([0.5, 0.5, 1, 0], np.float32)


class _Scene(NamedTuple):
    host: mujoco.MjModel
    model: mjx.Model
    data: mjx.Data


class _Stage(NamedTuple):
    position: jax.Array
    velocity: jax.Array
    warmstart: jax.Array


@functools.cache
def _scene() -> _Scene:
    spec = ant_spec()
    spec.add_numeric(name="max_contact_points", data=[CONTACTS], size=1)
    host = spec.compile()
    floor = host.geom("floor")
    with jax.ensure_compile_time_eval():
        model, data = mjx.put_model(host, impl="jax"), mjx.make_data(host, impl="jax")
    shared = {
        "includemargin": floor.margin[0],
        "friction": floor.friction[[0, 0, 1, 2, 2]],
        "solref": floor.solref,
        "solimp": floor.solimp,
    }
    for name, value in shared.items():
        values = np.broadcast_to(value, (CONTACTS, *value.shape)).astype(np.float32)
        data = data.tree_replace({f"_impl.contact.{name}": values})
    return _Scene(host, model, data)


def _acceleration(stage: _Stage, action: jax.Array, walls: jax.Array) -> jax.Array:
    host, model, data = _scene()
    data = jax.tree.map(jnp.asarray, data).replace(
        qpos=stage.position, qvel=stage.velocity, qacc_warmstart=stage.warmstart, ctrl=action
    )
    for compute in (mjx.kinematics, mjx.com_pos, mjx.crb, mjx.factor_m, mjx.transmission):
        data = compute(model, data)
    found = nearest_contacts(host, data.geom_xpos, data.geom_xmat[:, :, 2], walls, CONTACTS)
    # Walls are as fixed as the floor and made of the same stuff, so the floor stands for them.
    floor = jnp.full_like(found.geom, host.geom("floor").id)
    data = data.tree_replace(
        {
            "_impl.contact.dist": found.distance,
            "_impl.contact.pos": found.position,
            "_impl.contact.frame": found.frame,
            "_impl.contact.geom": jnp.column_stack([floor, found.geom]),
        }
    )
    for compute in (
        mjx.make_constraint,
        mjx.fwd_velocity,
        mjx.fwd_actuation,
        mjx.fwd_acceleration,
        mjx.solve,
    ):
        data = compute(model, data)
    return data.qacc


def _displace(position: jax.Array, motion: jax.Array) -> jax.Array:
    """Moves by a velocity times a duration. The torso's spin is in its own frame."""
    half_angle = jnp.linalg.norm(motion[3:6]) / 2
    cos, turn = jnp.cos(half_angle), motion[3:6] / 2 * jnp.sinc(half_angle / jnp.pi)
    w, v = position[3], position[4:7]
    quaternion = jnp.append(w * cos - (v * turn).sum(), w * turn + cos * v + jnp.cross(v, turn))
    quaternion /= jnp.linalg.norm(quaternion)
    return jnp.concatenate([position[:3] + motion[:3], quaternion, position[7:] + motion[6:]])


def _substep(start: _Stage, action: jax.Array, walls: jax.Array) -> _Stage:
    timestep = _scene().host.opt.timestep

    def advance(slope: jax.Array, warmstart: jax.Array) -> _Stage:
        motion, kick = slope * timestep
        return _Stage(_displace(start.position, motion), start.velocity + kick, warmstart)

    def evaluate(stage: _Stage, reach: jax.Array) -> tuple[_Stage, jax.Array]:
        acceleration = _acceleration(stage, action, walls)
        slope = jnp.stack([stage.velocity, acceleration])
        return advance(reach * slope, acceleration), slope

    last, slopes = jax.lax.scan(evaluate, start, _REACH)
    return advance((_WEIGHTS[:, None, None] * slopes).sum(0), last.warmstart)


@jax.jit
def mjx_engine(
    observation: jax.Array,
    warmstart: jax.Array,
    action: jax.Array,
    walls: jax.Array,
    active: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    del active  # Every vmapped ant costs the same here.
    start = _Stage(observation[:POSITIONS], observation[POSITIONS:], warmstart)
    with jax.default_matmul_precision("highest"):  # TF32 breaks the solver.
        end = jax.lax.fori_loop(0, SUBSTEPS, lambda _, now: _substep(now, action, walls), start)
    return jnp.concatenate([end.position, end.velocity]), end.warmstart
