"""What all figures share. They never touch pyplot, so a user's own plots are left alone."""

import functools
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec

import matplotlib
import matplotlib.ticker
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastfocus.files import replacing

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
# With the colours, these tell lines apart in grey too.
_MARKERS = "os^DvPX*<>"
_DASHES = ("-", "--", "-.", ":")
MOST_LINES = len(COLOURS) * len(_DASHES)
# The most seeds that are drawn one by one behind their mean.
THIN_LINES = 64
_BAND = "interval"
_MAKER = "Drawn by fastfocus"
METRIC_NAMES = {"success": "Success rate", "score": "Normalised score", "return": "Return"}
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "legend.handlelength": 2.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.5,
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
    "text.parse_math": False,
}


class Look(NamedTuple):
    colour: str
    marker: str = "o"
    dashes: Any = "-"

    @classmethod
    def of(cls, number: int) -> "Look":
        """Each of the first `MOST_LINES` is different."""
        turn, place = divmod(number, len(COLOURS))
        return cls(COLOURS[place], _MARKERS[place], _DASHES[(turn + place) % len(_DASHES)])


class Picture(NamedTuple):
    name: str
    title: str
    figure: Figure
    note: str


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


def step_axis(axes: Axes, label: str, ticks: int = 5) -> None:
    axes.xaxis.set_major_locator(
        matplotlib.ticker.MaxNLocator(ticks, integer=True, steps=[1, 2, 2.5, 5, 10])
    )
    axes.xaxis.set_major_formatter(step_text)
    axes.set_xlabel(label)
    if axes.get_yscale() == "log":  # Its usual labels are formulas, which `_STYLE` does not parse.
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(matplotlib.ticker.LogFormatter())
    axes.grid(axis="y", alpha=0.25, linewidth=0.5)


def band(
    axes: Axes,
    steps: Sequence[float],
    estimates: Sequence[tuple[float, float, float]],
    look: Look,
    **options: Any,
) -> None:
    """A mean with its interval: shaded along a line, or as a bar at a lone point."""
    value, low, high = np.reshape(estimates, (-1, 3)).T
    colour, marker, dashes = look
    marks: dict[str, Any] = {
        "marker": marker,
        "markersize": 3.5,
        "markevery": -(-len(steps) // 8) or 1,
    }
    axes.plot(steps, value, color=colour, linestyle=dashes, **marks | options)
    if len(steps) == 1:
        axes.vlines(steps, low, high, color=colour, alpha=0.5)
    else:
        axes.fill_between(steps, low, high, color=colour, linewidth=0, gid=_BAND)
        # Many bands on top of one another would hide the lines, above all in grey.
        bands = [each for each in axes.collections if each.get_gid() == _BAND]
        for each in bands:
            each.set_alpha(min(0.15, 0.35 / len(bands)))


def as_label(text: str) -> str:
    """For a user's text. Matplotlib leaves a label that starts with _ out of the legend."""
    return f" {text}" if text.startswith("_") else text


def legend(figure: Figure, axes: Sequence[Axes], order: Sequence[str] = ()) -> None:
    entries = {
        label: handle
        for each in axes
        for handle, label in zip(*each.get_legend_handles_labels(), strict=True)
    }
    entries = {label: entries[label] for label in (*order, *entries) if label in entries}
    if entries:
        entries = {textwrap.fill(label, 50): handle for label, handle in entries.items()}
        fitting = int(figure.get_figwidth() * 14 // (min(max(map(len, entries)), 50) + 8))
        columns = max(min(fitting, len(entries)), 1)
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)
        lines = sum(label.count("\n") + 1 for label in entries)
        more_rows = max(-(-lines // columns) - 1, 0)
        figure.set_figheight(figure.get_figheight() + 0.17 * more_rows)


def save_figure(figure: Figure, *paths: Path) -> None:
    """Laying a figure out takes longer than drawing it, so that is done once for all its files."""
    with matplotlib.rc_context(_STYLE):
        if engine := figure.get_layout_engine():
            engine.execute(figure)
            figure.set_layout_engine(None)
        for path in paths:
            with replacing(path) as scratch:
                figure.savefig(scratch, format=path.suffix[1:], metadata={"Creator": _MAKER})


def is_ours(path: Path) -> bool:
    """Whether `save_figure` wrote it."""
    return path.is_file() and _MAKER.encode() in path.read_bytes()
