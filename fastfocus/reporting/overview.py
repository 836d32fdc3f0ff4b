"""What opens a report: its answer, and the comparison of its methods."""

import math
from pathlib import Path

from fastfocus.reporting import aggregates, grid_figures, grid_tables, published
from fastfocus.reporting.display import counted
from fastfocus.reporting.grid import Grid, difference, final, pretrained, result
from fastfocus.reporting.methods import Cell, Method
from fastfocus.reporting.page import Section, publish
from fastfocus.reporting.sections import Contents, Reading
from fastfocus.reporting.style import METRIC_NAMES, MOST_LINES, Picture


def _of_one(cell: Cell) -> str:
    results, measure, variant = cell.results, cell.results.measure, cell.variant
    if variant and not final(cell):
        return _of_one(Cell(results, None, cell.task))
    what, step = METRIC_NAMES[measure.name].lower(), results.last_step(variant)
    seeds, after = counted(len(final(cell)), "seed"), result(cell).text(measure.style)
    so_far = " so far" * (not results.has_ended(variant))
    if not variant:
        return f"On {cell.task}, {step:,} updates{so_far} give a {what} of {after}, over {seeds}."
    before = pretrained(cell).value
    change = measure.difference(final(cell), results.start(variant))
    unclear = ", which could be chance" * (change.low <= 0 <= change.high)
    return (
        f"On {cell.task}, {step:,} steps of fine-tuning{so_far} took the {what} from "
        f"{before:{measure.style}} to {after} over {seeds}, a change of "
        f"{change.text('+' + measure.style)}{unclear}."
    )


def _on_one_task(task: str, methods: list[Method], baseline: Method) -> str:
    best, *others = sorted(methods, key=lambda x: -result(x.cells[task]).value)
    rival = baseline if baseline in others else others[0]
    cell, found = best.cells[task], difference(best.cells[task], rival.cells[task])
    measure, margin = cell.results.measure, found.estimate
    text = (
        f"On {task}, '{best.name}' ends with the highest {METRIC_NAMES[measure.name].lower()}, "
        f"{result(cell).text(measure.style)}, which is {margin.text('+' + measure.style)} "
        f"beside '{rival.name}'"
    )
    if math.isnan(margin.low):
        return f"{text}, though one seed cannot tell them apart."
    if margin.low <= 0:
        return (
            f"{text}, and could be chance: these seeds resolve {found.resolvable:{measure.style}}."
        )
    return f"{text}."


def _over_tasks(grid: Grid) -> str:
    words, tasks, methods = grid.scopes[-1]
    means = {
        x: aggregates.aggregate("mean", grid.scores(x, tasks), grid.episodes(x, tasks))
        for x in methods
    }
    best, *others = sorted(methods, key=lambda x: -means[x].plain.value)
    mean = f"{means[best].widened.text()} of full marks"
    if not others:
        return f"Over {words}, '{best.name}' ends with a mean of {mean}."
    rival = grid.baseline if grid.baseline in others else others[0]
    chance = grid_tables.chance_of_improving(
        [(best.cells[x], rival.cells[x]) for x in tasks]
    ).widened
    unclear = ", which could be chance" * (not chance.low > 0.5)
    return (
        f"Over {words}, '{best.name}' ends with the highest mean, {mean}, and ends above "
        f"'{rival.name}' with a probability of {chance.text()}{unclear}."
    )


def answer(grid: Grid) -> str:
    """One sentence, about the widest comparison that the finished results allow."""
    done = {task: [x for x in grid.methods if task in grid.finished(x)] for task in grid.tasks}
    task = max(done, key=lambda task: len(done[task]))
    if grid.scopes and len(grid.scopes[-1].tasks) > 1:
        return _over_tasks(grid)
    if len(done[task]) > 1:
        return _on_one_task(task, done[task], grid.baseline)
    if done[task]:
        return f"'{done[task][0].name}': " * grid.compares + _of_one(done[task][0].cells[task])
    cell = next(iter(grid.baseline.cells.values()))
    return f"'{grid.baseline.name}': " * grid.compares + _of_one(cell)


def _comparison(grid: Grid, reading: Reading) -> Contents:
    yield grid_tables.comparison(grid)
    note = f"Means over seeds, with 95% intervals. {reading.note}"
    if len(grid.methods) > MOST_LINES or len(grid.tasks) > grid_figures.MOST_TASKS:
        note += f" At most {MOST_LINES} methods and {grid_figures.MOST_TASKS} tasks are drawn."
    figure = grid_figures.learning_curves(grid, reading.smooth)
    yield Picture("comparison-curves", "Learning curves by task", figure, note)
    yield grid_tables.against_baseline(grid)
    if sheet := grid_tables.aggregated(grid):
        yield sheet
        yield Picture("aggregates", "Aggregates, drawn", grid_figures.aggregated(grid, sheet), "")
        note = f"The share of seeds that end above each level. {grid_tables.BOOTSTRAP_NOTE}"
        yield Picture("profiles", "Performance profiles", grid_figures.profiles(grid), note)
    if sheet := grid_tables.improvement(grid):
        yield sheet
        title = "Probability of improvement, drawn"
        yield Picture("improvement", title, grid_figures.improvement(grid, sheet), "")
    yield grid_tables.methods(grid)


def _notices(grid: Grid) -> list[str]:
    cells = [cell for method in grid.methods for cell in method.cells.values()]
    failed = sum(len(cell.results.failures(cell.variant)) for cell in cells)
    going = dict.fromkeys(
        x.name for cell in cells for x in cell.results.runs if not x.manifest.finished
    )
    notices = [
        going
        and f"Still going, or stopped: {', '.join(going)}. Unfinished results are not compared.",
        failed and f"Failed lanes: {failed}. They count in every mean, and their sections say why.",
    ]
    return [notice for notice in notices if isinstance(notice, str)]


def overview(grid: Grid, folder: Path, reading: Reading, notices: list[str]) -> Section:
    """Writes its files to `folder`."""
    items = publish(_comparison(grid, reading) if grid.compares else (), folder)
    items += publish([published.beside_ours(grid)], folder)
    return Section("", _notices(grid) + notices, items)
