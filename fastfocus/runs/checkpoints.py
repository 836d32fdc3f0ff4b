"""Orbax checkpoints: a flat set of named arrays, each with a leading lane axis."""

import contextlib
import logging
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import orbax.checkpoint as ocp

from fastfocus.errors import InputError, ignore_unraisable

Tree = TypeVar("Tree")
Arrays = dict[str, np.ndarray]
logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax's errors are raised as well.


def _named(tree: Any, prefix: str) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    names = {prefix + jax.tree_util.keystr(at, simple=True, separator="."): x for at, x in leaves}
    # All of a learner but its optimiser's state is stored under `model`.
    return {
        re.sub(r"^learner\.(?!moments)", "learner.model.", name): x for name, x in names.items()
    }


@contextlib.contextmanager
def _plainly_named(path: Path) -> Iterator[Path]:
    """A path to a checkpoint that Orbax can use. It reads [ as a pattern, and \\ as a separator."""
    path = path.absolute()
    if re.fullmatch(r"[\w/ .:=,@+~-]*", path.as_posix()):
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        path.parent.mkdir(parents=True, exist_ok=True)
        (link := Path(scratch, "folder")).symlink_to(path.parent)
        yield link / path.name


@contextlib.contextmanager
def _readable(path: Path) -> Iterator[Path]:
    """Under a name with brackets, earlier formats left the arrays in the writer's own folder."""
    unmerged = path.absolute() / "ocdbt.process_0"
    if (path / "manifest.ocdbt").exists() or not unmerged.is_dir():
        with _plainly_named(path) as plain:
            yield plain
        return
    with tempfile.TemporaryDirectory() as scratch:
        for part in (*unmerged.parent.iterdir(), *unmerged.iterdir()):
            if not (link := Path(scratch, part.name)).exists():
                link.symlink_to(part)
        yield Path(scratch)


class Saver:
    """Saves in the background, one checkpoint at a time. Each appears whole or not at all."""

    def __init__(self) -> None:
        self._checkpointer = ocp.AsyncCheckpointer(ocp.PyTreeCheckpointHandler())
        self._path, self._in_use = Path(), contextlib.ExitStack()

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
            plain = self._in_use.enter_context(_plainly_named(path))
            self._checkpointer.save(plain, ocp.args.PyTreeSave(_named(tree, prefix)))

    def wait(self) -> None:
        with self._explained(), self._in_use:
            self._checkpointer.wait_until_finished()


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax raises bare Exception for an array it cannot read.
        # The other reads then finish into Orbax's closed event loop, with tracebacks.
        ignore_unraisable(lambda lost: str(lost) == "Event loop is closed")
        advice = " Delete it, and the run goes on without it." * ("resume" in path.parts[-3:])
        raise InputError(f"The checkpoint {path} is damaged: {str(error)[:300]}.{advice}") from None


def read(path: Path, names: list[str] | None = None) -> Arrays:
    """These arrays or all, on the host, whatever devices they were saved from."""
    reader = ocp.Checkpointer(ocp.PyTreeCheckpointHandler())
    with _reading(path), _readable(path) as plain:
        names = names or list(reader.metadata(plain).item_metadata.tree)
        request = ocp.args.PyTreeRestore(
            item=dict.fromkeys(names, 0),
            restore_args=dict.fromkeys(names, ocp.RestoreArgs(restore_type=np.ndarray)),
            partial_restore=True,
        )
        return reader.restore(plain, request)


def restore(
    path: Path,
    template: Tree,
    prefix: str = "",
    upgrade: Callable[[Arrays], Arrays] | None = None,
) -> Tree:
    """The arrays that `template` names. With `upgrade`, all are first passed through it."""
    wanted = list(_named(template, prefix))
    arrays = read(path, None if upgrade else wanted)
    with _reading(path):
        arrays = upgrade(arrays) if upgrade else arrays
        return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in wanted])
