"""ROAD: a sliding-window UCB bandit over offline shares, and the reward that it maximises."""

import flax.struct
import jax
import jax.numpy as jnp

from fastfocus.agents.model import Model
from fastfocus.transitions import Batch


class Bandit(flax.struct.PyTreeNode):
    # A ring of the latest pulls.
    arms: jax.Array
    rewards: jax.Array
    pulls: jax.Array

    @classmethod
    def init(cls, capacity: int) -> "Bandit":
        """`capacity` is the longest window that will be asked for."""
        return cls(jnp.zeros(capacity, jnp.int32), jnp.zeros(capacity), jnp.zeros((), jnp.int32))

    def update(self, arm: jax.Array, reward: jax.Array) -> "Bandit":
        slot = self.pulls % len(self.arms)
        return Bandit(
            self.arms.at[slot].set(arm), self.rewards.at[slot].set(reward), self.pulls + 1
        )

    def choose(self, arm_count: int, window: jax.Array, exploration: jax.Array) -> jax.Array:
        """argmax of  mean reward + sqrt(c log min(k, window) / N)  over the last `window` pulls.

        k numbers the pull being chosen, from 1. An arm absent from the window goes first.
        """
        age = (self.pulls - 1 - jnp.arange(len(self.arms))) % len(self.arms)
        pulled = (self.arms == jnp.arange(arm_count)[:, None]) & (
            age < jnp.minimum(window, self.pulls)
        )
        counts = pulled.sum(1)
        means = jnp.where(pulled, self.rewards, 0).sum(1) / counts
        bonus = jnp.sqrt(exploration * jnp.log(jnp.minimum(self.pulls + 1, window)) / counts)
        return jnp.argmax(jnp.where(counts == 0, jnp.inf, means + bonus))


def improvement(key: jax.Array, model: Model, batch: Batch) -> jax.Array:
    """E Q(s, a ~ pi) - E Q(s, a) over a batch, with Q the minimum over heads."""
    sampled = model.act(batch.observations, key, explore=True)
    own, stored = model.q(batch.observations, jnp.stack([sampled, batch.actions])).min(0)
    return (own - stored).mean()


def reward(
    key: jax.Array,
    model: Model,
    offline: Batch,
    online: Batch,
    kappa: jax.Array,
) -> jax.Array:
    """The policy's improvement on offline data, less kappa times that on its own replay."""
    offline_key, online_key = jax.random.split(key)
    gained = improvement(offline_key, model, offline)
    return gained - kappa * improvement(online_key, model, online)
