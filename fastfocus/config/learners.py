"""The settings that every learner has, and the learner class that each `agent.kind` names."""

import dataclasses
import importlib
from collections.abc import Mapping
from typing import Any, dataclass_transform

from fastfocus.config.declaring import Affects, declare
from fastfocus.errors import InputError, unknown

# The module that registers each of our learners. It is imported when the learner is first used.
BUILT_IN_LEARNERS = {
    kind: f"fastfocus.agents.{module}"
    for module, kinds in {
        "sac": ("calql", "cql", "sac"),
        **{name: (name,) for name in ("iql", "rebrac", "fql", "pex")},
    }.items()
    for kind in kinds
}
# `register_agent` adds to it.
REGISTERED: dict[str, Any] = {}
PRETRAINING = Affects.PRETRAINING


@dataclass_transform(frozen_default=True)
class _Frozen:
    """Every subclass is a frozen dataclass. A new default keeps an inherited field's range."""

    def __init_subclass__(cls) -> None:
        for name, inherited in getattr(cls, "__dataclass_fields__", {}).items():
            if name in vars(cls) and not isinstance(default := vars(cls)[name], dataclasses.Field):
                cls.__annotations__.setdefault(name, inherited.type)
                setattr(cls, name, dataclasses.field(default=default, metadata=inherited.metadata))
        dataclasses.dataclass(frozen=True)(cls)


class LearnerSettings(_Frozen):
    # The learner: calql, cql, sac, iql, rebrac, fql, pex, or one that you registered.
    kind: str = declare("calql", PRETRAINING)
    # Standardise observations by the dataset's mean and standard deviation.
    standardize: bool = declare(False, PRETRAINING, fixed=True)
    # The discount factor.
    discount: float = declare(0.99, PRETRAINING)
    # Rewards that a TD target sums before it bootstraps. Fewer are used where an episode ends.
    n_step: int = declare(1, PRETRAINING, highest=1000)

    def check(self) -> None:
        """Raises InputError for values that cannot go together."""

    def online_settings(self) -> tuple[str, ...]:
        """Which of online.actor_rows, idle_ticks, penalty and target_samples the learner reads."""
        return ()

    def automatic(self, on_cpu: bool) -> dict[str, Any]:
        """The value on this device of each setting that can be `auto`."""
        return {}

    @property
    def number_type(self) -> str:
        """The type that its networks compute in."""
        return "float32"

    def in_float32(self) -> "LearnerSettings":
        return self

    def additions(self) -> list[str]:
        """What these settings add to the published algorithm, in words."""
        return [f"{self.n_step}-step targets"] * (self.n_step > 1)


class EnsembleSettings(LearnerSettings):
    # Q-functions ("heads") in the critic ensemble (H).
    heads: int = declare(2, PRETRAINING, fixed=True, highest=1000)
    # Heads drawn at random for each TD target, and for each conservative penalty (M).
    subset: int = declare(2, PRETRAINING)
    # Draw those heads with replacement, as WSRL does.
    replacement: bool = declare(False, PRETRAINING)


def learner_class(kind: str) -> Any:
    if kind in BUILT_IN_LEARNERS:
        importlib.import_module(BUILT_IN_LEARNERS[kind])
    if kind not in REGISTERED:
        error = unknown("learner", kind, kinds())
        raise InputError(f"{error} For a learner of your own, give --import MODULE.")
    return REGISTERED[kind]


def kinds() -> list[str]:
    return list(BUILT_IN_LEARNERS | REGISTERED)


def settings_class(kind: str) -> type[LearnerSettings]:
    return learner_class(kind).Settings


def _stored_type(value: Any) -> Any:
    if isinstance(value, list):
        return tuple[_stored_type(value[0] if value else ""), ...]  # type: ignore[misc]
    return str | None if value is None else type(value)


def settings_for_stored(values: Mapping[str, Any], has_ensemble: bool) -> LearnerSettings:
    """Default settings that have a field for each of a stored run's `values`.

    So a run opens even if its learner is not imported, or has since lost a setting.
    """
    kind, common = values["kind"], EnsembleSettings if has_ensemble else LearnerSettings
    base = settings_class(kind) if kind in kinds() else common
    known = {field.name for field in dataclasses.fields(base)}
    if types := {name: _stored_type(x) for name, x in values.items() if name not in known}:
        base = type("StoredSettings", (base,), {"__annotations__": types, **dict.fromkeys(types)})
    return base(kind=kind)
