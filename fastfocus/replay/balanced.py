"""Balanced replay (Lee et al., 2022): rows are drawn by how online they look."""

from collections.abc import Callable, Sequence

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import optax

from fastfocus.agents.interface import Params
from fastfocus.blocks import lane_by_lane
from fastfocus.replay.priorities import PriorityTree
from fastfocus.transitions import Batch

TRAINING_ROWS = 256
_TEMPERATURE = 5
_OPTIMISER = optax.adam(3e-4)


class DensityRatio(nn.Module):
    """w(s, a), the online density over the offline one."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for _ in range(2):
            x = nn.relu(nn.Dense(256)(x))
        small = nn.initializers.variance_scaling(1e-3, "fan_in", "uniform")
        return nn.relu(nn.Dense(1, kernel_init=small, bias_init=nn.initializers.ones)(x))[..., 0]


def ratio_loss(offline: jax.Array, online: jax.Array) -> jax.Array:
    """E_off[-log(2 / (w + 1))] - E_on[log(2 w / (w + 1))], least where w is the density ratio."""
    return -jnp.log(2 / (offline + 1)).mean() - jnp.log(2 * online / (online + 1) + 1e-10).mean()


def priority(w: jax.Array, offline_w: jax.Array) -> jax.Array:
    typical = (offline_w ** (1 / _TEMPERATURE)).mean()
    return (w ** (1 / _TEMPERATURE) / (typical + 1e-10)).clip(1e-3, 1e3)


class Estimator(flax.struct.PyTreeNode):
    params: Params
    moments: optax.OptState

    @classmethod
    def init(cls, key: jax.Array, inputs: int) -> "Estimator":
        params = DensityRatio().init(key, jnp.zeros(inputs))
        return cls(params, _OPTIMISER.init(params))

    def __call__(self, inputs: jax.Array) -> jax.Array:
        return jnp.asarray(DensityRatio().apply(self.params, inputs))

    def update(
        self, offline: jax.Array, online: jax.Array, drawn: jax.Array
    ) -> tuple["Estimator", jax.Array]:
        """One step on offline and online inputs; then the priorities of the `drawn` ones."""

        def loss(params: Params) -> tuple[jax.Array, jax.Array]:
            offline_w, online_w = self.replace(params=params)(jnp.stack([offline, online]))
            return ratio_loss(offline_w, online_w), offline_w

        gradient, offline_w = jax.grad(loss, has_aux=True)(self.params)
        steps, moments = _OPTIMISER.update(gradient, self.moments)
        return Estimator(optax.apply_updates(self.params, steps), moments), priority(
            self(drawn), offline_w
        )


class Balanced(flax.struct.PyTreeNode):
    estimator: Estimator
    # Over the dataset's rows, then the buffer's.
    tree: PriorityTree
    # The running maximum, which a new row gets.
    highest: jax.Array

    @classmethod
    def init(cls, key: jax.Array, inputs: int, dataset_rows: int, capacity: int) -> "Balanced":
        tree = PriorityTree.init(jnp.concatenate([jnp.ones(dataset_rows), jnp.zeros(capacity)]))
        return cls(Estimator.init(key, inputs), tree, jnp.float32(max(dataset_rows / 1000, 1)))

    def admit(self, index: jax.Array, wanted: jax.Array) -> "Balanced":
        """Gives the `wanted` ones of these new rows the running maximum."""
        index = jnp.where(wanted, index, index[wanted.argmax()])
        return self.replace(tree=self.tree.update(index, jnp.full(index.shape, self.highest)))

    def learn(
        self,
        scaled: Callable[[jax.Array], jax.Array],
        batches: Sequence[Batch],
        index: jax.Array,
    ) -> "Balanced":
        """Trains the density ratio, and scores again the rows just drawn from `index`.

        `batches` are offline rows, online rows, and the drawn rows.
        """
        inputs = [jnp.concat([scaled(x.observations), x.actions], axis=-1) for x in batches]
        inputs = [each.reshape(-1, each.shape[-1]) for each in inputs]
        estimator, priorities = lane_by_lane(Estimator.update)(self.estimator, *inputs)
        highest = jnp.maximum(self.highest, priorities.max())
        return Balanced(estimator, self.tree.update(index, priorities), highest)
