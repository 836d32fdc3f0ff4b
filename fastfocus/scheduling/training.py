"""The whole loop: pretrain, audit and fine-tune."""

import dataclasses
import re
from pathlib import Path

from fastfocus.config.checking import check, check_lanes, fork_steps, kept_steps
from fastfocus.config.choices import Choices
from fastfocus.config.options import Options
from fastfocus.config.settings import Config
from fastfocus.datasets.dataset import Dataset
from fastfocus.datasets.loading import Arrays, choose_task, locate, read_dataset
from fastfocus.errors import InputError
from fastfocus.runs import code, snapshots
from fastfocus.runs.compatibility import Request
from fastfocus.runs.folder import GIVEN_DATA, Manifest, Run
from fastfocus.scheduling import stages
from fastfocus.scheduling.data_needs import require_fit
from fastfocus.scheduling.job import Job, controlled
from fastfocus.scheduling.launch import Work, execute
from fastfocus.scheduling.plan import Plan, offline_lanes, online_lanes
from fastfocus.scheduling.sources import record_of
from fastfocus.tasks.defaults import for_task
from fastfocus.tasks.interface import Task
from fastfocus.tasks.registry import find_task

# A run that never learns from offline rows still audits on some.
_ROWS_FROM_SCRATCH = 10_000


def _stages(job: Job, plan: Plan) -> None:
    stages.pretrain(job, plan)
    saved = snapshots.of_run(job.run, "offline")
    stages.audit(job, saved)
    stages.finetune(job, plan, saved)


def _for_generated_data(config: Config, task: Task) -> Config:
    if task.collector():
        return config
    if config.offline.steps or config.mixing != ("none",):
        raise InputError(
            f"{task.name} needs a --dataset, since it has no collector to generate one. To record "
            f"random actions, run: python -m fastfocus.data generate --env {task.name} --policy "
            "random. To learn from scratch, give --offline.steps 0 --mixing none."
        )
    rows = min(config.data.rows, _ROWS_FROM_SCRATCH)
    return dataclasses.replace(config, data=dataclasses.replace(config.data, rows=rows))


def whole_loop(request: Request, data: Dataset | None) -> Work:
    config, lanes = request.manifest.config, offline_lanes(request.manifest.config)
    steps = fork_steps(config, kept_steps(config))
    if config.online.steps:
        check_lanes(config, len(steps) * len(lanes))
        starts = [dataclasses.replace(lane, checkpoint=step) for step in steps for lane in lanes]
        lanes += online_lanes(config, starts)
    label = re.sub(r"[^\w-]", "_", f"{request.manifest.task.name}-{config.preset}")[-200:]
    return Work(request, data, lanes, (Path("runs"), label), _stages)


def train(choices: Choices, options: Options, arrays: Arrays | None) -> Run:
    """With `arrays`, they are the dataset."""
    with controlled(options) as controls:
        config, stated = choices.config(), choices.stated
        if config.by_cv:
            raise InputError(
                "--by-cv chooses among checkpoints that have been audited. Pretrain with "
                "--online.steps 0, and then give --by-cv to `finetune`."
            )
        source: Arrays | Path | None = arrays
        if arrays is None and config.dataset is not None:
            source = locate(config.dataset, config.env or config.default_env)
        task = (
            find_task(config.generated_env)
            if source is None
            else choose_task(source, config.env, config.default_env)
        )
        choices = for_task(choices, task)
        config = check(choices.config())
        warnings = choices.idle(True, task.settings_used)
        if source is None:
            wanted, data = Manifest(_for_generated_data(config, task), task), None
        else:
            data = read_dataset(source, task)
            warnings += require_fit(config, choices, data, pretrains=True)
            place = str(source.resolve()) if isinstance(source, Path) else GIVEN_DATA
            wanted = Manifest(config, data.task, record_of(data, place))
        wanted = dataclasses.replace(wanted, code=code.current(config, task))
        work = whole_loop(Request(wanted, stated), data)
        return execute(controls, dataclasses.replace(work, warnings=warnings, arrays=arrays))
