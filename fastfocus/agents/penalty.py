"""The conservative penalty of CQL and Cal-QL: Q pushed down on sampled actions."""

import flax.struct
import jax
import jax.numpy as jnp

from fastfocus.agents import losses
from fastfocus.agents.gaussian import Gaussian
from fastfocus.agents.interface import draw_heads
from fastfocus.agents.networks import Networks, Params
from fastfocus.blocks import mean_blocks
from fastfocus.transitions import Batch


class PenaltyDraws(flax.struct.PyTreeNode):
    heads: jax.Array
    # Each is (samples, rows, actions).
    uniform_actions: jax.Array
    current_noise: jax.Array
    next_noise: jax.Array

    @classmethod
    def draw(cls, key: jax.Array, networks: Networks, samples: int, rows: int) -> "PenaltyDraws":
        settings = networks.settings
        heads_key, uniform_key, noise_key = jax.random.split(key, 3)
        shape = (samples, rows, networks.action_size)
        return cls(
            draw_heads(heads_key, jnp.ones(settings.heads, bool), settings),
            jax.random.uniform(uniform_key, shape, minval=-1),
            *jax.random.normal(noise_key, (2, *shape)),
        )


def soft_maxima(
    networks: Networks,
    critic: Params,
    batch: Batch,
    policy: Gaussian,
    next_policy: Gaussian,
    draws: PenaltyDraws,
    calibrated: bool,
) -> tuple[jax.Array, Params]:
    """Each drawn head's soft maximum of Q over sampled actions, and its gradient.

    WSRL runs every head and keeps the drawn ones; running only those gives the same numbers.
    `calibrated` is Cal-QL's floor at each row's return.
    """
    current, current_log_probs = policy.sample(draws.current_noise)
    following, next_log_probs = next_policy.sample(draws.next_noise)
    actions = jnp.concatenate([draws.uniform_actions, current, following])
    log_probs = jnp.concatenate([current_log_probs, next_log_probs])
    floor = batch.returns if calibrated else jnp.full_like(batch.returns, -jnp.inf)
    rows = (batch.observations, actions.swapaxes(0, 1), log_probs.T, floor)
    uniform = len(draws.uniform_actions)

    def loss(head: Params, block: tuple[jax.Array, ...]) -> jax.Array:
        observations, actions, log_probs, floor = block
        q = networks.head_q(head, observations[:, None], actions).T
        return losses.soft_maximum(
            q[:uniform], q[uniform:], log_probs.T, floor, networks.action_size
        )

    def for_head(head: Params) -> tuple[jax.Array, Params]:
        gradient = jax.value_and_grad(loss)
        return mean_blocks(lambda block: gradient(head, block), rows, len(actions) * networks.width)

    return networks.each(for_head, networks.stacked(critic, draws.heads), actions)
