"""Figures drawn on a task's map: evaluation paths, and where a dataset goes."""

import collections
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from fastfocus.reporting.style import COLOURS, legend, panels, styled
from fastfocus.runs.lane import Lane
from fastfocus.tasks.interface import Drawing

if TYPE_CHECKING:  # `data inspect` draws coverage, and need not load all that a report does.
    from fastfocus.reporting.results import Results

_PATHS_PER_PANEL = 48
PANELS = 24


@styled
def paths(results: "Results", drawing: Drawing) -> Figure:
    """The first episodes of each seed's last evaluation, whatever their outcome."""
    groups = collections.defaultdict(list)
    for row in sorted(results.rows("paths"), key=lambda row: (row["episode"], row["seed"])):
        online = row["phase"] == "online"
        variant = Lane.of(row).variant if online else None
        if row["step"] == results.last_step(variant):
            groups[variant].append(row)
    variants = [variant for variant in (None, *results.variants) if variant in groups][:PANELS]
    figure, axes = panels(len(variants), 4, (2.3, 0.3 + 2.1 * min(drawing.height_over_width, 2)))
    for panel, variant in zip(axes, variants, strict=True):
        drawing.draw(panel)
        for row in groups[variant][:_PATHS_PER_PANEL]:
            x, y = (np.array(row[axis].split(), float) for axis in "xy")
            colour, label = (
                (COLOURS[0], "arrived") if row["success"] else (COLOURS[1], "did not arrive")
            )
            panel.plot(x, y, color=colour, label=label, linewidth=0.6, alpha=0.6)
            panel.plot(x[-1], y[-1], ".", color=colour, markersize=4)
        panel.set_title(results.label(variant) if variant else "pretrained", wrap=True)
        panel.set_axis_off()
    legend(figure, axes)
    return figure


@styled
def coverage(drawing: Drawing, xy: np.ndarray, rewarded: np.ndarray) -> Figure:
    figure, (axes,) = panels(1, size=(5.5, 4.5))
    extent = drawing.draw(axes)
    # Data that does not fit the maze is what the figure is most needed for.
    extent = np.column_stack(
        [np.minimum(extent[:, 0], xy.min(0)), np.maximum(extent[:, 1], xy.max(0))]
    )
    counts, x, y = np.histogram2d(xy[:, 0], xy[:, 1], bins=120, range=extent.tolist())
    mesh = axes.pcolormesh(x, y, np.ma.masked_equal(counts.T, 0), norm=LogNorm(), rasterized=True)
    shown = xy[rewarded][:: max(rewarded.sum() // 500, 1)]
    axes.plot(*shown.T, ".", color=COLOURS[1], markersize=2, label="rewarded")
    axes.set(xlim=extent[0], ylim=extent[1][::-1], xlabel="x (m)", ylabel="y (m)")
    figure.colorbar(mesh, label="Rows", format="%g", shrink=0.8)
    legend(figure, [axes])
    return figure
