"""What all figures share. They never touch pyplot, so a user's own plots are left alone."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ParamSpec

import matplotlib
import matplotlib.ticker
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastfocus.files import replacing
from fastfocus.reporting.statistics import Estimate

Arguments = ParamSpec("Arguments")
# Okabe and Ito's, which stay apart under colour blindness, and three more.
COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
    "#999999",
    "#882255",
    "#999933",
)
# The most seeds that are drawn one by one behind their mean.
THIN_LINES = 64
_MAKER = "Drawn by fastfocus"
METRIC_NAMES = {"success": "Success rate", "score": "Normalised score", "return": "Return"}
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.5,
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
    "text.parse_math": False,
}


def styled(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    @functools.wraps(draw)
    def within_style(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Figure:
        with matplotlib.rc_context(_STYLE):
            return draw(*args, **kwargs)

    return within_style


def panels(
    count: int, columns: int = 3, size: tuple[float, float] = (3.4, 2.5), **options: Any
) -> tuple[Figure, list[Axes]]:
    """In as few rows as hold at most `columns` each, filled evenly."""
    rows = -(-count // columns)
    columns = -(-count // rows)
    figure = Figure((max(size[0] * columns, 4.2), size[1] * rows + 0.3), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def label_rows(axes: Sequence[Axes], label: str) -> None:
    for panel in axes:
        if (place := panel.get_subplotspec()) and place.is_first_col():
            panel.set_ylabel(label)


def step_text(step: float, _: object = None) -> str:
    return f"{step / 1e6:g}M" if step >= 1e6 else f"{step / 1e3:g}K" if step >= 1e3 else f"{step:g}"


def step_axis(axes: Axes, label: str) -> None:
    axes.xaxis.set_major_locator(
        matplotlib.ticker.MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10])
    )
    axes.xaxis.set_major_formatter(step_text)
    axes.set_xlabel(label)
    axes.grid(axis="y", alpha=0.25, linewidth=0.5)


def band(
    axes: Axes, steps: Sequence[float], estimates: Sequence[Estimate], colour: str, **options: Any
) -> None:
    """A mean with its interval: shaded along a line, or as a bar at a lone point."""
    value, low, high = np.reshape(estimates, (-1, 3)).T
    axes.plot(
        steps, value, color=colour, marker="o" if len(steps) <= 12 else "", markersize=3, **options
    )
    if len(steps) == 1:
        axes.vlines(steps, low, high, color=colour, alpha=0.5)
    else:
        axes.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)


def legend(figure: Figure, axes: Sequence[Axes]) -> None:
    entries = {
        label: handle
        for each in axes
        for handle, label in zip(*each.get_legend_handles_labels(), strict=True)
    }
    if entries:
        fitting = int(figure.get_figwidth() * 13 // (max(map(len, entries)) + 7))
        columns = max(min(fitting, len(entries)), 1)
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)
        more_rows = max(-(-len(entries) // columns) - 2, 0)
        figure.set_figheight(figure.get_figheight() + 0.17 * more_rows)


def save_figure(figure: Figure, path: Path) -> None:
    with matplotlib.rc_context(_STYLE), replacing(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:], metadata={"Creator": _MAKER})


def is_ours(path: Path) -> bool:
    """Whether `save_figure` wrote it."""
    return path.is_file() and _MAKER.encode() in path.read_bytes()
