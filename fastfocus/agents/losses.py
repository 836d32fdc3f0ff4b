"""Losses as functions of arrays."""

import math

import chex
import jax
import jax.numpy as jnp


def td(q: jax.Array, targets: jax.Array) -> jax.Array:
    """mean (Q(s, a) - y)^2, over rows and any heads."""
    chex.assert_equal_shape_suffix([q, targets], 1)
    return jnp.square(q - targets).mean()


def bootstrap(
    rewards: jax.Array, masks: jax.Array, next_values: jax.Array, discount: float
) -> jax.Array:
    """y = r + discount * m * V(s')."""
    chex.assert_equal_shape([rewards, masks, next_values])
    return rewards + discount * masks * next_values


def soft_maximum(
    q_uniform: jax.Array,
    q_policy: jax.Array,
    log_probs: jax.Array,
    floor: jax.Array,
    action_size: int,
) -> jax.Array:
    """CQL's importance-weighted logsumexp of Q over actions, averaged over rows.

        logsumexp { Q(s, u) - d log 1/2,  max(Q(s, p), floor) - log pi(p) }

    Arrays are (samples, rows). Cal-QL's floor is the row's return, and CQL's is -inf. As in WSRL,
    the logarithm of the number of samples is not subtracted.
    """
    chex.assert_rank([q_uniform, q_policy, floor], [2, 2, 1])
    chex.assert_equal_shape([q_policy, log_probs])
    uniform = q_uniform + action_size * math.log(2)
    scores = jnp.concatenate([uniform, jnp.maximum(q_policy, floor) - log_probs])
    return jax.nn.logsumexp(scores, axis=0).mean()


def soft_actor(q: jax.Array, log_probs: jax.Array, temperature: jax.Array) -> jax.Array:
    """mean [ temperature * log pi(a|s) - Q(s, a) ],  a ~ pi."""
    chex.assert_equal_shape([q, log_probs])
    return (temperature * log_probs - q).mean()


def cloning(own: jax.Array, stored: jax.Array, cloned: jax.Array) -> jax.Array:
    """mean |the policy's action - the row's|^2 over the `cloned` rows; 0 if there are none.

    WSRL's optional term is the likelihood of a. Under a tanh that is ruled by the many actions
    that were clipped to +-1, and the mode that it gives does not walk.
    """
    chex.assert_equal_shape([own, stored])
    return (cloned * jnp.square(own - stored).sum(-1)).sum() / jnp.maximum(cloned.sum(), 1)


def lagrange(raw: jax.Array, slack: jax.Array) -> jax.Array:
    """softplus(raw) * slack: descending it raises the weight while the slack is negative."""
    return jax.nn.softplus(raw) * slack


def expectile(advantages: jax.Array, level: jax.Array) -> jax.Array:
    """mean |level - 1[u < 0]| u^2."""
    return (jnp.abs(level - (advantages < 0)) * jnp.square(advantages)).mean()


def advantage_weighted(log_probs: jax.Array, advantages: jax.Array, scale: jax.Array) -> jax.Array:
    """-mean min(exp(scale * u), 100) log pi(a|s)."""
    chex.assert_equal_shape([log_probs, advantages])
    return -(jnp.minimum(jnp.exp(scale * advantages), 100) * log_probs).mean()
