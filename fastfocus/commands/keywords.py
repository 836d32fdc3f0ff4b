"""Sorts the keywords of `train_run` and `finetune_run` into options and settings."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from fastfocus.config.checking import check_ranges
from fastfocus.config.learners import LearnerSettings
from fastfocus.config.loading import fields_with, flatten, override
from fastfocus.config.options import Options
from fastfocus.config.settings import Config
from fastfocus.errors import InputError


def with_env_object(env: Any, changes: Mapping[str, Any]) -> dict[str, Any]:
    """`changes`, over the settings that an environment object stands for."""
    if env is None or isinstance(env, str | os.PathLike):
        return {"env": env, **changes}
    from fastfocus.lanes import devices
    from fastfocus.tasks.registry import env_settings

    devices.prepare(Options())  # Reading its arrays may be the first use of JAX.
    return {**env_settings(env), **changes}


def split(given: Mapping[str, Any]) -> tuple[Options, dict[str, Any]]:
    """The options, and the settings by dotted name."""
    names = {field.name for field in dataclasses.fields(Options)}
    options = Options(**{key: value for key, value in given.items() if key in names})
    if not isinstance(given.get("dataset"), str | os.PathLike | None):
        raise InputError(
            "`dataset` must be a path or a name. A new run of `train_run` also takes a dict of "
            "arrays, and keeps them for its forks and resumes."
        )
    changes = flatten({key: x for key, x in given.items() if key not in (*names, "env")})
    # These need no learner, and so no JAX: a mistake in them is refused at once.
    common = {
        name: x for name, x in changes.items() if name in fields_with() and "agent." not in name
    }
    check_ranges(override(Config(agent=LearnerSettings()), common))
    return options, with_env_object(given["env"], changes) if "env" in given else changes
