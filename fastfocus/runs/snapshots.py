"""Finds saved learners, ours or WSRL's, and restores them as lanes."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fastfocus.agents.interface import LearnerState
from fastfocus.errors import InputError
from fastfocus.runs import checkpoints, wsrl
from fastfocus.runs.folder import Paths, Run, as_paths
from fastfocus.runs.lane import Lane


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """One lane's learner at one step."""

    lane: Lane
    step: int
    path: Path
    # Its place on the checkpoint's lane axis. None in a WSRL checkpoint, which has no such axis.
    row: int | None


@dataclasses.dataclass(frozen=True)
class Source:
    """The snapshots of one of our runs, or of the WSRL checkpoints in one folder."""

    path: Path
    snapshots: tuple[Snapshot, ...]
    run: Run | None = None
    # For WSRL: the settings that its arrays show.
    shape: dict[str, Any] = dataclasses.field(default_factory=dict)


def of_run(run: Run, phase: str) -> list[Snapshot]:
    found = [
        Snapshot(lane, step, run.kept(phase, step, wave), row)
        for wave, lanes in run.manifest.waves.items()
        for step in run.kept_steps(phase, wave)
        for row, lane in enumerate(lanes)
    ]
    return sorted(found, key=lambda snapshot: snapshot.step)


def _enclosing_run(path: Path) -> Run | None:
    candidates = (Run(folder) for folder in (path, *path.parents[:3]))
    run = next((run for run in candidates if run.exists), None)
    inside = run and (path == run.path or path.is_relative_to(run.path / "checkpoints"))
    return run if inside else None


def find(paths: Paths, first_seed: int = 0) -> list[Source]:
    """The pretraining checkpoints at or under each path. Each counts once.

    WSRL's record no seed, so each folder of them is given the next from `first_seed`.
    """
    sources: dict[Any, Source] = {}

    def add(key: Any, source: Source) -> None:
        before = sources[key].snapshots if key in sources else ()
        sources[key] = dataclasses.replace(
            source, snapshots=tuple(dict.fromkeys(before + source.snapshots))
        )

    wsrl_seeds: dict[Any, int] = {}
    for given in as_paths(paths):
        if not given.exists():
            raise InputError(f"There is no run or checkpoint at {given}.")
        path = given.resolve()
        if run := _enclosing_run(path):
            under = tuple(each for each in of_run(run, "offline") if each.path.is_relative_to(path))
            if not under:
                raise InputError(f"{given} holds no finished pretraining checkpoint.")
            add(run.path, Source(run.path, under, run))
            continue
        places = [path] if wsrl.checkpoint_file(path) else sorted(path.glob("checkpoint_*"))
        files = [file for place in places if (file := wsrl.checkpoint_file(place))]
        if not files:
            raise InputError(
                f"{given} is not a run folder, a checkpoint inside one, or a WSRL checkpoint."
            )
        for file in files:
            read, folder = wsrl.read(file), file.parents[file.name == "checkpoint"]
            # Two checkpoints of one step, or of two shapes, cannot be of one training run.
            taken = (
                sources[folder, str(read.shape)].snapshots
                if (folder, str(read.shape)) in sources
                else ()
            )
            clash = any(each.step == read.step and each.path != file for each in taken)
            key = (file if clash else folder, str(read.shape))
            seed = wsrl_seeds.setdefault(key, first_seed + len(wsrl_seeds))
            add(
                key,
                Source(key[0], (Snapshot(Lane(seed), read.step, file, None),), shape=read.shape),
            )
    return list(sources.values())


def load(snapshots: Sequence[Snapshot], template: LearnerState) -> LearnerState:
    """Their states, stacked on the host. Their moments are read only if `template` has some."""

    @functools.lru_cache(maxsize=1)
    def read(path: Path, ours: bool) -> Any:
        if ours:
            return checkpoints.restore(path, template, "learner.")
        state = wsrl.read(path).state
        state = state if template.moments else state.replace(moments=None)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[None], state)

    stacked = jax.tree.map(
        lambda like: np.empty((len(snapshots), *like.shape), like.dtype), template
    )
    for index, snapshot in sorted(enumerate(snapshots), key=lambda pair: pair[1].path):
        stored = read(snapshot.path, snapshot.row is not None)
        if jax.tree.map(lambda x: x.shape[1:], stored) != jax.tree.map(lambda x: x.shape, template):
            raise InputError(
                f"The networks in {snapshot.path} do not fit this task's observations and actions, "
                "or the learner has been edited. Check --env."
            )
        for into, leaf in zip(jax.tree.leaves(stacked), jax.tree.leaves(stored), strict=True):
            into[index] = leaf[snapshot.row or 0]
    return stacked
