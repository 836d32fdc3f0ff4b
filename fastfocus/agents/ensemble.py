"""REDQ: targets from a random subset of heads, and the regression of every head on them."""

import jax
import jax.numpy as jnp

from fastfocus.agents import losses
from fastfocus.agents.networks import Networks, Params
from fastfocus.config.settings import Agent
from fastfocus.transitions import Batch


def draw_heads(key: jax.Array, pool: jax.Array, settings: Agent) -> jax.Array:
    """M heads from each pool mask of (..., heads). The draw is shared among the leading axes."""
    if not settings.replacement:
        order = jax.random.uniform(key, (settings.heads,)) + 2 * pool
        return jax.lax.top_k(order, settings.subset)[1]
    members = jnp.cumsum(pool, axis=-1)
    rank = jnp.floor(jax.random.uniform(key, (settings.subset,)) * members[..., -1:])
    return (members[..., None, :] <= rank[..., None]).sum(-1)


def target_minimum(
    networks: Networks,
    target: Params,
    chosen: jax.Array,
    observations: jax.Array,
    actions: jax.Array,
) -> jax.Array:
    """The minimum Q, (samples, rows), over the chosen heads: (M,), or (rows, M) for each row.

    Only the chosen heads are run, unless each row has its own.
    """
    heads = networks.stacked(target, chosen if chosen.ndim == 1 else None)
    q = networks.each(
        lambda head: networks.each(
            lambda sample: networks.head_q(head, observations, sample), actions, actions[0]
        ),
        heads,
        actions,
    )
    if chosen.ndim > 1:
        q = jnp.take_along_axis(q, chosen.T[:, None], axis=0)
    return q.min(0)


def regress(
    networks: Networks, critic: Params, batch: Batch, targets: jax.Array, lift: jax.Array
) -> tuple[Params, jax.Array]:
    """Each head's gradient of  L_TD - sum_h lift_h * mean Q_h(s, a),  and Q of (heads, rows).

    The second term is the dataset's half of the conservative penalty, which so shares this pass.
    """

    def loss(head: Params, weight: jax.Array) -> tuple[jax.Array, jax.Array]:
        q = networks.head_q(head, batch.observations, batch.actions)
        return losses.td(q, targets) / networks.settings.heads - weight * q.mean(), q

    gradient = jax.grad(loss, has_aux=True)
    return networks.each(lambda x: gradient(*x), (networks.stacked(critic), lift), batch.actions)
