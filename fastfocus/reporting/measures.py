"""What an evaluation counts for in a table: its measure, and what a failed lane scores."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

from fastfocus.reporting import statistics
from fastfocus.reporting.statistics import Estimate, Sample
from fastfocus.runs.tables import Row
from fastfocus.tasks.interface import Task

FAILED_NOTE = "A lane that turned NaN scores no success, or the worst return seen in any lane."


@dataclasses.dataclass(frozen=True)
class Measure:
    # Its column: success, D4RL's score, or the return.
    name: str
    # What an evaluation that has no result counts as, so that failing never raises a mean.
    worst: float
    # Its change for each unit of return. 0 for a score that counts subtasks instead.
    slope: float = 1.0

    @classmethod
    def of(cls, task: Task, evaluations: Sequence[Row]) -> "Measure":
        """`evaluations` are those of lanes that are not known to have failed."""
        scored = task.known_by_score and all(row["score"] is not None for row in evaluations)
        succeeds = any(row["success"] is not None for row in evaluations)
        if task.ends_at_goal or (succeeds and not scored):
            return cls("success", 0.0)
        zero, one = task.score(0), task.score(1)
        name, slope = ("return", 1.0) if zero is None or one is None else ("score", one - zero)
        values = [row[name] for row in evaluations if _is_number(row[name])]
        return cls(name, min(values, default=math.nan), slope)

    @property
    def is_rate(self) -> bool:
        return self.name == "success"

    @property
    def style(self) -> str:
        return ".2f" if self.is_rate else ".1f"

    def sample(self, row: Row, failed: bool = False) -> Sample:
        if failed or not _is_number(row[self.name]):
            return Sample(self.worst, row["episodes"])
        if not self.slope:  # The widest spread that scores from 0 to 100 with this mean can have.
            return Sample(
                row["score"], row["episodes"], (row["score"] * (100 - row["score"])) ** 0.5
            )
        spread = row["return_std"] if _is_number(row["return_std"]) else 0.0
        return Sample(row[self.name], row["episodes"], self.slope * spread)

    def estimate(self, samples: Sequence[Sample]) -> Estimate:
        """Of the mean over seeds."""
        if self.is_rate:
            return statistics.success_rate(samples)
        return statistics.over_seeds(samples, is_rate=False)

    def difference(self, samples: Mapping[int, Sample], baseline: Mapping[int, Sample]) -> Estimate:
        return statistics.paired(samples, baseline, self.is_rate).estimate


def _is_number(value: float | None) -> bool:
    return value is not None and math.isfinite(value)
