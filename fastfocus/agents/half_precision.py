"""Hidden layers that store their activations in 16 bits, since accelerators are bound by memory.

They compute what `networks.Trunk` does with LayerNorm. Weights, their gradients, all sums, the
first layer's inputs and a critic's output keep float32's precision.

The backward pass is written out, because it must be scaled into float16's range and because XLA
would keep float32 copies of the activations. `fused_layers` is the fast form for wide layers on a
Hopper GPU, and `stored_layers` serves everywhere else.
"""

from typing import Any

import jax
import jax.numpy as jnp

from fastfocus.agents import fused_layers, stored_layers
from fastfocus.agents.stored_layers import NORM_EPSILON, Layer

# The most that the first layer's product may be. Far larger ones make their slopes underflow.
_FIRST_LIMIT = 2**10
# Weights are taken to be at least this large, which keeps the inputs in float16's range too.
_LEAST_WEIGHT = 2**-5


def _power_of_two(x: jax.Array) -> jax.Array:
    """The next one above `x`, and at least 1. Scaling by it rounds nothing."""
    x = jax.lax.stop_gradient(x)
    return jnp.ldexp(1.0, jnp.frexp(x)[1].clip(min=0))


def trunk(
    dtype: str, params: Any, inputs: jax.Array, readout: jax.Array | None = None
) -> jax.Array:
    """The last hidden layer's activations, or their sum weighted by `readout`, as (..., 1).

    `params` are those of a `networks.Trunk`.
    """
    first, *others = (
        Layer(dense["kernel"], dense["bias"], norm["scale"], norm["bias"], NORM_EPSILON)
        for at in range(len(params) // 2)
        for dense, norm in [(params[f"Dense_{at}"], params[f"LayerNorm_{at}"])]
    )
    # LayerNorm undoes any scale, so a row whose product might be too large is shrunk. For that to
    # be exact, epsilon shrinks too, and the first bias becomes the weight of one more input.
    rows = jnp.pad(inputs.reshape(-1, inputs.shape[-1]), [(0, 0), (0, 1)], constant_values=1)
    kernel = jnp.vstack(jax.lax.optimization_barrier((first.kernel, first.bias)))
    largest = jnp.abs(kernel).max().clip(min=_LEAST_WEIGHT)
    size = _power_of_two(jnp.abs(rows).sum(-1, keepdims=True) * largest / _FIRST_LIMIT)
    # Large weights share their size with the rows, so that the low bits of neither underflow.
    power = _power_of_two(largest / _FIRST_LIMIT**0.5)
    rows, kernel = rows * power, kernel / power
    zeros, epsilon = jnp.zeros_like(first.bias), NORM_EPSILON / size**2
    layers = [first._replace(kernel=kernel, bias=zeros, epsilon=epsilon), *others]
    form = fused_layers if fused_layers.suits(dtype, layers, len(rows)) else stored_layers
    return form.apply(dtype, layers, readout, rows / size).reshape(*inputs.shape[:-1], -1)
