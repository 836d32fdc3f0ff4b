"""Run folders with chosen results, for tests of the report."""

import dataclasses

import fastfocus
from fastfocus.reporting.results import Results
from fastfocus.runs.compatibility import pretraining_key
from fastfocus.runs.lane import Lane
from fastfocus.runs.pooling import Stored
from fastfocus.runs.tables import COLUMNS


def merged(runs):
    return Results(list(map(Stored, runs)))


def made_up(path, like, results, task=None, **changes):
    """A run folder with chosen results: {lane: {step: success}}."""
    config = fastfocus.load_config(like.config, **changes)
    run, task = fastfocus.Run(path), task or like.manifest.task
    waves = {"wave-0": tuple(results)}
    run.write(dataclasses.replace(like.manifest, config=config, waves=waves, task=task))
    run = changed(run, pretraining=pretraining_key(run.manifest))
    for name in COLUMNS:
        run.table(name).append([])
    run.table("evaluations").append(
        [
            lane.columns
            | {"step": step, "episodes": 20, "return": value}
            | {"success": value if task.ends_at_goal else None, "score": task.score(value)}
            for lane, curve in results.items()
            for step, value in curve.items()
        ]
    )
    return run


def seed_of(seed, before, **after):
    lanes = {Lane(seed, 40, pool, "road"): {25: 0.5, 60: value} for pool, value in after.items()}
    return {Lane(seed): {40: before}} | lanes


def changed(run, **fields):
    """With other fields in its manifest."""
    run.write(dataclasses.replace(run.manifest, **fields))
    return fastfocus.Run(run.path)
