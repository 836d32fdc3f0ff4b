"""Audits a wave of lanes, and turns the result into table rows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from fastfocus.agents.model import Model
from fastfocus.focus.footprints import GROUPS, Audit, calibration_rows
from fastfocus.focus.margins import margin_errors
from fastfocus.lanes.budget import layer_widths
from fastfocus.lanes.layout import Layout
from fastfocus.loop.audit import AuditLoop
from fastfocus.runs.snapshots import Snapshot
from fastfocus.runs.tables import AUDIT_FIGURES, Row
from fastfocus.scheduling.job import Job
from fastfocus.scheduling.stopping import pieces


def recorded(rows: Iterable[Row], saved: Iterable[Snapshot]) -> dict[Snapshot, Audit]:
    """The audits of those snapshots that these rows of audit.csv hold."""
    audits = Audit.from_rows(rows, "seed", "offline_sweep", "step")
    keys = {each: (each.lane.seed, each.lane.offline_sweep, each.step) for each in saved}
    return {each: audits[key] for each, key in keys.items() if key in audits}


class Auditor:
    def __init__(self, job: Job, may_stop: bool = True) -> None:
        """An audit inside a chunk of training may not stop half-way."""
        self.job, self.definition, self._heads = (
            job,
            job.config.focus.definition,
            job.config.require_ensemble().heads,
        )
        self.rows = calibration_rows(job.rows.shape[0], job.config.focus.samples)
        self._check = job.stopper.check if may_stop else lambda: None

    def sums(self, layout: Layout, models: Model, lanes: int, target: bool = False) -> np.ndarray:
        """`group_sums` for each lane."""
        add = layout.compile(AuditLoop(self.definition, target).chunk, 2)
        total: Any = layout.put(np.zeros((1, 3, self._heads, GROUPS), np.float32))
        dataset = self.job.rows.on(layout).rows
        models = models.without_moments()
        for first, count in pieces(len(self.rows), self._check):
            total = jax.block_until_ready(add(total, models, dataset, self.rows, first, count))
        return layout.get(total, lanes)

    def audit(self, layout: Layout, models: Model, lanes: int, target: bool = False) -> list[Audit]:
        return [Audit.of(sums, self.rows) for sums in self.sums(layout, models, lanes, target)]

    @property
    def working_bytes(self) -> int:
        return 4 * self._heads * GROUPS * max(layer_widths(self.job.template.params), default=1) * 4

    def restored(
        self, saved: Sequence[Snapshot]
    ) -> Iterator[tuple[Layout, Sequence[Snapshot], Model]]:
        return self.job.restored(saved, self.working_bytes)

    def table_rows(self, snapshot: Snapshot, sums: np.ndarray) -> list[Row]:
        """audit.csv's, from one lane's `sums`."""
        audit, errors = Audit.of(sums, self.rows), margin_errors(sums, self.rows).tolist()
        values = np.transpose([getattr(audit, name) for name in AUDIT_FIGURES]).tolist()
        return [
            {
                "seed": snapshot.lane.seed,
                "step": snapshot.step,
                "head": head,
                **dict(zip(AUDIT_FIGURES, own, strict=True)),
                "definition": self.definition,
                "offline_sweep": snapshot.lane.offline_sweep,
                "margin_error": None if np.isnan(error) else error,
            }
            for head, (own, error) in enumerate(zip(values, errors, strict=True))
        ]
