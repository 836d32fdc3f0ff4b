"""The ant mazes as tasks: D4RL's, the short U, and a user's own maze."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fastfocus.config.settings import Data, TaskSettings
from fastfocus.errors import InputError
from fastfocus.files import ENVS
from fastfocus.tasks.antmaze.maze import GOAL_RADIUS, LONGEST_STRIDE, Maze
from fastfocus.tasks.interface import ENGINE_NAMES, Act, Collector, Drawing, Scene, Spaces, Task

# The methods import the simulator when they are called, so that a report never loads it.
if TYPE_CHECKING:
    from fastfocus.datasets.columns import Columns
    from fastfocus.datasets.dataset import Dataset
    from fastfocus.tasks.antmaze.env import AntMaze

SHIPPED_WALKER = ENVS / "walker.npz"
# It sticks at corners in larger mazes, but the default preset learns the short U better from it.
OPEN_FLOOR_WALKER = ENVS / "open-floor-walker.npz"
ANYWHERE = ".SGg"
# The layout, then the fields of `MazeTask` from its time limit on.
MAZE_TASKS = {
    "antmaze-umaze": ("umaze", 700, "S", "G"),
    "antmaze-umaze-diverse": ("umaze", 700, ANYWHERE, ANYWHERE),
    "antmaze-medium-play": ("medium", 1000, ANYWHERE, "g"),
    "antmaze-medium-diverse": ("medium", 1000, ANYWHERE, ANYWHERE),
    "antmaze-large-play": ("large", 1000, ANYWHERE, "gG"),
    "antmaze-large-diverse": ("large", 1000, ANYWHERE, ANYWHERE),
    "antmaze-short-u": ("short-u", 300, ANYWHERE, ANYWHERE, True, True),
}


@dataclasses.dataclass(frozen=True)
class MazeTask(Task):
    maze: Maze
    episode_steps: int
    # The marks of the cells that its generated data starts from, and heads for.
    data_starts: str
    data_goals: str
    # The goal is always its cell's centre, as in OGBench. Otherwise it is redrawn, as in D4RL.
    fixed_goal: bool = False
    # Its data heads for a new cell on each arrival, like OGBench's `navigate`.
    navigate: bool = False
    # Otherwise, the most that a waypoint is off its cell's centre along each axis, in metres. A
    # cell reaches 2, so some ants run into walls and stay stuck, as those of D4RL's clumsier
    # collector do. With no such rows, IQL's value rises towards a wall with the goal behind it.
    waypoint_spread: float = 2.5
    # The steps from an ant's arrival until it heads for another place. D4RL's ants stay for the
    # rest of the episode; IQL, trained on such rows of our walker, stalls where they loiter.
    stay: int = 50

    settings_used: ClassVar[tuple[str, ...]] = ("physics", "task.goal", "data.linger")
    ends_at_goal = True
    filmed = True
    longest_stride = LONGEST_STRIDE

    @classmethod
    def named(cls, name: str) -> "MazeTask | None":
        """With or without D4RL's `-v2`."""
        if (short := name.removesuffix("-v2")) not in MAZE_TASKS:
            return None
        layout, *rest = MAZE_TASKS[short]
        return cls(short, Maze.read(ENVS / "mazes" / f"{layout}.txt"), *rest)  # type: ignore[arg-type]

    @classmethod
    def read(cls, path: Path) -> "MazeTask":
        maze = Maze.read(path)
        return cls(path.stem, maze, 1000, ANYWHERE, "gG" if len(maze.cells("g")) else ANYWHERE)

    @classmethod
    def from_description(cls, fields: dict[str, Any]) -> "MazeTask":
        fields = fields | {"maze": Maze(tuple(fields["maze"]))}
        return cls(**fields)

    def describe(self) -> dict[str, Any]:
        fields = super().describe() | {"maze": list(self.maze.rows)}
        defaults = {field.name: field.default for field in dataclasses.fields(MazeTask)}
        return {name: x for name, x in fields.items() if (name, x) not in defaults.items()}

    def build_env(self, rules: TaskSettings, physics: str = "auto", threads: int = 0) -> "AntMaze":
        from fastfocus.physics.engines import make_engine
        from fastfocus.tasks.antmaze.ant import ANT
        from fastfocus.tasks.antmaze.env import AntMaze

        if self.fixed_goal and rules.goal != TaskSettings.goal:
            raise InputError(
                f"The goal of {self.name} is fixed, so it cannot be drawn as {rules.goal} draws "
                "it. Choose one of D4RL's tasks with --env."
            )
        goal, steps = "fixed" if self.fixed_goal else rules.goal, rules.episode_steps
        engine = make_engine(ANT, physics, threads)
        return AntMaze(self.maze, engine, steps or self.episode_steps, goal)

    def spaces(self) -> Spaces:
        from fastfocus.tasks.antmaze.env import AntMaze

        return Spaces(AntMaze.observation_size, np.outer([-1, 1], np.ones(AntMaze.action_size)))

    def simulator(self, physics: str) -> str:
        return ENGINE_NAMES[physics]

    def departure(self) -> str | None:
        return "a task of our own (D4RL's)" if self.fixed_goal else None

    @property
    def maze_reward(self) -> float:
        return 0.0

    def idle_reward(self, rewards: np.ndarray | None) -> float:
        return self.maze_reward

    def collector(self) -> Collector:
        return self.collector_from(OPEN_FLOOR_WALKER if self.navigate else SHIPPED_WALKER)

    def collector_from(self, walker: Path) -> Collector:
        from fastfocus.tasks.antmaze.walker import collector

        return collector(walker)

    def collect(self, env: Any, act: Act, data: Data) -> Iterator["Columns"]:
        from fastfocus.tasks.antmaze.collecting import maze_blocks

        return maze_blocks(env, self, act, data)

    def recipe_facts(self) -> dict[str, Any]:
        from fastfocus.tasks.antmaze.collecting import guides, moves_on

        if self.navigate:
            return {}
        facts: dict[str, Any] = {"waypoint spread": self.waypoint_spread}
        if moves_on(self):
            facts["stay"] = self.stay
        return facts | ({"guided": True} if guides(self) else {})

    def refusal_of(self, origin: str) -> str | None:
        if origin != "Minari":
            return None
        return (
            "Minari's ant is another robot (other torques, time step and axes), so it cannot be "
            f"used in {self.name}. Leave out --env to train in the dataset's own environment."
        )

    def data_fault(self, data: "Dataset") -> str | None:
        from fastfocus.tasks.antmaze import checks

        return checks.maze_fault(data, self)

    def data_facts(self, data: "Dataset") -> tuple[dict[str, str], np.ndarray]:
        from fastfocus.tasks.antmaze import checks

        return checks.facts(data)

    @property
    def drawing(self) -> Drawing:
        from fastfocus.tasks.antmaze.drawing import MazeDrawing

        return MazeDrawing(self.maze, self.fixed_goal)

    def scene(self, observations: np.ndarray, goal: Any) -> Scene:
        from fastfocus.physics.robot import WALL_HALF_SIZE
        from fastfocus.tasks.antmaze.ant import ACTION_SECONDS, ANT

        places = self.maze.centre(self.maze.cells("#"))
        walls = np.array([((*xy, WALL_HALF_SIZE[2]), WALL_HALF_SIZE) for xy in places])
        positions, goal = observations[:, : ANT.positions], np.append(goal, GOAL_RADIUS)
        return Scene(ANT.spec().compile(), positions, ACTION_SECONDS, walls, goal)
