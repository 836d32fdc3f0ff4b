"""Figures drawn on the maze: evaluation paths, and where a dataset goes."""

import collections

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from fastfocus.reporting.results import Results
from fastfocus.reporting.style import COLOURS, legend, panels, styled
from fastfocus.runs.lane import Lane
from fastfocus.sim.maze import CELL
from fastfocus.sim.tasks import MazeTask

_PATHS_PER_PANEL = 48
PANELS = 24


def _draw_maze(axes: Axes, task: MazeTask) -> np.ndarray:
    """Returns its extent, ((x from, x to), (y from, y to))."""
    maze = task.maze
    corners = maze.centre(maze.cells("#"))[:, None] + CELL / 2 * np.array(
        [(-1, -1), (-1, 1), (1, 1), (1, -1)]
    )
    axes.add_collection(PolyCollection(corners, color="#d0d4d9", linewidth=0.3, zorder=0))
    axes.plot(0, 0, "o", color="black", markersize=4, label="start", zorder=3)
    goal = maze.centre(maze.goal) + (0 if task.fixed_goal else 0.75)  # Its mean, if it moves.
    axes.plot(
        *goal,
        "*",
        color="#F0E442",
        markeredgecolor="black",
        markeredgewidth=0.5,
        markersize=10,
        label="goal",
        zorder=3,
    )
    extent = maze.centre(np.array([(-0.5, -0.5), np.array(maze.walls.shape) - 0.5])).T
    axes.set(xlim=extent[0], ylim=extent[1][::-1], aspect="equal")
    return extent


@styled
def paths(results: Results, task: MazeTask) -> Figure:
    """The first episodes of each seed's last evaluation, whatever their outcome."""
    groups = collections.defaultdict(list)
    for row in sorted(results.tables["paths"], key=lambda row: (row["episode"], row["seed"])):
        online = row["phase"] == "online"
        arm = Lane.of(row).arm if online else None
        if row["step"] == results.last_step(arm):
            groups[arm].append(row)
    arms = [arm for arm in (None, *results.arms) if arm in groups][:PANELS]
    shape = task.maze.walls.shape
    figure, axes = panels(len(arms), 4, (2.3, 0.3 + 2.1 * min(shape[0] / shape[1], 2)))
    for panel, arm in zip(axes, arms, strict=True):
        _draw_maze(panel, task)
        for row in groups[arm][:_PATHS_PER_PANEL]:
            x, y = (np.array(row[axis].split(), float) for axis in "xy")
            colour, label = (
                (COLOURS[0], "arrived") if row["success"] else (COLOURS[1], "did not arrive")
            )
            panel.plot(x, y, color=colour, label=label, linewidth=0.6, alpha=0.6)
            panel.plot(x[-1], y[-1], ".", color=colour, markersize=4)
        panel.set_title(results.label(arm) if arm else "pretrained", wrap=True)
        panel.set_axis_off()
    legend(figure, axes)
    return figure


@styled
def coverage(task: MazeTask, xy: np.ndarray, rewarded: np.ndarray) -> Figure:
    figure, (axes,) = panels(1, size=(5.5, 4.5))
    extent = _draw_maze(axes, task)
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
