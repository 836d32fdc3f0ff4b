"""`finetune`. The scheduler is imported only once the settings have passed their checks."""

import os
from typing import TYPE_CHECKING, Any

from fastfocus.commands.keywords import split

if TYPE_CHECKING:
    from fastfocus.runs.folder import Paths, Run


def finetune_run(
    runs: "Paths" = (), *, resume: str | os.PathLike[str] | None = None, **given: Any
) -> "Run":
    """Fine-tunes the checkpoints of run folders, or WSRL's. Keywords are as for `train_run`."""
    options, changes = split(given)
    from fastfocus.scheduling import forking, resuming

    if resume is not None:
        return resuming.resume(resume, changes, options, runs)
    return forking.finetune(runs, changes, options)
