"""How much memory there is, and sizes in words."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import psutil

from fastfocus.errors import InputError


def _group_limits(root: Path) -> Iterator[int]:
    """Of this process's control group and those above it, in version 2 or version 1."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # No such file, or "max".
                yield int((root / "sys/fs/cgroup" / controllers / folder / name).read_text())


def host_bytes(root: Path = Path("/")) -> float:
    """The machine's memory, or the limit of this job's control group if that is lower."""
    limits = [psutil.virtual_memory().total]
    with contextlib.suppress(OSError):
        limits += _group_limits(root)
    return min(limits)


def in_words(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.3g} MB"


def require(what: str, needed: float, available: float, advice: str) -> None:
    if needed > available:
        raise InputError(
            f"{what} needs about {in_words(needed)}, and there is {in_words(available)}. {advice}"
        )
