"""Pretraining, for one lane."""

import dataclasses

import jax

from fastfocus.agents.interface import Learner, LearnerState, Metrics, UpdateContext
from fastfocus.agents.model import Knobs, Model, no_metrics, whole_pool
from fastfocus.blocks import lane_by_lane
from fastfocus.randomness import Stream, key_for
from fastfocus.replay.buffer import BatchForm, Buffer
from fastfocus.transitions import Scaling

Carry = tuple[LearnerState, Metrics]


@dataclasses.dataclass(frozen=True)
class OfflineLoop:
    learner: Learner
    batch_size: int

    def init(self, seed: jax.Array, knobs: Knobs, scaling: Scaling) -> LearnerState:
        def one(key: jax.Array, knobs: Knobs, scaling: Scaling) -> LearnerState:
            return Model.init(self.learner, key, knobs, scaling).state

        return lane_by_lane(one)(key_for(seed, Stream.INITIAL), knobs, scaling)

    def chunk(
        self,
        state: LearnerState,
        seed: jax.Array,
        knobs: Knobs,
        first: jax.Array,
        count: jax.Array,
        dataset: Buffer,
    ) -> Carry:
        """Updates `first` to `first + count - 1`, and the last one's metrics."""
        return lane_by_lane(self._updates)(state, seed, knobs, first, count, dataset)

    def _updates(
        self,
        state: LearnerState,
        seed: jax.Array,
        knobs: Knobs,
        first: jax.Array,
        count: jax.Array,
        dataset: Buffer,
    ) -> Carry:
        learner, form = self.learner, BatchForm.of(self.learner, online=False)

        def update(index: jax.Array, carry: Carry) -> Carry:
            batch_key, update_key = jax.random.split(key_for(seed, Stream.OFFLINE, first + index))
            batch = dataset.batch(dataset.draw(batch_key, (self.batch_size,)), form)
            context = UpdateContext(False, first + index, whole_pool(learner))
            return Model(learner, carry[0], knobs).update(update_key, batch, context)

        return jax.lax.fori_loop(0, count, update, (state, no_metrics(learner)))
