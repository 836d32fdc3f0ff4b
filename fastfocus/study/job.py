"""What the phases of a running job share."""

import dataclasses
import functools
from collections.abc import Sequence

from fastfocus.config.options import Options
from fastfocus.config.settings import Config
from fastfocus.loop.devices import is_leader
from fastfocus.reporting.display import Display
from fastfocus.runs.checkpoints import Saver
from fastfocus.runs.folder import Run
from fastfocus.runs.tables import Row
from fastfocus.runs.trackers import LOGGED, Tracker
from fastfocus.study.auditor import Auditor
from fastfocus.study.bench import Bench, TrainingData
from fastfocus.study.scoring import Scorer
from fastfocus.study.stopping import Stopper


@dataclasses.dataclass
class Job:
    run: Run
    bench: Bench
    data: TrainingData
    options: Options
    stopper: Stopper
    display: Display
    saver: Saver = dataclasses.field(default_factory=Saver)
    trackers: list[Tracker] = dataclasses.field(default_factory=list)
    # The tables already hold the current wave's rows up to this step, for good.
    settled: int = -1

    @property
    def config(self) -> Config:
        return self.bench.config

    @functools.cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.bench)

    @functools.cached_property
    def auditor(self) -> Auditor:
        """For audits inside a chunk of training, which cannot stop half-way."""
        return Auditor(self.bench, self.data)

    def log(self, table: str, rows: Sequence[Row]) -> None:
        if is_leader():
            rows = [row for row in rows if row["step"] > self.settled]
            self.run.table(table).append(rows)
            for track in self.trackers if table in LOGGED else ():
                track(table, rows)
