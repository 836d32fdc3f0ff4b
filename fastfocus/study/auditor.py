"""Audits waves of models, each in one call."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from fastfocus.agents.learner import Model
from fastfocus.agents.networks import Networks
from fastfocus.blocks import lane_by_lane
from fastfocus.config.settings import Definition
from fastfocus.focus.footprints import GROUPS, Audit, calibration_rows, group_sums
from fastfocus.loop.lanes import Layout
from fastfocus.runs.snapshots import Snapshot
from fastfocus.runs.tables import AUDIT_FIGURES, Row
from fastfocus.study.bench import Bench, TrainingData, size_of


@dataclasses.dataclass(frozen=True)
class _Auditing:
    networks: Networks
    definition: Definition

    def sums(self, model: Model, dataset: jax.Array, rows: jax.Array) -> jax.Array:
        sums = functools.partial(group_sums, self.networks, self.definition)
        return lane_by_lane(sums)(model, dataset, rows)


class Auditor:
    def __init__(self, bench: Bench, data: TrainingData) -> None:
        self.bench, self.data, self.definition = bench, data, bench.config.focus.definition
        self.rows = calibration_rows(data.rows.shape[0], bench.config.focus.samples)

    def sums(self, layout: Layout, models: Model, lanes: int) -> np.ndarray:
        """`group_sums` for each lane."""
        program = layout.map(_Auditing(self.bench.networks, self.definition), "sums", 1)
        return layout.get(program(models, self.data.rows.on(layout).rows, self.rows), lanes)

    def audit(self, layout: Layout, models: Model, lanes: int) -> list[Audit]:
        return [Audit.of(sums, self.rows) for sums in self.sums(layout, models, lanes)]

    def waves(
        self, snapshots: Sequence[Snapshot], lane_bytes: float = 0
    ) -> Iterator[tuple[Layout, Sequence[Snapshot]]]:
        bench, agent = self.bench, self.bench.config.agent
        activations = 4 * agent.heads * GROUPS * bench.networks.width * 4
        lane_bytes = max(lane_bytes, 3 * size_of(bench.template.model) + activations)
        return bench.snapshot_waves(snapshots, lane_bytes, 4 * math.prod(self.data.rows.shape))


def audit_rows(snapshot: Snapshot, audit: Audit, definition: Definition) -> list[Row]:
    values = np.transpose([getattr(audit, name) for name in AUDIT_FIGURES]).tolist()
    return [
        {
            "seed": snapshot.lane.seed,
            "step": snapshot.step,
            "head": head,
            **dict(zip(AUDIT_FIGURES, own, strict=True)),
            "definition": definition,
        }
        for head, own in enumerate(values)
    ]
