"""SAC with a REDQ ensemble. With the conservative penalty it is CQL or Cal-QL, as WSRL runs them.

Random draws are made apart from the arithmetic, so that tests can supply WSRL's own.
"""

import math
from typing import Any, Literal

import flax.struct
import jax
import jax.numpy as jnp
import optax

from fastfocus import register_agent
from fastfocus.agents import losses
from fastfocus.agents.actor_critic import ActorCritic, ActorCriticSettings
from fastfocus.agents.ensemble import add_to_drawn, regress, target_minimum, value_and_slope
from fastfocus.agents.interface import (
    METRICS,
    LearnerState,
    Metrics,
    Params,
    UpdateContext,
    draw_heads,
)
from fastfocus.agents.penalty import PenaltyDraws, soft_maxima
from fastfocus.blocks import unrolled
from fastfocus.config.declaring import declare
from fastfocus.config.learners import PRETRAINING
from fastfocus.config.needs import Need, Use
from fastfocus.transitions import Batch

Gradients = dict[str, Params]


def _penalised(use: Use) -> bool:
    agent: Any = use.config.agent
    return agent.conservative and (use.pretrains or use.config.online.penalty)


def _learns_multiplier(use: Use) -> bool:
    agent: Any = use.config.agent
    return _penalised(use) and agent.penalty_weight is None


_PENALTY = Need(
    "on the penalty of calql and cql, which fine-tuning has only with online.penalty", _penalised
)
_MULTIPLIER = Need(
    f"{_PENALTY.words}, and only when agent.penalty_weight is None", _learns_multiplier
)


class SacSettings(ActorCriticSettings):
    # Adam's learning rate for the entropy temperature.
    temperature_rate: float = declare(1e-4, PRETRAINING, traced=True)
    # Adam's learning rate for the Lagrange multiplier of the conservative penalty.
    multiplier_rate: float = declare(3e-4, PRETRAINING, traced=True, needs=_MULTIPLIER)
    # The entropy temperature at the start.
    temperature: float = declare(1.0, PRETRAINING, fixed=True, positive=True)
    # The policy's entropy to aim for, per action dimension.
    target_entropy: float = declare(-1.0, PRETRAINING, traced=True, lowest=-math.inf)
    # Next actions sampled for each TD target. The one with the highest Q is used.
    target_samples: int = declare(10, PRETRAINING, sizes_work=True)
    # Add the entropy bonus to TD targets.
    entropy_backup: bool = declare(False, PRETRAINING)
    # Whether the actor maximises the minimum of all heads' Q, or their mean.
    actor_value: Literal["min", "mean"] = declare("min", PRETRAINING)
    # Actions that the penalty samples from each of three sources: uniformly, from the policy at the
    # state, and from the policy at the next state.
    penalty_samples: int = declare(10, PRETRAINING, needs=_PENALTY, sizes_work=True)
    # The value of the penalty that its Lagrange multiplier aims for.
    target_gap: float = declare(0.8, PRETRAINING, traced=True, lowest=-math.inf, needs=_MULTIPLIER)
    # A fixed weight for the penalty. None learns the weight as a Lagrange multiplier.
    penalty_weight: float | None = declare(None, PRETRAINING, needs=_PENALTY)

    @property
    def conservative(self) -> bool:
        return self.kind in ("calql", "cql")

    def online_settings(self) -> tuple[str, ...]:
        return ("actor_rows", "idle_ticks", "target_samples", *["penalty"] * self.conservative)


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


class Sac(ActorCritic):
    Settings = SacSettings

    def penalised(self, online: bool) -> bool:
        return self.online.penalty if online else self.settings.conservative

    def extra_columns(self, online: bool) -> tuple[str, ...]:
        return ("returns",) * (self.settings.kind == "calql" and self.penalised(online))

    def target_samples(self, online: bool) -> int:
        return (online and self.online.target_samples) or self.settings.target_samples

    def sampled_actions(self, online: bool) -> int:
        penalty = 3 * self.settings.penalty_samples * self.penalised(online)
        return self.target_samples(online) + penalty

    def init(self, key: jax.Array) -> LearnerState:
        actor_key, critic_key = jax.random.split(key)
        params = {
            "actor": self.networks.init_actor(actor_key),
            "critic": self.networks.init_critic(critic_key),
            "temperature": _inverse_softplus(self.settings.temperature),
            "multiplier": _inverse_softplus(1.0),
        }
        return self.first_state(params)

    def draw(self, key: jax.Array, rows: int, pool: jax.Array, online: bool) -> CriticDraws:
        settings = self.settings
        heads_key, noise_key, penalty_key = jax.random.split(key, 3)
        shape = (self.target_samples(online), rows, self.action_size)
        return CriticDraws(
            target_heads=draw_heads(heads_key, pool, settings),
            target_noise=jax.random.normal(noise_key, shape),
            penalty=PenaltyDraws.draw(penalty_key, self.networks, settings.penalty_samples, rows)
            if self.penalised(online)
            else None,
        )

    def targets(self, state: LearnerState, batch: Batch, draws: CriticDraws) -> jax.Array:
        """y = r + discount * m * max over samples a' of min over drawn heads of Q(s', a')."""
        settings = self.settings
        policy = self.networks.policy(state.params["actor"], batch.next_observations)
        actions, log_probs = policy.sample(draws.target_noise)
        q = target_minimum(
            self.networks, state.target, draws.target_heads, batch.next_observations, actions
        )
        values = q.max(0)
        if settings.entropy_backup:
            log_probs = jnp.take_along_axis(log_probs, q.argmax(0)[None], axis=0)[0]
            values -= jax.nn.softplus(state.params["temperature"]) * log_probs
        return losses.bootstrap(batch.rewards, batch.masks, values, settings.discount)

    def critic_gradients(
        self, state: LearnerState, batch: Batch, draws: CriticDraws
    ) -> tuple[Gradients, Metrics]:
        """Of  L_TD + weight * (D - target gap)  for the critic, and its negative for the weight."""
        networks, settings, params = self.networks, self.settings, state.params
        targets = self.targets(state, batch, draws)
        gradients, metrics = {}, {}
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
                networks,
                params["critic"],
                batch,
                policy,
                next_policy,
                draws.penalty,
                settings.kind == "calql",
            )
            heads = add_to_drawn(heads, drawn, optax.tree.scale(share, push))
            gap = maxima.mean() - q[drawn].mean()
            if settings.penalty_weight is None:
                slack = settings.target_gap - gap
                gradients["multiplier"] = jax.grad(losses.lagrange)(params["multiplier"], slack)
            metrics = {"gap": gap, "multiplier": weight}
        gradients["critic"] = networks.unstacked(heads)
        return gradients, metrics | {"q": q.mean(), "td_loss": losses.td(q, targets)}

    def actor_gradients(
        self, state: LearnerState, batch: Batch, draws: ActorDraws
    ) -> tuple[Gradients, Metrics]:
        """For the actor and the temperature."""
        networks, params = self.networks, state.params
        temperature = jax.nn.softplus(params["temperature"])

        def loss(actor: Params) -> jax.Array:
            policy = networks.policy(actor, batch.observations)
            actions, log_probs = policy.sample(draws.noise)
            fixed = jax.lax.stop_gradient(actions)
            q, slope = value_and_slope(
                networks, params["critic"], batch.observations, fixed, self.settings.actor_value
            )
            q += (slope * (actions - fixed)).sum(-1)  # Zero, but it carries Q's gradient.
            clone = self.cloning_loss(policy, draws.noise, batch)
            return losses.soft_actor(q, log_probs, temperature) + clone

        actor_loss, actor_gradient = jax.value_and_grad(loss)(params["actor"])
        next_policy = networks.policy(params["actor"], batch.next_observations)
        entropy = -next_policy.sample(draws.entropy_noise)[1].mean()
        slack = entropy - self.settings.target_entropy * networks.action_size
        gradients = {
            "actor": actor_gradient,
            "temperature": jax.grad(losses.lagrange)(params["temperature"], slack),
        }
        metrics = {"actor_loss": actor_loss, "entropy": entropy, "temperature": temperature}
        return gradients, metrics

    def update(
        self, key: jax.Array, state: LearnerState, batch: Batch, context: UpdateContext
    ) -> tuple[LearnerState, Metrics]:
        """A pretraining update: all the gradients are taken at the same weights."""
        critic_key, actor_key = jax.random.split(key)
        draws = self.draw(critic_key, len(batch.rewards), context.pool, online=False)
        noise = jax.random.normal(actor_key, batch.actions.shape)
        critic, metrics = self.critic_gradients(state, batch, draws)
        actor, more = self.actor_gradients(state, batch, ActorDraws(noise, draws.target_noise))
        return self.move_target(self.descend(state, critic | actor)), metrics | more

    def finetune(
        self, key: jax.Array, state: LearnerState, batch: Batch, context: UpdateContext
    ) -> tuple[LearnerState, Metrics]:
        slices, rows = batch.rewards.shape
        critic_key, actor_key = jax.random.split(key)
        draws = jax.vmap(lambda key, pool: self.draw(key, rows, pool, online=True))(
            jax.random.split(critic_key, slices), context.pool
        )
        used = draws.target_noise if self.online.actor_rows == "all" else draws.target_noise[-1:]
        entropy_noise = jnp.concatenate(used, axis=1)
        noise = jax.random.normal(actor_key, entropy_noise.shape[1:])
        return self.online_step(state, batch, draws, ActorDraws(noise, entropy_noise))

    def online_step(
        self, state: LearnerState, batch: Batch, critic_draws: CriticDraws, actor_draws: ActorDraws
    ) -> tuple[LearnerState, Metrics]:
        """A critic update on each slice in turn, then one for the actor and the temperature."""
        parts = ("actor", "critic", "temperature") if self.online.idle_ticks else ()
        idle = {part: optax.tree.zeros_like(state.params[part]) for part in parts}

        def on_slice(
            state: LearnerState, given: tuple[Batch, CriticDraws]
        ) -> tuple[LearnerState, Metrics]:
            gradients, metrics = self.critic_gradients(state, *given)
            # With fewer results XLA rounds this loop differently, and stored runs would not repeat.
            metrics = dict.fromkeys(METRICS, jnp.zeros(())) | metrics
            return self.move_target(self.descend(state, idle | gradients)), metrics

        # Across unrolled slices XLA makes one pass of Adam, Polyak and the rounding to 16 bits.
        state, metrics = jax.lax.scan(on_slice, state, (batch, critic_draws), unroll=unrolled(4))
        rows = jax.tree.map(lambda x: jnp.concatenate(x)[-len(actor_draws.noise) :], batch)
        gradients, more = self.actor_gradients(state, rows, actor_draws)
        return self.descend(state, idle | gradients), jax.tree.map(jnp.mean, metrics) | more


for _kind in ("calql", "cql", "sac"):
    register_agent(_kind, Sac)
