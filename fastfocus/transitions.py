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
    # Raw rewards are 0 until a 1 ends the task.
    sparse: bool

    def __call__(self, raw: Any) -> Any:
        return self.scale * raw + self.bias

    def returns(self, rewards: Any, masks: Any, last: Any) -> Any:
        """Returns to go, from transformed rewards, cut where `masks` is 0 and after `last` rows.

        In a sparse task a piece that ends without success counts as failing for ever, so all its
        rows get bias / (1 - discount). Takes NumPy or JAX arrays.
        """
        xp = rewards.__array_namespace__()
        idle = self.bias if self.sparse else 0.0
        floor = idle / (1 - self.discount)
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
        """The values that a policy can attain. They are known only in a sparse task."""
        if not self.sparse:
            return -math.inf, math.inf
        never, at_once = self.bias / (1 - self.discount), self(1.0)
        return min(never, at_once), max(never, at_once)
