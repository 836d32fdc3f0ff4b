"""Reads presets and users' TOML files."""

import fnmatch
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fastfocus.config.choices import Choices
from fastfocus.config.learners import learner_class
from fastfocus.config.loading import flatten
from fastfocus.config.settings import Config
from fastfocus.errors import InputError, unknown
from fastfocus.files import CONFIGS, read_text

DEFAULT_PRESET = "quick"
_QUOTES = "Write a Windows path in single quotes."
ConfigSource = Config | str | os.PathLike[str]


class _File(NamedTuple):
    # Those of the preset that it starts from, and its own.
    inherited: dict[str, Any]
    own: dict[str, Any]
    departures: list[str]
    # A preset's settings for particular tasks, by a pattern that the task's name matches.
    tuned: dict[str, Any]


def presets() -> list[str]:
    return sorted(path.stem for path in CONFIGS.glob("*.toml"))


def _parsed(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        values = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # Shown with escapes, since a no-break space or a curly quote looks like the right thing.
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1 if number else -1]
        hint = f" {_QUOTES}" * ("\\" in line)
        raise InputError(f"{path} is not valid TOML: {error}, in {line[:200]!a}.{hint}") from None
    if not values:
        raise InputError(f"{path} is empty: it names no preset and no setting.")
    return values


def _read(path: Path, base: str | None, learner: Mapping[str, Any] | None = None) -> _File:
    values = _parsed(path)
    base, departures = values.pop("preset", base), values.pop("departures", [])
    tuned = values.pop("tuned", {})
    try:
        if tuned and path.parent != CONFIGS:
            raise InputError(
                "only a built-in preset can have `tuned`. Remove it, and start from that preset "
                'with a line such as preset = "rebrac".'
            )
        inherited = {} if base is None else _preset(str(base))
        for name, value in flatten(values).items():
            if isinstance(value, str) and re.search(r"[\b\t\n\f\r]", value):  # As in "C:\temp".
                raise InputError(f"{name} is {value!r}. {_QUOTES}")
        if base is not None:
            Choices(inherited, flatten(values), learner or {}).config()  # Checks names and types.
        return _File(inherited, flatten(values), departures, tuned)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _preset_file(name: str) -> _File:
    if name not in presets():
        raise unknown("preset", name, presets())
    return _read(CONFIGS / f"{name}.toml", None)


def _preset(name: str) -> dict[str, Any]:
    file = _preset_file(name)
    return file.inherited | file.own | {"preset": name}


def known_departures(preset: str) -> list[str]:
    """Where a preset differs from its source in ways that no setting of ours can undo."""
    return _preset_file(preset).departures


def settings_for_task(preset: str, task: str, kind: str) -> dict[str, Any]:
    """Those that the preset's source tuned for this task. Another learner gets none of `agent`."""
    found: dict[str, Any] = {}
    for pattern, values in _preset_file(preset).tuned.items():
        found |= flatten(values) if fnmatch.fnmatchcase(task, pattern) else {}
    its_own = kind == Choices(_preset(preset)).kind
    return {name: x for name, x in found.items() if its_own or not name.startswith("agent.")}


def choices_of(config: ConfigSource, changes: Mapping[str, Any]) -> Choices:
    """The settings of a preset, a TOML file or a Config, and then `changes`."""
    changes = flatten(changes)
    if "preset" in changes:
        raise InputError("A preset is chosen by the first argument, or by --config.")
    learner = {key: changes[key] for key in changes.keys() & {"agent.kind"}}
    for name in learner.values():
        learner_class(str(name))  # So that the file is not blamed for an unknown one.
    if isinstance(config, Config):
        kind = {"agent.kind": config.agent.kind}
        preset = Choices(_preset(config.preset), kind).for_its_learner()
        values = flatten(preset.config())
        own = {name: x for name, x in flatten(config).items() if x != values.get(name, x)}
        # Its learner's own defaults would not suit another learner.
        common = {name: x for name, x in values.items() if not name.startswith("agent.")}
        return Choices(preset.stated | common, own, changes).for_its_learner()
    name, path = os.fspath(config), Path(config).expanduser()
    if name in presets() or not (path.is_file() or path.suffix or len(path.parts) > 1):
        return Choices(_preset(name), {}, changes).for_its_learner()
    file = _read(path, DEFAULT_PRESET, learner)
    return Choices(file.inherited, file.own, changes).for_its_learner()


def load_config(config: ConfigSource = DEFAULT_PRESET, **changes: Any) -> Config:
    """A preset by name, or a TOML file, with changes such as `online={"steps": 1000}`.

    A file starts from the preset that its `preset` key names, or else from the default one.
    """
    choices = choices_of(config, changes)
    choices.refuse_other_learners_settings()
    return choices.config()
