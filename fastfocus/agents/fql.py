"""Flow Q-learning (Park, Li and Levine, 2025).

A flow model clones the data. A one-step policy maximises Q while staying near the flow's samples.
It uses only fastfocus's public names, so a copy of it, under another name in the last line, is a
learner of your own.
"""

from typing import Any, Literal, NamedTuple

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
    # Widths of each critic head's hidden layers.
    critic_hidden: tuple[int, ...] = setting((512, 512, 512, 512), lowest=1)
    # Widths of the hidden layers of the flow, and of the one-step policy.
    actor_hidden: tuple[int, ...] = setting((512, 512, 512, 512), lowest=1)
    # Put a LayerNorm after each of the critic's activations.
    layer_norm: bool = True
    # The step of the target critic towards the critic, after each update.
    polyak: float = setting(0.005, traced=True, lowest=0, highest=1)
    # Adam's learning rate for the flow and the one-step policy.
    actor_rate: float = setting(3e-4, traced=True, lowest=0)
    # Adam's learning rate for the critic.
    critic_rate: float = setting(3e-4, traced=True, lowest=0)
    # The weight of the policy's squared distance from the flow's action. Scale it with the rewards.
    alpha: float = setting(10.0, traced=True, lowest=0)
    # Euler steps from noise to the flow's action.
    flow_steps: int = setting(10, lowest=1, highest=1000)
    # Whether a TD target takes the mean of the drawn heads' Q, or their minimum.
    target_value: Literal["mean", "min"] = "mean"


class Draws(NamedTuple):
    """An update's random numbers. Noises are standard normal, of (rows, actions)."""

    heads_key: jax.Array
    next_noise: jax.Array
    flow_noise: jax.Array
    policy_noise: jax.Array
    # Uniform in [0, 1), of (rows, 1).
    times: jax.Array


class FQL(Learner):
    Settings = Settings
    extra_metrics = ("flow_loss", "distillation_loss")

    @property
    def actor(self) -> MLP:
        """The network of both the flow's velocity v(s, x, t) and the policy mu(s, z)."""
        return MLP(self.settings.actor_hidden, self.action_size, nn.gelu)

    @property
    def critic(self) -> Ensemble:
        head = MLP(self.settings.critic_hidden, 1, nn.gelu, self.settings.layer_norm)
        return Ensemble(head, self.settings.heads)

    @property
    def optimiser(self) -> optax.GradientTransformation:
        rates = {"actor": self.settings.actor_rate, "critic": self.settings.critic_rate}
        groups = {"flow": "actor", "policy": "actor", "critic": "critic"}
        return optax.partition({name: optax.adam(rate) for name, rate in rates.items()}, groups)

    def init(self, key: jax.Array) -> LearnerState:
        flow_key, policy_key, critic_key = jax.random.split(key, 3)
        observation, action = jnp.zeros(self.observation_size), jnp.zeros(self.action_size)
        params = {
            "flow": self.actor.init(flow_key, observation, action, jnp.zeros(1)),
            "policy": self.actor.init(policy_key, observation, action),
            "critic": self.critic.init(critic_key, observation, action),
        }
        return LearnerState(params, params["critic"], self.optimiser.init(params))

    def run(self, params: Any, *inputs: jax.Array) -> jax.Array:
        return jnp.asarray(self.actor.apply(params, *inputs))

    def flow_actions(self, flow: Any, observations: jax.Array, noise: jax.Array) -> jax.Array:
        steps = self.settings.flow_steps

        def euler(step: jax.Array, x: jax.Array) -> jax.Array:
            return x + self.run(flow, observations, x, jnp.full((len(x), 1), step / steps)) / steps

        return jax.lax.fori_loop(0, steps, euler, noise).clip(-1, 1)

    def loss(
        self, params: Any, state: LearnerState, batch: Batch, context: UpdateContext, draws: Draws
    ) -> tuple[jax.Array, Metrics]:
        """The sum of the three networks' losses. What is read from `state` gets no gradient."""
        settings, observations = self.settings, batch.observations

        # The critic: (Q - r - discount * m * target Q(s', mu(s', z)))^2.
        next_actions = self.run(state.params["policy"], batch.next_observations, draws.next_noise)
        next_q = self.target_q(state, batch.next_observations, next_actions.clip(-1, 1))
        drawn = self.target_heads(draws.heads_key, next_q, context)
        values = drawn.min(0) if settings.target_value == "min" else drawn.mean(0)
        targets = batch.rewards + settings.discount * batch.masks * values
        q = self.critic.apply(params["critic"], observations, batch.actions)
        td_loss = jnp.square(q - targets).mean()

        # The flow: (v(s, (1 - t) x0 + t a, t) - (a - x0))^2.
        between = (1 - draws.times) * draws.flow_noise + draws.times * batch.actions
        velocities = self.run(params["flow"], observations, between, draws.times)
        flow_loss = jnp.square(velocities - (batch.actions - draws.flow_noise)).mean()

        # The policy: alpha * (mu(s, z) - the flow's action from z)^2 - mean Q(s, mu(s, z)).
        actions = self.run(params["policy"], observations, draws.policy_noise)
        cloned = self.flow_actions(state.params["flow"], observations, draws.policy_noise)
        distillation_loss = jnp.square(actions - cloned).mean()
        value = self.q(state, observations, actions.clip(-1, 1)).mean()
        actor_loss = flow_loss + settings.alpha * distillation_loss - value

        metrics = {"q": q.mean(), "td_loss": td_loss, "actor_loss": actor_loss}
        metrics |= {"flow_loss": flow_loss, "distillation_loss": distillation_loss}
        return td_loss + actor_loss, metrics

    def update(
        self, key: jax.Array, state: LearnerState, batch: Batch, context: UpdateContext
    ) -> tuple[LearnerState, Metrics]:
        heads_key, noise_key, time_key = jax.random.split(key, 3)
        noises = jax.random.normal(noise_key, (3, *batch.actions.shape))
        times = jax.random.uniform(time_key, (len(batch.actions), 1))
        draws = Draws(heads_key, noises[0], noises[1], noises[2], times)
        gradients, metrics = jax.grad(self.loss, has_aux=True)(
            state.params, state, batch, context, draws
        )
        steps, moments = self.optimiser.update(gradients, state.moments)
        # As in the authors' program, the target follows the critic as it was before this update.
        target = optax.incremental_update(
            state.params["critic"], state.target, self.settings.polyak
        )
        return LearnerState(optax.apply_updates(state.params, steps), target, moments), metrics

    def act(
        self, key: jax.Array, state: LearnerState, observations: jax.Array, explore: bool
    ) -> jax.Array:
        """The policy has no mode, so it is sampled in evaluation too."""
        noise = jax.random.normal(key, (len(observations), self.action_size))
        return self.run(state.params["policy"], observations, noise)

    def q(self, state: LearnerState, observations: jax.Array, actions: jax.Array) -> jax.Array:
        return self.critic.apply(state.params["critic"], observations, actions)

    def target_q(
        self, state: LearnerState, observations: jax.Array, actions: jax.Array
    ) -> jax.Array:
        return self.critic.apply(state.target, observations, actions)


register_agent("fql", FQL)
