"""Goes on with a stored run, by the settings that it holds."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastfocus.config.checking import check
from fastfocus.config.choices import Choices
from fastfocus.config.loading import flatten, override
from fastfocus.config.options import Options
from fastfocus.datasets.loading import locate
from fastfocus.errors import InputError
from fastfocus.runs import code
from fastfocus.runs.compatibility import Request
from fastfocus.runs.folder import Manifest, Paths, Run
from fastfocus.scheduling import forking, training
from fastfocus.scheduling.job import controlled
from fastfocus.scheduling.launch import execute
from fastfocus.scheduling.sources import record_of, stored_data
from fastfocus.tasks.registry import find_task


def resume(
    path: str | os.PathLike[str], changes: Mapping[str, Any], options: Options, parents: Paths = ()
) -> Run:
    """`changes` may make it longer, or say where its dataset is now. `parents` is for a fork."""
    run = Run(path)
    stored = run.manifest
    if options.out is not None and Run(options.out).path.resolve() != run.path.resolve():
        raise InputError("--resume goes on in the run's own folder. Leave out --out.")
    if parents and not stored.sources:
        raise InputError(f"{run.path} is not a fork, so --resume takes no other run with it.")
    changes = dict(changes)
    moved, env = changes.pop("dataset", None), changes.get("env")
    stored.require_learner()
    config = check(override(stored.config, changes))
    Choices(flatten(stored.config), given=changes).refuse_other_learners_settings()
    task = find_task(env) if env else stored.task
    if task.name == stored.task.name:
        task = stored.task.named_again(task) or task
    with controlled(dataclasses.replace(options, out=run.path)) as controls:
        wanted, data = Manifest(config, task, code=code.current(config, task)), None
        if config.dataset is not None:
            place = locate(moved, task.name) if moved else run.locate(stored.data.path)  # type: ignore[union-attr]
            data = stored_data(run, place, task if task == stored.task else None)
            wanted = dataclasses.replace(wanted, data=record_of(data, str(Path(place).resolve())))
        elif moved:
            raise InputError(f"{run.path} generates its own data. Leave out --dataset.")
        request = Request(wanted, changes, resume=True)
        if not stored.sources:
            return execute(controls, training.whole_loop(request, data))
        assert data is not None
        return execute(controls, forking.resumed(run, request, data, parents))
