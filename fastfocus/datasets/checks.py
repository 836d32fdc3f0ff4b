"""Refuses data that does not belong to its task, and names the cause."""

import dataclasses

import numpy as np

from fastfocus.datasets.columns import Columns
from fastfocus.datasets.dataset import Dataset
from fastfocus.errors import InputError
from fastfocus.tasks.interface import Spaces, Task

# Noise that the environment clipped can leave a stored action somewhat outside its bounds. Data is
# refused if over this share of its actions' numbers lie beyond this multiple of the bounds.
_FAR_SHARE, _FAR = 0.01, 1.5
# An unbounded action may be this many times the largest in the data.
_HEADROOM = 1.25


def check_sizes(source: object, columns: Columns, task: Task, spaces: Spaces) -> None:
    own = spaces.observation_size, spaces.action_bounds.shape[1]
    sizes = columns["observations"].shape[1], columns["actions"].shape[1]
    if sizes != own:
        raise InputError(
            f"{source} has observations of {sizes[0]} numbers and actions of {sizes[1]}, but "
            f"{task.name} has {own[0]} and {own[1]}, so it comes from "
            "another robot. Name its own environment with --env."
        )


def with_action_limit(data: Dataset, spaces: Spaces) -> Dataset:
    """Where the environment leaves its actions unbounded, the data shows their range."""
    task, bounds = data.task, spaces.action_bounds
    if np.isfinite(bounds).all():
        return data
    unbounded = ~np.isfinite(bounds).all(0)
    sizes = np.append(
        data.actions[:, unbounded], bounds[:, unbounded][np.isfinite(bounds[:, unbounded])]
    )
    limit = _HEADROOM * float(np.abs(sizes).max()) or 1.0
    if (limited := task.with_action_limit(limit)) == task:
        return data
    warning = (
        f"{task.name} has unbounded actions. Going by the data, they are kept within {limit:.3g}."
    )
    return dataclasses.replace(data, task=limited, warnings=(*data.warnings, warning))


def _action_fault(data: Dataset, spaces: Spaces) -> str | None:
    low, high = spaces.action_bounds
    slack = np.nan_to_num((_FAR - 1) * (high - low) / 2, posinf=0) + 1e-6
    far = (data.actions < low - slack) | (data.actions > high + slack)
    if far.mean() <= _FAR_SHARE:
        return None
    return (
        f"its actions run from {data.actions.min():.3g} to {data.actions.max():.3g}, but those of "
        f"{data.task.name} are from {low.min():g} to {high.max():g} ({data.first_of(far.any(1))}). "
        "Store them in the environment's own units, and clipped if it clips them."
    )


def check_rows(source: object, data: Dataset, spaces: Spaces) -> None:
    if data.origin == "D4RL" or data.obstacle:
        return
    if fault := _action_fault(data, spaces) or data.task.data_fault(data):
        raise InputError(f"{source} cannot be used: {fault}")
