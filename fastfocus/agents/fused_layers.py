"""16-bit hidden layers for a Hopper GPU, where each is one kernel in each direction.

As in TF32, a product's factors are rounded and its sums are not. A layer's forward and backward
passes move its activations' size 8 times, where `stored_layers` moves it 15 times.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import custom_vjp_primal_tree_values

from fastfocus import blocks
from fastfocus.agents.fused_product import (
    TILE,
    WIDEST,
    Arrays,
    Total,
    along_rows,
    down_rows,
    product_then,
)
from fastfocus.agents.stored_layers import NORM_EPSILON, Layer

# The first layer's product keeps this many, since rounding would blur positions.
_FIRST_BITS = 22
# Equal arguments give the same function, which is then compiled once.
_bound = functools.cache(functools.partial)


def suits(dtype: str, layers: list[Layer], rows: int) -> bool:
    """Narrower layers gain too little to repay the time that the kernels take to compile."""
    widths = {len(layer.bias) for layer in layers}
    depth = sum(range(_parts(dtype) + 1)) * len(layers[0].kernel)
    return widths == {WIDEST} and depth <= WIDEST and rows % TILE == 0 and blocks.on_hopper()


class _Kept(NamedTuple):
    """What the backward pass needs of one layer."""

    layer: Layer
    # The product's factors, in 16 bits. Only the weights' gradients need the rows.
    rows: jax.Array | None
    kernel: jax.Array
    # The product with mean 0 and variance 1 in each row, and the factor that scaled the row.
    normalised: jax.Array
    factor: jax.Array


def _mean(x: jax.Array) -> jax.Array:
    return x.sum(1) * (1 / x.shape[1])


def _before_relu(normalised: jax.Array, scale: jax.Array, offset: jax.Array) -> jax.Array:
    return normalised * down_rows(scale, normalised) + down_rows(offset, normalised)


def _activate(dtype: str, keep: bool, z: jax.Array, given: Arrays, _: Total) -> Arrays:
    """From a layer's product, its activations or their readout; then, to `keep`, two of `_Kept`."""
    bias, scale, offset, *readout = given.by_column
    z += down_rows(bias, z)
    z -= along_rows(_mean(z), z)
    factor = jax.lax.rsqrt(_mean(z * z) + (given.by_row[0] if given.by_row else NORM_EPSILON))
    z *= along_rows(factor, z)
    active = jnp.maximum(_before_relu(z, scale, offset), 0)
    whole, by_row = [z.astype(dtype)] * keep, [factor] * keep
    if readout:
        return Arrays(whole, [*by_row, (active * down_rows(readout[0], z)).sum(1)])
    return Arrays([*whole, active.astype(dtype)], by_row)


def _capped(slopes: jax.Array, dtype: Any) -> jax.Array:
    """In trained critics they stay under a few hundred. One that did overflow would end a lane."""
    largest = float(jnp.finfo(dtype).max)
    return slopes.astype(dtype).clip(-largest, largest)


def _propagate(sums: bool, slopes: jax.Array | None, given: Arrays, total: Total) -> Arrays:
    """From the gradient for a layer's activations, that for its product.

    With `sums`, also those for its scale, offset and bias. In the last layer there are no `slopes`
    from above, and they are among the `given`: whole, or one for each row at a readout.
    """
    (normalised, *whole), (factor, *by_row), (scale, offset, gain) = given
    dtype, wide, last = normalised.dtype, jnp.float32, slopes is None
    if slopes is None:
        slopes = whole[0].astype(wide) if whole else along_rows(by_row[0], normalised)
    slopes *= jnp.where(_before_relu(normalised, scale, offset) > 0, 1.0, 0.0)
    # What follows is in 16 bits where it can be, since a kernel has too few registers for 32.
    rounded = _capped(slopes, dtype)
    totals = [total(_capped(rounded * normalised, dtype)), total(rounded)] if sums else []
    # Early in training the last layer's rows are so alike that their roundings would add up.
    slopes = _capped((slopes if last else rounded.astype(wide)) * down_rows(gain, slopes), dtype)
    along = _mean(_capped(slopes * normalised, dtype).astype(wide))
    slopes = slopes.astype(wide)
    slopes -= along_rows(_mean(slopes), slopes) + normalised.astype(wide) * along_rows(
        along, slopes
    )
    onward = _capped(slopes * along_rows(factor, slopes), dtype)
    return Arrays([onward], [], [*totals, total(onward)] if sums else [])


def _parts(dtype: str) -> int:
    return -(-_FIRST_BITS // (jnp.finfo(dtype).nmant + 1))


def _split(dtype: str, rows: jax.Array, kernel: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Deeper factors in 16 bits, whose product is the same to `_FIRST_BITS`.

    Each number is a sum of parts. All the rows' parts come first, against the kernel's largest.
    """
    bits, count = jnp.finfo(dtype), _parts(dtype)

    def parts(x: jax.Array) -> list[jax.Array]:
        found = list[jax.Array]()
        for _ in range(count - 1):
            found.append(jax.lax.reduce_precision(x, bits.nexp, bits.nmant))
            x -= found[-1]
        return [part.astype(dtype) for part in (*found, x)]

    left, right = parts(rows), parts(kernel)
    pairs = [(x, w) for order, w in enumerate(right) for x in left[: count - order]]
    padding = (0, -len(pairs) * len(kernel) % TILE)
    return (
        jnp.pad(jnp.hstack([x for x, _ in pairs]), [(0, 0), padding]),
        jnp.pad(jnp.vstack([w for _, w in pairs]), [padding, (0, 0)]),
    )


def _forward(
    dtype: str, layers: list[Layer], readout: jax.Array | None, rows: jax.Array, keep: bool
) -> tuple[jax.Array, list[_Kept]]:
    kept = []
    for number, layer in enumerate(layers):
        factors = (
            (rows, layer.kernel.astype(dtype)) if number else _split(dtype, rows, layer.kernel)
        )
        reads = readout is not None and number == len(layers) - 1
        columns: list[Any] = [layer.bias, layer.scale, layer.offset, readout][: 3 + reads]
        given = Arrays([], [] if number else [jnp.ravel(layer.epsilon)], columns)
        whole, by_row, _ = product_then(_bound(_activate, dtype, keep), given, factors)
        rows = by_row[-1][:, None] if reads else whole[-1]
        kept += [_Kept(layer, *factors, whole[0], by_row[0])] if keep else []
    return rows.astype(jnp.float32), kept


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def apply(dtype: str, layers: list[Layer], readout: jax.Array | None, rows: jax.Array) -> jax.Array:
    return _forward(dtype, layers, readout, rows, keep=False)[0]


def _keeping(dtype: str, *arguments: Any) -> tuple[jax.Array, tuple[list[_Kept], jax.Array | None]]:
    layers, readout, rows = custom_vjp_primal_tree_values(arguments)
    result, kept = _forward(dtype, layers, readout, rows, keep=True)
    if not any(each.perturbed for each in jax.tree.leaves(arguments[:2])):
        kept = [each._replace(rows=None) for each in kept]
    return result, (kept, readout)


def _backward(
    dtype: str, saved: tuple[list[_Kept], jax.Array | None], slopes: jax.Array
) -> tuple[list[Layer] | None, jax.Array | None, jax.Array]:
    kept, readout = saved
    # A readout's weights join the last layer's scale, so that its slopes are one for each row.
    weights = jnp.ones(()) if readout is None else readout
    # Slopes travel in a unit that starts the largest at 1, whatever the scale of the loss.
    unit, largest = jnp.abs(slopes).max().clip(min=1e-20), jnp.abs(weights).max().clip(min=1e-10)
    slopes /= unit
    whole, by_row = ([slopes.astype(dtype)], []) if readout is None else ([], [slopes[:, 0]])
    factors, gradients, for_readout = list[jax.Array](), list[Layer](), None
    for layer, rows, kernel, normalised, factor in reversed(kept):
        columns = [
            layer.scale.astype(dtype),
            layer.offset.astype(dtype),
            weights / largest * layer.scale,
        ]
        given = Arrays([normalised, *whole], [factor, *by_row], columns)
        finish = _bound(_propagate, rows is not None)
        (onward,), _, sums = product_then(finish, given, factors, transposed=True)
        if rows is not None:
            scale, offset, bias = unit * sums[0], unit * sums[1], unit * largest * sums[2]
            if weights is readout:
                for_readout = scale * layer.scale + offset * layer.offset
            total = jnp.matmul(rows.T, onward, preferred_element_type=jnp.float32)
            if layer is kept[0].layer:  # Its rows are in parts.
                total = total[: _parts(dtype) * len(layer.kernel)]
            total = unit * largest * total.reshape(-1, *layer.kernel.shape).sum(0)
            gradients.append(
                Layer(total, bias, weights * scale, weights * offset, 0 * layer.epsilon)
            )
        factors, whole, by_row = [onward, kernel], [], []
        unit, weights, largest = unit * largest, jnp.ones(()), jnp.ones(())
    first = kernel[: len(layer.kernel)]
    for_rows = unit * jnp.matmul(onward, first.T, preferred_element_type=jnp.float32)
    return gradients[::-1] or None, for_readout, for_rows


apply.defvjp(_keeping, _backward, symbolic_zeros=True)
