"""Replay on the device: packed rows, sized to the run and written in place."""

import flax.struct
import jax
import jax.numpy as jnp

from fastfocus.transitions import MASK_COLUMN, RETURN_COLUMN, REWARD_COLUMN, Rewards


class Buffer(flax.struct.PyTreeNode):
    rows: jax.Array
    size: jax.Array

    @classmethod
    def empty(cls, capacity: int, width: int) -> "Buffer":
        return cls(jnp.zeros((capacity, width), jnp.float32), jnp.zeros((), jnp.int32))

    def add(self, rows: jax.Array) -> "Buffer":
        stored = jax.lax.dynamic_update_slice_in_dim(self.rows, rows, self.size, axis=0)
        return Buffer(stored, self.size + len(rows))

    def sample(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return draw_rows(key, self.rows, shape, self.size)

    def fill_returns(self, length: jax.Array, longest: int, rewards: Rewards) -> "Buffer":
        """Gives the last `length` rows, one ended episode of at most `longest`, their returns."""
        index = self.size - longest + jnp.arange(longest)
        returns = rewards.returns(
            self.rows[index, REWARD_COLUMN], self.rows[index, MASK_COLUMN], index == self.size - 1
        )
        index = jnp.where(index >= self.size - length, index, len(self.rows))
        return self.replace(rows=self.rows.at[index, RETURN_COLUMN].set(returns, mode="drop"))


def draw_rows(
    key: jax.Array, rows: jax.Array, shape: tuple[int, ...], size: jax.Array | None = None
) -> jax.Array:
    """Uniformly, with replacement, from the first `size` rows."""
    return rows[jax.random.randint(key, shape, 0, len(rows) if size is None else size)]


def mixed_slices(
    key: jax.Array, dataset: jax.Array, buffer: Buffer, ratio: jax.Array, shape: tuple[int, int]
) -> jax.Array:
    """(slices, rows) of rows, of which round(ratio * rows) in every slice are the dataset's."""
    offline_key, online_key = jax.random.split(key)
    offline = jnp.arange(shape[1]) < jnp.round(ratio * shape[1])
    return jnp.where(
        offline[:, None], draw_rows(offline_key, dataset, shape), buffer.sample(online_key, shape)
    )
