"""What a job says before it starts, including where it departs from the papers."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from fastfocus.config.loading import flatten, load_config
from fastfocus.config.variants import canonical
from fastfocus.runs.compatibility import differences
from fastfocus.runs.folder import Manifest
from fastfocus.sim.tasks import MazeTask

_ENGINES = {"mujoco": "MuJoCo's C engine", "mjx": "MJX"}
# Presets cut down from another. Any other preset is a published protocol.
_FULL_PRESET = {"quick": "paper", "small": "paper"}
_PROTOCOL = ("task.", "agent.", "offline.", "online.", "road.", "focus.", "evaluation.", "mixing")


def _shown(value: object) -> str:
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def departures(manifest: Manifest) -> list[str]:
    config = manifest.config
    full = _FULL_PRESET.get(config.preset, config.preset)
    ours, theirs = flatten(config), flatten(canonical(load_config(full)))
    found = [
        f"{key}={_shown(ours[key])} ({_shown(theirs[key])})".replace(" ", "\N{NO-BREAK SPACE}")
        for key in differences(ours, theirs)
        if key.startswith(_PROTOCOL)
    ]
    if manifest.data is None or manifest.data.origin == "generated":
        found.insert(0, "generated data (D4RL's)")
    if not found:
        return []
    listed = textwrap.fill(", ".join(found), 79, initial_indent="  ", subsequent_indent="  ")
    return [
        f"Departures from the published protocol, preset `{full}` (in brackets):",
        listed.replace("\N{NO-BREAK SPACE}", " "),
        f"In full: python -m fastfocus.train --config {full} --dataset D4RL_FILE",
    ]


def preamble(
    manifest: Manifest, device: str, plan: str, folder: Path, warnings: Sequence[str]
) -> str:
    config, data, task = manifest.config, manifest.data, manifest.task
    engine = _ENGINES[config.physics] if isinstance(task, MazeTask) else "Gymnasium"
    rows = (
        f"{data.transitions:,} transitions, {data.origin}"
        if data
        else f"{config.data.rows:,} rows, generated"
    )
    return "\n".join(
        [
            f"Device  {device}",
            f"Preset  {config.preset}",
            f"Task    {task.name} on {engine}",
            f"Data    {rows}",
            f"Plan    {plan}",
            f"Folder  {folder}",
            *(f"Warning: {warning}" for warning in warnings),
            *departures(manifest),
            "",
        ]
    )
