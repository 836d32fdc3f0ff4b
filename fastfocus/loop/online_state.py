"""What fine-tuning takes, carries and logs for one lane."""

from typing import NamedTuple

import flax.struct
import jax
import jax.numpy as jnp

from fastfocus.agents.interface import LearnerState, Metrics
from fastfocus.agents.model import Knobs
from fastfocus.randomness import Stream, key_for
from fastfocus.replay.balanced import Balanced
from fastfocus.replay.buffer import Buffer
from fastfocus.replay.mixing import MixerState
from fastfocus.tasks.environment import EnvState


class LaneInputs(flax.struct.PyTreeNode):
    """What makes this lane differ from the others of its program."""

    seed: jax.Array
    knobs: Knobs
    # Its mixing rule's place in the program's `Mixer`, and the number after that rule's colon.
    rule: jax.Array
    argument: jax.Array
    pool_size: jax.Array
    pool_until: jax.Array


class OnlineState(flax.struct.PyTreeNode):
    learner: LearnerState
    # With a leading axis of environments.
    env: EnvState
    buffer: Buffer
    mixer: MixerState
    # A mask over the heads. None for a learner with no ensemble.
    pool: jax.Array | None
    balanced: Balanced | None
    # Of the latest round of updates.
    metrics: Metrics


class Pull(flax.struct.PyTreeNode):
    """A period that ended with this tick, if `ended`."""

    ended: jax.Array
    ratio: jax.Array
    # The offline share that its batches really had.
    share: jax.Array
    reward: jax.Array

    @classmethod
    def none(cls) -> "Pull":
        return cls(jnp.zeros((), bool), *jnp.zeros(3))


class StepKeys(NamedTuple):
    """The random keys of one step, by purpose."""

    noise: jax.Array
    random_action: jax.Array
    reset: jax.Array
    batch: jax.Array
    update: jax.Array
    rebalance: jax.Array
    pull: jax.Array

    @classmethod
    def at(cls, seed: jax.Array, step: jax.Array) -> "StepKeys":
        acting, learning = jax.random.split(key_for(seed, Stream.ONLINE, step))
        return cls(*jax.random.split(acting, 3), *jax.random.split(learning, 4))
