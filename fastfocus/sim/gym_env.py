"""Any registered Gymnasium environment with continuous actions, behind pure `reset` and `step`.

A state holds its episode's seed and actions, which decide everything else. Live environments are
only a cache of where those lead; one that is missing, as after a resume, is rebuilt by replay.
"""

import collections
import contextlib
import functools
import hashlib
import importlib.util
import io
import json
import threading
import warnings
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from fastfocus.errors import InputError, needs_extra, unknown
from fastfocus.sim.interface import State, select

with needs_extra("gym", "Gymnasium environments"):
    import gymnasium


class Episode(flax.struct.PyTreeNode):
    seed: jax.Array
    actions: jax.Array


def _make(name: str, options: str, episode_steps: int | None) -> gymnasium.Env[Any, Any]:
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
        if name not in gymnasium.registry and importlib.util.find_spec("gymnasium_robotics"):
            importlib.import_module("gymnasium_robotics")
        # Only a registered id: gymnasium.make would import the module in "module:id".
        if name not in gymnasium.registry:
            raise unknown("Gymnasium environment", name, gymnasium.registry)
        try:
            env = gymnasium.make(
                name, episode_steps, disable_env_checker=True, **json.loads(options)
            )
            env.reset(seed=0)
        except (AssertionError, TypeError, ImportError, gymnasium.error.Error) as error:
            cause = str(error) or type(error).__name__
            if name.startswith("FrankaKitchen") and isinstance(error, AssertionError):
                cause = "Gymnasium-Robotics fails its own check of joint types on MuJoCo 4.2."
            raise InputError(f"{name} cannot be started: {cause}") from None
    return env


class GymEnv:
    def __init__(self, name: str, options: str = "{}", episode_steps: int | None = None) -> None:
        env = _make(name, options, episode_steps)
        space = env.action_space
        if not isinstance(space, gymnasium.spaces.Box) or not space.is_bounded():
            raise InputError(f"{name} has actions {space}; they must be continuous and bounded.")
        if env.spec is None or env.spec.max_episode_steps is None:
            raise InputError(f"{name} has no time limit. Give one with --task.episode-steps.")
        self.episode_steps: int = env.spec.max_episode_steps
        self.observation_size: int = gymnasium.spaces.flatdim(env.observation_space)
        self.action_size: int = space.low.size
        # The environment's own action is centre + radius * ours.
        self.centre = ((space.high + space.low) / 2).ravel()
        self.radius = ((space.high - space.low) / 2).ravel()
        self._recipe = (name, options, self.episode_steps)
        self._idle = [env]
        self._live: dict[bytes, list[Any]] = collections.defaultdict(list)
        self._lock = threading.Lock()

    def reset(self, key: jax.Array, active: jax.Array | bool = True) -> State:
        actions = jnp.zeros((self.episode_steps, self.action_size), jnp.float32)
        episode = Episode(jax.random.bits(key, dtype=jnp.uint32), actions)
        return self._reach(episode, jnp.zeros((), jnp.int32), active)

    def step(self, state: State, action: jax.Array, active: jax.Array | bool = True) -> State:
        episode = state.hidden.replace(actions=state.hidden.actions.at[state.steps].set(action))
        stepped = self._reach(episode, state.steps + 1, active)
        return select(
            active, stepped.replace(success=jnp.fmax(state.success, stepped.success)), state
        )

    def _reach(self, episode: Episode, steps: jax.Array, active: jax.Array | bool) -> State:
        like = jax.ShapeDtypeStruct((self.observation_size + 4,), jnp.float32)
        inputs = (episode.seed, episode.actions, steps, jnp.asarray(active))
        result = jax.pure_callback(self._serve, like, *inputs, vmap_method="broadcast_all")
        reward, terminated, truncated, success = result[-4:]
        return State(result[:-4], reward, terminated > 0, truncated > 0, success, steps, episode)

    def _serve(self, *inputs: jax.Array) -> np.ndarray:
        seeds, actions, steps, active = map(np.asarray, inputs)
        results = np.zeros((*active.shape, self.observation_size + 4), np.float32)
        with self._lock:
            for at in map(tuple, np.argwhere(active)):
                results[at] = self._play(int(seeds[at]), actions[at][: steps[at]])
        return results

    def _play(self, seed: int, actions: np.ndarray) -> np.ndarray:
        """The outcome of the last of `actions`, or of the reset if there are none."""
        if not np.isfinite(actions).all():  # A failed lane: keep NaN out of the simulator.
            return np.r_[np.full(self.observation_size, np.nan), 0, 0, 1, np.nan]
        history = hashlib.sha256(seed.to_bytes(4) + actions[:-1].tobytes())
        reward: Any = 0.0
        terminated = truncated = False
        if len(actions) and (waiting := self._live.get(history.digest())):
            env, pending = waiting.pop(), actions[-1:]
            if not waiting:
                del self._live[history.digest()]
        else:
            env, pending = self._idle.pop() if self._idle else _make(*self._recipe), actions
            observation, info = env.reset(seed=seed)
        for action in pending:
            native = (self.centre + self.radius * action.clip(-1, 1)).reshape(
                env.action_space.shape
            )
            observation, reward, terminated, truncated, info = env.step(native)
        history.update(actions[-1:].tobytes())
        (self._idle if terminated or truncated else self._live[history.digest()]).append(env)
        success = info.get("success", info.get("is_success", np.nan))
        flat = gymnasium.spaces.flatten(env.observation_space, observation)
        return np.append(flat, [reward, terminated, truncated and not terminated, success])  # type: ignore[arg-type]


# One adapter for each environment, so that its compiled programs and idle copies are reused.
gym_env = functools.lru_cache(maxsize=8)(GymEnv)
