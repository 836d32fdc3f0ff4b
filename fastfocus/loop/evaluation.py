"""Evaluation episodes, in which the policy does not explore, for one lane."""

import dataclasses

import flax.struct
import jax
import jax.numpy as jnp

from fastfocus.agents.model import Model
from fastfocus.config.declaring import MAX_COUNT
from fastfocus.lanes.layout import any_lane
from fastfocus.randomness import key_for
from fastfocus.tasks.environment import Env, EnvState

TRACED_EPISODES = 4


class Episodes(flax.struct.PyTreeNode):
    states: EnvState
    # Sums of the environment's own rewards. NaN for an episode that broke the simulator.
    returns: jax.Array
    # The same, discounted as the learner's targets are.
    discounted: jax.Array
    # (time, TRACED_EPISODES, traced): the start of each observation of the first few episodes.
    trace: jax.Array
    # For a policy that draws noise even when it does not explore.
    key: jax.Array


@dataclasses.dataclass(frozen=True)
class EvaluationLoop:
    env: Env
    episodes: int
    # How many numbers of each observation to record.
    traced: int

    def start(
        self, seed: jax.Array, step: jax.Array, wanted: jax.Array, stream: jax.Array
    ) -> Episodes:
        """A lane that is not `wanted` starts with its episodes over, and costs nothing."""
        key = key_for(seed, stream, step)
        states = jax.vmap(lambda number: self.env.reset(jax.random.fold_in(key, number), wanted))(
            jnp.arange(self.episodes)
        )
        seen = states.observation[:TRACED_EPISODES, : self.traced]
        return Episodes(
            states.replace(truncated=states.truncated | ~wanted),
            jnp.zeros(self.episodes),
            jnp.zeros(self.episodes),
            jax.lax.broadcast(seen, [self.env.episode_steps + 1]),
            jax.random.fold_in(key, MAX_COUNT),  # No episode has this number.
        )

    def predicted(self, first: Episodes, model: Model) -> jax.Array:
        """The heads' mean Q for the first action of each episode."""
        seen = first.states.observation
        return model.q(seen, model.act(seen, jax.random.fold_in(first.key, 0))).mean(0)

    def chunk(self, now: Episodes, model: Model, first: jax.Array, count: jax.Array) -> Episodes:
        def going(carry: tuple[jax.Array, Episodes]) -> jax.Array:
            return (carry[0] < first + count) & any_lane(~carry[1].states.done.all())

        def step(carry: tuple[jax.Array, Episodes]) -> tuple[jax.Array, Episodes]:
            time, now = carry
            active = ~now.states.done
            actions = model.act(now.states.observation, jax.random.fold_in(now.key, time))
            states = jax.vmap(self.env.step)(now.states, actions, active)
            trace = now.trace.at[time + 1].set(states.observation[:TRACED_EPISODES, : self.traced])
            rewards = jnp.where(active, states.reward, 0)
            return time + 1, Episodes(
                states.replace(truncated=states.truncated | states.broken),
                jnp.where(states.broken, jnp.nan, now.returns + rewards),
                now.discounted + model.learner.settings.discount**time * rewards,
                trace,
                now.key,
            )

        return jax.lax.while_loop(going, step, (first, now))[1]
