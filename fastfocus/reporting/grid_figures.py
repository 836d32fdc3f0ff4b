"""The figures that compare methods across tasks. A method looks the same in all of them."""

import textwrap

import numpy as np
from matplotlib.figure import Figure

from fastfocus.reporting import aggregates, curves
from fastfocus.reporting.grid import Grid
from fastfocus.reporting.methods import Method
from fastfocus.reporting.sheet import Sheet
from fastfocus.reporting.statistics import Estimate
from fastfocus.reporting.style import (
    METRIC_NAMES,
    MOST_LINES,
    Look,
    as_label,
    band,
    label_rows,
    legend,
    panels,
    step_axis,
    styled,
)

MOST_TASKS = 48
_LEVELS = 51


def _looks(grid: Grid, methods: list[Method]) -> list[tuple[Method, Look]]:
    """Of those that are drawn."""
    drawn = enumerate(grid.methods[:MOST_LINES])
    return [(method, Look.of(number)) for number, method in drawn if method in methods]


@styled
def learning_curves(grid: Grid, smooth: int) -> Figure:
    """Of fine-tuning, or of pretraining in a task where no method was fine-tuned."""
    tasks = list(grid.tasks)[:MOST_TASKS]
    figure, axes = panels(len(tasks), 3 if len(tasks) < 13 else 4, (2.3, 1.9))
    for panel, task in zip(axes, tasks, strict=True):
        measure, own = grid.tasks[task], [x for x in grid.methods if task in x.cells]
        online = any(method.cells[task].variant for method in own)
        for method, look in _looks(grid, own):
            cell = method.cells[task]
            lines = curves.from_the_start(cell.results, smooth, cell.variant)
            if online and not cell.variant:
                lines = {seed: {0: x} for seed, x in cell.results.final(None).items()}
            curves.draw(panel, lines, measure.estimate, False, look, as_label(method.name))
        panel.set_title(textwrap.fill(task, 28))
        panel.set(
            ylabel=METRIC_NAMES[measure.name], ylim=(-0.03, 1.03) if measure.is_rate else None
        )
        step_axis(panel, "Online steps" if online else "Offline updates", ticks=3)
    if len({panel.get_ylabel() for panel in axes}) == 1:
        label = axes[0].get_ylabel()
        for panel in axes:
            panel.set_ylabel("")
        label_rows(axes, label)
    legend(figure, axes, [as_label(method.name) for method in grid.methods])
    return figure


@styled
def profiles(grid: Grid) -> Figure:
    figure, axes = panels(len(grid.scopes), sharey=True)
    for panel, scope in zip(axes, grid.scopes, strict=True):
        drawn = [(x, look, grid.scores(x, scope.tasks)) for x, look in _looks(grid, scope.methods)]
        values = np.concatenate([[0, 1], *(own for *_, scores in drawn for own in scores)])
        levels = np.linspace(values.min(), values.max(), _LEVELS).round(9)
        for method, look, scores in drawn:
            shares = [each.widened for each in aggregates.profile(scores, levels)]
            band(panel, levels.tolist(), shares, look, label=as_label(method.name))
        panel.set(title=textwrap.fill(f"Over {scope.words}", 44), xlabel="Share of full marks")
    axes[0].set(ylabel="Share of seeds above it", ylim=(-0.03, 1.03))
    legend(figure, axes, [as_label(method.name) for method in grid.methods])
    return figure


def _dots(grid: Grid, columns: dict[str, dict[str, Estimate]]) -> Figure:
    """A panel for each column, with each method's estimate as a dot on its interval."""
    names = next(iter(columns.values()))
    drawn = _looks(grid, [method for method in grid.methods if method.name in names])
    labels = [textwrap.fill(method.name, 28) for method, _ in drawn]
    height = 0.5 + (0.08 + 0.14 * max(x.count("\n") + 1 for x in labels or [""])) * len(labels)
    figure, axes = panels(len(columns), 4, (1.75, height), sharey=True)
    for panel, (title, estimates) in zip(axes, columns.items(), strict=True):
        for place, (method, look) in enumerate(drawn):
            value, low, high = estimates[method.name]
            panel.hlines(place, low, high, color=look.colour)
            panel.plot(value, place, look.marker, color=look.colour, markersize=5)
        panel.set_xlabel(title)
        panel.locator_params("x", nbins=3)
        panel.grid(axis="x", alpha=0.25, linewidth=0.5)
    axes[0].set_yticks(range(len(labels)), labels)
    axes[0].set_ylim(len(labels) - 0.5, -0.5)
    return figure


@styled
def aggregated(grid: Grid, sheet: Sheet) -> Figure:
    """Over the tasks that every method has, if there are any."""
    words = grid.scopes[-1].words
    rows = [row for row in sheet.rows if row["over"] == words]
    columns = {name: {row["method"]: row[name] for row in rows} for name in aggregates.AGGREGATES}
    figure = _dots(grid, columns)
    figure.suptitle(f"Over {words}", fontsize=9)
    return figure


@styled
def improvement(grid: Grid, sheet: Sheet) -> Figure:
    title = textwrap.fill(f"Chance of ending above {grid.baseline.name}", 36)
    figure = _dots(grid, {title: {row["method"]: row["probability"] for row in sheet.rows}})
    figure.axes[0].axvline(0.5, color="grey", linewidth=0.8)
    figure.axes[0].set(xlim=(-0.03, 1.03), xticks=(0, 0.5, 1))
    return figure
