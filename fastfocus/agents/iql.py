"""Implicit Q-learning. With two heads, both drawn, it is the published algorithm."""

import jax
import jax.numpy as jnp

from fastfocus import register_agent
from fastfocus.agents import losses
from fastfocus.agents.actor_critic import ActorCritic, ActorCriticSettings
from fastfocus.agents.ensemble import regress, target_minimum
from fastfocus.agents.interface import LearnerState, Metrics, Params, UpdateContext, draw_heads
from fastfocus.config.declaring import declare
from fastfocus.config.learners import PRETRAINING
from fastfocus.transitions import Batch


class IqlSettings(ActorCriticSettings):
    # The expectile of Q that the value network learns.
    expectile: float = declare(0.9, PRETRAINING, traced=True, highest=1)
    # The inverse temperature of the advantages that weight the actor's regression.
    advantage_scale: float = declare(10.0, PRETRAINING, traced=True)
    # The dropout rate in the actor's hidden layers while it learns. IQL uses 0.1 in the kitchen.
    dropout: float = declare(0.0, PRETRAINING, highest=0.99)


class Iql(ActorCritic):
    Settings = IqlSettings
    squashed = False

    def init(self, key: jax.Array) -> LearnerState:
        actor_key, critic_key, value_key = jax.random.split(key, 3)
        params = {
            "actor": self.networks.init_actor(actor_key),
            "critic": self.networks.init_critic(critic_key),
            "value": self.networks.init_head(value_key, self.observation_size),
        }
        return self.first_state(params)

    def rate(self, part: str) -> jax.Array:
        return super().rate("critic" if part == "value" else part)

    def actions_to_imitate(
        self, key: jax.Array, state: LearnerState, batch: Batch, context: UpdateContext
    ) -> jax.Array:
        return batch.actions

    def update(
        self, key: jax.Array, state: LearnerState, batch: Batch, context: UpdateContext
    ) -> tuple[LearnerState, Metrics]:
        """V first; then the actor and Q against the new V; then the target."""
        networks, settings, observations = self.networks, self.settings, batch.observations
        noise_key, dropout_key, action_key = (jax.random.fold_in(key, n) for n in (1, 2, 3))
        chosen = draw_heads(key, context.pool, settings)

        def target_q(actions: jax.Array) -> jax.Array:
            return target_minimum(networks, state.target, chosen, observations, actions[None])[0]

        stored_q = target_q(batch.actions)
        value_loss, value_gradient = jax.value_and_grad(
            lambda value: losses.expectile(
                stored_q - networks.head(value, observations), settings.expectile
            )
        )(state.params["value"])
        state = self.descend(state, {"value": value_gradient})
        params = state.params

        actions = self.actions_to_imitate(action_key, state, batch, context)
        imitated_q = stored_q if actions is batch.actions else target_q(actions)

        def loss(actor: Params) -> jax.Array:
            policy = networks.policy(actor, observations, settings.dropout, dropout_key)
            advantages = imitated_q - networks.head(params["value"], observations)
            log_probs = policy.log_prob(actions)
            improve = losses.advantage_weighted(log_probs, advantages, settings.advantage_scale)
            noise = jax.random.normal(noise_key, batch.actions.shape)
            return improve + self.cloning_loss(policy, noise, batch)

        actor_loss, actor_gradient = jax.value_and_grad(loss)(params["actor"])

        next_values = networks.head(params["value"], batch.next_observations)
        targets = losses.bootstrap(batch.rewards, batch.masks, next_values, settings.discount)
        heads, q = regress(networks, params["critic"], batch, targets, jnp.zeros(settings.heads))
        gradients = {"actor": actor_gradient, "critic": networks.unstacked(heads)}
        metrics = {"q": q.mean(), "td_loss": losses.td(q, targets)}
        metrics |= {"actor_loss": actor_loss, "value_loss": value_loss}
        return self.move_target(self.descend(state, gradients)), metrics


register_agent("iql", Iql)
