"""Gives a Brax environment our `reset` and `step`."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from brax.envs.wrappers import training

from fastfocus.errors import InputError
from fastfocus.tasks.environment import EnvState

# Brax's trainers use this unless they are told another.
_BRAX_EPISODE_STEPS = 1000


class FromBrax:
    def __init__(self, name: str, env: Any) -> None:
        # These batch episodes or restart them, which the loop does itself. Brax's restart replays
        # one cached start, and loses the last observation.
        unwanted = training.AutoResetWrapper, training.VmapWrapper, training.EvalWrapper
        self.episode_steps, repeat = _BRAX_EPISODE_STEPS, 1
        while isinstance(env, (*unwanted, training.EpisodeWrapper)):
            if isinstance(env, training.EpisodeWrapper):
                repeat = env.action_repeat
                self.episode_steps = -(-env.episode_length // repeat)
            env = env.env
        inner = env
        while inner := vars(inner).get("env"):
            if isinstance(inner, unwanted):
                raise InputError(
                    f"{name} has Brax's {type(inner).__name__} inside another wrapper. Leave it "
                    "out: fastfocus batches and restarts episodes itself."
                )
        self._name = name
        self._env, self._repeat, self.action_size = env, repeat, env.action_size

    @staticmethod
    def _success(state: Any) -> Any:
        return state.metrics["success"] > 0 if "success" in state.metrics else math.nan

    def reset(self, key: jax.Array) -> EnvState:
        try:
            state = self._env.reset(jax.random.key_data(key))  # Brax's own trainers pass raw keys.
        except AttributeError as error:
            if error.name != "geom_solmix":
                raise
            raise InputError(
                f"{self._name} cannot start: Brax's generalized, positional and spring backends "
                'read a field that this MuJoCo no longer has. Make it with backend="mjx".'
            ) from None
        return EnvState.first(state.obs, state).replace(success=self._success(state))

    def step(self, state: EnvState, action: jax.Array) -> EnvState:
        def once(now: Any, _: None) -> tuple[Any, jax.Array]:
            now = self._env.step(now, action)
            return now, now.reward

        if self._repeat == 1:
            after, rewards = once(state.hidden, None)
        else:
            after, rewards = jax.lax.scan(once, state.hidden, length=self._repeat)
        truncated = jnp.asarray(after.info.get("truncation", 0)) > 0
        return state.replace(
            observation=after.obs,
            reward=jnp.sum(rewards),
            terminated=(after.done > 0) & ~truncated,
            truncated=truncated,
            success=self._success(after),
            hidden=after,
        )
