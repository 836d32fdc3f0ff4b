"""Offline-to-online RL with many seeds side by side: Cal-QL + REDQ, FOCUS and ROAD."""

import importlib
from typing import Any

# Imported on first use, so that `--help` does not wait for JAX.
_HOMES = {
    "train_run": "api",
    "finetune_run": "api",
    "audit_checkpoints": "study.auditing",
    "evaluate_run": "study.evaluating",
    "write_report": "reporting.page",
    "generate_dataset": "study.data_jobs",
    "inspect_dataset": "study.data_jobs",
    "train_walker": "study.data_jobs",
    "load_config": "config.presets",
    "load_dataset": "datasets.loading",
    "make_env": "sim.tasks",
    "BraxEnv": "sim.brax_env",
    "register_pool": "focus.pools",
    "register_mixing": "replay.mixing",
    "Run": "runs.folder",
    "InputError": "errors",
    "Stopped": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fastfocus' has no attribute '{name}'")
    return getattr(importlib.import_module(f"fastfocus.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
