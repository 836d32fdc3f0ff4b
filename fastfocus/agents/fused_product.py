"""A 16-bit matrix product and what is then done to its rows, as one kernel for a Hopper GPU.

XLA writes a product to memory and reads it back. This keeps it in registers, where the caller's
function works on it. It is written in Pallas, and knows nothing of networks.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

# Rows that a group of 128 threads multiplies at once. The kernel's widths are multiples of it too.
TILE = 64
# A tile of float32 fills half of its group's registers, and the weights half of shared memory.
WIDEST = 256
# Groups in a block of threads. They share the weights, and one computes while the other waits.
_GROUPS = 2
# The most tiles that a group does. More would leave multiprocessors idle in a run of few lanes.
_TURNS = 4


class Arrays(NamedTuple):
    """Those that go with a product of (rows, width), by shape."""

    # (rows, width), in 16 bits.
    whole: Sequence[jax.Array] = ()
    # (rows,)
    by_row: Sequence[jax.Array] = ()
    # (width,). As results, they must be what `Total` gave.
    by_column: Sequence[jax.Array] = ()


# Sums a whole array over its rows, in float32.
Total = Callable[[jax.Array], jax.Array]
# Gets the product in float32, if there is one. It may be called on a few rows at a time.
Finish = Callable[[Any, Arrays, Total], Arrays]


def _total(whole: jax.Array) -> jax.Array:
    return whole.sum(0, jnp.float32)


def down_rows(by_column: jax.Array, like: jax.Array) -> jax.Array:
    """A kernel cannot broadcast as NumPy does."""
    return jax.lax.broadcast_in_dim(by_column[...], like.shape, [1])


def along_rows(by_row: jax.Array, like: jax.Array) -> jax.Array:
    return jax.lax.broadcast_in_dim(by_row, like.shape, [0])


@functools.partial(jax.jit, static_argnames=("finish", "transposed"))  # Like layers share a kernel.
def product_then(
    finish: Finish, given: Arrays, factors: Sequence[jax.Array] = (), transposed: bool = False
) -> Arrays:
    """`finish` of `rows @ weights`, for `factors` of (rows, weights); or with none, of None.

    `transposed` multiplies by `weights.T`. All sizes are multiples of TILE.
    """
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import mosaic_gpu as gpu

    count, width = len((factors or given.whole)[0]), len(given.by_column[0])
    like: Any = jax.ShapeDtypeStruct
    tiles = count // TILE
    thread_blocks = -(-tiles // (_TURNS * _GROUPS))
    turns = -(-tiles // (thread_blocks * _GROUPS))
    whole, by_row, sums = jax.eval_shape(
        lambda z, x: finish(z, x, _total), like((count, width), jnp.float32), given
    )
    results = Arrays(whole, by_row, [like((len(sums), tiles, width), jnp.float32)] * bool(sums))
    dtype, depth = (factors or given.whole)[0].dtype, factors[0].shape[1] if factors else 0
    # What all the tiles use.
    common = [*given.by_column, jnp.ones((8, TILE), dtype), *factors[1:]]
    inputs, input_tree = jax.tree.flatten((common, given.whole, given.by_row, factors[:1]))
    outputs, output_tree = jax.tree.flatten(results)
    swizzled = gpu.TilingTransform((8, TILE)), gpu.SwizzleTransform(128)

    def body(*refs: Any, shared: Any, vectors: Any, buffers: Any, barriers: Any) -> None:
        sources, wholes, by_rows, left = jax.tree.unflatten(input_tree, refs[: len(inputs)])
        results = jax.tree.unflatten(output_tree, refs[len(inputs) :])
        group, block = jax.lax.axis_index("group"), jax.lax.axis_index("block")
        loaded, arrived, beside = barriers[0], barriers[1].at[group], barriers[2].at[group]

        def fetch(source: Any) -> Any:
            into = buffers[str(source.shape[1])].at[group]
            gpu.commit_smem()  # Until all the group's threads are done with what it held.
            gpu.copy_gmem_to_smem(source, into, arrived)
            gpu.barrier_wait(arrived)
            return into

        @pl.when(group == 0)
        def _() -> None:
            for source, into in zip(sources, shared, strict=True):
                gpu.copy_gmem_to_smem(source, into, loaded)

        def multiply(a: Any, b: Any) -> jax.Array:
            def into(sums: Any) -> jax.Array:
                gpu.wgmma(sums, a, b)
                return sums[...]

            return pl.run_scoped(into, gpu.ACC((a.shape[0], b.shape[1]), jnp.float32))

        def staged(x: jax.Array) -> Any:
            buffer = buffers[str(width)].at[group]
            gpu.commit_smem()
            buffer[...] = x
            gpu.commit_smem()
            return buffer

        def total(x: jax.Array) -> jax.Array:
            ones = shared[len(given.by_column)]
            return multiply(staged(x).transpose((1, 0)), ones.transpose((1, 0))).max(1)

        def tile(number: jax.Array) -> None:
            at, product = pl.ds(number * TILE, TILE), None
            by_row = [x.at[group] for x in vectors]
            for source, into in zip(by_rows, by_row, strict=True):
                gpu.commit_smem()
                gpu.copy_gmem_to_smem(source.at[at], into, beside)
            if left:
                weights = shared[-1].transpose((1, 0)) if transposed else shared[-1]
                product = multiply(fetch(left[0].at[at]), weights)
            whole = [gpu.layout_cast(fetch(x.at[at])[...], gpu.Layout.WGMMA) for x in wholes]
            if by_row:
                gpu.barrier_wait(beside)
            by_column = shared[: len(given.by_column)]
            made = finish(product, Arrays(whole, [x[...] for x in by_row], by_column), total)
            for result, x in zip(results.by_row, made.by_row, strict=True):
                result[at] = x
            for index, x in enumerate(made.by_column):
                results.by_column[0][index, number] = x
            for result, x in zip(results.whole, made.whole, strict=True):
                gpu.copy_smem_to_gmem(staged(x), result.at[at])
                gpu.wait_smem_to_gmem(0, wait_read_only=True)

        gpu.barrier_wait(loaded)

        @pl.loop(0, turns)
        def _(turn: jax.Array) -> None:
            number = (block * turns + turn) * _GROUPS + group
            pl.when(number < tiles)(lambda: tile(number))

    made = gpu.kernel(
        body,
        out_type=outputs,
        scratch_types={
            "shared": [
                gpu.SMEM(x.shape, x.dtype, transforms=swizzled * (x.ndim - 1)) for x in common
            ],
            "vectors": [gpu.SMEM((_GROUPS, TILE), x.dtype) for x in given.by_row],
            "buffers": {
                str(size): gpu.SMEM((_GROUPS, TILE, size), dtype, transforms=swizzled)
                for size in (width, depth or width)
            },
            "barriers": [
                gpu.Barrier(num_arrivals=len(common)),
                gpu.Barrier(num_barriers=_GROUPS),
                gpu.Barrier(num_arrivals=len(given.by_row) or 1, num_barriers=_GROUPS),
            ],
        },
        grid=(thread_blocks,),
        grid_names=("block",),
        num_threads=_GROUPS,
        thread_name="group",
        compiler_params=gpu.CompilerParams(lowering_semantics=gpu.LoweringSemantics.Warpgroup),
    )(*inputs)
    whole, by_row, by_tile = jax.tree.unflatten(output_tree, made)
    return Arrays(whole, by_row, list(by_tile[0].sum(1)) if sums else [])
