"""The rows of runs that share a protocol, arranged by variant and seed."""

import collections
import dataclasses
import functools
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from fastfocus.config.settings import Config
from fastfocus.focus.footprints import Audit
from fastfocus.reporting import statistics
from fastfocus.reporting.measures import Measure
from fastfocus.reporting.statistics import Estimate, Sample
from fastfocus.runs.folder import Manifest, Run, lengths
from fastfocus.runs.lane import Lane, Variant, start_in_words
from fastfocus.runs.pooling import Stored
from fastfocus.runs.tables import Row

# By seed, then by step.
Curves = dict[int, dict[int, Sample]]


def variant_of(lane: Lane) -> Variant | None:
    return lane.variant if lane.phase == "online" else None


def _unit(row: Row) -> Hashable:
    """What counts once: a whole fine-tuning lane, or one step of a seed's pretraining."""
    return Lane.of(row) if row.get("phase") == "online" else (row["seed"], row["step"])


def _lanes_of(run: Run, offline_sweep: str) -> list[Lane]:
    lanes = (lane for wave in run.manifest.waves.values() for lane in wave)
    return [lane for lane in lanes if lane.offline_sweep == offline_sweep]


class Results:
    """Where a method takes a variant, None stands for pretraining.

    Where runs overlap, the one that got furthest is used; of equals, the first.
    """

    def __init__(self, group: Sequence[Stored], offline_sweep: str = "") -> None:
        self.group, self.runs = group, tuple(each.run for each in group)
        # The values of --offline.sweep that all its lanes were pretrained with.
        self.offline_sweep = offline_sweep
        self.rows = functools.cache(self._rows)
        # A report gives each variant the look of its method, so that it is the same everywhere.
        self.looks: dict[Variant | None, Any] = {}

    @classmethod
    def by_offline_sweep(cls, group: Sequence[Stored]) -> list["Results"]:
        """One for each value of --offline.sweep that has results. With no sweep, just one."""
        rows = (row for each in group for row in each.rows("evaluations"))
        points = dict.fromkeys(row["offline_sweep"] for row in rows) or [""]
        return [cls(group, point) for point in points]

    def _of_each_run(self, *asked: Any) -> Iterator[tuple[int, Row]]:
        """The column `offline_sweep` is left empty, so that a seed and a variant name a lane."""
        for index, stored in enumerate(self.group):
            for row in stored.rows(*asked):
                if row["offline_sweep"] == self.offline_sweep:
                    yield index, row | {"offline_sweep": ""} if self.offline_sweep else row

    @functools.cached_property
    def _owners(self) -> dict[Hashable, int]:
        owners, reach = dict[Hashable, int](), dict[Hashable, int]()
        for index, row in self._of_each_run("evaluations"):
            if row["step"] > reach.get(unit := _unit(row), -1):
                owners[unit], reach[unit] = index, row["step"]
        return owners

    def _rows(self, name: str, *unless: tuple[str, str]) -> list[Row]:
        """Of one table, with each lane once. See `Table.read` for `unless`."""
        rows = self._of_each_run(name, *unless)
        if len(self.group) == 1:
            return [row for _, row in rows]
        owners = {} if name == "audit" else dict(self._owners)
        return [row for index, row in rows if owners.setdefault(_unit(row), index) == index]

    @property
    def repeated(self) -> int:
        """Fine-tuning lanes that more than one of the runs holds."""
        lanes = (lane for run in self.runs for lane in _lanes_of(run, self.offline_sweep))
        held = collections.Counter(lane for lane in lanes if lane.phase == "online")
        return sum(count > 1 for count in held.values())

    @property
    def manifest(self) -> Manifest:
        return self.runs[0].manifest

    @property
    def config(self) -> Config:
        return self.runs[0].config

    @property
    def definition(self) -> str:
        return self.config.focus.definition if self.config.heads else ""

    @property
    def sound_evaluations(self) -> list[Row]:
        return [row for row in self.rows("evaluations") if not self._turned_nan(row)]

    @functools.cached_property
    def measure(self) -> Measure:
        """A report sets it to one that all the results on a task share."""
        return Measure.of(self.manifest.task, self.sound_evaluations)

    @property
    def metric(self) -> str:
        return self.measure.name

    @functools.cached_property
    def _planned(self) -> dict[Variant | None, dict[int, Lane]]:
        found: dict[Variant | None, dict[int, Lane]] = collections.defaultdict(dict)
        for run in self.runs:
            for lane in _lanes_of(run, self.offline_sweep):
                found[variant_of(lane)][lane.seed] = dataclasses.replace(lane, offline_sweep="")
        return {variant: dict(sorted(lanes.items())) for variant, lanes in found.items()}

    def planned(self, variant: Variant | None) -> dict[int, Lane]:
        """Its lanes by seed, whether or not they have results."""
        return self._planned.get(variant, {})

    def lane(self, variant: Variant | None, seed: int) -> Lane:
        return self.planned(variant)[seed] if variant else Lane(seed)

    @functools.cached_property
    def seeds(self) -> list[int]:
        return sorted({seed for seeds in self._planned.values() for seed in seeds})

    @functools.cached_property
    def variants(self) -> list[Variant]:
        variants = filter(None, self._planned)
        return sorted(variants, key=lambda x: (isinstance(x.checkpoint, str), x.checkpoint))

    @property
    def only_chosen_checkpoints(self) -> bool:
        """Whether it holds `--by-cv` lanes without their pretraining run.

        A step of pretraining then has only the seeds that chose it, and their mean would mislead.
        """
        return not self.planned(None) and any(isinstance(x.checkpoint, str) for x in self.variants)

    @functools.cached_property
    def _by_step(self) -> dict[Variant | None, dict[int, dict[int, Sample]]]:
        found: dict[Variant | None, dict[int, dict[int, Sample]]] = collections.defaultdict(dict)
        for row in sorted(self.rows("evaluations"), key=lambda row: (row["step"], row["seed"])):
            at_step = found[variant_of(Lane.of(row))].setdefault(row["step"], {})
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

    def has_ended(self, variant: Variant | None) -> bool:
        """Whether its `last_step` is the end of a run, and not a step on the way."""
        name, step = "online.steps" if variant else "offline.steps", self.last_step(variant)
        return bool(self.at(variant, step)) and any(each[name] == step for each in self._lengths)

    def final(self, variant: Variant | None) -> dict[int, Sample]:
        return self.at(variant, self.last_step(variant))

    def checkpoints(self, variant: Variant | None) -> dict[int, int]:
        """By seed, the step that its fine-tuning starts from, or else pretraining's `last_step`."""
        if variant is None:
            return dict.fromkeys(self.seeds, self.last_step(None))
        return {seed: lane.start[1] for seed, lane in self.planned(variant).items()}

    def start(self, variant: Variant | None) -> dict[int, Sample]:
        """By seed, the evaluation at its `checkpoints`."""
        steps = self.checkpoints(variant).items()
        return {seed: self.at(None, at)[seed] for seed, at in steps if seed in self.at(None, at)}

    def start_cv(self, variant: Variant | None) -> dict[int, float]:
        """By seed, the audit's CV at its `checkpoints`."""
        steps = self.checkpoints(variant).items()
        return {seed: self.cv(at)[seed] for seed, at in steps if seed in self.cv(at)}

    def unfinished(self, variant: Variant | None) -> int:
        """How many of its seeds have yet to reach the length that they were last asked for."""
        if variant is None:
            return len(self.planned(None)) - len(self.at(None, self.config.offline.steps))
        # When pretraining is made longer, variants from its earlier end keep the length that they
        # had.
        left_behind = (
            not self.config.checkpoints and variant.checkpoint != self.config.offline.steps
        )
        ends = [
            x["online.steps"] for x in self._lengths if x["offline.steps"] == variant.checkpoint
        ]
        end = max(ends) if left_behind and ends else self.config.online.steps
        return len(self.planned(variant)) - len(self.at(variant, end))

    @functools.cached_property
    def audits(self) -> dict[tuple[int, int], Audit]:
        """By (seed, step)."""
        found = Audit.from_rows(self.rows("audit"), "seed", "step")
        # A run that is still going may have written only some of a checkpoint's heads.
        return {key: audit for key, audit in found.items() if len(audit.gap) >= self.config.heads}

    @functools.cached_property
    def _cvs(self) -> dict[int, dict[int, float]]:
        found: dict[int, dict[int, float]] = collections.defaultdict(dict)
        for (seed, step), audit in self.audits.items():
            found[step][seed] = float(audit.cv)
        return found

    def cv(self, step: int) -> dict[int, float]:
        """By seed."""
        return self._cvs[step]

    @property
    def unhealthy_rows(self) -> list[Row]:
        """Of training.csv. They are much quicker to read than all of it."""
        return self.rows("training", ("health", "ok"))

    @functools.cached_property
    def flags(self) -> dict[Lane, dict[str, int]]:
        """The step at which each lane first had each kind of ill health."""
        found: dict[Lane, dict[str, int]] = collections.defaultdict(dict)
        for row in sorted(self.unhealthy_rows, key=lambda row: row["step"]):
            found[Lane.of(row)].setdefault(row["health"], row["step"])
        return dict(found)

    def _health(self, lane: Lane, step: int) -> str | None:
        """Whether it, or the pretraining that it starts from, was "nan" or "diverged" by then."""
        stages = [(lane, step), *([(Lane(lane.seed), lane.checkpoint)] * (lane.phase == "online"))]
        had = {
            health
            for each, until in stages
            for health, first in self.flags.get(each, {}).items()
            if first <= (until or 0)
        }
        return "nan" if "nan" in had else next(iter(had), None)

    def _turned_nan(self, row: Row) -> bool:
        return bool(self.flags) and self._health(Lane.of(row), row["step"]) == "nan"

    @functools.cached_property
    def _failures(self) -> dict[Variant | None, dict[int, str]]:
        broken = {
            (Lane.of(row), row["step"])
            for row in self.rows("evaluations")
            if row["return"] is None or not math.isfinite(row["return"])
        }
        found: dict[Variant | None, dict[int, str]] = collections.defaultdict(dict)
        for variant, lanes in self._planned.items():
            step = self.last_step(variant)
            for lane in lanes.values():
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
        parts = (start_in_words(variant.checkpoint), variant.pool, variant.mixing, variant.sweep)
        return ", ".join(x for x, shown in zip(parts, self._varying, strict=True) if shown and x)


def mean_of_finite(values: Iterable[float]) -> Estimate:
    """For the audit's figures, which a lane that turned NaN does not have. It is counted apart."""
    return statistics.mean(list(filter(math.isfinite, values)))
