"""Finds and starts registered Gymnasium environments, and reads their spaces."""

import contextlib
import importlib.util
import io
import json
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastfocus.errors import InputError, needs_extra, unknown
from fastfocus.tasks.gym import kitchen
from fastfocus.tasks.gym.task import KITCHEN, GymTask
from fastfocus.tasks.interface import Spaces

with needs_extra("gym", "Gymnasium environments"):
    import gymnasium
    from gymnasium import spaces

_ROBOTICS = ("AntMaze", "PointMaze", "Adroit", "Fetch", "Franka", "Hand")
# Bounds this large stand for none.
_HUGE = 1e30


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
        yield


def _latest(name: str) -> str | None:
    if name in gymnasium.registry:
        return name
    versions = {
        spec.version or 0: key
        for key, spec in gymnasium.registry.items()
        if key == f"{name}-v{spec.version}"
    }
    return versions[max(versions)] if versions else None


def registered(name: str) -> str | None:
    """The id of that name, or with no version its latest. Nothing that a name holds is imported."""
    if not _latest(name) and importlib.util.find_spec("gymnasium_robotics"):
        with _quietly():
            importlib.import_module("gymnasium_robotics")
    return _latest(name)


def spec_of(name: str) -> gymnasium.envs.registration.EnvSpec:
    if found := registered(name):
        return gymnasium.registry[found]
    if name.startswith(_ROBOTICS):
        with needs_extra("gym", name):
            importlib.import_module("gymnasium_robotics")
    error = unknown("Gymnasium environment", name, gymnasium.registry)
    raise InputError(f"{error} If a package registers it, give that package with --import.")


def make(task: GymTask) -> gymnasium.Env[Any, Any]:
    spec = spec_of(task.id)
    if task.family == KITCHEN:
        kitchen.mend()
    try:
        with _quietly():
            options = {"disable_env_checker": True} | json.loads(task.options)
            env = gymnasium.make(spec.id, task.episode_steps, **options)
            for name, arguments in json.loads(task.wrappers):
                env = getattr(gymnasium.wrappers, name)(env, **arguments)
            env.reset(seed=0)
    except Exception as error:  # Whatever the environment's own code raises.
        cause = str(error) or type(error).__name__
        raise InputError(f"{task.id} cannot be started: {cause}") from None
    return env


def _continuous(space: gymnasium.Space[Any]) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return all(map(_continuous, space.values() if isinstance(space, spaces.Dict) else space))
    return isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)


def action_bounds(owner: object, space: gymnasium.Space[Any]) -> np.ndarray:
    """(2, actions): the lowest and highest of each number of an action, which may be infinite."""
    if not _continuous(space):
        raise InputError(f"{owner} has actions {space}; they must be continuous.")
    flat: Any = spaces.flatten_space(space)
    bounds = np.stack([flat.low, flat.high]).astype(np.result_type(flat.dtype, np.float32))
    return np.where(np.abs(bounds) < _HUGE, bounds, np.copysign(np.inf, bounds))


def observation_size(owner: object, space: gymnasium.Space[Any]) -> int:
    if not space.is_np_flattenable:
        raise InputError(f"{owner} has observations {space}; they must be of a fixed size.")
    return spaces.flatdim(space)


def _time_limits(env: Any) -> Iterator[Any]:
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            yield env
        env = env.env


def time_limit(env: Any) -> int | None:
    return min((each._max_episode_steps for each in _time_limits(env)), default=None)


def with_time_limit(env: Any, steps: int | None) -> Any:
    """`env` itself is changed, since a limit inside it would also end a longer episode."""
    if steps is None:
        return env
    for each in _time_limits(env):
        each._max_episode_steps = steps
    return env if time_limit(env) else gymnasium.wrappers.TimeLimit(env, steps)


def spaces_of(name: str, env: Any) -> Spaces:
    size = observation_size(name, env.observation_space)
    return Spaces(size, action_bounds(name, env.action_space), time_limit(env), env)
