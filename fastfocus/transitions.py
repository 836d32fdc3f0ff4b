"""Transitions as learners see them, the reward transform, and Monte-Carlo returns."""

import dataclasses
import math
from typing import Any

import flax.struct
import jax


class Batch(flax.struct.PyTreeNode):
    observations: jax.Array
    actions: jax.Array
    next_observations: jax.Array
    # After the reward transform.
    rewards: jax.Array
    # 0 where the task ended, else 1. In a row that joins k steps, discount^(k - 1) for 1.
    masks: jax.Array
    # Discounted return to go; -inf until the row's episode has ended.
    returns: jax.Array
    # 1 for a row of the dataset, 0 for a row gathered online.
    offline: jax.Array
    # The action taken at the next observation, for a learner that asks for it. Where the trajectory
    # does not go on, the last action again.
    next_actions: Any = None

    def pack(self) -> Any:
        """One matrix of rows, so that sampling is one gather. Takes NumPy or JAX arrays."""
        vectors = [self.observations, self.actions, self.next_observations]
        scalars = [x[..., None] for x in (self.rewards, self.masks, self.returns, self.offline)]
        return self.rewards.__array_namespace__().concat([*vectors, *scalars], axis=-1)

    @classmethod
    def unpack(cls, rows: Any, observation_size: int) -> "Batch":
        start = -observation_size - 4
        vectors = rows[..., :observation_size], rows[..., observation_size:start]
        return cls(*vectors, rows[..., start:-4], *(rows[..., i] for i in range(-4, 0)))


class Scaling(flax.struct.PyTreeNode):
    """Networks see (observation - mean) / std."""

    mean: jax.Array
    std: jax.Array

    def __call__(self, observations: jax.Array) -> jax.Array:
        return (observations - self.mean) / self.std


REWARD_COLUMN, MASK_COLUMN, RETURN_COLUMN = -4, -3, -2


def stored_rows(*columns: Any) -> Any:
    """Packs a file's observations, actions, next observations, rewards and masks."""
    blank = 0 * columns[-1]
    return Batch(*columns, blank, blank).pack()  # type: ignore[call-arg]


def row_width(observation_size: int, action_size: int) -> int:
    return 2 * observation_size + action_size + 4


@dataclasses.dataclass(frozen=True)
class Rewards:
    """The one transform that offline and online rewards pass through."""

    scale: float
    bias: float
    discount: float
    # In a task that is rewarded only at its goal, the raw reward of every other step.
    idle: float | None = None
    # Reaching the goal earns 1 more than `idle` and ends the task, as in the ant mazes.
    ends_at_goal: bool = False

    def __call__(self, raw: Any) -> Any:
        return self.scale * raw + self.bias

    @property
    def floor(self) -> float:
        """The return from where an episode was cut off."""
        return 0.0 if self.idle is None else self(self.idle) / (1 - self.discount)

    def returns(self, rewards: Any, masks: Any, last: Any) -> Any:
        """Returns to go, from transformed rewards, cut where `masks` is 0 and after `last` rows.

        With an `idle` reward, a piece that is cut off goes on getting it for ever. So all the rows
        of one without success get that reward / (1 - discount). Takes NumPy or JAX arrays.
        """
        xp = rewards.__array_namespace__()
        idle = 0.0 if self.idle is None else self(self.idle)
        floor = self.floor
        total = rewards - idle - self.discount * floor * (1 - masks)
        carry = self.discount * masks * ~last
        reach = 1
        while reach < len(total):  # Each pass doubles the number of later rows summed.
            padding = xp.zeros(reach, dtype=total.dtype)
            total = total + carry * xp.concat([total[reach:], padding])
            carry = carry * xp.concat([carry[reach:], padding])
            reach *= 2
        return floor + total

    def value_range(self) -> tuple[float, float]:
        """The values that a policy can attain. They are known only if it `ends_at_goal`."""
        if not self.ends_at_goal:
            return -math.inf, math.inf
        never, at_once = self.floor, self((self.idle or 0) + 1.0)
        return min(never, at_once), max(never, at_once)
