"""What the loops need of an environment."""

from typing import Any, Protocol, TypeVar

import flax.struct
import jax
import jax.numpy as jnp

Tree = TypeVar("Tree")


class State(flax.struct.PyTreeNode):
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
    def first(cls, observation: jax.Array, hidden: Any) -> "State":
        zero, no = jnp.zeros((), jnp.float32), jnp.zeros((), bool)
        return cls(observation, zero, no, no, zero, jnp.zeros((), jnp.int32), hidden)

    @property
    def done(self) -> jax.Array:
        return self.terminated | self.truncated

    @property
    def broken(self) -> jax.Array:
        """The simulator gave NaN or infinity, or was given it as an action."""
        return ~(jnp.isfinite(self.observation).all(-1) & jnp.isfinite(self.reward))


class Env(Protocol):
    """Pure `reset` and `step` for one episode. Actions lie in [-1, 1].

    Under `vmap`, `active=False` marks the calls whose result is not wanted, so that an engine on
    the host can skip them. An inactive `step` returns its state unchanged.
    """

    @property
    def observation_size(self) -> int: ...
    @property
    def action_size(self) -> int: ...
    @property
    def episode_steps(self) -> int: ...
    def reset(self, key: jax.Array, active: jax.Array | bool = True) -> State: ...
    def step(self, state: State, action: jax.Array, active: jax.Array | bool = True) -> State: ...


def select(condition: jax.Array | bool, chosen: Tree, otherwise: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def restart_if_done(env: Env, state: State, key: jax.Array) -> State:
    return select(state.done, env.reset(key, state.done), state)
