"""A user's own tasks: those that `register_task` names, and environments given as objects."""

import copy
import dataclasses
import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastfocus import code_hashes
from fastfocus.config.settings import TaskSettings
from fastfocus.errors import InputError, not_imported
from fastfocus.tasks.environment import Env
from fastfocus.tasks.interface import Collector, Spaces, Task
from fastfocus.tasks.jax_env import JaxEnv

if TYPE_CHECKING:
    from fastfocus.datasets.dataset import Dataset


@dataclasses.dataclass(frozen=True, eq=False)
class Registration:
    name: str
    make: Callable[[], Any]
    # What its code is read from: `make`, or the environment that was given.
    subject: Any
    module: str | None = None
    episode_steps: int | None = None
    score_range: tuple[float, float] | None = None
    collector: Callable[[Any, Any], Any] | None = None
    check_data: Callable[["Dataset"], str | None] | None = None

    def code(self) -> str:
        return code_hashes.of_functions(self.subject, self.episode_steps)

    def task(self, key: str) -> "UserTask":
        return UserTask(self.name, key, self.module, self.score_range)


# By name. An environment that was given as an object is under NAME@HASH.
REGISTERED: dict[str, Registration] = {}


def _is_a(env: Any, module: str) -> bool:
    """Whether it is that library's `Env`. If the library is not loaded, it cannot be."""
    return module in sys.modules and isinstance(env, sys.modules[module].Env)


def register_object(env: Any) -> str:
    """Returns its key, which differs between environments whose code or attributes do."""
    if isinstance(env, type):
        raise InputError(f"Give an environment, as in env={env.__name__}(), and not its class.")
    name = type(getattr(env, "unwrapped", env)).__name__
    if _is_a(env, "gymnasium"):
        from fastfocus.tasks.gym.copying import copier

        make, subject = copier(name, env)
    else:
        subject = copy.copy(env)  # So that a run keeps it as it was, if the user then changes it.
        make = functools.partial(copy.copy, subject)
    registration = Registration(name, make, subject)
    REGISTERED.setdefault(key := f"{name}@{registration.code()}", registration)
    return key


@functools.lru_cache(maxsize=8)
def _adapter(
    registration: Registration, code: str, episode_steps: int | None, action_limit: float | None
) -> Env:
    """One for each version of a registration, so that its compiled programs are reused."""
    name, env = registration.name, registration.make()
    steps = episode_steps or registration.episode_steps
    if _is_a(env, "gymnasium"):
        from fastfocus.tasks.gym import starting
        from fastfocus.tasks.gym.env import GymEnv

        if registration.make() is env:
            raise InputError(
                f"The function that makes {name} must give a new environment each time."
            )
        return GymEnv(
            name, lambda: starting.with_time_limit(registration.make(), steps), action_limit
        )
    if _is_a(env, "brax.envs"):
        from fastfocus.tasks.from_brax import FromBrax

        env = FromBrax(name, env)
    return JaxEnv(name, env, steps)


@dataclasses.dataclass(frozen=True)
class UserTask(Task):
    # These two say where to find its code, and are no part of what it is.
    key: str = dataclasses.field(compare=False)
    home: str | None = dataclasses.field(compare=False)
    scores: tuple[float, float] | None = None
    # See `GymTask.action_limit`.
    action_limit: float | None = None

    @classmethod
    def from_description(cls, fields: dict[str, Any]) -> "UserTask":
        fields = fields | {"scores": fields["scores"] and tuple(fields["scores"])}
        return cls(**fields)

    def identity(self) -> dict[str, Any]:
        return {name: x for name, x in self.describe().items() if name not in ("key", "home")}

    def named_again(self, named: Task) -> Task | None:
        if not isinstance(named, UserTask):
            return None
        return dataclasses.replace(self, key=named.key, home=named.home)

    @property
    def _registration(self) -> Registration:
        if found := REGISTERED.get(self.key) or REGISTERED.get(self.name):
            return found
        if self.key == self.name:
            raise not_imported("task", self.name, self.home)
        raise InputError(
            f"The task '{self.name}' was given as an object. Give it again as `env=`, or register "
            f"it as '{self.name}' in a module and give that with --import."
        )

    def code(self) -> str:
        return self._registration.code()

    def build_env(self, rules: TaskSettings, physics: str = "auto", threads: int = 0) -> Env:
        return _adapter(self._registration, self.code(), rules.episode_steps, self.action_limit)

    def spaces(self) -> Spaces:
        registration = self._registration
        if _is_a(env := registration.make(), "gymnasium"):
            from fastfocus.tasks.gym import starting

            limited = starting.with_time_limit(env, registration.episode_steps)
            return starting.spaces_of(self.name, limited)
        limit = registration.episode_steps or getattr(env, "episode_steps", None)
        own = self.build_env(TaskSettings(episode_steps=None if limit else 1))
        return Spaces(own.observation_size, np.outer([-1, 1], np.ones(own.action_size)), limit)

    def simulator(self, physics: str) -> str:
        return "its own simulator"

    def score_range(self) -> tuple[float, float] | None:
        return self.scores

    def collector(self) -> Collector | None:
        if (act := self._registration.collector) is None:
            return None
        name = f"own collector {code_hashes.of_functions(act)}"
        return Collector(name, lambda key, observation, _: act(key, observation))

    def recipe_facts(self) -> dict[str, Any]:
        return {"code": self.code()}

    def with_action_limit(self, limit: float) -> "UserTask":
        return dataclasses.replace(self, action_limit=self.action_limit or limit)

    def data_fault(self, data: "Dataset") -> str | None:
        check = self._registration.check_data
        return check(data) if check else None
