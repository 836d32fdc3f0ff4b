"""The rows of runs that share a protocol, arranged by arm and seed."""

import collections
import dataclasses
import functools
import math
from collections.abc import Hashable, Iterable, Sequence

from fastfocus.config.settings import Config
from fastfocus.focus.footprints import Audit
from fastfocus.reporting import statistics
from fastfocus.reporting.measures import Measure
from fastfocus.reporting.statistics import Estimate, Sample
from fastfocus.runs.folder import Run, lengths
from fastfocus.runs.lane import Arm, Lane
from fastfocus.runs.pooling import Stored
from fastfocus.runs.tables import COLUMNS, Row

# By seed, then by step.
Curves = dict[int, dict[int, Sample]]
_LANE_TABLES = tuple(name for name in COLUMNS if name != "audit")


def _arm_of(lane: Lane) -> Arm | None:
    return lane.arm if lane.phase == "online" else None


def _unit(row: Row) -> Hashable:
    """What counts once: a whole fine-tuning lane, or one step of a seed's pretraining."""
    return Lane.of(row) if row.get("phase") == "online" else (row["seed"], row["step"])


@dataclasses.dataclass(frozen=True)
class Results:
    """Where a method takes an arm, None stands for pretraining."""

    runs: tuple[Run, ...]
    tables: dict[str, list[Row]]
    # Fine-tuning lanes that more than one of the runs holds.
    repeated: int

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "Results":
        return cls.merged(list(map(Stored, runs)))

    @classmethod
    def merged(cls, group: Sequence[Stored]) -> "Results":
        """Where runs overlap, the one that got furthest is used; of equals, the first."""
        runs, read = [each.run for each in group], [each.tables for each in group]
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
    def measure(self) -> Measure:
        sound = [row for row in self.tables["evaluations"] if not self._turned_nan(row)]
        return Measure.of(self.runs[0].manifest.task, sound)

    @property
    def metric(self) -> str:
        return self.measure.name

    @functools.cached_property
    def _planned(self) -> dict[Arm | None, list[int]]:
        found = collections.defaultdict(set)
        for run in self.runs:
            for lane in (lane for wave in run.manifest.waves.values() for lane in wave):
                found[_arm_of(lane)].add(lane.seed)
        return {arm: sorted(seeds) for arm, seeds in found.items()}

    def planned(self, arm: Arm | None) -> list[int]:
        """Its seeds, whether or not they have results."""
        return self._planned.get(arm, [])

    @functools.cached_property
    def seeds(self) -> list[int]:
        return sorted({seed for seeds in self._planned.values() for seed in seeds})

    @functools.cached_property
    def arms(self) -> list[Arm]:
        return sorted(filter(None, self._planned), key=lambda arm: arm.checkpoint)

    @functools.cached_property
    def _by_step(self) -> dict[Arm | None, dict[int, dict[int, Sample]]]:
        found: dict[Arm | None, dict[int, dict[int, Sample]]] = collections.defaultdict(dict)
        for row in sorted(self.tables["evaluations"], key=lambda row: (row["step"], row["seed"])):
            at_step = found[_arm_of(Lane.of(row))].setdefault(row["step"], {})
            at_step[row["seed"]] = self.measure.sample(row, self._turned_nan(row))
        return found

    def curves(self, arm: Arm | None) -> Curves:
        found: Curves = collections.defaultdict(dict)
        for step, samples in self._by_step[arm].items():
            for seed, sample in samples.items():
                found[seed][step] = sample
        return dict(sorted(found.items()))

    def at(self, arm: Arm | None, step: int) -> dict[int, Sample]:
        """By seed."""
        return self._by_step[arm].get(step, {})

    @functools.cached_property
    def _lengths(self) -> list[dict[str, int]]:
        return [x for run in self.runs for x in (lengths(run.config), *run.manifest.finished_at)]

    def last_step(self, arm: Arm | None) -> int:
        """The step of its result: the latest that most of its seeds have, and an end if any is one.

        So a run that is being made longer is still reported at the length that it finished.
        """
        name = "online.steps" if arm else "offline.steps"
        ends, steps = {each[name] for each in self._lengths}, self._by_step[arm]
        return max(steps, key=lambda step: (step in ends, len(steps[step]), step), default=0)

    def final(self, arm: Arm | None) -> dict[int, Sample]:
        return self.at(arm, self.last_step(arm))

    def start(self, arm: Arm) -> dict[int, Sample]:
        return self.at(None, arm.checkpoint)

    def unfinished(self, arm: Arm | None) -> int:
        """How many of its seeds have yet to reach the length that they were last asked for."""
        if arm is None:
            return len(self.planned(None)) - len(self.at(None, self.config.offline.steps))
        # When pretraining is made longer, arms from its earlier end keep the length that they had.
        left_behind = not self.config.checkpoints and arm.checkpoint < self.config.offline.steps
        ends = [x["online.steps"] for x in self._lengths if x["offline.steps"] == arm.checkpoint]
        end = max(ends) if left_behind and ends else self.config.online.steps
        return len(self.planned(arm)) - len(self.at(arm, end))

    @functools.cached_property
    def audits(self) -> dict[tuple[int, int], Audit]:
        """By (seed, step)."""
        return Audit.from_rows(self.tables["audit"])

    @functools.cached_property
    def _cvs(self) -> dict[int, dict[int, float]]:
        found: dict[int, dict[int, float]] = collections.defaultdict(dict)
        for (seed, step), audit in self.audits.items():
            found[step][seed] = float(audit.cv)
        return found

    def cv(self, step: int) -> dict[int, float]:
        """By seed."""
        return self._cvs[step]

    @functools.cached_property
    def _flags(self) -> dict[Lane, dict[str, int]]:
        """The step at which each lane first had each kind of ill health."""
        found: dict[Lane, dict[str, int]] = collections.defaultdict(dict)
        for row in sorted(self.tables["training"], key=lambda row: row["step"]):
            if row["health"] != "ok":
                found[Lane.of(row)].setdefault(row["health"], row["step"])
        return dict(found)

    def _health(self, lane: Lane, step: int) -> str | None:
        """Whether it, or the pretraining that it starts from, was "nan" or "diverged" by then."""
        stages = [(lane, step), *([(Lane(lane.seed), lane.checkpoint)] * (lane.phase == "online"))]
        had = {
            health
            for each, until in stages
            for health, first in self._flags.get(each, {}).items()
            if first <= (until or 0)
        }
        return "nan" if "nan" in had else next(iter(had), None)

    def _turned_nan(self, row: Row) -> bool:
        return bool(self._flags) and self._health(Lane.of(row), row["step"]) == "nan"

    @functools.cached_property
    def _failures(self) -> dict[Arm | None, dict[int, str]]:
        broken = {
            (Lane.of(row), row["step"])
            for row in self.tables["evaluations"]
            if row["return"] is None or not math.isfinite(row["return"])
        }
        found: dict[Arm | None, dict[int, str]] = collections.defaultdict(dict)
        for arm, seeds in self._planned.items():
            step = self.last_step(arm)
            for lane in (Lane(seed, *arm or ()) for seed in seeds):
                if health := "nan" if (lane, step) in broken else self._health(lane, step):
                    found[arm][lane.seed] = health
        return found

    def failures(self, arm: Arm | None) -> dict[int, str]:
        """By seed, "nan" or "diverged", as of the arm's result."""
        return self._failures[arm]

    @functools.cached_property
    def _varying(self) -> list[bool]:
        varying = [len(set(values)) > 1 for values in zip(*self.arms, strict=True)]
        return varying if any(varying) else [False, True, True, True]

    def label(self, arm: Arm) -> str:
        """Names what tells this arm from the others."""
        parts = (f"from {arm.checkpoint:,}", arm.pool, arm.mixing, arm.sweep)
        return ", ".join(x for x, shown in zip(parts, self._varying, strict=True) if shown and x)


def mean_of_finite(values: Iterable[float]) -> Estimate:
    """For the audit's figures, which a lane that turned NaN does not have. It is counted apart."""
    return statistics.mean(list(filter(math.isfinite, values)))
