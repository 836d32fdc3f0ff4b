"""The whole loop: pretrain, audit and fine-tune."""

import dataclasses
import re
from pathlib import Path

from fastfocus.config.checking import check, check_lanes, fork_steps, kept_steps
from fastfocus.config.choices import Choices
from fastfocus.config.options import Options
from fastfocus.config.settings import Config
from fastfocus.datasets.dataset import Dataset
from fastfocus.datasets.loading import choose_task, locate, read_dataset
from fastfocus.errors import InputError
from fastfocus.runs import code, snapshots
from fastfocus.runs.folder import Manifest, Run
from fastfocus.runs.lane import Lane
from fastfocus.sim.tasks import GymTask, MazeTask, Task, find_task, is_maze
from fastfocus.study import stages
from fastfocus.study.data_needs import require_fit
from fastfocus.study.job import Job
from fastfocus.study.launch import Launch
from fastfocus.study.plan import Plan, online_lanes
from fastfocus.study.sources import record_of

# A run that never learns from offline rows still audits on some.
_ROWS_FROM_SCRATCH = 10_000


def _stages(job: Job, plan: Plan) -> None:
    stages.pretrain(job, plan)
    saved = snapshots.of_run(job.run, "offline")
    stages.audit(job, saved)
    stages.finetune(job, plan, saved)


def _with_generated_data(config: Config, task: Task) -> Manifest:
    if isinstance(task, GymTask):
        if config.offline.steps or config.mixing != ("none",):
            raise InputError(
                f"{task.name} needs a --dataset: only the ant mazes generate their own. To record "
                f"one, run: python -m fastfocus.data generate --env {task.name} --policy random"
            )
        rows = min(config.data.rows, _ROWS_FROM_SCRATCH)
        config = dataclasses.replace(config, data=dataclasses.replace(config.data, rows=rows))
    return Manifest(config, task)


def execute(launch: Launch, wanted: Manifest, data: Dataset | None) -> Run:
    config = wanted.config
    steps = fork_steps(config, kept_steps(config))
    check_lanes(config, len(steps) * config.seeds if config.online.steps else 0)
    lanes = [Lane(seed) for seed in config.seed_list]
    if config.online.steps:
        lanes += online_lanes(config, [(seed, step) for step in steps for seed in config.seed_list])
    label = re.sub(r"[^\w-]", "_", f"{wanted.task.name}-{config.preset}")[-200:]
    return launch.execute(wanted, data, lanes, (Path("runs"), label), _stages)


def train(choices: Choices, options: Options) -> Run:
    with Launch(options, choices.stated) as launch:
        config = choices.config()
        path = (
            None
            if config.dataset is None
            else locate(config.dataset, config.env or config.default_env)
        )
        task = (
            choose_task(path, config.env, config.default_env)
            if path
            else find_task(config.generated_env)
        )
        choices = choices.for_task(is_maze(task))
        config = check(choices.config())
        launch.warnings += choices.idle(pretrains=True, in_ant_maze=isinstance(task, MazeTask))
        if path is None:
            wanted, data = _with_generated_data(config, task), None
        else:
            data = read_dataset(path, task)
            launch.warnings += require_fit(config, choices, data, pretrains=True)
            wanted = Manifest(config, data.task, record_of(data, str(path.resolve())))
        return execute(launch, dataclasses.replace(wanted, code=code.current(config)), data)
