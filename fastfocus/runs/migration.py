"""Reads what earlier formats stored as if it were today's. Reading changes nothing on disk."""

from pathlib import Path
from typing import Any

import numpy as np

from fastfocus.files import read_text, short_hash
from fastfocus.transitions import Batch

# Settings whose default is not what format 1 did.
FORMAT_1_SETTINGS = {"focus.definition": "equations"}
# Columns that format 1's tables lack, and what each of their rows would hold.
FORMAT_1_COLUMNS = {"definition": "equations"}

# Format 1 recorded no code. These are the first hashes that were recorded, and that code gives
# format 1's numbers bit for bit. They are history: do not update them.
_FORMAT_1_CODE = {
    "sac": "2ee7b02d",
    "iql": "f6afa0d5",
    "mixing rule": "c33c6baf",
    "pool": "cbe9cfee",
}
_FORMAT_1_RULES = {
    "mixing rule": ("none", "road", "fixed", "uniform", "decreasing", "balanced"),
    "pool": ("all", "low", "high", "random", "outliers", "state"),
}
_FORMAT_2_METRICS = "q td_loss actor_loss entropy temperature gap multiplier value_loss".split()


def _pretraining_key(config: dict[str, Any], data: dict[str, Any] | None) -> str:
    """As format 1 computed it, which is how its forks name their parent."""
    values = {f"agent.{name}": value for name, value in config["agent"].items()}
    values |= {f"task.{name}": x for name, x in config["task"].items() if name.startswith("reward")}
    values["offline.batch_size"] = config["offline"]["batch_size"]
    return short_hash([values, data and data["sha256"]])


def _code(config: dict[str, Any]) -> dict[str, list[str]]:
    learner = _FORMAT_1_CODE["iql" if config["agent"]["kind"] == "iql" else "sac"]
    code = {"pretraining": [learner], "learner": [learner]}
    for part, texts in (("mixing rule", config["mixing"]), ("pool", config["pools"])):
        for rule in (text.partition(":")[0].partition("+")[0] for text in texts):
            built_in = rule in _FORMAT_1_RULES[part]
            code[f"{part} {rule}"] = [_FORMAT_1_CODE[part] if built_in else "unrecorded"]
    return code


def manifest_from_format_1(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    config, data = fields["config"], fields["data"]
    fields = fields | {
        "first_format": 1,
        "config": config | FORMAT_1_SETTINGS,
        "code": _code(config),
        # A run that was stopped before it had data gets its key when it has.
        "pretraining": fields["pretraining"] or (_pretraining_key(config, data) if data else ""),
    }
    if not fields["sources"]:
        return fields | {"parents": []}
    if fields["pretraining"].startswith("wsrl"):
        fields["code"]["pretraining"] = ["wsrl"]
    # A fork did not record its parent, and held the absolute path of the parent's data.
    stored, place = Path(data["path"]), folder.resolve()
    generated, parent = stored.name == "generated-data.hdf5", place.parent.parent
    if place.parent.name != "forks" or not (parent / "manifest.json").exists():
        return fields | {"parents": [str(stored.parent)] if generated else []}
    if (parent / stored.name).exists() and data["sha256"] in read_text(parent / "manifest.json"):
        data = data | {"path": f"../../{stored.name}"}
    return fields | {"data": data, "parents": ["../.."]}


def resume_point_from_format_1(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Fine-tuning had one environment, and kept neither episode ends nor metrics.

    Any other checkpoint comes back as it is.
    """
    if "buffer.rows" not in arrays or "buffer.last" in arrays:
        return arrays
    current = arrays["env.observation"]
    rows = Batch.unpack(arrays["buffer.rows"], current.shape[-1])
    size = int(arrays["buffer.size"][0])
    following = np.concatenate([rows.observations[:, 1:size], current[:, None]], axis=1)[:, :size]
    last = np.zeros(rows.masks.shape, bool)
    last[:, :size] = (rows.next_observations[:, :size] != following).any(-1)
    envs = {name: x[:, None] for name, x in arrays.items() if name.startswith("env.")}
    metrics = {f"metrics.{name}": np.zeros(len(current), np.float32) for name in _FORMAT_2_METRICS}
    return arrays | envs | metrics | {"buffer.last": last}
