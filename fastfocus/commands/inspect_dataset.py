"""`data inspect`."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from fastfocus.datasets import checks
from fastfocus.datasets.loading import choose_task, locate, read_dataset
from fastfocus.errors import InputError
from fastfocus.reporting.display import Display
from fastfocus.tasks.interface import Drawing


@dataclasses.dataclass(frozen=True)
class Inspection:
    transitions: int
    rewarded: int
    # Empty if the rows are out of order.
    episode_returns: np.ndarray
    # In a maze: for a sample of rows, how far our simulator's next row is from the stored one.
    one_step_errors: np.ndarray | None = None


def _plot_coverage(path: Path, drawing: Drawing, xy: np.ndarray, rewarded: np.ndarray) -> None:
    from fastfocus.reporting import map_figures, style

    if path.suffix not in (".png", ".pdf", ".svg"):
        raise InputError("--plot must end in .png, .pdf or .svg.")
    if path.exists() and not style.is_ours(path):
        raise InputError(
            f"{path} is not a figure of ours, and would be replaced. Use another --plot."
        )
    style.save_figure(map_figures.coverage(drawing, xy, rewarded), path)


def inspect_dataset(
    path: str | os.PathLike[str],
    env: Any = None,
    *,
    plot: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> Inspection:
    """Describes a dataset, then raises InputError if training would refuse it.

    In a maze, `plot` is where to draw the places that the data visits.
    """
    found, display = locate(path, env), Display(quiet)
    data = read_dataset(found, choose_task(found, env), check=False)
    ordered, rewarded = data.disorder is None, data.rewards > (data.idle_reward or 0)
    returns = data.episode_returns() if ordered else np.zeros(0)
    lines = {
        "Task": f"{data.task.name} ({data.origin})",
        "Transitions": f"{len(data):,}",
        "Episodes": f"not known: the rows are out of order, first at row {data.disorder}",
        "Rewarded rows": f"{rewarded.sum():,} ({rewarded.mean():.2%})",
    }
    if ordered:
        lines["Episodes"] = f"{len(returns):,}, of mean return {returns.mean():.1f}"
        episode = np.cumsum(data.last) - data.last
        lines["With a reward"] = f"{len(set(episode[rewarded])) / len(returns):.0%} of episodes"
    facts, errors = data.task.data_facts(data)
    lines |= facts
    if plot and (drawing := data.task.drawing):
        _plot_coverage(Path(plot).expanduser(), drawing, data.observations[:, :2], rewarded)
        lines["Coverage"] = os.fspath(plot)
    for name, text in (*lines.items(), *(("Warning", warning) for warning in data.warnings)):
        display.say(f"{name:<16}{text}")
    checks.check_rows(found, data, data.task.spaces())
    if data.obstacle:
        raise InputError(data.obstacle)
    return Inspection(len(data), int(rewarded.sum()), returns, errors)
