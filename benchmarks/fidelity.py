"""How close the simulator is to D4RL's, and whether it stays sound over a long run."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from measuring import Result, markdown

import fastfocus
from fastfocus import blocks
from fastfocus.blocks import select
from fastfocus.physics.robot import WALL_HALF_SIZE
from fastfocus.tasks.antmaze import walker
from fastfocus.tasks.antmaze.env import overturned
from fastfocus.tasks.environment import EnvState

MAZES = {"umaze": "antmaze-umaze", "medium": "antmaze-medium-play", "large": "antmaze-large-play"}
KINDS = ("on the floor", "at a wall", "on its back")


def one_step_errors(physics: str, maze: str) -> Result:
    recorded = np.load(Path(__file__).parents[1] / "tests/data/physics/transitions.npz")
    env = fastfocus.make_env(MAZES[maze], physics)

    def step(observation: jax.Array, action: jax.Array) -> jax.Array:
        return env.step(env.state_from(observation, jax.random.key(0)), action).observation

    ours = jax.jit(jax.vmap(step))(recorded[f"{maze}/observations"], recorded[f"{maze}/actions"])
    errors = np.sqrt(
        np.square((ours - recorded[f"{maze}/next_observations"]) / recorded["scale"]).mean(1)
    )
    row = {"engine": physics, "maze": maze}
    for kind, name in enumerate(KINDS):
        median, high = np.quantile(errors[recorded[f"{maze}/kind"] == kind], (0.5, 0.95))
        row[name] = f"{median:.5f}, {high:.5f}"
    return row


def endurance(physics: str, ants: int = 16, steps: int = 10_000) -> Result:
    """Half the ants act at random. The others walk in random directions, and so into walls."""
    env, walk = fastfocus.make_env(MAZES["medium"], physics), walker.collector().act

    def play(key: jax.Array, at_random: jax.Array) -> jax.Array:
        def step(state: EnvState, time: jax.Array) -> tuple[EnvState, jax.Array]:
            now, turn = jax.random.fold_in(key, time), jax.random.fold_in(key, steps + time // 150)
            heading = jax.random.normal(turn, (2,))
            walked = walk(now, state.observation, heading / jnp.linalg.norm(heading))
            random = jax.random.uniform(now, walked.shape, minval=-1)
            state = env.step(state, jnp.where(at_random, random, walked))
            return select(time % 1000 == 999, env.reset(now), state), state.observation

        return jax.lax.scan(step, env.reset(key), jnp.arange(steps))[1]

    keys = jax.random.split(jax.random.key(0), ants)
    seen = np.concatenate(np.asarray(jax.jit(jax.vmap(play))(keys, jnp.arange(ants) % 2 == 0)))
    beyond = np.abs(seen[:, None, :2] - env.maze.centre(env.maze.cells("#"))) - WALL_HALF_SIZE[:2]
    gaps = np.linalg.norm(beyond.clip(min=0), axis=-1).min(1)
    return {
        "engine": physics,
        "all finite": bool(np.isfinite(seen).all()),
        "% within 1 m of a wall": 100 * float((gaps < 1).mean()),
        "% on its back": 100 * float(overturned(seen).mean()),
        "torso's centre to a wall, least (m)": float(gaps.min()),
    }


def main(as_accelerator: bool = False) -> None:
    """Print both tables.

    Args:
        as_accelerator: On a CPU, run the form of MJX's step that an accelerator would.
    """
    engines = ("mjx",) if as_accelerator else ("mujoco", "mjx")
    if as_accelerator:
        blocks.on_cpu = lambda: False
    print(markdown([one_step_errors(physics, maze) for physics in engines for maze in MAZES]))
    print(markdown(list(map(endurance, engines))))


if __name__ == "__main__":
    tyro.cli(main)
