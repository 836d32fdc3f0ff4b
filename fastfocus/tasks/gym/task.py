"""Registered Gymnasium environments as tasks, with D4RL's scores where it has them."""

import dataclasses
import functools
import importlib.util
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from fastfocus.config.settings import TaskSettings
from fastfocus.tasks.interface import Spaces, Task
from fastfocus.tasks.locomotion.task import SCORES

# Gymnasium is optional, so the methods import it when they are called.
if TYPE_CHECKING:
    from fastfocus.tasks.gym.env import GymEnv

# The returns that D4RL scores as 0 and 100, by an id less its version.
_LOCOMOTION = {name: SCORES[name.lower()] for name in ("HalfCheetah", "Hopper", "Walker2d")}
ADROIT = {
    "AdroitHandDoor": (-56.512833, 2880.569309),
    "AdroitHandHammer": (-274.856578, 12794.134825),
    "AdroitHandPen": (96.262799, 3076.833102),
    "AdroitHandRelocate": (-6.425911, 4233.877798),
}
KITCHEN = "FrankaKitchen"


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
    # An Adroit dataset's own returns for the scores 0 and 100, which suit its time limit.
    scores: tuple[float, float] | None = dataclasses.field(default=None, compare=False)

    @classmethod
    def from_description(cls, fields: dict[str, Any]) -> "GymTask":
        fields = fields | {"scores": tuple(fields.get("scores", ())) or None}
        return cls(**fields)

    @classmethod
    def named(cls, name: str) -> "GymTask | None":
        """By its id. One with no version means the latest."""
        if importlib.util.find_spec("gymnasium"):
            from fastfocus.tasks.gym import starting

            if found := starting.registered(name):
                return cls(found, found)
        # Starting it will name the nearest id, or the package that is missing.
        looks_like_id = re.search(r"-v\d+$", name) and not name.startswith("antmaze")
        return cls(name, name) if looks_like_id else None

    def describe(self) -> dict[str, Any]:
        later = {"wrappers": "[]", "action_limit": None, "scores": None}
        return {name: x for name, x in super().describe().items() if later.get(name, "") != x}

    def identity(self) -> dict[str, Any]:
        return {name: x for name, x in self.describe().items() if name != "scores"}

    def named_again(self, named: Task) -> Task | None:
        """It keeps the options that its dataset gave it.

        A stored run that has one of D4RL's names for a Gymnasium environment keeps that too.
        """
        return self if named.gymnasium_id == self.id or self.name != self.id else None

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
    def family(self) -> str:
        return self.id.rpartition("-v")[0]

    @property
    def maze_reward(self) -> float | None:
        """Gymnasium-Robotics' mazes count, unless their reward is dense."""
        dense = "dense" in (self.id + self.options).lower()
        return 0.0 if re.match("(Ant|Point)Maze", self.id) and not dense else None

    def idle_reward(self, rewards: np.ndarray | None) -> float | None:
        return None if self.score_range() else super().idle_reward(rewards)

    def score_range(self) -> tuple[float, float] | None:
        return self.scores or (_LOCOMOTION | ADROIT).get(self.family)

    @property
    def known_by_score(self) -> bool:
        return self.family in (KITCHEN, *ADROIT)

    def score(self, episode_return: float, success: float = 0.0) -> float | None:
        """In the kitchen it is the percentage of subtasks done, whatever the reward counts."""
        return 100 * success if self.family == KITCHEN else super().score(episode_return)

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
