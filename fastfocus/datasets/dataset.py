"""A dataset in memory: one matrix of transitions."""

import dataclasses
import hashlib

import numpy as np

from fastfocus.config import settings
from fastfocus.config.learners import LearnerSettings
from fastfocus.datasets.columns import Columns
from fastfocus.datasets.episodes import Episodes
from fastfocus.errors import InputError
from fastfocus.tasks.interface import Task
from fastfocus.transitions import Batch, Rewards, row_width, stored_rows

_BLOCK = 65536


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Transitions as they were stored. The arrays are views of the one matrix `rows`."""

    rows: np.ndarray
    observation_size: int
    # The rows after which the trajectory does not go on.
    last: np.ndarray
    task: Task
    # Where it came from, in words: "generated", "D4RL", "Minari", "user's file" or "user's arrays".
    origin: str
    # Each transition's row in its file.
    file_rows: np.ndarray
    # See `Rewards.idle`.
    idle_reward: float | None
    # If the rows are not in the order that they happened in, the first in the file that shows it.
    disorder: int | None = None
    warnings: tuple[str, ...] = ()
    # Why it cannot be trained on in its task, if it cannot.
    obstacle: str = ""
    # Its fingerprint, where an earlier format made that in another way.
    known_as: str = ""

    @classmethod
    def of(cls, columns: Columns, episodes: Episodes, task: Task, origin: str) -> "Dataset":
        kept, observations, actions = (
            np.flatnonzero(episodes.kept),
            columns["observations"],
            columns["actions"],
        )
        rows = empty_rows(len(kept), observations.shape[1], actions.shape[1])
        for start in range(0, len(kept), _BLOCK):
            at = kept[start : start + _BLOCK]
            following = (
                columns["next_observations"][at]
                if "next_observations" in columns
                else observations.take(at + 1, axis=0, mode="clip")
            )
            following = np.where(episodes.unseen[at, None], observations[at], following)
            masks = 1 - episodes.terminal[at].astype(np.float32)
            rows[start : start + _BLOCK] = stored_rows(
                observations[at], actions[at], following, columns["rewards"][at], masks
            )
        idle = task.idle_reward(columns["rewards"][kept])
        return cls(
            rows,
            observations.shape[1],
            episodes.last[kept],
            task,
            origin,
            kept,
            idle,
            episodes.disorder,
        )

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

    def first_of(self, wrong: np.ndarray) -> str:
        """For a message about the rows that are marked `wrong`."""
        return f"first at row {self.file_rows[wrong.argmax()]:,}"

    def require_order(self, purpose: str) -> None:
        """`purpose` completes "They must be in order for ..."."""
        if self.disorder is not None:
            raise InputError(
                f"The dataset's rows are shuffled or thinned out: row {self.disorder + 1:,} does "
                f"not start from the next observation of row {self.disorder:,}. They must be in "
                f"order for {purpose}."
            )

    def transform(self, scale: float, bias: float, discount: float) -> Rewards:
        return Rewards(scale, bias, discount, self.idle_reward, self.task.ends_at_goal)

    def returns(
        self,
        scale: float | None = None,
        bias: float | None = None,
        discount: float = LearnerSettings.discount,
    ) -> np.ndarray:
        """Each row's discounted return to go, of scale * reward + bias.

        The default is the papers' 10 * reward - 5 in a maze that rewards 0 or 1, and elsewhere the
        reward as it is.
        """
        self.require_order("returns")
        usual = (
            (settings.TaskSettings.reward_scale, settings.TaskSettings.reward_bias)
            if self.task.maze_reward == 0
            else (1, 0)
        )
        transform = self.transform(
            usual[0] if scale is None else scale, usual[1] if bias is None else bias, discount
        )
        return transform.returns(
            transform(self.rewards.astype(float)), self.masks.astype(float), self.last
        )

    def episode_returns(self) -> np.ndarray:
        """The sum of stored rewards in each episode."""
        self.require_order("returns")
        return np.add.reduceat(
            self.rewards.astype(float), np.r_[0, np.flatnonzero(self.last[:-1]) + 1]
        )

    def fingerprint(self) -> str:
        """Names the transitions, whatever kind of file held them."""
        if self.known_as:
            return self.known_as
        digest = hashlib.sha256(self.rows.data)
        digest.update(self.last.data)
        if self.idle_reward is not None and not self.task.ends_at_goal:
            digest.update(b"rewarded only at the goal")
        return digest.hexdigest()


def empty_rows(count: int, observation_size: int, action_size: int) -> np.ndarray:
    """Aligned to 64 bytes, so that every CPU device can use the matrix without a copy."""
    size = count * row_width(observation_size, action_size)
    memory = np.zeros(size + 16, np.float32)
    start = -memory.ctypes.data % 64 // memory.itemsize
    return memory[start : start + size].reshape(count, -1)
