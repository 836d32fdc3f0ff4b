"""Fine-tunes saved checkpoints in a run folder of its own."""

import collections
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from fastfocus.agents.model import Knobs, state_shapes
from fastfocus.agents.registry import make_learner
from fastfocus.config.checking import check, fork_steps
from fastfocus.config.choices import Choices
from fastfocus.config.loading import fields, flatten, override
from fastfocus.config.options import Options
from fastfocus.config.settings import Config
from fastfocus.config.variants import swept_values
from fastfocus.datasets.dataset import Dataset
from fastfocus.errors import InputError
from fastfocus.files import file_hash, short_hash
from fastfocus.runs import code, snapshots
from fastfocus.runs.compatibility import Request, differences
from fastfocus.runs.folder import Manifest, Paths, Run, as_paths, lengths
from fastfocus.runs.lane import Lane
from fastfocus.runs.snapshots import Snapshot, Source
from fastfocus.scheduling import stages
from fastfocus.scheduling.by_cv import chosen_by_cv
from fastfocus.scheduling.data_needs import require_fit
from fastfocus.scheduling.job import Job, controlled
from fastfocus.scheduling.launch import Work, execute
from fastfocus.scheduling.plan import Plan, online_lanes
from fastfocus.scheduling.sources import choices_for, data_for, pretrained_alike, record_of
from fastfocus.tasks.interface import Task


def _choices(sources: Sequence[Source], changes: Mapping[str, Any], task: Task | None) -> Choices:
    swept = [text for source in sources if source.run for text in source.run.config.offline.sweep]
    fresh = {"checkpoints": (), "by_cv": (), "sweep": (), "label": ""}
    fresh["offline.sweep"] = tuple(dict.fromkeys(swept))
    return dataclasses.replace(choices_for(sources[0], task).inheriting(fresh), given=changes)


def _fixed_by_pretraining(name: str) -> InputError:
    return InputError(f"{name} cannot change in a fork: the checkpoints were pretrained with it.")


def _require_same_state(choices: Choices, data: Dataset) -> None:
    """A fork may change the learner or its settings, if its arrays keep their names and shapes."""
    base, config = Choices(choices.inherited).config(), choices.config()

    def layout(config: Config) -> object:
        learner = make_learner(config, data.observation_size, data.actions.shape[1])
        return jax.tree.map(lambda x: x.shape, state_shapes(learner, Knobs.of(config)))

    changed = differences(flatten(base), flatten(config))
    names = [x for x in changed if x.startswith("agent.") and not fields(config)[x].declared.traced]
    if names and layout(base) != layout(config):
        raise _fixed_by_pretraining("agent.kind" if "agent.kind" in names else " or ".join(names))


def _config(sources: Sequence[Source], choices: Choices) -> Config:
    for source in sources[1:]:
        if not pretrained_alike(source, sources[0]):
            raise InputError(
                f"{sources[0].path} and {source.path} were pretrained with different settings, "
                "data or code, so they cannot be lanes of one run. Fine-tune each on its own."
            )
    base, config = Choices(choices.inherited).config(), choices.config()
    changed = differences(flatten(base), flatten(config))
    if fixed := [key for key in changed if fields(config)[key].declared.fixed]:
        raise _fixed_by_pretraining(fixed[0])
    for name in swept_values(base, base.offline.sweep).keys() & choices.given.keys():
        raise InputError(
            f"{name} was swept in pretraining, so each lane has a value of its own. To fine-tune "
            f"all of them with one value, give --sweep {name}={choices.given[name]}"
        )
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
        found[each.lane, each.step].append(each)
    starts, points = [], list(dict.fromkeys(lane.offline_sweep for lane, _ in found))
    for step in fork_steps(config, sorted({step for _, step in found})):
        for point, seed in itertools.product(points, seeds):
            if len(matches := found[Lane(seed, offline_sweep=point), step]) != 1:
                which = f"Seed {seed} with {point}" if point else f"Seed {seed}"
                raise InputError(f"{which} has {len(matches)} checkpoints at step {step}, not one.")
            starts += matches
    return starts


def finetune(paths: Paths, changes: Mapping[str, Any], options: Options) -> Run:
    with controlled(options) as controls:
        common = {name: x for name, x in changes.items() if not name.startswith("agent.")}
        sources = snapshots.find(paths, override(Config(), common).first_seed)
        # A checkpoint that is named by its own path is meant, and not only the last of them.
        whole = {source.path for source in sources} & {path.resolve() for path in as_paths(paths)}
        given = {"checkpoints": () if whole and not changes.get("by_cv") else "all", **changes}
        config = _config(sources, _choices(sources, given, None))
        seeds = _seeds(sources, config, changes)
        starts = _starts(sources, config, seeds)
        data, data_path = data_for(sources[0], changes)
        choices = _choices(sources, given, data.task)
        config = check(choices.config())
        _require_same_state(choices, data)
        warnings = choices.idle(False, data.task.settings_used)
        warnings += require_fit(config, choices, data, pretrains=False)
        beginnings = (
            chosen_by_cv(sources, starts, config)
            if config.by_cv
            else [dataclasses.replace(each.lane, checkpoint=each.step) for each in starts]
        )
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
        wanted = Manifest(config, data.task, record, code=code.current(config, data.task))
        wanted = _descending_from(wanted, sources, starts)
        work = _work(Request(wanted, changes), data, beginnings, sources, starts, place)
        return execute(controls, dataclasses.replace(work, warnings=warnings))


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


def _work(
    request: Request,
    data: Dataset,
    beginnings: Sequence[Lane],
    sources: Sequence[Source],
    saved: Sequence[Snapshot],
    place: tuple[Path, str],
) -> Work:
    """`beginnings` is for `online_lanes`. `saved` is empty if no checkpoint needs to be read."""
    wanted, used = request.manifest, {lane.start for lane in beginnings}
    starts = [each for each in saved if (each.lane, each.step) in used]
    # Q was learned for the parent's rewards, and its errors mean something only against those.
    audited = _as_pretrained(wanted.config, sources[0]) if starts else wanted.config
    spare = [] if audited == wanted.config else [dataclasses.replace(data, rows=data.rows.copy())]

    def fork(job: Job, plan: Plan) -> None:
        stages.evaluate_starts(job, starts)
        as_pretrained = Job(audited, job.task, job.controls).use(spare.pop()) if spare else None
        stages.audit(job, starts, as_pretrained)
        del as_pretrained
        stages.finetune(job, plan, starts)

    return Work(request, data, online_lanes(wanted.config, beginnings), place, fork)


def resumed(run: Run, request: Request, data: Dataset, parents: Paths) -> Work:
    """The rest of a fork. It needs its parents only if some of its lanes have not begun."""
    stored, wanted, config = run.manifest, request.manifest, request.manifest.config
    lanes = [lane for wave in stored.waves.values() for lane in wave]
    beginnings = list(
        dict.fromkeys(dataclasses.replace(lane, pool="", mixing="", sweep="") for lane in lanes)
    )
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
        starts = _starts(sources, config, sorted({lane.seed for lane in lanes}))
        wanted = _descending_from(wanted, sources, starts)
    request = dataclasses.replace(request, manifest=wanted)
    return _work(request, data, beginnings, sources, starts, (run.path.parent, "fork"))
