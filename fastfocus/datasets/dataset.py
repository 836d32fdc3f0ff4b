"""A dataset in memory: one matrix of transitions."""

import dataclasses
import hashlib

import numpy as np

from fastfocus.config import settings
from fastfocus.sim.tasks import MazeTask, Task
from fastfocus.transitions import Batch, Rewards, row_width


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Transitions as they were stored. The arrays are views of the one matrix `rows`."""

    rows: np.ndarray
    observation_size: int
    # The rows after which the trajectory does not go on.
    last: np.ndarray
    task: Task
    # Where it came from, in words: "generated", "D4RL", "Minari" or "user's file".
    origin: str
    warnings: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def columns(self) -> Batch:
        return Batch.unpack(self.rows, self.observation_size)

    @property
    def observations(self) -> np.ndarray:
        return np.asarray(self.columns.observations)

    @property
    def actions(self) -> np.ndarray:
        return np.asarray(self.columns.actions)

    @property
    def next_observations(self) -> np.ndarray:
        return np.asarray(self.columns.next_observations)

    @property
    def rewards(self) -> np.ndarray:
        return np.asarray(self.columns.rewards)

    @property
    def masks(self) -> np.ndarray:
        return np.asarray(self.columns.masks)

    def returns(
        self,
        scale: float = settings.Task.reward_scale,
        bias: float = settings.Task.reward_bias,
        discount: float = settings.Agent.discount,
    ) -> np.ndarray:
        """Each row's discounted return to go, of scale * reward + bias."""
        transform = Rewards(scale, bias, discount, isinstance(self.task, MazeTask))
        return transform.returns(
            transform(self.rewards.astype(float)), self.masks.astype(float), self.last
        )

    def breaks(self) -> np.ndarray:
        """`last`, and any other row that the next does not start from, as in a shuffled file."""
        elsewhere = (self.next_observations[:-1] != self.observations[1:]).any(1)
        return self.last | np.append(elsewhere, True)

    def episode_returns(self) -> np.ndarray:
        """The sum of stored rewards in each episode."""
        return np.add.reduceat(
            self.rewards.astype(float), np.r_[0, np.flatnonzero(self.last[:-1]) + 1]
        )

    def fingerprint(self) -> str:
        """Names the transitions, whatever kind of file held them."""
        digest = hashlib.sha256(self.rows.data)
        digest.update(self.last.data)
        return digest.hexdigest()


def empty_rows(count: int, observation_size: int, action_size: int) -> np.ndarray:
    """Aligned to 64 bytes, so that every CPU device can use the matrix without a copy."""
    size = count * row_width(observation_size, action_size)
    memory = np.zeros(size + 16, np.float32)
    start = -memory.ctypes.data % 64 // memory.itemsize
    return memory[start : start + size].reshape(count, -1)
