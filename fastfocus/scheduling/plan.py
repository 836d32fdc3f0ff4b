"""Splits a job's lanes into waves, and sizes it before anything is generated or run."""

import dataclasses
import itertools
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax

from fastfocus import blocks, memory
from fastfocus.config.checking import check_lanes, kept_steps
from fastfocus.config.settings import Config
from fastfocus.config.variants import sweep_points
from fastfocus.datasets.dataset import Dataset
from fastfocus.lanes.budget import OVERHEAD_BYTES, size_of
from fastfocus.lanes.layout import split_evenly
from fastfocus.reporting.display import counted
from fastfocus.runs.lane import Lane
from fastfocus.scheduling.job import Job
from fastfocus.scheduling.online import group_of
from fastfocus.scheduling.sizing import Sizer

Waves = dict[str, tuple[Lane, ...]]


def offline_lanes(config: Config) -> list[Lane]:
    points = sweep_points(config, config.offline.sweep)
    return [Lane(seed, offline_sweep=point) for point in points for seed in config.seed_list]


def online_lanes(config: Config, starts: Sequence[Lane]) -> list[Lane]:
    """Every variant of each start: a lane that has a checkpoint, but no pool, rule or sweep yet."""
    check_lanes(config, len(starts))
    ways = list(itertools.product(config.pools, config.mixing, sweep_points(config, config.sweep)))
    return [
        dataclasses.replace(start, pool=pool, mixing=mixing, sweep=sweep)
        for start in starts
        for pool, mixing, sweep in ways
    ]


@dataclasses.dataclass(frozen=True)
class Plan:
    # Every wave of the run folder, and the names of those that this command needs.
    waves: Waves
    wanted: tuple[str, ...]
    memory_bytes: float
    # On each accelerator, if it was measured.
    device_bytes: float | None
    disk_bytes: float

    def of_phase(self, phase: str) -> Waves:
        return {
            name: self.waves[name] for name in self.wanted if self.waves[name][0].phase == phase
        }

    def summary(self) -> str:
        parts = []
        for phase, title in (("offline", "pretraining"), ("online", "fine-tuning")):
            if waves := self.of_phase(phase):
                lanes = counted(sum(map(len, waves.values())), f"{title} lane")
                parts.append(f"{lanes} in {counted(len(waves), 'wave')}")
        held, stored = map(memory.in_words, (self.memory_bytes, self.disk_bytes))
        device = (
            f"{memory.in_words(self.device_bytes)} on each device, " if self.device_bytes else ""
        )
        return f"{', '.join(parts)}\n        about {device}{held} of memory and {stored} of disk"

    def require_disk(self, folder: Path) -> None:
        used = sum(file.lstat().st_size for file in folder.glob("checkpoints/**/*"))
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        free = shutil.disk_usage(existing).free + used
        memory.require(
            f"The run folder {folder}", self.disk_bytes, free, "Free some disk, or use --out."
        )


def make_plan(
    job: Job,
    lanes: Sequence[Lane],
    data: Dataset | None,
    existing: Mapping[str, tuple[Lane, ...]],
    measure: bool,
) -> Plan:
    """Waves that the folder already has stay as they are, so that a resume reuses the layout.

    `data` is None if it is to be generated. `measure` compiles each program, to read its memory.
    """
    config, sizer = job.config, Sizer(job, data)
    data_bytes, learner_bytes = sizer.data_bytes, size_of(job.template)
    # Reading holds the file's columns beside the finished rows for a moment.
    memory.require("Loading the dataset", 1.7 * data_bytes, memory.host_bytes(), "Use fewer rows.")
    waves, placed = dict(existing), set(itertools.chain(*existing.values()))
    on_host, on_device, disk = 0.7 * data_bytes, 0.0, 0.6 * data_bytes * (config.dataset is None)
    for group in dict.fromkeys(map(group_of, lanes)):
        members = [lane for lane in lanes if group_of(lane) == group]
        fixed = [len(wave) for wave in existing.values() if group_of(wave[0]) == group]
        least, each = max(fixed, default=1), sizer.estimated(members[0])
        what = f"A wave of {counted(least, f'{members[0].phase} lane')}"
        if not blocks.on_cpu():
            # What cannot even be held is refused before anything is compiled.
            held = dataclasses.replace(each, device=each.state)
            most = job.budget.wave_size(what, len(members), held, data_bytes, least)
            fit = int(job.budget.free_bytes(data_bytes) // each.device) * jax.device_count()
            width = least if fixed else min(len(members), most, max(fit, 1))
            each = sizer.measured(members[0], job.layout(width)) if measure else held
        most = job.budget.wave_size(what, len(members), each, data_bytes, least)
        for wave in split_evenly(
            [lane for lane in members if lane not in placed], most, jax.device_count()
        ):
            waves[f"wave-{len(waves)}"] = tuple(wave)
        widest = max(len(wave) for wave in waves.values() if group_of(wave[0]) == group)
        on_host = max(on_host, widest * (each.device if blocks.on_cpu() else each.host))
        on_device = max(on_device, -(-widest // jax.device_count()) * each.device)
        kept = learner_bytes + each.state if group else learner_bytes * len(kept_steps(config))
        disk += len(members) * kept + widest * each.state
    asked = set(lanes)
    wanted = tuple(name for name, wave in waves.items() if asked & set(wave))
    device_bytes = data_bytes + on_device if measure else None
    return Plan(waves, wanted, OVERHEAD_BYTES + data_bytes + on_host, device_bytes, disk)
