"""MJX, stepping one robot on the device.

MJX does the smooth dynamics and makes the constraints. The Runge-Kutta loop is ours so that they
compile once and not four times. Among walls the contacts come from `contacts.py`. `solver.py`
solves. On an accelerator, `fusing.py` rewrites MJX's part into fewer kernels.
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
from fastfocus.blocks import select
from fastfocus.physics.contacts import nearest_contacts
from fastfocus.physics.fusing import for_fusion
from fastfocus.physics.robot import Engine, Robot
from fastfocus.physics.solver import constrained_acceleration, solve_positive_definite

with contextlib.redirect_stdout(io.StringIO()):  # It reports that Warp is not installed.
    from mujoco import mjx

# Few enough to stay in cache.
_CPU_BLOCK = 16
# Classical RK4: each stage's weight, and how far along its slope the next stage is evaluated.
_RK4 = np.array([[1 / 6, 0.5], [1 / 3, 0.5], [1 / 3, 1], [1 / 6, 0]], np.float32)
_EULER = np.array([[1, 0]], np.float32)
# The first arguments of `constrained_acceleration`.
_Equations = tuple[jax.Array, jax.Array, jax.Array, jax.Array, jax.Array]


class _Scene(NamedTuple):
    host: mujoco.MjModel
    model: mjx.Model
    data: mjx.Data


class _Inputs(NamedTuple):
    state: jax.Array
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
def _scene(robot: Robot) -> _Scene:
    spec = robot.spec()
    if robot.walls:
        spec.add_numeric(name="max_contact_points", data=[robot.contacts], size=1)
    spec.compiler.fusestatic = True  # Each level of the tree of bodies costs kernels.
    host = spec.compile()
    # MJX's default is the first of all devices, which may belong to another process.
    options = {"impl": "jax", "device": jax.local_devices()[0]}
    with jax.ensure_compile_time_eval():
        model, data = mjx.put_model(host, **options), mjx.make_data(host, **options)
    if not robot.walls:
        return _Scene(host, model, data)
    floor = host.geom("floor")
    shared = {
        "includemargin": floor.margin[0],
        "friction": floor.friction[[0, 0, 1, 2, 2]],
        "solref": floor.solref,
        "solimp": floor.solimp,
    }
    for name, value in shared.items():
        values = np.broadcast_to(value, (robot.contacts, *value.shape)).astype(np.float32)
        data = data.tree_replace({f"_impl.contact.{name}": values})
    return _Scene(host, model, data)


def _among_walls(robot: Robot, data: mjx.Data, walls: jax.Array) -> mjx.Data:
    host = _scene(robot).host
    found = nearest_contacts(host, data.geom_xpos, data.geom_xmat[:, :, 2], walls, robot.contacts)
    # Walls are as fixed as the floor and made of the same stuff, so the floor stands for them.
    floor = jnp.full_like(found.geom, host.geom("floor").id)
    return data.tree_replace(
        {
            "_impl.contact.dist": found.distance,
            "_impl.contact.pos": found.position,
            "_impl.contact.frame": found.frame,
            "_impl.contact.geom": jnp.column_stack([floor, found.geom]),
        }
    )


@jax.default_matmul_precision("highest")  # TF32 breaks the solver.
def _from_mjx(
    robot: Robot, position: jax.Array, velocity: jax.Array, action: jax.Array, walls: jax.Array
) -> _Equations:
    _, model, data = _scene(robot)
    data = jax.tree.map(jnp.asarray, data).replace(qpos=position, qvel=velocity, ctrl=action)
    for compute in (mjx.kinematics, mjx.com_pos, mjx.crb, mjx.transmission):
        data = compute(model, data)
    data = _among_walls(robot, data, walls) if robot.walls else mjx.collision(model, data)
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
def _fused_from_mjx(robot: Robot) -> Callable[..., Any]:
    shapes = robot.positions, robot.velocities, robot.actions, (robot.walls, 3)
    return for_fusion(
        functools.partial(_from_mjx, robot), *(np.zeros(shape, np.float32) for shape in shapes)
    )


def _displace(position: jax.Array, motion: jax.Array) -> jax.Array:
    """Moves by a velocity times a duration. A free body's spin is in its own frame."""
    if len(position) == len(motion):
        return position + motion
    half_angle = jnp.linalg.norm(motion[3:6]) / 2
    cos, turn = jnp.cos(half_angle), motion[3:6] / 2 * jnp.sinc(half_angle / jnp.pi)
    w, v = position[3], position[4:7]
    quaternion = jnp.append(w * cos - (v * turn).sum(), w * turn + cos * v + jnp.cross(v, turn))
    quaternion /= jnp.linalg.norm(quaternion)
    return jnp.concatenate([position[:3] + motion[:3], quaternion, position[7:] + motion[6:]])


def _step(robot: Robot, one: _Inputs) -> tuple[jax.Array, jax.Array]:
    """One loop over all the stages of all the substeps."""
    host = _scene(robot).host
    from_mjx = functools.partial(_from_mjx, robot) if blocks.on_cpu() else _fused_from_mjx(robot)
    timestep, euler = host.opt.timestep, host.opt.integrator == mujoco.mjtIntegrator.mjINT_EULER

    def evaluate(carry: _Integration, shares: jax.Array) -> tuple[_Integration, None]:
        equations: _Equations = from_mjx(*carry.stage, one.action, one.walls)
        acceleration = constrained_acceleration(*equations, carry.acceleration, robot.newton_steps)
        (weight, reach), slope = shares, jnp.stack([carry.stage[1], acceleration])
        if euler:  # MuJoCo's takes joint damping implicitly, and moves at the new velocity.
            mass = equations[0]
            damped = mass + np.diag(timestep * host.dof_damping).astype(np.float32)
            change = solve_positive_definite(damped, (mass * acceleration).sum(-1))
            slope = jnp.stack([carry.stage[1] + timestep * change, change])
        total, last = carry.total + weight * slope, reach == 0
        motion, kick = timestep * jnp.where(last, total, reach * slope)
        stage = _displace(carry.start[0], motion), carry.start[1] + kick
        start = select(last, stage, carry.start)
        return _Integration(start, stage, jnp.where(last, 0, total), acceleration), None

    start = one.state[: robot.positions], one.state[robot.positions :]
    first = _Integration(start, start, jnp.zeros((2, len(one.warmstart))), one.warmstart)
    stages = jnp.tile(_EULER if euler else _RK4, (robot.substeps, 1))
    end, _ = jax.lax.scan(evaluate, first, stages)
    return jnp.concatenate(end.start), end.acceleration


def _step_in_blocks(robot: Robot, many: _Inputs) -> tuple[jax.Array, jax.Array]:
    """Steps a row of robots a few at a time, and skips the blocks in which none is active."""
    count = len(many.active)
    size = min(count, _CPU_BLOCK)
    # Active robots first, and the last one repeated to fill its block.
    order = jnp.argsort(~many.active, stable=True)
    groups = jnp.pad(order, (0, -count % size), mode="edge").reshape(-1, size)

    def block(
        index: jax.Array, stepped: tuple[jax.Array, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        results = jax.vmap(functools.partial(_step, robot))(
            jax.tree.map(lambda x: x[groups[index]], many)
        )
        return jax.tree.map(lambda old, new: old.at[groups[index]].set(new), stepped, results)

    return jax.lax.fori_loop(0, -(-many.active.sum() // size), block, (many.state, many.warmstart))


@functools.cache
def mjx_engine(robot: Robot) -> Engine:
    in_blocks = jax.custom_batching.custom_vmap(jax.jit(functools.partial(_step_in_blocks, robot)))

    @in_blocks.def_vmap
    def as_one_row(
        size: int, batched: list[_Inputs], many: _Inputs
    ) -> tuple[Any, tuple[bool, bool]]:
        many = jax.tree.map(
            lambda x, has: x if has else jax.lax.broadcast(x, [size]), many, batched[0]
        )
        stepped = in_blocks(jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), many))
        return jax.tree.map(lambda x: x.reshape(size, -1, *x.shape[1:]), stepped), (True, True)

    @jax.jit
    def engine(*inputs: jax.Array) -> tuple[jax.Array, jax.Array]:
        if not blocks.on_cpu():
            return _step(robot, _Inputs(*inputs))
        states, warmstarts = in_blocks(_Inputs(*(x[None] for x in inputs)))
        return states[0], warmstarts[0]

    return engine
