"""Rolls out a policy in any environment, and returns D4RL's columns."""

import functools
from collections.abc import Iterator

import jax
import numpy as np

from fastfocus.randomness import Stream, key_for
from fastfocus.tasks.environment import Env, EnvState, restart_if_done
from fastfocus.tasks.interface import Act, Collector

# Few, so that a stop is heard soon even in a slow environment.
_BLOCK_ROWS = 200


def random_collector(action_size: int) -> Collector:
    return Collector("random", lambda key, *_: jax.random.uniform(key, (action_size,), minval=-1))


def add_noise(key: jax.Array, action: jax.Array, noise: float) -> jax.Array:
    return (action + noise * jax.random.normal(key, action.shape)).clip(-1, 1)


def row_of(state: EnvState, action: jax.Array, after: EnvState) -> dict[str, jax.Array]:
    return {
        "observations": state.observation,
        "actions": action,
        "rewards": after.reward,
        "terminals": after.terminated,
    }


def one_episode_after_another(
    env: Env, act: Act, rows: int, seed: int
) -> Iterator[dict[str, np.ndarray]]:
    """With the environment's own actions and `next_observations`."""

    def step(state: EnvState, number: jax.Array) -> tuple[EnvState, dict[str, jax.Array]]:
        action_key, reset_key = jax.random.split(key_for(seed, Stream.DATA, number + 1))
        action = act(action_key, state.observation, None)
        after = env.step(state, action)
        row = row_of(state, env.centre + env.radius * action, after)
        row |= {"next_observations": after.observation, "timeouts": after.truncated}
        return restart_if_done(env, after, reset_key), row

    block = jax.jit(functools.partial(jax.lax.scan, step))
    state = env.reset(key_for(seed, Stream.DATA))
    for first in range(0, rows, _BLOCK_ROWS):
        state, columns = block(state, np.arange(first, min(first + _BLOCK_ROWS, rows)))
        yield jax.device_get(columns)
    env.release()
