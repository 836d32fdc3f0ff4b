"""`train`. The scheduler is imported only once the settings have passed their checks."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fastfocus.commands.keywords import split
from fastfocus.config.checking import check
from fastfocus.config.presets import DEFAULT_PRESET, ConfigSource, choices_of
from fastfocus.errors import InputError

if TYPE_CHECKING:
    from fastfocus.runs.folder import Run


def train_run(
    config: ConfigSource | None = None,
    *,
    resume: str | os.PathLike[str] | None = None,
    **given: Any,
) -> "Run":
    """Pretrains, audits and fine-tunes; or resumes doing so. `config` defaults to `quick`.

    Keywords are the command's options and settings, as in
    `train_run("quick", seeds=16, online={"steps": 5000}, out="runs/a")`. Besides names and paths,
    `env` takes an environment, and `dataset` a dict of arrays in D4RL's layout.
    """
    if resume is not None:
        if config is not None:
            raise InputError("--resume takes its settings from the run. Leave out --config.")
        options, changes = split(given)
        from fastfocus.scheduling import resuming

        return resuming.resume(resume, changes, options)
    arrays = None
    if isinstance(given.get("dataset"), Mapping):
        arrays, given = given["dataset"], given | {"dataset": "arrays"}
    options, changes = split(given)
    choices = choices_of(DEFAULT_PRESET if config is None else config, changes)
    check(choices.config())
    from fastfocus.scheduling.training import train

    return train(choices, options, arrays)
