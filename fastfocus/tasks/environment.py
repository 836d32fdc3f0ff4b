"""What the loops need of an environment."""

import abc
import math
from collections.abc import Callable, Mapping
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from fastfocus.blocks import select


class EnvState(flax.struct.PyTreeNode):
    observation: jax.Array
    reward: jax.Array
    # The task ended: nothing is bootstrapped past this step.
    terminated: jax.Array
    # Time ran out. `observation` is still the true last one; nothing resets by itself.
    truncated: jax.Array
    # 1 once the task has been achieved, else 0; NaN in a task that has no notion of success.
    success: jax.Array
    steps: jax.Array
    # What the environment needs to go on, and the agent does not see.
    hidden: Any

    @classmethod
    def first(
        cls, observation: jax.Array, hidden: Any = None, success: float = math.nan
    ) -> "EnvState":
        """The state that starts an episode."""
        zero, no = jnp.zeros((), jnp.float32), jnp.zeros((), bool)
        return cls(
            observation, zero, no, no, jnp.float32(success), jnp.zeros((), jnp.int32), hidden
        )

    @property
    def done(self) -> jax.Array:
        return self.terminated | self.truncated

    @property
    def broken(self) -> jax.Array:
        """The simulator gave NaN or infinity, or was given it as an action."""
        return ~(jnp.isfinite(self.observation).all(-1) & jnp.isfinite(self.reward))


class Env(abc.ABC):
    """Pure `reset` and `step` for one episode. Actions lie in [-1, 1].

    Under `vmap`, `active=False` marks the calls whose result is not wanted, so that an engine on
    the host can skip them. An inactive `step` returns its state unchanged.
    """

    observation_size: int
    action_size: int
    episode_steps: int
    # An action in the task's own units is centre + radius * ours.
    centre: Any = 0.0
    radius: Any = 1.0
    # What one episode holds on the host, whatever device the loop runs on.
    host_bytes = 0
    # If `make_env` made it: the settings that give a run this environment.
    settings: Mapping[str, Any] | None = None

    @abc.abstractmethod
    def reset(self, key: jax.Array, active: jax.Array | bool = True) -> EnvState: ...

    @abc.abstractmethod
    def step(
        self, state: EnvState, action: jax.Array, active: jax.Array | bool = True
    ) -> EnvState: ...

    def revived(self, states: EnvState, actions: Callable[[int, int], np.ndarray]) -> EnvState:
        """Makes stored states of (lanes, environments) fit to step in this process.

        `actions(lane, environment)` gives the actions taken so far in that episode.
        """
        return states

    def release(self) -> None:  # noqa: B027
        """Gives up any episodes that are being played on the host."""


def restart_if_done(env: Env, state: EnvState, key: jax.Array) -> EnvState:
    return select(state.done, env.reset(key, state.done), state)
