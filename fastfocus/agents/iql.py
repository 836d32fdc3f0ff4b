"""Implicit Q-learning. With two heads, both drawn, it is the published algorithm."""

import dataclasses

import jax
import jax.numpy as jnp

from fastfocus.agents import losses
from fastfocus.agents.ensemble import draw_heads, regress, target_minimum
from fastfocus.agents.learner import Knobs, Learner, Metrics, cloning_loss
from fastfocus.agents.networks import Networks, Params, Scaling
from fastfocus.transitions import Batch


@dataclasses.dataclass(frozen=True)
class Iql:
    networks: Networks

    def init(self, key: jax.Array, scaling: Scaling) -> Learner:
        actor_key, critic_key, value_key = jax.random.split(key, 3)
        params = {
            "actor": self.networks.init_actor(actor_key),
            "critic": self.networks.init_critic(critic_key),
            "value": self.networks.init_head(value_key, self.networks.observation_size),
        }
        return Learner.start(params, scaling)

    def update(
        self, key: jax.Array, learner: Learner, batch: Batch, pool: jax.Array, knobs: Knobs
    ) -> tuple[Learner, Metrics]:
        """V first; then the actor and Q against the new V; then the target."""
        networks, settings = self.networks, self.networks.settings
        batch = learner.model.scaled(batch)
        chosen = draw_heads(key, pool, settings)
        (target_q,) = target_minimum(
            networks, learner.model.target, chosen, batch.observations, batch.actions[None]
        )

        def advantages(value: Params) -> jax.Array:
            return target_q - networks.head(value, batch.observations)

        value_loss, value_gradient = jax.value_and_grad(
            lambda value: losses.expectile(advantages(value), knobs.expectile)
        )(learner.model.params["value"])
        learner = learner.descend({"value": value_gradient}, knobs)
        params = learner.model.params

        def loss(actor: Params) -> jax.Array:
            policy = networks.policy(actor, batch.observations)
            log_probs, weights = policy.log_prob(batch.actions), advantages(params["value"])
            improve = losses.advantage_weighted(log_probs, weights, knobs.advantage_scale)
            noise = jax.random.normal(jax.random.fold_in(key, 1), batch.actions.shape)
            return improve + knobs.cloning * cloning_loss(settings, policy, noise, batch)

        actor_loss, actor_gradient = jax.value_and_grad(loss)(params["actor"])
        next_values = networks.head(params["value"], batch.next_observations)
        targets = losses.bootstrap(batch.rewards, batch.masks, next_values, settings.discount)
        heads, q = regress(networks, params["critic"], batch, targets, jnp.zeros(settings.heads))
        gradients = {"actor": actor_gradient, "critic": networks.unstacked(heads)}
        metrics = Metrics.zeros().replace(
            q=q.mean(), td_loss=losses.td(q, targets), actor_loss=actor_loss, value_loss=value_loss
        )
        return learner.descend(gradients, knobs).move_target(knobs), metrics

    def pretrain(
        self, key: jax.Array, learner: Learner, batch: Batch, knobs: Knobs
    ) -> tuple[Learner, Metrics]:
        return self.update(key, learner, batch, jnp.ones(self.networks.settings.heads, bool), knobs)

    def finetune(
        self, key: jax.Array, learner: Learner, batch: Batch, pool: jax.Array, knobs: Knobs
    ) -> tuple[Learner, Metrics]:
        slices = (jax.random.split(key, len(pool)), batch, pool)
        learner, metrics = jax.lax.scan(
            lambda now, x: self.update(x[0], now, x[1], x[2], knobs), learner, slices
        )
        return learner, jax.tree.map(jnp.mean, metrics)
