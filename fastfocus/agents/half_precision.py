"""Hidden layers that store their activations in 16 bits, since accelerators are bound by memory.

They compute what `networks.Trunk` does with LayerNorm. Weights, their gradients, all sums, the
first layer's product and the outputs are float32.

The backward pass is written out, because it must be scaled into float16's range and because XLA
would keep float32 copies of the activations. `_stored` marks the arrays that go to memory, and XLA
makes one kernel of what lies between two marks. After a change here, count the bytes again with
benchmarks/accelerator.py.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier as _stored

NORM_EPSILON = 1e-6
# The most that the first layer's product may be. Far larger ones make their slopes underflow.
_FIRST_LIMIT = 2**10


class _Layer(NamedTuple):
    kernel: jax.Array
    bias: jax.Array
    # LayerNorm's.
    scale: jax.Array
    offset: jax.Array
    epsilon: jax.Array | float


class _Kept(NamedTuple):
    """What the backward pass needs of one layer."""

    layer: _Layer
    # With a centre, the layer's input is `rows + centre`, and its bias includes centre @ kernel.
    rows: jax.Array
    centre: jax.Array | None
    # rows @ kernel
    product: jax.Array


def _mean(x: jax.Array) -> jax.Array:
    return x.mean(-1, keepdims=True)


def _normalised(layer: _Layer, product: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each row with mean 0 and variance 1, and the factor that scaled it."""
    z = product + layer.bias
    z -= _mean(z)
    factor = jax.lax.rsqrt(_mean(z * z) + layer.epsilon)
    return z * factor, factor


def _capped(slopes: jax.Array, dtype: Any) -> jax.Array:
    """In trained critics they stay under a few hundred. One that did overflow would end a lane."""
    largest = float(jnp.finfo(dtype).max)
    return slopes.astype(jnp.float32).clip(-largest, largest)


def _if_active(layer: _Layer, normalised: jax.Array, slopes: jax.Array) -> jax.Array:
    """The backward pass of the ReLU."""
    return jnp.where(normalised * layer.scale + layer.offset > 0, _capped(slopes, slopes.dtype), 0)


def _product_slopes(layer: _Layer, product: jax.Array, slopes: jax.Array) -> jax.Array:
    """From the gradient for a layer's output, that for its product."""
    normalised, factor = _normalised(layer, product)
    slopes = _if_active(layer, normalised, slopes) * layer.scale
    slopes -= _mean(slopes)
    slopes -= normalised * _mean(slopes * normalised)
    return _capped(factor * slopes, product.dtype).astype(product.dtype)


def _norm_gradients(layer: _Layer, product: jax.Array, slopes: jax.Array) -> list[jax.Array]:
    """From the gradient for a layer's output, those for its scale and its offset."""
    z = _stored(product) + layer.bias
    mean = _mean(z)  # Unlike `_normalised`, this takes both moments in one pass over memory.
    factor = jax.lax.rsqrt(jnp.maximum(_mean(z * z) - mean * mean, 0) + layer.epsilon)
    sums = []
    for power in (1, 0):
        # Each sum gets its own copy, or XLA would store what the two have in common.
        mean, factor = _stored((mean, factor))
        normalised = (product + layer.bias - mean) * factor
        sums.append((_if_active(layer, normalised, slopes) * normalised**power).sum(0))
    return sums


def _centre(dtype: str, layers: list[_Layer], rows: jax.Array) -> jax.Array:
    """The first row's input to the last layer."""
    first, *others = layers[:-1]
    first = first._replace(epsilon=jnp.asarray(first.epsilon)[:1])
    (centre,), _ = _forward(dtype, [first, *others], None, rows[:1])
    return _stored(jnp.nan_to_num(centre).astype(dtype))


def _forward(
    dtype: str, layers: list[_Layer], readout: jax.Array | None, inputs: jax.Array
) -> tuple[jax.Array, tuple[list[_Kept], jax.Array | None]]:
    rows, kept = inputs, list[_Kept]()
    for layer in layers:
        kernel, centre = layer.kernel.astype(dtype if kept else "float32"), None
        if kept and layer is layers[-1] and len(rows) > 1:
            # Early in training the last product hardly differs between rows. What they share with
            # the first row stays in float32, so that rounding does not swamp their differences.
            centre = _centre(dtype, layers, inputs)
            shared = jnp.matmul(*_stored((centre, kernel)), preferred_element_type=jnp.float32)
            layer, rows = layer._replace(bias=layer.bias + shared), rows - centre
        rows, kernel = _stored((rows.astype(kernel.dtype), kernel))
        # Devices sum a 16-bit product in float32. The first avoids TF32, which blurs positions.
        product = jnp.matmul(rows, kernel, precision=None if kept else "highest")
        kept.append(_Kept(layer, rows, centre, product := _stored(product.astype(dtype))))
        rows = jnp.maximum(_normalised(layer, product)[0] * layer.scale + layer.offset, 0)
    return rows if readout is None else (rows * readout).sum(-1, keepdims=True), (kept, readout)


def _backward(
    dtype: str, given: tuple[list[_Kept], jax.Array | None], slopes: jax.Array
) -> tuple[list[_Layer], jax.Array | None, jax.Array]:
    kept, readout = given
    # A layer's slopes are `slopes * weights`, which at a readout is never stored whole.
    weights = jnp.ones(()) if readout is None else readout
    # They travel in this unit, so the largest starts at 1 whatever the scale of the loss.
    unit = jnp.abs(slopes).max().clip(min=1e-20) * jnp.abs(weights).max().clip(min=1e-10)
    slopes, gradients, for_readout = slopes / unit, list[_Layer](), None
    for layer, rows, centre, product in reversed(kept):
        product, slopes = _stored((product, slopes))
        onward = _product_slopes(layer, product, slopes * weights)
        onward, product, slopes = _stored((onward, product, slopes))
        scale, offset = (unit * x for x in _norm_gradients(layer, product, slopes))
        if weights is readout:
            for_readout = scale * layer.scale + offset * layer.offset
        bias = unit * onward.sum(0, jnp.float32)
        kernel = unit * jnp.matmul(rows.T, onward, preferred_element_type=jnp.float32)
        kernel = kernel if centre is None else kernel + jnp.outer(centre, bias)
        gradients.append(_Layer(kernel, bias, weights * scale, weights * offset, 0 * layer.epsilon))
        onward, kernel = _stored((onward, layer.kernel.astype(rows.dtype)))
        slopes, weights = onward @ kernel.T, jnp.ones(())
    return gradients[::-1], for_readout, unit * slopes


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _layers(
    dtype: str, layers: list[_Layer], readout: jax.Array | None, rows: jax.Array
) -> jax.Array:
    return _forward(dtype, layers, readout, rows)[0]


_layers.defvjp(_forward, _backward)


def trunk(
    dtype: str, params: Any, inputs: jax.Array, readout: jax.Array | None = None
) -> jax.Array:
    """The last hidden layer's activations, or their sum weighted by `readout`, as (..., 1).

    `params` are those of a `networks.Trunk`.
    """
    first, *others = (
        _Layer(dense["kernel"], dense["bias"], norm["scale"], norm["bias"], NORM_EPSILON)
        for at in range(len(params) // 2)
        for dense, norm in [(params[f"Dense_{at}"], params[f"LayerNorm_{at}"])]
    )
    # LayerNorm undoes any scale, so a row whose product might be too large is shrunk. For that to
    # be exact, epsilon shrinks too, and the first bias becomes the weight of one more input.
    rows = jnp.pad(inputs.reshape(-1, inputs.shape[-1]), [(0, 0), (0, 1)], constant_values=1)
    kernel = jnp.vstack(_stored((first.kernel, first.bias)))
    bound = jnp.abs(rows).sum(-1, keepdims=True) * jnp.abs(kernel).max()
    size = jax.lax.stop_gradient(bound / _FIRST_LIMIT).clip(min=1)
    zeros, epsilon = jnp.zeros_like(first.bias), NORM_EPSILON / size**2
    layers = [first._replace(kernel=kernel, bias=zeros, epsilon=epsilon), *others]
    return _layers(dtype, layers, readout, rows / size).reshape(*inputs.shape[:-1], -1)
