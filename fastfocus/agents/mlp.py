"""Plain networks for learners to build on. Each takes its inputs as separate arrays."""

import dataclasses
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from fastfocus.agents.interface import Params

Initializer = nn.initializers.Initializer


class MLP(nn.Module):
    """Hidden layers of these widths, each Dense, activation, LayerNorm; then a linear layer."""

    hidden: Sequence[int]
    outputs: int
    activation: Callable[[jax.Array], jax.Array] = nn.relu
    layer_norm: bool = False
    kernel_init: Initializer = nn.initializers.xavier_uniform()
    bias_init: Initializer = nn.initializers.zeros
    # For the last layer's weights and its bias. None means as in the hidden layers.
    output_init: Initializer | None = None

    @nn.compact
    def __call__(self, *inputs: jax.Array) -> jax.Array:
        x = jnp.concatenate(inputs, axis=-1)
        for width in self.hidden:
            x = nn.Dense(width, kernel_init=self.kernel_init, bias_init=self.bias_init)(x)
            x = self.activation(x)
            x = nn.LayerNorm()(x) if self.layer_norm else x
        kernel, bias = (self.output_init or each for each in (self.kernel_init, self.bias_init))
        # Q can be in the hundreds, where a GPU's default precision steps by quarters.
        return nn.Dense(self.outputs, kernel_init=kernel, bias_init=bias, precision="highest")(x)


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """`heads` separate copies of a network with one output. `apply` gives (heads, rows)."""

    network: nn.Module
    heads: int

    def init(self, key: jax.Array, *inputs: jax.Array) -> Params:
        # Not vmap: two batched QR factorisations at once deadlock jaxlib's CPU thread pool.
        keys = jax.random.split(key, self.heads)
        return jax.lax.map(lambda key: self.network.init(key, *inputs), keys)

    def apply(self, params: Params, *inputs: jax.Array) -> jax.Array:
        return jax.vmap(lambda head: jnp.squeeze(self.network.apply(head, *inputs), -1))(params)  # type: ignore[arg-type]
