"""Whether a command continues the run in a folder, and which runs share a protocol."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fastfocus.config.loading import flatten
from fastfocus.config.settings import ADDED, Config
from fastfocus.config.variants import Mixing
from fastfocus.errors import InputError
from fastfocus.files import short_hash
from fastfocus.replay.mixing import RULES
from fastfocus.runs.folder import OWN_NAMES, Manifest, Run
from fastfocus.sim.tasks import describe

EXTENDABLE = ("offline.steps", "online.steps")
# These only say where the task, the data and the other settings came from.
_LABELS = ("env", "dataset", "preset", "default_env")
_LANES = ("seeds", "first_seed", "checkpoints", "pools", "mixing", "sweep")


def _without(values: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Drops settings, and whole sections, by name."""
    names = set(names)
    return {key: value for key, value in values.items() if not names & {key, key.partition(".")[0]}}


def identity(manifest: Manifest) -> dict[str, Any]:
    """All that a run's results depend on."""
    values = _without(flatten(manifest.config), _LABELS)
    values |= {f"env.{key}": value for key, value in describe(manifest.task).items()}
    values |= {"forked from": manifest.sources}
    if manifest.config.dataset is None:
        return values | {"dataset": "generated"}
    assert manifest.data is not None
    return _without(values, ["data"]) | {"dataset": f"sha256 {manifest.data.sha256[:16]}"}


def pretraining_key(manifest: Manifest) -> str:
    """Equal for runs whose checkpoints at a step differ only by seed."""
    keys = ("agent.", "task.reward", "offline.batch_size")
    values = {key: value for key, value in flatten(manifest.config).items() if key.startswith(keys)}
    return manifest.pretraining or short_hash([values, manifest.data and manifest.data.sha256])


def protocol(manifest: Manifest) -> dict[str, Any]:
    """Equal for runs whose lanes may be pooled."""
    values = _without(identity(manifest), (*_LANES, "data", "forked from", "log_every"))
    data = manifest.data and manifest.data.sha256[:16]
    return values | {"dataset": data, "pretraining": pretraining_key(manifest)}


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [key for key in old | new if old.get(key) != new.get(key)]


def _obstacles(old: Manifest, new: Manifest) -> list[str]:
    before, after = identity(old), identity(new)
    scheduled = (
        [text for text in new.config.mixing if RULES[Mixing.parse(text).rule].uses_progress]
        if old.config.online.steps
        else []
    )
    found = []
    for key in differences(before, after):
        line = f"  {key}: {before.get(key)} there, {after.get(key)} here"
        if key not in EXTENDABLE:
            found.append(line)
        elif after[key] < before[key]:
            found.append(f"{line} (a run can only be made longer)")
        elif key == "online.steps" and scheduled:
            found.append(f"{line} (the schedule of '{scheduled[0]}' depends on the total)")
    return found


def adopt_engine(run: Run, wanted: Manifest, auto: bool) -> Manifest:
    """With `--physics auto`, a run stays on the engine that it began with."""
    if not (auto and run.exists and run.manifest.data):
        return wanted
    config = dataclasses.replace(wanted.config, physics=run.config.physics)
    return dataclasses.replace(wanted, config=config)


def continued(run: Run, wanted: Manifest) -> Manifest:
    """The manifest with which `wanted` goes on in `run`, or an InputError with the difference."""
    if not run.exists:
        if taken := [name for name in OWN_NAMES if (run.path / name).exists()]:
            raise InputError(
                f"{run.path} holds a {taken[0]} that is not from a run. Use another --out."
            )
        return wanted
    old = run.manifest
    if old.data is None:  # It was stopped before it had anything.
        return wanted
    if obstacles := _obstacles(old, wanted):
        lines = [f"{run.path} holds a run with other settings:", *obstacles]
        raise InputError("\n".join([*lines, "Nothing was changed. Use another --out."]))
    finished = old.finished and identity(old) == identity(wanted)
    return dataclasses.replace(
        old, config=wanted.config, data=wanted.data or old.data, finished=finished
    )


def default_folder(parent: Path, label: str, wanted: Manifest) -> Path:
    """Named after the settings, so that the same command finds it again.

    A longer run gets the same name and extends it. One that cannot gets its lengths in the name.
    """
    values, defaults = identity(wanted), flatten(Config())
    unset = [key for key in ADDED if values.get(key) == defaults[key]]
    shared = parent / f"{label}-{short_hash(_without(values, [*EXTENDABLE, *unset]))}"
    own = shared.with_name(f"{shared.name}-{'-'.join(str(values[key]) for key in EXTENDABLE)}")
    run = Run(shared)
    blocked = run.exists and run.manifest.data and _obstacles(run.manifest, wanted)
    return own if own.exists() or blocked else shared
