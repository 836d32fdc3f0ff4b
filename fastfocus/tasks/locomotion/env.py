"""Run forward: the observations, rewards and endings of Gymnasium's v4 tasks."""

import dataclasses

import chex
import flax.struct
import jax
import jax.numpy as jnp

from fastfocus.blocks import select
from fastfocus.physics.robot import Engine
from fastfocus.tasks.environment import Env, EnvState
from fastfocus.tasks.locomotion.robots import Runner


class Hidden(flax.struct.PyTreeNode):
    # Unclipped, unlike those that are observed.
    velocity: jax.Array
    warmstart: jax.Array


@dataclasses.dataclass(frozen=True)
class Locomotion(Env):
    """The floor is the same everywhere, so every step starts from x = 0, where float32 is exact."""

    runner: Runner
    engine: Engine
    episode_steps: int
    observation_size: int
    action_size: int

    @classmethod
    def of(cls, runner: Runner, engine: Engine, episode_steps: int) -> "Locomotion":
        robot = runner.robot
        size = robot.positions - 1 + robot.velocities
        return cls(runner, engine, episode_steps, size, robot.actions)

    def _observed(self, position: jax.Array, velocity: jax.Array) -> jax.Array:
        fastest = self.runner.fastest
        return jnp.concatenate([position[1:], jnp.clip(velocity, -fastest, fastest)])

    def state_at(self, position: jax.Array, velocity: jax.Array) -> EnvState:
        """The start of an episode at MuJoCo's qpos and qvel."""
        position, velocity = (jnp.asarray(x, jnp.float32) for x in (position, velocity))
        hidden = Hidden(velocity, jnp.zeros_like(velocity))
        return EnvState.first(self._observed(position, velocity), hidden)

    def reset(self, key: jax.Array, active: jax.Array | bool = True) -> EnvState:
        runner, (uniform_key, normal_key) = self.runner, jax.random.split(key)
        shift, speed = jax.random.uniform(uniform_key, (2, len(runner.rest)), minval=-1)
        speed = jax.random.normal(normal_key, speed.shape) if runner.normal else speed
        return self.state_at(jnp.array(runner.rest) + runner.jitter * shift, runner.jitter * speed)

    def _fallen(self, position: jax.Array, velocity: jax.Array) -> jax.Array:
        """False for NaN, which is a broken simulator and no end of the task."""
        runner, (height, pitch) = self.runner, position[1:3]
        return (
            (height <= runner.height[0])
            | (height >= runner.height[1])
            | (pitch <= runner.pitch[0])
            | (pitch >= runner.pitch[1])
            | (jnp.abs(jnp.concatenate([position[2:], velocity])).max() >= runner.largest)
        )

    def step(self, state: EnvState, action: jax.Array, active: jax.Array | bool = True) -> EnvState:
        chex.assert_shape(action, (self.action_size,))
        runner, count, action = self.runner, len(self.runner.rest), jnp.asarray(action, jnp.float32)
        before = jnp.concatenate(
            [jnp.zeros(1), state.observation[: count - 1], state.hidden.velocity]
        )
        after, warmstart = self.engine(
            before, state.hidden.warmstart, action, jnp.zeros((0, 3)), jnp.asarray(active)
        )
        position, velocity = after[:count], after[count:]
        fallen, cost = self._fallen(position, velocity), runner.control_cost * (action**2).sum()
        stepped = state.replace(
            observation=self._observed(position, velocity),
            reward=position[0] / runner.seconds + runner.bonus - cost,
            terminated=fallen,
            truncated=(state.steps + 1 >= self.episode_steps) & ~fallen,
            steps=state.steps + 1,
            hidden=Hidden(velocity, warmstart),
        )
        return select(active, stepped, state)
