"""A user's environment in JAX, which is stepped inside the compiled loop."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from fastfocus.blocks import select
from fastfocus.errors import InputError
from fastfocus.tasks.environment import Env, EnvState

_SCALARS = {
    "reward": "float32",
    "terminated": "bool",
    "truncated": "bool",
    "success": "float32",
    "steps": "int32",
}


def _is_key(like: Any) -> bool:
    return jax.dtypes.issubdtype(like.dtype, jax.dtypes.prng_key)


def _layout(tree: Any) -> tuple[Any, list[tuple[int, ...]]]:
    leaves, structure = jax.tree.flatten(tree)
    return structure, [getattr(x, "shape", ()) for x in leaves]


class JaxEnv(Env):
    """Adds the time limit and `active`, and keeps the hidden state in a form that can be saved."""

    def __init__(self, name: str, env: Any, episode_steps: int | None) -> None:
        for member in ("reset", "step", "action_size"):
            if not hasattr(env, member):
                raise InputError(
                    f"{name} has no `{member}`. An environment is a gymnasium.Env, a "
                    "brax.envs.Env, or an object with `reset`, `step`, `action_size` and "
                    "`episode_steps`."
                )
        if not (limit := episode_steps or getattr(env, "episode_steps", None)):
            raise InputError(f"{name} has no time limit. Give one with --task.episode-steps.")
        self._name, self._env = name, env
        self.episode_steps, self.action_size = int(limit), int(env.action_size)
        self._like = jax.eval_shape(self._checked(env.reset), jax.random.key(0))
        observations = jax.tree.leaves(self._like.observation)
        self.observation_size = sum(math.prod(x.shape) for x in observations)
        jax.eval_shape(
            lambda key: self.step(self.reset(key), jnp.zeros(self.action_size)), jax.random.key(0)
        )

    def _checked(self, method: Callable[..., Any]) -> Callable[..., EnvState]:
        def checked(*arguments: Any) -> EnvState:
            if not isinstance(state := method(*arguments), EnvState):
                raise InputError(f"`reset` and `step` of {self._name} must return an EnvState.")
            return state

        return checked

    def _packed(self, state: EnvState) -> EnvState:
        """With one flat observation, scalars of our types, and plain arrays as `hidden`."""
        own, like = ((x.observation, x.hidden) for x in (state, self._like))
        if _layout(own) != _layout(like):
            raise InputError(
                f"`step` of {self._name} must give an observation and a hidden state of the same "
                "layout and shapes as `reset` does."
            )
        scalars = {}
        for name, dtype in _SCALARS.items():
            value = jnp.asarray(getattr(state, name), dtype)
            if value.size != 1:
                raise InputError(f"The `{name}` of {self._name} must be one number.")
            scalars[name] = value.reshape(())
        arrays = [
            jax.random.key_data(x) if _is_key(kind) else jnp.asarray(x, kind.dtype)
            for x, kind in zip(jax.tree.leaves(own), jax.tree.leaves(like), strict=True)
            if kind.size  # A checkpoint cannot hold an empty array.
        ]
        observation = ravel_pytree(state.observation)[0].astype(jnp.float32)
        return EnvState(observation=observation, hidden=arrays, **scalars)

    def _unpacked(self, state: EnvState) -> EnvState:
        arrays = iter(state.hidden)

        def restored(kind: Any) -> jax.Array:
            if not kind.size:
                return jnp.zeros(kind.shape, kind.dtype)
            return jax.random.wrap_key_data(next(arrays)) if _is_key(kind) else next(arrays)

        observation, hidden = jax.tree.map(restored, (self._like.observation, self._like.hidden))
        return state.replace(observation=observation, hidden=hidden)

    def reset(self, key: jax.Array, active: jax.Array | bool = True) -> EnvState:
        return self._packed(self._env.reset(key))

    def step(self, state: EnvState, action: jax.Array, active: jax.Array | bool = True) -> EnvState:
        after = self._packed(self._checked(self._env.step)(self._unpacked(state), action))
        out_of_time = after.truncated | (state.steps + 1 >= self.episode_steps)
        after = after.replace(
            truncated=out_of_time & ~after.terminated,
            success=jnp.fmax(state.success, after.success),
            steps=state.steps + 1,
        )
        return select(active, after, state)
