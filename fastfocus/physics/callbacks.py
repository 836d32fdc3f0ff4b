"""Calls a simulator on the host from inside a compiled program."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from fastfocus import blocks

Tree = TypeVar("Tree")


def finished(result: Tree) -> Tree:
    """Waits for a program, even through Ctrl-C: one that calls back as Python exits crashes it."""
    try:
        return jax.block_until_ready(result)
    except KeyboardInterrupt:
        jax.block_until_ready(result)
        raise


def on_host(
    function: Callable[[np.ndarray], np.ndarray], inputs: jax.Array, like: jax.ShapeDtypeStruct
) -> jax.Array:
    """`function(inputs)`. Under `vmap` it is called once, with the leading axes added.

    There is one array each way, because a callback's overhead is per array.
    """
    if not blocks.on_cpu():
        return jax.pure_callback(
            lambda given: function(np.asarray(given)), like, inputs, vmap_method="expand_dims"
        )

    def into(_: object, out: Any, given: Any) -> None:
        np.asarray(out)[...] = function(np.asarray(given))

    # `pure_callback` copies a large input on the thread pool that it is itself occupying, and
    # waits for ever if no thread is free. This one reads XLA's buffer in place.
    return buffer_callback(into, like, vmap_method="expand_dims")(inputs)
