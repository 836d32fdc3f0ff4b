"""Keeps the processes of a job on several machines in step. Every one must make the same calls."""

from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from fastfocus.errors import InputError

Tree = TypeVar("Tree")


def is_leader() -> bool:
    """Whether this process writes the run folder's tables and talks to the user."""
    return jax.process_index() == 0


def maximum(value: float) -> float:
    """Over the processes, so that all of them decide alike."""
    if jax.process_count() == 1:
        return value
    return float(multihost_utils.process_allgather(np.float32(value)).max())


def minimum(value: float) -> float:
    return -maximum(-value)


def in_any(flag: object) -> bool:
    """Whether it holds in any process."""
    return maximum(bool(flag)) > 0


def barrier() -> None:
    """Waits until every process has come this far."""
    maximum(0)


def to_host(tree: Tree) -> Tree:
    if jax.process_count() == 1:
        return jax.device_get(tree)
    return multihost_utils.process_allgather(tree, tiled=True)


def on_leader(action: Callable[[], object]) -> None:
    """Runs `action()` in one process while the others wait, and fails in all if it fails there."""
    try:
        if is_leader():
            action()
    except BaseException:
        in_any(True)
        raise
    if in_any(False):
        raise InputError("Process 0 stopped with an error; see its output.")
