"""Offline-to-online RL with many seeds side by side: Cal-QL + REDQ, FOCUS and ROAD."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # So that the types in a learner's file are checked.
    from fastfocus.agents.interface import Learner as Learner
    from fastfocus.agents.interface import LearnerState as LearnerState
    from fastfocus.agents.interface import UpdateContext as UpdateContext
    from fastfocus.agents.mlp import MLP as MLP
    from fastfocus.agents.mlp import Ensemble as Ensemble
    from fastfocus.agents.registry import register_agent as register_agent
    from fastfocus.config.declaring import setting as setting
    from fastfocus.config.learners import EnsembleSettings as EnsembleSettings
    from fastfocus.config.learners import LearnerSettings as LearnerSettings
    from fastfocus.transitions import Batch as Batch

# The module of each public name. It is imported on first use, so that a command loads only its own.
HOMES = {
    "train_run": "commands.train_run",
    "finetune_run": "commands.finetune_run",
    "audit_checkpoints": "commands.audit_checkpoints",
    "evaluate_run": "commands.evaluate_run",
    "write_report": "commands.write_report",
    "generate_dataset": "commands.generate_dataset",
    "inspect_dataset": "commands.inspect_dataset",
    "train_walker": "commands.train_walker",
    "load_policy": "commands.load_policy",
    "load_config": "config.presets",
    "load_dataset": "datasets.loading",
    "make_env": "tasks.registry",
    "register_task": "tasks.registry",
    "EnvState": "tasks.environment",
    "BraxEnv": "tasks.antmaze.brax_env",
    "register_agent": "agents.registry",
    "Learner": "agents.interface",
    "LearnerState": "agents.interface",
    "UpdateContext": "agents.interface",
    "LearnerSettings": "config.learners",
    "EnsembleSettings": "config.learners",
    "setting": "config.declaring",
    "Batch": "transitions",
    "MLP": "agents.mlp",
    "Ensemble": "agents.mlp",
    "register_pool": "focus.pools",
    "register_mixing": "replay.mixing",
    "Run": "runs.folder",
    "InputError": "errors",
    "Stopped": "errors",
}
__all__ = list(HOMES)


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"module 'fastfocus' has no attribute '{name}'")
    return getattr(importlib.import_module(f"fastfocus.{HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
