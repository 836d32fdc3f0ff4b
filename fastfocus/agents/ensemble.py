"""REDQ: targets from a random subset of heads, every head's regression, and the actor's Q."""

import jax
import jax.numpy as jnp

from fastfocus import blocks
from fastfocus.agents import losses
from fastfocus.agents.networks import Networks, Params
from fastfocus.transitions import Batch

# Rows in a block that one head works on.
_BLOCK_ROWS = 64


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


def add_to_drawn(heads: Params, drawn: jax.Array, values: Params) -> Params:
    """`heads[drawn] += values`. On an accelerator, in a form that joins the optimiser's pass."""

    def add(total: jax.Array, each: jax.Array) -> jax.Array:
        if blocks.on_cpu():
            return total.at[drawn].add(each)
        numbers = jax.lax.broadcasted_iota(jnp.int32, total.shape, 0)
        for head, value in zip(drawn, each, strict=True):
            total += jnp.where(numbers == head, value, 0)
        return total

    return jax.tree.map(add, heads, values)


def _by_owner(owners: jax.Array, heads: int) -> tuple[jax.Array, jax.Array]:
    """Sorts rows into blocks that each have one owner: the blocks' owners, and each row's place."""
    owned = owners[:, None] == jnp.arange(heads)
    counts = -(-owned.sum(0) // _BLOCK_ROWS)
    ends = jnp.cumsum(counts)
    places = ((ends - counts) * _BLOCK_ROWS + jnp.cumsum(owned, axis=0) - 1) * owned
    most = (len(owners) + heads * (_BLOCK_ROWS - 1)) // _BLOCK_ROWS
    return (ends[:-1] <= jnp.arange(most)[:, None]).sum(1), places.sum(1)


def value_and_slope(
    networks: Networks, critic: Params, observations: jax.Array, actions: jax.Array, of: str
) -> tuple[jax.Array, jax.Array]:
    """The "min" or "mean" `of` the heads' Q at each row, and its derivative in the action."""
    settings, rows = networks.settings, (observations, actions)

    def through(head: Params, rows: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        def of_block(rows: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
            q, pull_back = jax.vjp(lambda at: networks.head_q(head, rows[0], at), rows[1])
            return q, pull_back(jnp.ones_like(q))[0]

        if blocks.on_cpu():
            return blocks.in_blocks(of_block, rows, networks.width)
        # Row by row is the same, and XLA makes fewer kernels of it.
        both = jax.value_and_grad(networks.head_q, argnums=2)
        return blocks.map_blocks(lambda row: both(head, *row), rows, networks.width)

    q, slopes = networks.each(lambda head: through(head, rows), networks.stacked(critic), actions)
    if of == "mean":
        return q.mean(0), slopes.mean(0)
    if settings.heads <= 4 or len(actions) <= _BLOCK_ROWS * settings.heads:
        return q.min(0), jnp.take_along_axis(slopes, q.argmin(0)[None, :, None], axis=0)[0]
    # With many heads and rows, it is cheaper to drop those slopes, and to run each row again
    # through only the head that is lowest there.
    owners, places = _by_owner(q.argmin(0), settings.heads)
    source = jnp.zeros(len(owners) * _BLOCK_ROWS, int).at[places].set(jnp.arange(len(places)))
    slopes = blocks.map_blocks(
        lambda block: through(networks.stacked(critic, block[0]), block[1])[1],
        (owners, tuple(x[source.reshape(-1, _BLOCK_ROWS)] for x in rows)),
        _BLOCK_ROWS * networks.width,
    )
    return q.min(0), jnp.concatenate(slopes)[places]
