"""What a job says before it starts, including where it departs from the papers."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fastfocus.config.declaring import Affects
from fastfocus.config.presets import choices_of, known_departures
from fastfocus.config.settings import Config
from fastfocus.config.variants import canonical
from fastfocus.runs.compatibility import differences, settings_that
from fastfocus.runs.folder import DEPARTURES, Manifest
from fastfocus.tasks.defaults import for_task

# Presets cut down from another. Any other preset is a published protocol.
_FULL_PRESET = {"quick": "paper", "small": "paper"}


def shown(value: object) -> str:
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _protocol(config: Config) -> dict[str, Any]:
    """What a paper would state. The engine and the precision are no part of that."""
    values = settings_that(config, Affects.PRETRAINING, Affects.FINE_TUNING, Affects.MEASUREMENT)
    values = {key: x for key, x in values.items() if key not in ("physics", "agent.precision")}
    return {"mixing": config.mixing} | values


def _learner(config: Config) -> str:
    agent, added = config.agent, config.agent.additions()
    return f"{agent.kind} with {' and '.join(added)}" if added else agent.kind


def _reward(config: Config) -> str:
    task = config.task
    scale = f"{task.reward_scale:g}" * (task.reward_scale != 1)
    divisor = " / the spread of the data's returns" * task.reward_by_returns
    bias = f" {'+-'[task.reward_bias < 0]} {abs(task.reward_bias):g}" * (task.reward_bias != 0)
    return f"{scale}r{divisor}{bias}"


def _paragraph(text: str) -> str:
    lines = textwrap.fill(text, 79, initial_indent="  ", subsequent_indent="  ")
    return lines.replace("\N{NO-BREAK SPACE}", " ")


def departures(manifest: Manifest) -> list[str]:
    config = manifest.config
    full = _FULL_PRESET.get(config.preset, config.preset)
    task, published = manifest.task, choices_of(full, {})
    published = published if task.maze_reward is None else for_task(published, task)
    ours, theirs = map(_protocol, (config, canonical(published.config())))
    found = [
        f"{key}={shown(ours[key])} ({shown(theirs[key])})".replace(" ", "\N{NO-BREAK SPACE}")
        for key in differences(ours, theirs)
        if key in ours and key in theirs
    ]
    if own_task := task.departure():
        found.insert(0, own_task)
    if manifest.data is None or manifest.data.origin == "generated":
        found.insert(0, f"generated data ({task.publisher}'s)")
    listed = [_paragraph(", ".join(found))] if found else []
    listed += [_paragraph(f"In `{full}` itself: {each}") for each in known_departures(full)]
    if not listed:
        return []
    file = f"{task.publisher.upper()}_FILE"
    return [
        f"Departures from the published protocol, preset `{full}` (in brackets):",
        *listed,
        f"In full: python -m fastfocus.train --config {full} --dataset {file}",
    ]


def preamble(
    manifest: Manifest, device: str, plan: str, folder: Path, warnings: Sequence[str], filed: bool
) -> str:
    """`filed` says that the folder has the list of departures, or is about to."""
    config, data, task = manifest.config, manifest.data, manifest.task
    rows = (
        f"{data.transitions:,} transitions, {data.origin}"
        if data
        else f"{config.data.rows:,} rows, generated"
    )
    bits = f", in {config.agent.number_type}" * (config.agent.number_type != "float32")
    listed = departures(manifest)
    pointer = f"        Its {DEPARTURES} lists where this run departs from the papers."
    return "\n".join(
        [
            f"Device  {device}",
            f"Preset  {config.preset}: {_learner(config)}{bits}",
            f"Task    {task.name} on {task.simulator(config.physics)}, reward {_reward(config)}",
            f"Data    {rows}",
            *["Audit   none: this learner has no critic ensemble"] * (not config.heads),
            f"Plan    {plan}",
            f"Folder  {folder}",
            *([pointer] if listed and filed else listed),
            *(f"Warning: {warning}" for warning in warnings),
            "",
        ]
    )
