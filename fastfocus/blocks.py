"""Cuts work into blocks that stay in a CPU's cache. On an accelerator a block is the whole.

One pass over all of a paper-size penalty's 7,680 rows is bound by memory, and three times slower.
"""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import psutil

Result = TypeVar("Result")

# Activations in one layer of a block: 256 kB.
BLOCK_FLOATS = 2**16


def cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def unrolled(passes: int) -> int:
    """For a loop's `unroll`, where unrolling saves an accelerator work but not a CPU."""
    return 1 if on_cpu() else passes


def select(condition: jax.Array | bool, chosen: Result, otherwise: Result) -> Result:
    """`jnp.where` for pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def when(condition: jax.Array, compute: Callable[[], Result], otherwise: Result) -> Result:
    """`compute()` if `condition` holds. An accelerator always computes it, so as not to wait."""
    if on_cpu():
        return jax.lax.cond(condition, compute, lambda: otherwise)
    return select(condition, compute(), otherwise)


def block_size(count: int, floats_each: int) -> int:
    """The largest divisor of `count` that makes a block fit, or else 1."""
    fits = max(BLOCK_FLOATS // floats_each, 1) if on_cpu() else count
    return max(size for size in range(1, min(count, fits) + 1) if count % size == 0)


def _split(items: Any, floats_each: int) -> tuple[int, Any]:
    count = len(jax.tree.leaves(items)[0])
    size = block_size(count, floats_each)
    return count // size, jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), items)


def map_blocks(function: Callable[[Any], Result], items: Any, floats_each: int) -> Result:
    """`vmap(function)(items)`, a block of items at a time."""
    count = len(jax.tree.leaves(items)[0])
    size = block_size(count, floats_each)
    if size == count:
        return jax.vmap(function)(items)
    return jax.lax.map(function, items, batch_size=size if size > 1 else None)


def in_blocks(function: Callable[[Any], Result], rows: Any, floats_each: int) -> Result:
    """`function(rows)`, a block of rows at a time, for a function that treats each row alone."""
    count, blocks = _split(rows, floats_each)
    if count == 1:
        return function(rows)
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), jax.lax.map(function, blocks))


def mean_blocks(function: Callable[[Any], Result], rows: Any, floats_each: int) -> Result:
    """`function(rows)`, a block of rows at a time, for a function that averages over its rows."""
    count, blocks = _split(rows, floats_each)
    if count == 1:
        return function(rows)
    function = jax.jit(function)  # So that asking for its shapes does not trace it twice.
    shapes = jax.eval_shape(function, jax.tree.map(lambda x: x[0], blocks))

    def add(total: Result, block: Any) -> tuple[Result, None]:
        return jax.tree.map(jnp.add, total, function(block)), None

    total, _ = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), blocks)
    return jax.tree.map(lambda x: x / count, total)


def lane_by_lane(function: Callable[..., Result]) -> Callable[..., Result]:
    """On a CPU, makes a `vmap` over lanes call `function` for one lane after another.

    Every traced value must be an argument, not closed over.
    """
    return jax.custom_batching.sequential_vmap(function) if on_cpu() else function
