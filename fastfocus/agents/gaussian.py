"""A diagonal Gaussian over actions."""

import math

import flax.struct
import jax
import jax.numpy as jnp

_LOG_SQRT_TAU = 0.5 * math.log(2 * math.pi)


class Gaussian(flax.struct.PyTreeNode):
    mean: jax.Array
    log_std: jax.Array
    # Actions are the tanh of the Gaussian (SAC). Otherwise they are clipped to [-1, 1] (IQL).
    squashed: bool = flax.struct.field(pytree_node=False, default=True)

    @property
    def mode(self) -> jax.Array:
        return jnp.tanh(self.mean) if self.squashed else self.mean

    def sample(self, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Actions and their log-densities, from standard normal `noise` of (..., rows, actions)."""
        draw = self.mean + jnp.exp(self.log_std) * noise
        action = jnp.tanh(draw) if self.squashed else draw.clip(-1, 1)
        return action, self._log_density(draw, noise)

    def log_prob(self, action: jax.Array) -> jax.Array:
        draw = jnp.arctanh(action) if self.squashed else action
        return self._log_density(draw, (draw - self.mean) * jnp.exp(-self.log_std))

    def _log_density(self, draw: jax.Array, noise: jax.Array) -> jax.Array:
        density = -0.5 * noise**2 - self.log_std - _LOG_SQRT_TAU
        if self.squashed:
            density -= 2 * (math.log(2) - draw - jax.nn.softplus(-2 * draw))
        return density.sum(-1)
