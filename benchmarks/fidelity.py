"""How close the simulator is to D4RL's."""

from pathlib import Path

import jax
import numpy as np
from measuring import Result, markdown

import fastfocus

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


if __name__ == "__main__":
    print(
        markdown(
            [one_step_errors(physics, maze) for physics in ("mujoco", "mjx") for maze in MAZES]
        )
    )
