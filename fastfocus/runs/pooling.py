"""Which runs' lanes may be pooled in one table. Results that differ are never merged."""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from fastfocus.runs import code
from fastfocus.runs.compatibility import differences, protocol, same_pretraining
from fastfocus.runs.folder import Manifest, Run
from fastfocus.runs.lane import Lane

Item = TypeVar("Item")
# Numbers that show which weights a lane had at a step.
Traces = dict[tuple[Lane, int, Hashable], list[float | None]]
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


class Stored:
    """A run with its tables. Each is read once, when it is first asked for."""

    def __init__(self, run: Run) -> None:
        self.run, self.rows = run, functools.cache(run.rows)

    @functools.cached_property
    def protocol(self) -> dict[str, Any]:
        return protocol(self.run.manifest) | ({"label": x} if (x := self.run.label) else {})

    @functools.cached_property
    def lanes(self) -> set[Lane]:
        return {lane for wave in self.run.manifest.waves.values() for lane in wave}

    @functools.cached_property
    def chosen_by_cv(self) -> dict[tuple[Lane, str], int]:
        """The step, by pretraining lane and by `highest` or `lowest`."""
        return {(lane.pretraining, lane.by_cv): lane.start[1] for lane in self.lanes if lane.by_cv}

    @functools.cached_property
    def audit_traces(self) -> Traces:
        """A checkpoint is known by its audit, since each of its forks scores it anew."""
        return {
            (Lane.of(row), row["step"], row["head"]): [row["footprint"]]
            for row in self.rows("audit")
        }

    @functools.cached_property
    def lane_traces(self) -> Traces:
        found: Traces = {}
        for row in self.rows("training"):
            found[Lane.of(row), row["step"], "training"] = [row["q"], row["td_loss"]]
        for row in self.rows("evaluations"):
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
    for (lane, end), step in one.chosen_by_cv.items():
        if other.chosen_by_cv.get((lane, end), step) != step:
            return f"the {end} CV of {lane} is at another checkpoint than in {other.run.name}"
    pairs = [(one.audit_traces, other.audit_traces)]
    if one.lanes & other.lanes:
        pairs.append((one.lane_traces, other.lane_traces))
    for own, theirs in pairs:
        for key, values in own.items():
            if key in theirs and not agree(values, theirs[key]):
                return f"{key[0]} has other results at step {key[1]:,} than in {other.run.name}"
    return None


def reasons_apart(stored: Stored, group: Sequence[Stored]) -> list[str]:
    """Why a run's lanes cannot be pooled with those of a group of runs. Empty if they can."""
    manifest, others = stored.run.manifest, [each.run.manifest for each in group]
    own, theirs = stored.protocol, group[0].protocol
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
