"""Whether a command continues the run in a folder, and what two runs' settings must share."""

import contextlib
import dataclasses
import glob
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from fastfocus.config.declaring import Affects
from fastfocus.config.loading import fields, flatten, override, settings_where
from fastfocus.config.settings import Config
from fastfocus.config.variants import Mixing
from fastfocus.errors import InputError
from fastfocus.files import short_hash
from fastfocus.replay.mixing import RULES
from fastfocus.runs import code
from fastfocus.runs.folder import OWN_NAMES, Manifest, Run, lengths
from fastfocus.runs.migration import FORMAT_1_SETTINGS


def settings_that(config: Config, *affect: Affects) -> dict[str, Any]:
    values = flatten(config)
    return {
        name: values[name] for name in settings_where(config, lambda each: each.affects in affect)
    }


def key_of(values: dict[str, Any], config: Config) -> str:
    """Settings at their defaults are left out, so that adding a setting changes no key."""
    defaults = {name: field.default for name, field in fields(config).items()}
    defaults["agent.precision"] = "float32"  # `auto` is never stored.
    return short_hash({name: x for name, x in values.items() if x != defaults.get(name)})


def _task(manifest: Manifest) -> dict[str, Any]:
    return {f"env.{key}": value for key, value in manifest.task.identity().items()}


def identity(manifest: Manifest) -> dict[str, Any]:
    """All that a run's results depend on, but for the code."""
    generated = manifest.config.dataset is None
    ignored = {Affects.LABELS} if generated else {Affects.LABELS, Affects.DATA}
    values = settings_that(manifest.config, *(set(Affects) - ignored))
    values |= _task(manifest) | {"forked from": manifest.sources}
    if generated:
        return values | {"dataset": "generated"}
    assert manifest.data is not None
    return values | {"dataset": f"sha256 {manifest.data.sha256[:16]}"}


def pretraining_key(manifest: Manifest) -> str:
    """The key to store for a run that pretrains: the same for runs that differ only by seed."""
    assert manifest.data is not None
    values = settings_that(manifest.config, Affects.PRETRAINING) | {"": manifest.data.sha256}
    return key_of(values, manifest.config)


def same_pretraining(one: Manifest, other: Manifest) -> bool:
    """Whether their checkpoints at a step differ only by seed."""
    if one.code[code.PRETRAINED_BY] != other.code[code.PRETRAINED_BY]:
        return False
    # Format 1 made its keys another way. A fork has only its key, but other runs have settings.
    by_settings = not (one.sources or other.sources)
    return one.pretraining == other.pretraining or (
        by_settings and pretraining_key(one) == pretraining_key(other)
    )


def protocol(manifest: Manifest) -> dict[str, Any]:
    """The task, data and settings that a lane's results depend on."""
    parts = Affects.PRETRAINING, Affects.FINE_TUNING, Affects.MEASUREMENT
    data = manifest.data and manifest.data.sha256[:16]
    return settings_that(manifest.config, *parts) | _task(manifest) | {"dataset": data}


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Between two learners, a setting that only one of them has does not count."""
    keys = [key for key in old | new if old.get(key) != new.get(key)]
    if "agent.kind" not in keys:
        return keys
    return [key for key in keys if not key.startswith("agent.") or (key in old and key in new)]


def _obstacles(old: Manifest, new: Manifest) -> list[str]:
    before, after = identity(old), identity(new)
    scheduled = (
        [text for text in new.config.mixing if RULES[Mixing.parse(text).rule].uses_progress]
        if old.config.online.steps
        else []
    )
    found, extensible, changed = [], lengths(new.config), differences(before, after)
    for key in changed:
        line = f"  {key}: {before.get(key)} there, {after.get(key)} here"
        if key not in extensible:
            found.append(line)
        elif extensible in old.finished_at:
            continue
        elif after[key] < before[key]:
            found.append(f"{line} (a run can only be made longer)")
        elif key == "online.steps" and scheduled:
            found.append(f"{line} (the schedule of '{scheduled[0]}' depends on the total)")
    return found


@dataclasses.dataclass(frozen=True)
class Request:
    """What a command asks for."""

    manifest: Manifest
    # The settings that the user or the preset stated, by dotted name.
    stated: Collection[str]
    # Those that it left at `auto`, and that `manifest` has resolved.
    automatic: Collection[str] = ()
    # It named its run with --resume, and so goes on even if the code has changed.
    resume: bool = False

    def as_meant_for(self, run: Run) -> Manifest:
        """What it leaves open stays as in a stored run: `auto`, the label, format 1's defaults.

        So does the code of the pretraining, if none is left to do.
        """
        old, wanted = run.manifest, self.manifest
        kept = {name: x for name, x in flatten(old.config).items() if name in self.automatic}
        kept["label"] = wanted.config.label or old.config.label
        if old.first_format == 1:
            kept |= {key: x for key, x in FORMAT_1_SETTINGS.items() if key not in self.stated}
        if not old.sources and run.has_pretrained(wanted.config.offline.steps):
            wanted = dataclasses.replace(wanted, code=code.pretrained_as(old.code, wanted.code))
        return dataclasses.replace(wanted, config=override(wanted.config, kept))

    def changed_code(self, run: Run) -> list[str]:
        """The parts that it would run in another version than a stored run last did."""
        return code.changed(run.manifest.code, self.as_meant_for(run).code)


def continued(run: Run, request: Request) -> Manifest:
    """The manifest with which `request` goes on in `run`, or an InputError with the difference."""
    if not run.exists:
        if taken := [name for name in OWN_NAMES if (run.path / name).exists()]:
            raise InputError(
                f"{run.path} holds a {taken[0]} that is not from a run. Use another --out."
            )
        return request.manifest
    old = run.manifest
    if old.data is None:  # It was stopped before it had anything.
        return request.manifest
    wanted = request.as_meant_for(run)
    advice = f"Nothing was changed. Go on with --resume {run.path}, or use another --out."
    if obstacles := _obstacles(old, wanted):
        if request.resume:
            advice = "Nothing was changed. --resume can only raise a number of steps."
        raise InputError(
            "\n".join([f"{run.path} holds a run with other settings:", *obstacles, advice])
        )
    if (parts := request.changed_code(run)) and not request.resume:
        raise InputError(f"Since {run.path} was run, {code.in_words(parts)} has changed. {advice}")
    finished = lengths(wanted.config) in old.finished_at
    return dataclasses.replace(
        old,
        config=wanted.config,
        task=wanted.task,
        learner=dataclasses.replace(old.learner, module=wanted.learner.module),
        data=wanted.data or old.data,
        parents=wanted.parents or old.parents,
        code=old.code if finished else code.continued(old.code, wanted.code),
        finished=finished,
    )


def _with_these_settings(parent: Path, label: str, request: Request) -> list[Run]:
    """The runs that `default_folder` named, and that the request could continue. Best first."""
    found, request = [], dataclasses.replace(request, automatic=())
    for path in sorted(parent.glob(f"{glob.escape(label)}-*")):
        if re.fullmatch(r"-[0-9a-f]{8}(-\d+-\d+)?", path.name.removeprefix(label)):
            with contextlib.suppress(InputError):  # A damaged run is no reason to stop another.
                old = (run := Run(path)).manifest
                wanted = request.as_meant_for(run)
                named_alike = old.config.label in ("", wanted.config.label)
                if old.data and named_alike and not _obstacles(old, wanted):
                    found.append(run)

    def progress(run: Run) -> list[int]:
        wanted = request.manifest.config
        finished = lengths(wanted) in run.manifest.finished_at
        return [run.config.label == wanted.label, finished, *lengths(run.config).values()]

    return sorted(found, key=progress, reverse=True)


def default_folder(parent: Path, label: str, request: Request) -> tuple[Run, Run | None]:
    """The run that the same command began, or a shorter one to extend, or else a new folder.

    Also gives any run that was passed over only because its code has changed.
    """
    wanted, similar = request.manifest, _with_these_settings(parent, label, request)
    for run in similar:
        if not request.changed_code(run):
            return run, None
    name = [key_of(identity(wanted), wanted.config)]
    while (run := Run(parent / f"{label}-{name[-1]}")).exists and run.manifest.data:
        name.append(short_hash([name, wanted.code]))
    return run, next(iter(similar), None)
