"""The settings, task and data that go with saved checkpoints."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastfocus.config.loading import load_config, override
from fastfocus.config.settings import Config
from fastfocus.datasets.dataset import Dataset
from fastfocus.datasets.loading import choose_task, locate, read_dataset
from fastfocus.errors import InputError
from fastfocus.runs import snapshots
from fastfocus.runs.compatibility import same_pretraining
from fastfocus.runs.folder import Run
from fastfocus.runs.snapshots import Source
from fastfocus.sim.tasks import Task, find_task
from fastfocus.study.launch import stored_data


def config_of(source: Source) -> Config:
    """A WSRL checkpoint stores no settings: it gets the paper's, with its own network sizes."""
    return source.run.config if source.run else override(load_config("paper"), source.shape)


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
    task = run.manifest.task
    if env is not None and find_task(env).name != task.name:
        raise InputError(f"{run.path} was trained in {task.name}, not {env}. Leave out --env.")
    if dataset is not None:
        path = locate(dataset, task.name)
        return read_dataset(path, task), path
    data = stored_data(run)
    assert run.manifest.data is not None
    return data, run.path / run.manifest.data.path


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
