"""ReBRAC (Tarasov et al., 2023): TD3, with behaviour cloning in the actor's loss and the target.

It follows CORL's fine-tuning program. It uses only fastfocus's public names, so a copy of it, under
another name in the last line, is a learner of your own.
"""

from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from fastfocus import (
    MLP,
    Batch,
    Ensemble,
    EnsembleSettings,
    Learner,
    LearnerState,
    UpdateContext,
    register_agent,
    setting,
)

Metrics = dict[str, jax.Array]


class Settings(EnsembleSettings):
    discount: float = 0.999
    # Widths of each critic head's hidden layers.
    critic_hidden: tuple[int, ...] = setting((256, 256, 256), lowest=1)
    # Widths of the actor's hidden layers.
    actor_hidden: tuple[int, ...] = setting((256, 256, 256), lowest=1)
    # The hidden layers' activation. FQL's repository runs ReBRAC with gelu.
    activation: Literal["relu", "gelu"] = setting("relu", fixed=True)
    # Put a LayerNorm after each of the critic's activations.
    layer_norm: bool = True
    # The step of the target networks towards the online ones, after each update of the actor.
    polyak: float = setting(0.005, traced=True, lowest=0, highest=1)
    # Adam's learning rate for the actor.
    actor_rate: float = setting(3e-4, traced=True, lowest=0)
    # Adam's learning rate for the critic.
    critic_rate: float = setting(5e-5, traced=True, lowest=0)
    # The weight of cloning in the actor's loss (beta 1).
    actor_cloning: float = setting(0.001, traced=True, lowest=0)
    # Environment steps of fine-tuning over which that weight falls to a half, where it stays.
    cloning_decay_steps: int = setting(500_000, traced=True, lowest=1, highest=2e9)
    # The weight of cloning in the TD target (beta 2). It is 0 while fine-tuning.
    critic_cloning: float = setting(0.0, traced=True, lowest=0)
    # The standard deviation of the noise on the target's next action.
    target_noise: float = setting(0.2, traced=True, lowest=0)
    # The largest size of that noise.
    target_noise_clip: float = setting(0.5, traced=True, lowest=0)
    # The standard deviation of the noise on actions while fine-tuning.
    exploration_noise: float = setting(0.0, traced=True, lowest=0)
    # Updates of the critic for each one of the actor.
    actor_every: int = setting(2, traced=True, lowest=1, highest=2e9)


def _uniform(bound: float) -> nn.initializers.Initializer:
    def init(key: jax.Array, shape: Any, dtype: Any = jnp.float32) -> jax.Array:
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    return init


class ReBRAC(Learner):
    Settings = Settings
    extra_metrics = ("cloning_loss",)

    def network(self, hidden: tuple[int, ...], outputs: int, layer_norm: bool, last: float) -> MLP:
        return MLP(
            hidden,
            outputs,
            getattr(nn, self.settings.activation),
            layer_norm,
            kernel_init=nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform"),
            bias_init=nn.initializers.constant(0.1),
            output_init=_uniform(last),
        )

    @property
    def actor(self) -> MLP:
        return self.network(self.settings.actor_hidden, self.action_size, False, 1e-3)

    @property
    def critic(self) -> Ensemble:
        head = self.network(self.settings.critic_hidden, 1, self.settings.layer_norm, 3e-3)
        return Ensemble(head, self.settings.heads)

    def optimiser(self, part: str) -> optax.GradientTransformation:
        return optax.adam(getattr(self.settings, f"{part}_rate"))

    def extra_columns(self, online: bool) -> tuple[str, ...]:
        return () if online else ("next_actions",)

    def init(self, key: jax.Array) -> LearnerState:
        actor_key, critic_key = jax.random.split(key)
        observation, action = jnp.zeros(self.observation_size), jnp.zeros(self.action_size)
        params = {
            "actor": self.actor.init(actor_key, observation),
            "critic": self.critic.init(critic_key, observation, action),
        }
        moments = {part: self.optimiser(part).init(params[part]) for part in params}
        # The actor's latest losses are kept, to be logged at the updates that skip it.
        counters = {"updates": jnp.int32(0), "actor_losses": (jnp.zeros(()), jnp.zeros(()))}
        return LearnerState(params, params, moments | counters)

    def policy(self, actor: Any, observations: jax.Array) -> jax.Array:
        return jnp.tanh(self.actor.apply(actor, observations))  # type: ignore[arg-type]

    def critic_loss(
        self,
        critic: Any,
        state: LearnerState,
        batch: Batch,
        context: UpdateContext,
        heads_key: jax.Array,
        noise: jax.Array,
    ) -> tuple[jax.Array, Metrics]:
        """sum over heads of mean (Q - y)^2, where, with a' the target actor's noisy action,

        y = r + discount * m * (min target Q(s', a') - beta 2 * |a' - the data's next action|^2).
        """
        settings, limit = self.settings, self.settings.target_noise_clip
        actions = self.policy(state.target["actor"], batch.next_observations)
        actions = (actions + (settings.target_noise * noise).clip(-limit, limit)).clip(-1, 1)
        next_q = self.target_q(state, batch.next_observations, actions)
        values = self.target_heads(heads_key, next_q, context).min(0)
        if not context.online:
            values -= settings.critic_cloning * jnp.square(actions - batch.next_actions).sum(-1)
        targets = batch.rewards + settings.discount * batch.masks * values
        q = self.critic.apply(critic, batch.observations, batch.actions)
        errors = jnp.square(q - targets).mean(1)
        return errors.sum(), {"q": q.mean(), "td_loss": errors.mean()}

    def actor_loss(
        self, actor: Any, state: LearnerState, batch: Batch, context: UpdateContext
    ) -> tuple[jax.Array, jax.Array]:
        """beta 1 * |pi(s) - a|^2 - min Q / mean |min Q|, and that squared distance."""
        weight = self.settings.actor_cloning
        if context.online:
            weight *= 1 - jnp.minimum(context.step / self.settings.cloning_decay_steps, 1) / 2
        actions = self.policy(actor, batch.observations)
        q = self.q(state, batch.observations, actions).min(0)
        distance = jnp.square(actions - batch.actions).sum(-1).mean()
        return weight * distance - q.mean() / jax.lax.stop_gradient(jnp.abs(q).mean()), distance

    def descend(self, state: LearnerState, part: str, gradient: Any) -> LearnerState:
        steps, moments = self.optimiser(part).update(gradient, state.moments[part])
        params = state.params | {part: optax.apply_updates(state.params[part], steps)}
        return state.replace(params=params, moments=state.moments | {part: moments})

    def update(
        self, key: jax.Array, state: LearnerState, batch: Batch, context: UpdateContext
    ) -> tuple[LearnerState, Metrics]:
        heads_key, noise_key = jax.random.split(key)
        noise = jax.random.normal(noise_key, batch.actions.shape)
        gradient, metrics = jax.grad(self.critic_loss, has_aux=True)(
            state.params["critic"], state, batch, context, heads_key, noise
        )
        state = self.descend(state, "critic", gradient)

        def with_actor(state: LearnerState) -> LearnerState:
            losses, gradient = jax.value_and_grad(self.actor_loss, has_aux=True)(
                state.params["actor"], state, batch, context
            )
            state = self.descend(state, "actor", gradient)
            target = optax.incremental_update(state.params, state.target, self.settings.polyak)
            return state.replace(target=target, moments=state.moments | {"actor_losses": losses})

        updates = state.moments["updates"]
        due = updates % self.settings.actor_every == 0
        state = jax.lax.cond(due, with_actor, lambda state: state, state)
        metrics["actor_loss"], metrics["cloning_loss"] = state.moments["actor_losses"]
        return state.replace(moments=state.moments | {"updates": updates + 1}), metrics

    def act(
        self, key: jax.Array, state: LearnerState, observations: jax.Array, explore: bool
    ) -> jax.Array:
        actions = self.policy(state.params["actor"], observations)
        noise = self.settings.exploration_noise * jax.random.normal(key, actions.shape)
        return actions + noise if explore else actions

    def q(self, state: LearnerState, observations: jax.Array, actions: jax.Array) -> jax.Array:
        return self.critic.apply(state.params["critic"], observations, actions)

    def target_q(
        self, state: LearnerState, observations: jax.Array, actions: jax.Array
    ) -> jax.Array:
        return self.critic.apply(state.target["critic"], observations, actions)


register_agent("rebrac", ReBRAC)
