"""How much memory there is, and sizes in words."""

import contextlib
from pathlib import Path

import psutil

from fastfocus.errors import InputError


def host_bytes() -> float:
    """The machine's memory, or the limit of this job's control group if that is lower."""
    limits = [psutil.virtual_memory().total]
    with contextlib.suppress(OSError):
        group = Path(
            "/sys/fs/cgroup" + Path("/proc/self/cgroup").read_text().split(":")[-1].strip()
        )
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):
                limits.append(int((folder / "memory.max").read_text()))
    return min(limits)


def in_words(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.3g} MB"


def require(what: str, needed: float, available: float, advice: str) -> None:
    if needed > available:
        raise InputError(
            f"{what} needs about {in_words(needed)}, and there is {in_words(available)}. {advice}"
        )
