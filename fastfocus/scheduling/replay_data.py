"""A fine-tuned lane's replay buffer, as a dataset."""

import dataclasses
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fastfocus.config.settings import Data
from fastfocus.datasets.columns import Columns
from fastfocus.datasets.preparing import rewards_for
from fastfocus.errors import InputError
from fastfocus.runs import checkpoints
from fastfocus.runs.folder import Run
from fastfocus.runs.migration import upgrade_resume_point
from fastfocus.scheduling.sources import own_task, stored_data
from fastfocus.tasks.interface import Task
from fastfocus.transitions import Batch


@dataclasses.dataclass(frozen=True)
class ReplayData:
    """Rows for `generating.generate` to write."""

    task: Task
    columns: Columns

    @property
    def rows(self) -> int:
        return len(self.columns["rewards"])

    @property
    def row_bytes(self) -> int:
        return sum(x[:1].nbytes for x in self.columns.values())

    def description(self) -> dict[str, Any]:
        digest = hashlib.sha256(b"".join(x.tobytes() for x in self.columns.values())).hexdigest()
        return {"task": self.task.describe(), "policy": f"replay buffer {digest[:16]}"}

    def blocks(self) -> Iterator[Columns]:
        yield self.columns


def _first_lanes_buffer(run: Run) -> tuple[np.ndarray, np.ndarray]:
    """The rows that it has written, and which of them end an episode."""
    waves = run.manifest.waves.items()
    name = next((name for name, lanes in waves if lanes[0].phase == "online"), None)
    if name and (points := run.resume_points(name)):
        arrays = upgrade_resume_point(checkpoints.read(points[max(points)]))
        if size := int(arrays["buffer.size"][0]):
            return arrays["buffer.rows"][0, :size], arrays["buffer.last"][0, :size]
    raise InputError(
        f"{run.path} holds no replay buffer: it has not been fine-tuned, or its folder "
        "checkpoints/resume was deleted."
    )


def replay_data(path: Path, env: Any, most: int) -> ReplayData:
    """The first `most` steps of a run's first fine-tuning lane, with the task's own rewards."""
    run = Run(path)
    config, task = run.config, own_task(run, env)
    rows, last = (x[:most] for x in _first_lanes_buffer(run))
    if not np.isfinite(rows[:, :-2]).all():
        raise InputError(f"The first lane of {path} failed: its replay buffer holds NaN.")
    # Environments write a row each in turn. Each one's rows are put together, and its last is cut.
    envs, steps = config.online.envs, np.arange(len(rows))
    order, last = np.argsort(steps % envs, kind="stable"), last | (steps + envs >= len(rows))
    own = task.build_env(config.task, Data.physics)
    batch: Any = Batch.unpack(rows[order], own.observation_size)
    data = stored_data(run, task=task) if config.task.reward_by_returns else None
    transform = rewards_for(config, task, data)
    rewards = (batch.rewards.astype(float) - transform.bias) / transform.scale
    # A transform and its inverse may not give back a sparse reward's whole numbers exactly.
    whole = np.abs(rewards - rewards.round()).max() < 1e-4
    columns = {
        "observations": batch.observations,
        "actions": (own.centre + own.radius * batch.actions).astype(np.float32),
        "next_observations": batch.next_observations,
        "rewards": (rewards.round() if whole else rewards).astype(np.float32),
        "terminals": batch.masks == 0,
        "timeouts": last[order] & (batch.masks > 0),
    }
    return ReplayData(task, columns)
