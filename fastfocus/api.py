"""The Python function behind each command.

JAX is imported only once the settings have passed their checks, so a mistake is refused at once.
"""

import dataclasses
import os
from typing import TYPE_CHECKING, Any

from fastfocus.config.checking import check
from fastfocus.config.loading import flatten, override
from fastfocus.config.options import Options
from fastfocus.config.presets import DEFAULT_PRESET, ConfigSource, choices_of
from fastfocus.config.settings import Config
from fastfocus.errors import InputError

if TYPE_CHECKING:
    from fastfocus.runs.folder import Paths, Run


def _split(given: dict[str, Any]) -> tuple[Options, dict[str, Any]]:
    """The options, and the settings by dotted name."""
    names = {field.name for field in dataclasses.fields(Options)}
    options = Options(**{key: value for key, value in given.items() if key in names})
    changes = flatten({key: value for key, value in given.items() if key not in names})
    override(Config(), changes)
    return options, changes


def train_run(
    config: ConfigSource | None = None,
    *,
    resume: str | os.PathLike[str] | None = None,
    **given: Any,
) -> "Run":
    """Pretrains, audits and fine-tunes; or resumes doing so. `config` defaults to `quick`.

    Keywords are the command's options and settings, as in
    `train_run("quick", seeds=16, online={"steps": 5000}, out="runs/a")`.
    """
    options, changes = _split(given)
    if resume is not None:
        if config is not None:
            raise InputError("--resume takes its settings from the run. Leave out --config.")
        from fastfocus.study import resuming

        return resuming.resume(resume, changes, options)
    choices = choices_of(DEFAULT_PRESET if config is None else config, changes)
    check(choices.config())
    from fastfocus.study.training import train

    return train(choices, options)


def finetune_run(
    runs: "Paths" = (), *, resume: str | os.PathLike[str] | None = None, **given: Any
) -> "Run":
    """Fine-tunes the checkpoints of run folders, or WSRL's. Keywords are as for `train_run`."""
    options, changes = _split(given)
    from fastfocus.study import forking, resuming

    if resume is not None:
        return resuming.resume(resume, changes, options, runs)
    return forking.finetune(runs, changes, options)
