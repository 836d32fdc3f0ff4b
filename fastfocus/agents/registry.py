"""Registers learners, ours and users' alike, and builds the one that a config asks for."""

import inspect
import re

from fastfocus import code_hashes
from fastfocus.agents.interface import METRICS, Learner
from fastfocus.config import learners
from fastfocus.config.learners import EnsembleSettings, LearnerSettings
from fastfocus.config.loading import convert, fields_with
from fastfocus.config.settings import Config, Online
from fastfocus.errors import InputError

# The loops reach a learner through these, and the buffer makes its n-step rows.
_SHARED_CODE = ("fastfocus.agents.model", "fastfocus.replay.buffer")
# Columns that mean something else in a run's tables.
_TAKEN_COLUMNS = (
    *("phase", "seed", "checkpoint", "pool", "mixing", "sweep", "offline_sweep", "step", "health"),
    *("episode", "episodes", "head", "heads", "definition", "x", "y", *METRICS),
    *("training_episodes", "training_success", "training_return", "by_cv"),
)


def _settings_fault(settings: type) -> str | None:
    if not (isinstance(settings, type) and issubclass(settings, LearnerSettings)):
        return "its Settings must derive from fastfocus.LearnerSettings or EnsembleSettings"
    for name, field in fields_with(settings).items():
        if not name.startswith("agent."):
            continue
        if field.declared.traced and field.type not in (int, float):
            return f"{name} is traced, so its type must be float or int"
        try:
            convert(field.default, field.type)
        except (ValueError, TypeError):
            return (
                f"{name} needs a default of its type, which must be int, float, bool, str, a "
                "Literal, `tuple[int, ...]` or the like, or one of those `| None`"
            )
    return None


def _fault(name: str, learner: type[Learner]) -> str | None:
    if not (isinstance(learner, type) and issubclass(learner, Learner)):
        return "give a subclass of fastfocus.Learner, and not an instance"
    if not re.fullmatch(r"[A-Za-z][\w-]*", name):
        return "a name is made of letters, digits, _ and -"
    if learners.BUILT_IN_LEARNERS.get(name, learner.__module__) != learner.__module__:
        return "a built-in learner has that name, so choose another"
    if inspect.isabstract(learner):
        return f"it lacks the method `{min(learner.__abstractmethods__)}`"
    if fault := _settings_fault(learner.Settings):
        return fault
    if issubclass(learner.Settings, EnsembleSettings) and learner.target_q is Learner.target_q:
        return "it has an ensemble, so the audit needs its method `target_q`"
    names = learner.extra_metrics
    if isinstance(names, str) or not all(
        x.isidentifier() and x not in _TAKEN_COLUMNS for x in names
    ):
        return "extra_metrics must be a tuple of plain names that training.csv does not yet have"
    return None


def register_agent(name: str, learner: type[Learner]) -> None:
    """Makes `name` a value of `agent.kind`, and the fields of `learner.Settings` its settings."""
    if fault := _fault(name, learner):
        raise InputError(f"Cannot register the learner '{name}': {fault}.")
    learners.REGISTERED[name] = learner


def is_built_in(kind: str) -> bool:
    return kind in learners.BUILT_IN_LEARNERS


def learner_code(kind: str) -> str:
    """A hash that changes when the learner's code does."""
    learner = learners.learner_class(kind)
    if is_built_in(kind):
        return code_hashes.of_modules(learner.__module__, *_SHARED_CODE)
    ours = [each.__module__ for each in learner.__mro__ if each.__module__.startswith("fastfocus.")]
    shared = code_hashes.of_modules(*ours, "fastfocus.agents.mlp", *_SHARED_CODE)
    return code_hashes.of_functions(learner, shared)


def make_learner(config: Config, observation_size: int, action_size: int) -> Learner:
    agent = config.agent
    online = {name: getattr(config.online, name) for name in agent.online_settings()}
    return learners.learner_class(agent.kind)(
        agent,
        observation_size,
        action_size,
        Online(**online),
        learner_code(agent.kind),
    )
