"""What SAC and IQL share: their networks' settings, a Gaussian actor, and Adam for each part."""

from collections.abc import Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax

from fastfocus import blocks
from fastfocus.agents import losses
from fastfocus.agents.gaussian import Gaussian
from fastfocus.agents.interface import Learner, LearnerState, Params
from fastfocus.agents.network_settings import NetworkSettings
from fastfocus.agents.networks import Networks
from fastfocus.config.declaring import declare
from fastfocus.config.learners import PRETRAINING
from fastfocus.config.needs import Need, Use
from fastfocus.transitions import Batch


def _has_rows_to_clone(use: Use) -> bool:
    agent: Any = use.config.agent
    without_offline_rows = set(use.config.mixing) <= {"none", "fixed:0"}
    return use.pretrains or agent.cloning_rows == "all" or not without_offline_rows


def _clones(use: Use) -> bool:
    agent: Any = use.config.agent
    sweeps = (*use.config.sweep, *use.config.offline.sweep)
    return agent.cloning > 0 or any(text.startswith("agent.cloning=") for text in sweeps)


_ROWS_TO_CLONE = Need(
    "where batches hold offline rows, or with agent.cloning_rows all", _has_rows_to_clone
)
_CLONING = Need("when agent.cloning is above 0", _clones)


class ActorCriticSettings(NetworkSettings):
    # The step of the target critic towards the critic, after each update.
    polyak: float = declare(0.005, PRETRAINING, traced=True, highest=1)
    # Adam's learning rate for the actor.
    actor_rate: float = declare(1e-4, PRETRAINING, traced=True)
    # Adam's learning rate for the critic, and for IQL's value network.
    critic_rate: float = declare(3e-4, PRETRAINING, traced=True)
    # The weight of a behaviour-cloning term in the actor's loss: the squared distance from the
    # policy's action to the batch's.
    cloning: float = declare(0.0, PRETRAINING, traced=True, needs=_ROWS_TO_CLONE, learners_own=True)
    # The transitions that are cloned. With `offline`, the term's strength depends on the mixing
    # rule.
    cloning_rows: Literal["offline", "all"] = declare("offline", PRETRAINING, needs=_CLONING)
    # The policy's action in the cloning term: its mode, or a sample.
    cloning_action: Literal["mode", "sample"] = declare("mode", PRETRAINING, needs=_CLONING)

    def additions(self) -> list[str]:
        return super().additions() + ["a cloning term"] * (self.cloning > 0)


class ActorCritic(Learner):
    """Its `params` are by part, such as "actor" and "critic". Its `target` is the critic's."""

    optimiser = optax.scale_by_adam()
    # Whether actions are the tanh of the Gaussian. Otherwise they are clipped.
    squashed = True

    @property
    def networks(self) -> Networks:
        return Networks(self.settings, self.observation_size, self.action_size, self.squashed)

    def first_state(self, params: dict[str, Params]) -> LearnerState:
        moments = {part: self.optimiser.init(values) for part, values in params.items()}
        return LearnerState(params, params["critic"], moments)

    def rate(self, part: str) -> jax.Array:
        return getattr(self.settings, f"{part}_rate")

    def descend(self, state: LearnerState, gradients: Mapping[str, Params]) -> LearnerState:
        """One Adam step for each part that has a gradient."""
        params, moments = dict(state.params), dict(state.moments)
        for part, gradient in gradients.items():
            direction, moments[part] = self.optimiser.update(gradient, moments[part])
            params[part] = optax.tree.add_scale(params[part], -self.rate(part), direction)
        return state.replace(params=params, moments=moments)

    def move_target(self, state: LearnerState) -> LearnerState:
        polyak = self.settings.polyak
        return state.replace(
            target=optax.incremental_update(state.params["critic"], state.target, polyak)
        )

    def cloning_loss(self, policy: Gaussian, noise: jax.Array, batch: Batch) -> jax.Array:
        """The term that holds the policy near the batch's actions, times its weight."""
        settings = self.settings
        own = policy.mode if settings.cloning_action == "mode" else policy.sample(noise)[0]
        cloned = batch.offline if settings.cloning_rows == "offline" else jnp.ones(len(own))
        return settings.cloning * losses.cloning(own, batch.actions, cloned)

    def act(
        self, key: jax.Array, state: LearnerState, observations: jax.Array, explore: bool
    ) -> jax.Array:
        policy = self.networks.policy(state.params["actor"], observations)
        noise = jax.random.normal(key, policy.mean.shape)
        return policy.sample(noise)[0] if explore else policy.mode

    def q(self, state: LearnerState, observations: jax.Array, actions: jax.Array) -> jax.Array:
        return self.networks.q(state.params["critic"], observations, actions)

    def target_q(
        self, state: LearnerState, observations: jax.Array, actions: jax.Array
    ) -> jax.Array:
        return self.networks.q(state.target, observations, actions)

    def sampled_actions(self, online: bool) -> int:
        """How many actions the drawn heads score for each row."""
        return 1

    def working_floats(self, rows: int, online: bool) -> int:
        settings = self.settings
        passes = settings.heads + settings.subset * self.sampled_actions(online)
        # On a CPU hidden layers are worked through in small blocks, and only inputs are held whole.
        hidden = 0 if blocks.on_cpu() else 3 * sum(settings.critic_hidden)
        return rows * (passes * (self.observation_size + hidden) + 2 * sum(settings.actor_hidden))
