"""Fine-tunes saved checkpoints in a run folder of its own."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fastfocus.config.checking import check, fork_steps
from fastfocus.config.choices import Choices
from fastfocus.config.loading import declarations, flatten, override
from fastfocus.config.options import Options
from fastfocus.config.settings import Config
from fastfocus.datasets.dataset import Dataset
from fastfocus.errors import InputError
from fastfocus.files import file_hash, short_hash
from fastfocus.runs import code, snapshots
from fastfocus.runs.compatibility import differences
from fastfocus.runs.folder import Manifest, Paths, Run, as_paths, lengths
from fastfocus.runs.lane import Lane
from fastfocus.runs.snapshots import Snapshot, Source
from fastfocus.sim.tasks import MazeTask, Task
from fastfocus.study import stages
from fastfocus.study.auditor import Auditor
from fastfocus.study.bench import Bench
from fastfocus.study.data_needs import require_fit
from fastfocus.study.job import Job
from fastfocus.study.launch import Launch
from fastfocus.study.plan import Plan, online_lanes
from fastfocus.study.sources import choices_for, data_for, pretrained_alike, record_of


def _choices(sources: Sequence[Source], changes: Mapping[str, Any], task: Task | None) -> Choices:
    inherited = choices_for(sources[0], task).inheriting({"checkpoints": (), "sweep": ()})
    return dataclasses.replace(inherited, given=changes)


def _config(sources: Sequence[Source], choices: Choices) -> Config:
    for source in sources[1:]:
        if not pretrained_alike(source, sources[0]):
            raise InputError(
                f"{sources[0].path} and {source.path} were pretrained with different settings, "
                "data or code, so they cannot be lanes of one run. Fine-tune each on its own."
            )
    base, config = Choices(choices.inherited).config(), choices.config()
    changed = differences(flatten(base), flatten(config))
    fixed = [key for key in changed if declarations()[key].fixed]
    if (config.agent.kind == "iql") != (base.agent.kind == "iql"):
        fixed.append("agent.kind")
    if fixed:
        raise InputError(f"{fixed[0]} was settled by pretraining, and cannot change in a fork.")
    if not config.online.steps:
        raise InputError(
            "There is nothing to fine-tune with online.steps = 0. Give --online.steps."
        )
    return check(config)


def _on_seeds(sources: Sequence[Source], config: Config) -> list[Snapshot]:
    found = [snapshot for source in sources for snapshot in source.snapshots]
    if sources[0].run or len(sources) > 1:
        return found
    # One WSRL run can be fine-tuned on many seeds.
    return [dataclasses.replace(x, lane=Lane(seed)) for x in found for seed in config.seed_list]


def _seeds(sources: Sequence[Source], config: Config, changes: Mapping[str, Any]) -> list[int]:
    seeds = sorted({each.lane.seed for each in _on_seeds(sources, config)})
    first = config.first_seed if "first_seed" in changes else seeds[0]
    if "seeds" in changes:
        seeds = list(range(first, first + config.seeds))
    return [seed for seed in seeds if seed >= first] or [first]


def _starts(sources: Sequence[Source], config: Config, seeds: Sequence[int]) -> list[Snapshot]:
    found = collections.defaultdict(list)
    for each in _on_seeds(sources, config):
        found[each.lane.seed, each.step].append(each)
    starts = []
    for step in fork_steps(config, sorted({step for _, step in found})):
        for seed in seeds:
            if len(matches := found[seed, step]) != 1:
                raise InputError(
                    f"Seed {seed} has {len(matches)} checkpoints at step {step}, not one."
                )
            starts += matches
    return starts


def finetune(paths: Paths, changes: Mapping[str, Any], options: Options) -> Run:
    with Launch(options, changes) as launch:
        sources = snapshots.find(paths, override(Config(), changes).first_seed)
        # A checkpoint that is named by its own path is meant, and not only the last of them.
        whole = {source.path for source in sources} & {path.resolve() for path in as_paths(paths)}
        given = {"checkpoints": () if whole else "all", **changes}
        config = _config(sources, _choices(sources, given, None))
        seeds = _seeds(sources, config, changes)
        starts = _starts(sources, config, seeds)
        data, data_path = data_for(sources[0], changes)
        choices = _choices(sources, given, data.task)
        config = check(choices.config())
        launch.warnings += choices.idle(
            pretrains=False, in_ant_maze=isinstance(data.task, MazeTask)
        )
        launch.warnings += require_fit(config, choices, data, pretrains=False)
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
        place = Path("runs"), "wsrl"
        if sources[0].run is None:
            config = override(config, {"offline.steps": steps[-1]})
        else:
            place = sources[0].path / "forks", "fork"
        record = record_of(data, str(data_path.resolve()))
        wanted = Manifest(config, data.task, record, code=code.current(config))
        wanted = _descending_from(wanted, sources, starts)
        pairs = [(each.lane.seed, each.step) for each in starts]
        return _execute(launch, wanted, data, pairs, sources, starts, place)


def _descending_from(
    fork: Manifest, sources: Sequence[Source], starts: Sequence[Snapshot]
) -> Manifest:
    """With what it takes from the runs or WSRL checkpoints that it starts from."""
    if parent := sources[0].run:
        key, made_by = parent.manifest.pretraining, parent.manifest.code
        origins = [key, " ".join(map(str, sorted({each.lane.seed for each in starts})))]
    else:
        key, made_by = f"wsrl-{short_hash(sources[0].shape)}", {code.PRETRAINED_BY: ["wsrl"]}
        origins = [file_hash(path)[:16] for path in dict.fromkeys(each.path for each in starts)]
    return dataclasses.replace(
        fork,
        pretraining=key,
        sources=tuple(origins),
        parents=tuple(str(source.path) for source in sources),
        code=code.pretrained_as(made_by, fork.code),
    )


def _as_pretrained(config: Config, source: Source) -> Config:
    """With the parent's rewards and discount. WSRL's record none, so the fork's are taken."""
    if source.run is None:
        return config
    parent = flatten(source.run.config).items()
    names = "task.reward_", "agent.discount"
    return override(config, {name: x for name, x in parent if name.startswith(names)})


def _auditor(job: Job, config: Config, data: Dataset) -> Auditor:
    bench = Bench(config, job.bench.task, job.options.memory)
    return Auditor(bench, bench.take_data(data), job.stopper.check)


def _execute(
    launch: Launch,
    wanted: Manifest,
    data: Dataset,
    pairs: Sequence[tuple[int, int]],
    sources: Sequence[Source],
    starts: Sequence[Snapshot],
    place: tuple[Path, str],
) -> Run:
    """`pairs` has the (seed, checkpoint) of every lane, and `starts` those that must be read."""
    # Q was learned for the parent's rewards, and its errors mean something only against those.
    audited = _as_pretrained(wanted.config, sources[0]) if starts else wanted.config
    spare = [] if audited == wanted.config else [dataclasses.replace(data, rows=data.rows.copy())]

    def fork(job: Job, plan: Plan) -> None:
        stages.evaluate_starts(job, starts)
        stages.audit(job, starts, _auditor(job, audited, spare.pop()) if spare else None)
        stages.finetune(job, plan, starts)

    return launch.execute(wanted, data, online_lanes(wanted.config, pairs), place, fork)


def resume(launch: Launch, run: Run, wanted: Manifest, data: Dataset, parents: Paths) -> Run:
    """Goes on with a fork. It needs its parents only if some of its lanes have not begun."""
    stored, config = run.manifest, wanted.config
    lanes = [lane for wave in stored.waves.values() for lane in wave]
    pairs = list(dict.fromkeys((lane.seed, lane.arm.checkpoint) for lane in lanes))
    record = code.pretrained_as(stored.code, wanted.code)
    wanted = dataclasses.replace(wanted, sources=stored.sources, code=record)
    sources: list[Source] = []
    starts: list[Snapshot] = []
    if lengths(config) not in stored.finished_at and not all(map(run.resume_points, stored.waves)):
        try:
            places = parents or list(map(run.locate, stored.parents))
            sources = snapshots.find(places, config.first_seed)
        except InputError:
            if parents:
                raise
            raise InputError(
                f"{run.path} needs the checkpoints that it was forked from. Give their place, as "
                f"in: python -m fastfocus.finetune PARENT --resume {run.path}"
            ) from None
        starts = _starts(sources, config, sorted({seed for seed, _ in pairs}))
        wanted = _descending_from(wanted, sources, starts)
    return _execute(launch, wanted, data, pairs, sources, starts, (run.path.parent, "fork"))
