"""D4RL's locomotion tasks: their names, scores and random data."""

import dataclasses
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fastfocus.config.settings import Data, TaskSettings
from fastfocus.tasks.interface import ENGINE_NAMES, Act, Collector, Scene, Spaces, Task

# The methods import the simulator when they are called, so that a report never loads it.
if TYPE_CHECKING:
    from fastfocus.datasets.columns import Columns
    from fastfocus.tasks.locomotion.env import Locomotion

# The returns that D4RL scores as 0 and 100.
SCORES = {
    "halfcheetah": (-280.178953, 12135.0),
    "hopper": (-20.272305, 3234.3),
    "walker2d": (1.629008, 4592.3),
}
_QUALITIES = ("random", "medium", "expert", "medium-replay", "medium-expert", "full-replay")
LOCOMOTION_TASKS = [f"{robot}-{quality}-v2" for robot in SCORES for quality in _QUALITIES]
_EPISODE_STEPS = 1000


@dataclasses.dataclass(frozen=True)
class LocomotionTask(Task):
    robot: str

    settings_used = ("physics",)
    filmed = True

    @classmethod
    def named(cls, name: str) -> "LocomotionTask | None":
        """With or without D4RL's `-v2`."""
        short = name.removesuffix("-v2")
        return cls(short, re.sub("-.*", "", short)) if f"{short}-v2" in LOCOMOTION_TASKS else None

    def build_env(
        self, rules: TaskSettings, physics: str = "auto", threads: int = 0
    ) -> "Locomotion":
        from fastfocus.physics.engines import make_engine
        from fastfocus.tasks.locomotion.env import Locomotion
        from fastfocus.tasks.locomotion.robots import runner

        own = runner(self.robot)
        engine = make_engine(own.robot, physics, threads)
        return Locomotion.of(own, engine, rules.episode_steps or _EPISODE_STEPS)

    def spaces(self) -> Spaces:
        env = self.build_env(TaskSettings(), "mujoco")
        bounds = np.outer([-1, 1], np.ones(env.action_size))
        return Spaces(env.observation_size, bounds, _EPISODE_STEPS)

    def simulator(self, physics: str) -> str:
        return ENGINE_NAMES[physics]

    def idle_reward(self, rewards: np.ndarray | None) -> None:
        return None

    def score_range(self) -> tuple[float, float]:
        return SCORES[self.robot]

    def collector(self) -> Collector | None:
        from fastfocus.tasks.rollouts import random_collector

        is_random = self.name.endswith("-random")
        return random_collector(self.spaces().action_bounds.shape[1]) if is_random else None

    @property
    def data_noise(self) -> float:
        return 0.0

    def collect(self, env: Any, act: Act, data: Data) -> Iterator["Columns"]:
        from fastfocus.tasks.rollouts import episodes_side_by_side

        return episodes_side_by_side(env, act, data.rows, data.seed)

    def scene(self, observations: np.ndarray, goal: Any) -> Scene:
        """The robot's x is not observed, so it is summed from its speed."""
        from fastfocus.tasks.locomotion.robots import runner

        own = runner(self.robot)
        pose, speeds = observations[:, : len(own.rest) - 1], observations[:, len(own.rest) - 1]
        positions = np.column_stack([own.seconds * speeds.cumsum(), pose])
        return Scene(own.robot.spec().compile(), positions, own.seconds)
