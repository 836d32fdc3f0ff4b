"""Fine-tunes saved checkpoints in a run folder of its own."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fastfocus.config.checking import check, fork_steps
from fastfocus.config.loading import flatten, override
from fastfocus.config.options import Options
from fastfocus.config.settings import Config
from fastfocus.errors import InputError
from fastfocus.files import file_hash, short_hash
from fastfocus.runs import snapshots
from fastfocus.runs.compatibility import differences, pretraining_key
from fastfocus.runs.folder import Manifest, Paths, Run, as_paths
from fastfocus.runs.lane import Lane
from fastfocus.runs.snapshots import Snapshot, Source
from fastfocus.study import stages
from fastfocus.study.job import Job
from fastfocus.study.launch import Launch, record_of
from fastfocus.study.plan import Plan, online_lanes
from fastfocus.study.sources import config_of, data_for

# What the saved weights settle.
_ARCHITECTURE = (
    "heads",
    "critic_hidden",
    "actor_hidden",
    "layer_norm",
    "shared_output",
    "state_std",
    "standardize",
)
_SETTLED = ("offline.", "data.", *(f"agent.{name}" for name in _ARCHITECTURE))


def _pretraining(source: Source) -> str:
    return (
        pretraining_key(source.run.manifest) if source.run else f"wsrl-{short_hash(source.shape)}"
    )


def _config(sources: Sequence[Source], changes: Mapping[str, Any]) -> Config:
    for source in sources[1:]:
        if _pretraining(source) != _pretraining(sources[0]):
            raise InputError(
                f"{sources[0].path} and {source.path} were pretrained with different settings or "
                "data, so they cannot be lanes of one run. Fine-tune each on its own."
            )
    base = dataclasses.replace(config_of(sources[0]), checkpoints=(), sweep=())
    config = override(base, changes)
    fixed = [key for key in differences(flatten(base), flatten(config)) if key.startswith(_SETTLED)]
    if (config.agent.kind == "iql") != (base.agent.kind == "iql"):
        fixed.append("agent.kind")
    if fixed:
        raise InputError(f"{fixed[0]} was settled by pretraining, and cannot change in a fork.")
    if not config.online.steps:
        raise InputError(
            "There is nothing to fine-tune with online.steps = 0. Give --online.steps."
        )
    return check(config)


def _starts(
    sources: Sequence[Source], config: Config, changes: Mapping[str, Any]
) -> list[Snapshot]:
    found = [snapshot for source in sources for snapshot in source.snapshots]
    if (
        sources[0].run is None and len(sources) == 1
    ):  # One WSRL run can be fine-tuned on many seeds.
        found = [
            dataclasses.replace(each, lane=Lane(seed))
            for each in found
            for seed in config.seed_list
        ]
    seeds = sorted({each.lane.seed for each in found})
    first = config.first_seed if "first_seed" in changes else seeds[0]
    if "seeds" in changes:
        seeds = list(range(first, first + config.seeds))
    seeds = [seed for seed in seeds if seed >= first] or [first]
    starts = []
    for step in fork_steps(config, sorted({each.step for each in found})):
        for seed in seeds:
            matches = [each for each in found if (each.lane.seed, each.step) == (seed, step)]
            if len(matches) != 1:
                raise InputError(
                    f"Seed {seed} has {len(matches)} checkpoints at step {step}, not one."
                )
            starts += matches
    return starts


def finetune(paths: Paths, changes: Mapping[str, Any], options: Options) -> Run:
    with Launch(options) as launch:
        changes = flatten(changes)
        sources = snapshots.find(paths, override(Config(), changes).first_seed)
        # A checkpoint that is named by its own path is meant, and not only the last of them.
        whole = {source.path for source in sources} & {path.resolve() for path in as_paths(paths)}
        config = _config(sources, {"checkpoints": () if whole else "all"} | changes)
        starts = _starts(sources, config, changes)
        data, data_path = data_for(sources[0], changes)
        seeds = sorted({each.lane.seed for each in starts})
        steps = sorted({each.step for each in starts})
        config = override(
            config,
            {
                "seeds": len(seeds),
                "first_seed": seeds[0],
                "checkpoints": steps,
                "dataset": data_path.resolve(),
            },
        )
        if sources[0].run is None:
            config = override(config, {"offline.steps": steps[-1]})
            origins = [file_hash(path)[:16] for path in dict.fromkeys(each.path for each in starts)]
            place = Path("runs"), "wsrl"
        else:
            origins = [_pretraining(sources[0]), " ".join(map(str, seeds))]
            place = sources[0].path / "forks", "fork"
        record = record_of(data, os.fspath(data_path.resolve()))
        wanted = Manifest(config, data.task, record, tuple(origins), _pretraining(sources[0]))

        def fork(job: Job, plan: Plan) -> None:
            stages.evaluate_starts(job, starts)
            stages.audit(job, starts)
            stages.finetune(job, plan, starts)

        lanes = online_lanes(config, [(each.lane.seed, each.step) for each in starts])
        return launch.execute(wanted, data, lanes, place, fork)
