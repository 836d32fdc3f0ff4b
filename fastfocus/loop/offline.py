"""Pretraining, for one lane."""

import dataclasses

import jax

from fastfocus.agents.learner import Algorithm, Knobs, Learner, Metrics
from fastfocus.agents.networks import Scaling
from fastfocus.blocks import lane_by_lane
from fastfocus.randomness import Stream, key_for
from fastfocus.replay.buffer import Buffer


@dataclasses.dataclass(frozen=True)
class Pretraining:
    algorithm: Algorithm
    batch_size: int

    def init(self, seed: jax.Array, scaling: Scaling) -> Learner:
        return lane_by_lane(self.algorithm.init)(key_for(seed, Stream.INITIAL), scaling)

    def chunk(
        self,
        learner: Learner,
        seed: jax.Array,
        knobs: Knobs,
        first: jax.Array,
        count: jax.Array,
        dataset: Buffer,
    ) -> tuple[Learner, Metrics]:
        """Updates `first` to `first + count - 1`, and the last one's metrics."""
        return lane_by_lane(self._updates)(learner, seed, knobs, first, count, dataset)

    def _updates(
        self,
        learner: Learner,
        seed: jax.Array,
        knobs: Knobs,
        first: jax.Array,
        count: jax.Array,
        dataset: Buffer,
    ) -> tuple[Learner, Metrics]:
        networks, agent = self.algorithm.networks, self.algorithm.networks.settings

        def update(index: jax.Array, carry: tuple[Learner, Metrics]) -> tuple[Learner, Metrics]:
            batch_key, update_key = jax.random.split(key_for(seed, Stream.OFFLINE, first + index))
            rows = dataset.draw(batch_key, (self.batch_size,))
            batch = dataset.batch(rows, networks.observation_size, agent.n_step, agent.discount)
            return self.algorithm.pretrain(update_key, carry[0], batch, knobs)

        return jax.lax.fori_loop(0, count, update, (learner, Metrics.zeros()))
