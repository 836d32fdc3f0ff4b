"""The ant mazes as Brax environments, and Brax's 3D viewer."""

import contextlib
import io
import types
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from fastfocus.tasks.antmaze.ant import ANT, whole_maze
from fastfocus.tasks.antmaze.maze import GOAL_RADIUS, Maze
from fastfocus.tasks.environment import EnvState
from fastfocus.tasks.registry import make_env

with contextlib.redirect_stdout(io.StringIO()):  # Brax imports MJX, which reports on Warp.
    import brax.base
    import brax.envs
    import brax.io.html
    import brax.io.mjcf


class BraxEnv(brax.envs.Env):
    """`done` is set at the goal and at the time limit, and `info["truncation"]` at the limit.

    `pipeline_state` is the fastfocus state. Options are those of `make_env`.
    """

    def __init__(self, name: str, physics: str = "auto", **options: Any) -> None:
        self.fastfocus_env = make_env(name, physics, **options)
        self._physics = physics

    def reset(self, rng: jax.Array) -> brax.envs.State:
        return self._wrap(self.fastfocus_env.reset(rng), {}, {})

    def step(self, state: brax.envs.State, action: jax.Array) -> brax.envs.State:
        return self._wrap(
            self.fastfocus_env.step(state.pipeline_state, action), state.metrics, state.info
        )

    @staticmethod
    def _wrap(state: EnvState, metrics: dict[str, Any], info: dict[str, Any]) -> brax.envs.State:
        return brax.envs.State(
            pipeline_state=state,
            obs=state.observation,
            reward=state.reward,
            done=state.done.astype(jnp.float32),
            metrics={**metrics, "success": jnp.nan_to_num(state.success)},
            info={**info, "truncation": state.truncated.astype(jnp.float32)},
        )

    @property
    def observation_size(self) -> int:
        return self.fastfocus_env.observation_size

    @property
    def action_size(self) -> int:
        return self.fastfocus_env.action_size

    @property
    def backend(self) -> str:
        return self._physics


def replay_page(maze: Maze, positions: np.ndarray, goal: np.ndarray) -> str:
    """A page that plays back (steps, 15) joint positions, with the goal as a green ball."""
    spec = whole_maze(maze)
    spec.worldbody.add_geom(
        spec.find_default("scenery"),
        size=[GOAL_RADIUS, 0, 0],
        pos=[*goal, 0],
        rgba=[0, 0.7, 0.3, 1],
    )
    model = spec.compile()
    data = mujoco.MjData(model)
    frames = []
    for position in positions:
        data.qpos = position
        mujoco.mj_kinematics(model, data)
        pose = brax.base.Transform(data.xpos[1:].copy(), data.xquat[1:].copy())
        frames.append(types.SimpleNamespace(x=pose))
    # The viewer reads a frame's duration from the timestep, and wants one joint for each body.
    with warnings.catch_warnings(action="ignore"):  # It warns about its simulators, unused here.
        system = brax.io.mjcf.load_model(_one_link_per_body(spec))
    system = system.tree_replace({"opt.timestep": model.opt.timestep * ANT.substeps})
    return brax.io.html.render(system, frames, height="100vh", colab=False)


def _one_link_per_body(spec: mujoco.MjSpec) -> mujoco.MjModel:
    for body in spec.bodies[1:]:
        if not body.joints:
            body.add_joint()
    return spec.compile()
