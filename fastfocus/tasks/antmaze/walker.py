"""The policy that collects generated data: it walks the ant in whatever direction it is given."""

from pathlib import Path

import flax.traverse_util
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.spatial.transform import Rotation

from fastfocus.agents.interface import Params
from fastfocus.agents.networks import Networks
from fastfocus.agents.sac import SacSettings
from fastfocus.errors import InputError
from fastfocus.files import file_hash, replacing
from fastfocus.tasks.antmaze.ant import ANT
from fastfocus.tasks.antmaze.task import SHIPPED_WALKER
from fastfocus.tasks.interface import Collector

NETWORKS = Networks(
    SacSettings(
        kind="sac",
        heads=2,
        replacement=False,
        critic_hidden=(256, 256),
        actor_hidden=(128, 128),
        shared_output=False,
        last_gain=1.0,
        state_std=True,
        discount=0.97,
        polyak=0.01,
        actor_rate=5e-4,
        critic_rate=5e-4,
        temperature_rate=5e-4,
        temperature=0.2,
        target_entropy=-0.5,
        target_samples=1,
        entropy_backup=True,
    ),
    observation_size=34,
    action_size=ANT.actions,
)


def torso_axes(observation: jax.Array) -> jax.Array:
    """The torso's rotation matrix. Its last entry is 1 when upright and -1 when overturned."""
    quaternion = observation[3:7]
    return Rotation.from_quat(jnp.roll(quaternion, -1)).as_matrix()


def features(observation: jax.Array, direction: jax.Array) -> jax.Array:
    """All but the ant's place, at about unit scale, and which way to go."""
    return jnp.concatenate(
        [
            2 * direction / (jnp.linalg.norm(direction) + 1e-8),
            4 * (observation[2:3] - 0.5),
            torso_axes(observation).ravel(),
            2 * observation[7:15],
            observation[15:18],
            observation[18:] / 2,
        ]
    )


def act(key: jax.Array, actor: Params, seen: jax.Array, sample: bool = True) -> jax.Array:
    """A sample of the policy at these features, or its mode."""
    return NETWORKS.policy(actor, seen).sample(sample * jax.random.normal(key, (ANT.actions,)))[0]


def save(actor: Params, path: Path) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **flax.traverse_util.flatten_dict(jax.device_get(actor), sep="/"))


def load(path: Path = SHIPPED_WALKER) -> Params:
    try:
        with np.load(path) as arrays:
            actor = flax.traverse_util.unflatten_dict(dict(arrays), sep="/")
    except (OSError, ValueError, EOFError, TypeError) as error:
        raise InputError(f"Cannot read the walker {path}: {error}") from None
    expected = jax.eval_shape(NETWORKS.init_actor, jax.random.key(0))
    if jax.tree.map(np.shape, actor) != jax.tree.map(np.shape, expected):
        raise InputError(f"{path} is not a walker. `data train-walker` writes one.")
    return actor


def collector(path: Path = SHIPPED_WALKER, sample: bool = True) -> Collector:
    actor = load(path)
    return Collector(
        f"walker {file_hash(path)[:16]}",
        lambda key, observation, way: act(key, actor, features(observation, way), sample),
    )
