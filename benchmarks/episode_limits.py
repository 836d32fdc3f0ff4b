"""What a step of a Gymnasium task costs at a short and a long time limit."""

from typing import Any

import jax
import jax.numpy as jnp
import tyro
from learner import stepper
from measuring import Result, markdown, show, steady_rate

import fastfocus
from fastfocus.config.options import Options
from fastfocus.lanes import devices
from fastfocus.tasks.environment import restart_if_done

# It never ends by itself, so episodes run to the limit, and it is cheap, so our own costs show.
TASK = "Pendulum-v1"
ENVIRONMENTS = 16


def alone(limit: int, seconds: float) -> float:
    """Environment steps a second, through `make_env`."""
    env = fastfocus.make_env(TASK, episode_steps=limit)
    keys = jax.random.split(jax.random.key(0), ENVIRONMENTS)
    states = jax.vmap(env.reset)(keys)

    def step(state: Any, key: jax.Array) -> Any:
        return restart_if_done(env, env.step(state, jnp.zeros(env.action_size)), key)

    @jax.jit
    def steps(states: Any, count: int) -> Any:
        return jax.lax.fori_loop(0, count, lambda _, now: jax.vmap(step)(now, keys), states)

    def advance(count: int) -> object:
        nonlocal states
        return (states := steps(states, count))

    return ENVIRONMENTS * steady_rate(advance, seconds)["steps_per_second"]


def fine_tuning(limit: int, seconds: float) -> float:
    """Lane-steps a second of a small Cal-QL that keeps its penalty, and so needs returns."""
    config = fastfocus.load_config(
        env=TASK,
        seeds=2,
        task={"episode_steps": limit},
        agent={"heads": 2, "critic_hidden": [16], "actor_hidden": [16]},
        online={"steps": 200_000, "warmup": 0, "envs": 1, "steps_per_update": 1, "penalty": True},
    )
    advance, lanes = stepper(config, "online")
    return lanes * steady_rate(advance, seconds)["steps_per_second"]


def main(limits: tuple[int, ...] = (100, 10_000), seconds: float = 10, json: bool = False) -> None:
    """Time a step at each episode limit, alone and inside fine-tuning."""
    devices.prepare(Options())
    rows: list[Result] = [
        {
            "episode limit": limit,
            "alone (µs a step)": 1e6 / alone(limit, seconds),
            "fine-tuning (µs a lane-step)": 1e6 / fine_tuning(limit, seconds),
        }
        for limit in limits
    ]
    if json:
        show({"rows": rows}, json)
    else:
        print(markdown(rows))


if __name__ == "__main__":
    tyro.cli(main)
