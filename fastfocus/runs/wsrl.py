"""WSRL's own checkpoints, of any width and depth."""

import dataclasses
from pathlib import Path
from typing import Any

import flax.serialization
import numpy as np
import optax

from fastfocus.agents.interface import LearnerState
from fastfocus.config.learners import EnsembleSettings
from fastfocus.errors import InputError
from fastfocus.transitions import Scaling

_MODULES = {
    "actor": "actor",
    "critic": "critic",
    "temperature": "temperature",
    "multiplier": "cql_alpha_lagrange",
}
_RENAMED = {"network": "trunk", "Dense_0": "output", "Dense_1": "spread", "log_stds": "log_std"}


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    state: LearnerState
    step: int
    # The settings that its arrays show, by dotted name.
    shape: dict[str, Any]


def checkpoint_file(path: Path) -> Path | None:
    """Flax writes a checkpoint as one file, or as a folder that holds one called `checkpoint`."""
    file = path / "checkpoint" if path.is_dir() else path
    return file if file.is_file() else None


def convert(module: dict[str, Any]) -> Any:
    """One of WSRL's modules, or a gradient or moment of it, under our names."""
    if "lagrange" in module:
        return np.asarray(module["lagrange"], np.float32)
    return {_RENAMED[name]: values for name, values in module.items()}


def _widths(trunk: dict[str, Any]) -> tuple[int, ...]:
    depth = sum(name.startswith("Dense_") for name in trunk)
    return tuple(trunk[f"Dense_{layer}"]["bias"].shape[-1] for layer in range(depth))


def _learner(state: dict[str, Any]) -> LearnerState:
    params, moments = {}, {}
    for part, module in _MODULES.items():
        key = f"modules_{module}"
        if part == "multiplier" and key not in state["params"]:  # SAC, or a fixed penalty weight.
            params[part] = np.log(np.expm1(np.float32(1)))
            moments[part] = optax.ScaleByAdamState(np.int32(0), np.float32(0), np.float32(0))
            continue
        params[part] = convert(state["params"][key])
        adam = state["opt_states"][module]["inner_state"]["0"]["0"]
        count = np.asarray(adam["count"], np.int32)
        moments[part] = optax.ScaleByAdamState(
            count, convert(adam["mu"][key]), convert(adam["nu"][key])
        )
    size = len(params["actor"]["trunk"]["Dense_0"]["kernel"])
    scaling = Scaling(np.zeros(size, np.float32), np.ones(size, np.float32))  # type: ignore[arg-type]
    target = convert(state["target_params"]["modules_critic"])
    return LearnerState(params, target, moments, scaling)


def read(file: Path) -> Checkpoint:
    try:
        state = flax.serialization.msgpack_restore(file.read_bytes())["state"]
        # Lists stay lists in one of Flax's two formats; this gives them the other's keys.
        learner = _learner(flax.serialization.to_state_dict(state))
        actor, critic = (learner.params[part] for part in ("actor", "critic"))
        heads = len(critic["trunk"]["Dense_0"]["bias"])
        shape = {
            "agent.heads": heads,
            "agent.subset": min(EnsembleSettings.subset, heads),
            "agent.critic_hidden": _widths(critic["trunk"]),
            "agent.actor_hidden": _widths(actor["trunk"]),
            "agent.layer_norm": "LayerNorm_0" in critic["trunk"],
            "agent.shared_output": critic["output"]["kernel"].ndim == 2,
            "agent.state_std": "spread" in actor,
            "agent.standardize": False,
        }
        return Checkpoint(learner, int(state["step"]), shape)
    except (ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
        raise InputError(
            f"{file} is cut off, or is not WSRL's checkpoint of a SAC, CQL or Cal-QL agent: "
            f"{error!r:.100}"
        ) from None
