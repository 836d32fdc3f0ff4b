"""Locomotion steps per second, beside Gymnasium's vector environments."""

import functools
import warnings
from collections.abc import Callable

import gymnasium
import jax
import numpy as np
import tyro
from measuring import markdown, steady_rate
from references import GYMNASIUM_IDS

import fastfocus
from fastfocus.lanes.devices import compiler_options
from fastfocus.tasks.environment import EnvState, restart_if_done

Stepper = Callable[[int], object]


def ours(robot: str, physics: str, actions: np.ndarray) -> Stepper:
    env, lanes = fastfocus.make_env(f"{robot}-random-v2", physics), actions.shape[1]

    def step(state: EnvState, action: jax.Array, key: jax.Array) -> EnvState:
        return restart_if_done(env, env.step(state, action), key)

    def tick(at: jax.Array, states: EnvState) -> EnvState:
        keys = jax.random.split(jax.random.key(at), lanes)
        return jax.vmap(step)(states, jax.numpy.asarray(actions)[at % len(actions)], keys)

    @functools.partial(jax.jit, compiler_options=compiler_options())
    def loop(states: EnvState, count: int) -> EnvState:
        return jax.lax.fori_loop(0, count, tick, states)

    states = jax.vmap(env.reset)(jax.random.split(jax.random.key(0), lanes))

    def advance(count: int) -> object:
        nonlocal states
        return (states := loop(states, count))

    return advance


def theirs(robot: str, mode: str, actions: np.ndarray) -> Stepper:
    options = {"context": "spawn"} if mode == "async" else None
    envs = gymnasium.make_vec(GYMNASIUM_IDS[robot], actions.shape[1], mode, options)
    envs.reset(seed=0)
    return lambda count: [envs.step(actions[at % len(actions)])[1] for at in range(count)]


def main(
    lanes: int = 16,
    seconds: float = 2.0,
    engines: tuple[str, ...] = ("mujoco", "mjx", "sync", "async"),
) -> None:
    """Times robots that act at random, and start again when they fall.

    Args:
        lanes: Robots at once.
        seconds: How long to measure each for.
        engines: Ours, and Gymnasium's two kinds of vector environment.
    """
    warnings.simplefilter("ignore")
    rows = []
    for robot in GYMNASIUM_IDS:
        size = fastfocus.make_env(f"{robot}-random-v2", "mujoco").action_size
        actions = np.random.default_rng(0).uniform(-1, 1, (256, lanes, size)).astype(np.float32)
        rows.append({"robot": robot})
        for engine in engines:
            advance = (theirs if "sync" in engine else ours)(robot, engine, actions)
            rows[-1][engine] = lanes * steady_rate(advance, seconds)["steps_per_second"]
    print(markdown(rows))


if __name__ == "__main__":
    tyro.cli(main)
