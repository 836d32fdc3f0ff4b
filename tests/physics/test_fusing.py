"""A rewritten function against the function itself, and other robots against MuJoCo's C engine."""

from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from fastfocus.physics.fusing import for_fusion
from fastfocus.physics.mjx_engine import mjx
from fastfocus.physics.solver import constrained_acceleration


@pytest.mark.parametrize("seed", range(3))
def test_scatters_and_products_give_the_same_numbers_and_are_gone(seed):
    random = np.random.default_rng(seed)
    repeated, distinct = random.integers(0, 7, 6), random.permutation(4)[:2]

    def function(x, y):
        return (
            jax.ops.segment_sum(x, repeated, 5),  # Indices past the end are dropped.
            x.at[1::2, distinct].set(y[:3, :2, 0]),
            jnp.einsum("ab,acb->ca", x, y),
            jnp.einsum("ab,dcb->acd", x, y),
            jnp.einsum("ab,ab->", x, x) + jnp.zeros(3).at[1].add(2.0),
        )

    x, y = (random.normal(size=shape).astype(np.float32) for shape in [(9, 6, 4), (9, 6, 3, 4)])
    rewritten = jax.vmap(for_fusion(function, x[0], y[0]))
    for ours, theirs in zip(rewritten(x, y), jax.vmap(function)(x, y), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    text = str(jax.make_jaxpr(rewritten)(x, y))
    assert "scatter" not in text and "dot_general" not in text


@pytest.mark.slow
@pytest.mark.parametrize("robot", ["hopper", "walker2d", "half_cheetah"])
def test_gymnasiums_robots_accelerate_as_in_the_c_engine(robot):
    file = Path(gymnasium.__file__).parent / "envs/mujoco/assets" / f"{robot}.xml"
    host = mujoco.MjModel.from_xml_path(str(file))
    host.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
    model, blank = mjx.put_model(host, impl="jax"), mjx.make_data(host, impl="jax")
    steps = mjx.kinematics, mjx.com_pos, mjx.crb, mjx.transmission, mjx.collision

    def equations(position, velocity, action):
        data = blank.replace(qpos=position, qvel=velocity, ctrl=action)
        for compute in (*steps, mjx.make_constraint, mjx.fwd_velocity, mjx.fwd_actuation):
            data = compute(model, data)
        force, rows = data.qfrc_passive - data.qfrc_bias + data.qfrc_actuator, data._impl
        return mjx.full_m(model, data), force, rows.efc_J, rows.efc_D, rows.efc_aref

    data, random, seen = mujoco.MjData(host), np.random.default_rng(0), []
    for _ in range(200):
        data.ctrl = random.uniform(-1, 1, host.nu)
        mujoco.mj_step(host, data, 5)
        start = data.qacc.copy()
        mujoco.mj_forward(host, data)
        seen.append([np.float32(x) for x in (data.qpos, data.qvel, data.ctrl, start, data.qacc)])
    *states, starts, theirs = map(np.array, zip(*seen, strict=True))
    fused = for_fusion(equations, *(x[0] for x in states))
    solve = jax.vmap(lambda start, *state: constrained_acceleration(*fused(*state), start, 4))
    ours = jax.jit(solve)(starts, *states)
    errors = np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)
    assert np.median(errors) < 1e-3 and np.quantile(errors, 0.95) < 0.01
