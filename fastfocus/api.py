"""The Python function behind each command.

JAX is imported only once the settings have passed their checks, so a mistake is refused at once.
"""

import dataclasses
import os
from typing import TYPE_CHECKING, Any

from fastfocus.config.checking import check
from fastfocus.config.loading import DEFAULT_PRESET, load_config, override
from fastfocus.config.options import Options
from fastfocus.config.settings import Config

if TYPE_CHECKING:
    from fastfocus.runs.folder import Paths, Run


def _split(given: dict[str, Any]) -> tuple[Options, dict[str, Any]]:
    names = {field.name for field in dataclasses.fields(Options)}
    options = Options(**{key: value for key, value in given.items() if key in names})
    return options, {key: value for key, value in given.items() if key not in names}


def train_run(config: Config | str | os.PathLike[str] = DEFAULT_PRESET, **given: Any) -> "Run":
    """Pretrains, audits and fine-tunes; or resumes doing so.

    Keywords are the command's options and settings, as in
    `train_run("quick", seeds=16, online={"steps": 5000}, out="runs/a")`.
    """
    options, changes = _split(given)
    checked = check(load_config(config, **changes))
    from fastfocus.study.training import train

    return train(checked, options)


def finetune_run(runs: "Paths", **given: Any) -> "Run":
    """Fine-tunes the checkpoints of run folders, or WSRL's. Keywords are as for `train_run`."""
    options, changes = _split(given)
    override(Config(), changes)
    from fastfocus.study.forking import finetune

    return finetune(runs, changes, options)
