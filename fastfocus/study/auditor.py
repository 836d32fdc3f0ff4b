"""Audits waves of models, each in one call."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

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
from fastfocus.study.stopping import pieces


@dataclasses.dataclass(frozen=True)
class Auditing:
    networks: Networks
    definition: Definition

    def add(self, *arguments: Any) -> jax.Array:
        return lane_by_lane(self._add)(*arguments)

    def _add(
        self,
        total: jax.Array,
        model: Model,
        dataset: jax.Array,
        rows: jax.Array,
        first: jax.Array,
        count: jax.Array,
    ) -> jax.Array:
        """Adds to `total` the `group_sums` of `count` blocks of rows."""
        sums = functools.partial(group_sums, self.networks, self.definition, model, dataset)
        return jax.lax.fori_loop(
            first, first + count, lambda at, x: x + sums(rows[at][None]), total
        )


class Auditor:
    def __init__(
        self, bench: Bench, data: TrainingData, check: Callable[[], None] = lambda: None
    ) -> None:
        """`check` is called every few seconds, and may raise to give up."""
        self.bench, self.data, self.definition = bench, data, bench.config.focus.definition
        self.rows = calibration_rows(data.rows.shape[0], bench.config.focus.samples)
        self._check = check

    def sums(self, layout: Layout, models: Model, lanes: int) -> np.ndarray:
        """`group_sums` for each lane."""
        add = layout.map(Auditing(self.bench.networks, self.definition), "add", 2)
        total: Any = layout.put(np.zeros((1, 3, self.bench.config.agent.heads, GROUPS), np.float32))
        dataset = self.data.rows.on(layout).rows
        for first, count in pieces(len(self.rows), self._check):
            total = jax.block_until_ready(add(total, models, dataset, self.rows, first, count))
        return layout.get(total, lanes)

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
