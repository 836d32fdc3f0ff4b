"""MJX, stepping one ant on the device.

MJX does the smooth dynamics and makes the constraints. The Runge-Kutta loop is ours so that they
compile once and not four times. The contacts come from `contacts.py`, and `solver.py` solves. On an
accelerator, `fusing.py` rewrites MJX's part into fewer kernels.
"""

import contextlib
import functools
import io
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from fastfocus import blocks
from fastfocus.sim.contacts import nearest_contacts
from fastfocus.sim.fusing import for_fusion
from fastfocus.sim.interface import select
from fastfocus.sim.model import ACTIONS, NEAR_WALLS, POSITIONS, SUBSTEPS, VELOCITIES, ant_spec
from fastfocus.sim.solver import constrained_acceleration

with contextlib.redirect_stdout(io.StringIO()):  # It reports that Warp is not installed.
    from mujoco import mjx

CONTACTS = 8
# Few enough to stay in cache.
_CPU_BLOCK = 16
# Classical RK4: each stage's weight, and how far along its slope the next stage is evaluated.
_RK4 = np.array([[1 / 6, 0.5], [1 / 3, 0.5], [1 / 3, 1], [1 / 6, 0]], np.float32)
# The first arguments of `constrained_acceleration`.
_Equations = tuple[jax.Array, jax.Array, jax.Array, jax.Array, jax.Array]


class _Scene(NamedTuple):
    host: mujoco.MjModel
    model: mjx.Model
    data: mjx.Data


class _Ant(NamedTuple):
    observation: jax.Array
    warmstart: jax.Array
    action: jax.Array
    walls: jax.Array
    active: jax.Array


class _Integration(NamedTuple):
    # The positions and velocities at the start of this substep, and at its next stage.
    start: tuple[jax.Array, jax.Array]
    stage: tuple[jax.Array, jax.Array]
    # The weighted sum of its stages' velocities and accelerations so far.
    total: jax.Array
    acceleration: jax.Array


@functools.cache
def _scene() -> _Scene:
    spec = ant_spec()
    spec.add_numeric(name="max_contact_points", data=[CONTACTS], size=1)
    spec.compiler.fusestatic = True  # Each level of the tree of bodies costs kernels.
    host = spec.compile()
    floor = host.geom("floor")
    # MJX's default is the first of all devices, which may belong to another process.
    options = {"impl": "jax", "device": jax.local_devices()[0]}
    with jax.ensure_compile_time_eval():
        model, data = mjx.put_model(host, **options), mjx.make_data(host, **options)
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


@jax.default_matmul_precision("highest")  # TF32 breaks the solver.
def _from_mjx(
    position: jax.Array, velocity: jax.Array, action: jax.Array, walls: jax.Array
) -> _Equations:
    host, model, data = _scene()
    data = jax.tree.map(jnp.asarray, data).replace(qpos=position, qvel=velocity, ctrl=action)
    for compute in (mjx.kinematics, mjx.com_pos, mjx.crb, mjx.transmission):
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
    for compute in (mjx.make_constraint, mjx.fwd_velocity, mjx.fwd_actuation):
        data = compute(model, data)
    return (
        mjx.full_m(model, data),
        data.qfrc_passive - data.qfrc_bias + data.qfrc_actuator,
        data._impl.efc_J,
        data._impl.efc_D,
        data._impl.efc_aref,
    )


@functools.cache
def _fused_from_mjx() -> Callable[..., Any]:
    shapes = POSITIONS, VELOCITIES, ACTIONS, (NEAR_WALLS, 3)
    return for_fusion(_from_mjx, *(np.zeros(shape, np.float32) for shape in shapes))


def _displace(position: jax.Array, motion: jax.Array) -> jax.Array:
    """Moves by a velocity times a duration. The torso's spin is in its own frame."""
    half_angle = jnp.linalg.norm(motion[3:6]) / 2
    cos, turn = jnp.cos(half_angle), motion[3:6] / 2 * jnp.sinc(half_angle / jnp.pi)
    w, v = position[3], position[4:7]
    quaternion = jnp.append(w * cos - (v * turn).sum(), w * turn + cos * v + jnp.cross(v, turn))
    quaternion /= jnp.linalg.norm(quaternion)
    return jnp.concatenate([position[:3] + motion[:3], quaternion, position[7:] + motion[6:]])


def _step(ant: _Ant) -> tuple[jax.Array, jax.Array]:
    """One loop over all the RK4 stages of all the substeps."""
    options, from_mjx = _scene().host.opt, _from_mjx if blocks.on_cpu() else _fused_from_mjx()

    def evaluate(carry: _Integration, shares: jax.Array) -> tuple[_Integration, None]:
        equations: _Equations = from_mjx(*carry.stage, ant.action, ant.walls)
        acceleration = constrained_acceleration(*equations, carry.acceleration, options.iterations)
        (weight, reach), slope = shares, jnp.stack([carry.stage[1], acceleration])
        total, last = carry.total + weight * slope, reach == 0
        motion, kick = options.timestep * jnp.where(last, total, reach * slope)
        stage = _displace(carry.start[0], motion), carry.start[1] + kick
        start = select(last, stage, carry.start)
        return _Integration(start, stage, jnp.where(last, 0, total), acceleration), None

    start = ant.observation[:POSITIONS], ant.observation[POSITIONS:]
    first = _Integration(start, start, jnp.zeros((2, len(ant.warmstart))), ant.warmstart)
    end, _ = jax.lax.scan(evaluate, first, jnp.tile(_RK4, (SUBSTEPS, 1)))
    return jnp.concatenate(end.start), end.acceleration


@jax.custom_batching.custom_vmap
@jax.jit
def _step_in_blocks(ants: _Ant) -> tuple[jax.Array, jax.Array]:
    """Steps a row of ants a few at a time, and skips the blocks in which none is active."""
    count = len(ants.active)
    size = min(count, _CPU_BLOCK)
    # Active ants first, and the last one repeated to fill its block.
    order = jnp.argsort(~ants.active, stable=True)
    groups = jnp.pad(order, (0, -count % size), mode="edge").reshape(-1, size)

    def block(
        index: jax.Array, stepped: tuple[jax.Array, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        results = jax.vmap(_step)(jax.tree.map(lambda x: x[groups[index]], ants))
        return jax.tree.map(lambda old, new: old.at[groups[index]].set(new), stepped, results)

    return jax.lax.fori_loop(
        0, -(-ants.active.sum() // size), block, (ants.observation, ants.warmstart)
    )


@_step_in_blocks.def_vmap
def _as_one_row(size: int, batched: list[_Ant], ants: _Ant) -> tuple[Any, tuple[bool, bool]]:
    ants = jax.tree.map(lambda x, has: x if has else jax.lax.broadcast(x, [size]), ants, batched[0])
    stepped = _step_in_blocks(jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), ants))
    return jax.tree.map(lambda x: x.reshape(size, -1, *x.shape[1:]), stepped), (True, True)


@jax.jit
def mjx_engine(
    observation: jax.Array,
    warmstart: jax.Array,
    action: jax.Array,
    walls: jax.Array,
    active: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    ant = _Ant(observation, warmstart, action, walls, active)
    if not blocks.on_cpu():
        return _step(ant)
    observations, warmstarts = _step_in_blocks(jax.tree.map(lambda x: x[None], ant))
    return observations[0], warmstarts[0]
