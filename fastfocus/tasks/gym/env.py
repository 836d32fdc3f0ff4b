"""Any Gymnasium environment with continuous actions, behind `reset` and `step`."""

import threading
from collections.abc import Callable
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from fastfocus.blocks import select
from fastfocus.errors import InputError
from fastfocus.physics.callbacks import on_host
from fastfocus.tasks.environment import Env, EnvState
from fastfocus.tasks.gym import starting
from fastfocus.tasks.gym.episodes import Player


class Episode(flax.struct.PyTreeNode):
    seed: jax.Array
    # Two words that name the state; see episodes.py.
    trail: jax.Array


class GymEnv(Env):
    def __init__(self, name: str, make: Callable[[], Any], action_limit: float | None) -> None:
        """`make` gives a new environment each time. `action_limit` bounds unbounded actions."""
        env = make()
        # Measured on Hopper, and with a MuJoCo model's meshes and textures: 57 MB in the kitchen.
        self.host_bytes = 700_000 + getattr(getattr(env.unwrapped, "model", None), "nbuffer", 0)
        low, high = starting.action_bounds(name, env.action_space)
        if action_limit is not None:
            low, high = (
                np.where(np.isfinite(bound), bound, sign * action_limit).astype(bound.dtype)
                for bound, sign in ((low, -1), (high, 1))
            )
        if not np.isfinite([low, high]).all():
            raise InputError(
                f"{name} has unbounded actions, {env.action_space}, whose range only a --dataset "
                "can show. Give one, or bound them."
            )
        if (limit := starting.time_limit(env)) is None:
            raise InputError(f"{name} has no time limit. Give one with --task.episode-steps.")
        self.episode_steps = int(limit)
        self.observation_size = starting.observation_size(name, env.observation_space)
        self.action_size = len(low)
        self._player, self._lock = Player(name, make, env, low, high), threading.Lock()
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

    def reset(self, key: jax.Array, active: jax.Array | bool = True) -> EnvState:
        episode = Episode(jax.random.bits(key, dtype=jnp.uint32), jnp.zeros(2, jnp.uint32))
        return self._reach(episode, jnp.zeros((), jnp.int32), jnp.zeros(self.action_size), active)

    def step(self, state: EnvState, action: jax.Array, active: jax.Array | bool = True) -> EnvState:
        stepped = self._reach(state.hidden, state.steps + 1, action, active)
        return select(
            active, stepped.replace(success=jnp.fmax(state.success, stepped.success)), state
        )

    def revived(self, states: EnvState, actions: Callable[[int, int], np.ndarray]) -> EnvState:
        """Tells the player of each episode, which it replays when that is next stepped."""
        trails = np.array(states.hidden.trail)
        with self._lock:
            for at in np.ndindex(states.steps.shape):
                trail = self._player.recall(int(states.hidden.seed[at]), actions(*at))
                trails[at] = np.frombuffer(trail, np.uint32)
        return states.replace(hidden=states.hidden.replace(trail=trails))

    def release(self) -> None:
        with self._lock:
            self._player.release()

    def _reach(
        self, episode: Episode, steps: jax.Array, action: jax.Array, active: jax.Array | bool
    ) -> EnvState:
        """The state after `steps` steps, of which `action` is the last."""
        words = jnp.array([active, steps, episode.seed], jnp.uint32)
        action = jnp.asarray(action, jnp.float32).reshape(self.action_size)
        inputs = jnp.concatenate([words, episode.trail, action.view(jnp.uint32)])
        like = jax.ShapeDtypeStruct((self.observation_size + 6,), jnp.uint32)
        result = on_host(self._serve, inputs, like)
        numbers, episode = result[2:].view(jnp.float32), episode.replace(trail=result[:2])
        reward, terminated, truncated, success = numbers[-4:]
        return EnvState(
            numbers[:-4], reward, terminated > 0, truncated > 0, success, steps, episode
        )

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
