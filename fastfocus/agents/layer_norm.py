"""Hidden layers with LayerNorm in float32, with the backward pass written out for a CPU.

They compute what `networks.Trunk` does, in half as many passes over the activations. The weights
are centred, so that a product's rows have mean 0 already.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fastfocus.agents.half_precision import NORM_EPSILON


class _Layer(NamedTuple):
    kernel: jax.Array
    bias: jax.Array
    # LayerNorm's.
    scale: jax.Array
    offset: jax.Array


class _Kept(NamedTuple):
    """What the backward pass needs of one layer."""

    layer: _Layer
    rows: jax.Array
    product: jax.Array
    # For each row, what gives its product a variance of 1.
    factor: jax.Array
    outputs: jax.Array


def _ones(count: int) -> jax.Array:
    """A product with them is faster than `sum`. Without the barrier, XLA would make it one."""
    return jax.lax.optimization_barrier(jnp.ones(count))


def _forward(layers: list[_Layer], rows: jax.Array) -> tuple[jax.Array, list[_Kept]]:
    kept = []
    for layer in layers:
        product, width = rows @ layer.kernel + layer.bias, len(layer.bias)
        factor = jax.lax.rsqrt((product * product) @ _ones(width) / width + NORM_EPSILON)
        outputs = jnp.maximum(product * factor[:, None] * layer.scale + layer.offset, 0)
        kept.append(_Kept(layer, rows, product, factor, outputs))
        rows = outputs
    return rows, kept


def _backward(kept: list[_Kept], slopes: jax.Array) -> tuple[list[_Layer], jax.Array]:
    gradients, each = [], _ones(len(slopes))
    for layer, rows, product, factor, outputs in reversed(kept):
        active = jnp.where(outputs > 0, slopes, 0)
        along = active * product
        shrinking = factor**3 * (along @ layer.scale) / len(layer.scale)
        onward = factor[:, None] * (active * layer.scale) - product * shrinking[:, None]
        gradients.append(_Layer(rows.T @ onward, each @ onward, factor @ along, each @ active))
        slopes = onward @ layer.kernel.T
    return gradients[::-1], slopes


@jax.custom_vjp
def _layers(layers: list[_Layer], rows: jax.Array) -> jax.Array:
    return _forward(layers, rows)[0]


_layers.defvjp(_forward, _backward)


@jax.jit
def trunk(params: Any, inputs: jax.Array) -> jax.Array:
    """The last hidden layer's activations. `params` are those of a `networks.Trunk`."""

    def centred(x: jax.Array) -> jax.Array:
        return x - x.mean(-1, keepdims=True)

    layers = [
        _Layer(centred(dense["kernel"]), centred(dense["bias"]), norm["scale"], norm["bias"])
        for at in range(len(params) // 2)
        for dense, norm in [(params[f"Dense_{at}"], params[f"LayerNorm_{at}"])]
    ]
    return _layers(layers, inputs.reshape(-1, inputs.shape[-1])).reshape(*inputs.shape[:-1], -1)
