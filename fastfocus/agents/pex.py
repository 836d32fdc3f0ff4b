"""Policy expansion (Zhang, Xu and Yu, 2023): IQL, with a second actor added for fine-tuning.

Pretraining is IQL's. Then its actor is frozen, a new one starts from scratch, and Q chooses between
the actions that the two propose.
"""

import jax
import jax.numpy as jnp

from fastfocus import register_agent, setting
from fastfocus.agents.interface import LearnerState, UpdateContext
from fastfocus.agents.iql import Iql, IqlSettings
from fastfocus.transitions import Batch


class PexSettings(IqlSettings):
    # The inverse temperature of the softmax over Q that chooses between the two actors' actions.
    choice_scale: float = setting(10.0, traced=True, lowest=0)


class Pex(Iql):
    Settings = PexSettings

    def init(self, key: jax.Array) -> LearnerState:
        state = super().init(key)
        added = {"frozen_actor": state.params["actor"], "expanded": jnp.zeros((), bool)}
        return state.replace(params=state.params | added)

    def start_finetuning(self, key: jax.Array, state: LearnerState) -> LearnerState:
        """Freezes the actor, adds a new one, and starts every optimiser again."""
        params = state.params | {
            "actor": self.networks.init_actor(key),
            "frozen_actor": state.params["actor"],
            "expanded": jnp.ones((), bool),
        }
        moments = {part: self.optimiser.init(params[part]) for part in state.moments}
        return state.replace(params=params, moments=moments)

    def act(
        self, key: jax.Array, state: LearnerState, observations: jax.Array, explore: bool
    ) -> jax.Array:
        """P(the new actor's action) = softmax(choice_scale * min Q), over the two proposals.

        Without exploring, it takes whichever of the two modes has the higher Q.
        """
        action_key, choice_key = jax.random.split(key)
        frozen = self.networks.policy(state.params["frozen_actor"], observations).mode
        new = super().act(action_key, state, observations, explore)
        frozen_q, new_q = self.q(state, observations, jnp.stack([frozen, new])).min(0)
        takes_new = new_q > frozen_q
        if explore:
            chance = jax.nn.sigmoid(self.settings.choice_scale * (new_q - frozen_q))
            takes_new = jax.random.bernoulli(choice_key, chance)
        return jnp.where(takes_new[:, None] | ~state.params["expanded"], new, frozen)

    def actions_to_imitate(
        self, key: jax.Array, state: LearnerState, batch: Batch, context: UpdateContext
    ) -> jax.Array:
        """While fine-tuning, they are drawn again from the two actors together."""
        if not context.online:
            return batch.actions
        return self.act(key, state, batch.observations, explore=True)


register_agent("pex", Pex)
