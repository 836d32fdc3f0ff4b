"""Goes on with a stored run, by the settings that it holds."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastfocus.config.checking import check
from fastfocus.config.loading import override
from fastfocus.config.options import Options
from fastfocus.datasets.loading import locate
from fastfocus.errors import InputError
from fastfocus.runs import code
from fastfocus.runs.folder import Manifest, Paths, Run
from fastfocus.sim.tasks import GymTask, find_task
from fastfocus.study import forking, training
from fastfocus.study.launch import Launch
from fastfocus.study.sources import record_of, stored_data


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
    config = check(override(stored.config, changes))
    task = find_task(env) if env else stored.task
    if isinstance(task, GymTask) and task.name == stored.task.name:
        task = stored.task  # With the options that its dataset gave it.
    with Launch(dataclasses.replace(options, out=run.path), changes, resume=True) as launch:
        wanted, data = Manifest(config, task, code=code.current(config)), None
        if config.dataset is not None:
            place = locate(moved, task.name) if moved else run.locate(stored.data.path)  # type: ignore[union-attr]
            data = stored_data(run, place)
            wanted = dataclasses.replace(wanted, data=record_of(data, str(Path(place).resolve())))
        elif moved:
            raise InputError(f"{run.path} generates its own data. Leave out --dataset.")
        if not stored.sources:
            return training.execute(launch, wanted, data)
        assert data is not None
        return forking.resume(launch, run, wanted, data, parents)
