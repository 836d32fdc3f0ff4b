"""Transitions on the device, offline or online: packed rows that know where their episode ends."""

from typing import TYPE_CHECKING, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp

from fastfocus.transitions import MASK_COLUMN, RETURN_COLUMN, REWARD_COLUMN, Batch, Rewards

if TYPE_CHECKING:
    from fastfocus.agents.interface import Learner

_RETURN_WINDOW = 1024


class BatchForm(NamedTuple):
    """How stored rows become a batch."""

    observation_size: int
    # Each row is joined with up to `steps` - 1 of those that follow it.
    steps: int = 1
    discount: float = 1.0
    next_actions: bool = False

    @classmethod
    def of(cls, learner: "Learner", online: bool) -> "BatchForm":
        settings, wanted = learner.settings, "next_actions" in learner.extra_columns(online)
        return cls(learner.observation_size, settings.n_step, settings.discount, wanted)


class Buffer(flax.struct.PyTreeNode):
    """The dataset, or a lane's replay buffer, which is sized to the run and written in place."""

    rows: jax.Array
    # The rows after which the trajectory does not go on: the environment was reset.
    last: jax.Array
    # How many rows have been written.
    size: jax.Array
    # This many environments write a row each in turn, so row i is followed by row i + envs.
    envs: int = flax.struct.field(pytree_node=False, default=1)

    @classmethod
    def empty(cls, capacity: int, width: int, envs: int = 1) -> "Buffer":
        rows, last = jnp.zeros((capacity, width), jnp.float32), jnp.zeros(capacity, bool)
        return cls(rows, last, jnp.zeros((), jnp.int32), envs)

    def add(self, rows: jax.Array, last: jax.Array, wanted: jax.Array | bool = True) -> "Buffer":
        """Appends the `wanted` ones of these rows."""
        wanted = jnp.broadcast_to(wanted, last.shape)
        index = jnp.where(wanted, self.size + jnp.cumsum(wanted) - 1, len(self.rows))
        return self.replace(
            rows=self.rows.at[index].set(rows, mode="drop"),
            last=self.last.at[index].set(last, mode="drop"),
            size=self.size + wanted.sum(),
        )

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        """Indices of written rows: uniform, with replacement."""
        return jax.random.randint(key, shape, 0, self.size)

    def _next_actions(self, index: jax.Array, form: BatchForm) -> jax.Array | None:
        if not form.next_actions:
            return None
        ends = self.last[index] | (index + self.envs >= self.size)
        following = self.rows[jnp.where(ends, index, index + self.envs)]
        return Batch.unpack(following, form.observation_size).actions

    def batch(self, index: jax.Array, form: BatchForm) -> Batch:
        """The rows at `index`, each joined with up to `form.steps` - 1 of those that follow it.

        A row is cut short at a terminal, at its trajectory's last row, and at the newest row of its
        environment. One that joins k steps has their discounted rewards, the last one's next
        observation, and that one's mask times discount^(k - 1). So r + discount * m * V(s') is
        the k-step target, and a learner need not know.
        """
        observation_size, steps, discount, _ = form
        first = Batch.unpack(self.rows[index], observation_size)
        if steps == 1:
            return first.replace(next_actions=self._next_actions(index, form))
        ahead = index[..., None] + self.envs * jnp.arange(steps)
        newest = ahead + self.envs >= self.size
        ahead = ahead.clip(max=self.size - 1)
        ends = newest | self.last[ahead] | (self.rows[ahead, MASK_COLUMN] == 0)
        further = ends.at[..., -1].set(True).argmax(-1)
        final = Batch.unpack(self.rows[index + self.envs * further], observation_size)
        discounts = jnp.array([discount**step for step in range(steps)], jnp.float32)
        rewards = discounts * self.rows[ahead, REWARD_COLUMN]
        return first.replace(
            next_observations=final.next_observations,
            rewards=jnp.where(jnp.arange(steps) <= further[..., None], rewards, 0).sum(-1),
            masks=discounts[further] * final.masks,
            next_actions=self._next_actions(index + self.envs * further, form),
        )

    def fill_returns(
        self, ends: jax.Array, lengths: jax.Array, longest: jax.Array | int, rewards: Rewards
    ) -> "Buffer":
        """Gives their returns to the episodes that have these last rows and lengths.

        No episode is longer than `longest`, which sets the work. One of length 0 changes nothing.
        """
        is_last = jnp.arange(_RETURN_WINDOW) == _RETURN_WINDOW - 1

        def window(
            number: jax.Array, carry: tuple[jax.Array, jax.Array]
        ) -> tuple[jax.Array, jax.Array]:
            rows, later = carry  # `later` is the return that follows the window, less the floor.
            back = number * _RETURN_WINDOW + jnp.arange(_RETURN_WINDOW)[::-1]
            index = ends[:, None] - self.envs * back
            own, masks = rows[index, REWARD_COLUMN], rows[index, MASK_COLUMN]
            own = own.at[:, -1].add(rewards.discount * masks[:, -1] * later)
            returns = jax.vmap(rewards.returns, (0, 0, None))(own, masks, is_last)
            index = jnp.where(back < lengths[:, None], index, len(rows))
            rows = rows.at[index, RETURN_COLUMN].set(returns, mode="drop")
            return rows, returns[:, 0] - rewards.floor

        windows = -(-longest // _RETURN_WINDOW)
        rows, _ = jax.lax.fori_loop(0, windows, window, (self.rows, jnp.zeros(len(ends))))
        return self.replace(rows=rows)


def mixed_slices(
    key: jax.Array, dataset: Buffer, replay: Buffer, ratio: jax.Array, shape: tuple[int, int]
) -> jax.Array:
    """(slices, rows) of indices for `from_both`. round(ratio * rows) in every slice are offline."""
    offline_key, online_key = jax.random.split(key)
    offline = jnp.arange(shape[1]) < jnp.round(ratio * shape[1])
    online = len(dataset.rows) + replay.draw(online_key, shape)
    return jnp.where(offline, dataset.draw(offline_key, shape), online)


def from_both(dataset: Buffer, replay: Buffer, index: jax.Array, form: BatchForm) -> Batch:
    """`Buffer.batch`, for indices that count the dataset's rows and then the replay buffer's."""
    offline = index < len(dataset.rows)
    old = dataset.batch(jnp.where(offline, index, 0), form)
    new = replay.batch(jnp.where(offline, 0, index - len(dataset.rows)), form)
    rows = jnp.where(offline[..., None], old.pack(), new.pack())
    batch = Batch.unpack(rows, form.observation_size)
    if not form.next_actions:
        return batch
    next_actions = jnp.where(offline[..., None], old.next_actions, new.next_actions)
    return batch.replace(next_actions=next_actions)
