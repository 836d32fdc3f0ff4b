"""SAC with a REDQ ensemble. With the conservative penalty it is CQL or Cal-QL, as WSRL runs them.

Random draws are made apart from the arithmetic, so that tests can supply WSRL's own.
"""

import dataclasses
import math

import flax.struct
import jax
import jax.numpy as jnp
import optax

from fastfocus.agents import losses
from fastfocus.agents.ensemble import (
    add_to_drawn,
    draw_heads,
    regress,
    target_minimum,
    value_and_slope,
)
from fastfocus.agents.learner import Knobs, Learner, Metrics, Model, cloning_loss
from fastfocus.agents.networks import Networks, Params, Scaling
from fastfocus.agents.penalty import PenaltyDraws, soft_maxima
from fastfocus.blocks import unrolled
from fastfocus.transitions import Batch

Gradients = dict[str, Params]


class CriticDraws(flax.struct.PyTreeNode):
    target_heads: jax.Array
    # (samples, rows, actions)
    target_noise: jax.Array
    penalty: PenaltyDraws | None = None


class ActorDraws(flax.struct.PyTreeNode):
    # (rows, actions)
    noise: jax.Array
    # (samples, rows, actions), for the entropy at s'.
    entropy_noise: jax.Array


def _inverse_softplus(value: float) -> jax.Array:
    return jnp.array(value + math.log(-math.expm1(-value)), jnp.float32)


@dataclasses.dataclass(frozen=True)
class Sac:
    networks: Networks
    # How it fine-tunes; see the settings online.actor_rows, idle_ticks, penalty and target_samples.
    actor_on_all_rows: bool = True
    idle_ticks: bool = True
    online_penalty: bool = False
    online_target_samples: int | None = None

    @property
    def conservative(self) -> bool:
        return self.networks.settings.kind in ("calql", "cql")

    def init(self, key: jax.Array, scaling: Scaling) -> Learner:
        actor_key, critic_key = jax.random.split(key)
        params = {
            "actor": self.networks.init_actor(actor_key),
            "critic": self.networks.init_critic(critic_key),
            "temperature": _inverse_softplus(self.networks.settings.temperature),
            "multiplier": _inverse_softplus(1.0),
        }
        return Learner.start(params, scaling)

    def draw(
        self,
        key: jax.Array,
        rows: int,
        pool: jax.Array,
        penalised: bool,
        samples: int | None = None,
    ) -> CriticDraws:
        settings = self.networks.settings
        heads_key, noise_key, penalty_key = jax.random.split(key, 3)
        shape = (samples or settings.target_samples, rows, self.networks.action_size)
        return CriticDraws(
            target_heads=draw_heads(heads_key, pool, settings),
            target_noise=jax.random.normal(noise_key, shape),
            penalty=PenaltyDraws.draw(penalty_key, self.networks, rows) if penalised else None,
        )

    def targets(self, model: Model, batch: Batch, draws: CriticDraws) -> jax.Array:
        """y = r + discount * m * max over samples a' of min over drawn heads of Q(s', a')."""
        settings = self.networks.settings
        policy = self.networks.policy(model.params["actor"], batch.next_observations)
        actions, log_probs = policy.sample(draws.target_noise)
        q = target_minimum(
            self.networks, model.target, draws.target_heads, batch.next_observations, actions
        )
        values = q.max(0)
        if settings.entropy_backup:
            log_probs = jnp.take_along_axis(log_probs, q.argmax(0)[None], axis=0)[0]
            values -= jax.nn.softplus(model.params["temperature"]) * log_probs
        return losses.bootstrap(batch.rewards, batch.masks, values, settings.discount)

    def critic_gradients(
        self, model: Model, batch: Batch, draws: CriticDraws, knobs: Knobs
    ) -> tuple[Gradients, Metrics]:
        """Of  L_TD + weight * (D - target gap)  for the critic, and its negative for the weight."""
        networks, settings, params = self.networks, self.networks.settings, model.params
        targets = self.targets(model, batch, draws)
        gradients, metrics = {}, Metrics.zeros()
        if draws.penalty is None:
            heads, q = regress(
                networks, params["critic"], batch, targets, jnp.zeros(settings.heads)
            )
        else:
            weight = jax.nn.softplus(params["multiplier"])
            if settings.penalty_weight is not None:
                weight = jnp.float32(settings.penalty_weight)
            drawn, share = draws.penalty.heads, weight / settings.subset
            lift = share * jnp.bincount(drawn, length=settings.heads)
            heads, q = regress(networks, params["critic"], batch, targets, lift)
            policy = networks.policy(params["actor"], batch.observations)
            next_policy = networks.policy(params["actor"], batch.next_observations)
            maxima, push = soft_maxima(
                networks, params["critic"], batch, policy, next_policy, draws.penalty
            )
            heads = add_to_drawn(heads, drawn, optax.tree.scale(share, push))
            gap = maxima.mean() - q[drawn].mean()
            if settings.penalty_weight is None:
                slack = knobs.target_gap - gap
                gradients["multiplier"] = jax.grad(losses.lagrange)(params["multiplier"], slack)
            metrics = metrics.replace(gap=gap, multiplier=weight)
        gradients["critic"] = networks.unstacked(heads)
        return gradients, metrics.replace(q=q.mean(), td_loss=losses.td(q, targets))

    def actor_gradients(
        self, model: Model, batch: Batch, draws: ActorDraws, knobs: Knobs, metrics: Metrics
    ) -> tuple[Gradients, Metrics]:
        """For the actor and the temperature."""
        networks, params = self.networks, model.params
        temperature = jax.nn.softplus(params["temperature"])

        def loss(actor: Params) -> jax.Array:
            policy = networks.policy(actor, batch.observations)
            actions, log_probs = policy.sample(draws.noise)
            fixed = jax.lax.stop_gradient(actions)
            q, slope = value_and_slope(networks, params["critic"], batch.observations, fixed)
            q += (slope * (actions - fixed)).sum(-1)  # Zero, but it carries Q's gradient.
            clone = cloning_loss(networks.settings, policy, draws.noise, batch)
            return losses.soft_actor(q, log_probs, temperature) + knobs.cloning * clone

        actor_loss, actor_gradient = jax.value_and_grad(loss)(params["actor"])
        next_policy = networks.policy(params["actor"], batch.next_observations)
        entropy = -next_policy.sample(draws.entropy_noise)[1].mean()
        slack = entropy - knobs.target_entropy * networks.action_size
        gradients = {
            "actor": actor_gradient,
            "temperature": jax.grad(losses.lagrange)(params["temperature"], slack),
        }
        metrics = metrics.replace(actor_loss=actor_loss, entropy=entropy, temperature=temperature)
        return gradients, metrics

    def pretrain(
        self, key: jax.Array, learner: Learner, batch: Batch, knobs: Knobs
    ) -> tuple[Learner, Metrics]:
        critic_key, actor_key = jax.random.split(key)
        everyone = jnp.ones(self.networks.settings.heads, bool)
        draws = self.draw(critic_key, len(batch.rewards), everyone, self.conservative)
        noise = jax.random.normal(actor_key, batch.actions.shape)
        model, batch = learner.model, learner.model.scaled(batch)
        critic, metrics = self.critic_gradients(model, batch, draws, knobs)
        actor, metrics = self.actor_gradients(
            model, batch, ActorDraws(noise, draws.target_noise), knobs, metrics
        )
        return learner.descend(critic | actor, knobs).move_target(knobs), metrics

    def finetune(
        self, key: jax.Array, learner: Learner, batch: Batch, pool: jax.Array, knobs: Knobs
    ) -> tuple[Learner, Metrics]:
        slices, rows = batch.rewards.shape
        critic_key, actor_key = jax.random.split(key)
        draws = jax.vmap(
            lambda k, p: self.draw(k, rows, p, self.online_penalty, self.online_target_samples)
        )(jax.random.split(critic_key, slices), pool)
        used = draws.target_noise if self.actor_on_all_rows else draws.target_noise[-1:]
        entropy_noise = jnp.concatenate(used, axis=1)
        noise = jax.random.normal(actor_key, entropy_noise.shape[1:])
        return self.online_step(learner, batch, draws, ActorDraws(noise, entropy_noise), knobs)

    def online_step(
        self,
        learner: Learner,
        batch: Batch,
        critic_draws: CriticDraws,
        actor_draws: ActorDraws,
        knobs: Knobs,
    ) -> tuple[Learner, Metrics]:
        """A critic update on each slice in turn, then one for the actor and the temperature."""
        batch = learner.model.scaled(batch)
        parts = ("actor", "critic", "temperature") if self.idle_ticks else ()
        idle = {part: optax.tree.zeros_like(learner.model.params[part]) for part in parts}

        def on_slice(learner: Learner, given: tuple[Batch, CriticDraws]) -> tuple[Learner, Metrics]:
            gradients, metrics = self.critic_gradients(learner.model, *given, knobs)
            return learner.descend(idle | gradients, knobs).move_target(knobs), metrics

        # Across unrolled slices XLA makes one pass of Adam, Polyak and the rounding to 16 bits.
        learner, metrics = jax.lax.scan(
            on_slice, learner, (batch, critic_draws), unroll=unrolled(4)
        )
        rows = jax.tree.map(lambda x: jnp.concatenate(x)[-len(actor_draws.noise) :], batch)
        metrics = jax.tree.map(jnp.mean, metrics)
        gradients, metrics = self.actor_gradients(learner.model, rows, actor_draws, knobs, metrics)
        return learner.descend(idle | gradients, knobs), metrics
