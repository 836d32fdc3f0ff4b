"""The offline phase of a wave."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import flax.struct
import numpy as np

from fastfocus.agents.learner import Knobs, Learner, Metrics
from fastfocus.config.checking import kept_steps
from fastfocus.loop.lanes import Layout, stack
from fastfocus.loop.offline import Pretraining
from fastfocus.study.bench import Bench, TrainingData
from fastfocus.study.waves import Schedule


class OfflineState(flax.struct.PyTreeNode):
    learner: Learner


class OfflineProgram:
    """Pretraining, compiled for one layout."""

    def __init__(self, bench: Bench, data: TrainingData, layout: Layout) -> None:
        self.bench, self._data, self._layout = bench, data, layout
        pretraining = Pretraining(bench.algorithm, bench.config.offline.batch_size)
        self._init = layout.map(pretraining, "init", 1)
        self._chunk = layout.map(pretraining, "chunk", 4, donate=True)

    def init(self, seeds: Sequence[int]) -> Learner:
        return self._init(self._layout.put(np.array(seeds, np.int32)), self._data.scaling)

    def updates(
        self, learner: Learner, seeds: Sequence[int], firsts: Sequence[int], count: int
    ) -> tuple[Learner, Metrics]:
        """`count` more updates for each lane, from its own step."""
        knobs = stack([Knobs.of(self.bench.config)])
        lanes: Any = self._layout.put(
            (np.array(seeds, np.int32), knobs, np.array(firsts, np.int32))
        )
        return self._chunk(learner, *lanes, np.int32(count), self._data.rows.on(self._layout))


@dataclasses.dataclass(frozen=True)
class OfflinePhase:
    program: OfflineProgram
    seeds: Sequence[int]

    @property
    def schedule(self) -> Schedule:
        config = self.program.bench.config
        return Schedule(config.offline.steps, config.offline.eval_every, kept_steps(config))

    def template(self) -> OfflineState:
        return OfflineState(self.program.bench.template)

    def revived(self, stored: OfflineState) -> OfflineState:
        return stored

    def start(self) -> OfflineState:
        return OfflineState(self.program.init(self.seeds))

    def advance(self, state: OfflineState, first: int, count: int) -> tuple[OfflineState, Metrics]:
        learner, metrics = self.program.updates(state.learner, self.seeds, [first], count)
        return OfflineState(learner), metrics
