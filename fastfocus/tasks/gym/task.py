"""Registered Gymnasium environments as tasks, with D4RL's names and scores for locomotion."""

import dataclasses
import functools
import importlib.util
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from fastfocus.config.settings import TaskSettings
from fastfocus.tasks.interface import Spaces, Task

# Gymnasium is optional, so the methods import it when they are called.
if TYPE_CHECKING:
    from fastfocus.tasks.gym.env import GymEnv

# The returns that D4RL scores as 0 and 100.
LOCOMOTION = {
    "HalfCheetah": (-280.178953, 12135.0),
    "Hopper": (-20.272305, 3234.3),
    "Walker2d": (1.629008, 4592.3),
}
D4RL_LOCOMOTION = re.compile(
    r"(halfcheetah|hopper|walker2d)-(random|medium|expert|medium-replay|medium-expert|full-replay)"
    r"(?:-v2)?"
)


@dataclasses.dataclass(frozen=True)
class GymTask(Task):
    # A registered id, and keyword arguments for it as JSON.
    id: str
    options: str = "{}"
    episode_steps: int | None = None
    # Gymnasium's own wrappers around it, innermost first, as JSON pairs of name and arguments.
    wrappers: str = "[]"
    # The size of the largest action, where the environment leaves one unbounded.
    action_limit: float | None = None

    @classmethod
    def named(cls, name: str) -> "GymTask | None":
        """By one of D4RL's locomotion names, or by an id. One with no version means the latest."""
        if match := D4RL_LOCOMOTION.fullmatch(name):
            (robot,) = (robot for robot in LOCOMOTION if robot.lower() == match[1])
            return cls(name.removesuffix("-v2"), f"{robot}-v4")
        if importlib.util.find_spec("gymnasium"):
            from fastfocus.tasks.gym import starting

            if found := starting.registered(name):
                return cls(found, found)
        # Starting it will name the nearest id, or the package that is missing.
        looks_like_id = re.search(r"-v\d+$", name) and not name.startswith("antmaze")
        return cls(name, name) if looks_like_id else None

    def describe(self) -> dict[str, Any]:
        later = {"wrappers": "[]", "action_limit": None}
        return {name: x for name, x in super().describe().items() if later.get(name, "") != x}

    def named_again(self, named: Task) -> Task | None:
        """It keeps the options that its dataset gave it."""
        return self if named.gymnasium_id == self.id else None

    def build_env(self, rules: TaskSettings, physics: str = "auto", threads: int = 0) -> "GymEnv":
        from fastfocus.tasks.gym import starting

        task = dataclasses.replace(self, episode_steps=rules.episode_steps or self.episode_steps)
        return _adapter(task, id(starting.spec_of(self.id)))[0]

    def spaces(self) -> Spaces:
        from fastfocus.tasks.gym import starting

        return starting.spaces_of(self.name, starting.make(self))

    def simulator(self, physics: str) -> str:
        return "Gymnasium"

    @property
    def gymnasium_id(self) -> str:
        return self.id

    @property
    def is_maze(self) -> bool:
        """Gymnasium-Robotics' mazes count, unless their reward is dense."""
        dense = "dense" in (self.id + self.options).lower()
        return bool(re.match("(Ant|Point)Maze", self.id)) and not dense

    def idle_reward(self, rewards: np.ndarray | None) -> float | None:
        return None if self.score_range() else super().idle_reward(rewards)

    def score_range(self) -> tuple[float, float] | None:
        return LOCOMOTION.get(self.id.rpartition("-v")[0])

    def with_action_limit(self, limit: float) -> "GymTask":
        return dataclasses.replace(self, action_limit=self.action_limit or limit)


@functools.lru_cache(maxsize=8)
def _adapter(task: GymTask, registration: int) -> tuple["GymEnv", object]:
    """One for each registration, so that its compiled programs and idle copies are reused.

    The spec is held so that its `id` is not given to another.
    """
    from fastfocus.tasks.gym import starting
    from fastfocus.tasks.gym.env import GymEnv

    env = GymEnv(task.id, functools.partial(starting.make, task), task.action_limit)
    return env, starting.spec_of(task.id)
