"""Audits waves of models, each in one call."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastfocus.agents.learner import Model
from fastfocus.blocks import lane_by_lane
from fastfocus.focus.footprints import GROUPS, Audit, calibration_rows, group_sums
from fastfocus.loop.lanes import Layout, split_evenly
from fastfocus.runs.snapshots import Snapshot
from fastfocus.runs.tables import Row
from fastfocus.study.bench import Bench, TrainingData, size_of


class Auditor:
    def __init__(self, bench: Bench, data: TrainingData) -> None:
        self._bench, self._data = bench, data
        self.rows = calibration_rows(data.rows.shape[0], bench.config.focus.samples)
        self._program = functools.cache(self._compile)

    def _compile(self, layout: Layout) -> Any:
        def audit(model: Model, dataset: Any, rows: Any) -> Any:
            return lane_by_lane(functools.partial(group_sums, self._bench.networks))(
                model, dataset, rows
            )

        return layout.map(audit, 1)

    def sums(self, layout: Layout, models: Model, lanes: int) -> np.ndarray:
        """`group_sums` for each lane."""
        return layout.get(
            self._program(layout)(models, self._data.rows.on(layout), self.rows), lanes
        )

    def audit(self, layout: Layout, models: Model, lanes: int) -> list[Audit]:
        return [Audit.of(sums, self.rows) for sums in self.sums(layout, models, lanes)]

    def waves(
        self, snapshots: Sequence[Snapshot], lane_bytes: float = 0
    ) -> Iterator[tuple[Layout, Sequence[Snapshot]]]:
        """As many at once as fit, in one layout so that the audit compiles once."""
        bench, agent = self._bench, self._bench.config.agent
        activations = 4 * agent.heads * GROUPS * bench.networks.width * 4
        lane_bytes = max(lane_bytes, 3 * size_of(bench.template.model) + activations)
        most = bench.wave_size("One audit", lane_bytes, 4 * np.prod(self._data.rows.shape))
        waves = split_evenly(
            sorted(snapshots, key=lambda each: each.path), most, len(bench.devices)
        )
        for wave in waves:
            yield bench.layout(len(waves[0])), wave


def audit_rows(snapshot: Snapshot, audit: Audit) -> list[Row]:
    names = ("gap", "inconsistency", "footprint", "exposure", "score")
    values = np.transpose([getattr(audit, name) for name in names]).tolist()
    return [
        {
            "seed": snapshot.lane.seed,
            "step": snapshot.step,
            "head": head,
            **dict(zip(names, own, strict=True)),
        }
        for head, own in enumerate(values)
    ]
