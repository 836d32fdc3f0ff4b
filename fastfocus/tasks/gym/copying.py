"""Makes copies of one Gymnasium environment, since every episode that is played needs its own."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from fastfocus.errors import InputError

_TRIAL_STEPS = 10


def _trial(env: Any) -> list[np.ndarray]:
    """The observations and rewards of a short episode that is always the same."""
    space, actions = env.observation_space, copy.deepcopy(env.action_space)
    actions.seed(0)
    flat: Any = functools.partial(gymnasium.spaces.flatten, space)
    seen = [flat(env.reset(seed=0)[0])]
    for _ in range(_TRIAL_STEPS):
        observation, reward, terminated, truncated, _ = env.step(actions.sample())
        seen.append(np.append(flat(observation), reward))
        if terminated or truncated:
            break
    return seen


def copier(name: str, env: Any) -> tuple[Callable[[], Any], Any]:
    """A function that makes a copy of `env` as it is now, and the copy that it makes them from."""
    advice = "Give fastfocus.register_task a function that makes a new one."
    try:
        original = copy.deepcopy(env)
    except (TypeError, ValueError, NotImplementedError, RecursionError) as error:
        raise InputError(f"{name} cannot be copied ({error}). {advice}") from None
    # Gymnasium copies a MuJoCo environment by building it again, which loses later changes to it.
    theirs, ours = _trial(env), _trial(original)
    if not np.array_equal(np.concatenate(theirs), np.concatenate(ours), equal_nan=True):
        raise InputError(
            f"A copy of {name} behaves differently from it, given the same seed and actions. "
            f"{advice}"
        )
    return lambda: copy.deepcopy(original), original
