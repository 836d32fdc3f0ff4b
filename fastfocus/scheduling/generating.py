"""Generates a job's data, with a progress bar, and in pieces between which it can stop."""

import contextlib
import dataclasses
import functools
import shutil
from pathlib import Path

from fastfocus.datasets import generating
from fastfocus.datasets.dataset import Dataset
from fastfocus.datasets.loading import read_dataset
from fastfocus.files import is_writable, replacing
from fastfocus.lanes.processes import in_any, on_leader
from fastfocus.runs.folder import GENERATED_DATA, Manifest
from fastfocus.scheduling.job import Controls, Job
from fastfocus.scheduling.sources import record_of, stored_data
from fastfocus.tasks.rollouts import random_collector


def generate(controls: Controls, recipe: generating.Rows, path: Path, ours: bool) -> None:
    """In this process alone. The bar appears only if there is work to do."""
    progress = controls.display.progress("Generating", recipe.rows, "rows")
    with controls.stopper.only_at_checks(), contextlib.ExitStack() as stack:
        bar = functools.cache(lambda: stack.enter_context(progress))

        def report(done: int) -> None:
            bar()(done)
            if done < recipe.rows:
                controls.stopper.check(together=False)

        generating.generate(recipe, path, report, ours)


def data_in_folder(job: Job, manifest: Manifest) -> tuple[Manifest, Dataset]:
    """The run gets its own copy, so that it outlives the cache and moves between machines."""
    path, config, task = job.run.path / GENERATED_DATA, manifest.config, manifest.task

    def copy_in() -> None:
        collector = task.collector() or random_collector(job.env.action_size)
        # A maze's data has episodes of its own length.
        limit = None if task.longest_stride or task.spaces().time_limit else job.env.episode_steps
        recipe = generating.Recipe(task, config.data, config.task.goal, collector, limit)
        cached = generating.cache_path(recipe)
        place = cached if generating.recipe_of(cached) or is_writable(cached.parent) else path
        generate(job.controls, recipe, place, ours=True)
        if place != path:
            with replacing(path) as scratch:
                shutil.copyfile(cached, scratch)

    if in_any(manifest.data is None or not generating.recipe_of(path)):
        on_leader(copy_in)
    if manifest.data is not None:
        return manifest, stored_data(job.run, task=task)
    data = read_dataset(path, task)
    return dataclasses.replace(manifest, data=record_of(data, GENERATED_DATA)), data
