"""Which results on different tasks are of one method, and what that method is called."""

import collections
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from fastfocus.config.declaring import Affects
from fastfocus.config.loading import flatten, settings_where
from fastfocus.config.presets import choices_of
from fastfocus.reporting.preamble import shown
from fastfocus.reporting.results import Results
from fastfocus.runs.compatibility import differences, settings_that
from fastfocus.runs.lane import Variant, start_in_words
from fastfocus.runs.pooling import grouped
from fastfocus.tasks.defaults import for_task
from fastfocus.tasks.interface import Task

# These change the task, and so make another row of the table.
TASK_RULES = ("task.goal", "task.episode_steps")
# Methods are named by these before any other setting, and by their values alone.
_BARE = ("agent.kind", "mixing", "sweep", "offline_sweep")
_MOST_IN_A_NAME = 3
# Hashes, which are used in a name only if nothing else tells two methods apart.
_HASHES = ("code", "pretraining")


@functools.lru_cache(maxsize=256)
def _preset_in(task: Task, preset: str) -> dict[str, Any]:
    return flatten(for_task(choices_of(preset, {}), task).config())


def _settings(results: Results) -> dict[str, Any]:
    manifest, config = results.manifest, results.config
    own = settings_that(config, Affects.PRETRAINING, Affects.FINE_TUNING, Affects.MEASUREMENT)
    own = {key: x for key, x in own.items() if key not in TASK_RULES}
    return own | {"code": tuple(manifest.code["learner"]), "pretraining": manifest.pretraining}


@dataclasses.dataclass(frozen=True)
class Cell:
    """One way of training on one task. With no variant it is pretraining alone."""

    results: Results
    variant: Variant | None
    # Its row of the table.
    task: str

    @property
    def label(self) -> str:
        return self.results.group[0].protocol.get("label", "")

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        config, variant = self.results.config, self.variant
        own: dict[str, Any] = {"agent.kind": config.agent.kind, "preset": config.preset}
        own |= variant._asdict() if variant else dict.fromkeys(Variant._fields)
        own["checkpoint"] = variant.checkpoint if variant else config.offline.steps
        own["offline_sweep"] = self.results.offline_sweep
        return own | _settings(self.results)

    def follows_preset(self, key: str) -> bool:
        presets = _preset_in(self.results.manifest.task, self.results.config.preset)
        name = "offline.steps" if key == "checkpoint" else key
        return name in presets and key != "preset" and self.settings.get(key) == presets[name]


@dataclasses.dataclass(frozen=True, eq=False)
class Method:
    name: str
    # By task.
    cells: dict[str, Cell]


def _differing(one: Cell, other: Cell) -> list[str]:
    """Between two tasks, what a preset tunes for each does not count, nor how it is measured."""
    keys = differences(one.settings, other.settings)
    if one.task == other.task:
        return keys
    aside = {"physics", "agent.precision", "pretraining", *_measurement(one)}
    tuned = "preset" not in keys and "agent.kind" not in keys
    return [
        key
        for key in keys
        if key not in aside
        and not (tuned and one.follows_preset(key) and other.follows_preset(key))
    ]


def _measurement(cell: Cell) -> list[str]:
    return settings_where(cell.results.config, lambda each: each.affects is Affects.MEASUREMENT)


def _varying_within_tasks(cells: Sequence[Cell]) -> set[str]:
    by_task = grouped(cells, lambda cell, group: cell.task == group[0].task)
    return {key for first, *others in by_task for cell in others for key in _differing(first, cell)}


def in_words(key: str, value: Any) -> str:
    if key in _BARE or (value is None and key in Variant._fields):
        return "pretraining only" if key == "mixing" and value is None else value or ""
    if key == "checkpoint":
        return start_in_words(value)
    return f"{key}{'=' if '.' in key else ' '}{shown(value)}"


def _family(cell: Cell) -> tuple[Any, ...]:
    """Within one, methods are told apart by all the settings that differ."""
    return (cell.label,) if cell.label else ("", *map(cell.settings.get, ("agent.kind", "preset")))


def _names(groups: Sequence[list[Cell]]) -> list[str]:
    families = collections.defaultdict(list)
    for group in groups:
        families[_family(group[0])].append(group)
    varying = {family: _telling_apart(own) for family, own in families.items()}
    kinds = collections.Counter(family[1] for family in families if not family[0])
    names = []
    for cell, *_ in groups:
        parts = [cell.label or cell.settings["agent.kind"]]
        if not cell.label and kinds[parts[0]] > 1:
            parts.append(in_words("preset", cell.settings["preset"]))
        words = [in_words(key, cell.settings.get(key)) for key in varying[_family(cell)]]
        names.append(", ".join(filter(None, parts + words)))
    return names


def _telling_apart(groups: Sequence[list[Cell]]) -> list[str]:
    """The settings for a family's names: a few that differ, and any more that it takes."""
    # That a run only pretrains is said once, in the place of its mixing rule.
    tuned = [group for group in groups if group[0].variant] or groups
    keys = list(dict.fromkeys(key for group in tuned[1:] for key in between(tuned[0], group)))
    needed = ["mixing"] * (len(tuned) < len(groups))
    count = len({tuple(map(group[0].settings.get, needed)) for group in groups})
    for key in sorted(keys, key=_HASHES.__contains__):
        apart = {tuple(group[0].settings.get(x) for x in (*needed, key)) for group in groups}
        if len(apart) > count:
            needed, count = [*needed, key], len(apart)
    spare = [key for key in keys if key not in (*needed, *_HASHES)]
    chosen = {*needed, *spare[: max(_MOST_IN_A_NAME - len(needed), 0)]}
    return [key for key in dict.fromkeys([*keys, *needed]) if key in chosen]


def between(one: Sequence[Cell], other: Sequence[Cell]) -> list[str]:
    """How two methods differ, on a task that they share if there is one."""
    pairs = [(a, b) for a in one for b in other]
    return _differing(*max(pairs, key=lambda pair: pair[0].task == pair[1].task))


def methods_of(cells: Sequence[Cell]) -> list[Method]:
    """A label joins cells whatever their settings, but for those that vary under it on one task."""
    labels = {cell.label for cell in cells} - {""}
    split = {x: _varying_within_tasks([cell for cell in cells if cell.label == x]) for x in labels}

    def fits(cell: Cell, group: list[Cell]) -> bool:
        if cell.label != group[0].label or any(cell.task == other.task for other in group):
            return False
        keys = (key for other in group for key in _differing(cell, other))
        return not any(not cell.label or key in split[cell.label] for key in keys)

    groups, taken = grouped(cells, fits), collections.Counter(["task"])  # A heading of the table.
    methods = []
    for name, group in zip(_names(groups), groups, strict=True):
        while taken[name]:
            taken[name] += 1
            name = f"{name} ({taken[name]})"
        taken[name] += 1
        methods.append(Method(name, {cell.task: cell for cell in group}))
    return methods
