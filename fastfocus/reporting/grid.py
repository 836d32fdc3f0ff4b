"""Methods by tasks: the results that a paper's main table holds."""

import collections
import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastfocus.errors import InputError
from fastfocus.files import short_hash
from fastfocus.reporting import statistics
from fastfocus.reporting.display import counted
from fastfocus.reporting.measures import Measure
from fastfocus.reporting.methods import TASK_RULES, Cell, Method, methods_of
from fastfocus.reporting.preamble import shown
from fastfocus.reporting.results import Results
from fastfocus.reporting.statistics import Difference, Estimate, Sample
from fastfocus.reporting.style import MOST_LINES, Look
from fastfocus.reporting.summaries import variants_or_pretraining
from fastfocus.runs.compatibility import differences, same_pretraining
from fastfocus.runs.pooling import agree, grouped

# What makes each measure 1 for a task that is solved. A plain return has no such scale.
FULL_MARKS = {"success": 1.0, "score": 100.0}


def _task_facts(results: Results) -> dict[str, object]:
    """Results are of one task only if they share these."""
    protocol = results.group[0].protocol
    return {
        "version": short_hash(
            [results.manifest.task.identity(), results.manifest.code.get("task")]
        ),
        **{key: protocol[key] for key in TASK_RULES},
        "data": protocol["dataset"][:8],
    }


def _by_task(every: Sequence[Results]) -> dict[str, list[Results]]:
    """By the task's name, with whatever tells apart two of one name."""
    facts = {results: _task_facts(results) for results in every}
    groups = grouped(every, lambda results, group: facts[results] == facts[group[0]])
    namesakes, found = collections.defaultdict(list), {}
    for first, *_ in groups:
        namesakes[first.manifest.task.name].append(facts[first])
    for group in groups:
        name, own = group[0].manifest.task.name, facts[group[0]]
        keys = {key for other in namesakes[name] for key in differences(own, other)}
        more = ", ".join(f"{key} {shown(x)}" for key, x in own.items() if key in keys)
        found[f"{name} ({more})" if more else name] = group
    return found


def final(cell: Cell) -> dict[int, Sample]:
    """By seed."""
    return cell.results.final(cell.variant)


def result(cell: Cell) -> Estimate:
    return cell.results.measure.estimate(list(final(cell).values()))


def pretrained(cell: Cell) -> Estimate:
    """Of the seeds that have a result."""
    before = cell.results.start(cell.variant)
    return cell.results.measure.estimate([before[seed] for seed in final(cell) if seed in before])


def share_pretraining(one: Cell, other: Cell) -> bool:
    """Whether two or more seeds go on from the very same weights in both."""
    ours, theirs = one.results, other.results
    seeds = final(one).keys() & final(other).keys()
    starts = ours.checkpoints(one.variant).items() & theirs.checkpoints(other.variant).items()
    shared = {(seed, step) for seed, step in starts if seed in seeds}
    if len(seeds) < 2 or len(shared) < len(seeds) or ours.offline_sweep != theirs.offline_sweep:
        return False
    audited = shared & ours.audits.keys() & theirs.audits.keys()
    return same_pretraining(ours.manifest, theirs.manifest) and all(
        agree(*(each.audits[key].footprint.tolist() for each in (ours, theirs))) for key in audited
    )


def difference(one: Cell, other: Cell) -> Difference:
    how = statistics.paired if share_pretraining(one, other) else statistics.unpaired
    return how(final(one), final(other), one.results.measure.is_rate)


class Scope(NamedTuple):
    """Some tasks, and the methods that have a finished result in every one of them."""

    words: str
    tasks: list[str]
    methods: list[Method]


@dataclasses.dataclass(frozen=True)
class Grid:
    # Each task's measure, by its name in the table.
    tasks: dict[str, Measure]
    methods: list[Method]
    baseline: Method

    @classmethod
    def of(cls, every: Sequence[Results], baseline: str | None) -> "Grid":
        """It also sets each of the results' `measure` and `looks`."""
        tasks, task_of = {}, {}
        for name, group in _by_task(every).items():
            sound = [row for results in group for row in results.sound_evaluations]
            tasks[name] = Measure.of(group[0].manifest.task, sound)
            for results in group:
                results.measure, task_of[results] = tasks[name], name
        methods = methods_of(
            [Cell(x, variant, task_of[x]) for x in every for variant in variants_or_pretraining(x)]
        )
        for number, method in enumerate(methods[:MOST_LINES]):
            for cell in method.cells.values():
                cell.results.looks[cell.variant] = Look.of(number)
        named = {method.name: method for method in methods}
        if baseline is not None and baseline not in named:
            listed = ", ".join(f"'{name}'" for name in list(named)[:20])
            raise InputError(f"There is no method '{baseline}' for --baseline, only {listed}.")
        return cls(tasks, methods, methods[0] if baseline is None else named[baseline])

    @property
    def compares(self) -> bool:
        return len(self.methods) > 1 or len(self.tasks) > 1

    def finished(self, method: Method) -> list[str]:
        """The tasks in which it has a result that is the end of a run."""
        cells = (method.cells[task] for task in self.tasks if task in method.cells)
        return [cell.task for cell in cells if cell.results.has_ended(cell.variant)]

    @functools.cached_property
    def scopes(self) -> list[Scope]:
        """What can be aggregated with no missing cell: all the tasks, and those that all share."""
        scaled = [task for task, measure in self.tasks.items() if measure.name in FULL_MARKS]
        done = [(method, own) for method in self.methods if (own := self.finished(method))]
        shared = [task for task in scaled if all(task in own for _, own in done)]
        complete = [method for method, own in done if set(scaled) <= set(own)]
        whole = scaled[0] if len(scaled) == 1 else f"all {len(scaled)} tasks"
        if len(scaled) < len(self.tasks) and len(scaled) > 1:
            whole = f"the {len(scaled)} tasks that have a score"
        found = [Scope(whole, scaled, complete)]
        if shared != scaled:
            words = f"the {counted(len(shared), 'task')} that every method has"
            found.append(Scope(words, shared, [method for method, _ in done]))
        return [scope for scope in found if scope.tasks and scope.methods]

    def scores(self, method: Method, tasks: Sequence[str]) -> list[np.ndarray]:
        """For each task, each seed's final result as a share of full marks."""
        return [
            np.array([each.value for each in final(method.cells[task]).values()])
            / FULL_MARKS[self.tasks[task].name]
            for task in tasks
        ]

    def episodes(self, method: Method, tasks: Sequence[str]) -> int:
        """Those behind all its `scores`, or 0 unless they are success rates."""
        trials = sum(each.trials for task in tasks for each in final(method.cells[task]).values())
        return trials * all(self.tasks[task].is_rate for task in tasks)
