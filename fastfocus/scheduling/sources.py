"""The settings, task and data that go with saved checkpoints."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastfocus.config.choices import Choices
from fastfocus.config.loading import flatten
from fastfocus.config.presets import choices_of
from fastfocus.config.settings import Config
from fastfocus.datasets.dataset import Dataset
from fastfocus.datasets.loading import choose_task, locate, read_dataset
from fastfocus.errors import InputError
from fastfocus.runs import migration, snapshots
from fastfocus.runs.compatibility import same_pretraining
from fastfocus.runs.folder import DataRecord, Run
from fastfocus.runs.snapshots import Source
from fastfocus.tasks.defaults import for_task
from fastfocus.tasks.interface import Task
from fastfocus.tasks.registry import find_task


def record_of(data: Dataset, path: str) -> DataRecord:
    return DataRecord(path, data.origin, len(data), data.fingerprint())


def _as_the_run_read_it(run: Run, path: Path, task: Task) -> Dataset | None:
    """None if the file does not hold the run's data."""
    record = run.manifest.data
    assert record is not None
    refusal = None
    try:
        if (data := read_dataset(path, task, check=False)).fingerprint() == record.sha256:
            return data
    except InputError as error:
        refusal = error
    with contextlib.suppress(InputError):
        if (data := migration.dataset_as_format_2(path, task)).fingerprint() == record.sha256:
            return data
    if refusal:
        raise refusal
    return None


def _data_path(run: Run) -> Path:
    if run.manifest.data is None:
        raise InputError(f"{run.path} was stopped before it had any data.")
    return run.locate(run.manifest.data.path)


def stored_data(run: Run, instead: Path | None = None, task: Task | None = None) -> Dataset:
    """The data that a run was made with. `instead` says where it is now."""
    path = instead or _data_path(run)
    if not path.exists():
        raise InputError(
            f"The data of {run.path} is no longer at {path}. Give its place with --dataset."
        )
    if (data := _as_the_run_read_it(run, path, task or run.manifest.task)) is None:
        raise InputError(f"{path} is not the data that {run.path} was made with.")
    return data


def choices_for(source: Source, task: Task | None = None) -> Choices:
    """A WSRL checkpoint stores no settings: it gets the paper's, with its own network sizes."""
    if source.run:
        source.run.manifest.require_learner()
        return Choices(flatten(source.run.config))
    paper = choices_of("paper", {}).inheriting(source.shape)
    return paper if task is None else for_task(paper, task)


def config_of(source: Source, task: Task | None = None) -> Config:
    return choices_for(source, task).config()


def pretrained_alike(one: Source, other: Source) -> bool:
    if one.run and other.run:
        return same_pretraining(one.run.manifest, other.run.manifest)
    return one.shape == other.shape


def data_for(source: Source, given: Mapping[str, Any]) -> tuple[Dataset, Path]:
    """The data that `dataset` and `env` in `given` name, or else that of the source's run."""
    dataset, env, run = given.get("dataset"), given.get("env"), source.run
    if run is None:
        if dataset is None:
            raise InputError(
                f"{source.path} is from WSRL, which stores no data. Give --dataset and --env."
            )
        path = locate(dataset, env)
        return read_dataset(path, choose_task(path, env)), path
    task = own_task(run, env)
    own = _data_path(run)
    path = own if dataset is None else locate(dataset, run.manifest.task.name)
    # Where its own data is gone, a --dataset is taken to say where it went.
    if dataset is None or not own.exists() or own.samefile(path):
        return stored_data(run, path, task), path
    if data := _as_the_run_read_it(run, path, task):
        return data, path
    data = read_dataset(path, task)
    warning = f"{path} is not the data that {run.path} was pretrained on, which is at {own}."
    return dataclasses.replace(data, warnings=(*data.warnings, warning)), path


def own_task(run: Run, env: str | None) -> Task:
    """The run's task. `env` may name it again, which says where a user's own now is."""
    own = run.manifest.task
    if env is None:
        return own
    if (named := find_task(env)).name != own.name:
        raise InputError(f"{run.path} was trained in {own.name}, not {env}. Leave out --env.")
    if (same := own.named_again(named)) is None:
        raise InputError(
            f"{env} is not the task that {run.path} was trained in: it has been edited since. "
            "Leave out --env."
        )
    return same


def task_of(source: Source, env: str | None) -> Task:
    """The task called `env`, or else that of the source's run."""
    if env is not None:
        return find_task(env)
    if source.run is None:
        raise InputError(f"{source.path} is from WSRL, which stores no task. Give --env.")
    return source.run.manifest.task


def policies(path: Path) -> Source:
    """A run's latest fine-tuned policies, then its pretrained ones; or one checkpoint's."""
    if not (run := Run(path)).exists:
        source, *others = snapshots.find(path)
        if others:
            raise InputError(f"{path} holds checkpoints of several shapes. Name one of them.")
        return source
    tuned = {each.lane: each for each in snapshots.of_run(run, "online")}
    found = (
        *tuned.values(),
        *sorted(snapshots.of_run(run, "offline"), key=lambda each: -each.step),
    )
    if not found:
        raise InputError(f"{path} holds no saved policy yet.")
    return Source(run.path, found, run)
