"""Any registered Gymnasium environment with continuous actions, behind `reset` and `step`."""

import dataclasses
import functools
import threading

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from fastfocus.errors import InputError
from fastfocus.sim import gym_registry
from fastfocus.sim.callbacks import on_host
from fastfocus.sim.gym_episodes import Player
from fastfocus.sim.interface import State, select
from fastfocus.sim.tasks import GymTask


class Episode(flax.struct.PyTreeNode):
    seed: jax.Array
    # Two words that name the state; see gym_episodes.py.
    trail: jax.Array


class GymEnv:
    def __init__(self, task: GymTask) -> None:
        env, name = gym_registry.make(task), task.id
        low, high = gym_registry.action_bounds(name, env.action_space)
        if task.action_limit is not None:
            low, high = (
                np.where(np.isfinite(bound), bound, sign * task.action_limit).astype(bound.dtype)
                for bound, sign in ((low, -1), (high, 1))
            )
        if not np.isfinite([low, high]).all():
            raise InputError(
                f"{name} has unbounded actions, {env.action_space}, whose range only a --dataset "
                "can show. Give one, or bound them."
            )
        if env.spec is None or env.spec.max_episode_steps is None:
            raise InputError(f"{name} has no time limit. Give one with --task.episode-steps.")
        self.episode_steps = int(env.spec.max_episode_steps)
        self.observation_size = gym_registry.observation_size(name, env.observation_space)
        self.action_size = len(low)
        self._player, self._lock = Player(task, env, low, high), threading.Lock()
        # The environment's own action is centre + radius * ours.
        self.centre, self.radius = self._player.centre, self._player.radius
        try:  # Inside a compiled program, its error would come with XLA's tracebacks.
            _, trail = self._player.reset(0)
            self._player.step(0, trail, 0, bytes(4 * self.action_size))
        except Exception as error:
            raise InputError(
                f"{name} cannot be stepped: {error!r}. It must follow Gymnasium's interface, with "
                "one number as its reward."
            ) from None
        self.release()

    def reset(self, key: jax.Array, active: jax.Array | bool = True) -> State:
        episode = Episode(jax.random.bits(key, dtype=jnp.uint32), jnp.zeros(2, jnp.uint32))
        return self._reach(episode, jnp.zeros((), jnp.int32), jnp.zeros(self.action_size), active)

    def step(self, state: State, action: jax.Array, active: jax.Array | bool = True) -> State:
        stepped = self._reach(state.hidden, state.steps + 1, action, active)
        return select(
            active, stepped.replace(success=jnp.fmax(state.success, stepped.success)), state
        )

    def recall(self, seed: int, actions: np.ndarray) -> np.ndarray:
        """The trail of a stored state, which can then be stepped, from its episode's actions."""
        with self._lock:
            return np.frombuffer(self._player.recall(seed, actions), np.uint32)

    def release(self) -> None:
        with self._lock:
            self._player.release()

    def _reach(
        self, episode: Episode, steps: jax.Array, action: jax.Array, active: jax.Array | bool
    ) -> State:
        """The state after `steps` steps, of which `action` is the last."""
        words = jnp.array([active, steps, episode.seed], jnp.uint32)
        action = jnp.asarray(action, jnp.float32).reshape(self.action_size)
        inputs = jnp.concatenate([words, episode.trail, action.view(jnp.uint32)])
        like = jax.ShapeDtypeStruct((self.observation_size + 6,), jnp.uint32)
        result = on_host(self._serve, inputs, like)
        numbers, episode = result[2:].view(jnp.float32), episode.replace(trail=result[:2])
        reward, terminated, truncated, success = numbers[-4:]
        return State(numbers[:-4], reward, terminated > 0, truncated > 0, success, steps, episode)

    def _serve(self, inputs: np.ndarray) -> np.ndarray:
        rows = inputs.reshape(-1, inputs.shape[-1])
        results = np.zeros((len(rows), self.observation_size + 6), np.uint32)
        numbers = results[:, 2:].view(np.float32)
        with self._lock:
            for at in np.flatnonzero(rows[:, 0]):
                steps, seed = rows[at, 1:3].tolist()
                outcome, trail = (
                    self._player.step(
                        seed, rows[at, 3:5].tobytes(), steps - 1, rows[at, 5:].tobytes()
                    )
                    if steps
                    else self._player.reset(seed)
                )
                results[at, :2] = np.frombuffer(trail, np.uint32)
                numbers[at, :-4], numbers[at, -4:] = outcome[0], outcome[1:]
        return results.reshape(*inputs.shape[:-1], -1)


@functools.lru_cache(maxsize=8)
def _adapter(task: GymTask, registration: int) -> tuple[GymEnv, object]:
    """The spec is held so that its `id` is not given to another."""
    return GymEnv(task), gym_registry.spec_of(task.id)


def gym_env(task: GymTask, episode_steps: int | None = None) -> GymEnv:
    """One for each registration, so that its compiled programs and idle copies are reused."""
    task = dataclasses.replace(task, episode_steps=episode_steps or task.episode_steps)
    return _adapter(task, id(gym_registry.spec_of(task.id)))[0]
