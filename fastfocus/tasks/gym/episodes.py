"""Plays Gymnasium episodes on the host, for states that only name where they are.

A state is named by its *trail*: a hash of its episode's seed and actions, which decide all else.
Live environments wait under the trails that they have reached, so a step costs the same however
long the episode. Any other state of a recent episode is reached by replaying its actions.
"""

import collections
import dataclasses
import functools
import hashlib
import itertools
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from fastfocus.tasks.gym import kitchen

_ENDED_EPISODES_KEPT = 2000


class Outcome(NamedTuple):
    observation: np.ndarray
    reward: float
    terminated: bool
    truncated: bool
    # NaN where the environment does not say.
    success: float


def extended(trail: bytes, action: bytes) -> bytes:
    return hashlib.blake2b(trail + action, digest_size=8).digest()


def trail_of(seed: int, actions: Iterable[bytes] = ()) -> bytes:
    return functools.reduce(extended, actions, extended(b"", seed.to_bytes(4)))


@dataclasses.dataclass
class _Episode:
    seed: int
    # Each is float32 in [-1, 1].
    actions: list[bytes]
    # The environment that has taken them, if one has.
    env: Any = None


def _number(value: Any) -> float:
    """Rewards and flags come as Python's, NumPy's or JAX's scalars, or as arrays of one."""
    return float(np.asarray(value, float).item())


class Player:
    def __init__(
        self, name: str, make: Callable[[], Any], env: Any, low: np.ndarray, high: np.ndarray
    ) -> None:
        """`env` is the first of the task's environments. Actions span `low` to `high`."""
        self._name, self._make, self._low, self._high = name, make, low, high
        self.centre, self.radius = (high + low) / 2, (high - low) / 2
        self._idle = [env]
        self._waiting: dict[bytes, list[_Episode]] = collections.defaultdict(list)
        self._ended: collections.deque[_Episode] = collections.deque(maxlen=_ENDED_EPISODES_KEPT)

    def reset(self, seed: int) -> tuple[Outcome, bytes]:
        episode = _Episode(seed, [])
        observation, info = self._start(episode)
        return self._filed(episode, trail_of(seed), observation, 0, False, False, info)

    def step(self, seed: int, trail: bytes, taken: int, action: bytes) -> tuple[Outcome, bytes]:
        """One more action, from the state that `taken` actions have led to."""
        episode = self._find(seed, trail, taken)
        if episode.env is None:
            self._start(episode)
            for earlier in episode.actions:
                self._act(episode.env, earlier)
        episode.actions.append(action)
        if np.isfinite(np.frombuffer(action, np.float32)).all():
            return self._filed(episode, extended(trail, action), *self._act(episode.env, action))
        # A failed lane. Keep NaN out of the simulator.
        size = gymnasium.spaces.flatdim(episode.env.observation_space)
        self._retire(episode)
        return Outcome(np.full(size, np.nan), np.nan, False, True, np.nan), trail

    def recall(self, seed: int, actions: np.ndarray) -> bytes:
        """Makes known an episode that another process began, and returns its trail."""
        episode = _Episode(seed, [action.tobytes() for action in actions.astype(np.float32)])
        self._waiting[trail := trail_of(seed, episode.actions)].append(episode)
        return trail

    def release(self) -> None:
        """Frees the environments of episodes that were left unfinished."""
        for episode in itertools.chain(*self._waiting.values()):
            self._retire(episode)
        self._waiting.clear()

    def _find(self, seed: int, trail: bytes, taken: int) -> _Episode:
        if waiting := self._waiting.get(trail):
            if len(waiting) == 1:
                del self._waiting[trail]
            return waiting.pop()
        for each in itertools.chain(*self._waiting.values(), self._ended):
            if each.seed == seed and trail_of(seed, each.actions[:taken]) == trail:
                return _Episode(seed, each.actions[:taken])
        raise LookupError(
            f"This state of {self._name} cannot be stepped: it is from another process, or its "
            f"episode is not among the last {_ENDED_EPISODES_KEPT:,} to end."
        )

    def _start(self, episode: _Episode) -> Any:
        episode.env = self._idle.pop() if self._idle else self._make()
        return episode.env.reset(seed=episode.seed)

    def _act(self, env: Any, action: bytes) -> Any:
        own = self.centre + self.radius * np.frombuffer(action, np.float32).clip(-1, 1)
        return env.step(
            gymnasium.spaces.unflatten(env.action_space, own.clip(self._low, self._high))
        )

    def _retire(self, episode: _Episode) -> None:
        if episode.env is not None:
            self._idle.append(episode.env)
        self._ended.append(dataclasses.replace(episode, env=None))

    def _filed(
        self,
        episode: _Episode,
        trail: bytes,
        observation: Any,
        reward: Any,
        terminated: Any,
        truncated: Any,
        info: dict[str, Any],
    ) -> tuple[Outcome, bytes]:
        """Puts an episode where its next step will find it, unless it has ended."""
        flat = np.asarray(gymnasium.spaces.flatten(episode.env.observation_space, observation))
        reward, terminated = _number(reward), bool(terminated)
        if broken := not (np.isfinite(flat).all() and np.isfinite(reward)):
            warnings.warn(
                f"{self._name} gave NaN or infinity, which ends that episode.", stacklevel=1
            )
        flag = info.get("success", info.get("is_success"))
        if (success := kitchen.share_done(episode.env, info)) is None:
            success = np.nan if flag is None else float(np.all(flag))
        outcome = Outcome(
            flat, reward, terminated, (broken or bool(truncated)) and not terminated, success
        )
        if outcome.terminated or outcome.truncated:
            self._retire(episode)
        else:
            self._waiting[trail].append(episode)
        return outcome, trail
