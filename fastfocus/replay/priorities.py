"""Sampling in proportion to priority, through a tree of sums with 32 children to a node."""

import flax.struct
import jax
import jax.numpy as jnp

FAN = 32
# Fixed, so that a tree grows by padding each level with zeros.
DEPTH = 3


def _pick(weights: jax.Array, mass: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The entry at which `mass` runs out, and the mass left on reaching it."""
    before = jnp.cumsum(weights, axis=-1) - weights
    # Never an empty entry, even if rounding leaves `mass` past the end.
    reached = (before <= mass[:, None]) & (weights > 0)
    index = jnp.where(reached, jnp.arange(weights.shape[-1]), 0).max(-1)
    before = jnp.take_along_axis(jnp.broadcast_to(before, reached.shape), index[:, None], axis=-1)
    return index, jnp.maximum(mass - before[:, 0], 0)


class PriorityTree(flax.struct.PyTreeNode):
    # From the leaves up; each level is (nodes, FAN).
    levels: tuple[jax.Array, ...]

    @classmethod
    def init(cls, priorities: jax.Array) -> "PriorityTree":
        levels, values = [], priorities
        for _ in range(DEPTH + 1):
            levels.append(jnp.pad(values, (0, -len(values) % FAN)).reshape(-1, FAN))
            values = levels[-1].sum(1)
        return cls(tuple(levels))

    def update(self, index: jax.Array, priorities: jax.Array) -> "PriorityTree":
        """Sums are recomputed from their children, so rounding does not build up."""
        levels = []
        for level in self.levels:
            node = index // FAN
            levels.append(level.at[node, index % FAN].set(priorities))
            index, priorities = node, levels[-1][node].sum(1)
        return PriorityTree(tuple(levels))

    def sample(self, key: jax.Array, count: int) -> jax.Array:
        top = self.levels[-1].ravel()
        index, mass = _pick(top, jax.random.uniform(key, (count,)) * top.sum())
        for level in reversed(self.levels[:-1]):
            child, mass = _pick(level[index], mass)
            index = index * FAN + child
        return index
