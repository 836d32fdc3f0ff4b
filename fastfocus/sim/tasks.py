"""Tasks by name: the ant mazes, a user's own maze, and Gymnasium's environments."""

import dataclasses
import importlib.util
import os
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
    # Gymnasium's own wrappers around it, innermost first, as JSON pairs of name and arguments.
    wrappers: str = "[]"
    # The size of the largest action, where the environment leaves one unbounded.
    action_limit: float | None = None

    @property
    def robot(self) -> str | None:
        """Which of D4RL's locomotion robots it is, if any."""
        return name if (name := self.id.rpartition("-v")[0]) in LOCOMOTION else None

    def score(self, episode_return: float) -> float | None:
        """D4RL's normalised score, for the tasks that have one."""
        if self.robot is None:
            return None
        lowest, highest = LOCOMOTION[self.robot]
        return 100 * (episode_return - lowest) / (highest - lowest)


Task = MazeTask | GymTask


def is_maze(task: Task) -> bool:
    """One of ours, or one of Gymnasium-Robotics' with a reward only at the goal."""
    if isinstance(task, MazeTask):
        return True
    return (
        bool(re.match("(Ant|Point)Maze", task.id))
        and "dense" not in (task.id + task.options).lower()
    )


def _gymnasium_id(name: str) -> str | None:
    if importlib.util.find_spec("gymnasium"):
        from fastfocus.sim.gym_registry import registered

        if found := registered(name):
            return found
    # Starting it will name the nearest id, or the package that is missing.
    return name if re.search(r"-v\d+$", name) and not name.startswith("antmaze") else None


def find_task(name: str | os.PathLike[str]) -> Task:
    """By name, with or without D4RL's `-v2`; by the path of a `.txt` maze; or by Gymnasium id."""
    name = os.fspath(name)
    short, path = name.removesuffix("-v2"), Path(name).expanduser()
    if short in MAZE_TASKS:
        layout, *rest = MAZE_TASKS[short]
        return MazeTask(short, Maze.read(ENVS / "mazes" / f"{layout}.txt"), *rest)  # type: ignore[arg-type]
    if match := D4RL_LOCOMOTION.fullmatch(name):
        (robot,) = (robot for robot in LOCOMOTION if robot.lower() == match[1])
        return GymTask(short, f"{robot}-v4")
    if path.suffix.lower() != ".txt":
        if found := _gymnasium_id(name):
            return GymTask(found, found)
        if not path.is_file():
            raise unknown("environment", name, MAZE_TASKS)
    maze = Maze.read(path)
    return MazeTask(path.stem, maze, 1000, ANYWHERE, "gG" if len(maze.cells("g")) else ANYWHERE)


def describe(task: Task) -> dict[str, Any]:
    """Plain data from which `from_description` rebuilds the task, with no other file."""
    fields = dataclasses.asdict(task)
    if isinstance(task, MazeTask):
        fields["maze"] = list(task.maze.rows)
    # Cached data is named by this, so fields that were added later appear only when they are set.
    later = {"fixed_goal": False, "navigate": False, "wrappers": "[]", "action_limit": None}
    return {name: x for name, x in fields.items() if name not in later or x != later[name]}


def from_description(fields: dict[str, Any]) -> Task:
    if "maze" in fields:
        fields = fields | {"maze": Maze(tuple(fields["maze"]))}
        return MazeTask(**fields)
    return GymTask(**fields)


def build_env(task: Task, rules: settings.Task, physics: str = "auto", threads: int = 0) -> "Env":
    if isinstance(task, GymTask):
        from fastfocus.sim.gym_env import gym_env

        return gym_env(task, rules.episode_steps)
    from fastfocus.sim.antmaze import AntMaze, make_engine

    steps = rules.episode_steps or task.episode_steps
    if task.fixed_goal and rules.goal != settings.Task.goal:
        raise InputError(
            f"The goal of {task.name} is fixed, so it cannot be drawn as {rules.goal} draws it. "
            "Choose one of D4RL's tasks with --env."
        )
    goal = "fixed" if task.fixed_goal else rules.goal
    return AntMaze(task.maze, make_engine(physics, threads), steps, goal)


def require_ant_maze(task: Task, **chosen: bool) -> None:
    """Refuses the options that were `chosen`, in any other task."""
    for option, is_chosen in chosen.items():
        if is_chosen and not isinstance(task, MazeTask):
            raise InputError(f"--{option} applies only in the ant mazes, not in {task.name}.")


def make_env(
    name: str, physics: str = "auto", *, goal: str = "d4rl", episode_steps: int | None = None
) -> "Env":
    """A task as pure `reset` and `step` functions, which work under `jit` and `vmap`."""
    if goal not in ("d4rl", "wsrl"):
        raise unknown("goal", goal, ("d4rl", "wsrl"))
    rules = settings.Task(goal=goal, episode_steps=episode_steps)  # type: ignore[arg-type]
    if episode_steps is not None and episode_steps < 1:
        raise InputError(f"episode_steps must be at least 1, not {episode_steps}.")
    task = find_task(name)
    require_ant_maze(task, physics=physics == "mjx", goal=goal != settings.Task.goal)
    return build_env(task, rules, physics)
