"""Reads what earlier formats stored as if it were today's. Reading changes nothing on disk."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fastfocus.config.learners import settings_class
from fastfocus.config.loading import fields_with
from fastfocus.errors import InputError
from fastfocus.files import read_text, short_hash
from fastfocus.tasks.interface import Task
from fastfocus.transitions import Batch

if TYPE_CHECKING:
    from fastfocus.datasets.dataset import Dataset

# Settings whose default is not what format 1 did.
FORMAT_1_SETTINGS = {"focus.definition": "equations"}
# Columns that earlier formats' tables lack, and what each of their rows would hold.
ADDED_COLUMNS = {"definition": "equations"} | dict.fromkeys(
    "return_std offline_sweep length q_start discounted_return margin_error training_episodes "
    "training_success training_return by_cv".split(),
    "",
)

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
# Versions of SAC, IQL, the pools and the mixing rules, oldest first, that in float32 give the same
# numbers on a CPU, bit for bit. Add a version only after checking that.
_SAME_NUMBERS = (
    ("2ee7b02d", "f8f36277", "fbaf48ab", "05c81f63"),
    ("f6afa0d5", "c926b5b8", "c941c201", "d934ec64"),
    ("cbe9cfee", "72058c20", "6b560ac7"),
    ("c33c6baf", "1181200a", "969464f6"),
)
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


def _manifest_from_format_1(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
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


def _manifest_from_format_2(fields: dict[str, Any]) -> dict[str, Any]:
    config = fields["config"]
    lengths = {f"{phase}.steps": config[phase]["steps"] for phase in ("offline", "online")}
    return fields | {"finished_at": [lengths] * fields["finished"]}


def _manifest_from_format_3(fields: dict[str, Any]) -> dict[str, Any]:
    """It held the settings of all four learners, of which only the run's own had any effect."""
    config, known = fields["config"], fields_with(settings_class(fields["config"]["agent"]["kind"]))
    agent = {name: x for name, x in config["agent"].items() if f"agent.{name}" in known}
    return fields | {"config": config | {"agent": agent}, "learner": {}}


def _with_latest_code(fields: dict[str, Any]) -> dict[str, Any]:
    if fields["config"]["agent"].get("precision", "float32") != "float32":
        return fields
    latest = {version: versions[-1] for versions in _SAME_NUMBERS for version in versions}
    code = {part: [latest.get(x, x) for x in own] for part, own in fields["code"].items()}
    return fields | {"code": code}


def upgrade_manifest(fields: dict[str, Any], version: int, folder: Path) -> dict[str, Any]:
    if version < 2:
        fields = _manifest_from_format_1(fields, folder)
    if version < 3:
        fields = _manifest_from_format_2(fields)
    if version < 4:
        fields = _manifest_from_format_3(fields)
    return _with_latest_code(fields)


def upgrade_resume_point(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A checkpoint of today's format comes back as it is."""
    arrays = _resume_point_from_format_1(arrays)
    if "env.hidden.actions" not in arrays:
        return arrays
    # A Gymnasium state held its actions. Its trail is worked out from the replay on restoring.
    return arrays | {"env.hidden.trail": np.zeros((*arrays["env.steps"].shape, 2), np.uint32)}


def dataset_as_format_2(path: Path, task: Task) -> "Dataset":
    """The rows that formats 1 and 2 read from a file. Runs that began with them keep them.

    They dropped a file's last row and every time-out, and knew no reward at a goal but the ant's.
    """
    from fastfocus.datasets import columns, dataset, episodes, loading

    origin, in_maze = loading.origin_of(path), task.ends_at_goal
    if origin == "Minari":
        from fastfocus.datasets import minari_data

        given = minari_data.read_columns(path)
        kept, last = np.ones_like(given["timeouts"]), given["timeouts"]
    else:
        given = columns.read_columns(path)
        if not {"terminals", "timeouts"} <= given.keys():
            raise InputError(f"{path} has no 'terminals' or no 'timeouts'.")
        kept = np.append(~given["timeouts"][:-1], False)
        last = np.append(~kept[1:], True) | given["terminals"] & (not in_maze)
    found = episodes.Episodes(kept, given["terminals"], last, np.zeros_like(kept))
    data = dataset.Dataset.of(given, found, task, origin)
    data = dataclasses.replace(data, idle_reward=0.0 if in_maze else None)
    breaks = np.append((data.next_observations[:-1] != data.observations[1:]).any(1), True)
    return dataclasses.replace(data, last=data.last | breaks, known_as=data.fingerprint())


def _resume_point_from_format_1(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Fine-tuning had one environment, and kept neither episode ends nor metrics."""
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
