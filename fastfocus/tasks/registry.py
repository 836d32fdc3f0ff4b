"""Finds a task: an ant maze, a locomotion task, a Gymnasium environment, or a user's own."""

import inspect
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastfocus.config.settings import TaskSettings
from fastfocus.errors import InputError, unknown
from fastfocus.tasks.antmaze.ogbench import OGBENCH_TASKS, OgbenchTask
from fastfocus.tasks.antmaze.task import MAZE_TASKS, MazeTask
from fastfocus.tasks.environment import Env
from fastfocus.tasks.gym.task import GymTask
from fastfocus.tasks.interface import Task
from fastfocus.tasks.locomotion.task import LOCOMOTION_TASKS, LocomotionTask
from fastfocus.tasks.registered import REGISTERED, Registration, UserTask, register_object

if TYPE_CHECKING:
    from fastfocus.datasets.dataset import Dataset


def built_in(name: str) -> Task | None:
    return MazeTask.named(name) or OgbenchTask.named(name) or LocomotionTask.named(name)


def register_task(
    name: str,
    make_env: Callable[[], Any],
    *,
    episode_steps: int | None = None,
    score_range: tuple[float, float] | None = None,
    collector: Callable[[Any, Any], Any] | None = None,
    check_data: Callable[["Dataset"], str | None] | None = None,
) -> None:
    """Makes `name` a value of `env`. `make_env()` gives a JAX, Brax or Gymnasium environment.

    `episode_steps` replaces its time limit. `score_range` has the returns to score as 0 and 100.
    `collector(key, observation)` gives an action in [-1, 1], to generate data with.
    `check_data(dataset)` gives a reason to refuse a dataset, or None.
    """
    fault = None
    if not re.fullmatch(r"[A-Za-z][\w-]*", name):
        fault = "a name is made of letters, digits, _ and -"
    elif built_in(name):
        fault = "a built-in task has that name, so choose another"
    elif not callable(make_env):
        fault = "give a class or a function that makes the environment, and not the environment"
    elif score_range and not (len(score_range) == 2 and score_range[0] < score_range[1]):
        fault = "score_range must be a lower return and a higher one"
    elif episode_steps is not None and episode_steps < 1:
        fault = "episode_steps must be at least 1"
    if fault:
        raise InputError(f"Cannot register the task '{name}': {fault}.")
    module = inspect.stack(0)[1].frame.f_globals.get("__name__")
    scores = (float(score_range[0]), float(score_range[1])) if score_range else None
    REGISTERED[name] = Registration(
        name, make_env, make_env, module, episode_steps, scores, collector, check_data
    )


def env_settings(env: Any) -> dict[str, Any]:
    """The settings that `env=` stands for. It is a name, a path, an environment or None."""
    if env is None or isinstance(env, str | os.PathLike):
        return {"env": env}
    ours = getattr(env, "fastfocus_env", env)  # As in our own BraxEnv.
    if isinstance(ours, Env) and ours.settings:
        return dict(ours.settings)
    return {"env": register_object(env)}


def find_task(env: Any) -> Task:
    """By its name, the path of a `.txt` maze, a Gymnasium id, or an environment object."""
    name = os.fspath(env_settings(env)["env"])
    path = Path(name).expanduser()
    if name in REGISTERED:
        return REGISTERED[name].task(name)
    if path.suffix.lower() != ".txt":
        if found := built_in(name) or GymTask.named(name):
            return found
        if not path.is_file():
            known = [*MAZE_TASKS, *OGBENCH_TASKS, *LOCOMOTION_TASKS, *REGISTERED]
            error = unknown("environment", name, known)
            raise InputError(f"{error} For a task of your own, give --import MODULE.")
    return MazeTask.read(path)


def from_description(fields: dict[str, Any]) -> Task:
    """Undoes `Task.describe`, with no other file, and imports nothing that it names."""
    if "maze" in fields:
        return (OgbenchTask if "style" in fields else MazeTask).from_description(fields)
    if "robot" in fields:
        return LocomotionTask(**fields)
    return (UserTask if "key" in fields else GymTask).from_description(fields)


def make_env(
    name: str, physics: str = "auto", *, goal: str = "d4rl", episode_steps: int | None = None
) -> Env:
    """A task as pure `reset` and `step` functions, which work under `jit` and `vmap`."""
    if goal not in ("d4rl", "wsrl"):
        raise unknown("goal", goal, ("d4rl", "wsrl"))
    rules = TaskSettings(goal=goal, episode_steps=episode_steps)  # type: ignore[arg-type]
    if episode_steps is not None and episode_steps < 1:
        raise InputError(f"episode_steps must be at least 1, not {episode_steps}.")
    task = find_task(name)
    task.require(physics=physics == "mjx", goal=goal != TaskSettings.goal)
    env = task.build_env(rules, physics)
    chosen = {"task.goal": goal, "task.episode_steps": episode_steps, "physics": physics}
    chosen = {key: x for key, x in chosen.items() if x not in (TaskSettings.goal, None, "auto")}
    vars(env)["settings"] = env_settings(name) | chosen
    return env
