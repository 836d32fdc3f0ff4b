"""Splits a job's lanes into waves, and sizes it before anything is generated or compiled."""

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
from fastfocus.loop.lanes import split_evenly
from fastfocus.reporting.display import counted
from fastfocus.runs.lane import Lane
from fastfocus.study.bench import OVERHEAD_BYTES, Bench, size_of
from fastfocus.study.finetuning import Group, build, state_template
from fastfocus.transitions import Rewards, row_width

Waves = dict[str, tuple[Lane, ...]]
# A lane's state, a chunk's working copy of it, and the copy that is being saved.
_COPIES = 3


def online_lanes(config: Config, starts: Sequence[tuple[int, int]]) -> list[Lane]:
    """The grid, from (seed, checkpoint) pairs."""
    check_lanes(config, len(starts))
    arms = list(itertools.product(config.pools, config.mixing, sweep_points(config)))
    return [Lane(*start, *arm) for start in starts for arm in arms]


def group_of(lane: Lane) -> Group | None:
    return None if lane.phase == "offline" else Group.of(lane)


def working_bytes(bench: Bench, lane: Lane) -> int:
    """An estimate of what one lane's update and evaluation need beyond its state."""
    config, agent = bench.config, bench.config.agent
    offline = lane.phase == "offline"
    batch = config.offline.batch_size if offline else config.online.batch_size
    penalised = agent.kind in ("calql", "cql") and (offline or config.online.penalty)
    targets = (
        agent.target_samples if offline else config.online.target_samples or agent.target_samples
    )
    samples = targets + 3 * agent.penalty_samples * penalised
    rows = batch * (agent.heads + agent.subset * samples)
    # On a CPU hidden layers are worked through in small blocks, and only inputs are held whole.
    floats = bench.env.observation_size + (0 if blocks.on_cpu() else 3 * sum(agent.critic_hidden))
    each_row = 2 * sum(agent.actor_hidden) + 8 * (agent.n_step - 1)
    episodes = max(config.evaluation.episodes, config.evaluation.final_episodes or 0)
    episodes = max(episodes, 1 if offline else config.online.envs)
    return 4 * (rows * floats + batch * each_row) + episodes * bench.episode_bytes()


@dataclasses.dataclass(frozen=True)
class Plan:
    # Every wave of the run folder, and the names of those that this command needs.
    waves: Waves
    wanted: tuple[str, ...]
    memory_bytes: float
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
        return f"{', '.join(parts)}\n        about {held} of memory and {stored} of disk"

    def require_disk(self, folder: Path) -> None:
        used = sum(file.lstat().st_size for file in folder.glob("checkpoints/**/*"))
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        free = shutil.disk_usage(existing).free + used
        memory.require(
            f"The run folder {folder}", self.disk_bytes, free, "Free some disk, or use --out."
        )


def make_plan(
    bench: Bench, lanes: Sequence[Lane], dataset_rows: int, existing: Mapping[str, tuple[Lane, ...]]
) -> Plan:
    """Waves that the folder already has stay as they are, so that a resume reuses the layout."""
    config, env = bench.config, bench.env
    data_bytes = 4 * dataset_rows * row_width(env.observation_size, env.action_size)
    # Reading holds the file's columns beside the finished rows for a moment.
    memory.require("Loading the dataset", 1.7 * data_bytes, memory.host_bytes(), "Use fewer rows.")
    learner_bytes = size_of(bench.template)
    waves, placed = dict(existing), set(itertools.chain(*existing.values()))
    peak, disk = 0.7 * data_bytes, 0.6 * data_bytes * (config.dataset is None)
    for group in dict.fromkeys(map(group_of, lanes)):
        members = [lane for lane in lanes if group_of(lane) == group]
        if group is None:
            state_bytes, kept = learner_bytes, learner_bytes * len(kept_steps(config))
        else:
            tuning = build(bench, env, Rewards(1, 0, 0), dataset_rows, group)
            state_bytes = size_of(state_template(bench, tuning, members[0]))
            kept = learner_bytes + state_bytes
        lane_bytes = _COPIES * state_bytes + working_bytes(bench, members[0])
        fixed = max(
            (len(wave) for wave in existing.values() if group_of(wave[0]) == group), default=1
        )
        what = f"A wave of {counted(fixed, f'{members[0].phase} lane')}"
        most = bench.wave_size(what, len(members), lane_bytes, data_bytes, fixed)
        for wave in split_evenly(
            [lane for lane in members if lane not in placed], most, jax.device_count()
        ):
            waves[f"wave-{len(waves)}"] = tuple(wave)
        widest = max(len(wave) for wave in waves.values() if group_of(wave[0]) == group)
        peak = max(peak, widest * lane_bytes)
        disk += len(members) * kept + widest * state_bytes
    asked = set(lanes)
    wanted = tuple(name for name, wave in waves.items() if asked & set(wave))
    return Plan(waves, wanted, OVERHEAD_BYTES * blocks.on_cpu() + data_bytes + peak, disk)
