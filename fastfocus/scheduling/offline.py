"""The offline phase of a wave."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import flax.struct
import numpy as np

from fastfocus.agents.interface import LearnerState, Metrics
from fastfocus.config.checking import kept_steps
from fastfocus.lanes.layout import Layout, stack
from fastfocus.loop.offline import OfflineLoop
from fastfocus.runs.lane import Lane
from fastfocus.runs.tables import Row
from fastfocus.scheduling.job import Job, knobs_of
from fastfocus.scheduling.waves import Schedule


class OfflineState(flax.struct.PyTreeNode):
    learner: LearnerState


@dataclasses.dataclass(frozen=True)
class OfflinePhase:
    job: Job
    layout: Layout
    lanes: Sequence[Lane]

    @property
    def _loop(self) -> OfflineLoop:
        return OfflineLoop(self.job.learner, self.job.config.offline.batch_size)

    @property
    def _chunk(self) -> Any:
        return self.layout.compile(self._loop.chunk, 4, donate=True)

    @functools.cached_property
    def _inputs(self) -> Any:
        """Each lane's seed and knobs, on the host."""
        seeds = np.array([lane.seed for lane in self.lanes], np.int32)
        return seeds, stack([knobs_of(self.job.config, lane) for lane in self.lanes])

    @property
    def schedule(self) -> Schedule:
        config = self.job.config
        return Schedule(config.offline.steps, config.offline.eval_every, kept_steps(config))

    def template(self) -> OfflineState:
        return OfflineState(self.job.template)

    def revived(self, stored: OfflineState) -> OfflineState:
        return stored

    def start(self) -> OfflineState:
        init = self.layout.compile(self._loop.init, 2)
        return OfflineState(init(*self.layout.put(self._inputs), self.job.scaling))

    def advance(self, state: OfflineState, first: Any, count: int) -> tuple[OfflineState, Metrics]:
        """`first` is one step for all the lanes, or a list of each one's own."""
        inputs = self.layout.put((*self._inputs, np.array(first, np.int32, ndmin=1)))
        dataset = self.job.rows.on(self.layout)
        learner, metrics = self._chunk(state.learner, *inputs, np.int32(count), dataset)
        return OfflineState(learner), metrics

    def episode_columns(self, state: OfflineState, step: int) -> list[Row]:
        """Pretraining plays no episode."""
        return [{} for _ in self.lanes]

    def lowered(self, dataset: Any) -> Any:
        """The program of `advance`, for a dataset of these shapes."""
        step, knobs = np.int32(0), knobs_of(self.job.config, self.lanes[0])
        own = self.layout.shapes((self.job.template, step, knobs, step))
        return self._chunk.lower(*own, step, dataset)
