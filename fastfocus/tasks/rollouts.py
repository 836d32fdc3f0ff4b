"""Rolls out a policy in any environment, and returns D4RL's columns."""

import functools
import itertools
from collections.abc import Iterator

import jax
import numpy as np

from fastfocus.randomness import Stream, key_for
from fastfocus.tasks.environment import Env, EnvState, restart_if_done
from fastfocus.tasks.interface import Act, Collector

# Few, so that a stop is heard soon even in a slow environment.
_BLOCK_ROWS = 200
_ENVS = 32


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


def _step(
    env: Env, act: Act, state: EnvState, key: jax.Array
) -> tuple[EnvState, dict[str, jax.Array]]:
    """The row has the environment's own actions, and `next_observations`."""
    action_key, reset_key = jax.random.split(key)
    action = act(action_key, state.observation, None)
    after = env.step(state, action)
    row = row_of(state, env.centre + env.radius * action, after)
    row |= {"next_observations": after.observation, "timeouts": after.truncated}
    return restart_if_done(env, after, reset_key), row


def one_episode_after_another(
    env: Env, act: Act, rows: int, seed: int
) -> Iterator[dict[str, np.ndarray]]:
    def step(state: EnvState, number: jax.Array) -> tuple[EnvState, dict[str, jax.Array]]:
        return _step(env, act, state, key_for(seed, Stream.DATA, number + 1))

    block = jax.jit(functools.partial(jax.lax.scan, step))
    state = env.reset(key_for(seed, Stream.DATA))
    for first in range(0, rows, _BLOCK_ROWS):
        state, columns = block(state, np.arange(first, min(first + _BLOCK_ROWS, rows)))
        yield jax.device_get(columns)
    env.release()


def episodes_side_by_side(
    env: Env, act: Act, rows: int, seed: int
) -> Iterator[dict[str, np.ndarray]]:
    """Whole episodes from several environments, for one that steps many faster than one.

    A block is as long as the time limit, so that short episodes are not favoured by ending first.
    """

    def step(states: EnvState, number: jax.Array) -> tuple[EnvState, dict[str, jax.Array]]:
        keys = jax.random.split(key_for(seed, Stream.DATA, number + 1), _ENVS)
        return jax.vmap(functools.partial(_step, env, act))(states, keys)

    block = jax.jit(functools.partial(jax.lax.scan, step))
    states = jax.jit(jax.vmap(env.reset))(jax.random.split(key_for(seed, Stream.DATA), _ENVS))
    unfinished: list[dict[str, np.ndarray]] = [{}] * _ENVS
    for first in itertools.count(0, env.episode_steps):
        states, columns = block(states, np.arange(first, first + env.episode_steps))
        columns = jax.device_get(columns)
        for at, earlier in enumerate(unfinished):
            own = {
                name: np.concatenate([earlier.get(name, x[:0, at]), x[:, at]])
                for name, x in columns.items()
            }
            end = int(np.flatnonzero(own["terminals"] | own["timeouts"])[-1]) + 1
            unfinished[at], rows = {name: x[end:] for name, x in own.items()}, rows - end
            yield {name: x[:end] for name, x in own.items()}
            if rows <= 0:
                return
