"""Orbax checkpoints: a flat set of named arrays, each with a leading lane axis."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import orbax.checkpoint as ocp

from fastfocus.errors import InputError

Tree = TypeVar("Tree")
Arrays = dict[str, np.ndarray]
logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax's errors are raised as well.


def _named(tree: Any, prefix: str) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {prefix + jax.tree_util.keystr(at, simple=True, separator="."): x for at, x in leaves}


class Saver:
    """Saves in the background, one checkpoint at a time. Each appears whole or not at all."""

    def __init__(self) -> None:
        self._checkpointer = ocp.AsyncCheckpointer(ocp.PyTreeCheckpointHandler())
        self._path = Path()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            reason = "the disk is full" if "No space left" in str(error) else str(error)[:300]
            raise InputError(
                f"Cannot save {self._path}: {reason}. The same command resumes from the last "
                "complete checkpoint."
            ) from None

    def save(self, path: Path, tree: Any, prefix: str = "") -> None:
        self.wait()
        self._path = path
        with self._explained():
            self._checkpointer.save(path.absolute(), ocp.args.PyTreeSave(_named(tree, prefix)))

    def wait(self) -> None:
        with self._explained():
            self._checkpointer.wait_until_finished()


def _ignore_abandoned_reads() -> None:
    """After one read fails, the others finish into Orbax's closed event loop, with tracebacks."""
    report = sys.unraisablehook

    def filtered(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            report(unraisable)

    sys.unraisablehook = filtered


def restore(
    path: Path,
    template: Tree,
    prefix: str = "",
    upgrade: Callable[[Arrays], Arrays] | None = None,
) -> Tree:
    """The arrays that `template` names, on the host, whatever devices they were saved from.

    With `upgrade`, all the stored arrays are read and passed through it first.
    """
    wanted, reader = list(_named(template, prefix)), ocp.Checkpointer(ocp.PyTreeCheckpointHandler())
    try:
        names = list(reader.metadata(path.absolute()).item_metadata.tree) if upgrade else wanted
        request = ocp.args.PyTreeRestore(
            item=dict.fromkeys(names, 0),
            restore_args=dict.fromkeys(names, ocp.RestoreArgs(restore_type=np.ndarray)),
            partial_restore=True,
        )
        arrays = reader.restore(path.absolute(), request)
        arrays = upgrade(arrays) if upgrade else arrays
        leaves = [arrays[name] for name in wanted]
    except Exception as error:  # Orbax raises bare Exception for an array it cannot read.
        _ignore_abandoned_reads()
        raise InputError(f"The checkpoint {path} is damaged: {str(error)[:300]}") from None
    return jax.tree.unflatten(jax.tree.structure(template), leaves)
