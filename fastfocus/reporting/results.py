"""The rows of runs that share a protocol, arranged by variant and seed."""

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
from fastfocus.runs.lane import Lane, Variant
from fastfocus.runs.pooling import Stored
from fastfocus.runs.tables import COLUMNS, Row

# By seed, then by step.
Curves = dict[int, dict[int, Sample]]
_LANE_TABLES = tuple(name for name in COLUMNS if name != "audit")


def _variant_of(lane: Lane) -> Variant | None:
    return lane.variant if lane.phase == "online" else None


def _unit(row: Row) -> Hashable:
    """What counts once: a whole fine-tuning lane, or one step of a seed's pretraining."""
    return Lane.of(row) if row.get("phase") == "online" else (row["seed"], row["step"])


def _lanes_of(run: Run, offline_sweep: str) -> list[Lane]:
    lanes = (lane for wave in run.manifest.waves.values() for lane in wave)
    return [lane for lane in lanes if lane.offline_sweep == offline_sweep]


def _rows_of(stored: Stored, offline_sweep: str) -> dict[str, list[Row]]:
    """That column is then left empty, so that a seed and a variant name a lane."""
    blank = {"offline_sweep": ""}
    return {
        name: [row | blank for row in rows if row["offline_sweep"] == offline_sweep]
        for name, rows in stored.tables.items()
    }


@dataclasses.dataclass(frozen=True)
class Results:
    """Where a method takes a variant, None stands for pretraining."""

    runs: tuple[Run, ...]
    tables: dict[str, list[Row]]
    # Fine-tuning lanes that more than one of the runs holds.
    repeated: int
    # The values of --offline.sweep that all its lanes were pretrained with.
    offline_sweep: str = ""

    @classmethod
    def by_offline_sweep(cls, group: Sequence[Stored]) -> list["Results"]:
        """One for each value of --offline.sweep that has results. With no sweep, just one."""
        rows = (row for each in group for row in each.tables["evaluations"])
        points = dict.fromkeys(row["offline_sweep"] for row in rows) or [""]
        return [cls.merged(group, point) for point in points]

    @classmethod
    def merged(cls, group: Sequence[Stored], offline_sweep: str = "") -> "Results":
        """Where runs overlap, the one that got furthest is used; of equals, the first."""
        runs = [each.run for each in group]
        read = [_rows_of(each, offline_sweep) for each in group]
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
        held = collections.Counter(lane for run in runs for lane in _lanes_of(run, offline_sweep))
        return cls(
            tuple(runs),
            merged,
            sum(count > 1 for lane, count in held.items() if lane.phase == "online"),
            offline_sweep,
        )

    @property
    def config(self) -> Config:
        return self.runs[0].config

    @property
    def definition(self) -> str:
        return self.config.focus.definition if self.config.heads else ""

    @functools.cached_property
    def measure(self) -> Measure:
        sound = [row for row in self.tables["evaluations"] if not self._turned_nan(row)]
        return Measure.of(self.runs[0].manifest.task, sound)

    @property
    def metric(self) -> str:
        return self.measure.name

    @functools.cached_property
    def _planned(self) -> dict[Variant | None, list[int]]:
        found = collections.defaultdict(set)
        for run in self.runs:
            for lane in _lanes_of(run, self.offline_sweep):
                found[_variant_of(lane)].add(lane.seed)
        return {variant: sorted(seeds) for variant, seeds in found.items()}

    def planned(self, variant: Variant | None) -> list[int]:
        """Its seeds, whether or not they have results."""
        return self._planned.get(variant, [])

    @functools.cached_property
    def seeds(self) -> list[int]:
        return sorted({seed for seeds in self._planned.values() for seed in seeds})

    @functools.cached_property
    def variants(self) -> list[Variant]:
        return sorted(filter(None, self._planned), key=lambda variant: variant.checkpoint)

    @functools.cached_property
    def _by_step(self) -> dict[Variant | None, dict[int, dict[int, Sample]]]:
        found: dict[Variant | None, dict[int, dict[int, Sample]]] = collections.defaultdict(dict)
        for row in sorted(self.tables["evaluations"], key=lambda row: (row["step"], row["seed"])):
            at_step = found[_variant_of(Lane.of(row))].setdefault(row["step"], {})
            at_step[row["seed"]] = self.measure.sample(row, self._turned_nan(row))
        return found

    def curves(self, variant: Variant | None) -> Curves:
        found: Curves = collections.defaultdict(dict)
        for step, samples in self._by_step[variant].items():
            for seed, sample in samples.items():
                found[seed][step] = sample
        return dict(sorted(found.items()))

    def at(self, variant: Variant | None, step: int) -> dict[int, Sample]:
        """By seed."""
        return self._by_step[variant].get(step, {})

    @functools.cached_property
    def _lengths(self) -> list[dict[str, int]]:
        return [x for run in self.runs for x in (lengths(run.config), *run.manifest.finished_at)]

    def last_step(self, variant: Variant | None) -> int:
        """The step of its result: the latest that most of its seeds have, and an end if any is one.

        So a run that is being made longer is still reported at the length that it finished.
        """
        name = "online.steps" if variant else "offline.steps"
        ends, steps = {each[name] for each in self._lengths}, self._by_step[variant]
        return max(steps, key=lambda step: (step in ends, len(steps[step]), step), default=0)

    def final(self, variant: Variant | None) -> dict[int, Sample]:
        return self.at(variant, self.last_step(variant))

    def start(self, variant: Variant) -> dict[int, Sample]:
        return self.at(None, variant.checkpoint)

    def unfinished(self, variant: Variant | None) -> int:
        """How many of its seeds have yet to reach the length that they were last asked for."""
        if variant is None:
            return len(self.planned(None)) - len(self.at(None, self.config.offline.steps))
        # When pretraining is made longer, variants from its earlier end keep the length that they
        # had.
        left_behind = not self.config.checkpoints and variant.checkpoint < self.config.offline.steps
        ends = [
            x["online.steps"] for x in self._lengths if x["offline.steps"] == variant.checkpoint
        ]
        end = max(ends) if left_behind and ends else self.config.online.steps
        return len(self.planned(variant)) - len(self.at(variant, end))

    @functools.cached_property
    def audits(self) -> dict[tuple[int, int], Audit]:
        """By (seed, step)."""
        return Audit.from_rows(self.tables["audit"], "seed", "step")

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
    def _failures(self) -> dict[Variant | None, dict[int, str]]:
        broken = {
            (Lane.of(row), row["step"])
            for row in self.tables["evaluations"]
            if row["return"] is None or not math.isfinite(row["return"])
        }
        found: dict[Variant | None, dict[int, str]] = collections.defaultdict(dict)
        for variant, seeds in self._planned.items():
            step = self.last_step(variant)
            for lane in (Lane(seed, *variant or ()) for seed in seeds):
                if health := "nan" if (lane, step) in broken else self._health(lane, step):
                    found[variant][lane.seed] = health
        return found

    def failures(self, variant: Variant | None) -> dict[int, str]:
        """By seed, "nan" or "diverged", as of the variant's result."""
        return self._failures[variant]

    @functools.cached_property
    def _varying(self) -> list[bool]:
        varying = [len(set(values)) > 1 for values in zip(*self.variants, strict=True)]
        return varying if any(varying) else [False, True, True, True]

    def label(self, variant: Variant) -> str:
        """Names what tells this variant from the others."""
        parts = (f"from {variant.checkpoint:,}", variant.pool, variant.mixing, variant.sweep)
        return ", ".join(x for x, shown in zip(parts, self._varying, strict=True) if shown and x)


def mean_of_finite(values: Iterable[float]) -> Estimate:
    """For the audit's figures, which a lane that turned NaN does not have. It is counted apart."""
    return statistics.mean(list(filter(math.isfinite, values)))
