"""Tasks by name: the ant mazes, a user's own maze, and Gymnasium's environments."""

import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastfocus.config import settings
from fastfocus.errors import InputError, unknown
from fastfocus.files import ENVS
from fastfocus.sim.maze import Maze

if TYPE_CHECKING:
    from fastfocus.sim.interface import Env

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
class MazeTask:
    name: str
    maze: Maze
    episode_steps: int
    # The marks of the cells that its generated data starts from, and heads for.
    data_starts: str
    data_goals: str
    # The goal is always its cell's centre, as in OGBench. Otherwise it is redrawn, as in D4RL.
    fixed_goal: bool = False
    # Its data heads for a new cell on each arrival, like OGBench's `navigate`.
    navigate: bool = False


@dataclasses.dataclass(frozen=True)
class GymTask:
    name: str
    # A registered id, and keyword arguments for it as JSON.
    id: str
    options: str = "{}"
    episode_steps: int | None = None

    def score(self, episode_return: float) -> float | None:
        """D4RL's normalised score, for the tasks that have one."""
        if ends := LOCOMOTION.get(self.id.partition("-")[0]):
            return 100 * (episode_return - ends[0]) / (ends[1] - ends[0])
        return None


Task = MazeTask | GymTask


def find_task(name: str) -> Task:
    """By name, with or without D4RL's `-v2`; by the path of a `.txt` maze; or by Gymnasium id."""
    if name.lower().endswith(".txt") or Path(name).is_file():
        maze = Maze.read(Path(name))
        goals = "gG" if len(maze.cells("g")) else ANYWHERE
        return MazeTask(Path(name).stem, maze, 1000, ANYWHERE, goals)
    short = name.removesuffix("-v2")
    if short in MAZE_TASKS:
        layout, *rest = MAZE_TASKS[short]
        return MazeTask(short, Maze.read(ENVS / "mazes" / f"{layout}.txt"), *rest)  # type: ignore[arg-type]
    if match := D4RL_LOCOMOTION.fullmatch(name):
        (robot,) = (robot for robot in LOCOMOTION if robot.lower() == match[1])
        return GymTask(short, f"{robot}-v4")
    if name.startswith("antmaze") or not re.search(r"-v\d+$", name):
        raise unknown("environment", name, MAZE_TASKS)
    return GymTask(name, name)


def describe(task: Task) -> dict[str, Any]:
    """Plain data from which `from_description` rebuilds the task, with no other file."""
    fields = dataclasses.asdict(task)
    if not isinstance(task, MazeTask):
        return fields
    return {name: x for name, x in fields.items() if x is not False} | {
        "maze": list(task.maze.rows)
    }


def from_description(fields: dict[str, Any]) -> Task:
    if "maze" in fields:
        fields = fields | {"maze": Maze(tuple(fields["maze"]))}
        return MazeTask(**fields)
    return GymTask(**fields)


def build_env(task: Task, rules: settings.Task, physics: str = "auto", threads: int = 0) -> "Env":
    if isinstance(task, GymTask):
        from fastfocus.sim.gym_env import gym_env

        return gym_env(task.id, task.options, rules.episode_steps or task.episode_steps)
    from fastfocus.sim.antmaze import AntMaze, make_engine

    steps = rules.episode_steps or task.episode_steps
    if task.fixed_goal and rules.goal != settings.Task.goal:
        raise InputError(
            f"The goal of {task.name} is fixed, so it cannot be drawn as {rules.goal} draws it. "
            "Choose one of D4RL's tasks with --env."
        )
    goal = "fixed" if task.fixed_goal else rules.goal
    return AntMaze(task.maze, make_engine(physics, threads), steps, goal)


def make_env(
    name: str, physics: str = "auto", *, goal: str = "d4rl", episode_steps: int | None = None
) -> "Env":
    """A task as pure `reset` and `step` functions, which work under `jit` and `vmap`."""
    if goal not in ("d4rl", "wsrl"):
        raise unknown("goal", goal, ("d4rl", "wsrl"))
    rules = settings.Task(goal=goal, episode_steps=episode_steps)  # type: ignore[arg-type]
    return build_env(find_task(name), rules, physics)
