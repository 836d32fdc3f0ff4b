"""Which runs' lanes may be pooled in one table. Results that differ are never merged."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from fastfocus.runs import code
from fastfocus.runs.compatibility import differences, protocol, same_pretraining
from fastfocus.runs.folder import Manifest, Run
from fastfocus.runs.lane import Lane
from fastfocus.runs.tables import COLUMNS, Row

Item = TypeVar("Item")
# Lanes that are laid out in another way round differently.
_ROUNDING = 1e-3


def grouped(items: Iterable[Item], fits: Callable[[Item, list[Item]], bool]) -> list[list[Item]]:
    """Each item joins the first group that it `fits`."""
    groups: list[list[Item]] = []
    for item in items:
        group = next((each for each in groups if fits(item, each)), None)
        if group is None:
            groups.append(group := [])
        group.append(item)
    return groups


def agree(one: Sequence[float | None], other: Sequence[float | None]) -> bool:
    """Whether these are the same numbers, but for rounding."""
    return one == other or np.allclose(
        np.array(one, float), np.array(other, float), _ROUNDING, 1e-6, equal_nan=True
    )


@dataclasses.dataclass(frozen=True)
class Stored:
    """A run with its tables, which are read once."""

    run: Run

    @functools.cached_property
    def tables(self) -> dict[str, list[Row]]:
        return {name: self.run.rows(name) for name in COLUMNS}

    @functools.cached_property
    def traces(self) -> dict[tuple[Lane, int, Hashable], list[float | None]]:
        """Numbers that show which weights a lane had at a step.

        A checkpoint is known by its audit, since each of its forks scores it anew.
        """
        found: dict[tuple[Lane, int, Hashable], list[float | None]] = {}
        for row in self.tables["audit"]:
            found[Lane.of(row), row["step"], row["head"]] = [row["footprint"]]
        for row in self.tables["training"]:
            found[Lane.of(row), row["step"], "training"] = [row["q"], row["td_loss"]]
        for row in self.tables["evaluations"]:
            if row["phase"] == "online":
                what = "evaluation", row["episodes"]
                found[Lane.of(row), row["step"], what] = [row["success"], row["return"]]
        return found


def _from_other_files(one: Manifest, other: Manifest) -> bool:
    """Whether two forks of WSRL's checkpoints give one seed and step to different ones."""
    if not one.pretraining.startswith("wsrl") or set(one.sources) & set(other.sources):
        return False
    own, theirs = (
        {(lane.seed, lane.checkpoint) for lanes in each.waves.values() for lane in lanes}
        for each in (one, other)
    )
    return bool(own & theirs)


def _clash(one: Stored, other: Stored) -> str | None:
    for key, values in one.traces.items():
        if key in other.traces and not agree(values, other.traces[key]):
            return f"{key[0]} has other results at step {key[1]:,} than in {other.run.name}"
    return None


def reasons_apart(stored: Stored, group: Sequence[Stored]) -> list[str]:
    """Why a run's lanes cannot be pooled with those of a group of runs. Empty if they can."""
    manifest, others = stored.run.manifest, [each.run.manifest for each in group]
    own, theirs = protocol(manifest), protocol(others[0])
    changed = differences(own, theirs)
    found = [f"{key} is {own.get(key)}, not {theirs.get(key)}" for key in changed]
    if parts := [part for each in others for part in code.conflicts(manifest.code, each.code)]:
        found.append(f"{code.in_words(parts)} is of another version")
    if found:
        return found
    if not any(same_pretraining(manifest, each) for each in others):
        return ["it was pretrained with other settings or data"]
    if any(_from_other_files(manifest, each) for each in others):
        return ["it starts from another of WSRL's checkpoints"]
    return [clash for each in group if (clash := _clash(stored, each))][:1]


def pooled(runs: Iterable[Stored]) -> list[list[Stored]]:
    return grouped(runs, lambda stored, group: not reasons_apart(stored, group))
