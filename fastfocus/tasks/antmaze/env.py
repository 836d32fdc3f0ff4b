"""The AntMaze task, under D4RL's rules and OGBench's: reach a goal that is not observed."""

import dataclasses

import chex
import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from fastfocus.blocks import select
from fastfocus.physics.robot import Engine
from fastfocus.tasks.antmaze.ant import ANT, near_walls
from fastfocus.tasks.antmaze.maze import GOAL_RADIUS, Maze
from fastfocus.tasks.environment import Env, EnvState

REST_POSE = (0, 0, 0.75, 1, *[0] * 11)


class Hidden(flax.struct.PyTreeNode):
    goal: jax.Array
    warmstart: jax.Array


def overturned(observations: np.ndarray) -> np.ndarray:
    """Whether the torso's upper side faces the floor."""
    return np.square(observations[..., 4:6]).sum(-1) > 0.5


@dataclasses.dataclass(frozen=True)
class AntMaze(Env):
    maze: Maze
    engine: Engine
    episode_steps: int
    # "wsrl" moves the goal as WSRL's fork of D4RL does, and "fixed" keeps it at its cell's centre.
    goal: str = "d4rl"
    observation_size: int = ANT.positions + ANT.velocities
    action_size: int = ANT.actions

    def draw_goal(self, key: jax.Array) -> jax.Array:
        if self.goal == "fixed":
            return jnp.asarray(self.maze.centre(self.maze.goal), jnp.float32)
        first, second = jax.random.uniform(key, (2, 2))
        goal = self.maze.centre(self.maze.goal) + first + second / 2
        if self.goal == "d4rl":
            return goal
        # The fork floors at 0, which in its mazes is the first row or column of cells.
        return jnp.maximum(goal - 1, self.maze.centre(jnp.ones(2)))

    def reset(self, key: jax.Array, active: jax.Array | bool = True) -> EnvState:
        position_key, velocity_key, goal_key = jax.random.split(key, 3)
        jitter = jax.random.uniform(position_key, (ANT.positions,), minval=-0.1, maxval=0.1)
        position = jnp.array(REST_POSE) + jitter
        position = position.at[3:7].divide(jnp.linalg.norm(position[3:7]))
        velocity = 0.1 * jax.random.normal(velocity_key, (ANT.velocities,))
        return self.state_from(jnp.concatenate([position, velocity]), goal_key)

    def state_from(self, observation: jax.Array, key: jax.Array) -> EnvState:
        """The start of an episode at this observation, with a fresh goal."""
        chex.assert_shape(observation, (self.observation_size,))
        hidden = Hidden(self.draw_goal(key), jnp.zeros(ANT.velocities, jnp.float32))
        return EnvState.first(jnp.asarray(observation, jnp.float32), hidden, success=0)

    def _judged(self, state: EnvState, following: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Whether a step arrives, and its reward."""
        arrived = jnp.linalg.norm(following[:2] - state.hidden.goal) <= GOAL_RADIUS
        return arrived, arrived.astype(jnp.float32)

    def step(self, state: EnvState, action: jax.Array, active: jax.Array | bool = True) -> EnvState:
        chex.assert_shape(action, (self.action_size,))
        observation, warmstart = self.engine(
            state.observation,
            state.hidden.warmstart,
            jnp.asarray(action, jnp.float32),
            near_walls(self.maze, state.observation[:2]),
            jnp.asarray(active),
        )
        arrived, reward = self._judged(state, observation)
        stepped = EnvState(
            observation=observation,
            reward=reward,
            terminated=arrived,
            truncated=(state.steps + 1 >= self.episode_steps) & ~arrived,
            success=jnp.maximum(state.success, arrived),
            steps=state.steps + 1,
            hidden=state.hidden.replace(warmstart=warmstart),
        )
        return select(active, stepped, state)


class OgbenchMaze(AntMaze):
    """It starts up to 1 m off centre, judges the state before the action, and rewards -1 or 0."""

    def reset(self, key: jax.Array, active: jax.Array | bool = True) -> EnvState:
        pose_key, place_key = jax.random.split(key)
        xy = self.maze.centre(self.maze.start) + jax.random.uniform(place_key, (2,), minval=-1)
        state = super().reset(pose_key)
        return state.replace(observation=state.observation.at[:2].set(xy))

    def _judged(self, state: EnvState, following: jax.Array) -> tuple[jax.Array, jax.Array]:
        arrived, reward = super()._judged(state, state.observation)
        return arrived, reward - 1
