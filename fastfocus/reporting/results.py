"""The rows of runs that share a protocol, arranged by arm and seed."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from fastfocus.config.settings import Config
from fastfocus.focus.footprints import Audit
from fastfocus.reporting import statistics
from fastfocus.reporting.statistics import Estimate
from fastfocus.runs.folder import Run
from fastfocus.runs.lane import Arm, Lane
from fastfocus.runs.tables import COLUMNS, Row

# By seed, then by step.
Curves = dict[int, dict[int, float]]
_LANE_TABLES = tuple(name for name in COLUMNS if name != "audit")


def metric_of(evaluations: Sequence[Row]) -> str:
    """Success where the task has it, else D4RL's score, else the return."""
    for key in ("success", "score"):
        if any(row[key] is not None for row in evaluations):
            return key
    return "return"


def _unit(row: Row) -> Hashable:
    """What counts once: a whole fine-tuning lane, or one step of a seed's pretraining."""
    return Lane.of(row) if row.get("phase") == "online" else (row["seed"], row["step"])


@dataclasses.dataclass(frozen=True)
class Results:
    runs: tuple[Run, ...]
    tables: dict[str, list[Row]]
    # Fine-tuning lanes that more than one of the runs holds.
    repeated: int

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "Results":
        """Where runs overlap, the one that got furthest is used; of equals, the first."""
        read = [{name: run.table(name).read() for name in COLUMNS} for run in runs]
        owner: dict[Hashable, int] = {}
        reach: dict[Hashable, int] = {}
        for index, tables in enumerate(read):
            for row in tables["evaluations"]:
                if row["step"] > reach.get(_unit(row), -1):
                    owner[_unit(row)], reach[_unit(row)] = index, row["step"]
        merged: dict[str, list[Row]] = {name: [] for name in COLUMNS}
        audited: dict[Hashable, int] = {}
        for index, tables in enumerate(read):
            merged["audit"] += [
                row for row in tables["audit"] if audited.setdefault(_unit(row), index) == index
            ]
            for name in _LANE_TABLES:
                merged[name] += [
                    row for row in tables[name] if owner.setdefault(_unit(row), index) == index
                ]
        held = collections.Counter(
            lane for run in runs for lanes in run.manifest.waves.values() for lane in lanes
        )
        return cls(
            tuple(runs),
            merged,
            sum(count > 1 for lane, count in held.items() if lane.phase == "online"),
        )

    @property
    def config(self) -> Config:
        return self.runs[0].config

    @property
    def definition(self) -> str:
        return self.config.focus.definition

    @functools.cached_property
    def metric(self) -> str:
        return metric_of(self.tables["evaluations"])

    @property
    def style(self) -> str:
        return ".2f" if self.metric == "success" else ".1f"

    @functools.cached_property
    def lanes(self) -> list[Lane]:
        """Every lane that was planned, whether or not it has results."""
        return list(
            dict.fromkeys(
                lane for run in self.runs for wave in run.manifest.waves.values() for lane in wave
            )
        )

    @functools.cached_property
    def seeds(self) -> list[int]:
        return sorted({lane.seed for lane in self.lanes})

    @functools.cached_property
    def arms(self) -> list[Arm]:
        arms = dict.fromkeys(lane.arm for lane in self.lanes if lane.phase == "online")
        return sorted(arms, key=lambda arm: arm.checkpoint)

    @functools.cached_property
    def _curves(self) -> dict[Arm | None, Curves]:
        curves: dict[Arm | None, Curves] = collections.defaultdict(
            lambda: collections.defaultdict(dict)
        )
        for row in sorted(self.tables["evaluations"], key=lambda row: (row["seed"], row["step"])):
            arm = Lane.of(row).arm if row["phase"] == "online" else None
            # A lane that broke before the task could say achieved nothing.
            curves[arm][row["seed"]][row["step"]] = row[self.metric] or 0.0
        return curves

    def curves(self, arm: Arm | None) -> Curves:
        """An arm's evaluations, or with None those of pretraining."""
        return dict(self._curves.get(arm, {}))

    def at(self, arm: Arm | None, step: int) -> dict[int, float]:
        return {seed: curve[step] for seed, curve in self.curves(arm).items() if step in curve}

    def last_step(self, arm: Arm | None) -> int:
        return max((max(curve) for curve in self.curves(arm).values()), default=0)

    def final(self, arm: Arm) -> dict[int, float]:
        return self.at(arm, self.last_step(arm))

    def start(self, arm: Arm) -> dict[int, float]:
        return self.at(None, arm.checkpoint)

    def estimate(
        self, values: dict[int, float], how: Callable[..., Estimate] = statistics.mean
    ) -> Estimate:
        estimate = how(list(values.values()))
        return estimate.within(0, 1) if self.metric == "success" else estimate

    def difference(self, values: dict[int, float], baseline: dict[int, float]) -> Estimate:
        estimate = statistics.paired(values, baseline)
        return estimate.within(-1, 1) if self.metric == "success" else estimate

    @functools.cached_property
    def audits(self) -> dict[tuple[int, int], Audit]:
        """By (seed, step)."""
        return Audit.from_rows(self.tables["audit"])

    def cv(self, step: int) -> dict[int, float]:
        return {seed: float(audit.cv) for (seed, at), audit in self.audits.items() if at == step}

    @functools.cached_property
    def _flags(self) -> dict[Lane, Row]:
        """Each lane's first unhealthy row."""
        rows = sorted(self.tables["training"], key=lambda row: -row["step"])
        return {Lane.of(row): row for row in rows if row["health"] != "ok"}

    def failures(self, arm: Arm | None) -> dict[int, str]:
        """By seed, "nan" or "diverged": in this arm, or in the pretraining that it starts from."""
        found: dict[int, str] = {}
        for lane, row in self._flags.items():
            if lane.phase == "offline":
                counts = arm is None or row["step"] <= arm.checkpoint
            else:
                counts = lane.arm == arm
            if counts and found.get(lane.seed) != "nan":
                found[lane.seed] = row["health"]
        return found

    def label(self, arm: Arm) -> str:
        """Names what tells this arm from the others."""
        parts = (f"from {arm.checkpoint:,}", arm.pool, arm.mixing, arm.sweep)
        varying = [len(set(values)) > 1 for values in zip(*self.arms, strict=True)]
        shown = varying if any(varying) else (False, True, True, True)
        return ", ".join(part for part, show in zip(parts, shown, strict=True) if show and part)


def mean_of_finite(values: dict[int, float]) -> Estimate:
    """For the audit's figures, which a lane that turned NaN does not have. It is counted apart."""
    return statistics.mean([value for value in values.values() if np.isfinite(value)])
